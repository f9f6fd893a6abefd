#include "ops/library/merge_sort.h"

#include <array>
#include <bit>

namespace kw::ops {
namespace {

/// `body` is given the outer index, the line, and the first place and the width of a part of that.
void for_each_part_of(Builder& k, const TensorRef& x,
                      const std::function<void(const Value&, const Value&, const Value&, const Dim&)>& body) {
  for (auto outer : k.parallel(x.size(0)))
    for (auto line : k.parallel(x.size(1)))
      for (auto first : k.parallel(0, x.size(2), kSortedAtOnce))
        body(outer, line, first, upto(kSortedAtOnce, x.size(2) - first));
}

void sort_parts_kernel(Builder& k, const Parameters& p, Order order) {
  for_each_part_of(k, p["x"], [&](const Value& outer, const Value& line, const Value& first, const Dim& width) {
    const Sorted sorted = sort(p["x"].load({outer, line, first}, {width}, Bounds::exact), 0, order);
    p["y"].store({outer, line, first}, sorted.values);
    p["indices"].store({outer, line, first}, sorted.indices + first.to(i32));
  });
}

/// In the order of `sort`, where NaN is the greatest.
Value is_less(const Value& a, const Value& b) {
  if (!is_float(a.dtype())) return a < b;
  return a == a && !(a >= b);  // NOLINT(misc-redundant-expression): NaN
}

/// Each part of the result takes a piece of either run, and a search finds where those begin and end.
void merge_runs_kernel(Builder& k, const Parameters& p, Order order) {
  const TensorRef& x = p["x"];
  for_each_part_of(k, x, [&](const Value& outer, const Value& line, const Value& first, const Dim& width) {
    auto run = p.number("run"), length = x.size(2);
    auto left = first / (2 * run) * (2 * run), right = minimum(left + run, length), end = minimum(right + run, length);
    // This changes nothing, but shows that no access can fail, so that the launch need not wait.
    const auto within = [&](const Value& place) { return maximum(minimum(place, length - 1), 0); };
    const auto taken_from_left = [&](const Value& count) {
      return binary_search(k, maximum(count - (end - right), 0), minimum(count, right - left), [&](const Value& i) {
        auto a = x.at({outer, line, within(left + i)}), b = x.at({outer, line, within(right + count - 1 - i)});
        return order == Order::ascending ? is_less(b, a) : is_less(a, b);
      });
    };
    auto before = first - left, skipped = taken_from_left(before);
    auto taken = taken_from_left(minimum(first + kSortedAtOnce, end) - left) - skipped;
    const auto gathered = [&](const char* name, const Value& i) {
      return p[name].gather(
          {outer, line, within(i + where(i < taken, left + skipped, right + before - skipped - taken))});
    };
    const Sorted sorted = sort(gathered("x", k.iota(width)), 0, order);
    p["y"].store({outer, line, first}, sorted.values);
    p["indices"].store({outer, line, first}, gathered("places", sorted.indices.to(i64)));
  });
}

void rank_kernel(Builder& k, const Parameters& p) {
  const TensorRef& ranks = p["ranks"];
  if (p.has("vector")) return store_ranks(k, p["vector"], ranks);
  // The clamp changes nothing, but shows that the launch need not wait.
  for (auto i : k.independent(ranks.size(0)))
    ranks.store({maximum(minimum(p["order"].at({0, 0, i}), ranks.size(0) - 1), 0)}, i.to(ranks.dtype()));
}

}  // namespace

bool needs_many_blocks(const Invocation& call, int64_t length) {
  return is_for_cuda(call) && length > 2 * kSortedAtOnce && length <= kLongestLine;
}

void merge_sort(Invocation& call, const Tensor& x, const Tensor& y, const Tensor& indices, Order order) {
  const auto rounds = static_cast<int>(std::bit_width<uint64_t>(ceil_div(x.shape()[2], kSortedAtOnce) - 1));
  const std::array values{y, call.scratch(x.dtype(), x.shape())}, places{indices, call.scratch(i32, x.shape())};
  call.launch(sort_parts_kernel,
              {reads("x", x), writes("y", values[rounds % 2]), writes("indices", places[rounds % 2])}, order);
  for (int round = 0; round < rounds; ++round) {
    const int from = (rounds - round) % 2;
    call.launch(merge_runs_kernel,
                {reads("x", values[from]),
                 reads("places", places[from]),
                 writes("y", values[1 - from]),
                 writes("indices", places[1 - from]),
                 {"run", kSortedAtOnce << round}},
                order);
  }
}

void rank_elements(Invocation& call, const Tensor& vector, const Tensor& ranks) {
  if (!needs_many_blocks(call, vector.count()))
    return call.launch(rank_kernel, {reads("vector", vector), writes("ranks", ranks)});
  const Shape line{1, 1, vector.count()};
  const Tensor order = call.scratch(i32, line);
  merge_sort(call, call.reshape(vector, line), call.scratch(vector.dtype(), line), order, Order::ascending);
  call.launch(rank_kernel, {reads("order", order), writes("ranks", ranks)});
}

Value binary_search(Builder& k, Value low, Value high, const std::function<Value(const Value&)>& holds) {
  k.while_loop([&] { return low < high; },
               [&] {
                 auto middle = (low + high) / 2, is_late = holds(middle);
                 high = where(is_late, middle, high);
                 low = where(is_late, low, middle + 1);
               });
  return low;
}

}  // namespace kw::ops
