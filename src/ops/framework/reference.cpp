#include "ops/framework/reference.h"

#include "numeric/dtype.h"
#include "numeric/float_format.h"
#include "numeric/number.h"

namespace kw::ops {

double summing_error(int64_t terms) { return (8 + 2 * std::sqrt(static_cast<double>(terms))) * kFloatStep; }

double rounded(double value, DType dtype) { return to_double(number_from_real(value, dtype), dtype); }

double step_at(double value, DType dtype) {
  return is_float(dtype) ? std::max(std::abs(value) * relative_step(dtype), least_positive(dtype)) : 0;
}

Array::Array(const Tensor& tensor) : dtype(tensor.dtype()), shape(tensor.shape()), values(tensor.count()) {
  for (int64_t i = 0; i < tensor.count(); ++i) values[i] = tensor.get(i);
}

int64_t Array::position(const Shape& index) const {
  int64_t position = index.empty() ? 0 : index[0];
  bool is_inside = position >= 0;
  for (int64_t axis = 1 - std::ssize(index); axis < 0; ++axis) {
    is_inside = is_inside && index.end()[axis] >= 0 && index.end()[axis] < shape.end()[axis];
    position = position * shape.end()[axis] + index.end()[axis];
  }
  if (!is_inside || position >= std::ssize(values))
    fail("the index {} is outside a tensor of shape {}", to_string(index), to_string(shape));
  return position;
}

double Array::broadcast(const Shape& index) const {
  int64_t position = 0;
  for (int64_t axis = -std::ssize(shape); axis < 0; ++axis)
    position = position * shape.end()[axis] + (shape.end()[axis] == 1 ? 0 : index.end()[axis]);
  return values[position];
}

void Result::set(const Shape& index, double value, double slack) {
  const int64_t place = position(index);
  const double stored = rounded(value, dtype);
  values[place] = std::isfinite(stored) && is_float(dtype) ? value : stored;
  tolerances[place] = std::isfinite(stored) ? slack + step_at(value, dtype) : slack == HUGE_VAL ? slack : 0;
}

Reference::Reference(const Invocation& call) : settings(call.settings), call_(call) {
  for (const auto& [name, tensor] : call.given()) inputs_.emplace(name, tensor);
  for (const auto& [name, tensor] : call.outputs())
    results_.emplace(name, has(name) ? tensor : Tensor::zeros(tensor.dtype(), tensor.shape()));
}

NamedExpected Reference::expected() const {
  NamedExpected all;
  for (const auto& [name, result] : results_) all.emplace(name, Expected{result.values, result.tolerances});
  return all;
}

QuantisedRow::QuantisedRow(const std::vector<double>& row) {
  for (const double value : row)
    if (std::isnan(value) || std::abs(value) / 127 > scale) scale = std::abs(value) / 127;
  for (const double value : row) codes.push_back(std::isnan(value / scale) ? 0 : std::nearbyint(value / scale));
}

void QuantisedRow::store(Result& codes_out, Result& scale_out, int64_t t, double error) const {
  for (int64_t i = 0; i < std::ssize(codes); ++i) codes_out.set({t, i}, codes[i], 1);
  scale_out.set({t}, scale, scale * error);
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
    return a != b && std::isfinite(a - b) && std::abs(a - b) <= error * (std::abs(a) + std::abs(b));
  });
}

}  // namespace kw::ops
