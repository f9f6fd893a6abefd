// Nothing here uses libm, so that a seed gives the same bytes on every machine.
#include "ops/library/hard_inputs.h"

#include <array>
#include <bit>
#include <numbers>

#include "numeric/dtype.h"
#include "numeric/float_format.h"
#include "numeric/index_range.h"
#include "numeric/portable_math.h"
#include "ops/framework/input_changes.h"
#include "ops/library/quant/block_quant.h"

namespace kw::ops {
namespace {

/// Lines lie along the attribute `axes` or `axis`.
void change_lines(const Tensor& tensor, const Settings& settings, const LineChange& to) {
  const Shape& shape = tensor.shape();
  const auto rank = std::ssize(shape);
  const char* attribute = settings.knows("axes") ? "axes" : "axis";
  std::vector<bool> is_along(rank, settings.text(attribute) == "all");
  if (settings.text(attribute) != "all")
    for (const int64_t axis : settings.shape(attribute)) is_along[(axis + rank) % rank] = true;
  int64_t position = 0;
  for_each_index(shape, [&](const Shape& index) {
    int64_t line = 0, place = 0, length = 1;
    for (int64_t axis = 0; axis < rank; ++axis) {
      int64_t& number = is_along[axis] ? place : line;
      number = number * shape[axis] + index[axis];
      length *= is_along[axis] ? shape[axis] : 1;
    }
    tensor.set(position, to(line, place, length, tensor.get(position)));
    ++position;
  });
}

/// At evenly spaced places, but never more than every other.
void plant(const Tensor& tensor, const std::vector<double>& values) {
  const int64_t step = std::max<int64_t>(2, tensor.count() / std::ssize(values));
  for (int64_t i = 0; i < std::ssize(values) && i * step + 1 < tensor.count(); ++i) tensor.set(i * step + 1, values[i]);
}

double either_sign(double magnitude, Random& random) { return random.chance(0.5) ? magnitude : -magnitude; }
double drawn_power(int64_t low, int64_t high, Random& random) {
  return power_of_two(static_cast<int>(random.integer(low, high)));
}

/// Some elements get any size for which a product of `factors` of them, or a sum of two, fits the type.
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

/// A rational point of the circle.
std::pair<double, double> cosine_and_sine(Random& random) {
  const double t = random.real(-1, 1);
  return {either_sign((1 - t * t) / (1 + t * t), random), 2 * t / (1 + t * t)};
}

/// Groups of different sizes, one of them empty.
void share_unevenly(const Tensor& list, int64_t rows, bool lists_counts, Random& random) {
  Shape ends(list.count(), rows);
  const int64_t even = rows / std::max<int64_t>(list.count(), 1);
  for (int64_t group = 0; group + 1 < list.count(); ++group)
    ends[group] = (group + 1) * rows / list.count() + random.integer(-even / 2, even / 2);
  if (ends.size() > 2) ends[1] = ends[0];
  change(list, [&](int64_t i, double /*old*/) {
    return static_cast<double>(ends[i] - (lists_counts && i > 0 ? ends[i - 1] : 0));
  });
}

/// A p close to the given one, with which a running sum that is a little off keeps another token.
double near_a_cut(const Tensor& sorted, int64_t row, int64_t first, double p) {
  const int64_t v = sorted.shape()[1];
  std::vector<double> sums{0};
  for (int64_t i = first; i < v; ++i)
    sums.push_back(sums.back() + portable_exp(sorted.get(row * v + i) - sorted.get(row * v + v - 1)));
  const double cut = *(std::ranges::upper_bound(sums, (1 - p) * sums.back()) - 1) / sums.back();
  const double margin = 8 * summing_error(v - first);
  return cut > margin ? 1 - cut + (row % 2 == 0 ? margin : -margin) : p;
}

}  // namespace

void harden_values(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const auto& [name, tensor] : inputs) spread(tensor, 1, random);
}

void harden_factors(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const auto& [name, tensor] : inputs) spread(tensor, 2, random);
}

