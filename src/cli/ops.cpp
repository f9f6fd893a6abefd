#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/print_json.h"
#include "cli/request.h"
#include "ops/framework/signature.h"

namespace kw::cli {
namespace {

using io::Json;

Json names_of(const std::vector<ops::Slot>& slots) {
  Json names = Json::array();
  for (const ops::Slot& slot : slots) {
    if (slot.is_list)
      names.insert(names.end(), {slot.name + "0", slot.name + "1", "..."});
    else
      names.push_back(slot.name);
  }
  return names;
}

Json defaults_of(const std::vector<ops::Setting>& settings) {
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
          {"example", op.example},
          {"ascend_slots", op.ascend_slots}};
}

void print_slots(std::string_view title, const std::vector<ops::Slot>& slots) {
  fmt::print("\n{}:\n", title);
  for (const ops::Slot& slot : slots)
    fmt::print("  {:<22} {}{}\n", slot.is_list ? fmt::format("{0}0, {0}1, ...", slot.name) : slot.name,
               slot.optional ? "optional; " : "", slot.description);
}

void print_settings(std::string_view title, const std::vector<ops::Setting>& settings) {
  if (!settings.empty()) fmt::print("\n{} (--set NAME=VALUE):\n", title);
  for (const ops::Setting& setting : settings)
    fmt::print("  {:<22} {:<12} {}\n", setting.name, setting.default_value, setting.meaning);
}

void describe(const ops::Operator& op) {
  fmt::print("{}: {}\n", op.name, op.summary);
  if (!op.kernel_types.empty()) fmt::print("Ascend kernel types: {}\n", fmt::join(op.kernel_types, ", "));
  print_slots("Inputs", op.inputs);
  print_slots("Outputs", op.outputs);
  print_settings("Attributes", op.attributes);
  print_settings("Sizes of generated inputs", op.sizes);
  if (!op.example.empty()) fmt::print("\nAttributes with generated inputs: {}\n", fmt::join(op.example, " "));
}

/// Text in a table's cell.
std::string escaped(const std::string& text) {
  std::string safe;
  for (const char letter : text) safe += (letter == '*' || letter == '|' ? "\\" : "") + std::string(1, letter);
  return safe;
}

void print_section(const ops::Operator& op) {
  fmt::print("\n## {}\n\n{}", op.name, escaped(op.summary));
  if (!op.kernel_types.empty()) fmt::print(" Kernel types: `{}`.", fmt::join(op.kernel_types, "`, `"));
  fmt::print("\n\n| | name | what it is |\n|---|---|---|\n");
  for (const auto& [kind, slots] : {std::pair{"in", &op.inputs}, {"out", &op.outputs}})
    for (const ops::Slot& slot : *slots)
      fmt::print("| {}{} | `{}` | {} |\n", kind,
                 slot.is_list    ? ", a list"
                 : slot.optional ? ", optional"
                                 : "",
                 slot.name, escaped(slot.description));
  for (const ops::Setting& setting : op.attributes)
    fmt::print("| attribute | `{}{}{}` | {} |\n", setting.name, setting.default_value.empty() ? "" : "=",
               setting.default_value, escaped(setting.meaning));
}

void print_reference_page() {
  fmt::print(
      "# Operator reference\n\n`kernwright ops --markdown` writes this page. [Operators](operators.md) has the rules "
      "that they share.\n\n"
      "In one operator, a name or a letter always stands for the same size or type. `...` is any leading axes, and `*` "
      "any shape.\n\n"
      "| letter | types |\n|---|---|\n");
  for (const ops::TypeVariable& variable : ops::type_variables())
    fmt::print("| {} | {} |\n", variable.letter, variable.meaning);
  for (const ops::Operator& op : ops::registry()) print_section(op);
}

void list(bool as_json) {
  Json all = Json::array();
  for (const ops::Operator& op : ops::registry()) {
    all.push_back(to_json(op));
    if (!as_json) fmt::print("{:<29}{}\n", op.name, op.summary);
  }
  if (as_json) print_json(all);
}

}  // namespace

void add_ops(CLI::App& app) {
  struct Flags {
    std::string op;
    bool json = false;
    bool markdown = false;
  };
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand("ops", "List the operators, or describe one");
  CLI::Option* op = command.add_option("OP", flags->op, "An operator, an Ascend kernel type, or a file of IR text");
  CLI::Option* json = command.add_flag("--json", flags->json, "Print JSON");
  command.add_flag("--markdown", flags->markdown, "Print the reference page")->excludes(op, json);
  command.callback([flags] {
    if (flags->markdown) return print_reference_page();
    if (flags->op.empty()) return list(flags->json);
    const ops::Operator op = resolve_operator(flags->op);
    flags->json ? print_json(to_json(op)) : describe(op);
  });
}

}  // namespace kw::cli
