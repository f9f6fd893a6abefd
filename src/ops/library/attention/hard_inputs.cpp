// Inputs on which common mistakes of attention show.
#include <array>
#include <numbers>

#include "ops/library/attention/attention.h"
#include "ops/library/scaled_cache.h"

namespace kw::ops {
namespace {

/// The middle channel of every key is about this, so that a query can shift all its scores.
constexpr double kCommon = 4;

double rms_of(const Tensor& tensor) {
  double squares = 0;
  for (int64_t i = 0; i < tensor.count(); ++i) squares += tensor.get(i) * tensor.get(i);
  return squares > 0 ? std::sqrt(squares / static_cast<double>(tensor.count())) : 1;
}

/// The keys of fused_attention where a length or a mask is likely to be one off: the first, the last few, and the one
/// after those. Each is a batch or a block, or 0 if they are packed, and a place in that, with its sequence's length.
std::map<std::pair<int64_t, int64_t>, int64_t> edge_keys(const NamedTensors& inputs, const Settings& settings,
                                                         bool is_packed) {
  constexpr int64_t kLastFew = 8;
  const Shape lengths = settings.shape("keys");
  const int64_t page = settings.integer("block_size");
  std::map<std::pair<int64_t, int64_t>, int64_t> sequence_lengths;
  for (int64_t b = 0, start = 0; b < settings.integer("b"); ++b) {
    const int64_t length = lengths[lengths.size() == 1 ? 0 : b];
    for (int64_t token = 0; token <= length; token = std::max(token + 1, length - kLastFew)) {
      if (page == 0) {
        sequence_lengths[is_packed ? std::pair(int64_t{0}, start + token) : std::pair(b, token)] = length;
      } else if (const Tensor& table = inputs.at("block_table"); token / page < table.shape()[1]) {
        sequence_lengths[{static_cast<int64_t>(table.get(b * table.shape()[1] + token / page)), token % page}] = length;
      }
    }
    start += length;
  }
  return sequence_lengths;
}

/// One key among thousands hardly counts. These get a weight of about 1%, through a channel of their own.
void favour_edge_keys(const NamedTensors& inputs, const Settings& settings) {
  const Tensor& key = inputs.at("key");
  const int64_t width = settings.integer("dk");
  const double scale = settings.real("scale");
  if (width < 4 || std::abs(scale) < 0x1p-15) return;
  change(inputs.at("query"), [&](int64_t i, double x) { return i % width == 1 ? 1 / scale : x; });
  std::string layout = settings.text(inputs.contains("block_table") ? "pool_layout" : "input_layout");
  std::ranges::transform(layout, layout.begin(), ::toupper);
  const bool is_packed = layout[0] != 'B';
  const size_t axis = layout.find_first_of("ST");
  const auto edges = edge_keys(inputs, settings, is_packed);
  for (int64_t i = 1; i < key.count(); i += width) {
    const Shape index = index_at(key.shape(), i);
    const auto edge = edges.find({is_packed ? 0 : index[0], index[axis]});
    const int64_t gain = edge == edges.end() ? 1 : std::max<int64_t>(edge->second / 64, 1);
    key.set(i, key.get(i) / 4 + std::numbers::ln2 * std::ilogb(static_cast<double>(gain)));
  }
}

}  // namespace

void add_means(const Tensor& values, int64_t width, Random& random) {
  std::vector<double> means(width);
  for (int64_t c = 0; c < width; ++c)
    if (c == 0 || random.chance(0.25)) means[c] = random.real(2, 4.5) * (random.chance(0.5) ? 1 : -1);
  change(values, [&](int64_t i, double x) { return i % width == width / 2 ? x : x + means[i % width]; });
}

void vary_scores(const NamedTensors& inputs, const std::array<const char*, 3>& names, int64_t width, int64_t channels,
                 double scale) {
  const Tensor &query = inputs.at(names[0]), &key = inputs.at(names[1]);
  if (width < 2 || scale == 0) return;
  constexpr std::array kDeviations{0.5, 1.0, 1.0, 2.0, 0.25, 4.0, 1.0};
  constexpr std::array kShifts{0.0, kOverflows, kUnderflows, 0.0, 0.0, 0.0, 0.0};
  const double typical = std::abs(scale) * std::sqrt(static_cast<double>(channels)) * rms_of(query) * rms_of(key);
  const auto scaled = [&](int64_t row, double x) {
    return x * std::clamp(kDeviations[row % 7] / typical, 0x1p-8, 0x1p10);
  };
  change(key, [&](int64_t i, double x) { return i % width == width / 2 ? kCommon + x / 32 : x; });
  change_rows(query, width, [&](int64_t row, int64_t place, int64_t /*length*/, double x) {
    const double shift = place != width / 2 ? 0 : query.count() == width ? kOverflows : kShifts[row % 7];
    return shift != 0 ? std::clamp(shift / (kCommon * scale), -0x1p15, 0x1p15) : scaled(row, x);
  });
  if (inputs.contains(names[2]))
    change(inputs.at(names[2]), [&](int64_t i, double x) { return scaled(i / (channels - width), x); });
}

void harden_fused_attention(const NamedTensors& inputs, const Settings& settings, Random& random) {
  if (const DType codes = inputs.at("key").dtype(); is_cache_code(codes)) {
    // Codes are hardened as the numbers that they stand for.
    NamedTensors floats = inputs;
    for (const char* name : {"key", "value"}) {
      floats.at(name) = Tensor::zeros(f32, inputs.at(name).shape());
      change(floats.at(name),
             [&](int64_t i, double /*zero*/) { return inputs.at(name).get(i) * usual_cache_scale(codes); });
    }
    harden_fused_attention(floats, settings, random);
    for (const char* name : {"key", "value"})
      change(inputs.at(name), [&](int64_t i, double /*old*/) {
        return cache_code(floats.at(name).get(i) / usual_cache_scale(codes), codes);
      });
    return;
  }
  const int64_t width = settings.integer("dk");
  vary_scores(inputs, {"query", "key", "query_rope"}, width, width + settings.integer("r"), settings.real("scale"));
  favour_edge_keys(inputs, settings);
  add_means(inputs.at("value"), settings.integer("dv"), random);
}

void harden_latent_attention(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const int64_t width = settings.integer("d"), channels = width + settings.integer("r");
  const double scale = scale_of(settings, channels);
  const char* latent = inputs.contains("kv") ? "kv" : "kv_cache";
  vary_scores(inputs, {"q", latent, "q_rope"}, width, channels, scale);
  add_means(inputs.at(latent), width, random);
  harden_lengths(inputs, settings, random);
}

/// Unless the settings say by how much, sequences after the first are a little shorter. They end by turns within a
/// block and at its edge.
void harden_lengths(const NamedTensors& inputs, const Settings& settings, Random& random) {
  if (settings.given("shorter_by")) return;
  constexpr double kBlock = 32;
  change(inputs.at("seq_lens"), [&](int64_t b, double length) {
    if (b == 0 || length <= 2 * kBlock) return length;
    const double edge = std::floor((length - 1) / kBlock) * kBlock;
    return (b % 2 == 0) == (std::fmod(length, kBlock) == 0) ? edge : length - drawn(1, 7, random);
  });
}

/// Sums of exponentials beyond float32, and a part that is empty.
void harden_attention_parts(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  for (const auto& [name, tensor] : inputs) {
    if (!name.starts_with("lse")) continue;
    const bool is_second = name == "lse1";
    change(tensor, [&](int64_t query, double x) {
      return std::array{x / 3, x + kOverflows, x + kUnderflows, is_second ? -HUGE_VAL : x, x}[query % 5];
    });
  }
}

}  // namespace kw::ops
