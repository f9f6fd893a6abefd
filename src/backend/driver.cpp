#include "backend/driver.h"

#include <algorithm>
#include <utility>

#include "ir/text.h"
#include "ir/verify.h"
#include "runtime/interruption.h"

namespace kw {
namespace {

void verify_after(std::string_view passes, const ir::Kernel& kernel) {
  try {
    ir::verify(kernel);
  } catch (const Error& error) {
    internal_error(fmt::format("{} broke the kernel: {}", passes, error.what()));
  }
}

std::string after_each_pass(const TargetBackend& backend, const ir::Kernel& kernel, const CompileOptions& options) {
  std::string last = ir::print(kernel);
  std::string all = "// As written:\n" + last;
  PassLog log{.observe = [&](std::string_view pass, const ir::Kernel& after) {
    const std::string before = std::exchange(last, ir::print(after));
    all += last == before ? fmt::format("\n// {} changes nothing.\n", pass)
                          : fmt::format("\n// After {}:\n{}", pass, last);
  }};
  lower(backend, kernel, options, &log);
  return all;
}

template <typename Named>
Named find_named(const TargetBackend& backend, const std::vector<Named>& all, std::string_view kind,
                 std::string_view name) {
  std::vector<std::string_view> names;
  for (const Named& each : all) {
    if (each.name == name) return each;
    names.push_back(each.name);
  }
  fail("the back end {} has no {} `{}`; choose from {}", backend.name(), kind, name, fmt::join(names, ", "));
}

}  // namespace

ir::Kernel run_passes(ir::Kernel kernel, std::span<const Pass> passes, const CompileOptions& options, PassLog* log) {
  for (size_t i = 0; i < options.layouts.size(); ++i) {
    kernel.tensors[i].twin = options.layouts[i].twin;
    kernel.tensors[i].unit_axis = options.layouts[i].unit_axis;
    kernel.tensors[i].memory = options.layouts[kernel.root(static_cast<int>(i))].memory;
    kernel.tensors[i].block = options.layouts[i].block;
  }
  PassContext context{options.target, options.tunables};
  for (const Pass& pass : passes) {
    pass.run(kernel, context);
    if (options.verifies_each_pass) verify_after(pass.name, kernel);
    if (log != nullptr && log->observe) log->observe(pass.name, kernel);
  }
  if (!options.verifies_each_pass) verify_after("the passes", kernel);
  if (log != nullptr) std::tie(log->remarks, log->gathers) = std::pair(context.remarks, context.gathers);
  return kernel;
}

ir::Kernel lower(const TargetBackend& backend, ir::Kernel kernel, const CompileOptions& options, PassLog* log) {
  return run_passes(std::move(kernel), backend.passes(), options, log);
}

Pass find_pass(const TargetBackend& backend, std::string_view name) {
  return find_named(backend, backend.passes(), "pass", name);
}

std::vector<Stage> stages_of(const TargetBackend& backend) {
  std::vector<Stage> stages{
      {"ir", "the IR as written"}, {"passes", "the IR after each pass"}, {"lowered", "the IR after the last"}};
  std::ranges::copy(backend.stages(), std::back_inserter(stages));
  return stages;
}

Stage find_stage(const TargetBackend& backend, std::string_view name) {
  return find_named(backend, stages_of(backend), "stage", name);
}

Artifact emit(const TargetBackend& backend, const ir::Kernel& kernel, CompileOptions options, std::string_view stage) {
  options.verifies_each_pass = true;
  return result_of_compilation([&backend, kernel, options, stage = find_stage(backend, stage).name]() -> Artifact {
    if (stage == "ir") return {ir::print(kernel)};
    if (stage == "passes") return {after_each_pass(backend, kernel, options)};
    const ir::Kernel lowered = lower(backend, kernel, options);
    return stage == "lowered" ? Artifact{ir::print(lowered)} : backend.emit(lowered, options, stage);
  });
}

// Constants that the author captured are in the kernel's text.
std::string fingerprint(const ir::Kernel& kernel, const CompileOptions& options) {
  std::string text = fmt::format("{} {} {}", fingerprint(options.target), options.marks_lines, options.optimises);
  for (const auto& [unit_axis, memory, block, twin] : options.layouts)
    text += fmt::format(" [{} {} {} {}]", unit_axis, memory, block, twin);
  for (const auto& [name, value] : options.tunables.values) text += fmt::format(" {}={}", name, value);
  return text + "\n" + ir::print(kernel);
}

}  // namespace kw
