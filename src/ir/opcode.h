// The opcode table: one row says all that a pass needs to know of an operation. docs/ir.md gives the meaning of each.
// The enum is generated from the rows, and nothing depends on their order.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kw::ir {

// clang-format off

/// Elementwise arithmetic: operands of one type, which broadcast. A new row here needs its meaning in evaluate.cpp and
/// its code in each back end; the passes, the text form, the Python binding and the fuzzer go by the row.
//      opcode   name       operands  takes        gives    cost  commutative
#define KW_ARITHMETIC_OPCODES(ROW)                                            \
  ROW(  add,     "add",     2,        numbers,     same,    1,    true  )     \
  ROW(  sub,     "sub",     2,        numbers,     same,    1,    false )     \
  ROW(  mul,     "mul",     2,        numbers,     same,    1,    true  )     \
  ROW(  mulhi,   "mulhi",   2,        integers,    same,    1,    true  )     \
  ROW(  div,     "div",     2,        numbers,     same,    1,    false )     \
  ROW(  mod,     "mod",     2,        numbers,     same,    1,    false )     \
  ROW(  quot,    "quot",    2,        integers,    same,    1,    false )     \
  ROW(  rem,     "rem",     2,        numbers,     same,    1,    false )     \
  ROW(  min,     "min",     2,        any,         same,    1,    true  )     \
  ROW(  max,     "max",     2,        any,         same,    1,    true  )     \
  ROW(  fmin,    "fmin",    2,        floats,      same,    1,    false )     \
  ROW(  fmax,    "fmax",    2,        floats,      same,    1,    false )     \
  ROW(  bit_and, "and",     2,        bits,        same,    1,    true  )     \
  ROW(  bit_or,  "or",      2,        bits,        same,    1,    true  )     \
  ROW(  bit_xor, "xor",     2,        bits,        same,    1,    true  )     \
  ROW(  shl,     "shl",     2,        integers,    same,    1,    false )     \
  ROW(  shr,     "shr",     2,        integers,    same,    1,    false )     \
  ROW(  eq,      "eq",      2,        any,         boolean, 1,    true  )     \
  ROW(  ne,      "ne",      2,        any,         boolean, 1,    true  )     \
  ROW(  lt,      "lt",      2,        any,         boolean, 1,    false )     \
  ROW(  le,      "le",      2,        any,         boolean, 1,    false )     \
  ROW(  neg,     "neg",     1,        numbers,     same,    1,    false )     \
  ROW(  abs,     "abs",     1,        numbers,     same,    1,    false )     \
  ROW(  bit_not, "not",     1,        bits,        same,    1,    false )     \
  ROW(  floor,   "floor",   1,        floats,      same,    1,    false )     \
  ROW(  ceil,    "ceil",    1,        floats,      same,    1,    false )     \
  ROW(  rint,    "rint",    1,        floats,      same,    1,    false )     \
  ROW(  sqrt,    "sqrt",    1,        floats,      same,    1,    false )     \
  ROW(  fma,     "fma",     3,        floats,      same,    1,    false )     \
  ROW(  exp,     "exp",     1,        floats,      same,    4,    false )     \
  ROW(  exp2,    "exp2",    1,        floats,      same,    4,    false )     \
  ROW(  expm1,   "expm1",   1,        floats,      same,    4,    false )     \
  ROW(  log,     "log",     1,        floats,      same,    4,    false )     \
  ROW(  log2,    "log2",    1,        floats,      same,    4,    false )     \
  ROW(  log1p,   "log1p",   1,        floats,      same,    4,    false )     \
  ROW(  pow,     "pow",     2,        floats,      same,    12,   false )     \
  ROW(  sin,     "sin",     1,        floats,      same,    8,    false )     \
  ROW(  cos,     "cos",     1,        floats,      same,    8,    false )     \
  ROW(  tanh,    "tanh",    1,        floats,      same,    4,    false )     \
  ROW(  sigmoid, "sigmoid", 1,        floats,      same,    4,    false )     \
  ROW(  erf,     "erf",     1,        floats,      same,    8,    false )

