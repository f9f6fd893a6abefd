#include "backend/triton/model/addresses.h"

namespace kw::triton::model {
namespace {

using ir::Opcode;
using ir::Value;

constexpr Stride kIrregular{Stride::Kind::irregular}, kVariable{Stride::Kind::variable};

Stride sum_of(Stride a, Stride b, int64_t sign) {
  int64_t step = 0;
  if (a == kIrregular || b == kIrregular) return kIrregular;
  if (a == kVariable || b == kVariable) return kVariable;
  const bool overflows =
      sign > 0 ? __builtin_add_overflow(a.step, b.step, &step) : __builtin_sub_overflow(a.step, b.step, &step);
  return overflows ? kVariable : Stride{.step = step};
}

Stride scaled(Stride stride, std::optional<int64_t> factor) {
  int64_t step = 0;
  if (stride.is(0) || stride.kind != Stride::Kind::constant) return stride;
  return !factor || __builtin_mul_overflow(stride.step, *factor, &step) ? kVariable : Stride{.step = step};
}

}  // namespace

Addresses::Addresses(const ir::Kernel& kernel, const ttir::Constructs& constructs)
    : kernel_(kernel), constructs_(constructs) {
  visit(kernel.body);
}

Addresses::Form Addresses::form(Value value) const {
  const auto found = forms_.find(value);
  return found == forms_.end() ? unknown(value) : found->second;
}

Addresses::Form Addresses::unknown(Value value) const {
  Form result{.strides = {}, .is_range = !kernel_.is_tile(value)};
  for (const int64_t size : kernel_.type(value).shape) result.strides.push_back(size == 1 ? Stride{} : kIrregular);
  return result;
}

Strides Addresses::strides(Value value, int rank) const {
  Strides own = form(value).strides;
  own.insert(own.begin(), rank - own.size(), Stride{});
  return own;
}

bool Addresses::is_regular(Value value) const { return std::ranges::count(form(value).strides, kIrregular) == 0; }

bool Addresses::is_uniform(Value value) const {
  return std::ranges::all_of(form(value).strides, [](Stride stride) { return stride.is(0); });
}

void Addresses::visit(const ir::Block& block) {
  for (const ir::Op& op : block.ops) {
    if (op.code == Opcode::loop) {
      visit_loop(op);
    } else if (ir::is_control(op.code)) {
      for (const ir::Block& inner : op.blocks) visit(inner);
      for (size_t i = 0; i < op.results.size(); ++i) {
        const Strides first = form(op.blocks.front().yields[i]).strides;
        const bool agree = first == form(op.blocks.back().yields[i]).strides;
        forms_[op.results[i]] = agree ? Form{first} : unknown(op.results[i]);
      }
    } else if (!op.results.empty() && kernel_.is_tile(op.result())) {
      forms_[op.result()] = form_of(op);
    }
  }
}

void Addresses::visit_loop(const ir::Op& loop) {
  const ir::Block& body = loop.blocks[0];
  for (bool is_stable = false; !is_stable;) {
    for (size_t i = 0; i < loop.results.size(); ++i) {
      const Value carried = body.arguments[i + 1];
      Form first = changing_.contains(carried) ? unknown(carried) : form(loop.operands[ir::kRangeOperands + i]);
      first.is_range = !kernel_.is_tile(carried);
      forms_[loop.results[i]] = forms_[carried] = first;
    }
    visit(body);
    is_stable = true;
    for (size_t i = 0; i < loop.results.size(); ++i) {
      const Value carried = body.arguments[i + 1];
      const Form before = form(carried), after = form(body.yields[i]);
      if (before.strides != after.strides || (before.is_index && !after.is_index))
        is_stable &= !changing_.insert(carried).second;
    }
  }
}

Addresses::Form Addresses::form_of(const ir::Op& op) const {
  if (ir::is_map(op.code)) return elementwise(op);
  if (op.code == Opcode::iota) return {{Stride{.step = 1}}, true};
  if (op.code == Opcode::reshape) return reshaped(op);
  if (op.code != Opcode::broadcast && op.code != Opcode::transpose) return unknown(op.result());
  Form result = form(op.operands[0]);
  const Strides source = result.strides = strides(op.operands[0], kernel_.type(op.result()).rank());
  for (size_t axis = 0; axis < op.order.size(); ++axis) result.strides[axis] = source[op.order[axis]];
  return result;
}

Addresses::Form Addresses::reshaped(const ir::Op& op) const {
  const Shape &from = kernel_.type(op.operands[0]).shape, &to = kernel_.type(op.result()).shape;
  const Form source = form(op.operands[0]);
  Form result = source;
  result.strides.assign(to.size(), Stride{});
  if (is_uniform(op.operands[0])) return result;
  size_t next = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (next < from.size() && from[next] == 1) ++next;
    if (next == from.size() || from[next] != to[axis]) return unknown(op.result());
    result.strides[axis] = source.strides[next++];
  }
  return result;
}

