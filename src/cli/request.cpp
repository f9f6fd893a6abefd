#include "cli/request.h"

#include "golden/inputs.h"
#include "kernwright/ttir.h"
#include "runtime/cpu/threads.h"

namespace kw::cli {

ops::Operator resolve_operator(const std::string& name) {
  if (const ops::Operator* op = ops::find_operator(name)) return *op;
  if (!is_there(name)) fail("`{}` is neither an operator nor a file; `kernwright ops` lists the operators", name);
  const std::string text = read_file(name, 256, "IR text");
  if (name.ends_with(".ttir")) return ops::operator_from_ttir(import_ttir(text, name));
  return ops::operator_from_kernel(Kernel::parse(text, name));
}

Backend backend_for(const std::string& name) { return name.empty() ? chosen_backend({}) : backend_named(name); }

void add_backend_option(CLI::App& command, std::string& name, Backends offered) {
  std::vector<std::string> names;
  for (const TargetBackend* backend : backends())
    if (const Device* device = backend->device(0);
        offered == Backends::all || (device != nullptr && (offered == Backends::running || !device->is_interpreter())))
      names.emplace_back(backend->name());
  command.add_option("--backend", name, "The back end")->check(CLI::IsMember(names));
}

void Request::add_operator(CLI::App& command) {
  command.add_option("OP", op, "An operator, an Ascend kernel type, a file of IR text, or a .ttir file")->required();
}

void Request::add_options(CLI::App& command) {
  add_named_option(command, "--inputs PATH", inputs_path,
                   "A safetensors file or a folder of golden data; without it, inputs are generated");
  add_set_option(command, assignments);
  command.add_option("--isa", isa, fmt::format("Instruction set: {}", fmt::join(target_names(), ", ")));
}

void LaunchRequest::add_launch_options(CLI::App& command) {
  add_options(command);
  command.add_option("--threads", threads, "Every core unless given")->check(CLI::Range(1, kMaxThreads));
  command.add_option("--seed", seed, "For generated inputs");
  command.add_flag("--tuned", tuned, "Use what `kernwright tune` has found");
  command.add_flag("--json", json, "Print JSON");
}

NamedTensors LaunchRequest::inputs(const ops::Operator& op, const ops::Settings& settings) const {
  return inputs_path.empty() ? op.random_inputs(settings, seed) : golden::read_inputs(op, settings, inputs_path);
}

ops::Settings Request::settings(const ops::Operator& op) const {
  return inputs_path.empty() ? op.example_settings(assignments) : golden::settings_for(op, inputs_path, assignments);
}

}  // namespace kw::cli
