// Store-to-load forwarding. A local tensor that is stored to at constant offsets, and then read, need not exist: each
// load becomes a concatenation of the stored tiles, which its reader can fuse. Many rows of one tensor become a gather.
//
//   alloc @t : float32[8]
//   store %a to @t[0]
//   store %b to @t[4]        ->    %c = concat %a, %b axis 0
//   %c = load @t[0] [8]
//
// It stands after `simplify`, which finds the constant offsets, and before `parallelise`, which then has less to prove.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// Finding how stores fit together takes time that grows with the square of their number.
constexpr size_t kMaxStores = 1024;

struct Box {
  Shape begin;
  Shape size;

  int64_t end(size_t axis) const { return begin[axis] + size[axis]; }
  bool overlaps(const Box& other) const {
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

struct Store {
  Box box;
  Value tile;
  int line;
  /// The load that made the tile, if reading the same place later gives the same.
  std::optional<Op> load;
};

/// A box that lies within what one store wrote, or is cut along `axis` into `parts`.
struct Cover {
  Box box;
  const Store* store = nullptr;
  int axis = 0;
  std::vector<Cover> parts{};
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

/// The places within `box` where it can be cut along `axis` without cutting a store, and then its end.
Shape clean_cuts(const Box& box, const std::vector<const Store*>& stores, size_t axis) {
  std::set<int64_t> cuts{box.end(axis)};
  for (const Store* store : stores) {
    const int64_t place = store->box.begin[axis];
    const auto spans = [&](const Store* other) {
      return other->box.begin[axis] < place && place < other->box.end(axis);
    };
    if (place > box.begin[axis] && std::ranges::none_of(stores, spans)) cuts.insert(place);
  }
  return {cuts.begin(), cuts.end()};
}

std::optional<Cover> find_cover(const Box& box, std::vector<const Store*> stores) {
  std::erase_if(stores, [&](const Store* store) { return !store->box.overlaps(box); });
  if (stores.size() == 1 && stores[0]->box.holds(box)) return Cover{box, stores[0]};
  // The last axes first, which leaves stacks of rows that one gather can read.
  for (size_t axis = box.begin.size(); axis-- > 0;) {
    const Shape cuts = clean_cuts(box, stores, axis);
    if (cuts.size() == 1) continue;
    Cover cover{box, nullptr, static_cast<int>(axis)};
    Box part = box;
    for (const int64_t cut : cuts) {
      part.size[axis] = cut - part.begin[axis];
      std::optional<Cover> inner = find_cover(part, stores);
      if (!inner) return std::nullopt;
      cover.parts.push_back(std::move(*inner));
      part.begin[axis] = cut;
    }
    return cover;
  }
  return std::nullopt;
}

/// Whether the parts are too many to fuse, but are all rows of the same columns of one tensor.
bool is_stack_of_rows(const Cover& cover) {
  if (cover.axis != 0 || cover.parts.size() <= kMaxFusedParts) return false;
  const auto columns = [](const Cover& part) -> std::optional<std::tuple<int, Values, Shape>> {
    if (part.store == nullptr || !part.store->load) return std::nullopt;
    const Values& operands = part.store->load->operands;
    const auto rank = std::ssize(part.box.size);
    const Shape& begin = part.store->box.begin;
    return std::tuple(part.store->load->tensor, Values(operands.end() - 2 * rank + 1, operands.end() - rank),
                      Shape(begin.begin() + 1, begin.end()));
  };
  return std::ranges::all_of(
      cover.parts, [&](const Cover& part) { return columns(part) && columns(part) == columns(cover.parts[0]); });
}

bool needs_a_copy(const Cover& cover) {
  return (cover.parts.size() > kMaxFusedParts && !is_stack_of_rows(cover)) ||
         std::ranges::any_of(cover.parts, needs_a_copy);
}

/// Writes what one load becomes.
class Replacement {
 public:
  Replacement(Kernel& kernel, const Op& load, Shape origin, Builder out)
      : kernel_(kernel), load_(load), origin_(std::move(origin)), out_(std::move(out)) {}

  Value build(const Cover& cover) {
    if (cover.store != nullptr)
      return out_.slice(cover.store->tile, checked_offsets(cover), cover.box.size, extents(cover.box));
    if (is_stack_of_rows(cover)) return gather(cover);
    Op concat{.code = Opcode::concat, .axis = cover.axis};
    for (const Cover& part : cover.parts) concat.operands.push_back(build(part));
    return out_.tile(std::move(concat), {}, extents(cover.box));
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

  /// Where a box starts in its store. A stored tile may be shorter than its capacity, and the rest was never written.
  Shape checked_offsets(const Cover& cover) {
    const Values wanted = extents(cover.box);
    Shape offsets;
    Value written = kernel_.constant(boolean, Number::of_integer(1));
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      offsets.push_back(cover.box.begin[axis] - cover.store->box.begin[axis]);
      const Value end = plus(wanted[axis], offsets.back());
      written =
          out_.map(Opcode::bit_and, {written, out_.map(Opcode::le, {end, kernel_[cover.store->tile].extents[axis]})});
    }
    out_.check(
        out_.map(Opcode::bit_or, {out_.is_empty(wanted), written}),
        fmt::format("`{}` is read before it is written: the tile that line {} put at {} does not fill its place",
                    kernel_.tensors[load_.tensor].name, cover.store->line, kw::to_string(cover.store->box.begin)),
        {});
    return offsets;
  }

  static const Op& load_of(const Cover& part) {
    return *part.store->load;  // NOLINT(bugprone-unchecked-optional-access)
  }

  /// For each row of a stack, its index on one of the tensor's axes.
  Value row_offsets(const Cover& stack, int axis, bool counts_rows) {
    const Value first = load_of(stack.parts[0]).operands[axis];
    if (!counts_rows &&
        std::ranges::all_of(stack.parts, [&](const Cover& part) { return load_of(part).operands[axis] == first; }))
      return first;
    Op concat{Opcode::concat};
    for (const Cover& part : stack.parts) {
      const Type type{i64, {part.box.size[0]}};
      const Value rows = kernel_.constant(part.box.size[0]);
      const Value offset = load_of(part).operands[axis];
      const Op op = counts_rows ? Op{Opcode::add,
                                     {out_.tile({Opcode::iota, {rows}}, type, {rows}),
                                      plus(offset, part.box.begin[0] - part.store->box.begin[0])}}
                                : Op{Opcode::broadcast, {offset, rows}};
      concat.operands.push_back(out_.tile(op, type, {rows}));
    }
    const int64_t rows = stack.box.size[0];
    return out_.slice(out_.tile(std::move(concat), {}, {kernel_.constant(rows)}), {0}, {rows}, {extents(stack.box)[0]});
  }

  Value gather(const Cover& stack) {
    Shape skipped;
    for (const Cover& part : stack.parts) skipped = checked_offsets(part);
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
  Builder out_;
};

class Forwarder {
 public:
  explicit Forwarder(Kernel& kernel) : kernel_(kernel) {
    const std::set<int> written = memories_written(kernel, kernel.body);
    walk(kernel.body, [&](const Op& op) {
      if (op.code == Opcode::load && !written.contains(kernel.tensors[op.tensor].memory))
        stable_loads_[op.result()] = op;
      if (op.code == Opcode::view || op.code == Opcode::strided || op.code == Opcode::print)
        viewed_.insert(kernel.root(op.tensor));
    });
  }

  void run() {
    find(kernel_.body);
    rewrite(kernel_, kernel_.body, [&](const Op& op, Builder out) {
      if (!locals_.contains(op.tensor)) return true;
      if (op.code != Opcode::load) return false;
      const Cover& cover = covers_.at(op.result());
      replacements_[op.result()] = Replacement(kernel_, op, cover.box.begin, out).build(cover);
      return false;
    });
    replace_uses(kernel_, replacements_);
  }

 private:
  struct Local {
    std::vector<Store> stores;
    std::vector<std::pair<Value, Box>> loads;
    bool usable = true;
    bool loaded_in_inner_block = false;
  };

  void note_access(const Op& op, Local& local, bool in_own_block) {
    const std::optional<Box> box = box_of(kernel_, op);
    local.usable = local.usable && box && local.stores.size() <= kMaxStores;
    if (!box || !local.usable) return;
    if (op.code == Opcode::load) {
      local.loads.emplace_back(op.result(), *box);
      local.loaded_in_inner_block = local.loaded_in_inner_block || !in_own_block;
      return;
    }
    local.usable = in_own_block && local.loads.empty() &&
                   std::ranges::none_of(local.stores, [&](const Store& store) { return store.box.overlaps(*box); });
    const auto load = stable_loads_.find(op.operands[0]);
    local.stores.push_back({*box, op.operands[0], op.location.line,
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
      if (!cover_loads(locals_[tensor])) locals_.erase(tensor);
  }

  bool cover_loads(const Local& local) {
    if (!local.usable) return false;
    std::vector<const Store*> stores;
    stores.reserve(local.stores.size());
    for (const Store& store : local.stores) stores.push_back(&store);
    for (const auto& [tile, box] : local.loads) {
      std::optional<Cover> cover = find_cover(box, stores);
      // One copy serves every load as it is.
      if (!cover || (needs_a_copy(*cover) && (local.loads.size() > 1 || local.loaded_in_inner_block))) return false;
      covers_.emplace(tile, std::move(*cover));
    }
    return true;
  }

  Kernel& kernel_;
  ValueMap<Op> stable_loads_;
  std::set<int> viewed_;
  std::map<int, Local> locals_;  // that may still be forwarded
  ValueMap<Cover> covers_;
  ValueMap<Value> replacements_;
};

}  // namespace

void forward_stores(Kernel& kernel) {
  if (!contains(kernel.body, Opcode::alloc)) return;
  Forwarder(kernel).run();
  simplify(kernel);
}

}  // namespace kw::passes
