// Writes and runs small modules of Triton's IR.
#pragma once

#include <deque>
#include <regex>

#include "frontend/ttir/module.h"
#include "kernwright/ttir.h"
#include "support.h"

namespace kw::test {

using Numbers = std::vector<double>;

/// In `body`, `[4x8 f32]` is short for `tensor<4x8xf32>`, and `*f32` for `!tt.ptr<f32>`. Its first line is line 2.
inline std::string module_of(const std::string& parameters, const std::string& body, const std::string& after = "") {
  static const std::regex kPointer(R"(\*(\w+))"), kTensor(R"(\[([0-9x]+) ([^\]]+)\])");
  const std::string text = fmt::format("tt.func public @k({}) {{\n{}\ntt.return\n}}\n{}", parameters, body, after);
  return std::regex_replace(std::regex_replace(text, kPointer, "!tt.ptr<$1>"), kTensor, "tensor<$1x$2>");
}

class Ttir : public testing::TestWithParam<Backend> {
 protected:
  /// Each tensor is followed by its offset.
  static void launch(const std::string& module, std::vector<Argument> arguments, const Shape& grid = {1, 1, 1}) {
    arguments.insert(arguments.end(), grid.begin(), grid.end());
    compile(import_ttir(module), {.backend = GetParam(), .cache = false}).launch(arguments);
  }

  /// The %r that `body` makes of %a, %b and %c. Its shape is that of %a unless given, and `$` stands for the latter.
  static Numbers evaluate(const std::string& body, const std::vector<Tensor>& inputs, DType dtype, Shape shape = {},
                          const std::string& functions = "") {
    if (shape.empty()) shape = inputs[0].shape();
    std::vector<std::string> parameters;
    std::deque<Tensor> storages;  // an argument only points to its tensor
    std::vector<Argument> arguments;
    const auto address = [&](char name, const Tensor& tensor) {
      const std::string element = ttir::to_string({tensor.dtype()});
      const int64_t count = tensor.count();
      parameters.push_back(fmt::format("%{}.p: *{}", name, element));
      arguments.insert(arguments.end(),
                       {storages.emplace_back(Tensor::view(tensor.mutable_data(), tensor.dtype(), {count})), 0});
      return fmt::format(
          "%{0}.0 = tt.make_range {{start = 0 : i32, end = {1} : i32}} : [{1} i32]\n"
          "%{0}.1 = tt.reshape %{0}.0 : [{1} i32] -> [{2} i32]\n"
          "%{0}.2 = tt.splat %{0}.p : *{3} -> [{2} *{3}]\n"
          "%{0}.3 = tt.addptr %{0}.2, %{0}.1 : [{2} *{3}], [{2} i32]\n"
          "{4} : [{2} *{3}]\n",
          name, count, fmt::join(tensor.shape(), "x"), element,
          name == 'r' ? "tt.store %r.3, %r" : fmt::format("%{0} = tt.load %{0}.3", name));
    };
    std::string text;
    for (const Tensor& input : inputs) text += address(static_cast<char>('a' + parameters.size()), input);
    text += std::regex_replace(body, std::regex(R"(\$)"), fmt::to_string(fmt::join(inputs[0].shape(), "x"))) + "\n";
    const Tensor result = Tensor::zeros(dtype, shape);
    text += address('r', result);
    launch(module_of(fmt::to_string(fmt::join(parameters, ", ")), text, functions), arguments);
    return values(result);
  }
};

}  // namespace kw::test
