// Calls an operator by name. Each function of ops.h and library.h is one such call.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernwright/program.h"

namespace kw::ops {

/// An input, an output or an attribute, under its name in docs/reference.md. An empty optional is left out.
struct NamedArgument {
  NamedArgument(const char* name, const Tensor& value) : name(name), tensor(&value) {}
  NamedArgument(const char* name, const std::vector<Tensor>& value) : name(name), list(&value) {}
  NamedArgument(const char* name, std::string_view value) : name(name), text(value) {}
  NamedArgument(const char* name, DType value) : name(name), text(name_of(value)) {}
  NamedArgument(const char* name, std::integral auto value) : name(name), text(std::to_string(value)) {}
  NamedArgument(const char* name, double value);
  NamedArgument(const char* name, const Shape& value);
  template <typename Value>
  NamedArgument(const char* name, const std::optional<Value>& value) : name(name) {
    if (value) *this = NamedArgument(name, *value);
  }

  const char* name;
  const Tensor* tensor = nullptr;
  const std::vector<Tensor>* list = nullptr;
  std::optional<std::string> text{};
};

void call_operator(std::string_view name, std::initializer_list<NamedArgument> arguments, const Options& options = {});

}  // namespace kw::ops
