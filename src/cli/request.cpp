#include "cli/request.h"

#include <algorithm>

#include "compiler/program.h"
#include "golden/tensor_files.h"
#include "numeric/fail.h"
#include "runtime/files.h"
#include "runtime/threads.h"
#include "target/cpu_target.h"

namespace kw::cli {

namespace {

std::optional<golden::Manifest> manifest_in(const std::filesystem::path& path, const ops::Operator& op) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return std::nullopt;
  golden::Manifest manifest = golden::read_manifest(path / golden::kManifestName);
  if (manifest.op != op.name) fail("{} holds golden data for {}, not for {}", path.string(), manifest.op, op.name);
  return manifest;
}

}  // namespace

ops::Operator resolve_operator(const std::string& name) {
  if (const ops::Operator* op = ops::find_operator(name)) return *op;
  std::error_code ignored;
  if (!std::filesystem::exists(name, ignored))
    fail("`{}` is neither an operator nor a file; `kernwright ops` lists the operators", name);
  constexpr int64_t kMostBytes = 256 << 20;
  if (size_of_file(name) > kMostBytes) fail("{}: IR text may have at most {} MiB", name, kMostBytes >> 20);
  return ops::operator_from_kernel(Kernel::parse(read_file(name), name));
}

Backend backend_for(const std::string& name) { return chosen_backend(backend_named(name).value()); }

void Request::add_operator(CLI::App& command) {
  command.add_option("OP", op, "An operator, an Ascend kernel type, or a file of IR text")->required();
}

void Request::add_options(CLI::App& command) {
  command
      .add_option("--inputs", inputs_path,
                  "A safetensors file or a folder of golden data; without it, inputs are generated")
      ->type_name("PATH");
  command.add_option("--set", assignments, "An attribute or a size; `kernwright ops OP` lists them")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--isa", isa, fmt::format("Instruction set: {}", fmt::join(instruction_set_names(), ", ")));
}

void LaunchRequest::add_launch_options(CLI::App& command) {
  add_options(command);
  command.add_option("--threads", threads, "Every core unless given")->check(CLI::Range(1, kMaxThreads));
  command.add_option("--seed", seed, "For generated inputs");
  command.add_flag("--tuned", tuned, "Use what `kernwright tune` has found");
  command.add_flag("--json", json, "Print JSON");
}

NamedTensors LaunchRequest::inputs(const ops::Operator& op, const ops::Settings& settings) const {
  return inputs_path.empty() ? op.random_inputs(settings, seed) : read_inputs(op, settings);
}

ops::Settings Request::settings(const ops::Operator& op) const {
  if (inputs_path.empty()) return op.example_settings(assignments);
  std::vector<std::string> all;
  if (const std::optional<golden::Manifest> manifest = manifest_in(inputs_path, op))
    for (const ops::Setting& attribute : op.attributes)
      if (manifest->settings.contains(attribute.name))
        all.push_back(attribute.name + "=" + manifest->settings.at(attribute.name));
  all.insert(all.end(), assignments.begin(), assignments.end());
  return op.settings(all);
}

NamedTensors Request::read_inputs(const ops::Operator& op, const ops::Settings& settings) const {
  for (const ops::Setting& size : op.sizes)
    if (settings.given(size.name) && !size.describes_files_too)
      fail("`{}` describes generated inputs, but these come from {}", size.name, inputs_path);
  const std::optional<golden::Manifest> manifest = manifest_in(inputs_path, op);
  NamedTensors unused = manifest ? golden::read_inputs(inputs_path, *manifest) : read_safetensors(inputs_path);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : unused) names.push_back(name);
  NamedTensors inputs;
  for (const ops::Slot& slot : op.inputs) {
    const std::vector<std::string> found = slot.names_in(unused);
    for (const std::string& name : found) inputs.insert(unused.extract(name));
    // A gap in a list's numbers would drop the tensors after it.
    const bool has_gap = slot.is_list && std::ranges::any_of(unused, [&](const auto& entry) {
                           return entry.first.starts_with(slot.name) &&
                                  entry.first.find_first_not_of("0123456789", slot.name.size()) == std::string::npos;
                         });
    if ((found.empty() && !slot.optional) || has_gap)
      fail("{}: {} needs a tensor `{}{}`, but the file has: {}", inputs_path, op.name, slot.name,
           slot.is_list ? std::to_string(found.size()) : "", fmt::join(names, ", "));
  }
  for (const auto& [name, tensor] : unused) {
    // A file may hold the results beside the inputs.
    if (std::ranges::count(op.outputs, name, &ops::Slot::name) > 0) continue;
    fail("{}: {} cannot take `{}` as a tensor: {}", inputs_path, op.name, name,
         settings.knows(name)                            ? "give it with --set"
         : std::ranges::count(op.ascend_slots, name) > 0 ? "it is not supported"
                                                         : "it has no such input; `kernwright ops OP` lists them");
  }
  return inputs;
}

}  // namespace kw::cli
