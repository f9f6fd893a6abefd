#include "analysis/intervals.h"

#include <algorithm>
#include <bit>

#include "analysis/queries.h"
#include "ir/evaluate.h"

namespace kw::analysis {
namespace {

using ir::Opcode;

/// An interval is of int64 values, so nothing is learnt of floats or of uint64, not even of their constants.
bool is_tracked(DType dtype) { return casts_exactly(dtype, i64); }

Interval whole(DType dtype) {
  return is_tracked(dtype) ? Interval{least_integer(dtype), greatest_integer(dtype)} : Interval{};
}

Interval truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

/// For an operation that is monotonic in each operand. `combine` says whether it overflowed.
template <typename Combine>
Interval from_corners(Interval a, Interval b, const Combine& combine) {
  Interval result{INT64_MAX, INT64_MIN};
  for (const int64_t x : {a.low, a.high}) {
    for (const int64_t y : {b.low, b.high}) {
      int64_t corner = 0;
      if (combine(x, y, &corner)) return {};
      result = {std::min(result.low, corner), std::max(result.high, corner)};
    }
  }
  return result;
}

}  // namespace

Intervals::Intervals(const ir::Kernel& kernel) : kernel_(kernel) {
  for (const ir::Value size : kernel.sizes) set(size, {0, INT64_MAX});
}

Interval Intervals::of(ir::Value value) const {
  if (!is_tracked(kernel_.type(value).dtype)) return {};
  if (const std::optional<int64_t> known = kernel_.known(value)) return {*known, *known};
  const auto found = known_.find(value);
  return found != known_.end() ? found->second : whole(kernel_.type(value).dtype);
}

void Intervals::set_indices(const ir::Op& loop) {
  for (const Range& range : ranges_of(kernel_, loop)) {
    const int64_t low = of(range.begin).low, end = of(range.end).high;
    set(range.index, {low, low < end ? end - 1 : low});
  }
}

Interval Intervals::of_result(const ir::Op& op) const {
  const DType dtype = kernel_.type(op.result()).dtype;
  if (op.code == Opcode::task_count) return {1, INT32_MAX};
  if (is_tracked(dtype) &&
      (op.code == Opcode::lookup || (kind_of(op.code) == ir::Kind::shape && op.code != Opcode::iota))) {
    Interval all{INT64_MAX, INT64_MIN};
    for (const ir::Value source : kernel_.operands(op, ir::Group::inputs))
      all = {std::min(all.low, of(source).low), std::max(all.high, of(source).high)};
    return all;
  }
  // Of nothing, these give the far end of the type.
  if (op.code == Opcode::reduce && op.combiner == Opcode::max) return {whole(dtype).low, of(op.operands[0]).high};
  if (op.code == Opcode::reduce && op.combiner == Opcode::min) return {of(op.operands[0]).low, whole(dtype).high};
  if (!is_map(op.code) || !is_tracked(dtype) || !is_tracked(kernel_.type(op.operands.back()).dtype))
    return whole(dtype);
  const Interval result = of_arithmetic(op);
  const bool wraps = result.low < least_integer(dtype) || result.high > greatest_integer(dtype);
  return wraps ? whole(dtype) : result;
}

Interval Intervals::of_arithmetic(const ir::Op& op) const {
  const Interval a = of(op.operands[op.code == Opcode::select ? 1 : 0]);
  const Interval b = of(op.operands.back());
  const bool same = op.operands.front() == op.operands.back();
  const bool apart = a.high < b.low || b.high < a.low;
  if (op.code == Opcode::add)
    return from_corners(a, b, [](int64_t x, int64_t y, int64_t* out) { return __builtin_add_overflow(x, y, out); });
  if (op.code == Opcode::sub)
    return from_corners(a, b, [](int64_t x, int64_t y, int64_t* out) { return __builtin_sub_overflow(x, y, out); });
  if (op.code == Opcode::mul)
    return from_corners(a, b, [](int64_t x, int64_t y, int64_t* out) { return __builtin_mul_overflow(x, y, out); });
  // Whatever the divisor, neither of these is further from 0 than the dividend.
  const Interval toward_zero{std::min<int64_t>(a.low, 0), std::max<int64_t>(a.high, 0)};
  if (op.code == Opcode::quot && b.low == 0) return toward_zero;
  if (op.code == Opcode::rem)
    return b.low > 0 ? Interval{std::max(toward_zero.low, 1 - b.high), std::min(toward_zero.high, b.high - 1)}
                     : toward_zero;
  if (op.code == Opcode::div || op.code == Opcode::quot)
    return from_corners(a, b, [&](int64_t x, int64_t y, int64_t* out) {
      *out = ir::evaluate(op.code, i64, Number::of_integer(x), Number::of_integer(y)).integer();
      return y < 1;
    });
  if (op.code == Opcode::mod) return b.low > 0 ? Interval{0, b.high - 1} : Interval{};
  if (op.code == Opcode::min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (op.code == Opcode::max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (op.code == Opcode::select) return {std::min(a.low, b.low), std::max(a.high, b.high)};
  if (op.code == Opcode::cast || op.code == Opcode::bitcast) return a;
  if (op.code == Opcode::bit_and && (a.low >= 0 || b.low >= 0))
    return {0, std::min(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX)};
  if ((op.code == Opcode::bit_or || op.code == Opcode::bit_xor) && a.low >= 0 && b.low >= 0)
    return {0, INT64_MAX >> std::countl_zero(static_cast<uint64_t>(a.high | b.high | 1)) << 1 | 1};
  if ((op.code == Opcode::shl || op.code == Opcode::shr) && b.low >= 0 && b.high < 63)
    return from_corners(a, b, [&](int64_t x, int64_t y, int64_t* out) {
      *out = x >> y;
      return op.code == Opcode::shl && __builtin_mul_overflow(x, int64_t{1} << y, out);
    });
  if (op.code == Opcode::eq) return truth(same, apart);
  if (op.code == Opcode::ne) return truth(apart, same);
  if (op.code == Opcode::lt) return truth(a.high < b.low, same || a.low >= b.high);
  if (op.code == Opcode::le) return truth(same || a.high <= b.low, a.low > b.high);
  return {};  // any value, which is true of any operation
}

}  // namespace kw::analysis
