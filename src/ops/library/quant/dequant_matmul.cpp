// Products with quantised weights. The kernel decodes a tile and multiplies by it: the compiler does the rest.
#include <numeric>

#include "ops/library/matmul/fused.h"
#include "ops/library/quant/dequant_formats.h"

namespace kw::ops {
namespace {

/// With int8 activations, so many share a scale.
constexpr int64_t kActivationGroup = 32;

/// With `desc_act` each input has scales of its own, so the weights are decoded into the cache, this many at a time.
constexpr int64_t kReorderedK = 64;

struct DequantForm {
  int64_t format;
  int64_t quantises;
  int64_t terms;  ///< On tensor cores, how many of bfloat16 make up an activation. Otherwise 0.
};

/// Tiles of bfloat16 that add up to one of float32, exactly if there are enough. The first is cut, so that it cannot
/// overflow.
std::vector<Value> bfloat16_terms(const Value& x, int64_t count) {
  std::vector terms{count == 1 ? x.to(bf16) : (x.bitcast(i32) >> 16).to(i16).bitcast(bf16)};
  for (Value rest = x; std::ssize(terms) < count;) {
    rest = rest - terms.back().to(f32);
    terms.push_back(rest.to(bf16));
  }
  return terms;
}

/// As good as a product in float32, since the pairs of terms that it leaves out are below that type's last bit.
Value product_on_tensor_cores(const Value& x, int64_t terms, const Value& weights) {
  constexpr int64_t kTermsOfFloat = 3;
  const std::vector<Value> of_x = bfloat16_terms(x, terms), of_weights = bfloat16_terms(weights, kTermsOfFloat);
  std::optional<Value> sum;
  for (int64_t i = terms; i-- > 0;)
    for (int64_t j = kTermsOfFloat - i; j-- > 0;)
      sum.emplace(sum ? matmul(of_x[i], of_weights[j].transpose(), *sum) : matmul(of_x[i], of_weights[j].transpose()));
  return sum.value();
}

/// Gives rows of `x` as float32, from a row and a place along K.
using Activations = std::function<Value(const Value&, const Dim&, const Value&, int64_t, const Value&)>;

Activations int8_activations(Builder& k, const TensorRef& x) {
  constexpr int64_t kGroups = 64;
  const Value m = x.size(0), groups = x.size(1) / kActivationGroup;
  const TensorRef codes = k.local("codes", i8, {m * groups, kActivationGroup}),
                  scales = k.local("steps", f32, {m * groups});
  for (auto i : k.parallel(m)) {
    for (auto group : k.parallel(0, groups, kGroups)) {
      const Value row = x.load({i, group * kActivationGroup},
                               {upto(kGroups * kActivationGroup, (groups - group) * kActivationGroup)}, Bounds::exact);
      const Value tile = row.to(f32).reshape({kGroups, kActivationGroup});
      Rows{i * groups + group, tile.dim(0), kActivationGroup}.store_quantised(codes, scales, tile);
    }
  }
  return [codes = codes.reshape({m, groups, kActivationGroup}), scales = scales.reshape({m, groups, 1})](
             const Value& i, const Dim& rows, const Value& p, int64_t capacity, const Value& length) {
    const Dim own = upto(capacity / kActivationGroup, length / kActivationGroup);
    const Indices at{i, p / kActivationGroup, 0};
    const Value tile = codes.load(at, {rows, own, kActivationGroup}, Bounds::exact).to(f32) *
                       scales.load(at, {rows, own, 1}, Bounds::exact);
    return tile.reshape({tile.shape()[0], capacity});
  };
}

/// Whether `g_idx` is as it would be without `desc_act`.
Value has_groups_in_order(Builder& k, const TensorRef& order, const Value& group, const Value& groups) {
  constexpr int64_t kAtOnce = 1024;
  auto is_in_order = k.constant(true);
  for (auto expert : k.range(order.size(0))) {
    for (auto p : k.range(0, order.size(1), kAtOnce)) {
      const Value some = order.load({expert, p}, {kAtOnce});
      const Value least = amin(some, 0).item(), greatest = amax(some, 0).item();
      k.require(least >= 0 && greatest < groups, "`g_idx` has {}, but there are {} groups",
                {where(least < 0, least, greatest), groups});
      const Value within = k.iota(some.dim(0), i32) + p.to(i32) - some * group.to(i32);
      is_in_order = is_in_order && amin(within, 0).item() >= 0 && amax(within, 0).item() < group;
    }
  }
  return is_in_order;
}

void dequant_kernel(Builder& k, const Parameters& p, DequantForm form, MatmulTiles sizes) {
  const WeightFormat& format = weight_formats()[form.format];
  const WeightTensors tensors = weight_tensors(p, format);
  const TensorRef &x = p["x"], &y = p["y"];
  const Value m = x.size(0), n = y.size(1), inner = x.size(1);
  const Activations activations =
      form.quantises != 0
          ? int8_activations(k, x)
          : [&](const Value& i, const Dim& rows, const Value& first, int64_t capacity, const Value& length) {
              return x.load({i, first}, {rows, upto(capacity, length)}, Bounds::exact).to(f32);
            };
  const auto group_size = [&] { return inner / maximum(p["scales"].size(1), 1); };

  const auto multiply = [&](const Value& expert, const Value& i, const Dim& rows, const Value& j, const Dim& columns,
                            bool is_reordered) {
    const int64_t capacity = is_reordered ? kReorderedK : sizes.k;
    auto total = k.zeros(f32, {rows, columns});
    for (auto first : k.range(0, inner, capacity)) {
      const Value blocks = minimum(inner - first, capacity) / format.block;
      const WeightTile tile{expert, j, columns, first / format.block, upto(capacity / format.block, blocks)};
      WeightTensors own = tensors;
      if (is_reordered)
        own.groups = p["g_idx"].load({expert, first}, {upto(capacity, blocks * format.block)}, Bounds::exact);
      else if (format.has_k_first())
        own.groups = (k.iota(tile.blocks) * format.block + first) / group_size();
      const Value taken = activations(i, rows, first, capacity, blocks * format.block),
                  weights = format.decode(k, own, tile);
      total = form.terms > 0 ? total + product_on_tensor_cores(taken, form.terms, weights)
                             : matmul(taken, weights.transpose(), total);
    }
    if (p.has("global_scale")) total = total * p["global_scale"].at({expert});
    if (p.has("bias")) total = total + p["bias"].load({expert, j}, {columns}, Bounds::exact).to(f32);
    y.store({i, j}, total.to(y.dtype()));
  };

  const auto for_each_tile = [&](bool is_reordered) {
    const Value step = tile_step(k, n, sizes.columns, sizes.steps_evenly != 0);
    const auto columns_at = [&](const Value& j) { return upto(sizes.columns, minimum(step, n - j)); };
    if (p.has("group_list")) {
      const auto [tiles, count] = list_row_tiles(k, p, sizes, false);
      for (auto j : k.parallel(0, n, step))
        for (auto tile : k.parallel(count))
          multiply(tiles.at({tile, 0}), tiles.at({tile, 1}), upto(sizes.rows, tiles.at({tile, 2})), j, columns_at(j),
                   is_reordered);
      return;
    }
    const Value row_step = tile_step(k, m, sizes.rows, sizes.steps_evenly != 0);
    for (auto j : k.parallel(0, n, step))
      for (auto i : k.parallel(0, m, row_step))
        multiply(k.constant(0), i, sizes.rows == 1 ? Dim(1) : upto(sizes.rows, minimum(row_step, m - i)), j,
                 columns_at(j), is_reordered);
  };
  if (!p.has("g_idx")) return for_each_tile(false);
  k.when(
      has_groups_in_order(k, p["g_idx"], group_size(), p["scales"].size(1)), [&] { for_each_tile(false); },
      [&] { for_each_tile(true); });
}

MatmulTiles dequant_tiles(const Invocation& call, int64_t rows, const QuantisedWeights& weights,
                          bool multiplies_integers) {
  constexpr int64_t kFew = 8, kMany = 32;
  const auto side = [](int64_t size, int64_t least, int64_t most) {
    return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp(size, least, most)));
  };
  if (is_for_cuda(call)) {
    // The terms of so many weights and activations fit in shared memory.
    constexpr int64_t kAtOnce = 8192;
    const int64_t k = std::max<int64_t>(weight_formats()[weights.format].block, rows <= kMany ? 256 : 64);
    return {.rows = side(rows, 16, kAtOnce / k), .columns = kAtOnce / k, .k = k, .is_transposed = 0, .steps_evenly = 0};
  }
  const Architecture architecture = call.target.architecture;
  if (call.is_dry_run || (architecture != Architecture::x86_64 && architecture != Architecture::aarch64))
    return {.rows = side(rows, 16, 64),
            .columns = 16,
            .k = std::max<int64_t>(weight_formats()[weights.format].block, 128),
            .is_transposed = 0,
            .steps_evenly = 0};
  // Decoded weights wait in the cache for a packed matmul of floats.
  if (rows > kMany && !multiplies_integers) return {side(rows, 64, 512), 128, 512, 0};
  return {rows <= kFew ? std::max<int64_t>(rows, 1) : side(rows, 16, 256),
          side(weights.n, 128, rows <= kFew ? 2048 : 512), side(weights.k, 512, 8192), 0};
}

