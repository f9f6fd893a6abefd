#include "ops/library/tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace kw::ops {
namespace {

/// For each element of a vector, how many of all its elements `holds` for. That is given a column of some and a row of
/// others, and whether each of those is earlier. `use` is given the column's first place, the column and the counts.
void count_pairs(Builder& k, const TensorRef& vector,
                 const std::function<Value(const Value&, const Value&, const Value&)>& holds,
                 const std::function<void(const Value&, const Value&, const Value&)>& use) {
  constexpr int64_t kOwn = 8, kOthers = 1024;
  for (auto first : k.parallel(0, vector.size(0), kOwn)) {
    auto own = vector.load({first}, {kOwn}).reshape({kOwn, 1});
    auto counts = k.zeros(i32, {own.dim(0), 1});
    for (auto start : k.range(0, vector.size(0), kOthers)) {
      auto others = vector.load({start}, {kOthers});
      auto lead = minimum(maximum(first - start, -kOwn), kOthers).to(i32);
      auto is_earlier = k.iota(others.dim(0), i32) < k.iota(own.dim(0), i32).reshape({kOwn, 1}) + lead;
      counts += sum(holds(own, others, is_earlier).to(i32), 1);
    }
    use(first, own.reshape({kOwn}), counts.reshape({kOwn}));
  }
}

}  // namespace

bool is_for_cuda(const Invocation& call) { return is_gpu(call.target) && !call.is_dry_run; }

int64_t capacity_for(int64_t length) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(length, 32)));
}

int64_t coarse_capacity_for(int64_t length) {
  int64_t capacity = 16;
  while (capacity < length) capacity *= 16;
  return capacity;
}

void for_each_rows(Builder& k, const Value& height, const Value& width, int64_t capacity,
                   const std::function<void(const Rows&)>& body) {
  const int64_t rows = std::max<int64_t>(1, 2048 / capacity);
  for (auto first : k.parallel(0, height, rows))
    body({first, rows == 1 ? Dim(1) : upto(rows, height - first), upto(capacity, width)});
}

void Rows::store_quantised(const TensorRef& codes, const TensorRef& scales, const Value& tile) const {
  auto largest = maximum(amax(abs(tile), 1), 0);
  // 127 over a tiny number would overflow.
  auto boost = where(largest < 0x1p-64, 0x1p64, 1.0);
  auto factor = where(largest == 0, 0, 127 / (largest * boost));
  codes.store({first, 0}, (tile * boost * factor).to(i8, Round::rint, Saturation::on));
  scales.store({first}, (largest / 127).reshape({largest.shape()[0]}));
}

Value inverse_rms(Builder& k, const Value& x, const Value& epsilon) {
  auto squares = mean(x * x, -1) + epsilon;
  auto inverse = rsqrt(squares);
  k.when(amax(squares < 0x1p-100 || squares == INFINITY, 0).item(), [&] {
    auto factor = where(squares < 0x1p-100, 0x1p90, where(squares == INFINITY, 0x1p-80, 1.0));
    auto scaled = x * factor;
    inverse = rsqrt(mean(scaled * scaled, -1) + epsilon * factor * factor) * factor;
  });
  return inverse;
}

Value softmax_exp(const Value& difference, bool uses_exp2) {
  return uses_exp2 ? exp2(difference * std::numbers::log2e) : exp(difference);
}

Value softmax_of(const Value& x, bool uses_exp2) {
  auto weights = softmax_exp(x - amax(x, -1), uses_exp2);
  return weights * (1 / sum(weights, -1));
}

Largest largest_of(const Value& stored, const Value& places) {
  auto x = is_float(stored.dtype()) ? stored.to(f32) : stored;
  auto largest = amax(x, 1);
  auto is_largest = x == largest || x != x;  // NOLINT(misc-redundant-expression): NaN
  return {largest, amin(where(is_largest, places, INT32_MAX), 1)};
}

void append_rows(Builder& k, const TensorRef& table, Value& count, const Value& end, const Operand& step,
                 const std::function<std::vector<Value>(const Value&)>& row) {
  constexpr int64_t kRowsAtOnce = 16;
  for (auto first : k.range(0, end, k.constant(kRowsAtOnce) * step)) {
    const Value added = minimum((end - first + step - 1) / step, kRowsAtOnce);
    const Dim rows = upto(kRowsAtOnce, added);
    int64_t column = 0;
    for (const Value& entries : row(k.iota(rows).reshape({kRowsAtOnce, 1}) * step + first))
      table.store({count, column++}, entries.broadcast({rows, 1}));
    count += added;
  }
}

