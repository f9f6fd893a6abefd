#include "ir/opcode.h"

#include <algorithm>
#include <array>

namespace kw::ir {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"add",       "sub",     "mul",       "div",   "mod",    "min",    "max",    "and",     "or",     "xor",
     "shl",       "shr",     "eq",        "ne",    "lt",     "le",     "neg",    "abs",     "not",    "floor",
     "ceil",      "rint",    "sqrt",      "exp",   "log",    "tanh",   "select", "bitcast", "cast",   "iota",
     "broadcast", "reshape", "transpose", "slice", "concat", "reduce", "scan",   "sort",    "matmul", "extent",
     "alloc",     "view",    "pick",      "size",  "load",   "gather", "store",  "scatter", "for",    "parallel",
     "if",        "check",   "print",     "copy",  "pack",   "pieces"});
static_assert(kNames.size() == static_cast<size_t>(Opcode::pieces) + 1);

}  // namespace

std::string_view name_of(Opcode code) { return kNames[static_cast<size_t>(code)]; }

std::optional<Opcode> opcode_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Opcode>(found - kNames.begin());
}

}  // namespace kw::ir
