// Tiles the body of each parallel loop along an axis whose positions never combine: to fit the target's memories, and
// to occupy threads. No sum is reordered, so the number of chunks, which a launch may decide, cannot change a result.
//
//   parallel %i in 0 to %m step 64 {            parallel %i in 0 to %m step 64, %j in 0 to 64 step 4 {
//     %t = load @x[%i, 0] : <64x1024>     ->      %t = load @x[%i + %j, 0] : <4x1024>
//     store reduce add %t axis 1 ...              store reduce add %t axis 1 ...
//   }                                           }
//
// It stands after every pass that makes parallel loops. This file decides where to cut, and cut_axis.cpp cuts.
#include <cmath>

#include "analysis/cost.h"
#include "passes/partials.h"

namespace kw::passes {
namespace {

/// Shorter runs of contiguous elements waste cache lines and defeat the prefetcher.
constexpr int64_t kShortestRun = 64;

class Splitter {
 public:
  Splitter(Kernel& kernel, const SplitLimits& limits, Op& parallel)
      : kernel_(kernel), limits_(limits), parallel_(parallel), has_matmul_(contains(body(), Opcode::matmul)) {}

  void run(Builder before) {
    for (size_t round = 0; round < kMaxRank && cut_for_cache(); ++round) {
    }
    while (has_matmul_ && cut_long_side()) {
    }
    if (estimate_work(kernel_, body()) >= limits_.min_parallel_work) cut_for_threads(before);
  }

  int64_t most_chunks() {
    int64_t most = 1;
    for (const SeparableAxis& axis : separable_axes(kernel_, body())) most = std::max(most, most_chunks(axis));
    return most;
  }

 private:
  int64_t most_chunks(const SeparableAxis& axis) { return axis.capacity / shortest_worthwhile(axis); }
  Block& body() { return parallel_.blocks[0]; }
  int64_t bytes(Value tile) const {
    return element_count(kernel_.type(tile).shape) * std::max<int64_t>(4, size_of(kernel_.type(tile).dtype));
  }

  /// The largest tile that is likely to be kept in memory. A matmul blocks its own operands.
  std::optional<Value> largest_resident() {
    std::optional<Value> largest;
    const auto consider = [&](Value value) {
      if (!largest || bytes(value) > bytes(*largest)) largest = value;
    };
    walk(body(), [&](const Op& op) {
      if (works_along_axis(op.code)) consider(op.operands[0]);
      if (op.code == Opcode::matmul || is_control(op.code) || !has_matmul_) std::ranges::for_each(op.results, consider);
    });
    return largest;
  }

  /// Chunks are multiples of this.
  int64_t granule(const SeparableAxis& axis) const {
    if (has_matmul_ && std::ranges::any_of(axis.position, [&](const auto& entry) {
          return entry.second >= kernel_.type(entry.first).rank() - 2;
        }))
      return limits_.matmul_granule;
    const bool innermost = std::ranges::any_of(axis.position, [&](const auto& entry) {
      const Type& type = kernel_.type(entry.first);
      return entry.second == type.rank() - 1 && type.rank() > 1;
    });
    return innermost ? kShortestRun : 1;
  }

  /// Each chunk repeats the work that lacks the axis. This is the shortest chunk for which that is a small share.
  int64_t shortest_worthwhile(const SeparableAxis& axis) {
    double repeated = 0;
    double divided = 1;
    walk(body(), [&](const Op& op) {
      if (is_write(op.code) && !axis.position.contains(op.operands[0])) repeated += estimate_work(kernel_, op);
      if (is_control(op.code) || op.results.empty()) return;
      const bool free = is_access(op.code) || op.code == Opcode::cast || kind_of(op.code) == Kind::shape;
      if (axis.position.contains(op.result()))
        divided += estimate_work(kernel_, op);
      else if (!free)
        repeated += estimate_work(kernel_, op);
    });
    const double length = std::min(1.0, 8 * repeated / divided) * static_cast<double>(axis.capacity);
    return round_up(std::max<int64_t>(1, static_cast<int64_t>(length)), granule(axis));
  }