/// Every other operation has a type rule of its own in typing.cpp. A new row here stops each switch over opcodes from
/// compiling until it has been given a case.
//    opcode     name         kind         effects         gives    cost  operands: {group, how many}, in order
#define KW_OTHER_OPCODES(ROW)                                                                                          \
  ROW(select,    "select",    elementwise, none,           value,   1,    {condition, one}, {inputs, two})             \
  ROW(bitcast,   "bitcast",   elementwise, none,           value,   1,    {inputs, one})                               \
  ROW(cast,      "cast",      elementwise, none,           value,   1,    {inputs, one})                               \
  ROW(iota,      "iota",      shape,       none,           value,   1,    {extents, one})                              \
  ROW(broadcast, "broadcast", shape,       none,           value,   1,    {inputs, one}, {extents, tile_rank})       \
  ROW(reshape,   "reshape",   shape,       none,           value,   1,    {inputs, one})                               \
  ROW(transpose, "transpose", shape,       none,           value,   1,    {inputs, one})                               \
  ROW(slice,     "slice",     shape,       none,           value,   1,    {inputs, one}, {offsets, input_rank},        \
                                                                          {extents, input_rank})                       \
  ROW(concat,    "concat",    shape,       none,           value,   1,    {inputs, rest})                              \
  ROW(reduce,    "reduce",    along_axis,  none,           value,   1,    {inputs, one})                               \
  ROW(scan,      "scan",      along_axis,  none,           value,   1,    {inputs, one})                               \
  ROW(sort,      "sort",      along_axis,  none,           value,   32,   {inputs, one})                               \
  ROW(matmul,    "matmul",    matmul,      none,           value,   0.25, {inputs, two}, {addend, optional})           \
  ROW(extent,    "extent",    query,       none,           value,   1,    {inputs, one})                               \
  ROW(size,      "size",      query,       reads,          value,   1,    {})                                          \
  ROW(alloc,     "alloc",     declaration, declares|fails, nothing, 1,    {sizes, tensor_rank})                        \
  ROW(view,      "view",      declaration, declares|fails, nothing, 1,    {sizes, tensor_rank}, {source_sizes, rest})  \
  ROW(pick,      "pick",      declaration, declares,       nothing, 1,    {index, one})                                \
  ROW(load,      "load",      access,      reads,          value,   1,    {offsets, tensor_rank}, {extents, tile_rank})\
  ROW(store,     "store",     access,      writes,         nothing, 1,    {inputs, one}, {offsets, tensor_rank})       \
  ROW(gather,    "gather",    indexed,     reads,          value,   1,    {offsets, tensor_rank}, {extents, tile_rank},\
                                                                          {mask, optional}, {fill, optional})          \
  ROW(scatter,   "scatter",   indexed,     reads|writes,   nothing, 1,    {inputs, one}, {offsets, tensor_rank},       \
                                                                          {mask, optional})                            \
  ROW(atomic,    "atomic",    indexed,     reads|writes,   value,   32,   {inputs, one}, {expected, if_compared},      \
                                                                          {offsets, tensor_rank}, {mask, optional})    \
  ROW(loop,      "for",       control,     nested,         yields,  1,    {ranges, three}, {initial, rest})            \
  ROW(parallel,  "parallel",  control,     nested,         yields,  1,    {ranges, rest})                              \
  ROW(branch,    "if",        control,     nested,         yields,  1,    {condition, one})                            \
  ROW(check,     "check",     diagnostic,  fails,          nothing, 1,    {condition, one}, {shown, rest})             \
  ROW(print,     "print",     diagnostic,  reads|prints,   nothing, 1,    {source_sizes, rest})                        \
  ROW(strided,   "strided",   declaration, declares,       nothing, 1,    {offsets, source_rank}, {steps, rest})       \
  ROW(pad,       "pad",       lowered,     none,           value,   1,    {inputs, one}, {offsets, input_rank},        \
                                                                          {extents, input_rank}, {fill, one})          \
  ROW(extreme,   "extreme",   lowered,     none,           value,   1,    {inputs, one}, {mask, optional})             \
  ROW(copy,      "copy",      lowered,     none,           value,   1,    {inputs, one})                               \
  ROW(pack,      "pack",      lowered,     none,           value,   1,    {inputs, one})                               \
  ROW(lookup,    "lookup",    elementwise, none,           value,   1,    {index, one}, {inputs, rest})                \
  ROW(scaled_matmul, "scaled_matmul", matmul, none,        value,   0.1,  {inputs, rest})                              \
  ROW(task_count, "task_count", lowered,   none,           value,   1,    {inputs, two})

