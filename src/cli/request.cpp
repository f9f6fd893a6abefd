#include "cli/request.h"

#include "numeric/fail.h"
#include "runtime/files.h"
#include "target/cpu_target.h"

namespace kw::cli {

ops::Operator resolve_operator(const std::string& name) {
  if (const ops::Operator* op = ops::find_operator(name)) return *op;
  std::error_code ignored;
  if (!std::filesystem::exists(name, ignored))
    fail("`{}` is neither an operator nor a file; `kernwright ops` lists the operators", name);
  return ops::operator_from_kernel(Kernel::parse(read_file(name), name));
}

void Request::add_options(CLI::App& command) {
  command.add_option("OP", op, "An operator, an Ascend kernel type, or a file of IR text")->required();
  command.add_option("--inputs", inputs_path, "A safetensors file; without it, inputs are generated")
      ->type_name("FILE");
  command.add_option("--set", assignments, "An attribute or a size; `kernwright ops OP` lists them")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--isa", isa, fmt::format("Instruction set: {}", fmt::join(instruction_set_names(), ", ")));
}

NamedTensors Request::read_inputs(const ops::Operator& op, const ops::Settings& settings) const {
  for (const ops::Setting& size : op.sizes)
    if (settings.given(size.name))
      fail("`{}` describes generated inputs, but these come from {}", size.name, inputs_path);
  NamedTensors unused = read_safetensors(inputs_path);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : unused) names.push_back(name);
  NamedTensors inputs;
  for (const ops::Slot& slot : op.inputs) {
    if (unused.contains(slot.name))
      inputs.insert(unused.extract(slot.name));
    else if (!slot.optional)
      fail("{}: {} needs a tensor `{}`, but the file has: {}", inputs_path, op.name, slot.name, fmt::join(names, ", "));
  }
  for (const auto& [name, tensor] : unused)
    fmt::print(stderr, "kernwright: note: {}: {} does not use the tensor `{}`\n", inputs_path, op.name, name);
  return inputs;
}

}  // namespace kw::cli
