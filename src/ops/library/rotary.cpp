// Rotary embeddings, and the forms that are fused with a norm or a cache write.
#include "ops/library/rotary.h"

namespace kw::ops {
namespace {

constexpr int64_t kHeads = 16;

Pairs neighbours_of(const Value& x, int64_t half) {
  const int64_t rows = x.shape()[0];
  auto pairs = x.to(f32).reshape({rows, half, 2});
  const auto channel = [&](int which) {
    return pairs.slice({0, 0, which}, {pairs.dim(0), half, 1}).reshape({rows, half});
  };
  return {channel(0), channel(1)};
}

Pairs pairs_of(const Value& x, int64_t half, bool is_neox) { return (is_neox ? halves_of : neighbours_of)(x, half); }

void store_pairs(const TensorRef& y, const Indices& at, const Pairs& pairs, bool is_neox) {
  if (is_neox) return store_halves(y, at, pairs);
  const int64_t rows = pairs.a.shape()[0], half = pairs.a.shape()[1];
  auto joined = concatenate({pairs.a.reshape({rows, half, 1}), pairs.b.reshape({rows, half, 1})}, 2);
  y.store(at, joined.reshape({rows, 2 * half}).to(y.dtype()));
}

/// A row of a table holds its cosines and then its sines.
Pairs rotated_by_table(const Pairs& x, const TensorRef& table, const Value& position) {
  const int64_t half = x.a.shape()[1];
  const auto [cos, sin] = halves_of(table.load({position, 0}, {1, 2 * half}, Bounds::exact), half);
  return x.rotated({cos, cos}, {sin, sin});
}

/// `cos` and `sin` are [batch, 1, position, channel].
Pairs interleaved(const Value& x, const Parameters& p, const Value& b, const Value& s) {
  const int64_t half = x.shape()[1] / 2;
  const auto row = [&](const char* name) {
    return halves_of(p[name].load({b, 0, s, 0}, {1, 2 * half}, Bounds::exact), half);
  };
  return neighbours_of(x, half).rotated(row("cos"), row("sin"));
}

void interleave_rope_kernel(Builder& k, const Parameters& p, int64_t d) {
  const TensorRef& x = p["x"];  // [batch, position, head, channel]
  for (auto b : k.parallel(x.size(0)))
    for (auto s : k.parallel(x.size(1)))
      for (auto head : k.range(0, x.size(2), kHeads))
        store_halves(p["y"], {b, s, head, 0},
                     interleaved(x.load({b, s, head, 0}, {upto(kHeads, x.size(2) - head), d}, Bounds::exact), p, b, s));
}

void rope_kernel(Builder& k, const Parameters& p, int64_t r, bool is_neox) {
  require_between(k, p["positions"], "positions", 0, p["table"].size(0));
  for (auto t : k.parallel(p["q"].size(0))) {
    for (const TensorRef& x : {p["q"], p["k"]}) {
      for (auto head : k.range(0, x.size(1), kHeads)) {
        auto tile = x.load({t, head, 0}, {upto(kHeads, x.size(1) - head), r}, Bounds::exact);
        store_pairs(x, {t, head, 0},
                    rotated_by_table(pairs_of(tile, r / 2, is_neox), p["table"], p["positions"].at({t})), is_neox);
      }
    }
  }
}

void rotate_heads_kernel(Builder& k, const Parameters& p, Rotation rotation) {
  const TensorRef& x = p[p.has("x") ? "x" : "y"];
  const int64_t half = rotation.half;
  const bool is_neox = rotation.is_neox != 0;
  if (p.has("positions")) require_between(k, p["positions"], "positions", 0, p["cos"].size(0));
  for (auto t : k.parallel(x.size(0))) {
    const auto of_token = [&](const TensorRef& all) {
      const Indices at{p.has("positions") ? p["positions"].at({t}) : t, 0};
      if (rotation.has_angle_for_each_channel != 0)
        return pairs_of(all.load(at, {1, 2 * half}, Bounds::exact), half, is_neox);
      auto row = all.load(at, {1, half}, Bounds::exact).to(f32);
      return Pairs{row, row};
    };
    for (auto head : k.range(0, x.size(1), kHeads)) {
      auto tile = x.load({t, head, 0}, {upto(kHeads, x.size(1) - head), 2 * half}, Bounds::exact);
      store_pairs(p["y"], {t, head, 0}, pairs_of(tile, half, is_neox).rotated(of_token(p["cos"]), of_token(p["sin"])),
                  is_neox);
    }
  }
}

void split_qkv_kernel(Builder& k, const Parameters& p, int64_t d, int64_t r) {
  const TensorRef& qkv = p["qkv"];  // [token, head, channel], as the outputs are
  require_between(k, p["positions"], "positions", 0, p["table"].size(0));
  for (auto t : k.parallel(qkv.size(0))) {
    auto first = k.constant(0);
    for (const std::string name : {"q", "k", "v"}) {
      const TensorRef& y = p[name];
      for (auto head : k.range(0, y.size(1), kHeads)) {
        auto x = qkv.load({t, first + head, 0}, {upto(kHeads, y.size(1) - head), d}, Bounds::exact);
        if (name == "v") {
          y.store({t, head, 0}, x);
          continue;
        }
        const auto vector = [&](const char* suffix) { return p[name + suffix].load({0}, {d}, Bounds::exact).to(f32); };
        auto normed = x.to(f32) * inverse_rms(k, x.to(f32), p.number("eps")) * vector("_weight");
        auto h = (p.has(name + "_bias") ? normed + vector("_bias") : normed).to(x.dtype());
        store_halves(y, {t, head, 0}, rotated_by_table(halves_of(h, r / 2), p["table"], p["positions"].at({t})));
        if (r < d) y.store({t, head, r}, h.slice({0, r}, {h.dim(0), d - r}));
      }
      first += y.size(1);
    }
  }
}

void kv_cache_kernel(Builder& k, const Parameters& p, int64_t c, int64_t r, Capacity slots) {
  const TensorRef &kv = p["kv"], &k_cache = p["k_cache"];
  auto page = k_cache.size(1);
  require_slots(k, p["index"], "index", k_cache.size(0) * page, slots);
  for (auto b : k.parallel(kv.size(0))) {
    for (auto s : k.parallel(kv.size(2))) {
      auto latent = kv.load({b, 0, s, 0}, {1, c}, Bounds::exact).to(f32);
      auto normed = (latent * inverse_rms(k, latent, p.number("epsilon")) * p["gamma"].load({0}, {c}, Bounds::exact))
                        .to(kv.dtype());
      const Pairs turned = interleaved(kv.load({b, 0, s, c}, {1, r}, Bounds::exact), p, b, s);
      auto slot = p["index"].at({b * kv.size(2) + s});
      k.when(slot >= 0, [&] {
        store_halves(k_cache, {slot / page, slot % page, 0, 0}, turned);
        p["ckv_cache"].store({slot / page, slot % page, 0, 0}, normed);
      });
      if (!p.has("c_kv")) continue;
      store_halves(p["k_rope"], {b, 0, s, 0}, turned);
      p["c_kv"].store({b, 0, s, 0}, normed);
    }
  }
}

/// `half` is the signatures' name for it.
int64_t rotary_size(const Invocation& call, int64_t head_size) {
  const int64_t r = 2 * call.size("half");
  if (r == 0 || r > head_size)
    call.refuse("{} channels are rotated, but there must be from 2 to the head's {}", r, head_size);
  return r;
}

void dispatch_interleave_rope(Invocation& call) {
  const int64_t s = call.size("s"), d = rotary_size(call, 2 * call.size("half"));
  if (call.size("angles") != 1 && call.size("angles") != s)
    call.refuse_tensor("cos", fmt::format("of size 1 or {} on axis 2", s));
  const auto angles = [&](const char* name) {
    return reads(name, broadcast_view(call[name], {call.size("b"), 1, s, d}));
  };
  call.launch(interleave_rope_kernel,
              {reads("x", permuted(call["x"], {0, 2, 1, 3})), angles("cos"), angles("sin"),
               writes("y", permuted(call.output("y"), {0, 2, 1, 3}))},
              d);
}

void dispatch_rope(Invocation& call) {
  const int64_t r = rotary_size(call, call.size("d"));
  if (call.settings.given("rope_dim") && call.settings.integer("rope_dim") != r)
    call.refuse("`rope_dim` is {}, but `table` has {} columns", call.settings.integer("rope_dim"), r);
  call.launch(rope_kernel, call.declared(), r, call.settings.flag("is_neox_style"));
}

void dispatch_single_rope(Invocation& call) {
  const bool has_table = call.has("table");
  if (call.has("positions") != has_table || call.has("cos") == has_table || call.has("sin") == has_table)
    call.refuse("give either `cos` and `sin`, or `table` and `positions`");
  const int64_t half = rotary_size(call, call.size("d")) / 2;
  rotate_heads(call,
               {updates("y", call.output("x")), call.in("positions"),
                reads("cos", has_table ? narrowed(call["table"], 1, 0, half) : call["cos"]),
                reads("sin", has_table ? narrowed(call["table"], 1, half, half) : call["sin"])},
               {half, call.settings.flag("is_neox_style") ? 1 : 0});
}

bool rotates_halves(const Settings& settings) {
  return settings.choice("rotary_mode", {"half", "interleave"}) == "half";
}

void dispatch_apply_rotary(Invocation& call) {
  const int64_t r = rotary_size(call, 2 * call.size("half"));
  const auto rows = [&](const char* name) { return reads(name, call.reshape(call[name], {call.size("t"), r})); };
  const Passed cos = rows("cos"), sin = rows("sin");
  for (const Passed& x : {call.out("q"), call.out("k")})
    rotate_heads(call, {{"y", x.value, x.use}, cos, sin}, {r / 2, rotates_halves(call.settings) ? 1 : 0, 1});
}

void dispatch_split_qkv(Invocation& call) {
  const int64_t d = call.size("d"), r = rotary_size(call, d);
  const auto by_head = [&](const Tensor& x) { return split_axis(x, 1, x.shape()[1] / d, d); };
  const auto output = [&](const char* name) { return writes(name, by_head(call.output(name))); };
  call.launch(split_qkv_kernel,
              {reads("qkv", by_head(call["qkv"])), call.in("q_weight"), call.in("k_weight"), call.in("table"),
               call.in("positions"), call.in("q_bias"), call.in("k_bias"), output("q"), output("k"), output("v"),
               call.real("eps")},
              d, r);
}

void dispatch_kv_cache(Invocation& call) {
  call.settings.choice("cache_mode", {"PA", "PA_BNSD"});
  if (call.size("c") == 0) call.refuse_tensor("gamma", "of length 1 or more");
  call.launch(kv_cache_kernel, call.declared({call.real("epsilon")}, call.settings.flag("is_output_kv")),
              call.size("c"), rotary_size(call, 2 * call.size("half")),
              capacity_for_slots(call, call["index"].count()));
}

void interleave_reference(Reference& r, const Array& x, const Shape& at, int64_t offset, Result& y, int64_t row) {
  const int64_t half = r.size("half");
  const auto element = [&](const Array& array, int64_t channel) {
    return array.broadcast({at[0], at[1], at[2], channel});
  };
  for (int64_t i = 0; i < half; ++i) {
    const double a = element(x, offset + 2 * i), b = element(x, offset + 2 * i + 1);
    set_turned(y, {row, i}, a, element(r["cos"], i), -b, element(r["sin"], i));
    set_turned(y, {row, half + i}, b, element(r["cos"], half + i), a, element(r["sin"], half + i));
  }
}

void interleave_rope_reference(Reference& r) {
  const Shape rows{r.size("b"), r.size("heads"), r.size("s")};
  parallel_for(element_count(rows),
               [&](int64_t row) { interleave_reference(r, r["x"], index_at(rows, row), 0, r.result("y"), row); });
}

void rope_reference(Reference& r) {
  const int64_t half = r.size("half");
  const bool is_neox = r.settings.flag("is_neox_style");
  for (const char* name : {"q", "k", "x"}) {
    if (!r.has(name)) continue;
    const Array& x = r[name];
    parallel_for_each_index({x.shape[0], x.shape[1], half}, [&](const Shape& at) {
      const int64_t t = at[0], head = at[1], i = at[2];
      const int64_t first = is_neox ? i : 2 * i, second = is_neox ? half + i : 2 * i + 1;
      const double cos = r.has("cos") ? r["cos"](t, i) : r["table"](r["positions"].integer(t), i);
      const double sin = r.has("sin") ? r["sin"](t, i) : r["table"](r["positions"].integer(t), half + i);
      set_turned(r.result(name), {t, head, first}, x(t, head, first), cos, -x(t, head, second), sin);
      set_turned(r.result(name), {t, head, second}, x(t, head, second), cos, x(t, head, first), sin);
    });
  }
}

void apply_rotary_reference(Reference& r) {
  const int64_t half = r.size("half");
  const bool by_halves = rotates_halves(r.settings);
  for (const char* name : {"q", "k"}) {
    const Array& x = r[name];
    parallel_for_each_index({r.size("t"), x.shape.end()[-2], 2 * half}, [&](const Shape& at) {
      const int64_t t = at[0], i = at[2], partner = by_halves ? (i + half) % (2 * half) : i ^ 1;
      set_turned(r.result(name), at, x(t, at[1], i), r["cos"](t, i), (i < partner ? -1 : 1) * x(t, at[1], partner),
                 r["sin"](t, i));
    });
  }
}

std::span<const double> channels_of(const Array& x, int64_t row, int64_t first, int64_t count) {
  return std::span(x.values).subspan(row * x.shape.back() + first, count);
}

void split_qkv_reference(Reference& r) {
  const Array& qkv = r["qkv"];
  const int64_t d = r.size("d"), half = r.size("half");
  int64_t offset = 0;
  for (const std::string name : {"q", "k"}) {
    Result& y = r.result(name);
    parallel_for_each_index({y.shape[0], y.shape[1] / d}, [&](const Shape& at) {
      const int64_t t = at[0], first = at[1] * d, position = r["positions"].integer(t);
      const Bounded rstd = inverse_rms_of(channels_of(qkv, t, offset + first, d), r.settings.real("eps"));
      std::vector<Bounded> h(d);
      for (int64_t i = 0; i < d; ++i) {
        const Bounded wide = normalised(qkv(t, offset + first + i), rstd, r[name + "_weight"](i),
                                        r.optional(name + "_bias", i), y.dtype);
        const Bounded narrow = wide.perhaps_rounded(y.dtype);
        h[i] = {rounded(wide.value, y.dtype), narrow.low, narrow.high};
        y.set({t, first + i}, h[i]);
      }
      for (int64_t i = 0; i < half; ++i) {
        const double cos = r["table"](position, i), sin = r["table"](position, half + i);
        set_turned(y, {t, first + i}, h[i], cos, h[half + i], -sin);
        set_turned(y, {t, first + half + i}, h[half + i], cos, h[i], sin);
      }
    });
    offset += y.shape[1];
  }
  for_each_index(r.result("v").shape,
                 [&](const Shape& at) { r.result("v").set_exactly(at, qkv(at[0], offset + at[1])); });
}

void kv_cache_reference(Reference& r) {
  const int64_t c = r.size("c"), s = r.size("s");
  for (int64_t t = 0; t < r.size("b*s"); ++t) {
    const Bounded rstd = inverse_rms_of(channels_of(r["kv"], t, 0, c), r.settings.real("epsilon"));
    const auto write = [&](const char* rotary, const char* latent, int64_t row) {
      interleave_reference(r, r["kv"], {t / s, 0, t % s}, c, r.result(rotary), row);
      for (int64_t i = 0; i < c; ++i)
        r.result(latent).set({row, i}, normalised(r["kv"](t, i), rstd, r["gamma"](i), {}, r["kv"].dtype));
    };
    if (r["index"](t) >= 0) write("k_cache", "ckv_cache", r["index"].integer(t));
    if (r.makes("c_kv")) write("k_rope", "c_kv", t);
  }
}

/// A rational point of the circle.
std::pair<double, double> cosine_and_sine(Random& random) {
  const double t = random.real(-1, 1);
  return {either_sign((1 - t * t) / (1 + t * t), random), 2 * t / (1 + t * t)};
}

void harden_rotary_norm(const NamedTensors& inputs, const Settings& settings, Random& random) {
  harden_norm(inputs, settings, random);
  harden_rotary(inputs, settings, random);
  if (inputs.contains("index") && inputs.at("index").count() > 1)
    inputs.at("index").set(inputs.at("index").count() - 2, -1);  // one token is padding
}

}  // namespace

Pairs halves_of(const Value& x, int64_t half) {
  return {x.slice({0, 0}, {x.dim(0), half}).to(f32), x.slice({0, half}, {x.dim(0), half}).to(f32)};
}

void store_halves(const TensorRef& y, Indices at, const Pairs& pairs) {
  y.store(at, pairs.a.to(y.dtype()));
  at.back() = pairs.a.shape()[1];
  y.store(at, pairs.b.to(y.dtype()));
}

void set_turned(Result& out, const Shape& at, const Bounded& x, double cos, const Bounded& y, double sin) {
  out.set(at, (x * cos).perhaps_rounded(out.dtype) + (y * sin).perhaps_rounded(out.dtype));
}

Fill angles(double (*first)(double), double (*second)(double)) {
  return [=](const Tensor& tensor, Generator& /*g*/) {
    const int64_t half = std::max<int64_t>(tensor.shape().back() / 2, 1);
    for (int64_t i = 0; i < tensor.count(); ++i) {
      const int64_t row = i / (2 * half);
      const double angle =
          static_cast<double>(row) * std::pow(1e4, -static_cast<double>(i % half) / static_cast<double>(half));
      tensor.set(i, (i % (2 * half) < half ? first : second)(angle));
    }
  };
}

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

void rotate_heads(Invocation& call, std::vector<Passed> arguments, Rotation rotation) {
  call.launch(rotate_heads_kernel, std::move(arguments), rotation);
}

std::vector<Operator> rotary_operators() {
  const Declaration table{"table: F[rows, 2*half]", "for each position, its cosines and then its sines",
                          angles(std::cos, std::sin)};
  const Declaration positions{"positions: I[t]", "rows of the table", indices("rows")};
  const Attribute is_neox_style{"is_neox_style: bool = true",
                                "pair channel i with half + i, rather than 2i with 2i + 1"};
  const Fill cosines = angles(std::cos, std::cos), sines = angles(std::sin, std::sin);
  return {
      {.name = "interleave_rope",
       .kernel_types = {"InterleaveRope"},
       .summary = "Rotates channels 2i and 2i + 1, and writes them to i and half + i.",
       .inputs = {"x: F[b, heads, s, 2*half]",
                  {"cos: F[b, 1, angles, 2*half]", "by output channel; angles is s or 1", cosines},
                  {"sin: F[b, 1, angles, 2*half]", "", sines}},
       .outputs = {"y: F[b, heads, s, 2*half]"},
       .example = "b=1024 heads=128 s=1 angles=1 half=32",
       .dispatch = dispatch_interleave_rope,
       .reference = interleave_rope_reference,
       .flops = "3*count",
       .harden = harden_rotary},
      {.name = "rope",
       .kernel_types = {"_triton_rope", "_triton_rope_1"},
       .summary = "Rotates the first 2*half channels of each head of q and k, in place.",
       .inputs = {"q: F[t, heads, d]", "k: F[t, kv_heads, d]", table, positions},
       .outputs = {"q: F[t, heads, d]", "k: F[t, kv_heads, d]"},
       .attributes = {is_neox_style, {"rope_dim?: int", "if given, it must be 2*half"}},
       .example = "t=1024 heads=128 kv_heads=1 d=64 half=32 rows=2048",
       .dispatch = dispatch_rope,
       .reference = rope_reference,
       .flops = "6*t*half*heads+6*t*half*kv_heads",
       .reads = "q=2*t*heads*half k=2*t*kv_heads*half table=2*t*half",
       .writes = "q=2*t*heads*half k=2*t*kv_heads*half",
       .harden = harden_rotary},
      {.name = "single_rope",
       .kernel_types = {"_triton_rope_siso"},
       .summary = "rope of one tensor, in place, with either cos and sin or a table and positions.",
       .inputs = {"x: F[t, heads, d]",
                  {"cos?: F[t, half]", "", cosines},
                  {"sin?: F[t, half]", "", sines},
                  {"table?: F[rows, 2*half]", table.meaning.c_str(), table.fill},
                  {"positions?: I[t]", positions.meaning.c_str(), positions.fill}},
       .outputs = {"x: F[t, heads, d]"},
       .attributes = {is_neox_style},
       .example = "t=1024 heads=64 d=128 half=32 rows=2048 with=cos,sin",
       .dispatch = dispatch_single_rope,
       .reference = rope_reference,
       .flops = "6*t*half*heads",
       .reads = "x=2*t*heads*half table=2*t*half",
       .writes = "x=2*t*heads*half",
       .harden = harden_rotary},
      {.name = "apply_rotary_pos_emb",
       .kernel_types = {"ApplyRotaryPosEmb"},
       .summary = "Rotates q and k in place, with a cosine and a sine for each channel of each token.",
       .inputs = {"q: F[..., heads, 2*half]",
                  "k: F[..., kv_heads, 2*half]",
                  {"cos: F[..., 1, 2*half]", "", cosines},
                  {"sin: F[..., 1, 2*half]", "", sines}},
       .outputs = {"q: F[..., heads, 2*half]", "k: F[..., kv_heads, 2*half]"},
       .attributes = {{"rotary_mode: str = half", "half pairs channel i with half + i, and interleave 2i with 2i + 1"}},
       .example = "t=1x1024 heads=64 kv_heads=8 half=64",
       .dispatch = dispatch_apply_rotary,
       .reference = apply_rotary_reference,
       .flops = "3*#q+3*#k",
       .harden = harden_rotary},
      {.name = "split_qkv_rms_norm_rope",
       .kernel_types = {"split_qkv_rmsnorm_rope_kernel", "split_qkv_rmsnorm_rope_kernel_0"},
       .summary =
           "Splits each row into q, k and v. Each head of q and k is normalised, rounded, and rotated as by rope.",
       .inputs = {"qkv: F[t, num_heads*d+2*num_kv_heads*d]",
                  {"q_weight: F[d]", "", uniform(0.5, 1.5)},
                  {"k_weight: F[d]", "", uniform(0.5, 1.5)},
                  table,
                  positions,
                  "q_bias?: F[d]",
                  "k_bias?: F[d]"},
       .outputs = {"q: F[t, num_heads*d]", "k: F[t, num_kv_heads*d]", "v: F[t, num_kv_heads*d]"},
       .attributes = {{"num_heads: size", "of q"},
                      {"num_kv_heads: size", "of k, and of v"},
                      {"eps: float", "added to the mean square"}},
       .example = "t=1024 d=128 half=64 rows=2048 num_heads=64 num_kv_heads=8 eps=1e-6",
       .ascend_slots = "qkv q_weight",
       .cpp_parameters =
           "qkv q_weight k_weight table positions num_heads num_kv_heads eps q k v SplitQkvAttributes{q_bias k_bias}",
       .dispatch = dispatch_split_qkv,
       .reference = split_qkv_reference,
       .flops = "7*t*d*num_heads+7*t*d*num_kv_heads",
       .reads = "table=2*t*half",
       .harden = harden_rotary_norm},
      {.name = "kv_rms_norm_rope_cache",
       .kernel_types = {"KvRmsNormRopeCache"},
       .summary = "MLA's cache write: the RMS norm of the latent channels, and interleave_rope of the rest.",
       .inputs = {"kv: F[b, 1, s, c+2*half]",
                  {"gamma: F[c]", "", uniform(0.5, 1.5)},
                  {"cos: F[b, 1, s, 2*half]", "", cosines},
                  {"sin: F[b, 1, s, 2*half]", "", sines},
                  {"index: I[b*s]", "distinct rows of the caches; a negative one writes nothing",
                   distinct("blocks*page")},
                  "k_cache: F[blocks, page, 1, 2*half]",
                  "ckv_cache: F[blocks, page, 1, c]"},
       .outputs = {"k_cache: F[blocks, page, 1, 2*half]",
                   "ckv_cache: F[blocks, page, 1, c]",
                   {"k_rope?: F[b, 1, s, 2*half]", "with is_output_kv"},
                   {"c_kv?: F[b, 1, s, c]", "with is_output_kv"}},
       .attributes = {{"epsilon: float = 1e-5", "added to the mean square"},
                      {"cache_mode: str = PA_BNSD", "or PA, which is the same"},
                      {"is_output_kv: bool = false", "also give the new rows", "attributes.k_rope || attributes.c_kv"}},
       .example = "b=1024 s=1 c=512 half=32 blocks=16 page=128 is_output_kv=true",
       .ascend_slots = "kv gamma cos sin index k_cache ckv_cache k_rope_scale c_kv_scale k_rope_offset c_kv_offset v",
       .cpp_parameters = "kv gamma cos sin index k_cache ckv_cache KvCacheAttributes{epsilon k_rope c_kv}",
       .dispatch = dispatch_kv_cache,
       .reference = kv_cache_reference,
       .flops = "4*b*s*c+6*b*s*half",
       .reads = "k_cache=0 ckv_cache=0",
       .writes = "k_cache=2*b*s*half ckv_cache=b*s*c",
       .harden = harden_rotary_norm},
  };
}

}  // namespace kw::ops
