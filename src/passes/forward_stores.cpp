// A local tensor that is put together from pieces at constant places, and then read, need not exist: each load becomes
// a concatenation of the pieces, which its reader can fuse.
#include <algorithm>
#include <utility>

#include "analysis/queries.h"
#include "ir/writer.h"
#include "passes/passes.h"
#include "passes/schedule.h"

namespace kw::passes {
namespace {

using namespace analysis;
using namespace ir;
using ir::Kernel;  // not the public one

/// Finding how pieces fit together takes time that grows with the square of their number.
constexpr size_t kMaxPieces = 1024;

struct Box {
  Shape begin;
  Shape size;

  int64_t end(size_t axis) const { return begin[axis] + size[axis]; }
  bool meets(const Box& other) const {
    for (size_t axis = 0; axis < begin.size(); ++axis)
      if (end(axis) <= other.begin[axis] || other.end(axis) <= begin[axis]) return false;
    return true;
  }
  bool holds(const Box& other) const {
    for (size_t axis = 0; axis < begin.size(); ++axis)
      if (other.begin[axis] < begin[axis] || end(axis) < other.end(axis)) return false;
    return true;
  }
};

struct Piece {
  Box box;
  Value tile;
  int line;
  /// The load that made the tile, if reading the same place later gives the same.
  std::optional<Op> load;
};

/// A box that lies within one piece, or is cut along `axis` into `parts`.
struct Layout {
  Box box;
  const Piece* piece = nullptr;
  int axis = 0;
  std::vector<Layout> parts{};
};

std::optional<Box> box_of(const Kernel& kernel, const Op& op) {
  if (op.code != Opcode::load && op.code != Opcode::store) return std::nullopt;
  Box box{{}, kernel.type(Kernel::accessed(op)).shape};
  for (const Value offset : kernel.offsets(op)) {
    box.begin.push_back(kernel.known(offset).value_or(-1));
    if (box.begin.back() < 0 || box.begin.back() > kMaxTileElements) return std::nullopt;
  }
  return box.begin.size() == box.size.size() && !box.size.empty() ? std::optional(box) : std::nullopt;
}

/// The places within `box` where it can be cut along `axis` without cutting a piece, and then its end.
Shape clean_cuts(const Box& box, const std::vector<const Piece*>& pieces, size_t axis) {
  std::set<int64_t> cuts{box.end(axis)};
  for (const Piece* piece : pieces) {
    const int64_t place = piece->box.begin[axis];
    const auto spans = [&](const Piece* other) {
      return other->box.begin[axis] < place && place < other->box.end(axis);
    };
    if (place > box.begin[axis] && std::ranges::none_of(pieces, spans)) cuts.insert(place);
  }
  return {cuts.begin(), cuts.end()};
}

std::optional<Layout> lay_out(const Box& box, std::vector<const Piece*> pieces) {
  std::erase_if(pieces, [&](const Piece* piece) { return !piece->box.meets(box); });
  if (pieces.size() == 1 && pieces[0]->box.holds(box)) return Layout{box, pieces[0]};
  // The last axes first, which leaves stacks of rows that one gather can read.
  for (size_t axis = box.begin.size(); axis-- > 0;) {
    const Shape cuts = clean_cuts(box, pieces, axis);
    if (cuts.size() == 1) continue;
    Layout layout{box, nullptr, static_cast<int>(axis)};
    Box part = box;
    for (const int64_t cut : cuts) {
      part.size[axis] = cut - part.begin[axis];
      std::optional<Layout> inner = lay_out(part, pieces);
      if (!inner) return std::nullopt;
      layout.parts.push_back(std::move(*inner));
      part.begin[axis] = cut;
    }
    return layout;
  }
  return std::nullopt;
}

/// Whether the parts are too many to fuse, but are all rows of the same columns of one tensor.
bool is_stack_of_rows(const Layout& layout) {
  if (layout.axis != 0 || layout.parts.size() <= kMaxFusedPieces) return false;
  const auto columns = [](const Layout& part) -> std::optional<std::tuple<int, Values, Shape>> {
    if (part.piece == nullptr || !part.piece->load) return std::nullopt;
    const Values& operands = part.piece->load->operands;
    const auto rank = std::ssize(part.box.size);
    const Shape& begin = part.piece->box.begin;
    return std::tuple(part.piece->load->tensor, Values(operands.end() - 2 * rank + 1, operands.end() - rank),
                      Shape(begin.begin() + 1, begin.end()));
  };
  return std::ranges::all_of(
      layout.parts, [&](const Layout& part) { return columns(part) && columns(part) == columns(layout.parts[0]); });
}

bool needs_a_copy(const Layout& layout) {
  return (layout.parts.size() > kMaxFusedPieces && !is_stack_of_rows(layout)) ||
         std::ranges::any_of(layout.parts, needs_a_copy);
}

/// Writes what one load becomes.
class Replacement {
 public:
  Replacement(Kernel& kernel, const Op& load, Shape origin, std::vector<Op>& ops)
      : kernel_(kernel), load_(load), origin_(std::move(origin)), out_(kernel, ops, load.location) {}