/// Exact multiples of either sign, and integers just short of a multiple that float32 does not hold.
void harden_division(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const Tensor &a = inputs.at("a"), &b = inputs.at("b");
  if (b.count() == 0) return;
  if (is_integer(a.dtype())) spread(a, 1, random);
  const bool is_wide = a.dtype() == i32 || a.dtype() == i64;
  change(a, [&](int64_t i, double x) {
    const double divisor = b.get(i % b.count());
    if (i % 4 == 1) return divisor * either_sign(drawn_power(0, 3, random), random);
    return i % 8 == 2 && is_wide ? divisor * drawn(1 << 19, 1 << 20, random) - 1 : x;
  });
}

/// Neighbours, both zeros, infinities and NaN, and every outcome in the last column.
void harden_comparison(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const Tensor &a = inputs.at("a"), &b = inputs.at("b");
  if (b.count() == 0 || a.shape().empty() || b.shape().empty()) return;
  if (is_wide_float(a.dtype())) {
    change(a, [&](int64_t i, double x) {
      return i % 7 == 3 ? b.get(i % b.count()) * (1 + either_sign(relative_step(a.dtype()), random)) : x;
    });
    const double next = 1 + relative_step(a.dtype());
    plant(a, {NAN, 1, next, -0.0, HUGE_VAL, 1, NAN, 0x1p-22, -HUGE_VAL});
    plant(b, {1, next, 1, 0.0, HUGE_VAL, NAN, NAN, 0x1p-23, -HUGE_VAL});
  } else if (a.dtype() == i32 || a.dtype() == i64) {
    const double far = a.dtype() == i32 ? 0x1p30 : 0x1p40;
    plant(a, {far, far + 1, far, 0, far + 1, -far - 1});
    plant(b, {far + 1, far, 0, far, -far - 1, far + 1});
  }
  change_rows(a, a.shape().back(), [](int64_t row, int64_t place, int64_t length, double x) {
    return place > 0 && place == length - 1 ? std::array{2.0, 1.0, 3.0}[row % 3] : x;
  });
  change_rows(b, b.shape().back(), [](int64_t /*row*/, int64_t place, int64_t length, double x) {
    return place > 0 && place == length - 1 ? 2 : x;
  });
}

/// Ties of every narrower type, on both sides of an even value.
void harden_cast(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const Tensor& x = inputs.at("x");
  std::vector<double> values{0};
  if (is_wide_float(x.dtype())) {
    values.insert(values.end(), {0.5, -1.5, 3e-6, -1e-3});
    for (const double half : {0x1p-8, 0x1p-11, 0x1p-4, 0x1p-3}) values.insert(values.end(), {1 + half, -1 - 3 * half});
    values.insert(values.end(), {1 + 0x1p-8 + 0x1p-20, 2.5});
  } else if (x.dtype() == i32 || x.dtype() == i64) {
    spread(x, 1, random);
    values.insert(values.end(), {256, 257, -259, 2049, -2051, 0x1p24 + 1, -0x1p24 - 3});
  }
  plant(x, values);
}

void harden_log(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  spread(inputs.at("x"), 1, random);
  plant(inputs.at("x"), {1, 1 + 0x1p-7, 1 - 0x1p-8, 0x1p-14});
}

/// The first input goes into a sigmoid.
void harden_gates(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  change(inputs.at(inputs.contains("gates") ? "gates" : "x"), [&](int64_t i, double x) {
    return i % 11 == 0 ? kOverflows : i % 11 == 5 ? kUnderflows : random.chance(0.2) ? 4 * x : x;
  });
}

void harden_softmax(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  change_lines(inputs.at("x"), settings, [](int64_t line, int64_t place, int64_t length, double x) {
    const bool is_last = place == length - 1;
    if (is_last) x = 3 + x / 4;
    return std::array{x + kOverflows, x + kUnderflows, x, is_last ? 2 * kOverflows : x, 8 * x, x / 4}[line % 6];
  });
}

/// The ends of a line stand out from its sum. Integer sums go beyond float32's precision, but do not wrap.
void harden_sum(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const DType dtype = inputs.at("x").dtype();
  change_lines(inputs.at("x"), settings, [&](int64_t line, int64_t place, int64_t length, double x) {
    if (dtype == i32 || dtype == i64) return drawn(-127, (int64_t{1} << (dtype == i32 ? 30 : 50)) / length, random);
    if (!is_float(dtype)) return (length - 1 - place) % (length / 40 + 1) == 0 ? drawn(1, 3, random) : 0.0;
    const double root = std::sqrt(static_cast<double>(length));
    if (place == 0 || place == length - 1) return either_sign(random.real(1, 2) * std::max(root / 8, 1.0), random);
    return line % 3 == 1 ? x + std::min(4 / root, 1.0) : x;
  });
}

