// Filtering sorted logits by top-k and top-p.
#include <bit>

#include "ops/library/library.h"

namespace kw::ops {
namespace {

/// What survives is the end of a sorted row, so the rest of the row is never read.
void filter_kernel(Builder& k, const Parameters& p, Capacity capacity) {
  const TensorRef &sorted = p["sorted_value"], &y = p["y"];
  auto vocabulary = sorted.size(1);
  // A small result is filled by the thread that then writes to it. A large one leaves the cache anyway.
  constexpr int64_t kFilledAtOnce = 16384, kLarge = 1 << 21;
  auto is_large = sorted.size(0) * vocabulary > kLarge;
  for (auto row : k.parallel(where(is_large, sorted.size(0), 0)))
    for (auto first : k.parallel(0, vocabulary, kFilledAtOnce))
      y.store({row, first}, k.full(y.dtype(), {upto(kFilledAtOnce, vocabulary - first)}, -INFINITY));
  for (auto row : k.parallel(where(vocabulary > 0, sorted.size(0), 0))) {
    y.store({row, 0}, k.full(y.dtype(), {upto(capacity, where(is_large, 0, vocabulary))}, -INFINITY));
    auto first = k.constant(0);
    if (p.has("k")) {
      first = where(p["k"].at({row}) > 0, maximum(vocabulary - p["k"].at({row}), 0), 0);
      auto least = sorted.at({row, first});
      // Ties with the least survive. A search by halves finds where they start.
      const int halvings = 64 - std::countl_zero(static_cast<uint64_t>(capacity));
      for (auto round : k.range(halvings)) {
        auto earlier = maximum(first - (capacity.value >> round), 0);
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

void dispatch_filter(Invocation& call) {
  if (!call.has("p") && !call.has("k")) call.refuse("it needs `p`, `k` or both");
  call.launch(filter_kernel, call.declared(), capacity_for(call.size("v")));
}

void filter_reference(Reference& r) {
  const int64_t v = r.size("v");
  const Array& sorted = r["sorted_value"];
  parallel_for(v > 0 ? r.size("b") : 0, [&](int64_t row) {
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
  });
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

/// A p close to the given one, with which a running sum that is a little off keeps another token.
double near_a_cut(const Tensor& sorted, int64_t row, int64_t first, double p) {
  const int64_t v = sorted.shape()[1];
  std::vector<double> sums{0};
  for (int64_t i = first; i < v; ++i)
    sums.push_back(sums.back() + portable_exp(sorted.get(row * v + i) - sorted.get(row * v + v - 1)));
  const double cut = *(std::ranges::upper_bound(sums, (1 - p) * sums.back()) - 1) / sums.back();
  const double margin = 8 * summing_error(v - first);
  return cut > margin ? 1 - cut + (row % 2 == 0 ? margin : -margin) : p;
}

/// Rows in which each limit decides, or is no limit; a tie with the k-th; and logits that exp cannot take.
void harden_sampling(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor& sorted = inputs.at("sorted_value");
  const bool has_k = inputs.contains("k");
  const int64_t v = sorted.shape()[1], few = std::clamp<int64_t>(v / 4, 1, 25);
  change_rows(sorted, v, [&](int64_t row, int64_t place, int64_t /*length*/, double x) {
    if (row % 7 < 2 && place == v - few - 1) x = sorted.get(row * v + place + 1);
    return row % 7 == 0 ? (has_k ? x : 2 * x) + 2 * kUnderflows : row % 7 == 2 ? x / 4 + kOverflows : x;
  });
  const auto some = static_cast<double>(few);
  if (has_k)
    change(inputs.at("k"), [&](int64_t row, double k) {
      return std::array{some, some, 0.0, 1.0, static_cast<double>(v + 3), k, k}[row % 7];
    });
  if (!inputs.contains("p")) return;
  change(inputs.at("p"), [&](int64_t row, double drawn_p) {
    const double p = std::array{0.9, 1.0, 0.6, drawn_p, 0.8, drawn_p, 0.01}[row % 7];
    const auto k = static_cast<int64_t>(has_k ? inputs.at("k").get(row) : 0);
    return p > 0.01 && p < 1 && v > 0 ? near_a_cut(sorted, row, k > 0 && k < v ? v - k : 0, p) : p;
  });
}

}  // namespace

std::vector<Operator> sampling_operators() {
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
       .cpp_parameters = "sorted_value sorted_indices y SamplingAttributes{p k}",
       .dispatch = dispatch_filter,
       .reference = filter_reference,
       .flops = "7*b*v",
       .reads = "sorted_value=0 sorted_indices=0",  // only the survivors, which are few
       .harden = harden_sampling}};
}

}  // namespace kw::ops
