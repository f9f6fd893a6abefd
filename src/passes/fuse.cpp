// Decides which tiles are stored. The rest are fused: computed inside each loop nest that reads them.
//
//   %x = load @x ...                     %x = load @x ...
//   %e = exp %x                    ->    %e = exp %x : ... stored             (two nests read it)
//   %s = reduce add %e axis 1            %s = reduce add %e axis 1 : ... stored
//   %y = div %e, %s                      %y = div %e, %s
//   store %y to @y ...                   store %y to @y ...
//
// It works backwards, since a tile's fate depends on how it is read. It stands after every pass that adds, drops or
// moves operations.
#include <algorithm>
#include <unordered_set>

#include "ir/store_groups.h"
#include "ir/typing.h"
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

/// Even a nearly free operation is stored rather than written out more often than this.
constexpr size_t kMaxCopies = 8;
constexpr int64_t kSparseShare = 1024;
/// The one path of all that a scaled matmul reads, since its nest shares whatever it reads twice.
constexpr int kUnpacked = -1;

/// Whether a reshape only merges its last axes, in runs so long that no aligned vector spans two.
bool merges_long_runs(const Kernel& kernel, const Op& op) {
  constexpr int64_t kWidestVector = 64;
  const Shape& from = kernel.type(op.operands[0]).shape;
  const std::vector<AxisGroup> groups = reshape_groups(from, kernel.type(op.result()).shape);
  return from.back() % kWidestVector == 0 && groups.back().to_end - groups.back().to_begin == 1 &&
         std::none_of(groups.begin(), groups.end() - 1, std::mem_fn(&AxisGroup::is_regrouping));
}

bool keeps_lines(const Kernel& kernel, const Op& reshape) {
  const Shape &from = kernel.type(reshape.operands[0]).shape, &to = kernel.type(reshape.result()).shape;
  return (from.back() == to.back() && to.back() > 2) ||
         (to.back() == 2 && to.size() > 1 && from.back() == 2 * to.end()[-2]);
}

/// One evaluation of a tile within the nest of `root`.
struct Use {
  const Op* root;
  /// Uses with the same path read the same element at the same time, and share it. Path 0 reads at the root's own
  /// index.
  int path;
  /// Whether each element is read more than once.
  bool repeated;
  /// Whether so few elements are read that computing them again costs nothing.
  bool sparse = false;

  bool operator==(const Use&) const = default;
};

class Fusion {
 public:
  Fusion(Kernel& kernel, FusionAbilities abilities)
      : kernel_(kernel),
        abilities_(abilities),
        nests_(kernel),
        groups_(abilities.joins_stores ? StoreGroups(kernel) : StoreGroups()) {
    const std::set<int> written = memories_written(kernel, kernel.body);
    walk(kernel.body, [&](const Op& op) {
      // An atomic may release a lock, after which another thread may store to anything.
      if (op.code == Opcode::atomic)
        for (const int memory : written) stores_[memory].push_back(&op);
      else if (is_write(op.code))
        stores_[kernel.tensors[op.tensor].memory].push_back(&op);
    });
  }

