// Filtering sorted logits by top-k and top-p.
#include <bit>

#include "ops/framework/generator.h"
#include "ops/framework/reference.h"
#include "ops/library/hard_inputs.h"
#include "ops/library/library.h"
#include "ops/library/tiles.h"

namespace kw::ops {
namespace {

/// What survives is the end of a sorted row, so the rest of the row is never read.
void filter_kernel(Builder& k, const Parameters& p, int64_t capacity) {
  const TensorRef &sorted = p["sorted_value"], &y = p["y"];
  auto vocabulary = sorted.size(1);
  for (auto row : k.parallel(where(vocabulary > 0, sorted.size(0), 0))) {
    y.store({row, 0}, k.full(y.dtype(), {upto(capacity, vocabulary)}, -INFINITY));
    auto first = k.constant(0);
    if (p.has("k")) {
      first = where(p["k"].at({row}) > 0, maximum(vocabulary - p["k"].at({row}), 0), 0);
      auto least = sorted.at({row, first});
      // Ties with the least survive. A search by halves finds where they start.
      const int halvings = 64 - std::countl_zero(static_cast<uint64_t>(capacity));
      for (auto round : k.range(halvings)) {
        auto earlier = maximum(first - (capacity >> round), 0);
        first = where(sorted.at({row, earlier}) < least, first, earlier);
      }
    }
    if (p.has("p")) {
      auto kept = sorted.load({row, first}, {upto(capacity, vocabulary - first)}).to(f32);
      auto dropped = sum((cumsum(softmax_of(kept), 0) <= 1 - p["p"].at({row})).to(i32), 0).item();
      first = where(p["p"].at({row}) >= 1, first, minimum(first + dropped, vocabulary - 1));
    }
    auto before = sorted.at({row, 0});
    for (auto i : k.range(first, vocabulary)) {
      k.require(!(before > sorted.at({row, i})), "`sorted_value` must ascend, but row {} has fallen at {}", {row, i});
      before = sorted.at({row, i});
      auto place = p["sorted_indices"].at({row, i});
      k.require(place >= 0 && place < vocabulary, "`sorted_indices`[{}, {}] is {}, but a row has {} logits",
                {row, i, place, vocabulary});
      y.store({row, place}, sorted.load({row, i}, {1}));
    }
  }
}

void plan_filter(Invocation& call) {
  if (!call.has("p") && !call.has("k")) call.refuse("it needs `p`, `k` or both");
  call.launch(filter_kernel,
              {call.in("sorted_value"), call.in("sorted_indices"), call.in("p"), call.in("k"), call.out("y")},
              capacity_for(call.size("v")));
}

void filter_reference(Reference& r) {
  const int64_t v = r.size("v");
  const Array& sorted = r["sorted_value"];
  for (int64_t row = 0; row < r.size("b") && v > 0; ++row) {
    const auto k = static_cast<int64_t>(r.value_or(0, "k", row));
    const double least = sorted(row, k > 0 && k < v ? v - k : 0);
    const auto weight = [&](int64_t i) {
      return sorted(row, i) < least ? 0 : portable_exp(sorted(row, i) - sorted(row, v - 1));
    };
    double total = 0;
    int64_t kept = 0;
    for (int64_t i = 0; i < v; ++i) {
      total += weight(i);
      kept += sorted(row, i) < least ? 0 : 1;
    }
    double running = 0;
    for (int64_t i = 0; i < v; ++i) {
      running += weight(i) / total;
      const bool is_below = sorted(row, i) < least;
      const double margin = r.value_or(1, "p", row) < 1 && i < v - 1 && !is_below ? running - (1 - r["p"](row)) : 1;
      const Shape at{row, r["sorted_indices"].integer(row, i)};
      const double value = is_below || margin <= 0 ? -HUGE_VAL : sorted(row, i);
      // A running sum this close to 1 - p may fall on either side of it.
      const bool is_undecided = std::abs(margin) < 2 * summing_error(kept);
      r.result("y").set(at, is_undecided ? Bounded(value, -HUGE_VAL, sorted(row, i)) : value);
    }
  }
}

/// Also sorts the values, which are filled first.
void fill_sorted(const Tensor& places, Generator& g) {
  const Tensor& values = g.tensors.at("sorted_value");
  constexpr int64_t kDistinctRows = 7;  // sorting takes longer than the operator does
  std::vector<double> row(places.shape()[1]);
  const int64_t period = std::min(places.count(), kDistinctRows * std::ssize(row));
  for (int64_t start = 0; start < period; start += std::ssize(row)) {
    for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = values.get(start + i);
    const Shape order = ranking(row, false);
    for (int64_t i = 0; i < std::ssize(row); ++i) {
      values.set(start + i, row[order[i]]);
      places.set(start + i, static_cast<double>(order[i]));
    }
  }
  repeat_start(values, period);
  repeat_start(places, period);
}

}  // namespace

Definitions sampling_operators() {
  return {
      {.name = "apply_top_k_top_p",
       .kernel_types = {"ApplyTopKTopPWithSorted", "ApplyTopKTopPCustom"},
       .summary = "Puts sorted logits back in their places, with -inf for those that top-k and then top-p drop.",
       .inputs = {{"sorted_value: F[b, v]", "ascending", normal(3)},
                  {"sorted_indices: J[b, v]", "where each was; only those of survivors are read", fill_sorted},
                  {"p?: F[b]",
                   "drops the least, while their probabilities sum to 1 - p at most, but never all; 1 is no limit",
                   uniform(0.5, 1)},
                  {"k?: int32[b]", "drops what is below the k-th largest; 0 or less is no limit", integers(1, 1024)}},
       .outputs = {"y: F[b, v]"},
       .example = "b=32 v=129280 dtype=float32 with=p,k",
       .plan = plan_filter,
       .reference = filter_reference,
       .flops = "7*b*v",
       .bytes = "e*b*v",
       .harden = harden_sampling}};
}

}  // namespace kw::ops
