// A launch's arguments, for those who keep them after the call that gave them.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "kernwright/argument.h"

namespace kw {

using HeldArguments = std::vector<std::variant<Tensor, std::vector<Tensor>, int64_t, double>>;

HeldArguments hold(std::span<const Argument> arguments);
/// They point into `arguments`.
std::vector<Argument> borrow(const HeldArguments& arguments);

}  // namespace kw
