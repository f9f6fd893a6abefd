// All that MLA does to a token before attention, with int8 weights.
#include "ops/library/matmul/fused.h"
#include "ops/library/matmul/matmul.h"
#include "ops/library/rotary.h"

namespace kw::ops {
namespace {

Value static_codes(const Value& x, const Value& scale, const Value& offset) {
  return (x.to(f32) / scale.to(f32) + offset.to(f32)).to(i8, Round::rint, Saturation::on);
}

/// A row of `down` holds the latent key, the rotary key and the compressed query.
void split_latents_kernel(Builder& k, const Parameters& p, int64_t c, int64_t half, int64_t rank, Capacity slots) {
  const TensorRef &down = p["down"], &cache = p["kv_cache"];
  auto page = cache.size(1);
  require_slots(k, p["slot_mapping"], "slot_mapping", cache.size(0) * page, slots);
  for (auto t : k.parallel(down.size(0))) {
    const auto normed = [&](int64_t first, int64_t width, const char* gamma) {
      auto x = down.load({t, first}, {1, width}, Bounds::exact);
      return x * inverse_rms(k, x, p.number("epsilon")) * p[gamma].load({0}, {width}, Bounds::exact);
    };
    auto cq = normed(c + 2 * half, rank, "gamma1") + p["beta1"].load({0}, {rank}, Bounds::exact);
    p["cq"].store({t, 0}, cq.to(cache.dtype()));
    p["codes"].store({t, 0}, static_codes(cq, p["cq_scale"].at({0}), p["cq_offset"].at({0})));
    auto slot = p["slot_mapping"].at({t});
    k.when(slot >= 0, [&] {
      const auto halves = [&](const TensorRef& matrix, int64_t first) {
        return halves_of(matrix.load({t, first}, {1, 2 * half}, Bounds::exact), half);
      };
      cache.store({slot / page, slot % page, 0, 0}, normed(0, c, "gamma2").to(cache.dtype()));
      store_halves(p["rope_cache"], {slot / page, slot % page, 0, 0},
                   halves(down, c).rotated(halves(p["cos"], 0), halves(p["sin"], 0)));
    });
  }
}

void dispatch_mla_preprocess(Invocation& call) {
  const int64_t t = call.size("t"), c = call.size("c"), half = call.size("half"), rank = call.size("rank");
  const int64_t heads = call.size("heads"), plain = call.size("plain");
  for (const char* name : {"gamma1", "gamma2"})
    if (call[name].count() == 0) call.refuse_tensor(name, "of length 1 or more");
  if (half == 0) call.refuse_tensor("cos", "of 2 columns or more");
  const auto project = [&](const Tensor& codes, const std::string& way, DType dtype) {
    const Tensor& scale = call[way + "_scale"];
    Tensor y = call.scratch(dtype, {t, scale.count()});
    multiply(call, {.x = codes,
                    .weight = with_axis(weights_of(call, ("w_" + way).c_str(), {codes.shape()[1], scale.count()}), 0),
                    .y = y,
                    .scale = with_axis(scale, 0),
                    .bias = with_axis(call[way + "_bias"], 0)});
    return y;
  };
  const Tensor x_codes = call.scratch(i8, call["x"].shape()), codes = call.scratch(i8, {t, rank});
  map(
      call, [](const Values& x) { return static_codes(x[0], x[1], x[2]); },
      {call["x"], call["x_scale"], call["x_offset"]}, x_codes);
  const Tensor down = project(x_codes, "down", f32);
  call.launch(split_latents_kernel,
              {reads("down", down), call.in("gamma1"), call.in("beta1"), call.in("gamma2"), call.in("cos"),
               call.in("sin"), call.in("slot_mapping"), call.in("cq_scale"), call.in("cq_offset"), call.out("kv_cache"),
               call.out("rope_cache"), call.out("cq"), writes("codes", codes), call.real("epsilon")},
              c, half, rank, capacity_for_slots(call, t));
  const Tensor up = split_axis(project(codes, "up", call["x"].dtype()), 1, heads, plain + 2 * half);
  rotate_heads(call,
               {reads("x", narrowed(up, 2, plain, 2 * half)), writes("y", call.output("q_rope")), call.in("cos"),
                call.in("sin")},
               {.half = half, .has_angle_for_each_channel = 1});
  launch_matmul(call, permuted(narrowed(up, 2, 0, plain), {1, 0, 2}), call["w_uk"],
                permuted(call.output("q_nope"), {1, 0, 2}));
}

class MlaReference {
 public:
  explicit MlaReference(Reference& r) : r_(r), c_(r.size("c")), half_(r.size("half")), dtype_(r["x"].dtype) {}

