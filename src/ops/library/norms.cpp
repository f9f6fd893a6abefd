// RMS norm with its fused forms, the int8 quantisers, and SwiGLU.
#include "ops/library/library.h"

namespace kw::ops {
namespace {

/// The scale and the offset hold one number, or one for each channel.
Value statically_quantised(const Parameters& p, const Rows& rows, const Value& y) {
  const auto factor = [&](const char* name) { return p.has("x2") ? rows.load_row(p[name]) : p[name].at({0}).to(f32); };
  auto scaled = p.has("divisor") ? y / factor("divisor") : y * factor("scale");
  return (p.has("offset") ? scaled + factor("offset") : scaled).to(i8, Round::rint, Saturation::on);
}

void norm_kernel(Builder& k, const Parameters& p, Capacity capacity) {
  const TensorRef& input = p[p.has("x2") ? "x1" : "x"];
  for_each_rows(k, input.size(0), input.size(1), capacity, [&](const Rows& rows) {
    auto x = rows.load(input);
    if (p.has("x2")) {
      // Normalising the rounded sum agrees with an add and then a norm.
      x = (x + rows.load(p["x2"])).to(input.dtype()).to(f32);
      rows.store(p[p.has("x") ? "x" : "x2"], x);
    }
    auto rstd = inverse_rms(k, x, p.number("epsilon"));
    auto y = x * rstd * rows.load_row(p["gamma"]);
    if (p.has("beta")) y = y + rows.load_row(p["beta"]);
    if (p.has("scale") || p.has("divisor")) return rows.store(p["y"], statically_quantised(p, rows, y));
    if (!p.has("y1")) {
      rows.store(p[p.has("y") ? "y" : "x1"], y);
      return rows.store(p["rstd"], rstd);
    }
    rows.store_quantised(p["y1"], p["scale1"], p.has("smooth1") ? y * rows.load_row(p["smooth1"]) : y);
    if (p.has("y2")) rows.store_quantised(p["y2"], p["scale2"], y * rows.load_row(p["smooth2"]));
  });
}

void dynamic_quant_kernel(Builder& k, const Parameters& p, Capacity capacity) {
  for_each_rows(k, p["x"].size(0), p["x"].size(1), capacity, [&](const Rows& rows) {
    auto x = rows.load(p["x"]);
    rows.store_quantised(p["y"], p["scale"], p.has("smooth") ? x * rows.load_row(p["smooth"]) : x);
  });
}

bool divides_by_scale(const Settings& settings) { return settings.knows("div_mode") && settings.flag("div_mode"); }

void dispatch_norm(Invocation& call) {
  if (call.has("smooth2") && !call.has("smooth1")) call.refuse("`smooth2` needs `smooth1`");
  std::vector<Passed> arguments = call.declared({call.real("epsilon")}, call.has("smooth2"));
  for (Passed& passed : arguments)
    if (passed.name == std::string_view("scale") && divides_by_scale(call.settings)) passed.name = "divisor";
  call.launch(norm_kernel, std::move(arguments), capacity_for(call.size("d")));
}

template <Round Mode, bool ScalesTwice>
Value quantise(const Values& x) {
  auto scaled = x[0].to(f32) * x[1].to(f32);
  if (ScalesTwice) scaled = scaled * x[1].to(f32);
  return (x.size() > 2 ? scaled + x[2].to(f32) : scaled).to(i8, Mode, Saturation::on);
}

std::string_view round_mode(const Settings& settings) {
  return settings.choice("round_mode", {"round", "floor", "ceil", "trunc"});
}

template <bool ScalesTwice>
Map quantiser(std::string_view mode) {
  if (mode == "round") return quantise<Round::rint, ScalesTwice>;
  if (mode == "floor") return quantise<Round::floor, ScalesTwice>;
  return mode == "ceil" ? quantise<Round::ceil, ScalesTwice> : quantise<Round::trunc, ScalesTwice>;
}

void dispatch_ascend_quant(Invocation& call) {
  const Tensor& x = call["x"];
  const int axis = call.axis("axis", rank_of(x));
  if (call.settings.dtype("dst_type") != i8) call.refuse("`dst_type` must be int8; block_quant makes 8-bit floats");
  if (call.size("d") != 1 && call.size("d") != x.shape()[axis])
    call.refuse_tensor("scale", fmt::format("of length 1 or {}, as axis {} of `x` is", x.shape()[axis], axis));
  Shape along(rank_of(x) - axis, 1);
  along[0] = call.size("d");
  std::vector<Tensor> inputs{x, call.reshape(call["scale"], along)};
  if (call.has("offset")) inputs.push_back(call.reshape(call["offset"], along));
  map(call, (call.settings.flag("sqrt_mode") ? quantiser<true> : quantiser<false>)(round_mode(call.settings)), inputs,
      call.output("y", x.shape()));
}

void dispatch_swiglu(Invocation& call) {
  const Tensor& x = call["x"];
  const int axis = call.axis("dim", rank_of(x));
  const int64_t half = x.shape()[axis] / 2;
  if (x.shape()[axis] % 2 != 0) call.refuse_tensor("x", fmt::format("of an even size on axis {}", axis));
  const Tensor gate = narrowed(x, axis, 0, half);
  map(
      call, [](const Values& halves) { return silu(halves[0].to(f32)) * halves[1].to(f32); },
      {gate, narrowed(x, axis, half, half)}, call.output("y", gate.shape()));
}

void norm_reference(Reference& r) {
  const int64_t d = r.size("d");
  const Array& input = r[r.has("x2") ? "x1" : "x"];
  const bool divides = divides_by_scale(r.settings);
  // What is quantised stays in float32.
  const DType narrow = r.makes("y1") || r.has("scale") ? f32 : input.dtype;
  parallel_for(r.size("t"), [&](int64_t t) {
    std::vector<double> x(d);
    std::vector<Bounded> y(d);
    for (int64_t i = 0; i < d; ++i) {
      x[i] = rounded(input(t, i) + r.value_or(0, "x2", t, i), input.dtype);
      if (r.has("x2")) r.result(r.makes("x") ? "x" : "x2").set_exactly({t, i}, x[i]);
    }
    const Bounded rstd = inverse_rms_of(x, r.settings.real("epsilon"));
    if (r.makes("rstd")) r.result("rstd").set({t}, rstd);
    for (int64_t i = 0; i < d; ++i) {
      y[i] = normalised(x[i], rstd, r["gamma"](i), r.optional("beta", i), narrow);
      if (r.has("scale")) {
        const int64_t channel = r.has("x2") ? i : 0;
        const Bounded scaled = divides ? y[i] / r["scale"](channel) : y[i] * r["scale"](channel);
        y[i] = (scaled + r.value_or(0, "offset", channel)).through([](double v) {
          return rounded(std::nearbyint(v), i8);
        });
      }
      if (!r.makes("y1")) r.result(r.makes("y") ? "y" : "x1").set({t, i}, y[i]);
    }
    for (const std::string which : {"1", "2"}) {
      if (!r.makes("y" + which)) continue;
      std::vector<Bounded> smoothed = y;
      for (int64_t i = 0; i < d; ++i) smoothed[i] = y[i] * r.value_or(1, "smooth" + which, i);
      QuantisedRow(smoothed).store(r.result("y" + which), r.result("scale" + which), t);
    }
  });
}

void dynamic_quant_reference(Reference& r) {
  parallel_for(r.size("t"), [&](int64_t t) {
    std::vector<Bounded> row(r.size("d"));
    for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = Bounded(r["x"](t, i)) * r.value_or(1, "smooth", i);
    QuantisedRow(row).store(r.result("y"), r.result("scale"), t);
  });
}

void ascend_quant_reference(Reference& r) {
  const Array& x = r["x"];
  const std::string_view mode = round_mode(r.settings);
  const auto code = [&](double v) {
    return rounded(mode == "round"   ? std::nearbyint(v)
                   : mode == "floor" ? std::floor(v)
                   : mode == "ceil"  ? std::ceil(v)
                                     : v,
                   i8);
  };
  const int64_t axis = plain_axis(r.settings.integer("axis"), x.shape);
  const bool scales_twice = r.settings.flag("sqrt_mode");
  parallel_for_each_index(x.shape, [&](const Shape& at) {
    const int64_t channel = r.size("d") == 1 ? 0 : at[axis];
    const Bounded scale = r["scale"](channel), scaled = x.broadcast(at) * (scales_twice ? scale * scale : scale);
    r.result("y").set(at, (scaled + r.value_or(0, "offset", channel)).through(code));
  });
}

void swiglu_reference(Reference& r) {
  const Array& x = r["x"];
  Result& y = r.result("y");
  const int64_t axis = plain_axis(r.settings.integer("dim"), x.shape);
  parallel_for_each_index(y.shape, [&](const Shape& at) {
    Shape other = at;
    other[axis] += y.shape[axis];
    y.set(at, silu_of(x.broadcast(at)).perhaps_rounded(x.dtype) * x.broadcast(other));
  });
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

void fill_norm_scales(const Tensor& scales, Generator& g) {
  (divides_by_scale(g.settings) ? uniform(0.02, 0.05) : uniform(20, 50))(scales, g);
}

/// One kernel and one reference serve them all, and go by the tensors that are there.
Operator form_of_rms_norm(Operator op) {
  op.attributes.insert(op.attributes.begin(), {"epsilon: float = 1e-6", "added to the mean square"});
  op.dispatch = dispatch_norm;
  op.reference = norm_reference;
  op.harden = harden_norm;
  return op;
}

}  // namespace

std::vector<Operator> norm_operators() {
  const Declaration gamma{"gamma: F[d]", "", uniform(0.5, 1.5)};
  const Declaration rstd{"rstd: float32[..., 1]", "1 / sqrt(mean(x^2) + epsilon)"};
  const Declaration sum{"x: F[..., d]", "x1 + x2, which is rounded before it is normalised"};
  return {
      form_of_rms_norm({.name = "rms_norm",
                        .kernel_types = {"RmsNorm"},
                        .summary = "x * rstd * gamma, over the last axis.",
                        .inputs = {"x: F[..., d]", gamma},
                        .outputs = {"y: F[..., d]", rstd},
                        .example = "t=1024 d=7168",
                        .cpp_parameters = "x gamma y RmsNormAttributes{epsilon rstd}",
                        .works_in_place = true,
                        .flops = "4*t*d"}),
      form_of_rms_norm({.name = "add_rms_norm",
                        .kernel_types = {"AddRmsNorm", "AddRmsNormBias"},
                        .summary = "The RMS norm of x1 + x2, plus beta.",
                        .inputs = {"x1: F[..., d]", "x2: F[..., d]", gamma, "beta?: F[d]"},
                        .outputs = {"y: F[..., d]", rstd, sum},
                        .example = "t=1024 d=7168",
                        .cpp_parameters = "x1 x2 gamma y x AddRmsNormAttributes{epsilon beta rstd}",
                        .works_in_place = true,
                        .flops = "5*t*d"}),
      form_of_rms_norm({.name = "inplace_add_rms_norm",
                        .kernel_types = {"InplaceAddRmsNorm"},
                        .summary = "add_rms_norm, in place.",
                        .inputs = {"x1: F[..., d]", "x2: F[..., d]", gamma},
                        .outputs = {{"x1: F[..., d]", "the norm"}, rstd, {"x2: F[..., d]", "the sum"}},
                        .example = "t=1024 d=7168",
                        .cpp_parameters = "x1 x2 gamma RmsNormAttributes{epsilon rstd}",
                        .flops = "5*t*d"}),
      form_of_rms_norm({.name = "add_rms_norm_dynamic_quant",
                        .kernel_types = {"AddRmsNormDynamicQuant", "AddRmsNormDynamicQuantAiCore"},
                        .summary = "add_rms_norm, kept in float32, and then dynamic_quant with each smooth vector.",
                        .inputs = {"x1: F[..., d]",
                                   "x2: F[..., d]",
                                   gamma,
                                   {"smooth1?: F[d]", "", uniform(0.5, 1.5)},
                                   {"smooth2?: F[d]", "", uniform(0.5, 1.5)},
                                   "beta?: F[d]"},
                        .outputs = {"y1: int8[..., d]",
                                    {"y2?: int8[..., d]", "with smooth2"},
                                    sum,
                                    "scale1: float32[...]",
                                    {"scale2?: float32[...]", "with smooth2"}},
                        .example = "t=1024 d=7168 with=smooth1",
                        .cpp_parameters =
                            "x1 x2 gamma y1 x scale1 AddRmsNormQuantAttributes{epsilon smooth1 smooth2 beta y2 scale2}",
                        .works_in_place = true,
                        .flops = "10*t*d"}),
      form_of_rms_norm({.name = "rms_norm_quant",
                        .kernel_types = {"RmsNormQuant"},
                        .summary = "(rms_norm(x) + beta) * scale + offset, rounded and held within int8.",
                        .inputs = {"x: F[..., d]",
                                   gamma,
                                   "beta: F[d]",
                                   {"scale: F[1]", "", uniform(20, 30)},
                                   {"offset: int8[1]", "", away_from_zero(2, 6)}},
                        .outputs = {"y: int8[..., d]"},
                        .example = "t=1024 d=7168",
                        .flops = "7*t*d"}),
      form_of_rms_norm(
          {.name = "add_rms_norm_quant",
           .kernel_types = {"AddRmsNormQuant"},
           .summary = "add_rms_norm, kept in float32, over scale and plus offset, rounded and held within int8.",
           .inputs = {"x1: F[..., d]",
                      "x2: F[..., d]",
                      gamma,
                      {"scale: G[d]", "", fill_norm_scales},
                      {"offset?: U[d]", "an integer or a float", uniform(-5, 5)},
                      "beta?: F[d]"},
           .outputs = {"y: int8[..., d]", sum},
           .attributes = {{"div_mode: bool = true", "if false, multiply by the scale"}},
           .example = "t=1024 d=7168 with=offset other_dtype=int32",
           .ascend_slots = "x1 x2 gamma scale scale2 offset offset2 beta",
           .cpp_parameters = "x1 x2 gamma scale y x AddRmsNormStaticQuantAttributes{epsilon div_mode offset beta}",
           .works_in_place = true,
           .flops = "7*t*d"}),
      {.name = "ascend_quant",
       .kernel_types = {"AscendQuantV2", "AscendQuantV2Aicore"},
       .summary = "x * scale + offset, rounded and held within int8.",
       .inputs = {"x: F[*]",
                  {"scale: G[d]", "d is 1, or the size of the axis", uniform(20, 60)},
                  {"offset?: G[d]", "", uniform(-5, 5)}},
       .outputs = {"y: int8[*]"},
       .attributes = {{"sqrt_mode: bool = false", "apply the scale twice"},
                      {"round_mode: str = round", "round (ties to even), floor, ceil or trunc"},
                      {"axis: int = -1", "that the scales lie along"},
                      {"dst_type: dtype = int8", "no other is supported"}},
       .example = "shape=1024x7168 d=7168 second_dtype=bfloat16 with=offset",
       .cpp_parameters = "x scale y AscendQuantAttributes{offset sqrt_mode round_mode axis}",
       .dispatch = dispatch_ascend_quant,
       .reference = ascend_quant_reference,
       .flops = "3*count",
       .harden = harden_static_quant},
      {.name = "dynamic_quant",
       .kernel_types = {"DynamicQuant"},
       .summary = "Each row as int8 codes and a scale, so that x * smooth is about y * scale.",
       .inputs = {"x: F[..., d]", {"smooth?: F[d]", "", uniform(0.5, 1.5)}},
       .outputs = {"y: int8[..., d]",
                   {"scale: float32[...]",
                    "the largest magnitude over 127. If it is 0, infinite or NaN, the codes are 0"}},
       .example = "t=1024 d=7168",
       .dispatch =
           [](Invocation& call) { call.launch(dynamic_quant_kernel, call.declared(), capacity_for(call.size("d"))); },
       .reference = dynamic_quant_reference,
       .flops = "4*t*d",
       .harden = harden_norm},
      {.name = "swiglu",
       .kernel_types = {"SwiGlu"},
       .summary = "silu(a) * b, where a is the first half of x and b the second.",
       .inputs = {"x: F[*]"},
       .outputs = {"y: F[*]"},
       .attributes = {{"dim: int = -1", "the axis that is halved"}},
       .example = "shape=1024x36864",
       .cpp_parameters = "x dim y",
       .dispatch = dispatch_swiglu,
       .reference = swiglu_reference,
       .flops = "5*#y",
       .harden = harden_gates},
  };
}

}  // namespace kw::ops
