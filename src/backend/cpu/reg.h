// LLVM values with C++ operators. The back end uses LLVM's C interface, whose headers compile in no time.
#pragma once

#include <llvm-c/Core.h>

#include <concepts>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace kw::cpu {

/// A scalar or vector of generated code. Operators pick the float or the signed integer instruction by type, turn a
/// C++ number into a constant of the other side's type, and repeat a scalar to match a vector.
class Reg {
 public:
  Reg() = default;
  Reg(LLVMBuilderRef builder, LLVMValueRef value) : builder_(builder), value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  LLVMValueRef get() const { return value_; }
  LLVMTypeRef type() const { return LLVMTypeOf(value_); }
  LLVMTypeRef element_type() const { return lanes() > 0 ? LLVMGetElementType(type()) : type(); }
  /// 0 for a scalar.
  int lanes() const {
    return LLVMGetTypeKind(type()) == LLVMVectorTypeKind ? static_cast<int>(LLVMGetVectorSize(type())) : 0;
  }
  bool is_float() const {
    return LLVMGetTypeKind(element_type()) == LLVMFloatTypeKind ||
           LLVMGetTypeKind(element_type()) == LLVMDoubleTypeKind;
  }
  /// Of each element.
  int bits() const {
    if (!is_float()) return static_cast<int>(LLVMGetIntTypeWidth(element_type()));
    return LLVMGetTypeKind(element_type()) == LLVMFloatTypeKind ? 32 : 64;
  }
  /// The value of a constant integer scalar.
  std::optional<int64_t> known() const;

  /// The same value, known to lie between `low` and `high`. Adding a constant keeps that, and comparisons use it.
  Reg within(int64_t low, int64_t high) const;

  /// A power of two that an integer scalar is known to be a multiple of.
  int64_t alignment() const;
  Reg aligned_to(int64_t alignment) const;
  /// The greatest multiple of `step` that is no greater. The value must not be negative.
  Reg round_down(int64_t step) const;

  /// A constant of this type.
  Reg like(std::integral auto number) const { return like_integer(static_cast<int64_t>(number)); }
  Reg like(double number) const { return with(LLVMConstReal(element_type(), number)).splat(lanes()); }
  Reg like(const Reg& other) const { return other.splat(lanes()); }

  /// A scalar repeated `lanes` times. A vector, or a count of 0, changes nothing.
  Reg splat(int lanes) const;
  /// Converts each element with an LLVM cast instruction.
  Reg convert(LLVMOpcode opcode, LLVMTypeRef element) const;
  /// Converts between integer widths.
  Reg resize(int bits, bool is_signed = true) const;
  /// The same bits, as elements of another type and perhaps size.
  Reg reinterpret(LLVMTypeRef element, int lanes) const;
  Reg lane(int index) const;
  Reg with_lane(int index, const Reg& scalar) const;
  /// Picks lanes from this vector followed by `other`.
  Reg shuffle(const Reg& other, const std::vector<int>& picks) const;
  /// The same, with a rule for each of the result's `lanes`.
  Reg shuffle(const Reg& other, int lanes, const std::function<int(int)>& pick) const;

  Reg binary(LLVMOpcode on_integers, LLVMOpcode on_floats, const Reg& other) const;
  Reg compare(LLVMIntPredicate on_integers, LLVMRealPredicate on_floats, const Reg& other) const;
  Reg is_nan() const { return compare(LLVMIntNE, LLVMRealUNO, *this); }
  Reg choose(const Reg& if_true, const Reg& if_false) const;