/// The greatest is last and only just the greatest, or negative and tied, or first.
void harden_ranking(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  const DType dtype = inputs.at("x").dtype();
  const auto greatest = static_cast<double>(is_float(dtype) ? 8 : std::min<int64_t>(greatest_integer(dtype), 1 << 30));
  const double next = greatest - (is_float(dtype) ? 4 * relative_step(dtype) : 1);
  change_lines(inputs.at("x"), settings, [&](int64_t line, int64_t place, int64_t length, double x) {
    const bool is_last = place == length - 1, is_inner = place == length / 3;
    const double usual = place == 1 ? -greatest - 1 : place % 8 == 3 ? 1 : std::min(x, next);
    if (line % 4 == 0) return is_last ? greatest : is_inner ? next : usual;
    if (line % 4 == 1) return is_last || is_inner || place == length / 3 + 1 ? -1 : -2 - std::abs(usual);
    return line % 4 == 2 && place == 0 ? greatest : x;
  });
}

/// Rows in which each limit decides, or is no limit; a tie with the k-th; and logits that exp cannot take.
void harden_sampling(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor& sorted = inputs.at("sorted_value");
  const bool has_k = inputs.contains("k");
  const int64_t v = sorted.shape()[1], few = std::clamp<int64_t>(v / 4, 1, 25);
  change_rows(sorted, v, [&](int64_t row, int64_t place, int64_t /*length*/, double x) {
    if (row % 7 < 2 && place == v - few - 1) x = sorted.get(row * v + place + 1);
    return row % 7 == 0 ? (has_k ? x : 2 * x) + 2 * kUnderflows : row % 7 == 2 ? x / 4 + kOverflows : x;
  });
  const auto some = static_cast<double>(few);
  if (has_k)
    change(inputs.at("k"), [&](int64_t row, double k) {
      return std::array{some, some, 0.0, 1.0, static_cast<double>(v + 3), k, k}[row % 7];
    });
  if (!inputs.contains("p")) return;
  change(inputs.at("p"), [&](int64_t row, double drawn_p) {
    const double p = std::array{0.9, 1.0, 0.6, drawn_p, 0.8, drawn_p, 0.01}[row % 7];
    const auto k = static_cast<int64_t>(has_k ? inputs.at("k").get(row) : 0);
    return p > 0.01 && p < 1 && v > 0 ? near_a_cut(sorted, row, k > 0 && k < v ? v - k : 0, p) : p;
  });
}

/// In the first row, epsilon is a tenth of the mean square or so.
void harden_norm(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  const char* name = settings.knows("eps") ? "eps" : "epsilon";
  const double epsilon = settings.knows(name) ? settings.real(name) : 1e-8;
  for (const char* input : {"x", "x1", "x2", "qkv", "kv"})
    if (inputs.contains(input)) vary_rows(inputs.at(input), epsilon > 0 ? std::min(2 * std::sqrt(epsilon), 100.0) : 1);
}

/// Values that mostly stay within int8, and with an exact scale some exact ties.
void harden_static_quant(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const bool scales_twice = settings.flag("sqrt_mode");
  const Tensor& scale = inputs.at("scale");
  change(scale, [&](int64_t i, double x) {
    return i % 2 == 0 ? (scales_twice ? 6 : 36) : scales_twice ? std::sqrt(x) : x;
  });
  if (inputs.contains("offset"))
    change(inputs.at("offset"),
           [&](int64_t i, double x) { return i % 4 == 0 ? either_sign(drawn(1, 5, random), random) : x; });
  change(inputs.at("x"), [&](int64_t /*position*/, double x) {
    return random.chance(0.3) ? drawn(-24, 24, random) / 8 : random.chance(0.1) ? 5 * x : x;
  });
}

/// The real angles of early positions and late channels are too small for their sines to count.
void harden_rotary(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const bool has_table = inputs.contains("table");
  const Tensor &cosines = inputs.at(has_table ? "table" : "cos"), &sines = inputs.at(has_table ? "table" : "sin");
  const int64_t half = cosines.shape().back() / 2;
  for (int64_t i = 0; i < cosines.count(); ++i) {
    if (has_table && i % (2 * half) >= half) continue;
    const auto [cosine, sine] = cosine_and_sine(random);
    cosines.set(i, cosine);
    sines.set(has_table ? i + half : i, sine);
  }
}

