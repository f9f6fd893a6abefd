// Mixture of experts: gating, the fused expert matmuls, and the whole layer.
#include <numbers>
#include <set>
#include <utility>

#include "ops/library/matmul/fused.h"
#include "ops/library/merge_sort.h"

namespace kw::ops {
namespace {

/// Of the rows in use: all, or as many as the last of `ends` says.
void quantise_kernel(Builder& k, const Parameters& p, Capacity capacity, bool applies_swiglu) {
  const TensorRef &x = p["x"], &y = p["y"];
  auto height = x.size(0);
  if (p.has("ends")) height = maximum(amax(p["ends"].load({maximum(p["ends"].size(0) - 1, 0)}, {1}), 0).item(), 0);
  for_each_rows(k, height, y.size(1), capacity, [&](const Rows& rows) {
    auto tile = rows.load(x);
    if (applies_swiglu) tile = silu(tile) * x.load({rows.first, y.size(1)}, {rows.height, rows.width}, Bounds::exact);
    rows.store_quantised(y, p["scale"], tile);
  });
}

/// A counting sort of the pairs of a token and a choice, by expert.
void route_kernel(Builder& k, const Parameters& p) {
  const TensorRef &chosen = p["expert_idx"], &counts = p["counts"], &ends = p["ends"];
  auto experts = counts.size(0);
  const auto for_each_choice = [&](const std::function<void(const Value&, const Value&, const Value&)>& body) {
    for (auto t : k.range(chosen.size(0)))
      for (auto j : k.range(chosen.size(1))) body(t, j, chosen.at({t, j}));
  };
  for (auto expert : k.range(experts)) ends.store({expert}, k.constant(0));
  for_each_choice([&](const Value& t, const Value& j, const Value& expert) {
    k.require(expert >= 0 && expert < experts, "`expert_idx`[{}, {}] is {}, but there are {} experts",
              {t, j, expert, experts});
    ends.store({expert}, ends.at({expert}) + 1);
  });
  auto total = k.constant(0);
  for (auto expert : k.range(experts)) {
    auto count = ends.at({expert});
    counts.store({expert}, count.to(i32));
    ends.store({expert}, total);
    total += count;
  }
  for_each_choice([&](const Value& t, const Value& j, const Value& expert) {
    auto row = ends.at({expert});
    ends.store({expert}, row + 1);
    p["row_of_choice"].store({t, j}, row);
    p["token_of_row"].store({row}, t);
  });
}

/// The same for a GPU, where each step of that would wait for memory. It is given each choice's row, and one axis for
/// them all.
void route_by_rank_kernel(Builder& k, const Parameters& p) {
  constexpr int64_t kAtOnce = 4096;
  const TensorRef& chosen = p["expert_idx"];
  auto experts = p["counts"].size(0);
  for (auto i : k.range(chosen.size(0)))
    k.require(chosen.at({i}) >= 0 && chosen.at({i}) < experts, "`expert_idx`[{}, {}] is {}, but there are {} experts",
              {i / p.number("choices"), i % p.number("choices"), chosen.at({i}), experts});
  for (auto expert : k.parallel(experts)) {
    auto count = k.constant(0), end = k.constant(0);
    for (auto first : k.range(0, chosen.size(0), kAtOnce)) {
      auto some = chosen.load({first}, {kAtOnce}).to(i64);
      count += sum((some == expert).to(i32), 0).item();
      end += sum((some <= expert).to(i32), 0).item();
    }
    p["counts"].store({expert}, count.to(i32));
    p["ends"].store({expert}, end);
  }
  for (auto i : k.independent(chosen.size(0)))
    p["token_of_row"].store({p["row_of_choice"].at({i})}, i / p.number("choices"));
}

struct Gating {
  int64_t experts;
  int64_t k;
  int64_t groups;
  int64_t kept_groups;
  int64_t scored_by;  ///< How many of a group's largest are summed.
  int64_t uses_sigmoid;
  int64_t renormalises;
};

Gating gating_of(const Settings& settings, int64_t experts) {
  const auto is_one = [&](const char* name) { return settings.choice(name, {"0", "1"}) == "1" ? 1 : 0; };
  const int64_t groups = settings.integer("group_count", 1), kept_groups = settings.integer("k_group", 1);
  return {experts,
          settings.integer("k"),
          groups,
          kept_groups,
          kept_groups < groups ? 1 + is_one("group_select_mode") : 1,
          is_one("norm_type"),
          is_one("norm_type") | is_one("renorm")};
}

void gating_kernel(Builder& k, const Parameters& p, Gating gating) {
  constexpr int64_t kRows = 8;
  for (auto t : k.parallel(0, p["x"].size(0), kRows)) {
    const Dim rows = upto(kRows, p["x"].size(0) - t);
    auto x = p["x"].load({t, 0}, {rows, gating.experts}, Bounds::exact).to(f32);
    auto scores = gating.uses_sigmoid != 0 ? sigmoid(x) : softmax_of(x);
    if (p.has("norm_out")) p["norm_out"].store({t, 0}, scores);
    auto ranked = p.has("bias") ? scores + p["bias"].load({0}, {gating.experts}, Bounds::exact) : scores;
    if (gating.kept_groups < gating.groups) {
      auto grouped = ranked.reshape({kRows, gating.groups, gating.experts / gating.groups});
      auto merit = (gating.scored_by == 1 ? amax(grouped, 2) : sum(top_k(grouped, 2, 2).values, 2))
                       .reshape({kRows, gating.groups});
      auto is_kept = scatter(k.zeros(i32, {rows, gating.groups}), top_k(merit, gating.kept_groups, 1).indices, 1, 1);
      ranked =
          where(is_kept.reshape({kRows, gating.groups, 1}) != 0, grouped, -INFINITY).reshape({kRows, gating.experts});
    }
    auto chosen = top_k(ranked, gating.k, 1).indices;
    auto y = gather(scores, chosen, 1);
    if (gating.renormalises != 0) y = y / (sum(y, 1) + p.number("eps"));
    p["y"].store({t, 0}, (y * p.number("routed_scaling_factor")).to(p["y"].dtype()));
    p["expert_idx"].store({t, 0}, chosen);
  }
}

void dispatch_gating(Invocation& call) {
  const Gating gating = gating_of(call.settings, call.size("experts"));
  const int64_t size = gating.experts / gating.groups;
  if (gating.experts % gating.groups != 0 || gating.kept_groups > gating.groups ||
      (gating.groups > 1 && size < gating.scored_by))
    call.refuse("{} experts cannot make `group_count`={} groups of {} or more, of which `k_group`={} are kept",
                gating.experts, gating.groups, gating.scored_by, gating.kept_groups);
  if (gating.k > size * gating.kept_groups)
    call.refuse("`k` is {}, but there are {} experts to choose from", gating.k, size * gating.kept_groups);
  const Passed eps = gating.renormalises != 0 ? call.real("eps") : Passed{"eps", std::nullopt};
  call.launch(gating_kernel, call.declared({eps, call.real("routed_scaling_factor")}, call.settings.flag("out_flag")),
              gating);
}

/// `gemm.y` is the int8 result, which has half the columns of the weights.
void multiply_and_gate(Invocation& call, GroupedMatmul gemm, const Tensor& scale) {
  const Tensor codes = std::exchange(gemm.y, call.scratch(f32, {gemm.x.shape()[0], gemm.weight.shape()[2]}));
  multiply(call, gemm);
  call.launch(quantise_kernel,
              {reads("x", gemm.y), reads("ends", gemm.group_list), updates("y", codes), updates("scale", scale)},
              capacity_for(codes.shape()[1]), true);
}

void dispatch_swiglu_quant(Invocation& call) {
  call.bindings().bind("n", 2 * call.size("half"));
  const Tensor weight = weights_of(call, "weight", {call.size("experts"), call.size("k"), call.size("n")});
  multiply_and_gate(
      call,
      {call["x"], weight, call.partial_output("y"), call["group_list"], false, call["weight_scale"], call["x_scale"]},
      call.partial_output("y_scale"));
}

void dispatch_layer(Invocation& call) {
  const int64_t t = call.size("t"), h = call.size("h"), choices = call.size("choices"), rows = t * choices;
  if (rank_of(call["w1"]) < 3) call.refuse_tensor("w1", "[experts, h, 2*half]");
  const int64_t experts = call["w1"].shape()[0], n = experts > 0 ? call["scale1"].count() / experts : 0;
  if (experts == 0 || n % 2 != 0 || n * experts != call["scale1"].count())
    call.refuse_tensor("scale1", fmt::format("of an even number of values for each of {} experts", experts));
  if (call["scale2"].count() != experts * h)
    call.refuse_tensor("scale2", fmt::format("of {} values for each of {} experts", h, experts));
  call.bindings().bind("experts", experts);
  call.bindings().bind("half", n / 2);
  const Tensor w1 = weights_of(call, "w1", {experts, h, n}), w2 = weights_of(call, "w2", {experts, n / 2, h});

  const Tensor ends = call.scratch(i64, {experts}), row_of_choice = call.scratch(i64, {t, choices}),
               token_of_row = call.scratch(i64, {rows});
  std::vector<Passed> routes{writes("counts", call.output("expert_token_nums")), writes("ends", ends),
                             writes("token_of_row", token_of_row)};
  if (is_for_cuda(call) && rows <= kLongestLine) {
    const Tensor chosen = call.reshape(call["expert_idx"], {rows}), ranks = call.reshape(row_of_choice, {rows});
    rank_elements(call, chosen, ranks);
    routes.insert(routes.end(), {reads("expert_idx", chosen), reads("row_of_choice", ranks), {"choices", choices}});
    call.launch(route_by_rank_kernel, std::move(routes));
  } else {
    routes.insert(routes.end(), {call.in("expert_idx"), writes("row_of_choice", row_of_choice)});
    call.launch(route_kernel, std::move(routes));
  }
  const Tensor codes = call.scratch(i8, {t, h}), scales = call.scratch(f32, {t});
  call.launch(quantise_kernel, {call.in("x"), writes("y", codes), writes("scale", scales)}, capacity_for(h), false);
  const Tensor sorted_codes = call.scratch(i8, {rows, h}), sorted_scales = call.scratch(f32, {rows});
  gather_into(call, codes, 0, token_of_row, sorted_codes);
  gather_into(call, scales, 0, token_of_row, sorted_scales);

  const Tensor hidden = call.scratch(i8, {rows, n / 2}), hidden_scales = call.scratch(f32, {rows}),
               z = call.scratch(call["x"].dtype(), {rows, h});
  multiply_and_gate(call,
                    {sorted_codes, w1, hidden, ends, false, call.reshape(call["scale1"], {experts, n}), sorted_scales},
                    hidden_scales);
  multiply(call, {hidden, w2, z, ends, false, call.reshape(call["scale2"], {experts, h}), hidden_scales});
  combine_rows(call, z, call.reshape(row_of_choice, {rows}), call["probs"], call.output("y"));
}

using BoundedRow = std::vector<Bounded>;

/// Rows of int8 codes times an expert's int8 weights, with both scales.
std::vector<BoundedRow> dequantised_matmul(const std::vector<QuantisedRow>& rows, const Array& weight,
                                           const Array& scales, int64_t expert, int64_t k, int64_t n) {
  const Element weights = matrix_in(weight, expert, k, n, weight.shape.size() == 5);
  std::vector<BoundedRow> results(rows.size(), BoundedRow(n));
  reference_matmul(
      i8, std::ssize(rows), n, k, [&](int64_t i, int64_t p) { return rows[i].codes[p].value; }, weights,
      [&](int64_t i, int64_t j, const Sum& sum) { results[i][j] = sum.value(); });
  parallel_for(std::ssize(rows), [&](int64_t i) {
    // Any of the codes that are next to a tie may have gone the other way.
    std::vector<Sum> doubts(n);
    for (int64_t p = 0; p < k; ++p)
      for (int64_t j = 0; rows[i].codes[p].slack() != 0 && j < n; ++j)
        doubts[j].add(rows[i].codes[p].slack() * weights(p, j));
    for (int64_t j = 0; j < n; ++j)
      results[i][j] =
          Bounded::within(results[i][j].value, doubts[j].reach()).in_float32() * scales(expert * n + j) * rows[i].scale;
  });
  return results;
}

std::vector<QuantisedRow> quantised_swiglu(const std::vector<BoundedRow>& rows) {
  std::vector<QuantisedRow> results(rows.size());
  parallel_for(std::ssize(rows), [&](int64_t i) {
    BoundedRow gated(rows[i].size() / 2);
    for (size_t j = 0; j < gated.size(); ++j) gated[j] = silu_of(rows[i][j]) * rows[i][gated.size() + j];
    results[i] = QuantisedRow(gated);
  });
  return results;
}

template <typename Number>
std::vector<Number> row_of(const Array& matrix, int64_t row) {
  const auto first = matrix.values.begin() + row * matrix.shape.back();
  return {first, first + matrix.shape.back()};
}

void swiglu_quant_reference(Reference& r) {
  for (int64_t expert = 0, first = 0; expert < r.size("experts"); ++expert) {
    std::vector<QuantisedRow> x;
    for (int64_t t = first; t < r["group_list"].integer(expert); ++t)
      x.emplace_back(row_of<Bounded>(r["x"], t), r["x_scale"](t));
    for (const QuantisedRow& row :
         quantised_swiglu(dequantised_matmul(x, r["weight"], r["weight_scale"], expert, r.size("k"), r.size("n"))))
      row.store(r.result("y"), r.result("y_scale"), first++);
  }
}

void layer_reference(Reference& r) {
  const int64_t h = r.size("h"), half = r.size("half"), choices = r.size("choices");
  const Array& chosen = r["expert_idx"];
  std::vector<BoundedRow> z(chosen.count);
  for (int64_t expert = 0; expert < r.size("experts"); ++expert) {
    Shape places;
    for (int64_t place = 0; place < chosen.count; ++place)
      if (chosen.integer(place) == expert) places.push_back(place);
    r.result("expert_token_nums").set_exactly({expert}, static_cast<double>(places.size()));
    std::vector<QuantisedRow> x(places.size());
    parallel_for(std::ssize(x), [&](int64_t i) { x[i] = QuantisedRow(row_of<Bounded>(r["x"], places[i] / choices)); });
    const auto hidden = quantised_swiglu(dequantised_matmul(x, r["w1"], r["scale1"], expert, h, 2 * half));
    std::vector<BoundedRow> rows = dequantised_matmul(hidden, r["w2"], r["scale2"], expert, half, h);
    for (size_t i = 0; i < rows.size(); ++i) z[places[i]] = std::move(rows[i]);
  }
  Result& y = r.result("y");
  parallel_for_each_index(y.shape, [&](const Shape& at) {
    Bounded total;
    for (int64_t j = 0; j < choices; ++j) {
      const Bounded wide = z[at[0] * choices + j].at(at[1]), stored = wide.perhaps_rounded(y.dtype);
      total = total + r["probs"](at[0], j) * Bounded(rounded(wide.value, y.dtype), stored.low, stored.high);
    }
    y.set(at, total);
  });
}

void gating_reference(Reference& r) {
  const auto [experts, k, groups, kept_groups, scored_by, uses_sigmoid, renormalises] =
      gating_of(r.settings, r.size("experts"));
  const int64_t size = experts / groups;
  for (int64_t t = 0; t < r.size("t"); ++t) {
    std::vector<double> scores = row_of<double>(r["x"], t), ranked(experts), merits(groups);
    const double largest = std::ranges::max(scores);
    const double error = 2 * summing_error(experts) +
                         2 * kFloatStep * std::min(std::abs(largest) + std::abs(std::ranges::min(scores)), 256.0);
    double total = 0;
    for (double& score : scores)
      total += score = uses_sigmoid != 0 ? sigmoid_of(score).value : portable_exp(score - largest);
    for (int64_t i = 0; i < experts; ++i) {
      if (uses_sigmoid == 0) scores[i] /= total;
      if (r.makes("norm_out")) r.result("norm_out").set({t, i}, scores[i], scores[i] * error);
      ranked[i] = scores[i] + r.value_or(0, "bias", i);
    }
    for (int64_t group = 0; group < groups && groups > 1; ++group) {
      const std::vector<double> members(ranked.begin() + group * size, ranked.begin() + (group + 1) * size);
      for (int64_t i = 0; i < scored_by; ++i) merits[group] += members[ranking(members)[i]];
    }
    const Shape best_groups = ranking(merits);
    for (int64_t i = kept_groups; i < groups; ++i) std::fill_n(ranked.begin() + best_groups[i] * size, size, -HUGE_VAL);
    const Shape order = ranking(ranked);
    bool is_undecided = is_nearly_tied(merits, best_groups, kept_groups - 1, 4 * kFloatStep);
    double chosen = r.settings.real("eps");
    for (int64_t i = 0; i < k; ++i) {
      chosen += scores[order[i]];
      is_undecided = is_undecided || is_nearly_tied(ranked, order, i, 4 * kFloatStep);
    }
    for (int64_t i = 0; i < k; ++i) {
      const double y = scores[order[i]] / (renormalises != 0 ? chosen : 1) * r.settings.real("routed_scaling_factor");
      r.result("y").set({t, i}, y, is_undecided ? HUGE_VAL : std::abs(y) * error);
      r.result("expert_idx").set({t, i}, static_cast<double>(order[i]), is_undecided ? HUGE_VAL : 0);
    }
  }
}

Quantities measure_layer(const Invocation& call) {
  std::set<double> active;
  for (int64_t i = 0; i < call["expert_idx"].count(); ++i) active.insert(call["expert_idx"].get(i));
  return {{"active", active.size()}};
}

void generate_layer(Generator& g) {
  make_weights(g, "w1", {g.size("experts"), g.size("h"), g.size("2*half")});
  make_weights(g, "w2", {g.size("experts"), g.size("half"), g.size("h")});
  g.make("scale1", {g.size("2*experts*half")});
  g.make("scale2", {g.size("experts*h")});
}

/// Gates that exp overflows on, and the largest result in the last column.
void harden_gated_matmul(const NamedTensors& inputs, const Settings& settings, Random& random) {
  harden_scaled_matmul(inputs, settings, random);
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

}  // namespace

std::vector<Operator> expert_operators() {
  return {
      {.name = "grouped_matmul_swiglu_quant",
       .kernel_types = {"GroupedMatmulSwigluQuant"},
       .summary = "grouped_matmul in float32, then swiglu and dynamic_quant.",
       .inputs = {"x: int8[t, k]",
                  {"weight: int8[*] or NZ", "[experts, k, 2*half], in any form that grouped_matmul takes"},
                  {"weight_scale: float32[experts, 2*half]", "", dequantising_scales("k")},
                  {"x_scale: float32[t]", "", dequantising_scales()},
                  {"group_list: I[experts]", "running totals", share_rows}},
       .outputs = {"y: int8[t, half]", "y_scale: float32[t]"},
       .example = "t=1024 experts=8 k=7168 half=2048 weight_layout=ND",
       .ascend_slots = "x weight bias weight_scale offset antiquant_scale antiquant_offset group_list x_scale",
       .dispatch = dispatch_swiglu_quant,
       .reference = swiglu_quant_reference,
       .flops = "2*rows*n*k",
       .reads = "x=rows*k weight=active*k*n weight_scale=active*n x_scale=rows",
       .writes = "y=rows*half y_scale=rows",
       .matmul_operand = "x",
       .measure = measure_groups,
       .generate = [](Generator& g) { make_weights(g, "weight", {g.size("experts"), g.size("k"), g.size("2*half")}); },
       .harden = harden_gated_matmul},
      {.name = "dispatch_ffn_combine",
       .kernel_types = {"DispatchFFNCombine"},
       .summary =
           "An int8 expert layer on one device: each token through its experts' two matmuls, and the weighted sum.",
       .inputs = {"x: F[t, h]",
                  {"w1: int8[*] or NZ", "[experts, h, 2*half], in any form that grouped_matmul takes"},
                  {"w2: int8[*] or NZ", "[experts, half, h]"},
                  {"expert_idx: J[t, choices]", "", indices("experts")},
                  {"scale1: float32[*]", "for each column of w1", dequantising_scales("h")},
                  {"scale2: float32[*]", "for each column of w2", dequantising_scales("half")},
                  {"probs: float32[t, choices]", "used as they are", uniform(0, 1)}},
       .outputs = {"y: F[t, h]", {"expert_token_nums: int32[experts]", "how often each was chosen"}},
       .example = "t=1024 h=7168 half=2048 experts=8 choices=2 weight_layout=ND",
       .dispatch = dispatch_layer,
       .reference = layer_reference,
       .flops = "6*t*choices*h*half",
       .reads = "w1=2*active*h*half w2=active*half*h scale1=2*active*half scale2=active*h",
       .matmul_operand = "w1",
       .measure = measure_layer,
       .generate = generate_layer,
       .harden = harden_expert_layer},
      {.name = "moe_gating_top_k",
       .kernel_types = {"MoeGatingTopK"},
       .summary = "Each token's best experts and their weights. The lower index wins a tie.",
       .inputs = {"x: F[t, experts]", {"bias?: G[experts]", "counts in the choice, but not in y", normal(0.1)}},
       .outputs = {"y: F[t, k]",
                   "expert_idx: int32[t, k]",
                   {"norm_out?: float32[t, experts]", "with out_flag: all the scores"}},
       .attributes = {{"k: size", "experts to choose", "y.shape().empty() ? 0 : y.shape().back()"},
                      {"group_count: int = 1", "equal groups of experts"},
                      {"k_group: int = 1", "groups to choose from"},
                      {"group_select_mode: int = 0",
                       "where groups are dropped, a group's merit: 0 its largest score, 1 the sum of its two largest"},
                      {"norm_type: int = 0", "0 for softmax, 1 for sigmoid"},
                      {"renorm: bool = 0", "1 divides y by its sum, as sigmoid always does"},
                      {"out_flag: bool = false", "also give norm_out", "attributes.norm_out.has_value()"},
                      {"routed_scaling_factor: float = 1", "multiplies y last"},
                      {"eps: float = 1e-20", "added to the sum that y is divided by, with sigmoid or renorm"}},
       .example = "t=1024 experts=256 k=8",
       .cpp_parameters = "x y expert_idx GatingAttributes{bias group_count k_group group_select_mode norm_type renorm "
                         "routed_scaling_factor eps norm_out}",
       .dispatch = dispatch_gating,
       .reference = gating_reference,
       .flops = "5*t*experts+k*t*experts",
       .harden = harden_gating},
  };
}

}  // namespace kw::ops
