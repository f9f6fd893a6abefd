#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kw::ir {

// docs/ir.md gives the operands and the meaning of each.
// clang-format off
enum class Opcode : uint8_t {
  // Maps work element by element, and broadcast.
  add, sub, mul, div, mod, min, max, bit_and, bit_or, bit_xor, shl, shr, eq, ne, lt, le,
  neg, abs, bit_not, floor, ceil, rint, sqrt, exp, log, tanh, select, bitcast, cast,
  // Tiles.
  iota, broadcast, reshape, transpose, slice, concat, reduce, scan, sort, matmul, extent,
  // Memory.
  alloc, view, pick, size, load, gather, store, scatter,
  // Control.
  loop, parallel, branch, check, print,
  // Only passes make these.
  copy, pack, pieces,
};
// clang-format on

constexpr bool is_map(Opcode code) { return code <= Opcode::cast; }
constexpr bool is_comparison(Opcode code) { return code >= Opcode::eq && code <= Opcode::le; }
constexpr bool is_unary_map(Opcode code) { return code >= Opcode::neg && is_map(code) && code != Opcode::select; }
constexpr bool is_control(Opcode code) { return code >= Opcode::loop && code <= Opcode::branch; }
/// Whether it reads or writes the elements of a tensor.
constexpr bool is_access(Opcode code) { return code >= Opcode::load && code <= Opcode::scatter; }
constexpr bool is_write(Opcode code) { return code == Opcode::store || code == Opcode::scatter; }
constexpr bool is_indexed(Opcode code) { return code == Opcode::gather || code == Opcode::scatter; }
constexpr bool declares_tensor(Opcode code) { return code >= Opcode::alloc && code <= Opcode::pick; }
/// Whether it combines or reorders the elements along one axis.
constexpr bool works_along_axis(Opcode code) { return code >= Opcode::reduce && code <= Opcode::sort; }
constexpr bool is_lowered(Opcode code) { return code >= Opcode::copy; }
/// Whether the result depends on the operands alone.
constexpr bool is_pure(Opcode code) { return code <= Opcode::extent || is_lowered(code); }

std::string_view name_of(Opcode code);
std::optional<Opcode> opcode_named(std::string_view name);

}  // namespace kw::ir