#define KW_ENUMERATOR(code, ...) code,
enum class Opcode : uint8_t { KW_ARITHMETIC_OPCODES(KW_ENUMERATOR) KW_OTHER_OPCODES(KW_ENUMERATOR) };
#undef KW_ENUMERATOR

/// `case KW_ELEMENTWISE:` stands for every elementwise opcode but `lookup`, so that a switch over opcodes needs no default.
#define KW_LABEL(code, ...) ::kw::ir::Opcode::code: case
#define KW_ELEMENTWISE \
  KW_ARITHMETIC_OPCODES(KW_LABEL) ::kw::ir::Opcode::select: case ::kw::ir::Opcode::bitcast: case ::kw::ir::Opcode::cast
/// `KW_CASES_BUT_ARITHMETIC break;` leaves a switch to name each arithmetic opcode, so that it cannot miss a new one.
#define KW_CASE(code, ...) case ::kw::ir::Opcode::code:
#define KW_CASES_BUT_ARITHMETIC KW_OTHER_OPCODES(KW_CASE)

// clang-format on

enum class Kind : uint8_t {
  elementwise,  ///< Each element comes from the elements at the same place in the operands, which broadcast.
  shape,        ///< Numbers or rearranges elements, and does no arithmetic on them.
  along_axis,   ///< Combines or reorders the elements along Op::axis.
  matmul,
  query,        ///< Gives a tile's extent or a tensor's size.
  declaration,  ///< Brings Op::tensor into scope, until the end of its block.
  access,       ///< Reads or writes a window of Op::tensor, at scalar offsets.
  indexed,      ///< The same at tiles of offsets, whose axes come before those of the window.
  control,      ///< Has blocks.
  diagnostic,
  lowered,  ///< Only the passes make these.
};

/// What an operation does besides giving its results, as a set of bits. Until lower_extents has turned their rules
/// into `check` operations, any tile operation and any division may also fail.
namespace effects {
enum : uint8_t { none = 0, reads = 1, writes = 2, declares = 4, fails = 8, prints = 16, nested = 32 };
}

/// The element types that arithmetic takes. `bits` are integers and bools, and `numbers` all but bools.
enum class Takes : uint8_t { any, numbers, floats, integers, bits };

/// The results of an operation.
enum class Gives : uint8_t {
  same,     ///< One, of the operands' element type.
  boolean,  ///< One, of bools.
  value,    ///< One, whose type has a rule of its own.
  yields,   ///< As many as its blocks yield.
  nothing,
};

/// The name of some consecutive operands. Kernel::operands finds them.
enum class Group : uint8_t {
  inputs,        ///< The tiles or scalars that it computes on, or the tile that it writes.
  condition,     ///< A bool.
  offsets,       ///< Where the window starts on each axis.
  extents,       ///< How much is asked for on each axis of the window.
  mask,          ///< Bools that say which windows are accessed. The others are not even checked.
  fill,          ///< What a window that is masked off holds. Without it, that is 0, and undefined.
  expected,      ///< What a compare-and-swap must find.
  addend,        ///< What a matmul accumulates onto.
  sizes,         ///< Of the tensor that it declares.
  source_sizes,  ///< Of the tensor that it views or prints. Absent until the kernel is lowered.
  steps,         ///< For each axis of a strided view, how far it moves along each axis of its source.
  index,         ///< In a list of tensors, or in a table.
  ranges,        ///< The begin, end and step of each index.
  initial,       ///< Of the carried values. A loop's block takes the index, then those.
  shown,         ///< The values in a message.
};

/// How many operands a group has. `optional` is one if any is left, so such groups come last, like default arguments.
/// `tile_rank` is the rank of the result, without the axes that tiles of offsets give it. `if_compared` is one for a
/// compare-and-swap.
enum class Count : uint8_t {
  zero,
  one,
  two,
  three,
  optional,
  if_compared,
  tensor_rank,
  source_rank,
  input_rank,
  tile_rank,
  rest
};

struct OperandGroup {
  Group group = Group::inputs;
  Count count = Count::zero;
};

