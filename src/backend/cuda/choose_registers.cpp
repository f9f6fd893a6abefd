// Moves a buffer into registers if each of its elements is only ever accessed by one thread: that is, if all its nests
// have one thread layout and use it at their own index.
//
//   buffer #0 : float32 in shared bytes 4096 strides [1]    ->    buffer #0 : float32 in registers bytes 16
//
// It stands after `choose_thread_layouts`, and before `allocate`, to which it leaves more shared memory.
#include <algorithm>

#include "analysis/buffers.h"
#include "backend/cuda/schedule.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

// In registers of a thread. More for a plain tile would leave too few blocks on a multiprocessor to hide latency.
constexpr int64_t kMostForPlainTile = 32;
constexpr int64_t kMostAtOnce = 96;

class Registers {
 public:
  explicit Registers(ir::Kernel& kernel)
      : kernel_(kernel), nests_(kernel), lives_(analysis::lifetimes(kernel)), uses_(kernel.buffers.size()) {}

  void run() {
    ir::walk(kernel_.body, [&](ir::Op& op) {
      if (is_root(kernel_, op)) note_uses(op);
    });
    for (const bool of_matmuls : {true, false})
      for (size_t buffer = 0; buffer < uses_.size(); ++buffer) consider(buffer, of_matmuls);
  }

 private:
  struct Uses {
    std::vector<ir::Op*> roots;
    bool is_shared = false;
  };

  void note_uses(ir::Op& root) {
    const std::optional<ThreadLayout>& threads = root.schedule.threads;
    const auto note = [&](ir::Value tile, bool in_place) {
      const int buffer = kernel_[tile].schedule.buffer;
      if (buffer == ir::kNoBuffer) return;
      uses_[buffer].is_shared |= !in_place || !threads;
      uses_[buffer].roots.push_back(&root);
    };
    if (makes_tile(kernel_, root))
      note(root.result(), !works_along_axis(root.code) && root.code != Opcode::concat && root.code != Opcode::atomic);
    const ir::Op* reader = &root;
    if (threads && works_along_axis(root.code) && threads->axis == root.axis) {
      // This nest runs over its operand.
      note(root.operands[0], true);
      reader = nests_.fused(root.operands[0]);
    }
    if (reader == nullptr) return;
    for (const auto& [tile, in_place] : nests_.tiles_read(*reader)) note(tile, in_place);
  }

  /// A matmul decides the thread layout of the plain nests that share its buffers.
  void consider(size_t index, bool of_matmuls) {
    ir::Buffer& buffer = kernel_.buffers[index];
    const auto& [roots, is_shared] = uses_[index];
    const auto leader = std::ranges::find_if(
        roots, [&](const ir::Op* root) { return (nests_.matmul_of(*root) != nullptr) == of_matmuls; });
    if (buffer.memory != kSharedMemory || is_shared || leader == roots.end()) return;
    const ThreadLayout layout = (*leader)->schedule.threads.value();
    const auto agrees = [&](const ir::Op* root) {
      return root->schedule.threads == layout || (of_matmuls && !works_along_axis(root->code));
    };
    const int64_t registers = thread_elements(layout) * ceil_div(size_of(buffer.dtype), 4);
    int64_t in_use = 0;
    for (const auto& [life, count] : chosen_) in_use += life.overlaps(lives_[index]) ? count : 0;
    if (!takes_one_pass(layout) || !std::ranges::all_of(roots, agrees) ||
        (!layout.is_mma() && registers > kMostForPlainTile) || in_use + registers > kMostAtOnce)
      return;
    buffer = {buffer.dtype, std::string(ir::kRegisters), thread_elements(layout) * size_of(buffer.dtype)};
    chosen_.emplace_back(lives_[index], registers);
    for (ir::Op* root : roots) {
      root->schedule.threads = layout;
      root->schedule.unrolled = true;
    }
  }

  ir::Kernel& kernel_;
  const ir::Nests nests_;
  std::vector<analysis::Lifetime> lives_;
  std::vector<Uses> uses_;
  std::vector<std::pair<analysis::Lifetime, int64_t>> chosen_;  // with their registers
};

}  // namespace

void choose_registers(ir::Kernel& kernel) { Registers(kernel).run(); }

}  // namespace kw::cuda
