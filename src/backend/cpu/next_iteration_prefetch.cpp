// Overlaps one iteration's arithmetic with the next iteration's reading.
#include "backend/cpu/casts.h"
#include "backend/cpu/elements.h"

namespace kw::cpu {
namespace {

using ir::Opcode;

/// A cheaper body waits for memory whatever is done, and the CPU's own prefetcher follows it.
constexpr int kLeastCost = 5;
constexpr size_t kMostWindows = 2;
constexpr int kDeepestOffset = 8;
/// The nests of a body share each row in so many parts.
constexpr int64_t kParts = 8;

/// A scalar as it will be once `index` has grown by `step`. Null unless it is made from that by sums, products and
/// looking up in inputs.
Reg moved(Context& context, ir::Value value, ir::Value index, int64_t step, int depth = kDeepestOffset) {
  if (value == index) return context.scalar(index) + step;
  const ir::Op* op = context.nests.definition(value);
  if (op == nullptr || depth == 0 || !is_integer(context.dtype(value))) return {};
  const bool looks_up = op->code == Opcode::load && context.kernel.tensors[op->tensor].role == ir::Role::input &&
                        context.sizes.contains(op->tensor);
  if (!looks_up && op->code != Opcode::add && op->code != Opcode::mul && op->code != Opcode::cast) return {};
  Regs next;
  for (const ir::Value operand : op->operands) next.push_back(moved(context, operand, index, step, depth - 1));
  if (std::ranges::none_of(next, &Reg::operator bool)) return {};
  for (size_t i = 0; i < next.size(); ++i)
    if (!next[i]) next[i] = context.scalar(op->operands[i]);
  if (looks_up) {
    // This is a real load, so it stays inside the tensor, which has the element that this iteration read.
    for (size_t axis = 0; axis < next.size(); ++axis)
      next[axis] = next[axis].max(0).min(context.sizes[op->tensor][axis] - 1);
    return context.load(context.tensors[op->tensor], {next});
  }
  if (op->code == Opcode::cast)
    return cast(context.code, next[0], context.dtype(op->operands[0]), context.dtype(value));
  return op->code == Opcode::add ? next[0] + next[1] : next[0] * next[1];
}

/// The tile whose positions a nest runs through.
ir::Value covered_by(const ir::Op& root) { return is_map(root.code) ? root.result() : root.operands[0]; }

/// Of the work for each position. It is 0 for an operation without a nest that prefetches.
int64_t cost_of(const Context& context, const ir::Op& root) {
  constexpr int kPassesInScan = 4;
  if (!is_tile_root(context.kernel, root) || context.nests.matmul_of(root) != nullptr) return 0;
  if (root.code == Opcode::store)
    return context.store_groups.of(root).size() == 1 ? context.schedule(root.operands[0]).reading_cost() : 0;
  if (!is_map(root.code) && root.code != Opcode::reduce && root.code != Opcode::scan) return 0;
  const ir::TileSchedule& result = context.schedule(root.result());
  if (!is_map(root.code) && result.compute_axis != root.axis) return 0;
  return int64_t{result.cost} * (root.code == Opcode::scan ? kPassesInScan : 1);
}

/// Whether a nest runs through the rows of a window, which may be a few times longer than its own.
bool has_rows_of(const Shape& nest, const Shape& window) {
  constexpr int64_t kMostTimesLonger = 4;
  return !nest.empty() && nest.size() == window.size() && std::equal(nest.begin(), nest.end() - 1, window.begin()) &&
         window.back() % nest.back() == 0 && window.back() <= kMostTimesLonger * nest.back();
}

/// The parts of each row that fall to `root`, from the first to before the second. The nests after a load share a long
/// row of narrow elements by their costs, so that memory is busy throughout. Other rows are quicker left to the
/// costliest.
std::pair<int64_t, int64_t> share_of(const Context& context, const ir::Block& body, const ir::Op& load,
                                     const ir::Op& root) {
  const Shape& window = context.shape(load.result());
  int64_t before = 0, total = 0;
  const ir::Op* costliest = nullptr;
  for (const ir::Op& op : std::span(&load, &body.ops.back() + 1)) {
    const int64_t cost = cost_of(context, op);
    if (cost == 0 || !has_rows_of(context.shape(covered_by(op)), window)) continue;
    if (costliest == nullptr || cost > cost_of(context, *costliest)) costliest = &op;
    if (&op == &root) before = total;
    total += cost;
  }
  if (total < kLeastCost) return {};
  const int64_t size = size_of(context.dtype(load.result()));
  if (size >= 4 || window.back() * size < kParts * kCacheLine) return {0, costliest == &root ? kParts : 0};
  const auto parts = [&](int64_t cost) { return (cost * kParts + total / 2) / total; };
  return {parts(before), parts(before + cost_of(context, root))};
}

}  // namespace

std::optional<View> next_window(Context& context, const ir::Op& access) {
  const std::span<const ir::Value> offsets = context.kernel.offsets(access);
  for (const ir::Op* loop = context.nests.place(access).parent; loop != nullptr;
       loop = context.nests.place(*loop).parent) {
    if (loop->code == Opcode::branch) continue;
    for (size_t i = ir::index_count(*loop); i-- > 0;) {
      // A step that is not constant comes from sharing a tile among threads, and is seldom taken twice.
      const std::optional<int64_t> step = context.kernel.known(loop->operands[i * ir::kRangeOperands + 2]);
      for (size_t axis = 0; step && axis < offsets.size(); ++axis) {
        Regs next = context.scalars(offsets);
        next[axis] = moved(context, offsets[axis], loop->blocks[0].arguments[i], *step);
        if (next[axis])
          return context.tensors[access.tensor].window(context.code, next, context.kernel.window_rank(access));
      }
    }
  }
  return std::nullopt;
}

std::vector<NextWindow> next_iteration_windows(Context& context, const ir::Op& root) {
  const ir::Op* parent = context.nests.place(root).parent;
  if (parent == nullptr || cost_of(context, root) == 0) return {};
  const bool is_in_first_block = context.nests.place(root).begin < context.nests.end_of(parent->blocks[0]);
  const ir::Block& body = parent->blocks[is_in_first_block ? 0 : 1];
  const Shape& shape = context.shape(covered_by(root));
  std::vector<const ir::Op*> loads;
  std::vector<NextWindow> windows;
  for (const ir::Op& op : std::span(body.ops.data(), &root + 1)) {
    const auto is_same = [&](const ir::Op* other) {
      return other->tensor == op.tensor && other->operands == op.operands;
    };
    if (op.code != Opcode::load || loads.size() == kMostWindows || !context.kernel.is_tile(op.result()) ||
        !has_rows_of(shape, context.shape(op.result())) || std::ranges::any_of(loads, is_same))
      continue;
    const std::optional<View> window = next_window(context, op);
    if (!window) continue;
    loads.push_back(&op);
    const auto [begin, end] = share_of(context, body, op, root);
    const int64_t longer = context.shape(op.result()).back() / shape.back();
    if (begin < end)
      windows.push_back(
          {*window, (context.extents(op.result()).back() * begin).quotient(kParts), (end - begin) * longer});
  }
  return windows;
}

void prefetch_run(Context& context, const View& view, const Position& run) {
  for (int64_t done = 0; done < run.lanes && !run.count; done += kCacheLine / size_of(view.dtype)) {
    Regs place = run.index;
    place[run.axis] = place[run.axis] + done;
    context.code.prefetch(view.address(context.code, place), Cache::l2);
  }
}

void prefetch_windows(Context& context, const std::vector<NextWindow>& windows, const Position& position) {
  if (position.count) return;
  for (const NextWindow& next : windows) {
    Position run = position;
    run.index.back() = next.start + (run.index.back() * next.elements).quotient(kParts);
    if (run.axis + 1 == std::ssize(run.index))
      run.lanes = static_cast<int>(ceil_div(run.lanes * next.elements, kParts));
    prefetch_run(context, next.view, run);
  }
}

}  // namespace kw::cpu
