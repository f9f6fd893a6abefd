// Overlaps one iteration's arithmetic with the next iteration's reading.
#include "backend/cpu/casts.h"
#include "backend/cpu/elements.h"

namespace kw::cpu {
namespace {

using ir::Opcode;

/// A cheaper expression waits for memory whatever is done, and the CPU's own prefetcher follows it.
constexpr int kLeastCost = 5;
constexpr size_t kMostWindows = 2;
constexpr int kDeepestOffset = 8;

/// A scalar as it will be once `index` has grown by `step`. Null unless it is made from that by sums and products.
Reg moved(Context& context, ir::Value value, ir::Value index, int64_t step, int depth = kDeepestOffset) {
  if (value == index) return context.scalar(index) + step;
  const ir::Op* op = context.nests.definition(value);
  if (op == nullptr || depth == 0 || !is_integer(context.dtype(value)) ||
      (op->code != Opcode::add && op->code != Opcode::mul && op->code != Opcode::cast))
    return {};
  Regs next;
  for (const ir::Value operand : op->operands) next.push_back(moved(context, operand, index, step, depth - 1));
  if (!next.front() && !next.back()) return {};
  for (size_t i = 0; i < next.size(); ++i)
    if (!next[i]) next[i] = context.scalar(op->operands[i]);
  if (op->code == Opcode::cast)
    return cast(context.code, next[0], context.dtype(op->operands[0]), context.dtype(value));
  return op->code == Opcode::add ? next[0] + next[1] : next[0] * next[1];
}

std::optional<View> next_window(Context& context, const ir::Op& load) {
  const std::span<const ir::Value> offsets = context.kernel.offsets(load);
  for (const ir::Op* loop = context.nests.place(load).parent; loop != nullptr;
       loop = context.nests.place(*loop).parent) {
    if (loop->code == Opcode::branch) continue;
    for (size_t i = ir::index_count(*loop); i-- > 0;) {
      // A step that is not constant comes from sharing a tile among threads, and is seldom taken twice.
      const std::optional<int64_t> step = context.kernel.known(loop->operands[i * ir::kRangeOperands + 2]);
      for (size_t axis = 0; step && axis < offsets.size(); ++axis) {
        Regs next = context.scalars(offsets);
        next[axis] = moved(context, offsets[axis], loop->blocks[0].arguments[i], *step);
        if (next[axis])
          return context.tensors[load.tensor].window(context.code, next, context.kernel.window_rank(load));
      }
    }
  }
  return std::nullopt;
}

/// The tile whose positions a nest runs through.
ir::Value covered_by(const ir::Op& root) {
  return root.code == Opcode::store || root.code == Opcode::reduce ? root.operands[0] : root.result();
}

int cost_of(const Context& context, const ir::Op& root) {
  return root.code == Opcode::store ? context.schedule(root.operands[0]).reading_cost()
                                    : context.schedule(root.result()).cost;
}

}  // namespace

std::vector<View> next_iteration_windows(Context& context, const ir::Op& root) {
  const ir::Op* parent = context.nests.place(root).parent;
  if (parent == nullptr || cost_of(context, root) < kLeastCost) return {};
  const bool is_in_first_block = context.nests.place(root).begin < context.nests.end_of(parent->blocks[0]);
  const Shape& shape = context.shape(covered_by(root));
  std::vector<const ir::Op*> loads;
  for (const ir::Op& op : parent->blocks[is_in_first_block ? 0 : 1].ops) {
    const bool is_later = context.nests.place(op).begin > context.nests.place(root).begin;
    if (is_tile_root(context.kernel, op) &&
        (op.code == Opcode::store || op.code == Opcode::reduce || is_map(op.code)) &&
        context.shape(covered_by(op)) == shape && cost_of(context, op) >= cost_of(context, root) + (is_later ? 0 : 1) &&
        &op != &root)
      return {};
    const auto is_same = [&](const ir::Op* other) {
      return other->tensor == op.tensor && other->operands == op.operands;
    };
    if (op.code == Opcode::load && !is_later && context.shape(op.result()) == shape &&
        std::ranges::none_of(loads, is_same))
      loads.push_back(&op);
  }
  std::vector<View> windows;
  for (const ir::Op* load : loads)
    if (const std::optional<View> window = windows.size() < kMostWindows ? next_window(context, *load) : std::nullopt)
      windows.push_back(*window);
  return windows;
}

void prefetch_windows(Context& context, const std::vector<View>& windows, const Position& position) {
  for (const View& next : windows) {
    for (int64_t lane = 0; !position.count && lane < position.lanes; lane += kCacheLine / size_of(next.dtype)) {
      Regs index = position.index;
      index[position.axis] = index[position.axis] + lane;
      context.code.prefetch(next.address(context.code, index), Cache::l2);
    }
  }
}

}  // namespace kw::cpu