struct OpcodeInfo {
  Opcode code;
  std::string_view name;  ///< In the text form.
  Kind kind;
  int effects;
  Gives gives;
  double cost;  ///< Of one element, in additions; for a matmul, of one multiply-add.
  std::array<OperandGroup, 4> operands;

  // Of arithmetic only.
  int arity = 0;
  Takes takes = Takes::any;
  bool commutative = false;  ///< On integers. On floats, the order can show in a NaN or in the sign of a zero.
};

// clang-format off
/// Every opcode's row.
inline constexpr std::array kOpcodes = [] {
  using enum Group;
  using enum Count;
  using namespace effects;
#define KW_ARITHMETIC_ROW(code, name, arity, takes, gives, cost, commutative)                             \
  OpcodeInfo{Opcode::code, name, Kind::elementwise, none, Gives::gives, cost,                          \
             {{{inputs, std::array{one, two, three}[(arity) - 1]}}}, arity, Takes::takes, commutative},
#define KW_OTHER_ROW(code, name, kind, effects, gives, cost, ...) \
  OpcodeInfo{Opcode::code, name, Kind::kind, effects, Gives::gives, cost, {{__VA_ARGS__}}},
  return std::array{KW_ARITHMETIC_OPCODES(KW_ARITHMETIC_ROW) KW_OTHER_OPCODES(KW_OTHER_ROW)};
#undef KW_ARITHMETIC_ROW
#undef KW_OTHER_ROW
}();
// clang-format on

/// What `reduce` and `scan` combine with, in the order of kw::Reducer.
inline constexpr std::array kAxisCombiners{Opcode::add,  Opcode::min,     Opcode::max,    Opcode::fmin,
                                           Opcode::fmax, Opcode::bit_and, Opcode::bit_or, Opcode::bit_xor};

constexpr const OpcodeInfo& info_of(Opcode code) { return kOpcodes[static_cast<size_t>(code)]; }
constexpr std::string_view name_of(Opcode code) { return info_of(code).name; }
constexpr Kind kind_of(Opcode code) { return info_of(code).kind; }

constexpr std::optional<Opcode> opcode_named(std::string_view name) {
  for (const OpcodeInfo& info : kOpcodes)
    if (info.name == name) return info.code;
  return std::nullopt;
}

constexpr bool is_map(Opcode code) { return kind_of(code) == Kind::elementwise; }
constexpr bool is_arithmetic(Opcode code) { return info_of(code).arity > 0; }
constexpr bool is_comparison(Opcode code) { return info_of(code).gives == Gives::boolean; }
constexpr bool is_control(Opcode code) { return kind_of(code) == Kind::control; }
constexpr bool is_indexed(Opcode code) { return kind_of(code) == Kind::indexed; }
/// Whether it reads or writes the elements of a tensor.
constexpr bool is_access(Opcode code) { return kind_of(code) == Kind::access || is_indexed(code); }
constexpr bool declares_tensor(Opcode code) { return kind_of(code) == Kind::declaration; }
constexpr bool works_along_axis(Opcode code) { return kind_of(code) == Kind::along_axis; }
constexpr bool is_lowered(Opcode code) {
  return kind_of(code) == Kind::lowered || code == Opcode::strided || code == Opcode::lookup ||
         code == Opcode::scaled_matmul;
}
constexpr bool has_one_result(Opcode code) {
  return info_of(code).gives != Gives::yields && info_of(code).gives != Gives::nothing;
}
constexpr bool has_axis(Opcode code) {
  return works_along_axis(code) || kind_of(code) == Kind::query || code == Opcode::concat;
}
constexpr bool has_group(Opcode code, Group group) {
  for (const OperandGroup& each : info_of(code).operands)
    if (each.group == group && each.count != Count::zero) return true;
  return false;
}

constexpr bool is_write(Opcode code) { return (info_of(code).effects & effects::writes) != 0; }
/// Whether the result depends on the operands alone, so that it may be moved, and shared with an equal operation.
constexpr bool is_pure(Opcode code) { return info_of(code).effects == effects::none; }
/// Whether it must run even if nothing uses its results. For control flow, that depends on what its blocks hold.
constexpr bool has_side_effects(Opcode code) {
  return (info_of(code).effects & ~(effects::reads | effects::nested)) != 0;
}

}  // namespace kw::ir
