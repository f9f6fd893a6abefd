// Brings together stores of one outline that are computed from the same tiles, so that one loop nest can make them all.
// Where a check has shown their extents to be equal, they are given the very same ones.
//
//   %s = sigmoid %g                     %s = sigmoid %g
//   store (mul %s, %u) to @a            %p = mul %s, %u
//   store (mul %s, %g) to @b     ->     %q = mul %s, %g
//                                       store %p to @a
//                                       store %q to @b
//
// It stands before `split`, which derives new extents that no check speaks of.
#include "ir/store_groups.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

class StoreJoiner {
 public:
  explicit StoreJoiner(Kernel& kernel) : kernel_(kernel) {}

  /// `equals` leads from an extent to one that the checks so far have shown to equal it.
  void block(Block& block, ValueMap<Value> equals) {
    std::vector<Op> waiting;
    size_t place = 0;  // where they stand unless another joins them
    const auto put_down = [&] {
      block.ops.insert(block.ops.begin() + static_cast<ptrdiff_t>(place), waiting.begin(), waiting.end());
      waiting.clear();
    };
    for (Op& op : std::exchange(block.ops, {})) {
      definitions_.add(op);
      if (op.code == Opcode::strided) views_.insert_or_assign(op.tensor, op);
      if (op.code == Opcode::check) learn(op.operands[0], equals);
      for (Block& inner : op.blocks) this->block(inner, equals);
      if (op.code != Opcode::store || !kernel_.is_tile(op.operands[0])) {
        if (!waiting.empty() && !can_pass(waiting, op)) put_down();
        block.ops.push_back(std::move(op));
        continue;
      }
      if (!waiting.empty() && !can_join(waiting, op, equals)) put_down();
      if (!waiting.empty()) op.operands[0] = like(Builder(kernel_, block.ops, op.location), op.operands[0], waiting[0]);
      waiting.push_back(std::move(op));
      place = block.ops.size();
    }
    put_down();
  }

 private:
  void learn(Value condition, ValueMap<Value>& equals) const {
    const Op* op = definitions_[condition];
    if (op == nullptr || op->code != Opcode::eq || kernel_.type(op->operands[0]) != Type{i64}) return;
    const Value a = resolve(equals, op->operands[0]), b = resolve(equals, op->operands[1]);
    if (a != b) equals[a] = b;
  }

  bool can_pass(const std::vector<Op>& stores, const Op& op) const {
    if (op.code == Opcode::load || op.code == Opcode::gather)
      return std::ranges::none_of(stores, [&](const Op& store) {
        return kernel_.tensors[store.tensor].memory == kernel_.tensors[op.tensor].memory;
      });
    return is_map(op.code) || kind_of(op.code) == Kind::shape || op.code == Opcode::pad || op.code == Opcode::check ||
           op.code == Opcode::strided || op.code == Opcode::view;
  }

  bool are_alike(Value a, Value b) const {
    const Op *first = definitions_[a], *second = definitions_[b];
    return a == b || (first != nullptr && second != nullptr && first->code == Opcode::load &&
                      second->code == Opcode::load && first->tensor == second->tensor);
  }

  /// The tiles of its size that a tile is computed from, element by element.
  ValueSet sources_of(Value tile) const {
    ValueSet sources;
    for (Values waiting{tile}; !waiting.empty();) {
      const Value value = waiting.back();
      waiting.pop_back();
      if (kernel_.type(value).shape != kernel_.type(tile).shape || !sources.insert(value).second) continue;
      const Op* op = definitions_[value];
      if (op != nullptr && (is_map(op->code) || op->code == Opcode::broadcast || op->code == Opcode::slice))
        waiting.insert(waiting.end(), op->operands.begin(), op->operands.end());
    }
    return sources;
  }

  bool can_join(const std::vector<Op>& stores, const Op& store, const ValueMap<Value>& equals) const {
    const ValueInfo &ours = kernel_[store.operands[0]], &theirs = kernel_[stores[0].operands[0]];
    const auto known_as = [&](Value extent) { return resolve(equals, extent); };
    const auto view_of = [&](const Op& access) {
      return views_.contains(access.tensor) ? &views_.at(access.tensor) : nullptr;
    };
    const auto is_apart = [&](const Op& other) {
      return are_apart(kernel_, other, store) || alternate(kernel_, other, view_of(other), store, view_of(store));
    };
    if (stores.size() == kMostJoinedStores || ours.type.shape != theirs.type.shape ||
        !std::ranges::equal(ours.extents, theirs.extents, {}, known_as, known_as) ||
        !std::ranges::all_of(stores, is_apart))
      return false;
    const ValueSet sources = sources_of(store.operands[0]);
    return std::ranges::any_of(stores, [&](const Op& other) {
      return kernel_.root(other.tensor) == kernel_.root(store.tensor) ||
             std::ranges::find_first_of(sources, sources_of(other.operands[0]),
                                        std::bind_front(&StoreJoiner::are_alike, this)) != sources.end();
    });
  }

  Value like(Builder out, Value tile, const Op& store) {
    const Values extents = kernel_[store.operands[0]].extents;
    if (kernel_[tile].extents == extents) return tile;
    Op same{Opcode::broadcast, {tile}};
    std::ranges::copy(extents, std::back_inserter(same.operands));
    return out.tile(std::move(same), Type(kernel_.type(tile)), extents);
  }

  Kernel& kernel_;
  Definitions definitions_;
  std::map<int, Op> views_;
};

}  // namespace

void join_stores(Kernel& kernel) { StoreJoiner(kernel).block(kernel.body, {}); }

}  // namespace kw::passes
