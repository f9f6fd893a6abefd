// A buffer can stay in registers if each of its elements is only ever touched by one thread: that is, if all its nests
// have one thread layout and use it at their own index.
#include <algorithm>

#include "backend/cuda/plan.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

// In registers of a thread. More for a plain tile would leave too few blocks on a multiprocessor to hide latency.
constexpr int64_t kMostForPlainTile = 32;
constexpr int64_t kMostAtOnce = 96;

class Registers {
 public:
  Registers(const ir::Kernel& kernel, Plan& plan)
      : kernel_(kernel), plan_(plan), schedule_(plan.schedule), uses_(schedule_.buffers.size()) {}

  void run() {
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (is_control(op.code)) note_moves(op);
      if (is_root(kernel_, schedule_, op)) note_uses(op);
    });
    for (const bool mma : {true, false})
      for (size_t buffer = 0; buffer < uses_.size(); ++buffer) consider(buffer, mma);
  }

 private:
  struct Uses {
    std::vector<const ir::Op*> roots;
    bool is_shared = false;
  };

  Uses& uses_of(ir::Value tile) { return uses_[schedule_.buffer_of.at(tile)]; }

  void note_moves(const ir::Op& op) {
    const auto moves = [&](std::span<const ir::Value> from) {
      for (size_t i = 0; i < op.results.size(); ++i)
        if (kernel_.is_tile(from[i]) && &uses_of(from[i]) != &uses_of(op.results[i]))
          uses_of(from[i]).is_shared = uses_of(op.results[i]).is_shared = true;
    };
    if (op.code == Opcode::loop) moves(std::span(op.operands).subspan(ir::kRangeOperands));
    for (const ir::Block& block : op.blocks) moves(block.yields);
  }

  void note_uses(const ir::Op& root) {
    const auto note = [&](ir::Value tile, bool in_place) {
      if (!schedule_.tiles.at(tile).stored) return;
      uses_of(tile).is_shared |= !in_place;
      uses_of(tile).roots.push_back(&root);
    };
    if (!root.results.empty() && kernel_.is_tile(root.result()))
      note(root.result(), !works_along_axis(root.code) && root.code != Opcode::concat);
    const bool has_nest = plan_.nests.contains(&root);
    if (has_nest && works_along_axis(root.code) && plan_.nests.at(&root).layout.axis == root.axis) {
      // This nest runs over its operand.
      note(root.operands[0], true);
      if (const ir::Op* fused = schedule_.fused(root.operands[0]))
        for (const auto& [tile, in_place] : tiles_read(kernel_, schedule_, *fused)) note(tile, in_place);
      return;
    }
    for (const auto& [tile, in_place] : tiles_read(kernel_, schedule_, root)) note(tile, in_place && has_nest);
  }

  int64_t in_use_during(const passes::Lifetime& life) const {
    int64_t total = 0;
    for (const size_t other : chosen_)
      if (const Home& home = plan_.homes[other]; home.life.begin <= life.end && life.begin <= home.life.end)
        total += home.elements * ceil_div(size_of(home.dtype), 4);
    return total;
  }

  /// A matmul decides the thread layout of the plain nests that share its buffers.
  void consider(size_t buffer, bool mma) {
    Home& home = plan_.homes[buffer];
    const auto& [roots, is_shared] = uses_[buffer];
    if (home.space != Space::shared || is_shared || roots.empty()) return;
    const auto nest = [&](const ir::Op* root) -> Nest& { return plan_.nests.at(root); };
    const auto leader =
        std::ranges::find_if(roots, [&](const ir::Op* root) { return (nest(root).matmul != nullptr) == mma; });
    if (leader == roots.end()) return;
    const ThreadLayout layout = nest(*leader).layout;
    const auto agrees = [&](const ir::Op* root) {
      return nest(root).layout == layout || (mma && !works_along_axis(root->code));
    };
    const int64_t registers = layout.slots() * ceil_div(size_of(home.dtype), 4);
    if (!layout.takes_one_pass() || !std::ranges::all_of(roots, agrees) ||
        (!layout.is_mma() && registers > kMostForPlainTile) || in_use_during(home.life) + registers > kMostAtOnce)
      return;
    home.space = Space::registers;
    home.elements = layout.slots();
    chosen_.push_back(buffer);
    for (const ir::Op* root : roots) {
      nest(root).layout = layout;
      nest(root).uses_registers = true;
    }
  }

  const ir::Kernel& kernel_;
  Plan& plan_;
  const passes::Schedule& schedule_;
  std::vector<Uses> uses_;
  std::vector<size_t> chosen_;
};

}  // namespace

void choose_registers(const ir::Kernel& kernel, Plan& plan) { Registers(kernel, plan).run(); }

}  // namespace kw::cuda