void harden_rotary_norm(const NamedTensors& inputs, const Settings& settings, Random& random) {
  harden_norm(inputs, settings, random);
  harden_rotary(inputs, settings, random);
  if (inputs.contains("index")) harden_cache_write({{"slot_mapping", inputs.at("index")}}, settings, random);
}

/// Both ends of the range, which may include negative indices.
void harden_indices(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const bool gathers = inputs.contains("indices");
  const Shape shape = gathers ? inputs.at("x").shape() : settings.shape("target_shape");
  const int64_t axis = settings.knows("axis") ? settings.integer("axis") : 0;
  const auto size = static_cast<double>(shape[(axis + std::ssize(shape)) % std::ssize(shape)]);
  if (gathers) spread(inputs.at("x"), 1, random);
  const bool wraps = !gathers || !settings.knows("axis");
  plant(inputs.at(gathers ? "indices" : "x"),
        wraps ? std::vector{-1.0, 0.0, size - 1, -size} : std::vector{size - 1, 0.0});
}

/// One token is padding.
void harden_cache_write(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor& slots = inputs.at("slot_mapping");
  if (slots.count() > 1) slots.set(slots.count() - 2, -1);
}

/// Sequences of different lengths that end within a page, and that do not all start at their first.
void harden_cache_load(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor& lengths = inputs.at("context_lens");
  const auto page = static_cast<double>(inputs.at("key_cache").shape()[1]);
  const double room = page * static_cast<double>(inputs.at("block_table").shape()[1]);
  if (lengths.count() > 1 && lengths.get(0) > 1 && lengths.get(1) < room) {
    lengths.set(0, lengths.get(0) - 1);
    lengths.set(1, lengths.get(1) + 1);
  }
  if (inputs.contains("seq_starts"))
    change(inputs.at("seq_starts"), [&](int64_t b, double start) {
      const double latest = std::floor((room - lengths.get(b)) / page) * page;
      return b == 0 ? latest : std::min(start, latest);
    });
}

/// A bias as large as the sums. All of int8, whose sums overflow 16 bits, with scales to match.
void harden_matmul(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const double root = std::sqrt(static_cast<double>(std::max<int64_t>(settings.integer("k"), 1)));
  const bool is_int8 = inputs.at("a").dtype() == i8;
  if (!is_int8 && inputs.contains("bias"))
    change(inputs.at("bias"), [&](int64_t /*position*/, double x) { return x * root / 2; });
  if (!is_int8 || settings.given("scale_value")) return;
  for (const char* name : {"a", "b"})
    change(inputs.at(name), [&](int64_t /*position*/, double /*old*/) { return drawn(-128, 127, random); });
  const double usual = 74 * 74 * root;
  const int halvings = std::ilogb(usual) - 4;
  if (inputs.contains("bias"))
    change(inputs.at("bias"),
           [&](int64_t /*position*/, double x) { return x * std::floor(usual / 200) + drawn(1, 9, random); });
  if (!inputs.contains("scale")) return;
  const Tensor& scale = inputs.at("scale");
  change(scale, [&](int64_t /*position*/, double x) {
    if (scale.dtype() == f32) return x * power_of_two(-halvings);
    return static_cast<double>(
        std::bit_cast<uint32_t>(std::ldexp(std::bit_cast<float>(static_cast<uint32_t>(x)), -halvings)));
  });
}

/// An integer bias as large as the sums, and groups of different sizes.
void harden_scaled_product(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const Shape& x = inputs.at("x").shape();
  if (inputs.contains("bias") && inputs.at("bias").dtype() == i32) {
    const auto most = static_cast<int64_t>(4096 * std::sqrt(static_cast<double>(x[1] + 1)));
    change(inputs.at("bias"), [&](int64_t /*position*/, double /*old*/) { return drawn(-most, most, random); });
  }
  if (inputs.contains("group_list"))
    share_unevenly(inputs.at("group_list"), x[0],
                   settings.knows("group_list_type") && settings.text("group_list_type") == "1", random);
}

