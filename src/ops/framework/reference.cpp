#include "ops/framework/reference.h"

#include "numeric/dtype.h"
#include "support/fail.h"

namespace kw::ops {

int64_t Indexed::position(Index index) const {
  int64_t position = index.empty() ? 0 : index[0];
  bool is_inside = position >= 0;
  for (int64_t axis = 1 - std::ssize(index); axis < 0; ++axis) {
    is_inside = is_inside && index.end()[axis] >= 0 && index.end()[axis] < shape.end()[axis];
    position = position * shape.end()[axis] + index.end()[axis];
  }
  if (!is_inside || position >= count)
    fail("the index {} is outside a tensor of shape {}", to_string(Shape(index.begin(), index.end())),
         to_string(shape));
  return position;
}

double Array::broadcast(Index index) const {
  int64_t position = 0;
  for (int64_t axis = -std::ssize(shape); axis < 0; ++axis)
    position = position * shape.end()[axis] + (shape.end()[axis] == 1 ? 0 : index.end()[axis]);
  return values[position];
}

Result::Result(const Tensor& tensor, bool is_updated)
    : Indexed{tensor.shape(), tensor.count()},
      Expected(tensor.dtype(), is_updated ? values_of(tensor) : std::vector<double>(tensor.count())) {}

void Result::set_noisy(int64_t position, const Bounded& result, double deviation) {
  // A sum of bounded errors is further off than this many standard deviations less than once in 10^9 times.
  constexpr double kMostDeviations = 6.5;
  const double far = kMostDeviations * deviation;
  Expected::set(position, {result.value, result.low - far, result.high + far});
  if (!std::isfinite(high[position] - low[position]) || deviation == 0) return;
  std::call_once(has_noise_, [this] { deviations = drifts = std::vector<double>(count); });
  drifts[position] = result.slack();
  deviations[position] = std::hypot(deviation, result.slack(), unit_in_last_place(result.value, dtype) / std::sqrt(12));
}

void Result::set(Index index, double value, double slack) {
  const Bounded result = Bounded::within(value, slack);
  set(index, is_float(dtype) ? result.in_float32() : result);
}

Reference::Reference(const Invocation& call) : call(call), settings(call.settings) {
  for (const auto& [name, tensor] : call.given()) inputs_.emplace(name, tensor);
  for (const auto& [name, tensor] : call.outputs()) results_.try_emplace(name, tensor, has(name));
}

NamedExpected Reference::expected() && {
  NamedExpected all;
  for (auto& [name, result] : results_) all.emplace(name, std::move(result));
  return all;
}

QuantisedRow::QuantisedRow(const std::vector<Bounded>& row) {
  Bounded largest;
  for (const Bounded& x : row) {
    if (std::isnan(x.value) || std::abs(x.value) > largest.value) largest.value = std::abs(x.value);
    largest.low = std::max({largest.low, x.low, -x.high});
    largest.high = std::max({largest.high, x.high, -x.low});
  }
  // Even an exact scale may be a last bit off, from a reciprocal.
  scale = {largest.value / 127, largest.low / 127 * (1 - kFloatStep), largest.high / 127 * (1 + kFloatStep)};
  const bool may_underflow = scale.value > 0 && scale.low < kLeastNormal;
  const auto code = [](double quotient) {
    return std::isnan(quotient) ? 0 : std::clamp(std::nearbyint(quotient), -128.0, 127.0);
  };
  for (const Bounded& x : row)
    codes.push_back(may_underflow ? Bounded(code(x.value / scale.value), 0, code(x.value * HUGE_VAL))
                                  : (x / scale).through(code));
  if (may_underflow) scale = scale.in_float32();
}

void QuantisedRow::store(Result& codes_out, Result& scale_out, int64_t t) const {
  for (int64_t i = 0; i < std::ssize(codes); ++i) codes_out.set({t, i}, codes[i]);
  scale_out.set({t}, scale);
}

Bounded sigmoid_of(double a) {
  // exp multiplies the error of its argument, which a kernel has scaled by log2(e).
  const double steps = 4 + std::clamp(-a, 0.0, 128.0);
  return Bounded::within_share(1 / (1 + portable_exp(-a)), steps * kFloatStep).in_float32();
}

Bounded silu_of(const Bounded& a) {
  constexpr double kSteepest = 1.1;
  const Bounded y = a.value * sigmoid_of(a.value);
  return {y.value, y.low - kSteepest * a.slack(), y.high + kSteepest * a.slack()};
}

Bounded inverse_rms_of(std::span<const double> x, double epsilon) {
  double squares = 0;
  for (const double each : x) squares += each * each;
  return Bounded::within_share(1 / std::sqrt(squares / static_cast<double>(x.size()) + epsilon),
                               summing_error(std::ssize(x)) / 2 + 2 * kFloatStep);
}

Bounded normalised(double x, const Bounded& rstd, double gamma, std::optional<double> bias, DType dtype) {
  const Bounded y = (x * rstd).perhaps_rounded(dtype) * gamma;
  return bias ? y.perhaps_rounded(dtype) + *bias : y;
}

Shape ranking(const std::vector<double>& values, bool descending) {
  Shape order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_less = [&](int64_t a, int64_t b) { return !std::isnan(values[a]) && !(values[a] >= values[b]); };
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return descending ? is_less(b, a) : is_less(a, b); });
  return order;
}

bool is_nearly_tied(const std::vector<double>& values, const Shape& order, int64_t place, double error) {
  return std::ranges::any_of(std::array{place - 1, place}, [&](int64_t first) {
    if (first < 0 || first + 1 >= std::ssize(order)) return false;
    const double a = values[order[first]], b = values[order[first + 1]];
    return a != b && std::isfinite(a - b) && std::abs(a - b) <= error * (std::abs(a) + std::abs(b)) + kLeastNormal;
  });
}

std::vector<Bounded> best_places(const std::vector<Bounded>& scores, int64_t count) {
  std::vector<double> values;
  double widest = 0;
  for (const Bounded& score : scores) {
    values.push_back(score.value);
    if (std::isfinite(score.slack())) widest = std::max(widest, score.slack());
  }
  const Shape order = ranking(values);
  const auto is_near = [&](int64_t place) {
    return place >= 0 && place + 1 < std::ssize(order) && values[order[place]] - values[order[place + 1]] <= 2 * widest;
  };
  std::vector<Bounded> places;
  // A run ends where no score before can be taken for one after.
  for (int64_t first = 0, end = 1; first < std::min(count, std::ssize(order)); first = end++) {
    while (is_near(end - 1)) ++end;
    const auto [least, greatest] = std::ranges::minmax(std::span(order).subspan(first, end - first));
    const bool are_equal = values[order[first]] == values[order[end - 1]];
    for (int64_t i = first; i < std::min(end, count); ++i) {
      const auto place = static_cast<double>(order[i]);
      places.push_back(are_equal ? Bounded(place)
                                 : Bounded(place, static_cast<double>(least), static_cast<double>(greatest)));
    }
  }
  return places;
}

}  // namespace kw::ops
