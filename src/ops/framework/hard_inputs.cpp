#include "ops/framework/hard_inputs.h"

#include <array>

#include "numeric/dtype.h"

namespace kw::ops {
namespace {

/// Rows that are `tiny`, large, far from zero and all zero, with their largest element first, last or anywhere.
void vary_rows(const Tensor& x, double tiny) {
  const std::array factors{tiny, 1.0, 300.0, 1.0 / 16, 1.0, tiny == 1 ? 1.0 : 0.0, 4.0};
  change_rows(x, x.shape().back(), [&](int64_t row, int64_t place, int64_t length, double value) {
    value += row % 7 == 4 ? 3 : 0.25;
    if (row % 3 == 0 && place == length - 1) value = -9 - value / 4;
    if (row % 3 == 1 && place == 0) value = 9 + value / 4;
    return value * factors[row % 7];
  });
}

}  // namespace

void plant(const Tensor& tensor, const std::vector<double>& values) {
  const int64_t step = std::max<int64_t>(2, tensor.count() / std::ssize(values));
  for (int64_t i = 0; i < std::ssize(values) && i * step + 1 < tensor.count(); ++i) tensor.set(i * step + 1, values[i]);
}

double either_sign(double magnitude, Random& random) { return random.chance(0.5) ? magnitude : -magnitude; }
double drawn_power(int64_t low, int64_t high, Random& random) {
  return power_of_two(static_cast<int>(random.integer(low, high)));
}

void spread(const Tensor& tensor, int factors, Random& random) {
  const DType dtype = tensor.dtype();
  if (is_wide_float(dtype)) {
    const int most = (dtype == f16 ? 10 : 60) / factors;
    change(tensor, [&](int64_t i, double x) { return i % 5 == 1 ? x * drawn_power(-most, most, random) : x; });
  } else if (is_integer(dtype) && size_of(dtype) > 1) {
    const int64_t most = int64_t{1} << (std::min<int64_t>(8 * size_of(dtype) - 2, 50) - 1) / factors;
    change(tensor, [&](int64_t i, double x) { return i % 3 == 0 ? drawn(-most, most, random) : x; });
  }
}

void harden_values(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const auto& [name, tensor] : inputs) spread(tensor, 1, random);
}

void harden_factors(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const auto& [name, tensor] : inputs) spread(tensor, 2, random);
}

void harden_gates(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  change(inputs.at(inputs.contains("gates") ? "gates" : "x"), [&](int64_t i, double x) {
    return i % 11 == 0 ? kOverflows : i % 11 == 5 ? kUnderflows : random.chance(0.2) ? 4 * x : x;
  });
}

void harden_norm(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  const char* name = settings.knows("eps") ? "eps" : "epsilon";
  const double epsilon = settings.knows(name) ? settings.real(name) : 1e-8;
  for (const char* input : {"x", "x1", "x2", "qkv", "kv"})
    if (inputs.contains(input)) vary_rows(inputs.at(input), epsilon > 0 ? std::min(2 * std::sqrt(epsilon), 100.0) : 1);
}

}  // namespace kw::ops