  double cache_budget() {
    ValueSet offsets;  // which are reduced only to check them
    walk(body(), [&](const Op& op) {
      if (is_indexed(op.code)) offsets.insert(kernel_.offsets(op).begin(), kernel_.offsets(op).end());
    });
    bool has_reduction = false;
    walk(body(), [&](const Op& op) {
      if (!works_along_axis(op.code)) return;
      if (offsets.contains(op.operands[0]))
        offsets.insert(op.result());
      else
        has_reduction = true;
    });
    if (has_reduction) return has_matmul_ ? limits_.matmul_reduction_bytes : limits_.reduction_bytes;
    return has_matmul_ ? limits_.matmul_bytes : limits_.elementwise_bytes;
  }

  bool cut_for_cache() {
    const std::optional<Value> largest = largest_resident();
    const auto budget = static_cast<int64_t>(cache_budget());
    if (!largest || bytes(*largest) <= budget) return false;

    std::vector<SeparableAxis> axes = separable_axes(kernel_, body());
    std::erase_if(axes, [&](const SeparableAxis& axis) { return !axis.position.contains(*largest); });
    for (const SeparableAxis& axis : axes) {
      int64_t length = budget / (bytes(*largest) / axis.capacity);
      // A square matmul packs the least for its area.
      if (has_matmul_ && axes.size() > 1 && granule(axis) > 1)
        length = std::max(length, static_cast<int64_t>(std::sqrt(budget / 4)));
      length = std::max(length / granule(axis) * granule(axis), shortest_worthwhile(axis));
      length = round_up(ceil_div(axis.capacity, ceil_div(axis.capacity, length)), granule(axis));
      if (length >= axis.capacity) continue;
      cut_axis(kernel_, parallel_, axis, length, kernel_.constant(length), granule(axis));
      return true;
    }
    return false;
  }

  bool cut_long_side() {
    if (limits_.longest_matmul_side == INT64_MAX) return false;
    for (const SeparableAxis& axis : separable_axes(kernel_, body())) {
      const int64_t length = round_up(std::max(limits_.longest_matmul_side, shortest_worthwhile(axis)), granule(axis));
      if (length >= axis.capacity) continue;
      cut_axis(kernel_, parallel_, axis, length, kernel_.constant(length), granule(axis));
      return true;
    }
    return false;
  }

  /// Into how many tasks to cut each iteration. A launch decides that by its threads.
  Value count_tasks(Builder& out, int64_t most) {
    Value tasks = kernel_.constant(1);
    for (const Range& range : ranges_of(kernel_, parallel_))
      tasks = out.map(Opcode::mul, {tasks, divide_up(out, out.map(Opcode::sub, {range.end, range.begin}), range.step)});
    return out.map(Opcode::task_count, {tasks, kernel_.constant(most)});
  }

  void cut_for_threads(Builder out) {
    const std::vector<SeparableAxis> axes = separable_axes(kernel_, body());
    const auto axis = std::ranges::max_element(axes, {}, [&](const SeparableAxis& each) { return most_chunks(each); });
    if (axis == axes.end() || most_chunks(*axis) < 2) return;
    const Value capacity = kernel_.constant(axis->capacity);
    const Value multiple = kernel_.constant(granule(*axis));
    const Value share = divide_up(out, capacity, count_tasks(out, most_chunks(*axis)));
    const Value rounded = out.map(Opcode::mul, {divide_up(out, share, multiple), multiple});
    const Value step = out.map(Opcode::max, {rounded, kernel_.constant(shortest_worthwhile(*axis))});
    cut_axis(kernel_, parallel_, *axis, axis->capacity, out.map(Opcode::min, {step, capacity}), granule(*axis));
  }

  Kernel& kernel_;
  const SplitLimits& limits_;
  Op& parallel_;
  bool has_matmul_;
};

}  // namespace

int64_t most_chunks(Kernel& kernel, const SplitLimits& limits, Op& parallel) {
  return Splitter(kernel, limits, parallel).most_chunks();
}

void split(Kernel& kernel, const SplitLimits& limits) {
  for_outermost_parallel(kernel, kernel.body,
                         [&](Op& op, Builder before) { Splitter(kernel, limits, op).run(before); });
}

}  // namespace kw::passes