  void one_token(int64_t t) const {
    Row x(r_.size("h"));
    for (int64_t i = 0; i < std::ssize(x); ++i) x[i] = r_["x"](t, i);
    const Row down = projected(x, "x", "down");
    Row cq = normed(std::span(down).subspan(c_ + 2 * half_), r_["gamma1"]);
    for (int64_t i = 0; i < std::ssize(cq); ++i) r_.result("cq").set({t, i}, cq[i] = cq[i] + r_["beta1"](i));
    if (const int64_t slot = r_["slot_mapping"].integer(t); slot >= 0) {
      const Row latent = normed(std::span(down).first(c_), r_["gamma2"]);
      for (int64_t i = 0; i < c_; ++i) r_.result("kv_cache").set({slot, i}, latent[i]);
      rotate(std::span(down).subspan(c_), t, r_.result("rope_cache"), slot);
    }
    Row up = projected(cq, "cq", "up");
    for (Bounded& each : up) each = each.rounded(dtype_);
    const int64_t heads = r_.size("heads"), plain = r_.size("plain");
    const Array& w_uk = r_["w_uk"];
    for (int64_t head = 0; head < heads; ++head) {
      const auto query = std::span(up).subspan(head * (plain + 2 * half_));
      rotate(query.subspan(plain), t, r_.result("q_rope"), t * heads + head);
      for (int64_t j = 0; j < c_; ++j)
        r_.result("q_nope").set({t, head, j},
                                dot(query.first(plain), false, [&](int64_t i) { return w_uk(head, i, j); }));
    }
  }

 private:
  using Row = std::vector<Bounded>;

  /// An element next to a tie may have been rounded either way.
  template <typename Weight>
  static Bounded dot(std::span<const Bounded> x, bool is_exact, const Weight& weight) {
    Sum sum, doubts;
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      sum.add(x[i].value * weight(i));
      if (x[i].slack() != 0) doubts.add(x[i].slack() * weight(i));
    }
    return Bounded::within(sum.value(), (is_exact ? 0 : sum.total().slack()) + doubts.reach());
  }

  Row projected(Row x, const std::string& input, const std::string& way) const {
    for (Bounded& each : x)
      each = (each / r_[input + "_scale"](0) + r_[input + "_offset"](0)).through([](double v) {
        return rounded(std::nearbyint(v), i8);
      });
    const Array &scale = r_[way + "_scale"], &bias = r_[way + "_bias"], &stored = r_["w_" + way];
    const Element weight = matrix_in(stored, 0, std::ssize(x), scale.count, stored.shape.size() == 4);
    Row y(scale.count);
    for (int64_t j = 0; j < scale.count; ++j)
      y[j] = (dot(x, true, [&](int64_t i) { return weight(i, j); }) + bias(j)) * scale(j);
    return y;
  }

  Row normed(std::span<const Bounded> x, const Array& gamma) const {
    std::vector<double> values, slacks;
    for (const Bounded& each : x) {
      values.push_back(each.value);
      slacks.push_back(each.slack());
    }
    const Bounded exact = inverse_rms_of(values, r_.settings.real("epsilon"));
    const double share = exact.value / inverse_rms_of(slacks, 0).value;
    const Bounded rstd = Bounded::within(exact.value, exact.slack() + exact.value * share);
    Row y(x.size());
    for (int64_t i = 0; i < std::ssize(x); ++i) y[i] = x[i] * rstd * gamma(i);
    return y;
  }

  void rotate(std::span<const Bounded> x, int64_t t, Result& out, int64_t row) const {
    for (int64_t i = 0; i < 2 * half_; ++i)
      set_turned(out, {row, i}, x[i], r_["cos"](t, i), x[(i + half_) % (2 * half_)],
                 (i < half_ ? -1 : 1) * r_["sin"](t, i));
  }