void require_between(Builder& k, const TensorRef& vector, const std::string& name, const Operand& low,
                     const Operand& high) {
  for (auto i : k.range(vector.size(0))) {
    auto value = vector.at({i});
    k.require(value >= low && value < high, "`" + name + "`[{}] is {}, but must be at least {} and below {}",
              {i, value, low, high});
  }
}

void store_ranks(Builder& k, const TensorRef& vector, const TensorRef& ranks) {
  count_pairs(
      k, vector,
      [](const Value& own, const Value& other, const Value& is_earlier) {
        return other < own || (other == own && is_earlier);
      },
      [&](const Value& first, const Value& /*own*/, const Value& counts) {
        ranks.store({first}, counts.to(ranks.dtype()));
      });
}

void require_slots(Builder& k, const TensorRef& slots, const std::string& name, const Value& high, int64_t capacity) {
  const auto require_in_cache = [&](const Value& i) {
    k.require(slots.at({i}) < high, "`" + name + "`[{}] is {}, but the cache has {} rows", {i, slots.at({i}), high});
  };
  const auto require_no = [&](const Value& repeated) {
    k.require(repeated < 0, "`" + name + "` names row {} more than once", {repeated});
  };
  const auto require_none = [&](const Value& is_repeated, const Value& rows) {
    require_no(amax(where(is_repeated, rows, -1), 0).item());
  };
  const auto by_pairs = [&] {
    count_pairs(
        k, slots, [](const Value& own, const Value& other, const Value& /*is_earlier*/) { return own == other; },
        [&](const Value& first, const Value& own, const Value& counts) {
          for (auto i : k.range(first, first + own.extent(0))) require_in_cache(i);
          require_none(counts > 1, own);
        });
  };
  // Each claims its row. Of several that do so at once, one wins on a GPU, and the others then see that they lost.
  const auto by_claims = [&] {
    const TensorRef owners = k.local("owners", i32, {high});
    for (auto i : k.independent(slots.size(0)))
      k.when(slots.at({i}) >= 0 && slots.at({i}) < high, [&] { owners.store({slots.at({i})}, i.to(i32)); });
    for (auto i : k.range(slots.size(0))) {
      require_in_cache(i);
      auto slot = slots.at({i});
      k.when(slot >= 0, [&] { require_no(where(owners.at({slot}) == i.to(i32), -1, slot)); });
    }
  };
  constexpr int64_t kMostCompared = 1024;
  if (capacity == 0) return k.when(slots.size(0) <= kMostCompared, by_pairs, by_claims);
  for (auto i : k.range(slots.size(0))) require_in_cache(i);
  auto sorted = sort(slots.load({0}, {capacity}), 0).values;
  auto later = sorted.slice({1}, {capacity}, Bounds::clipped);
  require_none(later == sorted.slice({0}, {later.dim(0)}), later);
}

void require_ends(Builder& k, const TensorRef& ends, const std::string& name, const std::optional<Value>& total) {
  for (auto b : k.range(ends.size(0)))
    k.require(ends.at({b}) >= start_of(ends, b), "`" + name + "`[{}] is {}, but a running total cannot fall from {}",
              {b, ends.at({b}), start_of(ends, b)});
  auto last = k.constant(0);
  k.when(ends.size(0) > 0, [&] { last = ends.at({ends.size(0) - 1}); });
  if (total) k.require(last == *total, "`" + name + "` ends at {}, but there are {} tokens", {last, *total});
}

Value page_at(Builder& k, const TensorRef& table, const Value& sequence, const Value& place, const Value& pages) {
  k.require(place < table.size(1), "sequence {} needs entry {} of `block_table`, which has only {}",
            {sequence, place, table.size(1)});
  auto page = table.at({sequence, place});
  k.require(page >= 0 && page < pages, "`block_table`[{}, {}] is {}, but the cache has {} blocks",
            {sequence, place, page, pages});
  return page;
}

}  // namespace kw::ops
