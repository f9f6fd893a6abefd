// Runs a kernel's scalar code with a launch's sizes and scalars, and each loop index as an interval. Where that leaves
// a check in doubt, the loop's trips are cut in two, down to single ones if need be. Only the last tile is usually
// special, so the work does not grow with the sizes.
#include "backend/cuda/host_checks.h"

#include <algorithm>
#include <utility>

#include "analysis/intervals.h"
#include "analysis/queries.h"
#include "ir/evaluate.h"
#include "numeric/dtype.h"
#include "runtime/packed_arguments.h"

namespace kw::cuda {
namespace {

using analysis::Interval;
using ir::Opcode;

bool touches_tiles(const ir::Kernel& kernel, const ir::Op& op) {
  const auto is_tile = [&](ir::Value each) { return kernel.is_tile(each); };
  return std::ranges::any_of(op.operands, is_tile) || std::ranges::any_of(op.results, is_tile);
}

/// Integer tiles stay too where a scalar is made from them, since a clamped index is within bounds whatever it was.
void keep_scalar_code(const ir::Kernel& kernel, ir::Block& block, analysis::ValueSet& needed) {
  const auto is_wanted = [&](const ir::Op& op) {
    if (is_control(op.code))
      return std::ranges::any_of(op.results, [&](ir::Value each) { return !kernel.is_tile(each); }) ||
             analysis::any_op(op, [](const ir::Op& each) {
               return each.code == Opcode::check || each.code == Opcode::print || each.code == Opcode::parallel ||
                      declares_tensor(each.code);
             });
    if (op.code == Opcode::check || op.code == Opcode::print || declares_tensor(op.code)) return true;
    if (!touches_tiles(kernel, op)) return is_map(op.code) || op.code == Opcode::size;
    const bool is_bounded = is_map(op.code) || op.code == Opcode::reduce || op.code == Opcode::reshape;
    return is_bounded && is_integer(kernel.type(op.result()).dtype) && needed.contains(op.result());
  };
  std::vector<ir::Op> kept;
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    for (ir::Block& inner : op->blocks) keep_scalar_code(kernel, inner, needed);
    if (!is_wanted(*op)) continue;
    if (!is_control(op->code)) needed.insert(op->operands.begin(), op->operands.end());
    kept.push_back(std::move(*op));
  }
  block.ops.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

class Forecaster {
 public:
  Forecaster(const ir::Kernel& kernel, const Binding& binding, int64_t grid_bytes, int64_t block_bytes)
      : kernel_(kernel),
        binding_(binding),
        intervals_(kernel),
        values_(kernel.values.size()),
        picked_(kernel.tensors.size()),
        tops_{grid_bytes, block_bytes},
        forecast_{.may_fail = false, .grid_bytes = grid_bytes, .block_bytes = block_bytes, .tasks = 1} {
    for (size_t i = 0; i < kernel.sizes.size(); ++i) set(kernel.sizes[i], Number::of_integer(binding.sizes[i]));
    for (size_t i = 0; i < kernel.parameters.size(); ++i)
      if (!kernel.parameters[i].is_tensor()) set(kernel.parameters[i].scalar, binding.scalars[i]);
  }

  Forecast run() {
    if (block(kernel_.body, Reach::certain)) return forecast_;
    return {.failure = forecast_.failure, .fails_first = forecast_.fails_first};
  }

 private:
  /// About a millisecond's worth.
  static constexpr int64_t kMostSteps = 40'000;
  static constexpr int64_t kMostCarriedTrips = 1024;

  /// Whether the code at hand runs: surely, for some of the trips at hand, or as data decides.
  enum class Reach : uint8_t { certain, some_trips, data };
  struct Known {
    bool is_data = true;
    std::optional<Number> number{};
  };
  struct Trips {
    int64_t begin, step, count;
  };

  Known known(ir::Value value) const {
    const std::optional<Number>& constant = kernel_[value].constant;
    return constant ? Known{false, constant} : values_[static_cast<size_t>(value)];
  }
  bool is_data(std::span<const ir::Value> values) const {
    return std::ranges::any_of(values, [&](ir::Value each) { return known(each).is_data; });
  }
  std::optional<Shape> integers(std::span<const ir::Value> values) const {
    Shape all;
    for (const ir::Value value : values) {
      const std::optional<Number> number = known(value).number;
      if (!number) return std::nullopt;
      all.push_back(number->integer());
    }
    return all;
  }