  Reference& r_;
  int64_t c_;
  int64_t half_;
  DType dtype_;
};

void generate_mla_weights(Generator& g) {
  make_weights(g, "w_down", {g.size("h"), g.size("c+2*half+rank")});
  make_weights(g, "w_up", {g.size("rank"), g.size("heads*plain+2*heads*half")});
}

/// Biases as large as the sums, an input that saturates, and a token that is padding.
void harden_mla_preprocess(const NamedTensors& inputs, const Settings& settings, Random& random) {
  harden_rotary(inputs, settings, random);
  for (const char* name : {"down_bias", "up_bias"})
    change(inputs.at(name), [](int64_t /*position*/, double x) { return 16 * x; });
  plant(inputs.at("x"), {9, -9});
  const Tensor& slots = inputs.at("slot_mapping");
  if (slots.count() > 1) slots.set(slots.count() - 2, -1);
}

}  // namespace

std::vector<Operator> mla_preprocess_operators() {
  const Declaration latent_cache{"kv_cache: F[blocks, page, 1, c]"},
      rope_cache{"rope_cache: F[blocks, page, 1, 2*half]"};
  return {{.name = "mla_preprocess",
           .kernel_types = {"mla_preprocess_0_mix_aic"},
           .summary =
               "MLA's two int8 projections, with their norms, their rotations, the absorbed query and the cache write.",
           .inputs = {"x: F[t, h]",
                      {"w_down: int8[*] or NZ", "[h, c+2*half+rank], or its NZ storage"},
                      {"down_scale: float32[c+2*half+rank]", "", dequantising_scales("1024*h")},
                      {"gamma1: F[rank]", "of the query's norm", uniform(0.5, 1.5)},
                      {"beta1: F[rank]", "", normal(0.25)},
                      {"w_up: int8[*] or NZ", "[rank, heads*(plain+2*half)], or its NZ storage"},
                      {"up_scale: float32[heads*plain+2*heads*half]", "", dequantising_scales("1024*rank")},
                      {"gamma2: F[c]", "of the latent key's norm", uniform(0.5, 1.5)},
                      {"cos: F[t, 2*half]", "channel i is paired with half + i", angles(std::cos, std::cos)},
                      {"sin: F[t, 2*half]", "", angles(std::sin, std::sin)},
                      {"w_uk: F[heads, plain, c]", "", weights("plain")},
                      latent_cache,
                      rope_cache,
                      {"slot_mapping: J[t]", "distinct rows; a negative one writes nothing", distinct("blocks*page")},
                      {"x_scale: F[1]", "the codes are x / x_scale + x_offset", uniform(0.03, 0.04)},
                      {"x_offset: int8[1]", "", away_from_zero(2, 6)},
                      {"down_bias: int32[c+2*half+rank]", "added before the scale", integers(-1000, 1000)},
                      {"cq_scale: F[1]", "the same for cq", uniform(0.03, 0.04)},
                      {"cq_offset: int8[1]", "", away_from_zero(2, 6)},
                      {"up_bias: int32[heads*plain+2*heads*half]", "", integers(-1000, 1000)}},
           .outputs = {{"q_nope: F[t, heads, c]", "each head's plain channels times w_uk"},
                       latent_cache,
                       "q_rope: F[t, heads, 2*half]",
                       rope_cache,
                       {"cq: F[t, rank]", "the normalised compressed query"}},
           .attributes = {{"epsilon: float = 1e-6", "added to the mean squares"}},
           .example = "t=32 h=7168 rank=1536 c=512 half=32 heads=128 plain=128 blocks=16 page=128 weight_layout=NZ",
           .ascend_slots = "x w_down down_scale gamma1 beta1 w_up up_scale gamma2 cos sin w_uk kv_cache rope_cache "
                           "slot_mapping x_scale x_offset down_bias cq_scale cq_offset up_bias ctkv_scale q_nope_scale",
           .dispatch = dispatch_mla_preprocess,
           .reference =
               [](Reference& r) {
                 const MlaReference reference(r);
                 parallel_for(r.size("t"), [&](int64_t t) { reference.one_token(t); });
               },
           .flops = "2*t*h*#down_scale+2*t*rank*#up_scale+2*t*#w_uk",
           .reads = "kv_cache=0 rope_cache=0",
           .writes = "kv_cache=t*c rope_cache=2*t*half",
           .matmul_operand = "w_down",
           .generate = generate_mla_weights,
           .harden = harden_mla_preprocess}};
}

}  // namespace kw::ops
