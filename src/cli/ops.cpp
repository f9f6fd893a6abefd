#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/request.h"

namespace kw::cli {
namespace {

using Json = nlohmann::ordered_json;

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
          {"sizes", defaults_of(op.sizes)}};
}

void print_slots(std::string_view title, const std::vector<ops::Slot>& slots) {
  fmt::print("\n{}:\n", title);
  for (const ops::Slot& slot : slots)
    fmt::print("  {:<16}{}{}\n", slot.is_list ? fmt::format("{0}0, {0}1, ...", slot.name) : slot.name,
               slot.optional ? "optional; " : "", slot.description);
}

void print_settings(std::string_view title, const std::vector<ops::Setting>& settings) {
  if (!settings.empty()) fmt::print("\n{} (--set NAME=VALUE):\n", title);
  for (const ops::Setting& setting : settings)
    fmt::print("  {:<20}{:<12} {}\n", setting.name, setting.default_value, setting.meaning);
}

void describe(const ops::Operator& op) {
  fmt::print("{}: {}\n", op.name, op.summary);
  if (!op.kernel_types.empty()) fmt::print("Ascend kernel types: {}\n", fmt::join(op.kernel_types, ", "));
  print_slots("Inputs", op.inputs);
  print_slots("Outputs", op.outputs);
  print_settings("Attributes", op.attributes);
  print_settings("Sizes of generated inputs", op.sizes);
}

void list(bool as_json) {
  Json all = Json::array();
  for (const ops::Operator& op : ops::registry()) {
    all.push_back(to_json(op));
    if (!as_json) fmt::print("{:<20}{}\n", op.name, op.summary);
  }
  if (as_json) fmt::print("{}\n", all.dump(2));
}

}  // namespace

void add_ops(CLI::App& app) {
  struct Flags {
    std::string op;
    bool json = false;
  };
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand("ops", "List the operators, or describe one");
  command.add_option("OP", flags->op, "An operator, an Ascend kernel type, or a file of IR text");
  command.add_flag("--json", flags->json, "Print JSON");
  command.callback([flags] {
    if (flags->op.empty()) return list(flags->json);
    const ops::Operator op = resolve_operator(flags->op);
    flags->json ? fmt::print("{}\n", to_json(op).dump(2)) : describe(op);
  });
}

}  // namespace kw::cli
