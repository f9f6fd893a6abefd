// Moves a buffer into registers if each thread reads only what it wrote: that is, if all its nests have one thread
// layout and use it at their own index. A tile with one element for each line, such as a row's maximum, is held by all
// the threads of that line. So a softmax between two matmuls stays in the registers of their accumulators,
// from which wgmma can take its first operand too.
//
//   buffer #0 : float32 in shared bytes 4096 strides [1]    ->    buffer #0 : float32 in registers bytes 16
//
// It stands after `choose_thread_layouts`, whose choices it may change, and before `choose_pipelines` and `allocate`,
// to which it leaves more shared memory.
#include <algorithm>

#include "analysis/buffers.h"
#include "backend/cuda/operands.h"
#include "backend/cuda/schedule.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

// In registers of a thread. More for a plain tile would leave too few blocks on a multiprocessor to hide latency.
constexpr int64_t kMostForPlainTile = 32;
constexpr int64_t kMostForLines = 8;
/// With two blocks on a multiprocessor, and with one.
constexpr int64_t kMostAtOnce = 96, kMostAtOnceAlone = 192;

class Registers {
 public:
  Registers(ir::Kernel& kernel, const TargetInfo& target)
      : kernel_(kernel),
        target_(target),
        nests_(kernel),
        lives_(analysis::lifetimes(kernel)),
        uses_(kernel.buffers.size()) {}

  void run() {
    ir::walk(kernel_.body, [&](ir::Op& op) {
      if (!is_root(kernel_, op)) return;
      note_uses(op);
      if (!op.schedule.threads || nests_.matmul_of(op) == nullptr) return;
      fixed_.insert(&op);
      products_.push_back(&op);
      // Only a warpgroup's are so many across.
      if (op.schedule.threads->tiles_across > 8)
        most_at_once_ = kMostAtOnceAlone * kBlockWarps / std::max(op.schedule.threads->warps, kBlockWarps);
    });
    spread([&](const Use& use) { return use.reach == kOwn && fixed_.contains(use.root); });
    for (size_t buffer = 0; buffer < uses_.size(); ++buffer) consider_single(buffer);
    spread([&](const Use& use) { return use.reach >= 0 || fixed_.contains(use.root); });
    spread([&](const Use& use) { return use.root->code == Opcode::reduce || fixed_.contains(use.root); });
    spread([](const Use& /*use*/) { return true; });
  }

 private:
  /// How a nest reaches a tile: at its own index, anywhere, as the first operand of wgmma, or else at the line that
  /// runs along this axis.
  static constexpr int kOwn = -1, kAnywhere = -2, kAsRows = -3;
  struct Use {
    ir::Op* root;
    int reach;
    bool writes;
    int64_t elements;
  };

  /// Each warp must multiply whole rows, all at once.
  bool takes_rows_from_registers(const ir::Op& root, const ir::Op& matmul) const {
    const ThreadLayout& layout = root.schedule.threads.value();
    if (!has_warpgroups(target_) || !suits_warpgroups(kernel_, matmul) || layout.across > 1 ||
        !takes_one_pass(layout) || size_of(kernel_.type(matmul.operands[0]).dtype) != 2)
      return false;
    const Operands operands(kernel_, nests_, matmul, layout, {kTensorCoreKBytes, 1, true});
    return operands.stage_elements() == 0 && operands.depth(0) == operands.depth(1);
  }

  int reach_after(const ir::Op& root, const ir::Op& op, const ir::Value& operand, int reach) const {
    if (op.code == Opcode::matmul && &operand == op.operands.data() && kernel_[operand].schedule.stored &&
        axis_of(kernel_, operand) == 1 && takes_rows_from_registers(root, op))
      return kAsRows;
    if (reads_in_place(kernel_, op, operand)) return reach;
    if (reach != kOwn || !(is_map(op.code) || op.code == Opcode::broadcast)) return kAnywhere;
    const Shape &from = kernel_.type(operand).shape, &to = kernel_.type(op.result()).shape;
    if (from.size() != to.size()) return kAnywhere;
    const auto [mine, theirs] = std::ranges::mismatch(from, to);
    return std::equal(mine + 1, from.end(), theirs + 1) ? static_cast<int>(mine - from.begin()) : kAnywhere;
  }

