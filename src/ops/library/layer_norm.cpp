#include "ops/library/library.h"

namespace kw::ops {
namespace {

void layer_norm_kernel(Builder& k, const Parameters& p, Capacity capacity) {
  for_each_rows(k, p["x"].size(0), p["x"].size(1), capacity, [&](const Rows& rows) {
    auto x = rows.load(p["x"]);
    auto centre = mean(x, 1);
    auto rstd = inverse_rms(k, x - centre, p.number("epsilon"));
    auto y = (x - centre) * rstd * rows.load_row(p["gamma"]);
    rows.store(p["y"], p.has("beta") ? y + rows.load_row(p["beta"]) : y);
    rows.store(p["mean"], centre);
    rows.store(p["rstd"], rstd);
  });
}

void layer_norm_reference(Reference& r) {
  const int64_t d = r.size("d");
  const Array &x = r["x"], &gamma = r["gamma"];
  const double epsilon = r.settings.real("epsilon");
  parallel_for(r.size("t"), [&](int64_t t) {
    Sum sum;
    for (int64_t i = 0; i < d; ++i) sum.add(x(t, i));
    const Bounded centre = sum.total() / static_cast<double>(d);
    std::vector<double> centred(d);
    for (int64_t i = 0; i < d; ++i) centred[i] = x(t, i) - centre.value;
    // An error in the mean adds its square to the variance.
    const Bounded exact = inverse_rms_of(centred, epsilon);
    const Bounded rstd(exact.value, inverse_rms_of(centred, epsilon + centre.slack() * centre.slack()).low, exact.high);
    r.result("mean").set({t}, centre);
    r.result("rstd").set({t}, rstd);
    for (int64_t i = 0; i < d; ++i)
      r.result("y").set({t, i}, (x(t, i) - centre) * rstd * gamma(i) + r.value_or(0, "beta", i));
  });
}

}  // namespace

std::vector<Operator> layer_norm_operators() {
  return {{.name = "layer_norm",
           .kernel_types = {"LayerNormV3", "LayerNormV3WithImplMode"},
           .summary = "(x - mean) * rstd * gamma + beta, over the last axis.",
           .inputs = {"x: F[..., d]", {"gamma: G[d]", "", uniform(0.5, 1.5)}, "beta?: G[d]"},
           .outputs = {"y: F[..., d]",
                       "mean: float32[..., 1]",
                       {"rstd: float32[..., 1]", "1 / sqrt(mean((x - mean)^2) + epsilon)"}},
           .attributes = {{"epsilon: float = 1e-5", "added to the variance"}},
           .example = "t=1024 d=7168 second_dtype=bfloat16 with=beta",
           .works_in_place = true,
           .dispatch =
               [](Invocation& call) {
                 call.launch(layer_norm_kernel, call.declared({call.real("epsilon")}), capacity_for(call.size("d")));
               },
           .reference = layer_norm_reference,
           .flops = "7*t*d",
           .harden = harden_norm}};
}

}  // namespace kw::ops