void dispatch_dequant_matmul(Invocation& call) {
  const bool has_experts = call.has("group_list");
  const QuantisedWeights weights(call, call.size("k"), has_experts);
  const bool quantises = call.settings.choice("activations", {"exact", "int8"}) == "int8";
  const DType taken = quantises ? f32 : call["x"].dtype();
  const DequantForm form{weights.format, quantises ? 1 : 0,
                         !is_for_cuda(call) ? 0
                         : taken == bf16    ? 1
                         : taken == f16     ? 2
                                            : 3};
  if (form.quantises != 0 && weights.k % kActivationGroup != 0)
    call.refuse("k is {}, but int8 activations have groups of {}", weights.k, kActivationGroup);
  std::vector<Passed> arguments = weights.arguments();
  const auto add = [&](const char* name, Shape shape) {
    if (call.has(name)) arguments.push_back(reads(name, call.reshape(call[name], std::move(shape))));
  };
  if (call.has("bias") && call["bias"].shape() != (has_experts ? Shape{weights.experts, weights.n} : Shape{weights.n}))
    call.refuse_tensor(
        "bias", has_experts ? fmt::format("[{}, {}]", weights.experts, weights.n) : fmt::format("[{}]", weights.n));
  add("bias", {weights.experts, weights.n});
  add("g_idx", {weights.experts, weights.k});
  add("global_scale", {weights.experts});
  add("group_list", {weights.experts});
  const int64_t t = call.size("t");
  const Tensor y = has_experts ? call.partial_output("y") : call.output("y");
  arguments.push_back(call.in("x"));
  arguments.push_back((has_experts ? updates : writes)("y", call.reshape_output(y, {t, weights.n}, has_experts)));
  const int64_t rows = ceil_div(t, std::max<int64_t>(weights.experts, 1));
  call.launch(dequant_kernel, std::move(arguments), form,
              dequant_tiles(call, rows, weights, form.quantises != 0 && !is_float(weights.weight.dtype())));
}