  void set(ir::Value value, Number number) {
    values_[static_cast<size_t>(value)] = {false, number};
    intervals_.set(value, {number.integer(), number.integer()});
  }
  void set(ir::Value value, Interval range, bool depends_on_data) {
    if (range.low == range.high) return set(value, Number::of_integer(range.low));
    values_[static_cast<size_t>(value)] = {depends_on_data};
    intervals_.set(value, range);
  }
  void forget(std::span<const ir::Value> values, bool depends_on_data) {
    for (const ir::Value value : values) {
      const DType dtype = kernel_.type(value).dtype;
      set(value, casts_exactly(dtype, i64) ? Interval{least_integer(dtype), greatest_integer(dtype)} : Interval{},
          depends_on_data);
    }
  }
  /// All at once, since a loop may swap its values.
  void hand_over(std::span<const ir::Value> from, std::span<const ir::Value> to) {
    std::vector<std::pair<Known, Interval>> all;
    for (const ir::Value value : from) all.emplace_back(known(value), intervals_.of(value));
    for (size_t i = 0; i < to.size(); ++i) {
      values_[static_cast<size_t>(to[i])] = all[i].first;
      intervals_.set(to[i], all[i].second);
    }
  }

  // These give false to ask for fewer trips at a time. Once `has_ended`, that goes all the way out.
  bool has_ended() const { return steps_ > kMostSteps || forecast_.failure; }
  bool leave_to_gpu() {
    forecast_.may_fail = true;
    return true;
  }
  /// For a doubt that `values` and the way here leave.
  bool settle_later(std::span<const ir::Value> values) {
    return (is_data(values) || wide_loops_ == 0) && leave_to_gpu();
  }

  bool block(const ir::Block& block, Reach reach) {
    const std::array tops = tops_;
    ++steps_;
    const bool is_settled = std::ranges::all_of(
        block.ops, [&](const ir::Op& op) { return ++steps_ <= kMostSteps && operation(op, reach); });
    tops_ = tops;
    return is_settled && !has_ended();
  }

  bool operation(const ir::Op& op, Reach reach) {
    if (op.code == Opcode::check) return check(op, reach);
    if (op.code == Opcode::alloc) return alloc(op);
    if (op.code == Opcode::view) return view(op);
    if (op.code == Opcode::print) return leave_to_gpu();
    if (op.code == Opcode::branch) return branch(op, reach);
    if (op.code == Opcode::loop) return loop(op, reach);
    if (op.code == Opcode::parallel) {
      if (!is_in_task_) count_tasks(op);
      const bool was_in_task = std::exchange(is_in_task_, true), is_settled = indices(op, 0, reach);
      is_in_task_ = was_in_task;
      return is_settled;
    }
    if (op.code == Opcode::pick)
      picked_[op.tensor] = op.operands[0];
    else if (op.code == Opcode::size)
      size_of_item(op);
    else if (touches_tiles(kernel_, op))
      intervals_.set(op.result(), intervals_.of_result(op));  // it stays data
    else
      map(op);
    return true;
  }

  void map(const ir::Op& op) {
    numbers_.clear();
    for (const ir::Value operand : op.operands)
      if (const std::optional<Number> number = known(operand).number) numbers_.push_back(*number);
    // A GPU may round a float's arithmetic in another way.
    const bool rounds = is_float(kernel_.type(op.result()).dtype) && op.code != Opcode::select;
    if (rounds) return forget(op.results, true);
    if (numbers_.size() == op.operands.size()) return set(op.result(), ir::evaluate(kernel_, op, numbers_));
    if (const std::optional<Number> chosen = known(op.operands[0]).number; chosen && op.code == Opcode::select)
      return hand_over(std::span(op.operands).subspan(chosen->integer() != 0 ? 1 : 2, 1), op.results);
    Interval range = intervals_.of_result(op);
    if (kernel_.type(op.result()).dtype == boolean) {
      const Interval a = intervals_.of(op.operands[0]), b = intervals_.of(op.operands.back());
      if (op.code == Opcode::bit_or) range = {a.low | b.low, a.high | b.high};
      if (op.code == Opcode::bit_and) range = {a.low & b.low, a.high & b.high};
    }
    set(op.result(), range, is_data(op.operands));
  }

  void size_of_item(const ir::Op& op) {
    const ir::TensorInfo& item = kernel_.tensors[op.tensor];
    if (item.role != ir::Role::item) return forget(op.results, true);
    const std::span<const Tensor> list = binding_.lists[item.source];
    const Interval index = intervals_.of(picked_[op.tensor]);
    Interval sizes{INT64_MAX, 0};
    for (int64_t i = std::max<int64_t>(index.low, 0); i <= std::min(index.high, std::ssize(list) - 1); ++i)
      sizes = {std::min(sizes.low, list[i].shape()[op.axis]), std::max(sizes.high, list[i].shape()[op.axis])};
    set(op.result(), {std::min(sizes.low, sizes.high), sizes.high}, known(picked_[op.tensor]).is_data);
  }

