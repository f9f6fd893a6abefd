// Settles Bounds::automatic, by whether an offset depends on loaded data.
#include <utility>

#include "frontend/tracer/trace.h"

namespace kw::lang {
namespace {

using ir::Opcode;

/// A loaded tile's elements are data, but its extents usually are not, so the two are followed apart.
constexpr uint8_t kElements = 1;
constexpr uint8_t kExtents = 2;

class Dependence {
 public:
  explicit Dependence(const ir::Kernel& kernel) : kernel_(kernel), marks_(kernel.values.size()) {
    while (std::exchange(changed_, false)) ir::walk(kernel.body, [&](const ir::Op& op) { propagate(op); });
  }

  uint8_t of(std::span<const ir::Value> values) const {
    uint8_t marks = 0;
    for (const ir::Value value : values) marks |= marks_[static_cast<size_t>(value)];
    return marks;
  }

 private:
  uint8_t of(ir::Value value) const { return of({&value, 1}); }

  void mark(ir::Value value, unsigned marks) {
    if (!kernel_.is_tile(value)) marks &= kElements;
    changed_ = changed_ || (marks & ~of(value)) != 0;
    marks_[static_cast<size_t>(value)] |= marks;
  }

  void propagate_control(const ir::Op& op) {
    const bool is_branch = op.code == Opcode::branch;
    const ir::Values& arguments = op.blocks[0].arguments;
    // A loop's index does not depend on where the loop ends; what the loop leaves behind does.
    if (!is_branch) mark(arguments[0], of(op.operands[0]) | of(op.operands[2]));
    const unsigned steered = of(kernel_.operands(op, is_branch ? ir::Group::condition : ir::Group::ranges)) |
                             (op.is_while ? of(arguments[1]) : 0U);
    const std::span<const ir::Value> initial = kernel_.operands(op, ir::Group::initial);
    for (size_t i = 0; i < op.results.size(); ++i) {
      const unsigned marks = of(op.blocks[0].yields[i]) | of(is_branch ? op.blocks[1].yields[i] : initial[i]);
      if (!is_branch) mark(arguments[1 + i], marks);
      mark(op.results[i], marks | steered);
    }
  }

  void propagate(const ir::Op& op) {
    if (ir::is_control(op.code)) return propagate_control(op);
    if (op.results.empty()) return;
    const unsigned marks = of(op.operands);
    if (op.code == Opcode::extent) return mark(op.result(), (marks & kExtents) != 0 ? kElements : 0);
    const bool clipped_by_data = op.bounds == ir::Bounds::clipped && of(kernel_.offsets(op)) != 0;
    const bool extents = clipped_by_data || of(kernel_.extents(op)) != 0;
    // What a reduction gives depends on how many elements there are.
    const bool elements = is_access(op.code) || (op.code == Opcode::reduce && marks != 0);
    mark(op.result(), marks | (extents ? kExtents : 0) | (elements ? kElements : 0));
  }

  const ir::Kernel& kernel_;
  std::vector<uint8_t> marks_;
  bool changed_ = true;
};

}  // namespace

void choose_bounds(ir::Kernel& kernel) {
  const Dependence dependence(kernel);
  ir::walk(kernel.body, [&](ir::Op& op) {
    if (op.bounds == ir::Bounds::automatic)
      op.bounds = dependence.of(kernel.offsets(op)) != 0 ? ir::Bounds::exact : ir::Bounds::clipped;
  });
}

}  // namespace kw::lang
