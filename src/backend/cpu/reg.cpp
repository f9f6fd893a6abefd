#include "backend/cpu/reg.h"

#include <algorithm>

namespace kw::cpu {
namespace {

constexpr int64_t kMaxAlignment = 1 << 20;

}  // namespace

std::optional<int64_t> Reg::known() const {
  if (LLVMIsAConstantInt(value_) == nullptr) return std::nullopt;
  if (LLVMGetIntTypeWidth(type()) == 1) return static_cast<int64_t>(LLVMConstIntGetZExtValue(value_));
  return LLVMConstIntGetSExtValue(value_);
}

Reg Reg::within(int64_t low, int64_t high) const {
  Reg bounded = *this;
  bounded.range_ = {low, high};
  return bounded;
}

int64_t Reg::alignment() const {
  const std::optional<int64_t> constant = known();
  return constant ? (*constant | kMaxAlignment) & -(*constant | kMaxAlignment) : alignment_;
}

Reg Reg::aligned_to(int64_t alignment) const {
  Reg aligned = *this;
  // Only indices are followed: a narrower integer could wrap to less than its alignment.
  if (type() == LLVMInt64TypeInContext(LLVMGetTypeContext(type())))
    aligned.alignment_ = std::min(alignment, kMaxAlignment);
  return aligned;
}

Reg Reg::round_down(int64_t step) const { return (*this - remainder(step)).aligned_to(step & -step); }

Reg Reg::like_integer(int64_t number) const {
  if (is_float()) return like(static_cast<double>(number));
  return with(LLVMConstInt(element_type(), number, 1)).splat(lanes());
}

Reg Reg::splat(int lanes) const {
  if (lanes == 0 || this->lanes() > 0) return *this;
  const Reg single = with(LLVMBuildInsertElement(builder_, LLVMGetPoison(LLVMVectorType(type(), 1)), value_,
                                                 LLVMConstInt(int32_type(), 0, 0), ""));
  return single.shuffle(single, std::vector<int>(lanes, 0));
}

Reg Reg::convert(LLVMOpcode opcode, LLVMTypeRef element) const {
  return with(LLVMBuildCast(builder_, opcode, value_, vector_of(element, lanes()), ""));
}

Reg Reg::resize(int bits, bool is_signed) const {
  LLVMTypeRef element = LLVMIntTypeInContext(LLVMGetTypeContext(type()), bits);
  return with(LLVMBuildIntCast2(builder_, value_, vector_of(element, lanes()), is_signed ? 1 : 0, ""));
}

Reg Reg::reinterpret(LLVMTypeRef element, int lanes) const {
  return with(LLVMBuildBitCast(builder_, value_, vector_of(element, lanes), ""));
}

Reg Reg::lane(int index) const {
  return with(LLVMBuildExtractElement(builder_, value_, LLVMConstInt(int32_type(), index, 0), ""));
}

Reg Reg::with_lane(int index, const Reg& scalar) const {
  return with(LLVMBuildInsertElement(builder_, value_, scalar.value_, LLVMConstInt(int32_type(), index, 0), ""));
}

Reg Reg::shuffle(const Reg& other, const std::vector<int>& picks) const {
  return shuffle(other, static_cast<int>(picks.size()), [&](int lane) { return picks[lane]; });
}

Reg Reg::shuffle(const Reg& other, int lanes, const std::function<int(int)>& pick) const {
  std::vector<LLVMValueRef> mask(lanes);
  for (int lane = 0; lane < lanes; ++lane) mask[lane] = LLVMConstInt(int32_type(), pick(lane), 0);
  return with(LLVMBuildShuffleVector(builder_, value_, other.value_, LLVMConstVector(mask.data(), mask.size()), ""));
}

// Index arithmetic is full of these, and constants that survive decide which loops and tails exist at all.
std::optional<Reg> Reg::folded(LLVMOpcode opcode, const Reg& other) const {
  const std::optional<int64_t> constant = other.known();
  if (opcode == LLVMMul && known() == 0) return like(0).splat(other.lanes());
  if ((opcode == LLVMAdd || opcode == LLVMSub) && constant == 0) return *this;
  if ((opcode == LLVMMul || opcode == LLVMUDiv) && constant == 1) return *this;
  if (opcode == LLVMAdd && known() == 0) return other;
  if (opcode == LLVMURem && constant && *constant > 0 && alignment() % *constant == 0) return like(0);
  if (opcode == LLVMSub && value_ == other.value_) return like(0);
  return std::nullopt;
}

Reg Reg::with_facts_of(LLVMOpcode opcode, const Reg& left, const Reg& right) const {
  if (opcode == LLVMMul) return aligned_to(left.alignment() * right.alignment());
  if (opcode == LLVMAnd) return aligned_to(std::max(left.alignment(), right.alignment()));
  if (opcode != LLVMAdd && opcode != LLVMSub && opcode != LLVMURem) return *this;
  const Reg result = aligned_to(std::min(left.alignment(), right.alignment()));
  const std::optional<int64_t> constant = right.known();
  int64_t low = 0;
  int64_t high = 0;
  const bool keeps_range = left.range_ && constant && opcode == LLVMAdd &&
                           !__builtin_add_overflow(left.range_->first, *constant, &low) &&
                           !__builtin_add_overflow(left.range_->second, *constant, &high);
  return keeps_range ? result.within(low, high) : result;
}

Reg Reg::binary(LLVMOpcode on_integers, LLVMOpcode on_floats, const Reg& other) const {
  const auto build = [&](LLVMOpcode opcode) {
    return with(LLVMBuildBinOp(builder_, opcode, splat(other.lanes()).value_, other.value_, ""));
  };
  if (is_float()) return build(on_floats);
  if (const std::optional<Reg> simpler = folded(on_integers, other)) return *simpler;
  return build(on_integers).with_facts_of(on_integers, *this, other);
}

Reg Reg::compare(LLVMIntPredicate on_integers, LLVMRealPredicate on_floats, const Reg& other) const {
  if (range_ && other.known() && on_integers >= LLVMIntSGT) {
    const Reg at_low = like(range_->first).compare(on_integers, on_floats, other);
    if (at_low.known() == like(range_->second).compare(on_integers, on_floats, other).known()) return at_low;
  }
  LLVMValueRef left = splat(other.lanes()).value_;
  return with(is_float() ? LLVMBuildFCmp(builder_, on_floats, left, other.value_, "")
                         : LLVMBuildICmp(builder_, on_integers, left, other.value_, ""));
}

Reg Reg::choose(const Reg& if_true, const Reg& if_false) const {
  const int count = std::max({lanes(), if_true.lanes(), if_false.lanes()});
  if (known()) return (known() == 1 ? if_true : if_false).splat(count);
  return with(LLVMBuildSelect(builder_, value_, if_true.splat(count).value_, if_false.splat(count).value_, ""))
      .aligned_to(std::min(if_true.alignment(), if_false.alignment()));
}

Reg some_lanes(const Reg& value, int first, int lanes) {
  if (first == 0 && lanes == value.lanes()) return value;
  return value.shuffle(value, lanes, [&](int lane) { return first + lane < value.lanes() ? first + lane : 0; });
}

Reg in_parts(const Reg& value, int lanes, const std::function<Reg(const Reg&)>& function) {
  Regs parts;
  for (int first = 0; first < value.lanes(); first += lanes) parts.push_back(function(some_lanes(value, first, lanes)));
  return joined(parts);
}

Reg folded_to(Reg value, int lanes, const std::function<Reg(const Reg&, const Reg&)>& combine) {
  for (int half = value.lanes() / 2; half >= lanes; half /= 2) {
    const Reg low = some_lanes(value, 0, half);
    value = combine(low, some_lanes(value, half, half));
  }
  return value;
}

Reg interleaved(const Regs& parts) {
  const Reg all = joined(parts);
  const auto ways = static_cast<int>(parts.size());
  return all.shuffle(all, all.lanes(), [&](int lane) { return lane % ways * parts[0].lanes() + lane / ways; });
}

Reg joined(std::span<const Reg> parts) {
  if (parts.size() == 1) return parts[0];
  const Reg low = joined(parts.first(parts.size() / 2));
  return low.shuffle(joined(parts.last(parts.size() / 2)), 2 * low.lanes(), std::identity());
}

}  // namespace kw::cpu