  Value build(const Layout& layout) {
    if (layout.piece != nullptr)
      return out_.slice(layout.piece->tile, checked_offsets(layout), layout.box.size, extents(layout.box));
    if (is_stack_of_rows(layout)) return gather(layout);
    Op concat{.code = Opcode::concat, .axis = layout.axis};
    for (const Layout& part : layout.parts) concat.operands.push_back(build(part));
    return out_.tile(std::move(concat), {}, extents(layout.box));
  }

 private:
  Value plus(Value value, int64_t constant) { return out_.map(Opcode::add, {value, kernel_.constant(constant)}); }

  /// How much of a box the load reads.
  Values extents(const Box& box) {
    Values result;
    for (size_t axis = 0; axis < origin_.size(); ++axis)
      result.push_back(out_.clamp(plus(kernel_[load_.result()].extents[axis], origin_[axis] - box.begin[axis]),
                                  kernel_.constant(box.size[axis])));
    return result;
  }

  /// Where a box starts in its piece. A piece may be shorter than its capacity, and the rest was never written.
  Shape checked_offsets(const Layout& layout) {
    const Values wanted = extents(layout.box);
    Shape offsets;
    Value written = kernel_.constant(boolean, Number::of_integer(1));
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      offsets.push_back(layout.box.begin[axis] - layout.piece->box.begin[axis]);
      const Value end = plus(wanted[axis], offsets.back());
      written =
          out_.map(Opcode::bit_and, {written, out_.map(Opcode::le, {end, kernel_[layout.piece->tile].extents[axis]})});
    }
    out_.check(
        out_.map(Opcode::bit_or, {out_.is_empty(wanted), written}),
        fmt::format("`{}` is read before it is written: the tile that line {} put at {} does not fill its place",
                    kernel_.tensors[load_.tensor].name, layout.piece->line, kw::to_string(layout.piece->box.begin)),
        {});
    return offsets;
  }

  static const Op& load_of(const Layout& part) {
    return *part.piece->load;  // NOLINT(bugprone-unchecked-optional-access)
  }

  /// For each row of a stack, its index on one of the tensor's axes.
  Value row_offsets(const Layout& stack, int axis, bool counts_rows) {
    const Value first = load_of(stack.parts[0]).operands[axis];
    if (!counts_rows &&
        std::ranges::all_of(stack.parts, [&](const Layout& part) { return load_of(part).operands[axis] == first; }))
      return first;
    Op concat{Opcode::concat};
    for (const Layout& part : stack.parts) {
      const Type type{i64, {part.box.size[0]}};
      const Value rows = kernel_.constant(part.box.size[0]);
      const Value offset = load_of(part).operands[axis];
      const Op op = counts_rows ? Op{Opcode::add,
                                     {out_.tile({Opcode::iota, {rows}}, type, {rows}),
                                      plus(offset, part.box.begin[0] - part.piece->box.begin[0])}}
                                : Op{Opcode::broadcast, {offset, rows}};
      concat.operands.push_back(out_.tile(op, type, {rows}));
    }
    const int64_t rows = stack.box.size[0];
    return out_.slice(out_.tile(std::move(concat), {}, {kernel_.constant(rows)}), {0}, {rows}, {extents(stack.box)[0]});
  }

