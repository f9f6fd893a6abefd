// Each format's decoder in the tile language, and the checks of its tensors.
#include "ops/library/quant/dequant_formats.h"

namespace kw::ops {
namespace {

using Layout = WeightFormat::Layout;

/// Where K comes first, a group is a multiple of this.
constexpr int64_t kLeastGroup = 32;

/// The fields of a tile's blocks. Each has the axes [rows, blocks], and then its own.
class Blocks {
 public:
  Blocks(const WeightTensors& tensors, const WeightTile& tile) : tensors_(tensors), tile_(tile) {}

  Value bytes(int64_t offset, int64_t count) const {
    return tensors_.weight.load({tile_.expert, tile_.first_row, tile_.first_block, offset},
                                {tile_.rows, tile_.blocks, count}, Bounds::exact);
  }
  Value half(int64_t offset) const { return bytes(offset, 2).view(f16).to(f32); }
  Value scales() const {
    return shaped(tensors_.scales.value().load({tile_.expert, tile_.first_row, tile_.first_block},
                                               {tile_.rows, tile_.blocks}, Bounds::exact),
                  {1});
  }
  /// Each run of `run` bytes holds that many codes in its low halves, and then as many in its high ones.
  Value nibbles(int64_t offset, int64_t count, int64_t run) const {
    const Value runs = shaped(bytes(offset, count), {count / run, run});
    return shaped(concatenate({runs & 15, runs >> 4}, -1), {2 * count});
  }

  static Value shaped(const Value& field, Shape own) {
    const Shape shape = field.shape();
    own.insert(own.begin(), shape.begin(), shape.begin() + 2);
    return field.reshape(own);
  }
  static Value as_rows(const Value& weights) {
    const Shape shape = weights.shape();
    return weights.reshape({shape[0], element_count(shape) / shape[0]});
  }

