// Each format's weights in plain arithmetic, one at a time, and generated ones.
#include "ops/library/quant/dequant_formats.h"

namespace kw::ops {
namespace {

double fp4_value(int code) {
  const double size = code % 8 < 4 ? code % 8 * 0.5 : std::ldexp(code % 2 + 2, code % 8 / 2 - 2);
  return code < 8 ? size : -size;
}

double e8m0_value(double byte) { return byte == 255 ? NAN : std::ldexp(1, static_cast<int>(byte) - 127); }

/// Weight `i` of a block of GGUF.
DecodedWeight from_gguf(std::string_view format, const double* block, int64_t i) {
  const auto byte = [&](int64_t place) { return static_cast<int>(block[place]); };
  const auto signed_byte = [&](int64_t place) { return byte(place) - (byte(place) > 127 ? 256 : 0); };
  const auto nibble = [&](int64_t place, int64_t half) { return byte(place) >> (4 * half) & 15; };
  const auto half = [&](int64_t place) { return from_bits(byte(place) + 256 * byte(place + 1), f16).real(); };
  const auto scaled = [](double scale, double code, double most) {
    return DecodedWeight{scale * code, std::abs(scale) * most};
  };
  if (format == "q8_0") return scaled(half(0), signed_byte(2 + i), 128);
  if (format == "q4_0") return scaled(half(0), nibble(2 + i % 16, i / 16) - 8, 8);
  if (format == "q5_0")
    return scaled(half(0), nibble(6 + i % 16, i / 16) + 16 * (byte(2 + i / 8) >> i % 8 & 1) - 16, 16);
  if (format == "mxfp4") return scaled(std::ldexp(1, byte(0) - 127), fp4_value(nibble(1 + i % 16, i / 16)), 6);
  if (format == "nvfp4") {
    const int code = byte(i / 16), exponent = code / 8 % 16;
    const double scale = code == 127 ? 0 : std::ldexp(code % 8 + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 10);
    return scaled(scale, fp4_value(nibble(4 + i / 16 * 8 + i % 8, i % 16 / 8)), 6);
  }
  if (format == "q6_k") {
    const int64_t h = i / 128, r = i % 128;
    const int code = nibble(64 * h + r % 64, r / 64) + 16 * (byte(128 + 32 * h + r % 32) >> (2 * (r / 32)) & 3);
    return scaled(half(208) * signed_byte(192 + i / 16), code - 32, 32);
  }
  const int64_t j = i / 32;
  const int s = j < 4 ? byte(4 + j) & 63 : nibble(8 + j, 0) + 16 * (byte(j) >> 6);
  const int m = j < 4 ? byte(8 + j) & 63 : nibble(8 + j, 1) + 16 * (byte(4 + j) >> 6);
  const int code = format == "q4_k" ? nibble(16 + i / 64 * 32 + i % 32, j % 2)
                                    : nibble(48 + i / 64 * 32 + i % 32, j % 2) + 16 * (byte(16 + i % 32) >> j & 1);
  return {half(0) * s * code - half(2) * m, std::abs(half(0)) * s * 31 + std::abs(half(2)) * m};
}

}  // namespace

std::function<DecodedWeight(int64_t, int64_t, int64_t)> weight_decoder(const Reference& r) {
  const WeightFormat& format = weight_format(r.settings, r.has("scales"));
  const int64_t n = r.size("n"), k = r.size("k");
  const std::vector<double>& weight = r["weight"].values;
  if (format.layout == WeightFormat::Layout::gguf)
    return [&, n, k](int64_t expert, int64_t row, int64_t i) {
      return from_gguf(format.name, &weight[((expert * n + row) * k + i) / format.block * format.bytes],
                       i % format.block);
    };
  const Array& scales = r["scales"];
  if (!format.has_k_first())
    return [&, n, k](int64_t expert, int64_t row, int64_t i) {
      const int64_t place = (expert * n + row) * k + i;
      const double stored = scales.values[place / format.block],
                   scale = format.name == "nvfp4" ? stored : e8m0_value(stored);
      if (format.name == "mxfp8") return DecodedWeight{scale * weight[place], 0};
      return DecodedWeight{scale * fp4_value(static_cast<int>(weight[place / 2]) >> (4 * (i % 2)) & 15),
                           std::abs(scale) * 6};
    };
  const int64_t groups = scales.shape.end()[-2];
  const Array &zeros = r["zeros"], *order = r.has("g_idx") ? &r["g_idx"] : nullptr;
  return [&, n, k, groups, order](int64_t expert, int64_t row, int64_t i) {
    const auto field = [](double word, int64_t place) {
      return static_cast<double>(static_cast<int64_t>(word) >> (4 * place) & 15);
    };
    const bool is_awq = format.name == "awq";
    const int64_t place = is_awq ? row % 8 / 2 + row % 2 * 4 : row % 8;
    const int64_t own = order != nullptr ? order->integer(expert * k + i) : i / (k / groups);
    if (own < 0 || own >= groups) fail("`g_idx` has {}, but there are {} groups", own, groups);
    const int64_t group = expert * groups + own;
    const double code = is_awq ? field(weight[((expert * k + i) * n + row) / 8], place)
                               : field(weight[(expert * k + i) / 8 * n + row], i % 8);
    const double zero = field(zeros.values[(group * n + row) / 8], place) + (format.name == "gptq" ? 1 : 0);
    return DecodedWeight{scales.values[group * n + row] * (code - zero), std::abs(scales.values[group * n + row]) * 16};
  };
}

void make_quantised_weights(Generator& g) {
  const WeightFormat& format = weight_format(g.settings, g.wants("scales"));
  const int64_t n = g.size("n"), k = g.size("k"), blocks = k / format.block;
  const auto make = [&](const char* name, DType dtype, Shape shape) {
    if (g.wants("group_list")) shape.insert(shape.begin(), g.size("experts"));
    g.tensors.emplace(name, Tensor::zeros(dtype, shape));
  };
  for (const auto& [name, is_there] : {std::pair{"scales", format.layout != WeightFormat::Layout::gguf},
                                       {"zeros", format.has_k_first()},
                                       {"g_idx", format.has_k_first()}})
    if (g.wants(name) && !is_there) fail("`with` names `{}`, which {} does not have", name, format.name);
  if (g.wants("bias")) make("bias", g.settings.dtype("dtype"), {n});
  if (g.wants("global_scale")) make("global_scale", f32, {});
  if (!format.has_k_first()) {
    make("weight", format.name == "mxfp8" ? f8e4m3 : u8, {n, blocks * format.bytes});
    if (format.layout == WeightFormat::Layout::separate)
      make("scales", format.name == "nvfp4" ? f8e4m3 : u8, {n, blocks});
    return;
  }
  const int64_t groups = g.settings.knows("group") ? std::max<int64_t>(k / g.settings.integer("group", 1), 1) : 1;
  make("weight", i32, format.layout == WeightFormat::Layout::awq ? Shape{k, n / 8} : Shape{k / 8, n});
  make("scales", f16, {groups, n});
  make("zeros", i32, {groups, n / 8});
  if (g.wants("g_idx")) make("g_idx", i32, {k});
}

void fill_quantised_weights(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const WeightFormat& format = weight_format(settings, inputs.contains("scales"));
  const Tensor& weight = inputs.at("weight");
  const double size = 1 / std::sqrt(std::max<double>(1, static_cast<double>(settings.integer("k"))));
  const auto exponent = [&](double typical) { return 127 + std::ilogb(size / typical) + drawn(0, 1, random); };
  const auto any_bits = [&](DType dtype) { return drawn(least_integer(dtype), greatest_integer(dtype), random); };
  const auto fill = [&](const char* name, const std::function<double()>& draw) {
    if (inputs.contains(name) && inputs.at(name).count() > 0) fill_with(inputs.at(name), draw);
  };
  fill("zeros", [&] { return any_bits(i32); });
  fill("global_scale", [&] { return random.real(0.5, 2); });
  fill("g_idx", [&] { return drawn(0, inputs.at("scales").shape().end()[-2] - 1, random); });
  fill("scales", [&] {
    if (inputs.at("scales").dtype() == u8) return exponent(format.name == "mxfp8" ? 128 : 3);
    return random.real(0.5, 2) * size / (format.has_k_first() ? 6 : 2);
  });
  if (format.layout != WeightFormat::Layout::gguf)
    return fill("weight", [&] {
      return is_float(weight.dtype()) ? random.real(-16, 16) * random.real(0, 16) : any_bits(weight.dtype());
    });
  constexpr int64_t kDistinctBlocks = 2039;
  const int64_t period = std::min(weight.count(), kDistinctBlocks * format.bytes);
  for (int64_t start = 0; start < period; start += format.bytes) {
    for (int64_t i = 0; i < format.bytes; ++i) weight.set(start + i, any_bits(u8));
    const auto set_bits = [&](int64_t place, double value, DType dtype) {
      const uint64_t bits = to_bits(number_from_real(value, dtype), dtype);
      for (int64_t i = 0; i < size_of(dtype); ++i)
        weight.set(start + place + i, static_cast<double>(bits >> (8 * i) & 255));
    };
    const double sign = either_sign(1, random);
    for (const auto& [place, typical] : format.halves)
      set_bits(place, sign * random.real(0.5, 2) * size / typical, f16);
    if (format.name == "mxfp4") weight.set(start, exponent(3));
    for (int64_t i = 0; format.name == "nvfp4" && i < 4; ++i) set_bits(i, random.real(0.5, 2) * size / 2, f8e4m3);
  }
  if (period > 0) repeat_start(weight, period);
}

}  // namespace kw::ops
