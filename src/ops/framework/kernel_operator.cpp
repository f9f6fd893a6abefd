// Lets the command line treat a file of IR text like a library operator.
#include <algorithm>

#include "ir/ir.h"
#include "numeric/float_format.h"
#include "ops/framework/check.h"
#include "ops/framework/operator.h"
#include "runtime/copy.h"

namespace kw::ops {
namespace {

using ir::Role;

/// The inputs' own sizes, with settings for the rest.
Shape shape_of(const ir::Kernel& kernel, const ir::TensorInfo& tensor, const NamedTensors& inputs,
               const Settings& settings) {
  ir::ValueMap<int64_t> sizes;
  for (const ir::TensorInfo& other : kernel.tensors) {
    const auto found = inputs.find(other.name);
    if (found == inputs.end() || other.role == Role::output) continue;
    for (size_t axis = 0; axis < std::min(other.shape.size(), found->second.shape().size()); ++axis)
      sizes.emplace(other.shape[axis], found->second.shape()[axis]);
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

bool is_read(const ir::TensorInfo& tensor) { return tensor.role == Role::input || tensor.role == Role::inout; }

NamedTensors blank_inputs(const ir::Kernel& kernel, const Settings& settings) {
  NamedTensors inputs;
  for (const ir::TensorInfo& tensor : kernel.tensors)
    if (is_read(tensor))
      inputs.emplace(tensor.name, Tensor::zeros(tensor.dtype, shape_of(kernel, tensor, {}, settings)));
  return inputs;
}

Call prepare(const Kernel& handle, const NamedTensors& inputs, const Settings& settings) {
  const ir::Kernel& kernel = KernelAccess::ir(handle);
  Call call = Call::of(handle);
  for (const ir::Parameter& parameter : kernel.parameters) {
    if (!parameter.is_tensor()) {
      const ir::ValueInfo& scalar = kernel[parameter.scalar];
      if (is_float(scalar.type.dtype))
        call.arguments.emplace_back(settings.real(scalar.name));
      else
        call.arguments.emplace_back(scalar.type.dtype == i64 ? settings.integer(scalar.name)
                                                             : int64_t{settings.flag(scalar.name)});
      continue;
    }
    const ir::TensorInfo& info = kernel.tensors[parameter.tensor];
    Tensor tensor = is_read(info) ? inputs.at(info.name)
                                  : TensorAccess::allocate(info.dtype, shape_of(kernel, info, inputs, settings), true,
                                                           inputs.empty() ? -1 : inputs.begin()->second.cuda_device());
    if (info.role == Role::inout) tensor = dense_copy(tensor);
    if (info.role != Role::input) call.outputs.emplace(info.name, tensor);
    call.arguments.emplace_back(std::move(tensor));
  }
  return call;
}

Expected with_tolerance(const Tensor& tensor) {
  std::vector<double> values(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) values[i] = tensor.get(i);
  Expected expected(tensor.dtype(), values);
  if (!is_float(tensor.dtype())) return expected;
  // What is rounded to 8 bits may fall on the other side of a tie.
  const double step = relative_step(tensor.dtype());
  const auto [absolute, relative] = is_float8(tensor.dtype())
                                        ? Tolerance{0, std::min(step, 0.25)}
                                        : tolerance_by_type([&](int64_t i) { return values[i]; }, tensor.count(), step);
  for (int64_t i = 0; i < tensor.count(); ++i)
    expected.set(i, Bounded::within(values[i], absolute + relative * std::abs(values[i])));
  return expected;
}

}  // namespace

Operator operator_from_kernel(const Kernel& kernel) {
  const ir::Kernel& ir = KernelAccess::ir(kernel);
  Operator op;
  op.name = ir.name;
  op.kernel = kernel;
  op.summary = "A kernel read from IR text.";
  std::vector<ir::Value> input_sizes;
  for (const ir::Parameter& parameter : ir.parameters) {
    if (!parameter.is_tensor()) {
      op.attributes.push_back({ir[parameter.scalar].name, "", to_string(ir.type(parameter.scalar)) + " scalar"});
      continue;
    }
    const ir::TensorInfo& tensor = ir.tensors[parameter.tensor];
    if (tensor.role == Role::list)
      ir::fail_at(tensor.location, "`{}` is a list, which only a program can pass to a kernel of its own", tensor.name);
    if (is_read(tensor)) {
      op.inputs.push_back(
          {.name = tensor.name, .description = ir.signature(tensor), .takes_hifloat8 = tensor.dtype == hif8});
      input_sizes.insert(input_sizes.end(), tensor.shape.begin(), tensor.shape.end());
    }
    if (tensor.role != Role::input) op.outputs.push_back({tensor.name, ir.signature(tensor)});
  }
  for (const ir::Value size : ir.sizes)
    (std::ranges::count(input_sizes, size) > 0 ? op.sizes : op.attributes).push_back({ir[size].name, "100", "size"});

  op.blank_inputs = [kernel](const Settings& settings) { return blank_inputs(KernelAccess::ir(kernel), settings); };
  op.randomise = [](const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
    for (const auto& [name, tensor] : inputs) {
      if (is_float(tensor.dtype())) fill_uniform(tensor, random, -1, 1);
      for (int64_t i = 0; i < tensor.count() && !is_float(tensor.dtype()); ++i)
        tensor.set(i, static_cast<double>(random.integer(0, 3)));
    }
  };
  op.prepare = [kernel](const NamedTensors& inputs, const Settings& settings) {
    return prepare(kernel, inputs, settings);
  };
  op.reference = [kernel](const NamedTensors& inputs, const Settings& settings) {
    const Call call = prepare(kernel, inputs, settings);
    launch(compile(kernel, {.backend = Backend::interp}), call.arguments);
    NamedExpected expected;
    for (const auto& [name, tensor] : call.outputs) expected.emplace(name, with_tolerance(tensor));
    return expected;
  };
  return op;
}

}  // namespace kw::ops
