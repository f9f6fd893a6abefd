#include "ops/framework/describe.h"

namespace kw::ops {
namespace {

/// A tensor or an attribute.
struct Entry {
  std::string kind, name, meaning;
};

std::vector<Entry> entries_of(const Operator& op) {
  std::vector<Entry> entries;
  for (const auto& [kind, tensors] : {std::pair{std::string("in"), &op.inputs}, {"out", &op.outputs}}) {
    for (const Declaration& tensor : *tensors) {
      const char* remark = tensor.is_list ? ", a list" : tensor.is_optional ? ", optional" : "";
      entries.push_back({kind + remark, tensor.name, tensor.description()});
    }
  }
  for (const Setting& each : op.attributes)
    entries.push_back(
        {"attribute", each.name + (each.default_value.empty() ? "" : "=") + each.default_value, each.meaning});
  return entries;
}

/// Text in a table's cell.
std::string escaped(const std::string& text) {
  std::string safe;
  for (const char letter : text) safe += (letter == '*' || letter == '|' ? "\\" : "") + std::string(1, letter);
  return safe;
}

}  // namespace

std::string python_signature(const Operator& op, bool has_types) {
  // By Attribute::Type. Text such as "2x3" may stand for a shape, and any library's type for a dtype.
  constexpr std::array kTypes{"int", "int", "int", "float", "str", "Sequence[int] | int | str", "object"};
  std::vector<std::string> parameters;
  const auto add = [&](const std::string& name, const std::string& type, bool is_optional) {
    parameters.push_back(name + (has_types ? ": " + type : "") +
                         (!is_optional ? ""
                          : has_types  ? " | None = None"
                                       : "=None"));
  };
  for (const Declaration& input : op.inputs)
    add(input.name, input.is_list ? "Sequence[Any]" : "Any", input.is_optional);
  parameters.emplace_back("*");
  for (const Attribute& attribute : op.attributes)
    add(attribute.name, kTypes[static_cast<size_t>(attribute.type)], true);
  for (const Declaration& output : op.outputs)
    if (find_named(op.inputs, output.name) == nullptr) add(output.name, "Any", true);
  for (const char* option : kPythonOptions) add(option, "Any", true);
  return fmt::format("({})", fmt::join(parameters, ", "));
}

std::string describe(const Operator& op) {
  std::string text = op.summary + "\n";
  if (!op.kernel_types.empty()) text += fmt::format("Ascend kernel types: {}\n", fmt::join(op.kernel_types, ", "));
  for (const auto& [kind, name, meaning] : entries_of(op))
    text += fmt::format("\n  {:<13} {:<26} {}", kind, name, meaning);
  return text;
}

std::string reference_page() {
  std::string page =
      "# Operator reference\n\n`kernwright ops --markdown` writes this page. [Operators](operators.md) has the rules "
      "that they share.\n\n"
      "In one operator, a name or a letter always stands for the same size or type. `...` is any leading axes, and `*` "
      "any shape. A tensor is ND unless it says `or NZ`.\n\n"
      "| letter | types |\n|---|---|\n";
  for (const TypeVariable& variable : type_variables())
    page += fmt::format("| {} | {} |\n", variable.letter, variable.meaning);
  for (const Operator& op : registry()) {
    page += fmt::format("\n## {}\n\n{}", op.name, escaped(op.summary));
    if (!op.kernel_types.empty()) page += fmt::format(" Kernel types: `{}`.", fmt::join(op.kernel_types, "`, `"));
    page += "\n\n| | name | what it is |\n|---|---|---|\n";
    for (const auto& [kind, name, meaning] : entries_of(op))
      page += fmt::format("| {} | `{}` | {} |\n", kind, name, escaped(meaning));
  }
  return page;
}

}  // namespace kw::ops