/// Gates that exp overflows on, and the largest result in the last column.
void harden_gated_product(const NamedTensors& inputs, const Settings& settings, Random& random) {
  harden_scaled_product(inputs, settings, random);
  change(inputs.at("x_scale"), [](int64_t row, double x) { return row % 5 == 2 ? 64 * x : x; });
  const Tensor& scale = inputs.at("weight_scale");
  change_rows(scale, scale.shape()[1], [](int64_t /*expert*/, int64_t place, int64_t length, double x) {
    return place == length - 1 ? 8 * x : x;
  });
}

/// A token with an element next to a tie could have either code, which would loosen the bounds of its whole row.
void harden_expert_layer(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor& x = inputs.at("x");
  double largest = 0;
  change_rows(x, x.shape()[1], [&](int64_t row, int64_t place, int64_t length, double value) {
    return (row % 2 == 0 && place == length - 1 ? -5 - value / 4 : value) *
           std::array{1.0, 0.25, x.dtype() == f16 ? 16.0 : 64.0}[row % 3];
  });
  change_rows(x, x.shape()[1], [&](int64_t row, int64_t place, int64_t length, double value) {
    for (int64_t i = 0; place == 0 && i < length; ++i)
      largest = std::max(i > 0 ? largest : 0, std::abs(x.get(row * length + i)));
    return std::abs(std::remainder(127 * value / largest, 1)) > 0.499 ? 0 : value;
  });
}

/// Logits that exp cannot take, or scores that sum to about `eps`; a winner that is last; and a tie for the best.
void harden_gating(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  const Tensor& x = inputs.at("x");
  const int64_t last = x.shape()[1] - 1, other = x.shape()[1] / 3;
  const bool uses_sigmoid = settings.text("norm_type") == "1";
  const double eps = settings.real("eps");
  const double faint = eps >= 1e-30 && eps < 1 ? std::numbers::ln2 * std::ilogb(eps) - 3 : 0;
  change_rows(x, last + 1, [&](int64_t row, int64_t place, int64_t /*length*/, double value) {
    const double extreme = !uses_sigmoid ? value + kUnderflows : place == other ? kOverflows : value;
    return std::array{value, value + (uses_sigmoid ? faint : kOverflows), place == last || place == other ? 4 : value,
                      place == last ? 4.5 : value, extreme}[row % 5];
  });
  if (inputs.contains("bias"))
    change(inputs.at("bias"),
           [&](int64_t place, double bias) { return place == last || place == other ? 0.17 : bias; });
}

/// Blocks of different sizes on both sides of `min_scale`'s limit, one of zeros, and values among the least codes.
void harden_block_quant(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const Tensor& x = inputs.at("x");
  const BlockQuantProblem problem(x.shape(), x.dtype(), settings.dtype("dst_type"), block_quant_attributes(settings));
  const BlockSize block = problem.attributes.block;
  const double limit = problem.attributes.min_scale > 0 ? problem.greatest_code() / problem.attributes.min_scale : 1;
  const std::array factors{3.0, 0.3, 0.01, 0.0, 11.0, 0.7, 0x1p-12};
  const int64_t rows = x.shape().end()[-2], columns = x.shape().back();
  change_rows(x, columns, [&](int64_t line, int64_t column, int64_t /*length*/, double value) {
    const int64_t row = line % rows;
    const int64_t number =
        (line / rows * ceil_div(rows, block.rows) + row / block.rows) * ceil_div(columns, block.columns) +
        column / block.columns;
    const bool is_last = (row == rows - 1 || (row + 1) % block.rows == 0) &&
                         (column == columns - 1 || (column + 1) % block.columns == 0);
    value = is_last && number % 2 == 0 ? -1.5 - value / 4
            : random.chance(0.2)       ? value * drawn_power(-32, 0, random)
                                       : value;
    return value * factors[number % 7] * std::min(limit, largest_finite(x.dtype()) / 32);
  });
}

/// The least codes too.
void harden_block_dequant(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const Tensor& y = inputs.at("y");
  const int binades = is_float(y.dtype()) ? std::ilogb(largest_finite(y.dtype()) / least_positive(y.dtype())) : 7;
  change(y, [&](int64_t i, double x) { return i % 3 == 0 ? x * drawn_power(-binades, 0, random) : x; });
}

}  // namespace kw::ops