  void note(ir::Op& root, ir::Value tile, int reach, bool writes) {
    if (const int buffer = kernel_[tile].schedule.buffer; buffer != ir::kNoBuffer)
      uses_[buffer].push_back(
          {&root, root.schedule.threads ? reach : kAnywhere, writes, element_count(kernel_.type(tile).shape)});
  }

  void note_uses(ir::Op& root) {
    // Such a nest runs over its operand.
    const bool is_along =
        root.schedule.threads && works_along_axis(root.code) && root.schedule.threads->axis == root.axis;
    if (makes_tile(kernel_, root)) {
      const bool is_plain = root.code == Opcode::scan || (!works_along_axis(root.code) && root.code != Opcode::concat &&
                                                          root.code != Opcode::atomic);
      note(root, root.result(),
           is_plain                                  ? kOwn
           : is_along && root.code == Opcode::reduce ? root.axis
                                                     : kAnywhere,
           true);
    }
    std::set<std::pair<ir::Value, int>> seen;
    for (std::vector<std::pair<const ir::Op*, int>> waiting{{&root, kOwn}}; !waiting.empty();) {
      const auto [op, reach] = waiting.back();
      waiting.pop_back();
      for (const ir::Value& operand : op->operands) {
        if (!kernel_.is_tile(operand)) continue;
        const int next = op == &root && is_along ? kOwn : reach_after(root, *op, operand, reach);
        if (!seen.emplace(operand, next).second) continue;
        note(root, operand, next, false);
        if (const ir::Op* inner = nests_.fused(operand)) waiting.emplace_back(inner, next);
      }
    }
  }

  bool is_candidate(size_t index) const {
    const ir::Buffer& buffer = kernel_.buffers[index];
    const bool may_move =
        !buffer.pinned || (buffer.stages == 0 && std::ranges::count(uses_[index], kAsRows, &Use::reach) > 0);
    return buffer.memory == kSharedMemory && may_move && !uses_[index].empty() && !tried_.contains(index);
  }

  /// The layout in which a use finds the tile in its own registers, if there is one.
  static std::optional<ThreadLayout> layout_for(const Use& use) {
    if (use.reach == kAnywhere || use.reach == kAsRows) return std::nullopt;
    const ThreadLayout& layout = use.root->schedule.threads.value();
    if (!takes_one_pass(layout) || (use.reach != kOwn && use.reach != layout.axis)) return std::nullopt;
    return use.reach == kOwn ? layout : line_layout(layout);
  }

  /// Tries each buffer that has a use which `leads`, in the layout of that use, until there is none left.
  void spread(const std::function<bool(const Use&)>& leads) {
    for (size_t before = SIZE_MAX; before != tried_.size();) {
      before = tried_.size();
      for (size_t index = 0; index < uses_.size(); ++index) {
        const auto leader = std::ranges::find_if(uses_[index], leads);
        if (!is_candidate(index) || leader == uses_[index].end()) continue;
        tried_.insert(index);
        if (const std::optional<ThreadLayout> layout = layout_for(*leader)) consider(index, *layout);
      }
    }
  }

  bool can_adopt(const ir::Op& root, const ThreadLayout& layout, bool is_accumulator) const {
    if (fixed_.contains(&root)) return false;
    if (works_along_axis(root.code)) return root.code == Opcode::reduce && root.axis == layout.axis;
    if (layout.is_replicated()) return true;
    // Pairs of narrow elements would fill only part of each sector of memory.
    if (layout.is_mma())
      return is_accumulator || root.code != Opcode::store || size_of(kernel_.tensors[root.tensor].dtype) >= 4;
    return root.schedule.threads.value().axis == layout.axis;
  }

