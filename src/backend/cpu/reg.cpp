#include "backend/cpu/reg.h"

#include <algorithm>

namespace kw::cpu {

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

Reg Reg::shuffle(const Reg& other, const std::vector<int>& picks) const {
  std::vector<LLVMValueRef> mask;
  mask.reserve(picks.size());
  for (const int pick : picks) mask.push_back(LLVMConstInt(int32_type(), pick, 0));
  return with(LLVMBuildShuffleVector(builder_, value_, other.value_, LLVMConstVector(mask.data(), mask.size()), ""));
}

Reg Reg::binary(LLVMOpcode on_integers, LLVMOpcode on_floats, const Reg& other) const {
  // Index arithmetic is full of these, and constants that survive decide which loops and tails exist at all.
  if (on_integers == LLVMMul && known() == 0) return like(0).splat(other.lanes());
  if ((on_integers == LLVMAdd || on_integers == LLVMSub) && other.known() == 0) return *this;
  if ((on_integers == LLVMMul || on_integers == LLVMUDiv) && other.known() == 1) return *this;
  if (on_integers == LLVMAdd && known() == 0) return other;
  const std::optional<int64_t> constant = other.known();
  if (on_integers == LLVMURem && constant && *constant > 0 && multiple_of_ % *constant == 0) return like(0);
  if (on_integers == LLVMSub && !is_float() && value_ == other.value_) return like(0);
  Reg result = with(
      LLVMBuildBinOp(builder_, is_float() ? on_floats : on_integers, splat(other.lanes()).value_, other.value_, ""));
  if (on_integers == LLVMAnd && constant && *constant < 0 && *constant > INT32_MIN)
    result.multiple_of_ = *constant & -*constant;
  int64_t low = 0;
  int64_t high = 0;
  const bool keeps_range = range_ && constant && on_integers == LLVMAdd &&
                           !__builtin_add_overflow(range_->first, *constant, &low) &&
                           !__builtin_add_overflow(range_->second, *constant, &high);
  return keeps_range ? result.within(low, high) : result;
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
  return with(LLVMBuildSelect(builder_, value_, if_true.splat(count).value_, if_false.splat(count).value_, ""));
}

}  // namespace kw::cpu
