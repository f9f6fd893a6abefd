// Lets the command line treat a file of IR text like a library operator.
#include <algorithm>

#include "ir/ir.h"
#include "numeric/float_format.h"
#include "ops/framework/check.h"
#include "ops/framework/generator.h"
#include "ops/framework/reference.h"

namespace kw::ops {
namespace {

using ir::Role;

bool is_read(const ir::TensorInfo& tensor) { return tensor.role != Role::output && !is_scoped(tensor.role); }

/// The inputs' own sizes, with settings for the rest. The shape of a list is its length.
Shape shape_of(const ir::Kernel& kernel, const ir::TensorInfo& tensor, const Invocation* call,
               const Settings& settings) {
  ir::ValueMap<int64_t> sizes;
  for (const ir::TensorInfo& other : kernel.tensors) {
    if (call == nullptr || !is_read(other)) continue;
    const Shape given =
        other.role == Role::list ? Shape{std::ssize(call->list(other.name))} : (*call)[other.name].shape();
    for (size_t axis = 0; axis < std::min(other.shape.size(), given.size()); ++axis)
      sizes.emplace(other.shape[axis], given[axis]);
  }
  Shape shape;
  for (const ir::Value size : tensor.shape) {
    if (const std::optional<int64_t> known = kernel.known(size))
      shape.push_back(*known);
    else
      shape.push_back(sizes.contains(size) ? sizes[size] : settings.integer(kernel[size].name, 0));
  }
  return shape;
}

void generate_arguments(const ir::Kernel& kernel, Generator& g) {
  for (const ir::Parameter& parameter : kernel.parameters) {
    if (!parameter.is_tensor() || !is_read(kernel.tensors[parameter.tensor])) continue;
    const ir::TensorInfo& tensor = kernel.tensors[parameter.tensor];
    const Shape shape = shape_of(kernel, tensor, nullptr, g.settings);
    if (tensor.role == Role::list)
      g.make_list(tensor.name, shape[0], g.settings.shape(tensor.name + "_shape"));
    else
      g.make(tensor.name, shape);
  }
}

void randomise_arguments(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const auto& [name, tensor] : inputs) {
    if (is_float(tensor.dtype())) fill_uniform(tensor, random, -1, 1);
    for (int64_t i = 0; i < tensor.count() && !is_float(tensor.dtype()); ++i)
      tensor.set(i, static_cast<double>(random.integer(0, 3)));
  }
}

/// If it `flattens`, each tensor is passed with one axis.
void dispatch_kernel(const Kernel& handle, Invocation& call, bool flattens = false) {
  const ir::Kernel& kernel = KernelAccess::ir(handle);
  HeldArguments arguments;
  for (const ir::Parameter& parameter : kernel.parameters) {
    if (!parameter.is_tensor()) {
      const ir::ValueInfo& scalar = kernel[parameter.scalar];
      if (is_float(scalar.type.dtype))
        arguments.emplace_back(call.settings.real(scalar.name));
      else
        arguments.emplace_back(scalar.type.dtype == boolean ? int64_t{call.settings.flag(scalar.name)}
                                                            : call.settings.integer(scalar.name));
      continue;
    }
    const ir::TensorInfo& info = kernel.tensors[parameter.tensor];
    if (info.role == Role::list)
      arguments.emplace_back(call.list(info.name));
    else if (info.role == Role::input)
      arguments.emplace_back(call[info.name]);
    else
      arguments.emplace_back(call.output(
          info.name, is_read(info) ? call[info.name].shape() : shape_of(kernel, info, &call, call.settings), true));
    if (!flattens) continue;
    Tensor& tensor = std::get<Tensor>(arguments.back());
    const Shape flat{tensor.count()};
    tensor = info.role == Role::input ? call.reshape(tensor, flat) : call.reshape_output(tensor, flat, true);
  }
  call.add(Call::of(handle, std::move(arguments)));
}

void interpret(const Kernel& kernel, Reference& r) {
  launch(compile(kernel, {.backend = Backend::interp}), r.call.last_launch().arguments);
  for (const auto& [name, tensor] : r.call.outputs()) {
    const std::vector<double> values = values_of(tensor);
    Result& result = r.result(name);
    result = Expected(tensor.dtype(), values);
    if (!is_float(tensor.dtype())) continue;
    // What is rounded to 8 bits may fall on the other side of a tie.
    const double step = relative_step(tensor.dtype());
    const auto [absolute, relative] =
        is_float8(tensor.dtype()) ? Tolerance{0, std::min(step, 0.25)}
                                  : tolerance_by_type([&](int64_t i) { return values[i]; }, tensor.count(), step);
    for (int64_t i = 0; i < tensor.count(); ++i)
      result.set({i}, Bounded::within(values[i], absolute + relative * std::abs(values[i])));
  }
}

/// The launch checks its sizes, so any shape will do here.
Declaration declaration_of(const ir::Kernel& kernel, const ir::TensorInfo& tensor) {
  Declaration declared(fmt::format("x: {}[*] or NZ", name_of(tensor.dtype)).c_str());
  declared.name = tensor.name;
  declared.type_and_shape = kernel.signature(tensor);
  declared.is_list = tensor.role == Role::list;
  return declared;
}

}  // namespace

Operator operator_from_kernel(const Kernel& kernel) {
  const ir::Kernel& ir = KernelAccess::ir(kernel);
  Operator op{.name = ir.name,
              .summary = "A kernel read from IR text.",
              .dispatch = [kernel](Invocation& call) { dispatch_kernel(kernel, call); },
              .reference = [kernel](Reference& r) { interpret(kernel, r); },
              .flops = "",
              .generate = [kernel](Generator& g) { generate_arguments(KernelAccess::ir(kernel), g); },
              .randomise = randomise_arguments,
              .kernel = kernel};
  std::vector<ir::Value> input_sizes;
  for (const ir::Parameter& parameter : ir.parameters) {
    if (!parameter.is_tensor()) {
      op.attributes.emplace_back(
          Setting{ir[parameter.scalar].name, "", to_string(ir.type(parameter.scalar)) + " scalar"});
      continue;
    }
    const ir::TensorInfo& tensor = ir.tensors[parameter.tensor];
    if (tensor.role == Role::output || tensor.role == Role::inout) op.outputs.push_back(declaration_of(ir, tensor));
    if (!is_read(tensor)) continue;
    op.inputs.push_back(declaration_of(ir, tensor));
    input_sizes.insert(input_sizes.end(), tensor.shape.begin(), tensor.shape.end());
    if (tensor.role == Role::list)
      op.sizes.push_back({tensor.name + "_shape", fmt::format("[{}]", fmt::join(Shape(tensor.rank, 4), ",")),
                          "of each tensor in the list"});
  }
  for (const ir::Value size : ir.sizes) {
    const Setting setting{ir[size].name, "100", "size"};
    if (std::ranges::count(input_sizes, size) > 0)
      op.sizes.push_back(setting);
    else
      op.attributes.emplace_back(setting);
  }
  return op;
}

Operator operator_from_ttir(const Kernel& imported) {
  Operator op = operator_from_kernel(imported);
  op.summary = "A kernel imported from Triton's IR.";
  op.dispatch = [imported](Invocation& call) { dispatch_kernel(imported, call, true); };
  for (Setting& size : op.sizes) size.default_value = "65536";
  for (Setting& scalar : op.attributes)
    scalar.default_value = scalar.name.ends_with(".offset") ? "0" : scalar.name.starts_with("grid.") ? "1" : "";
  return op;
}

}  // namespace kw::ops