  /// The most that other tiles take while this one lives. A nest reuses the registers of one that it reads last.
  int64_t in_use(int buffer) const {
    const analysis::Lifetime& life = lives_[buffer];
    const auto at = [&](int position) {
      int64_t sum = 0;
      for (const auto& [other, count] : chosen_) sum += other.begin <= position && position < other.end ? count : 0;
      return sum;
    };
    int64_t most = at(life.begin);
    for (const auto& [other, count] : chosen_)
      if (life.begin < other.begin && other.begin < life.end) most = std::max(most, at(other.begin));
    // A matmul has its accumulators in registers, wherever its result goes.
    for (const ir::Op* root : products_) {
      const int position = nests_.place(*root).begin;
      const int result = is_write(root->code) ? ir::kNoBuffer : kernel_[root->result()].schedule.buffer;
      const bool is_counted =
          result == buffer || (result != ir::kNoBuffer && kernel_.buffers[result].memory == ir::kRegisters);
      if (!is_counted && life.begin < position && position < life.end)
        most = std::max(most, at(position) + thread_elements(root->schedule.threads.value()));
    }
    return most;
  }

  void consider(size_t index, const ThreadLayout& layout) {
    const std::vector<Use>& uses = uses_[index];
    const bool is_accumulator =
        std::ranges::any_of(uses, [&](const Use& use) { return nests_.matmul_of(*use.root) != nullptr; });
    const auto agrees = [&](const Use& use) {
      if (use.reach == kAsRows) return layout.tiles_down == 1 && layout.across == 1 && !layout.is_replicated();
      return layout_for(use) == layout || (use.reach == kOwn && can_adopt(*use.root, layout, is_accumulator));
    };
    if (!std::ranges::all_of(uses, agrees)) return;
    const int64_t registers = thread_elements(layout) * ceil_div(size_of(kernel_.buffers[index].dtype), 4);
    if (layout.is_replicated()) {
      if (registers > kMostForLines) return;
    } else {
      if ((!layout.is_mma() && registers > kMostForPlainTile) ||
          in_use(static_cast<int>(index)) + registers > most_at_once_)
        return;
      chosen_.emplace_back(lives_[index], registers);
    }
    move(index, thread_elements(layout));
    for (const Use& use : uses) {
      if (use.reach == kOwn) use.root->schedule.threads = layout;
      use.root->schedule.unrolled = use.root->schedule.unrolled || thread_elements(layout) > 1;
      fixed_.insert(use.root);
    }
  }

  /// Every thread makes a tile of one element, so it can be read from anywhere.
  void consider_single(size_t index) {
    const auto allows = [](const Use& use) {
      return use.elements == 1 && (!use.writes || (layout_for(use) && !use.root->schedule.threads.value().is_mma()));
    };
    if (!is_candidate(index) || !std::ranges::all_of(uses_[index], allows)) return;
    move(index, 1);
    for (const Use& use : uses_[index])
      if (use.writes) fixed_.insert(use.root);
  }

  void move(size_t index, int64_t elements) {
    ir::Buffer& buffer = kernel_.buffers[index];
    buffer = {buffer.dtype, std::string(ir::kRegisters), elements * size_of(buffer.dtype)};
  }

  ir::Kernel& kernel_;
  const TargetInfo& target_;
  const ir::Nests nests_;
  std::vector<analysis::Lifetime> lives_;
  std::vector<std::vector<Use>> uses_;   // by buffer
  std::set<const ir::Op*> fixed_;        // roots whose layouts can no longer change
  std::vector<const ir::Op*> products_;  // roots that hold a matmul
  std::set<size_t> tried_;
  std::vector<std::pair<analysis::Lifetime, int64_t>> chosen_;  // with their registers
  int64_t most_at_once_ = kMostAtOnce;
};

}  // namespace

void choose_registers(ir::Kernel& kernel, PassContext& context) { Registers(kernel, context.target).run(); }

}  // namespace kw::cuda
