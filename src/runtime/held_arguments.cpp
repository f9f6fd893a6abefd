#include "runtime/held_arguments.h"

namespace kw {

HeldArguments hold(std::span<const Argument> arguments) {
  HeldArguments held;
  for (const Argument& argument : arguments) {
    if (argument.list() != nullptr)
      held.emplace_back(*argument.list());
    else if (const auto* tensor = std::get_if<const Tensor*>(&argument.value()))
      held.emplace_back(**tensor);
    else if (const auto* integer = std::get_if<int64_t>(&argument.value()))
      held.emplace_back(*integer);
    else
      held.emplace_back(std::get<double>(argument.value()));
  }
  return held;
}

std::vector<Argument> borrow(const HeldArguments& arguments) {
  std::vector<Argument> list;
  list.reserve(arguments.size());
  for (const auto& held : arguments)
    list.push_back(std::visit([](const auto& value) { return Argument(value); }, held));
  return list;
}

}  // namespace kw