void dequant_rows_kernel(Builder& k, const Parameters& p, int64_t number) {
  constexpr int64_t kLength = 1024;
  const WeightFormat& format = weight_formats()[number];
  const WeightTensors tensors = weight_tensors(p, format);
  const TensorRef& y = p["y"];
  if (p.has("indices")) require_between(k, p["indices"], "indices", 0, p["weight"].size(1));
  for (auto i : k.parallel(y.size(0))) {
    for (auto first : k.parallel(0, y.size(1), kLength)) {
      const Dim blocks = upto(kLength / format.block, (y.size(1) - first) / format.block);
      auto row = format.decode(
          k, tensors, {k.constant(0), p.has("indices") ? p["indices"].at({i}) : i, 1, first / format.block, blocks});
      if (p.has("global_scale")) row = row * p["global_scale"].at({0});
      y.store({i, first}, row.to(y.dtype()));
    }
  }
}

void dispatch_dequant_rows(Invocation& call) {
  if (weight_format(call.settings, call.has("scales")).has_k_first())
    call.refuse("GPTQ and AWQ do not store weights by rows");
  const QuantisedWeights weights(call, -1, false);
  if (!call.has("indices")) call.bindings().bind("t", weights.n);
  call.choose_output_type("y", "out_dtype", f32);
  std::vector<Passed> arguments = weights.arguments();
  arguments.push_back(call.in("indices"));
  if (call.has("global_scale")) arguments.push_back(reads("global_scale", call.reshape(call["global_scale"], {1})));
  arguments.push_back(call.out("y"));
  call.launch(dequant_rows_kernel, std::move(arguments), weights.format);
}

