#include "ops/framework/call.h"

#include <fmt/format.h>

#include "compiler/program.h"
#include "ir/ir.h"

namespace kw::ops {

Call Call::of(const Kernel& kernel, HeldArguments arguments) {
  // The address cannot be reused while a cached program holds the kernel.
  return {fmt::format("{}", fmt::ptr(&KernelAccess::ir(kernel))), [kernel] { return kernel; }, std::move(arguments)};
}

std::vector<const Call*> Call::steps() const {
  std::vector<const Call*> all;
  all.reserve(earlier.size() + 1);
  for (const Call& step : earlier) all.push_back(&step);
  all.push_back(this);
  return all;
}

void Call::run(const Options& options) const {
  for (const Call* step : steps())
    launch(shared_program(step->variant, options, step->kernel, step->alternatives), step->arguments);
}

Layouts Call::layouts() const {
  const Kernel traced = kernel();
  Binding binding;
  Layouts found;
  bind_arguments(KernelAccess::ir(traced), borrow(arguments), binding);
  find_layouts(KernelAccess::ir(traced), binding, found);
  return found;
}

Program Call::compile(const Options& options) const {
  return ProgramAccess::compile_for(kernel(), options, layouts(), alternatives ? alternatives() : Alternatives());
}

NamedTensors placed_on(const Device& device, NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) tensor = device.place(tensor);
  return tensors;
}

}  // namespace kw::ops
