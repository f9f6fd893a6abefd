// An operator's launches for a GPU as plain data, for the folder that bench/backend/cuda/export.py writes.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backend/backends.h"
#include "backend/cuda/generate.h"
#include "backend/driver.h"
#include "ir/ir.h"
#include "module.h"
#include "ops/framework/operator.h"
#include "runtime/cuda/launch.h"

namespace kw::python {
namespace {

/// Each is a number, a tensor that stands for its address, or a list of such that stands for a table's address.
nb::list packed_arguments(const ir::Kernel& kernel, const Binding& binding) {
  nb::list arguments;
  const auto append_all = [](nb::list& list, const Shape& numbers) {
    for (const int64_t number : numbers) list.append(number);
  };
  append_all(arguments, binding.sizes);
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const ir::Parameter& parameter = kernel.parameters[i];
    if (!parameter.is_tensor()) {
      arguments.append(static_cast<int64_t>(to_bits(binding.scalars[i], kernel.type(parameter.scalar).dtype)));
    } else if (const Tensor* tensor = binding.tensors[parameter.tensor]) {
      arguments.append(Array{*tensor});
      append_all(arguments, tensor->strides());
    } else {
      nb::list table;
      for (const Tensor& item : binding.lists[parameter.tensor]) {
        table.append(Array{item});
        append_all(table, item.shape());
        append_all(table, item.strides());
      }
      arguments.append(table);
    }
  }
  return arguments;
}

nb::dict described(const ops::Call& step, const TargetInfo& target) {
  const Kernel traced = step.kernel();
  const ir::Kernel& kernel = KernelAccess::ir(traced);
  Binding binding;
  bind_arguments(kernel, borrow(step.arguments), binding);
  const cuda::Module module =
      cuda::generate(lower(backend_of(Backend::cuda), kernel, {target, step.layouts()}), target);
  std::vector<std::string> sites;
  sites.reserve(module.sites.size());
  for (const cuda::CheckSite& site : module.sites)
    sites.push_back(fmt::format("{}:{}: {}", site.location.file, site.location.line, site.message));
  nb::dict launch;
  launch["source"] = module.source;
  launch["check_sites"] = sites;
  launch["shared_bytes"] = module.shared_bytes;
  launch["grid_bytes"] = module.grid_bytes + cuda::kGridLocalBytes;
  launch["block_bytes"] = module.block_bytes + cuda::kBlockLocalBytes;
  launch["has_grid_barrier"] = module.has_grid_barrier;
  launch["arguments"] = packed_arguments(kernel, binding);
  return launch;
}

}  // namespace

void bind_gpu_launches(nb::module_& module) {
  module.def("gpu_launches", [](const ops::Operator& op, const Arrays& inputs, const std::vector<std::string>& settings,
                                const std::string& architecture) {
    const TargetInfo target = nvidia_target(architecture);
    const ops::Call call = op.prepare(tensors_of(inputs), op.example_settings(settings), target);
    std::vector<nb::dict> launches;
    for (const ops::Call* step : call.steps()) launches.push_back(described(*step, target));
    return std::pair(launches, arrays_of(call.outputs));
  });
  module.def("addresses", [](const Array& array) {
    const auto [low, high] = address_range(array.tensor);
    return Shape{low, reinterpret_cast<intptr_t>(array.tensor.data()), high};
  });
}

}  // namespace kw::python
