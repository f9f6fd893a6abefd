// The tile IR: typed SSA values and structured control flow, as plain data. docs/ir.md describes it.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/opcode.h"
#include "ir/schedule.h"
#include "kernwright/kernel.h"
#include "numeric/number.h"
#include "support/fail.h"

namespace kw::ir {

inline constexpr int64_t kMaxTileElements = int64_t{1} << 28;
inline constexpr size_t kMaxNesting = 64;
inline constexpr size_t kMaxValues = 1'000'000;
/// What an author's check may show. Lowering adds the indices of the independent loops around it.
inline constexpr size_t kMaxCheckValues = 4;
inline constexpr size_t kMaxProgramIndices = 3;

/// An index into Kernel::values.
enum class Value : int32_t {};
using Values = std::vector<Value>;

struct Type {
  DType dtype = i64;
  Shape shape{};  ///< Capacities. A scalar has none.

  int rank() const { return static_cast<int>(shape.size()); }
  bool is_scalar() const { return shape.empty(); }
  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
  bool operator==(const Type&) const = default;
};

struct Location {
  std::string file;
  int line = 0;
};

enum class Bounds : uint8_t {
  automatic,  ///< Only while tracing.
  clipped,
  exact,
  unchecked,  ///< Only after lowering, which turns the rules into scalar code.
};

struct Op;

struct Block {
  Values arguments;
  std::vector<Op> ops;
  Values yields;
};

/// The opcode's row in opcode.h names the groups of operands, and Kernel::operands finds them.
struct Op {
  Opcode code{};
  Values operands{};
  Location location{};
  Values results{};
  std::vector<Block> blocks{};

  int tensor = -1;                     ///< size, print, and each declaration and access
  int axis = 0;                        ///< reduce, scan, sort, concat, extent, size
  Bounds bounds = Bounds::exact;       ///< load, store, slice
  Opcode combiner = Opcode::add;       ///< reduce, scan, extreme, scatter, atomic. For the last two, `store` replaces
  bool reverse = false;                ///< scan: from the end of the extent
  std::vector<int> order{};            ///< transpose
  std::string message{};               ///< check, print
  std::optional<Rounding> rounding{};  ///< cast, where the author states it
  bool is_while = false;               ///< loop: it also ends once its first carried value, a bool, is false
  bool independent = false;            ///< parallel: its author answers for every access, so it is never made serial
  OpSchedule schedule{};

  Value result() const { return results.front(); }
};

/// The combiners of an atomic, with their names in the text form. `eq` stores only where it finds what it expects.
inline constexpr auto kAtomics = std::to_array<std::pair<Opcode, std::string_view>>({{Opcode::add, "add"},
                                                                                     {Opcode::min, "min"},
                                                                                     {Opcode::max, "max"},
                                                                                     {Opcode::bit_and, "and"},
                                                                                     {Opcode::bit_or, "or"},
                                                                                     {Opcode::bit_xor, "xor"},
                                                                                     {Opcode::store, "exchange"},
                                                                                     {Opcode::eq, "cas"}});

/// Operands of a loop before its initial values; also the operands for each index of a parallel loop.
inline constexpr size_t kRangeOperands = 3;

/// Of a loop or a parallel loop.
inline size_t index_count(const Op& op) { return op.code == Opcode::loop ? 1 : op.blocks[0].arguments.size(); }

struct ValueInfo {
  Type type;
  std::optional<Number> constant{};  ///< Constants are scalars that no operation defines.
  std::string name{};                ///< Of a size or a scalar parameter.
  Values extents{};                  ///< A scalar for each axis, once the kernel is lowered.
  TileSchedule schedule{};
  std::string label{};  ///< What its author called it, if anything. Only for generated source: it need not be unique.
};

/// A list is a parameter that holds any number of inputs, and an item is the one of them that a `pick` has chosen.
/// A view is another tensor's memory under a new shape. A strided one has an offset and steps instead, and no sizes.
enum class Role : uint8_t { input, output, inout, local, list, item, view, strided };

/// The tensors that an operation brings into being, with that operation.
inline constexpr auto kDeclarations = std::to_array<std::pair<Role, Opcode>>({{Role::local, Opcode::alloc},
                                                                              {Role::item, Opcode::pick},
                                                                              {Role::view, Opcode::view},
                                                                              {Role::strided, Opcode::strided}});

constexpr bool is_read_only(Role role) { return role == Role::input || role == Role::list || role == Role::item; }
constexpr bool is_scoped(Role role) {
  return std::ranges::count(kDeclarations, role, &std::pair<Role, Opcode>::first) > 0;
}

struct TensorInfo {
  std::string name;
  DType dtype = f32;
  Role role = Role::input;
  int rank = 0;
  Values shape{};  ///< Constants and sizes. A list has only its length, and a scoped tensor nothing.
  Location location{};
  int source = -1;  ///< The list of an item, or what a view shows.