  bool check(const ir::Op& op, Reach reach) {
    const Interval truth = intervals_.of(op.operands[0]);
    if (truth.low > 0) return true;
    if (truth.high > 0) return settle_later(std::span(op.operands).first(1));
    if (reach == Reach::data) return leave_to_gpu();
    const std::optional<Shape> shown = integers(std::span(op.operands).subspan(1));
    if (!shown || wide_loops_ > 0 || reach != Reach::certain) return settle_later(op.operands);
    Failure& failure =
        forecast_.failure.emplace(Failure{{CheckSite::Kind::check, op.location, op.message, shown->size()}, {}});
    std::ranges::copy(*shown, failure.fault.values);
    forecast_.fails_first = !forecast_.may_fail;
    return false;
  }

  bool alloc(const ir::Op& op) {
    constexpr Int128 kBeyondMemory = Int128{1} << 48;
    Int128 bytes = size_of(kernel_.tensors[op.tensor].dtype);
    bool is_empty = false;
    for (const ir::Value size : op.operands) {
      bytes = std::min(bytes * std::max<int64_t>(intervals_.of(size).high, 1), kBeyondMemory);
      is_empty = is_empty || intervals_.of(size).high <= 0;
    }
    if (is_empty && bytes < kBeyondMemory) bytes = 0;  // beyond that, its strides may not fit
    std::optional<int64_t>& most = is_in_task_ ? forecast_.block_bytes : forecast_.grid_bytes;
    const bool is_small = bytes <= (is_in_task_ ? kBlockLocalBytes : kGridLocalBytes);
    if (!is_small && (!integers(op.operands) || bytes == kBeyondMemory)) {
      if (!settle_later(op.operands)) return false;
      most.reset();
    }
    int64_t& top = tops_[is_in_task_ ? 1 : 0];
    top += round_up(static_cast<int64_t>(bytes), 128);
    if (most) most = std::max(*most, top);
    return true;
  }

  /// The GPU words any error.
  bool view(const ir::Op& op) {
    const std::optional<Shape> sizes = integers(op.operands);
    if (!sizes) return settle_later(op.operands);
    const ir::TensorInfo& tensor = kernel_.tensors[op.tensor];
    const ir::TensorInfo& source = kernel_.tensors[tensor.source];
    const auto bytes = checked_byte_count(tensor.dtype, {sizes->begin(), sizes->begin() + tensor.rank});
    const bool fits = bytes && bytes == checked_byte_count(source.dtype, {sizes->begin() + tensor.rank, sizes->end()});
    const int root = kernel_.root(op.tensor);
    if (kernel_.tensors[root].role == ir::Role::local) return fits || leave_to_gpu();
    const Tensor* given = std::cmp_less(root, binding_.tensors.size()) ? binding_.tensors[root] : nullptr;
    const bool is_plain = given != nullptr && is_contiguous(*given) &&
                          reinterpret_cast<uintptr_t>(given->data()) % size_of(tensor.dtype) == 0;
    return (fits && is_plain) || leave_to_gpu();
  }

  static bool is_contiguous(const Tensor& tensor) {
    const Shape dense = row_major_strides(tensor.shape());
    for (size_t axis = 0; axis < dense.size(); ++axis)
      if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != dense[axis]) return false;
    return tensor.c0() == 0;
  }

  bool branch(const ir::Op& op, Reach reach) {
    const Known condition = known(op.operands[0]);
    if (condition.number) {
      const ir::Block& arm = op.blocks[condition.number->integer() != 0 ? 0 : 1];
      if (!block(arm, reach)) return false;
      hand_over(arm.yields, op.results);
      return true;
    }
    reach = std::max(reach, condition.is_data ? Reach::data : Reach::some_trips);
    if (!block(op.blocks[0], reach) || !block(op.blocks[1], reach)) return false;
    forget(op.results, condition.is_data);
    return true;
  }

  std::optional<Trips> trips_of(const ir::Op& op, size_t index) const {
    const auto range = integers(std::span(op.operands).subspan(index * ir::kRangeOperands, ir::kRangeOperands));
    if (!range) return std::nullopt;
    const int64_t begin = (*range)[0], end = (*range)[1], step = std::max<int64_t>((*range)[2], 1);
    const Int128 count = begin < end ? (Int128{end} - begin - 1) / step + 1 : 0;
    return Trips{begin, step, static_cast<int64_t>(std::min<Int128>(count, INT64_MAX))};
  }