 private:
  const WeightTensors& tensors_;
  const WeightTile& tile_;
};

/// 16 where `bytes` have the bit that a column of `places` names.
Value fifth_bits(const Value& bytes, const Value& places) { return ((bytes & (1 << places)) != 0).to(u8) << 4; }

Value decode_q8_0(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  return Blocks::as_rows(b.half(0) * b.bytes(2, 32).view(i8).to(f32));
}

Value decode_q4_0(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  return Blocks::as_rows(b.half(0) * (b.nibbles(2, 16, 16).to(f32) - 8));
}

Value decode_q5_0(Builder& k, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  const Value high = Blocks::shaped(fifth_bits(Blocks::shaped(b.bytes(2, 4), {4, 1}), k.iota(8, u8)), {32});
  return Blocks::as_rows(b.half(0) * ((b.nibbles(6, 16, 16) | high).to(f32) - 16));
}

/// Q4_K and Q5_K, from their codes as [8, 32].
Value with_six_bit_scales(const Blocks& b, const Value& codes) {
  const Value last = b.bytes(12, 4);
  const auto eight = [&](int64_t offset, const Value& low) {
    const Value first = b.bytes(offset, 4);
    return concatenate({first & 63, low | (first >> 6) << 4}, -1).to(f32);
  };
  const Value scales = b.half(0) * eight(4, last & 15), minima = b.half(2) * eight(8, last >> 4);
  return Blocks::as_rows(Blocks::shaped(scales, {8, 1}) * codes.to(f32) - Blocks::shaped(minima, {8, 1}));
}

Value decode_q4_k(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  return with_six_bit_scales(b, Blocks::shaped(b.nibbles(16, 128, 32), {8, 32}));
}

Value decode_q5_k(Builder& k, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  const Value high = fifth_bits(Blocks::shaped(b.bytes(16, 32), {1, 32}), k.iota(8, u8).reshape({8, 1}));
  return with_six_bit_scales(b, Blocks::shaped(b.nibbles(48, 128, 32), {8, 32}) | high);
}

Value decode_q6_k(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  const Value pairs = Blocks::shaped(b.bytes(128, 64), {2, 32});
  const Value high = Blocks::shaped(concatenate({pairs << 4, pairs << 2, pairs, pairs >> 2}, -1), {256}) & 0x30;
  const Value codes = Blocks::shaped(b.nibbles(0, 128, 64) | high, {16, 16});
  const Value scales = b.half(208) * b.bytes(192, 16).view(i8).to(f32);
  return Blocks::as_rows(Blocks::shaped(scales, {16, 1}) * (codes.to(f32) - 32));
}

/// Twice the value of each E2M1 code.
Value doubled_fp4(const Value& codes) {
  return lookup(i8, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, codes).to(f32);
}

/// GGUF has no NaN here, and half of its greatest scale is a float32.
Value decode_gguf_mxfp4(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  const Value exponent = b.bytes(0, 1).to(i32);
  const Value halved = where(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23).bitcast(f32);
  return Blocks::as_rows(halved * doubled_fp4(b.nibbles(1, 16, 16)));
}

Value decode_gguf_nvfp4(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  const Value bytes = b.bytes(0, 4);
  const Value magnitudes = bytes & 127;
  // Without its sign, the code that would be NaN is a number, unless its top bit is clear.
  const Value scales = where(magnitudes == 127, where(bytes == 127, 0.0, 480.0), magnitudes.bitcast(f8e4m3).to(f32));
  return Blocks::as_rows(Blocks::shaped(scales * 0.5, {4, 1}) *
                         Blocks::shaped(doubled_fp4(b.nibbles(4, 32, 8)), {4, 16}));
}

Value decode_mxfp4(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  return Blocks::as_rows(b.scales().view(Packed::float8_e8m0fnu) * b.bytes(0, 16).view(Packed::float4_e2m1fn));
}

Value decode_nvfp4(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  return Blocks::as_rows(b.scales().to(f32) * b.bytes(0, 8).view(Packed::float4_e2m1fn));
}

Value decode_mxfp8(Builder& /*k*/, const WeightTensors& tensors, const WeightTile& tile) {
  const Blocks b(tensors, tile);
  return Blocks::as_rows(b.scales().view(Packed::float8_e8m0fnu) * b.bytes(0, 32).to(f32));
}

/// [lines, 8 * words] from bytes that hold eight columns in each word.
Value by_column(const Value& bytes, bool is_awq) {
  const int64_t lines = bytes.shape()[0], words = bytes.shape()[1] / 4;
  const Value fields = bytes.view(Packed::uint4);
  return is_awq ? fields.reshape({lines, words, 2, 4}).transpose().reshape({lines, 8 * words}) : fields;
}

/// `codes` are [blocks * block, rows].
Value with_zeros(Builder& k, const WeightTensors& tensors, const WeightTile& tile, const Value& codes, bool is_awq,
                 int zero_offset) {
  const int64_t rows = codes.shape()[1], length = codes.shape()[0];
  const int64_t groups = tensors.groups.value().shape()[0];
  const auto of_groups = [&](const TensorRef& tensor, const Value& first, const Dim& width) {
    return tensor.gather({tile.expert, tensors.groups.value(), first}, {width});
  };
  const Value count = k.iota(tile.rows).extent(0);
  const Value zeros =
      by_column(of_groups(tensors.zeros.value(), tile.first_row / 2, upto(rows / 2, count / 2)), is_awq);
  const Value scales = of_groups(tensors.scales.value(), tile.first_row, tile.rows).to(f32).reshape({groups, 1, rows});
  const Value centred =
      codes.reshape({groups, length / groups, rows}).to(f32) - (zeros.to(f32) + zero_offset).reshape({groups, 1, rows});
  return (centred * scales).reshape({length, rows}).transpose();
}

template <int ZeroOffset>
Value decode_gptq(Builder& k, const WeightTensors& tensors, const WeightTile& tile) {
  const Value rows = k.iota(tile.rows), blocks = k.iota(tile.blocks);
  const int64_t words = kLeastGroup / 8, lines = blocks.shape()[0] * words, columns = rows.shape()[0];
  const Value bytes = tensors.weight.load(
      {tile.expert, tile.first_block * words, tile.first_row * 4},
      {upto(lines, blocks.extent(0) * words), upto(4 * columns, 4 * rows.extent(0))}, Bounds::exact);
  const Value codes = bytes.reshape({lines, columns, 4}).view(Packed::uint4).transpose().reshape({8 * lines, columns});
  return with_zeros(k, tensors, tile, codes, false, ZeroOffset);
}

Value decode_awq(Builder& k, const WeightTensors& tensors, const WeightTile& tile) {
  const Value rows = k.iota(tile.rows), blocks = k.iota(tile.blocks);
  const Value bytes = tensors.weight.load({tile.expert, tile.first_block * kLeastGroup, tile.first_row / 2},
                                          {upto(blocks.shape()[0] * kLeastGroup, blocks.extent(0) * kLeastGroup),
                                           upto(rows.shape()[0] / 2, rows.extent(0) / 2)},
                                          Bounds::exact);
  return with_zeros(k, tensors, tile, by_column(bytes, true), true, 0);
}

/// A kernel can view only such a tensor under another shape.
Tensor without_gaps(Invocation& call, const Tensor& tensor) {
  if (const std::optional<Tensor> flat = reshaped(tensor, {tensor.count()});
      flat && (flat->strides()[0] == 1 || flat->count() <= 1))
    return tensor;
  Tensor dense = call.scratch(tensor.dtype(), tensor.shape());
  copy(call, tensor, dense);
  return dense;
}

}  // namespace

const std::vector<WeightFormat>& weight_formats() {
  static const std::vector<WeightFormat> all{{"q8_0", Layout::gguf, 32, 34, decode_q8_0, {{0, 74}}},
                                             {"q4_0", Layout::gguf, 32, 18, decode_q4_0, {{0, 5}}},
                                             {"q5_0", Layout::gguf, 32, 22, decode_q5_0, {{0, 9}}},
                                             {"q4_k", Layout::gguf, 256, 144, decode_q4_k, {{0, 320}, {2, 42}}},
                                             {"q5_k", Layout::gguf, 256, 176, decode_q5_k, {{0, 660}, {2, 42}}},
                                             {"q6_k", Layout::gguf, 256, 210, decode_q6_k, {{208, 1370}}},
                                             {"mxfp4", Layout::gguf, 32, 17, decode_gguf_mxfp4},
                                             {"nvfp4", Layout::gguf, 64, 36, decode_gguf_nvfp4},
                                             {"mxfp4", Layout::separate, 32, 16, decode_mxfp4},
                                             {"nvfp4", Layout::separate, 16, 8, decode_nvfp4},
                                             {"mxfp8", Layout::separate, 32, 32, decode_mxfp8},
                                             {"gptq", Layout::gptq, kLeastGroup, 16, decode_gptq<1>},
                                             {"gptq_v2", Layout::gptq, kLeastGroup, 16, decode_gptq<0>},
                                             {"awq", Layout::awq, kLeastGroup, 16, decode_awq}};
  return all;
}

const WeightFormat& weight_format(const Settings& settings, bool has_scales) {
  const std::string_view name = settings.choice(
      "format", {"q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k", "mxfp4", "nvfp4", "mxfp8", "gptq", "gptq_v2", "awq"});
  return *std::ranges::max_element(weight_formats(), {}, [&](const WeightFormat& format) {
    return std::pair(format.name == name, (format.layout != Layout::gguf) == has_scales);
  });
}

WeightTensors weight_tensors(const Parameters& p, const WeightFormat& format) {
  const TensorRef& weight = p["weight"];
  const std::optional<TensorRef> scales = p.has("scales") ? std::optional(p["scales"]) : std::nullopt;
  if (!format.has_k_first())
    return {weight.reshape({weight.size(0), weight.size(1), weight.size(2) / format.bytes, format.bytes}), scales, {}};
  const auto as_bytes = [](const TensorRef& words) {
    return words.reinterpret(u8, {words.size(0), words.size(1), 4 * words.size(2)});
  };
  return {as_bytes(weight), scales, as_bytes(p["zeros"])};
}

QuantisedWeights::QuantisedWeights(Invocation& call, int64_t k, bool has_experts)
    : k(k), weight(call["weight"]), scales(call.optional("scales")), zeros(call.optional("zeros")) {
  const WeightFormat& own = weight_format(call.settings, scales.has_value());
  format = &own - weight_formats().data();
  const std::string lead = has_experts ? "experts, " : "";
  const auto require = [&](bool holds, const char* name, const std::string& type, const std::string& sizes) {
    if (!holds) call.refuse_tensor(name, fmt::format("{}[{}{}] for {}", type, lead, sizes, own.name));
  };
  for (const auto& [name, is_needed] : {std::pair{"scales", own.layout != Layout::gguf}, {"zeros", own.has_k_first()}})
    if (call.has(name) != is_needed) call.refuse("{} {} `{}`", own.name, is_needed ? "needs" : "has no", name);
  if (call.has("g_idx") && own.layout != Layout::gptq) call.refuse("only GPTQ has `g_idx`");
  if (call.has("global_scale") &&
      (own.name != "nvfp4" || call["global_scale"].count() != (has_experts ? call.size("experts") : 1)))
    call.refuse("`global_scale` is for nvfp4, and has one value, or one for each expert");
  const auto with_experts = [&](const Tensor& tensor) { return has_experts ? tensor : with_axis(tensor, 0); };
  weight = with_experts(weight);
  experts = has_experts ? call.size("experts") : 1;
  if (own.layout == Layout::separate && rank_of(weight) == 4 && weight.shape()[3] == own.bytes)
    weight = call.reshape(weight, {weight.shape()[0], weight.shape()[1], weight.shape()[2] * own.bytes});
  const Shape shape = rank_of(weight) == 3 ? weight.shape() : Shape{-1, 0, 0};
  if (k < 0) this->k = k = shape[2] / own.bytes * own.block;
  if (k % own.block != 0) call.refuse("k is {}, but {} has blocks of {}", k, own.name, own.block);
  if (!own.has_k_first()) {
    n = shape[1];
    const bool is_fp8 = own.name == "mxfp8", is_nv = own.name == "nvfp4";
    require(shape == Shape{experts, n, k / own.block * own.bytes} &&
                (is_fp8 ? weight.dtype() == f8e4m3 || weight.dtype() == f8e5m2 : weight.dtype() == u8),
            "weight", is_fp8 ? "float8_e4m3fn or float8_e5m2" : "uint8",
            fmt::format("n, {}", k / own.block * own.bytes));
    if (scales)
      require(
          with_experts(*scales).shape() == Shape{experts, n, k / own.block} && scales->dtype() == (is_nv ? f8e4m3 : u8),
          "scales", is_nv ? "float8_e4m3fn" : "uint8", fmt::format("{}, {}", n, k / own.block));
  } else {
    const bool is_awq = own.layout == Layout::awq;
    n = shape[2] * (is_awq ? 8 : 1);
    require(weight.dtype() == i32 && shape[0] == experts && shape[1] == (is_awq ? k : k / 8) && n % 8 == 0, "weight",
            "int32", is_awq ? fmt::format("{}, n / 8", k) : fmt::format("{}, a multiple of 8", k / 8));
    const Shape given = with_experts(call["scales"]).shape();
    const int64_t groups = given.size() == 3 ? given[1] : 0;
    require(is_wide_float(call["scales"].dtype()) && given == Shape{experts, groups, n} &&
                (k == 0 || (groups > 0 && k % (groups * own.block) == 0)),
            "scales", "float16", fmt::format("k / a multiple of {}, {}", own.block, n));
    require(with_experts(call["zeros"]).shape() == Shape{experts, groups, n / 8}, "zeros", "int32",
            fmt::format("{}, {}", groups, n / 8));
    require(!call.has("g_idx") || with_experts(call["g_idx"]).shape() == Shape{experts, k}, "g_idx", "int32",
            fmt::to_string(k));
    zeros = without_gaps(call, with_experts(call["zeros"]));
  }
  if (scales) scales = with_experts(*scales);
  weight = without_gaps(call, weight);
  for (const auto& [name, size] :
       {std::pair{"n", n}, {"k", k}, {"experts", experts}, {"each", experts > 0 ? weight.count() / experts : 0}})
    if (!call.bindings().size(name)) call.bindings().bind(name, size);
}

std::vector<Passed> QuantisedWeights::arguments() const {
  return {reads("weight", weight), reads("scales", scales), reads("zeros", zeros)};
}

}  // namespace kw::ops
