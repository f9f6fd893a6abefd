// The Triton back end: it writes a Python module of Triton kernels, fitted to an Ascend chip or an NVIDIA GPU.
#include "backend/backend.h"

#include "backend/triton/fit.h"
#include "backend/triton/module.h"
#include "backend/triton/source/host_source.h"
#include "target/ascend.h"
#include "target/nvidia.h"

namespace kw::triton {
namespace {

void expand_shapes(ir::Kernel& kernel, PassContext& context) {
  passes::expand_shapes(kernel, !is_ascend(context.target));
}

/// Triton does not say which of two lanes that write one element wins. Ascend reads whole rows for a gather of them,
/// and writes back a whole tile for a mask that is not a range.
void loop_over_indices(ir::Kernel& kernel, PassContext& context) {
  passes::loop_over_indices(kernel, [&](const ir::Op& op, bool is_independent) {
    const std::optional<ir::Value> mask = kernel.operand(op, ir::Group::mask);
    const bool is_one_place = kernel.index_rank(op) == 0;
    // A window that does not start at a scalar could not be cut.
    const auto is_tile = [&](ir::Value offset) { return kernel.is_tile(offset); };
    if (std::ranges::any_of(kernel.offsets(op).last(kernel.window_rank(op)), is_tile)) return false;
    if (op.code == ir::Opcode::atomic) {
      const bool has_no_mask = op.combiner == ir::Opcode::eq;
      return is_one_place ? !has_no_mask || kernel.window_rank(op) == 0
                          : !has_no_mask && is_independent && !(is_ascend(context.target) && mask);
    }
    if (op.code == ir::Opcode::scatter && (op.combiner != ir::Opcode::store || !is_independent)) return false;
    return !is_ascend(context.target) || (kernel.window_rank(op) == 0 && (op.code == ir::Opcode::gather || !mask));
  });
}

class TritonBackend final : public TargetBackend {
 public:
  std::string_view name() const override { return "triton"; }
  std::optional<TargetInfo> find_target(std::string_view name) const override {
    if (name.starts_with("sm_")) return nvidia_target(name);
    for (TargetInfo& chip : ascend_chips())
      if (name.empty() || chip.name == name) return std::move(chip);
    return std::nullopt;
  }

  /// The head of each pass says where it must stand.
  std::vector<Pass> passes() const override {
    return {{"lower_extents", passes::lower_extents},
            {"check_views", passes::check_views},
            {"simplify", passes::simplify},
            {"scalarise_carries", passes::scalarise_carries},
            {"raise_windows", passes::raise_windows},
            {"forward_stores", passes::forward_stores},
            {"prove_comparisons", passes::prove_comparisons},
            {"vectorise_checks", passes::vectorise_checks},
            {"parallelise", passes::parallelise},
            {"raise_accesses", passes::raise_accesses},
            {"narrow_reductions", passes::narrow_reductions},
            {"narrow_tiles", passes::narrow_tiles},
            {"raise_remainders", passes::raise_remainders},
            {"expand_extremes", passes::expand_extremes},
            {"prove_comparisons", passes::prove_comparisons},
            {"hoist_checks", passes::hoist_checks},
            {"make_stages", passes::make_stages},
            {"loop_over_indices", loop_over_indices},
            {"expand_shapes", expand_shapes},
            {"fit", fit}};
  }

  std::vector<Stage> stages() const override { return {{"triton", "a Python module of Triton kernels"}}; }
  Artifact emit(const ir::Kernel& lowered, const CompileOptions& options, std::string_view /*stage*/) const override {
    Module module(options.target);
    const std::string function = module.add(lowered);
    return {module.text(fmt::format("The kernel `{}`, in Triton.", lowered.name), launch_source(lowered, function))};
  }
};

}  // namespace

const TargetBackend& backend() {
  static const TritonBackend instance;
  return instance;
}

}  // namespace kw::triton