  Reg operator+(const auto& other) const { return binary(LLVMAdd, LLVMFAdd, like(other)); }
  Reg operator-(const auto& other) const { return binary(LLVMSub, LLVMFSub, like(other)); }
  Reg operator*(const auto& other) const { return binary(LLVMMul, LLVMFMul, like(other)); }
  Reg operator/(const auto& other) const { return binary(LLVMSDiv, LLVMFDiv, like(other)); }
  Reg operator%(const auto& other) const { return binary(LLVMSRem, LLVMFRem, like(other)); }
  Reg operator&(const auto& other) const { return binary(LLVMAnd, LLVMAnd, like(other)); }
  Reg operator|(const auto& other) const { return binary(LLVMOr, LLVMOr, like(other)); }
  Reg operator^(const auto& other) const { return binary(LLVMXor, LLVMXor, like(other)); }
  Reg operator<<(const auto& other) const { return binary(LLVMShl, LLVMShl, like(other)); }
  Reg operator>>(const auto& other) const { return binary(LLVMAShr, LLVMAShr, like(other)); }
  Reg operator~() const { return *this ^ -1; }
  Reg operator-() const { return is_float() ? with(LLVMBuildFNeg(builder_, value_, "")) : like(0) - *this; }
  Reg operator<(const auto& other) const { return compare(LLVMIntSLT, LLVMRealOLT, like(other)); }
  Reg operator<=(const auto& other) const { return compare(LLVMIntSLE, LLVMRealOLE, like(other)); }
  Reg operator>(const auto& other) const { return compare(LLVMIntSGT, LLVMRealOGT, like(other)); }
  Reg operator>=(const auto& other) const { return compare(LLVMIntSGE, LLVMRealOGE, like(other)); }
  Reg equals(const auto& other) const { return compare(LLVMIntEQ, LLVMRealOEQ, like(other)); }
  Reg differs(const auto& other) const { return compare(LLVMIntNE, LLVMRealUNE, like(other)); }

  // These take integers as unsigned.
  Reg logical_shift(const auto& other) const { return binary(LLVMLShr, LLVMLShr, like(other)); }
  Reg quotient(const auto& other) const { return binary(LLVMUDiv, LLVMUDiv, like(other)); }
  Reg remainder(const auto& other) const { return binary(LLVMURem, LLVMURem, like(other)); }
  Reg below(const auto& other) const { return compare(LLVMIntULT, LLVMRealOLT, like(other)); }

  /// If either is NaN these give `other`, as x86 does in one instruction.
  Reg min(const auto& other) const { return (*this < other).choose(*this, like(other)); }
  Reg max(const auto& other) const { return (*this > other).choose(*this, like(other)); }

 private:
  Reg with(LLVMValueRef value) const { return {builder_, value}; }
  Reg like_integer(int64_t number) const;
  std::optional<Reg> folded(LLVMOpcode opcode, const Reg& other) const;
  Reg with_facts_of(LLVMOpcode opcode, const Reg& left, const Reg& right) const;
  LLVMTypeRef int32_type() const { return LLVMInt32TypeInContext(LLVMGetTypeContext(type())); }

  LLVMBuilderRef builder_ = nullptr;
  LLVMValueRef value_ = nullptr;
  std::optional<std::pair<int64_t, int64_t>> range_;
  int64_t alignment_ = 1;
};

using Regs = std::vector<Reg>;

/// `lanes` lanes of `value` from `first`; any beyond its own repeat the first.
Reg some_lanes(const Reg& value, int first, int lanes);
/// The number of parts is a power of two.
Reg joined(std::span<const Reg> parts);
/// `function` of each `lanes` of a vector, end to end.
Reg in_parts(const Reg& value, int lanes, const std::function<Reg(const Reg&)>& function);
/// Combines the halves of a vector until it has only `lanes`.
Reg folded_to(Reg value, int lanes, const std::function<Reg(const Reg&, const Reg&)>& combine);
/// The same parts, a lane of each in turn.
Reg interleaved(const Regs& parts);

/// `element` itself for 0 lanes.
inline LLVMTypeRef vector_of(LLVMTypeRef element, int lanes) {
  return lanes > 0 ? LLVMVectorType(element, lanes) : element;
}

}  // namespace kw::cpu