  void block(const Block& block) {
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      if (!is_control(op->code)) operation(*op);
      for (const Value tile : carried_tiles(kernel_, *op)) kernel_[tile].schedule.stored = true;
      for (const Block& inner : op->blocks) this->block(inner);
    }
  }

 private:
  void operation(const Op& op) {
    const std::vector<const Op*> group = groups_.of(op);
    std::vector<Use> uses{{group.back(), 0, false}};
    if (group.size() > 1) driven_.insert(group.back());
    if (makes_tile(kernel_, op)) {
      bool& stored = kernel_[op.result()].schedule.stored;
      stored = stored || !can_fuse(op, uses_[op.result()]);
      if (!stored) uses = uses_[op.result()];
      if (op.code == Opcode::matmul) driven_.insert(&op);
    }
    for (const Value operand : op.operands) {
      if (!kernel_.is_tile(operand)) continue;
      for (Use use : uses) {
        const bool unpacks = nests_.unpacks(op) || op.code == Opcode::scaled_matmul;
        if (!reads_in_place(kernel_, op, operand)) use.path = unpacks ? kUnpacked : ++paths_;
        use.repeated = use.repeated || (!unpacks && repeats(op, operand));
        use.sparse =
            use.sparse || (op.code == Opcode::slice && element_count(kernel_.type(op.result()).shape) * kSparseShare <=
                                                           element_count(kernel_.type(operand).shape));
        std::vector<Use>& known = uses_[operand];
        if (known.size() <= kMaxCopies && std::ranges::count(known, use) == 0) known.push_back(use);
      }
    }
  }

  bool repeats(const Op& op, Value operand) const {
    // What a scatter reads an element at a time costs as much as if it were read again for each lane.
    if (op.code == Opcode::atomic) return true;
    if (op.code == Opcode::scatter) return operand != op.operands[0] || contiguous_axis(kernel_, op) == kAnyAxis;
    return (is_map(op.code) || op.code == Opcode::broadcast || op.code == Opcode::gather) &&
           element_count(kernel_.type(operand).shape) < element_count(kernel_.type(op.result()).shape);
  }

  bool is_nearly_free(const Op& op) const {
    if (op.code == Opcode::gather) return contiguous_axis(kernel_, op) != kAnyAxis;
    if ((is_comparison(op.code) || op.code == Opcode::add) && nests_.is_defined_by(op.operands[0], Opcode::iota))
      return !kernel_.is_tile(op.operands[1]);
    if (op.code == Opcode::cast)
      return !op.rounding && casts_exactly(kernel_.type(op.operands[0]).dtype, kernel_.type(op.result()).dtype);
    return op.code == Opcode::load || op.code == Opcode::pad ||
           (kind_of(op.code) == Kind::shape && op.code != Opcode::concat);
  }

  bool can_fuse(const Op& op, const std::vector<Use>& uses) {
    if (!is_fusible(op.code)) return false;
    if (nests_.unpacks(op)) return true;
    if (regroups(kernel_, op) && !merges_long_runs(kernel_, op) &&
        !(abilities_.interleaves && nests_.interleaves(op)) && !(abilities_.regroups_lines && keeps_lines(kernel_, op)))
      return false;
    if (is_access(op.code) && std::ranges::any_of(uses, [&](const Use& use) { return overwritten(op, use); }))
      return false;
    if (op.code == Opcode::broadcast && !kernel_.is_tile(op.operands[0])) return true;
    if (is_nearly_free(op)) return uses.size() <= kMaxCopies;
    const auto is_read_once = [&](const Use& use) {
      return !use.repeated && nests_.loop_entered_after(nests_.place(op).begin, *use.root) == nullptr;
    };
    const bool has_one_use =
        uses.size() == 1 || (uses.size() == 2 && is_map(op.code) && (uses[0].sparse || uses[1].sparse));
    if (!has_one_use || !std::ranges::all_of(uses, is_read_once)) return false;
    const Op& root = *uses[0].root;
    // The microkernel drives its nest, so a nest has room for one.
    if (op.code == Opcode::matmul) return uses[0].path == 0 && driven_.insert(&root).second;
    return op.code != Opcode::concat || op.operands.size() <= kMaxFusedParts;
  }

  /// Whether the tensor may change between a load and the nest that would perform it.
  bool overwritten(const Op& load, const Use& use) {
    const int begin = nests_.place(load).begin;
    const Op* loop = nests_.loop_entered_after(begin, *use.root);
    const int end = nests_.place(loop != nullptr ? *loop : *use.root).end;
    const std::vector<const Op*>& stores = stores_[kernel_.tensors[load.tensor].memory];
    const auto first_after = [&](int position) {
      return std::ranges::upper_bound(stores, position, {},
                                      [&](const Op* store) { return nests_.place(*store).begin; });
    };
    return std::any_of(first_after(begin), first_after(end), [&](const Op* store) {
      if (load.code != Opcode::load || store->code != Opcode::store) return true;
      if (abilities_.joins_stores && are_apart(kernel_, load, *store)) return false;
      const bool updates_in_place = groups_.of(*store).back() == use.root && loop == nullptr && use.path == 0 &&
                                    store->tensor == load.tensor &&
                                    std::ranges::equal(kernel_.offsets(*store), kernel_.offsets(load));
      return !updates_in_place;
    });
  }

  Kernel& kernel_;
  FusionAbilities abilities_;
  const Nests nests_;
  const StoreGroups groups_;
  std::map<int, std::vector<const Op*>> stores_;  // by memory, in order
  ValueMap<std::vector<Use>> uses_;
  std::unordered_set<const Op*> driven_;
  int paths_ = 0;
};

}  // namespace

void fuse(Kernel& kernel, FusionAbilities abilities) {
  require_pass(kernel.lowered, "lower_extents", kernel);
  Fusion(kernel, abilities).block(kernel.body);
  kernel.scheduled = true;
}

}  // namespace kw::passes
