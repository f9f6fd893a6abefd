// Sorting tokens by their experts, and summing the experts' results for each token.
#include "ops/library/merge_sort.h"

namespace kw::ops {
namespace {

void order_choices_kernel(Builder& k, const Parameters& p, Capacity capacity) {
  const Dim all = upto(capacity, p["experts"].size(0));
  auto order = sort(p["experts"].load({0}, {all}, Bounds::exact), 0).indices;
  p["row_of_choice"].scatter({order}, k.iota(all, i32));
}

/// Each token is read once, while its copies are written.
void spread_rows_kernel(Builder& k, const Parameters& p) {
  constexpr int64_t kColumns = 8192;
  const TensorRef &x = p["x"], &rows = p["row_of_choice"];
  // The rows are a permutation, so no two tokens write the same one.
  for (auto t : k.independent(x.size(0)))
    for (auto column : k.range(0, x.size(1), kColumns)) {
      auto row = x.load({t, column}, {kColumns});
      for (auto j : k.range(rows.size(1))) p["y"].store({rows.at({t, j}), column}, row);
    }
}

void combine_rows_kernel(Builder& k, const Parameters& p) {
  constexpr int64_t kColumns = 2048;
  const TensorRef &y = p["y"], &rows = p["row_of_choice"];
  require_between(k, rows, "sorted_indices", 0, p["z"].size(0));
  auto choices = p["probs"].size(1);
  for (auto t : k.parallel(y.size(0))) {
    for (auto column : k.parallel(0, y.size(1), kColumns)) {
      const Dim width = upto(kColumns, y.size(1) - column);
      auto total = k.zeros(f32, {width});
      for (auto j : k.range(choices))
        total += p["z"].load({rows.at({t * choices + j}), column}, {width}).to(f32) * p["probs"].at({t, j});
      y.store({t, column}, total.to(y.dtype()));
    }
  }
}

void dispatch_permute_tokens(Invocation& call) {
  constexpr int64_t kMostChoices = int64_t{1} << 28;
  const int64_t count = call.size("t*k");
  if (count > kMostChoices) call.refuse_tensor("experts", "of at most 2^28 elements");
  const Tensor rows = call.output("sorted_indices");
  const Tensor experts = call.reshape(call["experts"], {count});
  if (is_for_cuda(call))
    rank_elements(call, experts, rows);
  else
    call.launch(order_choices_kernel, {reads("experts", experts), writes("row_of_choice", rows)}, capacity_for(count));
  call.launch(spread_rows_kernel, {reads("x", as_bits(call["x"])),
                                   reads("row_of_choice", split_axis(rows, 0, call.size("t"), call.size("k"))),
                                   writes("y", as_bits(call.output("y")))});
}

void dispatch_unpermute_tokens(Invocation& call) {
  const Tensor& rows = call["sorted_indices"];
  if (!call.has("probs"))
    return gather_into(call, call["x"], 0, rows, call.output("y", Shape{rows.count(), call.size("h")}));
  combine_rows(call, call["x"], rows, call["probs"], call.output("y"));
}

void permute_tokens_reference(Reference& r) {
  const Shape order = ranking(r["experts"].values, false);
  parallel_for(std::ssize(order), [&](int64_t row) {
    r.result("sorted_indices").set_exactly({order[row]}, static_cast<double>(row));
    for (int64_t i = 0; i < r["x"].shape[1]; ++i)
      r.result("y").set_exactly({row, i}, r["x"](order[row] / r["experts"].shape[1], i));
  });
}

void unpermute_tokens_reference(Reference& r) {
  const Array &x = r["x"], &rows = r["sorted_indices"];
  Result& y = r.result("y");
  parallel_for_each_index(y.shape, [&](const Shape& at) {
    if (!r.has("probs")) return y.set_exactly(at, x(rows.integer(at[0]), at[1]));
    const Array& probs = r["probs"];
    Sum total;
    for (int64_t j = 0; j < probs.shape[1]; ++j)
      total.add(probs(at[0], j) * x(rows.integer(at[0] * probs.shape[1] + j), at[1]));
    y.set(at, total.total());
  });
}

}  // namespace

void combine_rows(Invocation& call, const Tensor& z, const Tensor& row_of_choice, const Tensor& probs,
                  const Tensor& y) {
  call.launch(combine_rows_kernel,
              {reads("z", z), reads("row_of_choice", row_of_choice), reads("probs", probs), writes("y", y)});
}

std::vector<Operator> moe_token_operators() {
  return {
      {.name = "moe_token_permute",
       .kernel_types = {"MoeTokenPermute"},
       .summary = "A copy of each token for each of its experts, in a stable order by expert.",
       .inputs = {"x: T[t, h]", {"experts: J[t, k]", "", indices("num_experts")}},
       .outputs = {"y: T[t*k, h]", {"sorted_indices: int32[t*k]", "the row of y that each choice went to"}},
       .example = "t=1024 h=7168 k=8 num_experts=256",
       .dispatch = dispatch_permute_tokens,
       .reference = permute_tokens_reference,
       .harden = [](const NamedTensors& inputs, const Settings& /*settings*/,
                    Random& random) { spread(inputs.at("x"), 1, random); }},
      {.name = "moe_token_unpermute",
       .kernel_types = {"MoeTokenUnpermute"},
       .summary = "For each token, the sum of its k rows of x times their probabilities.",
       .inputs = {"x: F[rows, h]",
                  {"sorted_indices: int32[t*k]", "the row of x for each choice", distinct("t*k")},
                  {"probs?: G[t, k]", "without it k is 1, and nothing is scaled", uniform(0.05, 0.5)}},
       .outputs = {"y: F[t, h]"},
       .example = "t=1024 h=7168 k=8 with=probs",
       .dispatch = dispatch_unpermute_tokens,
       .reference = unpermute_tokens_reference,
       .flops = "2*#probs*h",
       .reads = "x=#sorted_indices*h",
       .generate = [](Generator& g) { g.make("x", {g.size("t*k"), g.size("h")}); },
       .harden = [](const NamedTensors& inputs, const Settings& /*settings*/,
                    Random& random) { spread(inputs.at("x"), 2, random); }},
  };
}

}  // namespace kw::ops
