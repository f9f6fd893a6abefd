#include "ir/ir.h"

#include <algorithm>
#include <array>
#include <utility>

namespace kw::ir {

Value Kernel::add_value(Type type) {
  values.push_back({std::move(type)});
  return static_cast<Value>(values.size() - 1);
}

Value Kernel::constant(DType dtype, Number number) {
  const auto [entry, is_new] = constants_.try_emplace({dtype, number});
  if (is_new) {
    entry->second = add_value({dtype});
    values.back().constant = number;
  }
  return entry->second;
}

std::optional<int64_t> Kernel::known(Value value) const {
  const ValueInfo& info = (*this)[value];
  if (!info.constant || is_float(info.type.dtype)) return std::nullopt;
  return info.constant->integer();
}

std::string Kernel::signature(const TensorInfo& tensor) const {
  std::vector<std::string> shown;
  shown.reserve(tensor.shape.size());
  for (const Value size : tensor.shape) {
    const std::optional<int64_t> constant = known(size);
    shown.push_back(constant ? std::to_string(*constant) : (*this)[size].name);
  }
  return fmt::format("{}[{}]", name_of(tensor.dtype), fmt::join(shown, ", "));
}

std::span<const Value> Kernel::operands(const Op& op, Group group) const {
  std::span<const Value> left = op.operands;
  const auto size = [&](Count count) -> size_t {
    switch (count) {
      case Count::zero: return 0;
      case Count::optional:
      case Count::one: return 1;
      case Count::if_compared: return op.combiner == Opcode::eq ? 1 : 0;
      case Count::two: return 2;
      case Count::three: return 3;
      case Count::tensor_rank: return tensors[op.tensor].rank;
      case Count::source_rank: return tensors[tensors[op.tensor].source].rank;
      case Count::input_rank: return type(op.operands[0]).rank();
      case Count::tile_rank:
        if (!is_indexed(op.code)) return type(op.result()).rank();
        // The rank of a gather depends on its mask, which is the first bool after the extents.
        return std::ranges::find(left, boolean, [&](Value value) { return type(value).dtype; }) - left.begin();
      case Count::rest: break;
    }
    return left.size();
  };
  for (const OperandGroup& next : info_of(op.code).operands) {
    const std::span<const Value> taken = left.first(std::min(size(next.count), left.size()));
    if (next.group == group) return taken;
    left = left.subspan(taken.size());
  }
  return {};
}

std::span<Value> Kernel::operands(Op& op, Group group) const {
  const std::span<const Value> found = operands(std::as_const(op), group);
  return {const_cast<Value*>(found.data()), found.size()};
}

std::optional<Value> Kernel::operand(const Op& op, Group group) const {
  const std::span<const Value> found = operands(op, group);
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

Values Kernel::index_operands(const Op& op) const {
  Values all;
  for (const Group group : {Group::offsets, Group::mask, Group::fill, Group::expected})
    std::ranges::copy(operands(op, group), std::back_inserter(all));
  return all;
}

int Kernel::index_rank(const Op& op) const {
  int rank = 0;
  if (!is_indexed(op.code)) return rank;
  for (const Value operand : index_operands(op)) rank = std::max(rank, type(operand).rank());
  return rank;
}

bool contains(const Block& block, Opcode code) {
  bool found = false;
  walk(block, [&](const Op& op) { found = found || op.code == code; });
  return found;
}

Value resolve(const ValueMap<Value>& replacements, Value value) {
  for (auto next = replacements.find(value); next != replacements.end(); next = replacements.find(value))
    value = next->second;
  return value;
}

void replace_uses(Kernel& kernel, const ValueMap<Value>& replacements) {
  const auto replace = [&](Values& values) {
    for (Value& value : values) value = resolve(replacements, value);
  };
  walk(kernel.body, [&](Op& op) {
    replace(op.operands);
    for (Block& block : op.blocks) replace(block.yields);
  });
  for (ValueInfo& info : kernel.values) replace(info.extents);
}

std::string to_string(const Type& type) {
  if (type.is_scalar()) return std::string(name_of(type.dtype));
  return fmt::format("{}<{}>", name_of(type.dtype), fmt::join(type.shape, "x"));
}

std::string_view name_of(Role role) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"input", "output", "inout", "local", "list", "item", "view", "strided"});
  return kNames[static_cast<size_t>(role)];
}

}  // namespace kw::ir
