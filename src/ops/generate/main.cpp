// Writes what the registry's definitions declare in C++ (kernwright/library.h) and in Python (ops.pyi). The build runs
// it.
#include <fmt/format.h>

#include <cctype>
#include <set>

#include "ops/framework/describe.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::ops {
namespace {

constexpr std::string_view kPreface =
    R"(// The operators of docs/reference.md that ops.h does not have. Inputs come first, and then outputs. An optional output is
// made if it is given. The build writes this file from the operators' definitions.
#pragma once

#include "kernwright/operator_call.h"

namespace kw::ops {
)";

/// "rms_norm" gives "RmsNormAttributes".
std::string struct_name_for(std::string_view op) {
  std::string name;
  for (const std::string_view word : split(op, "_"))
    name.append(1, static_cast<char>(std::toupper(word[0]))).append(word.substr(1));
  return name + "Attributes";
}

struct Parameters {
  explicit Parameters(const Operator& op) {
    if (!op.cpp_parameters.empty()) {
      const std::vector<std::string_view> parts = split(op.cpp_parameters, "{}");
      positional = split(parts[0], " ");
      if (parts.size() == 1) return;
      struct_name = positional.back();
      positional.pop_back();
      members = split(parts[1], " ");
      return;
    }
    struct_name = struct_name_for(op.name);
    for (const Attribute& attribute : op.attributes)
      if (attribute.from_outputs.empty() && !attribute.is_required) members.push_back(attribute.name);
    for (const Declaration& input : op.inputs) (input.is_optional ? members : positional).push_back(input.name);
    for (const Attribute& attribute : op.attributes)
      if (attribute.from_outputs.empty() && attribute.is_required) positional.push_back(attribute.name);
    for (const Declaration& output : op.outputs)
      if (find_named(op.inputs, output.name) == nullptr)
        (output.is_optional ? members : positional).push_back(output.name);
  }

  std::vector<std::string_view> positional;
  std::string struct_name;
  std::vector<std::string_view> members;
};

/// The type, and the default in braces.
std::pair<std::string, std::string> spelling_of(const Attribute& attribute) {
  const std::string& text = attribute.default_value;
  switch (attribute.type) {
    case Attribute::Type::flag: return {"bool", text};
    case Attribute::Type::integer:
    case Attribute::Type::size: return {"int64_t", text};
    case Attribute::Type::real: return {"double", text};
    case Attribute::Type::text: return {"std::string", fmt::format("\"{}\"", text)};
    case Attribute::Type::shape: return {"Shape", text};
    case Attribute::Type::dtype: return {"DType", "DType::" + text};
  }
  internal_error("an attribute has no type");
}

const Declaration& tensor_named(const Operator& op, std::string_view name) {
  const Declaration* tensor = find_named(find_named(op.inputs, name) != nullptr ? op.inputs : op.outputs, name);
  if (tensor == nullptr) fail("{}: `cpp_parameters` names `{}`, which the operator does not have", op.name, name);
  return *tensor;
}

std::string parameter_for(const Operator& op, std::string_view name) {
  const Attribute* attribute = find_named(op.attributes, name);
  if (attribute == nullptr)
    return fmt::format("const {}& {}", tensor_named(op, name).is_list ? "std::vector<Tensor>" : "Tensor", name);
  const bool is_large = attribute->type == Attribute::Type::text || attribute->type == Attribute::Type::shape;
  return fmt::format("{}{}{} {}", is_large ? "const " : "", spelling_of(*attribute).first, is_large ? "&" : "", name);
}

std::string member_for(const Operator& op, std::string_view name) {
  const Attribute* attribute = find_named(op.attributes, name);
  if (attribute == nullptr)
    return fmt::format("  std::optional<Tensor> {}{{}};  ///< {}\n", name, tensor_named(op, name).description());
  const auto [type, value] = spelling_of(*attribute);
  if (attribute->default_value.empty())
    return fmt::format("  std::optional<{}> {}{{}};  ///< {}\n", type, name, attribute->meaning);
  return fmt::format("  {} {}{{{}}};  ///< {}\n", type, name, value, attribute->meaning);
}

/// Operators that name the same struct share the first one's.
std::string function_for(const Operator& op, std::set<std::string>& structs) {
  const Parameters parameters(op);
  std::string text = "\n";
  std::vector<std::string> declared, passed;
  for (const std::string_view name : parameters.positional) {
    declared.push_back(parameter_for(op, name));
    passed.push_back(fmt::format("{{\"{0}\", {0}}}", name));
  }
  if (!parameters.members.empty()) {
    std::string members;
    for (const std::string_view name : parameters.members) {
      members += member_for(op, name);
      passed.push_back(fmt::format("{{\"{0}\", attributes.{0}}}", name));
    }
    if (structs.insert(parameters.struct_name).second)
      text += fmt::format("struct {} {{\n{}}};\n", parameters.struct_name, members);
    declared.push_back(fmt::format("const {}& attributes = {{}}", parameters.struct_name));
  }
  for (const Attribute& attribute : op.attributes)
    if (!attribute.from_outputs.empty())
      passed.push_back(fmt::format("{{\"{}\", {}}}", attribute.name, attribute.from_outputs));
  return text + fmt::format(
                    "/// {0}\ninline void {1}(\n    {2},\n    const Options& options = {{}}) {{\n"
                    "  call_operator(\"{1}\", {{{3}}}, options);\n}}\n",
                    op.summary, op.name, fmt::join(declared, ",\n    "), fmt::join(passed, ", "));
}

std::string cpp_header() {
  std::string text(kPreface);
  std::set<std::string> structs;
  for (const Operator& op : registry())
    if (op.cpp_parameters != kDeclaredInOpsHeader) text += function_for(op, structs);
  return text + "\n}  // namespace kw::ops\n";
}

std::string python_stubs() {
  std::string text = "from collections.abc import Sequence\nfrom typing import Any\n";
  for (const Operator& op : registry()) {
    text += fmt::format("\ndef {}{} -> Any:\n    r\"\"\"{}\"\"\"\n", op.name, python_signature(op, true), op.summary);
    for (const std::string& alias : op.kernel_types) text += fmt::format("{} = {}\n", alias, op.name);
  }
  return text;
}

}  // namespace
}  // namespace kw::ops

int main(int argc, char** argv) try {
  if (argc != 3) kw::fail("give the paths of the header and of the stubs to write");
  // A file that stays the same keeps its time, so that nothing is compiled again for it.
  for (const auto& [path, text] : {std::pair{argv[1], kw::ops::cpp_header()}, {argv[2], kw::ops::python_stubs()}})
    if (!std::filesystem::exists(path) || kw::read_file(path) != text) kw::write_file(path, text);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