Addresses::Form Addresses::elementwise(const ir::Op& op) const {
  const ir::Type& type = kernel_.type(op.result());
  const Value a = op.operands.front(), b = op.operands.back();
  const bool of_integers = is_integer(type.dtype) && is_integer(kernel_.type(a).dtype);
  if (of_integers && op.code == Opcode::cast) return form(a);
  Form result{Strides(type.rank()), false, is_range(op)};
  if (of_integers && (op.code == Opcode::add || op.code == Opcode::sub)) {
    std::ranges::transform(strides(a, type.rank()), strides(b, type.rank()), result.strides.begin(),
                           [&](Stride x, Stride y) { return sum_of(x, y, op.code == Opcode::add ? 1 : -1); });
    result.is_index =
        op.code == Opcode::add && ((form(a).is_index && is_uniform(b)) || (is_uniform(a) && form(b).is_index));
  } else if (of_integers && op.code == Opcode::mul && (is_uniform(a) || is_uniform(b))) {
    const auto [tile, factor] = is_uniform(b) ? std::pair(a, b) : std::pair(b, a);
    std::ranges::transform(strides(tile, type.rank()), result.strides.begin(),
                           [&, by = kernel_.known(factor)](Stride stride) { return scaled(stride, by); });
  } else {
    for (const Value operand : op.operands)
      std::ranges::transform(strides(operand, type.rank()), result.strides, result.strides.begin(),
                             [](Stride own, Stride so_far) { return own.is(0) ? so_far : kIrregular; });
  }
  return result;
}

bool Addresses::is_range(const ir::Op& op) const {
  if (kernel_.type(op.result()).dtype != boolean) return false;
  const Value a = op.operands.front(), b = op.operands.back();
  if (op.code == Opcode::bit_and) return form(a).is_range && form(b).is_range;
  const bool index_first = form(a).is_index && is_uniform(b), index_last = is_uniform(a) && form(b).is_index;
  // The index must be written on the left. Where nothing says how it was written, that is taken to be so.
  const auto found = constructs_.find(op.result());
  const bool is_reordered = kernel_[a].constant || kernel_[b].constant;  // Triton moves a constant to the right
  if (found != constructs_.end() && !is_reordered &&
      (found->second.kind == ttir::Construct::Kind::mirrored) != index_last)
    return false;
  if (op.code == Opcode::le) return index_first || index_last;
  return (op.code == Opcode::lt || op.code == Opcode::eq) && index_first;
}

Transfer Addresses::transfer(const ir::Op& access) const {
  using enum Transfer::Pattern;
  const Shape& shape = kernel_.type(ir::Kernel::accessed(access)).shape;
  const std::optional<Value> mask = kernel_.operand(access, ir::Group::mask);
  Transfer result{shape.empty() ? scalar : window, !mask || form(*mask).is_range, false, {.step = 1}};
  const Strides along = strides(kernel_.offsets(access).back(), static_cast<int>(shape.size()));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    result.innermost = along[axis];
    result.has_unit_stride |= along[axis].is(1);
    const bool is_irregular = along[axis] == kIrregular || along[axis].step < 0;
    result.pattern = is_irregular ? elements : result.pattern == window ? window : rows;
  }
  result.keeps_mask = !mask || (result.has_range_mask && (result.pattern == window || ir::is_write(access.code)));
  return result;
}

}  // namespace kw::triton::model