/// A row of `x` as the product takes it.
struct TakenRow {
  TakenRow() = default;
  TakenRow(const double* row, int64_t k, bool quantises) : values(row, row + k) {
    for (int64_t first = 0; quantises && first < k; first += kActivationGroup) {
      const QuantisedRow group(std::vector<Bounded>(row + first, row + first + kActivationGroup));
      for (int64_t i = 0; i < kActivationGroup; ++i) {
        values[first + i] = group.codes[i].value * group.scale.value;
        if (group.codes[i].slack() != 0) doubts.emplace_back(first + i, group.codes[i].slack() * group.scale.value);
      }
    }
    norm = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  }

  std::vector<double> values;
  std::vector<std::pair<int64_t, double>> doubts;  ///< Codes next to a tie, which may have gone the other way.
  double norm = 0;
};

void dequant_matmul_reference(Reference& r) {
  const int64_t n = r.size("n"), k = r.size("k"), t = r.size("t");
  const auto decode = weight_decoder(r);
  const bool quantises = r.settings.text("activations") == "int8";
  std::vector<TakenRow> x(t);
  parallel_for(t, [&](int64_t i) { x[i] = {r["x"].values.data() + i * k, k, quantises}; });
  for (int64_t expert = 0, first = 0; expert < r.size("experts"); ++expert) {
    const auto end = static_cast<int64_t>(r.value_or(static_cast<double>(t), "group_list", expert));
    if (end < first || end > t) fail("`group_list`[{}] is {}, but must be from {} to {}", expert, end, first, t);
    const double global = r.has("global_scale") ? r["global_scale"].values[expert] : 1;
    std::vector<double> reaches(n);
    const auto weight = [&](int64_t p, int64_t j) {
      const auto [value, reach] = decode(expert, j, p);
      reaches[j] = std::max(reaches[j], reach);
      return value;
    };
    const auto store = [&](int64_t i, int64_t j, const Sum& sum) {
      // A kernel may sum the codes' products first, and take the zero point's share off afterwards.
      double slack = sum.total().slack() + 8 * kFloatStep * reaches[j] * x[first + i].norm;
      for (const auto& [p, doubt] : x[first + i].doubts) slack += doubt * std::abs(decode(expert, j, p).value);
      const double bias = r.has("bias") ? r["bias"].values[expert * n + j] : 0;
      r.result("y").set({first + i, j}, Bounded::within(sum.value(), slack) * global + bias);
    };
    reference_matmul(
        f32, end - first, n, k, [&](int64_t i, int64_t p) { return x[first + i].values[p]; }, weight, store);
    first = end;
  }
}

void dequant_rows_reference(Reference& r) {
  const auto decode = weight_decoder(r);
  const double global = r.has("global_scale") ? r["global_scale"].values[0] : 1;
  parallel_for(r.size("t"), [&](int64_t t) {
    const auto row = static_cast<int64_t>(r.value_or(static_cast<double>(t), "indices", t));
    if (row < 0 || row >= r.size("n")) fail("`indices`[{}] is {}, but there are {} rows", t, row, r.size("n"));
    for (int64_t i = 0; i < r.size("k"); ++i)
      r.result("y").set({t, i}, Bounded(decode(0, row, i).value).in_float32() * global);
  });
}