  Value gather(const Layout& stack) {
    Shape skipped;
    for (const Layout& part : stack.parts) skipped = checked_offsets(part);
    const Op& first = load_of(stack.parts[0]);
    const int row_axis = kernel_.tensors[first.tensor].rank - static_cast<int>(origin_.size());
    Op op{.code = Opcode::gather, .tensor = first.tensor};
    for (int axis = 0; axis < kernel_.tensors[first.tensor].rank; ++axis)
      op.operands.push_back(axis <= row_axis ? row_offsets(stack, axis, axis == row_axis)
                                             : plus(first.operands[axis], skipped[axis - row_axis]));
    const Values all = extents(stack.box);
    op.operands.insert(op.operands.end(), all.begin() + 1, all.end());
    return out_.tile(std::move(op), {i64, stack.box.size}, all);
  }

  Kernel& kernel_;
  const Op& load_;
  Shape origin_;
  Writer out_;
};

class Forwarder {
 public:
  explicit Forwarder(Kernel& kernel) : kernel_(kernel) {
    const std::set<int> written = memories_written(kernel, kernel.body);
    walk(kernel.body, [&](const Op& op) {
      if (op.code == Opcode::load && !written.contains(kernel.tensors[op.tensor].memory))
        stable_loads_[op.result()] = op;
      if (op.code == Opcode::view || op.code == Opcode::print) viewed_.insert(kernel.root(op.tensor));
    });
  }

  void run() {
    find(kernel_.body);
    rewrite(kernel_.body);
    replace_uses(kernel_, replacements_);
  }

 private:
  struct Local {
    std::vector<Piece> pieces;
    std::vector<std::pair<Value, Box>> loads;
    bool usable = true;
    bool loaded_in_inner_block = false;
  };

  void note_access(const Op& op, Local& local, bool in_own_block) {
    const std::optional<Box> box = box_of(kernel_, op);
    local.usable = local.usable && box && local.pieces.size() <= kMaxPieces;
    if (!box || !local.usable) return;
    if (op.code == Opcode::load) {
      local.loads.emplace_back(op.result(), *box);
      local.loaded_in_inner_block = local.loaded_in_inner_block || !in_own_block;
      return;
    }
    local.usable = in_own_block && local.loads.empty() &&
                   std::ranges::none_of(local.pieces, [&](const Piece& piece) { return piece.box.meets(*box); });
    const auto load = stable_loads_.find(op.operands[0]);
    local.pieces.push_back({*box, op.operands[0], op.location.line,
                            load == stable_loads_.end() ? std::nullopt : std::optional(load->second)});
  }

  void find(const Block& block) {
    std::set<int> own;
    for (const Op& op : block.ops) {
      if (op.code == Opcode::alloc && !viewed_.contains(op.tensor)) locals_[*own.insert(op.tensor).first] = {};
      if (is_access(op.code) && locals_.contains(op.tensor))
        note_access(op, locals_[op.tensor], own.contains(op.tensor));
      for (const Block& inner : op.blocks) find(inner);
    }
    for (const int tensor : own)
      if (!plan(locals_[tensor])) locals_.erase(tensor);
  }

  bool plan(const Local& local) {
    if (!local.usable) return false;
    std::vector<const Piece*> pieces;
    pieces.reserve(local.pieces.size());
    for (const Piece& piece : local.pieces) pieces.push_back(&piece);
    for (const auto& [tile, box] : local.loads) {
      std::optional<Layout> layout = lay_out(box, pieces);
      // One copy serves every load as it is.
      if (!layout || (needs_a_copy(*layout) && (local.loads.size() > 1 || local.loaded_in_inner_block))) return false;
      layouts_.emplace(tile, std::move(*layout));
    }
    return true;
  }

  void rewrite(Block& block) {
    for (Op& op : std::exchange(block.ops, {})) {
      for (Block& inner : op.blocks) rewrite(inner);
      if (!locals_.contains(op.tensor)) {
        block.ops.push_back(std::move(op));
      } else if (op.code == Opcode::load) {
        const Layout& layout = layouts_.at(op.result());
        const Value tile = Replacement(kernel_, op, layout.box.begin, block.ops).build(layout);
        replacements_[op.result()] = tile;
      }
    }
  }

  Kernel& kernel_;
  ValueMap<Op> stable_loads_;
  std::set<int> viewed_;
  std::map<int, Local> locals_;  // that may still be forwarded
  ValueMap<Layout> layouts_;
  ValueMap<Value> replacements_;
};

}  // namespace

void forward_stores(Kernel& kernel) {
  if (!contains(kernel.body, Opcode::alloc)) return;
  Forwarder(kernel).run();
  simplify(kernel);
}

}  // namespace kw::passes