  void count_tasks(const ir::Op& parallel) {
    Int128 count = 1;
    for (size_t index = 0; index < ir::index_count(parallel) && forecast_.tasks; ++index) {
      const std::optional<Trips> trips = trips_of(parallel, index);
      if (!trips) return forecast_.tasks.reset();
      count = std::min<Int128>(count * trips->count, INT32_MAX);
    }
    if (forecast_.tasks) forecast_.tasks = std::max(*forecast_.tasks, static_cast<int64_t>(count));
  }

  /// One that carries numbers, such as a running offset, goes trip by trip for as long as any of them is known.
  bool loop(const ir::Op& op, Reach reach) {
    const ir::Block& body = op.blocks[0];
    const auto carried = std::span(body.arguments).subspan(1);
    hand_over(std::span(op.operands).subspan(ir::kRangeOperands), carried);
    const auto carries_numbers = [&] {
      return std::ranges::any_of(carried, [&](auto x) { return !known(x).is_data; });
    };
    const std::optional<Trips> trips = trips_of(op, 0);
    if (trips && !op.is_while && trips->count <= kMostCarriedTrips) {
      int64_t done = 0;
      for (; done < trips->count && carries_numbers(); ++done) {
        if (!some_trips(op, 0, *trips, done, 1, reach)) return false;
        hand_over(body.yields, carried);
      }
      if (done < trips->count) forget(carried, true);
      if (!some_trips(op, 0, *trips, done, trips->count - done, reach)) return false;
      hand_over(carried, op.results);
      return true;
    }
    forget(carried, true);
    forget(op.results, true);
    return indices(op, 0, op.is_while ? Reach::data : reach);
  }

  /// A loop from one of its indices inward.
  bool indices(const ir::Op& op, size_t index, Reach reach) {
    if (index == ir::index_count(op)) return block(op.blocks[0], reach);
    if (const std::optional<Trips> trips = trips_of(op, index))
      return some_trips(op, index, *trips, 0, trips->count, reach);
    const auto range = std::span(op.operands).subspan(index * ir::kRangeOperands, ir::kRangeOperands);
    const int64_t low = intervals_.of(range[0]).low, end = intervals_.of(range[1]).high;
    if (low >= end) return true;
    set(op.blocks[0].arguments[index], {low, end - 1}, is_data(range));
    return indices(op, index + 1, std::max(reach, is_data(range) ? Reach::data : Reach::some_trips));
  }

  bool some_trips(const ir::Op& op, size_t index, const Trips& trips, int64_t first, int64_t count, Reach reach) {
    if (count == 0) return true;
    const auto at = [&](int64_t trip) { return static_cast<int64_t>(trips.begin + Int128{trip} * trips.step); };
    set(op.blocks[0].arguments[index], {at(first), at(first + count - 1)}, false);
    const int is_wide = count > 1 ? 1 : 0;
    wide_loops_ += is_wide;
    const bool is_settled = indices(op, index + 1, reach);
    wide_loops_ -= is_wide;
    if (is_settled || count == 1 || has_ended()) return is_settled;
    const int64_t part = count == trips.count ? count - 1 : count / 2;
    return some_trips(op, index, trips, first, part, reach) &&
           some_trips(op, index, trips, first + part, count - part, reach);
  }

  const ir::Kernel& kernel_;
  const Binding& binding_;
  analysis::Intervals intervals_;
  std::vector<Known> values_;
  ir::Values picked_;  // the index of each item
  std::vector<Number> numbers_;
  std::array<int64_t, 2> tops_;  // of the grid's pool and a block's
  Forecast forecast_;
  bool is_in_task_ = false;
  int wide_loops_ = 0;  // around the code at hand, with more than one trip in their index
  int64_t steps_ = 0;
};

}  // namespace

HostChecks::HostChecks(ir::Kernel lowered, const Module& module)
    : scalars_(std::move(lowered)), grid_bytes_(module.grid_bytes), block_bytes_(module.block_bytes) {
  analysis::ValueSet needed;
  keep_scalar_code(scalars_, scalars_.body, needed);
}

std::shared_ptr<const Forecast> HostChecks::forecast(const ir::Kernel& kernel, const Binding& binding) const {
  PackedArguments key;
  key.pack(kernel, binding);
  for (const AddressSlot& slot : key.addresses) key.values[slot.position] %= 16;  // only their alignment counts
  for (const TableSlot& table : key.tables) key.values[table.position] = static_cast<int64_t>(table.count);
  if (auto found = known_.find(key.values)) return std::move(*found);
  auto made = std::make_shared<const Forecast>(Forecaster(scalars_, binding, grid_bytes_, block_bytes_).run());
  known_.insert(key.values, made);
  return made;
}

}  // namespace kw::cuda
