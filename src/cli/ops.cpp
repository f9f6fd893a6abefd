#include "cli/request.h"
#include "ops/framework/describe.h"

namespace kw::cli {
namespace {

Json names_of(const std::vector<ops::Declaration>& tensors) {
  Json names = Json::array();
  for (const ops::Declaration& tensor : tensors) {
    names.push_back(tensor.is_list ? tensor.name + "0" : tensor.name);
    if (tensor.is_list) names.insert(names.end(), {tensor.name + "1", "..."});
  }
  return names;
}

Json defaults_of(const auto& settings) {
  Json defaults = Json::object();
  for (const ops::Setting& setting : settings)
    defaults[setting.name] = setting.default_value.empty() ? Json() : Json(setting.default_value);
  return defaults;
}

Json to_json(const ops::Operator& op) {
  return {{"name", op.name},
          {"kernel_types", op.kernel_types},
          {"inputs", names_of(op.inputs)},
          {"outputs", names_of(op.outputs)},
          {"attributes", defaults_of(op.attributes)},
          {"sizes", defaults_of(op.sizes)},
          {"example", std::vector<std::string>(op.example)},
          {"ascend_slots", std::vector<std::string>(op.ascend_slots)}};
}

void print_description(const ops::Operator& op) {
  fmt::print("{}: {}\n", op.name, describe(op));
  if (!op.sizes.empty()) fmt::print("\nSizes of generated inputs (--set NAME=VALUE, as for an attribute):\n");
  for (const ops::Setting& size : op.sizes)
    fmt::print("  {:<22} {:<12} {}\n", size.name, size.default_value, size.meaning);
  if (!op.example.empty()) fmt::print("\nAttributes with generated inputs: {}\n", fmt::join(op.example, " "));
}

void list(bool as_json) {
  Json all = Json::array();
  for (const ops::Operator& op : ops::registry()) {
    all.push_back(to_json(op));
    if (!as_json) fmt::print("{:<29}{}\n", op.name, op.summary);
  }
  if (as_json) print_json(all);
}

struct OpsFlags {
  std::string op;
  bool json = false;
  bool markdown = false;
};

void show_operators(const OpsFlags& flags) {
  if (flags.markdown) return fmt::print("{}", ops::reference_page());
  if (flags.op.empty()) return list(flags.json);
  const ops::Operator op = resolve_operator(flags.op);
  flags.json ? print_json(to_json(op)) : print_description(op);
}

}  // namespace

void add_ops(CLI::App& app) {
  const auto [command, flags] = add_command(app, "ops", "List the operators, or describe one", show_operators);
  CLI::Option* op = command.add_option("OP", flags.op, "An operator, an Ascend kernel type, or a file of IR text");
  CLI::Option* json = command.add_flag("--json", flags.json, "Print JSON");
  command.add_flag("--markdown", flags.markdown, "Print the reference page")->excludes(op, json);
}

}  // namespace kw::cli
