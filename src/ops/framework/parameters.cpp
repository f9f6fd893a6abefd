#include "ops/framework/parameters.h"

#include <fmt/format.h>

namespace kw::ops {
namespace {

enum class Kind : uint8_t { tensor, list, number };

struct Declared {
  const char* name;
  Kind kind;
  Passed::Use use;
  DType dtype;
  uint8_t rank;
};

Declared declared(const Passed& passed, const HeldArguments::value_type& value) {
  const auto* list = std::get_if<std::vector<Tensor>>(&value);
  const Tensor* tensor = list != nullptr ? &list->at(0) : std::get_if<Tensor>(&value);
  if (tensor == nullptr)
    return {passed.name, Kind::number, passed.use, std::holds_alternative<double>(value) ? f32 : i64, 0};
  return {passed.name, list != nullptr ? Kind::list : Kind::tensor, passed.use, tensor->dtype(),
          static_cast<uint8_t>(tensor->shape().size())};
}

TensorRef declare_tensor(Builder& k, const Declared& tensor) {
  Indices shape;
  for (int axis = 0; axis < tensor.rank; ++axis) shape.emplace_back(k.size(fmt::format("{}.{}", tensor.name, axis)));
  if (tensor.use == Passed::Use::read) return k.input(tensor.name, tensor.dtype, shape);
  return tensor.use == Passed::Use::written ? k.output(tensor.name, tensor.dtype, shape)
                                            : k.inout(tensor.name, tensor.dtype, shape);
}

}  // namespace

Call Parameters::call(const std::string& kernel_name, std::string constants, std::span<Passed> arguments,
                      std::function<void(Builder&, const Parameters&)> body) {
  Call call{std::move(constants), {}, {}};
  call.takes_any_sizes = false;
  call.variant += kernel_name;
  call.arguments.reserve(arguments.size());
  std::vector<Declared> signature;
  signature.reserve(arguments.size());
  for (Passed& passed : arguments) {
    if (!passed.value) continue;
    const auto& [name, kind, use, dtype, rank] = signature.emplace_back(declared(passed, *passed.value));
    call.variant
        .append(
            {' ', static_cast<char>(kind), static_cast<char>(use), static_cast<char>(dtype), static_cast<char>(rank)})
        .append(name);
    if (use == Passed::Use::advice) call.advice |= uint64_t{1} << call.arguments.size();
    call.arguments.push_back(std::move(*passed.value));
  }
  call.kernel = [&kernel_name, signature = std::move(signature), body = std::move(body)] {
    Builder k(kernel_name);
    Parameters parameters;
    for (const Declared& each : signature) {
      if (each.kind == Kind::tensor) parameters.tensors_.emplace(each.name, declare_tensor(k, each));
      if (each.kind == Kind::list) parameters.lists_.emplace(each.name, k.input_list(each.name, each.dtype, each.rank));
      if (each.kind == Kind::number) parameters.numbers_.emplace(each.name, k.scalar(each.name, each.dtype));
    }
    body(k, parameters);
    return k.finish();
  };
  return call;
}

}  // namespace kw::ops
