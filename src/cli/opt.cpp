// Runs chosen passes on IR text, as mlir-opt and triton-opt do. It never runs a kernel, so it takes lowered ones too.
#include <algorithm>

#include "backend/backends.h"
#include "backend/driver.h"
#include "cli/command.h"
#include "ir/text.h"

namespace kw::cli {
namespace {

struct OptFlags {
  std::string path;
  std::string isa;
  std::vector<std::string> passes;
  bool list = false;
};

void list_passes() {
  for (const TargetBackend* backend : backends())
    for (const Pass& pass : backend->passes()) fmt::print("{} {}\n", backend->name(), pass.name);
}

void run_chosen_passes(const OptFlags& flags) {
  if (flags.list) return list_passes();
  const auto [backend, target] = named_target(flags.isa);
  const std::vector<Pass> all = backend.passes();
  const auto place = [&](std::string_view name) { return std::ranges::find(all, name, &Pass::name); };
  for (ir::Kernel& kernel : ir::parse_any_stage(read_file(flags.path), flags.path)) {
    for (const std::string& name : flags.passes) {
      const Pass pass = find_pass(backend, name);
      if (kernel.lowered != (place(name) > place("lower_extents")))
        ir::fail_at(kernel.location, "{} takes a kernel that is {}", name,
                    kernel.lowered ? "not lowered yet" : "lowered; put --pass lower_extents before it");
      PassLog log;
      kernel = run_passes(std::move(kernel), {&pass, 1}, {target}, &log);
      for (const auto* remarks : {&log.remarks, &log.gathers})
        for (const std::string& remark : *remarks) fmt::print("// {}\n", remark);
    }
    fmt::print("{}", ir::print(kernel));
  }
}

}  // namespace

void add_opt(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "opt", "Verify IR text, run chosen compiler passes on it, and print it", run_chosen_passes);
  CLI::App& what = *command.add_option_group("Input")->require_option(1);
  what.add_option("FILE", flags.path, "One or more kernels, as written or as any pass leaves them");
  what.add_flag("--list", flags.list, "List the passes of each back end, in order");
  command.add_option("--pass", flags.passes, "A pass to run; repeat it for more")->allow_extra_args(false);
  command.add_option("--isa", flags.isa, "The target, such as avx2 or sm_90");
}

}  // namespace kw::cli