void randomise_dequant(const NamedTensors& inputs, const Settings& settings, Random& random) {
  fill_quantised_weights(inputs, settings, random);
  for (const char* name : {"x", "bias"})
    if (inputs.contains(name)) fill_with(inputs.at(name), [&] { return random.real(-1, 1) + random.real(-1, 1); });
  if (inputs.contains("indices"))
    fill_with(inputs.at("indices"), [&] { return drawn(0, std::max<int64_t>(settings.integer("n"), 1) - 1, random); });
  if (!inputs.contains("group_list")) return;
  Shape ends =
      even_shares(inputs.at("x").count() / std::max<int64_t>(settings.integer("k"), 1), settings.integer("experts", 1));
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  fill_from(inputs.at("group_list"), ends);
}

/// Outliers, as real activations have, at the ends of a row; a group of zeros; and an expert without rows.
void harden_dequant(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor& x = inputs.at("x");
  change_rows(x, x.shape().back(), [](int64_t row, int64_t place, int64_t length, double value) {
    if (place == 0 || place == length - 1) return row % 2 == 0 ? 12 + value : -12 - value;
    return row % 3 == 1 && place / kActivationGroup == 1 ? 0 : value;
  });
  if (inputs.contains("group_list") && inputs.at("group_list").count() > 2)
    inputs.at("group_list").set(1, inputs.at("group_list").get(0));
}

Quantities measure_dequant(const Invocation& call) {
  return call.has("group_list") ? measure_groups(call) : Quantities{{"rows", call.size("t")}, {"active", 1}};
}

}  // namespace

std::vector<Operator> dequant_operators() {
  const Declaration weight{"weight: U[*]",
                           "uint8 [n, bytes in a row] as GGUF stores it, or as the format's file has it"};
  const Declaration scales{"scales?: T[*]", "for formats that keep them apart from `weight`"};
  const Declaration global_scale{"global_scale?: float32[*]", "for nvfp4: it multiplies every weight"};
  return {
      {.name = "dequant_matmul",
       .summary = "x times the transpose of quantized weights, for one matrix or grouped by expert.",
       .inputs = {"x: F[..., k]",
                  weight,
                  scales,
                  {"zeros?: int32[*]", "the `qzeros` of GPTQ and AWQ"},
                  {"g_idx?: int32[*]", "GPTQ's group for each input"},
                  global_scale,
                  {"bias?: G[*]", "[n]"},
                  {"group_list?: I[experts]",
                   "running totals of the experts' rows. With it, every tensor but x has a first axis of experts"}},
       .outputs = {"y: F[..., n]"},
       .attributes = {{"format: str", "q8_0, q4_0, q5_0, q4_k, q5_k, q6_k, mxfp4, nvfp4, mxfp8, gptq, gptq_v2 or awq"},
                      {"activations: str = exact", "or int8, which rounds x with a scale for each 32 and is faster"}},
       .example = "t=1024 n=4096 k=4096 experts=8 group=128 format=q4_0",
       .dispatch = dispatch_dequant_matmul,
       .reference = dequant_matmul_reference,
       .flops = "2*rows*n*k",
       .reads = "x=rows*k weight=active*each",
       .writes = "y=rows*n",
       .matmul_operand = "x",
       .measure = measure_dequant,
       .generate = make_quantised_weights,
       .randomise = randomise_dequant,
       .harden = harden_dequant},
      {.name = "dequant_rows",
       .summary = "Decodes rows of quantized weights, as an embedding lookup does.",
       .inputs = {weight, {"indices?: I[t]", "the rows; all of them, unless it is given"}, scales, global_scale},
       .outputs = {"y: F[t, k]"},
       .attributes = {{"format: str", "as for dequant_matmul, but not GPTQ or AWQ"},
                      {"out_dtype: dtype = float32", "the type F", "y.dtype()"}},
       .example = "t=1024 n=32768 k=4096 format=q4_0 with=indices",
       .dispatch = dispatch_dequant_rows,
       .reference = dequant_rows_reference,
       .flops = "t*k",
       .reads = "weight=t*row",
       .measure =
           [](const Invocation& call) {
             return Quantities{{"row", call.size("each") / std::max<int64_t>(call.size("n"), 1)}};
           },
       .generate = make_quantised_weights,
       .randomise = randomise_dequant}};
}

}  // namespace kw::ops