  // What the launches that share one piece of machine code have in common.
  int unit_axis = -1;  ///< The axis whose stride is 1, if any.
  int memory = -1;     ///< Tensors that may overlap have the same number.
  int twin = -1;       ///< The first tensor, if an earlier one, that has the same address at every index.
  int64_t block = 0;   ///< For NZ, C0: the unit axis is contiguous only within blocks this long.
};

/// What a launch passes: a tensor or a scalar.
struct Parameter {
  int tensor = -1;
  Value scalar{};

  bool is_tensor() const { return tensor >= 0; }
};

struct Kernel {
  std::string name;
  Location location;
  Values sizes;
  std::vector<Parameter> parameters;
  std::vector<TensorInfo> tensors;
  std::vector<ValueInfo> values;
  std::vector<Buffer> buffers;
  Block body;
  bool lowered = false;
  bool scheduled = false;  ///< Whether a tile that is not stored is fused, rather than not yet decided.

  Value add_value(Type type);
  Value constant(DType dtype, Number number);
  Value constant(int64_t integer) { return constant(i64, Number::of_integer(integer)); }

  ValueInfo& operator[](Value value) { return values[static_cast<size_t>(value)]; }
  const ValueInfo& operator[](Value value) const { return values[static_cast<size_t>(value)]; }
  const Type& type(Value value) const { return (*this)[value].type; }
  bool is_tile(Value value) const { return !type(value).is_scalar(); }
  /// The value of an integer or bool constant.
  std::optional<int64_t> known(Value value) const;

  /// "float32[rows, 64]".
  std::string signature(const TensorInfo& tensor) const;

  /// How a cast rounds, whether or not that is stated.
  Rounding rounding(const Op& op) const {
    return op.rounding.value_or(default_rounding(type(op.operands[0]).dtype, type(op.result()).dtype));
  }

  /// The tensor whose memory this one is part of: itself, unless it is an item or a view.
  int root(int tensor) const { return tensors[tensor].source < 0 ? tensor : root(tensors[tensor].source); }

  /// The tile that an access reads or writes.
  static Value accessed(const Op& op) { return is_write(op.code) ? op.operands[0] : op.result(); }
  /// The operands that broadcast to that tile's first axes: its offsets, and any mask, fill or expected value.
  Values index_operands(const Op& op) const;
  /// How many of that tile's axes those give it. The rest are a window on the tensor's last axes.
  int index_rank(const Op& op) const;
  int window_rank(const Op& op) const { return type(accessed(op)).rank() - index_rank(op); }

  /// One group of an operation's operands. It is empty if the operation has no such group.
  std::span<const Value> operands(const Op& op, Group group) const;
  std::span<Value> operands(Op& op, Group group) const;
  std::span<const Value> offsets(const Op& op) const { return operands(op, Group::offsets); }
  std::span<const Value> extents(const Op& op) const { return operands(op, Group::extents); }
  /// The operand of a group that has one at most.
  std::optional<Value> operand(const Op& op, Group group) const;

 private:
  std::map<std::pair<DType, Number>, Value> constants_;
};

template <typename Entry>
using ValueMap = std::unordered_map<Value, Entry>;

/// Visits every operation under `block`, an outer one before those it holds.
template <typename AnyBlock, typename Visit>
void walk(AnyBlock& block, const Visit& visit) {
  for (auto& op : block.ops) {
    visit(op);
    for (auto& inner : op.blocks) walk(inner, visit);
  }
}

bool contains(const Block& block, Opcode code);
/// Follows `replacements` from `value` to the end of the chain.
Value resolve(const ValueMap<Value>& replacements, Value value);
void replace_uses(Kernel& kernel, const ValueMap<Value>& replacements);

/// "float32<8x64>", or "float32" for a scalar.
std::string to_string(const Type& type);
std::string_view name_of(Role role);

template <typename... Args>
[[noreturn]] void fail_at(const Location& location, fmt::format_string<Args...> format, Args&&... args) {
  fail("{}:{}: {}", location.file, location.line, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace kw::ir

namespace kw {

/// The way between the public Kernel and its IR.
struct KernelAccess {
  static Kernel wrap(ir::Kernel kernel) { return Kernel(std::make_shared<const ir::Kernel>(std::move(kernel))); }
  static const ir::Kernel& ir(const Kernel& kernel) { return *kernel.ir_; }
};

}  // namespace kw
