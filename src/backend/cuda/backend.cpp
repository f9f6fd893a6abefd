// The CUDA back end: it writes CUDA C++, which NVRTC compiles.
#include "backend/cuda/generate.h"
#include "backend/cuda/operands.h"
#include "backend/cuda/schedule.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "target/nvidia.h"

namespace kw::cuda {
namespace {

/// Every matmul keeps one accumulator through all of K.
void chunk_matmul_k(ir::Kernel& kernel) {
  passes::chunk_matmul_k(kernel, [](DType /*input*/, const Shape& /*result*/) { return true; });
}

void split_for_blocks(ir::Kernel& kernel, PassContext& context) {
  const double tile = context.tunables[kTileBytes], side = context.tunables[kMatmulSide];
  // Warpgroups can hold twice as many accumulators, if they do every matmul.
  bool has_room = has_warpgroups(context.target) && context.tunables[kWarps] >= kBlockWarps;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::matmul) has_room = has_room && suits_warpgroups(kernel, op);
  });
  const double longest = has_room ? 2 * side : side;
  passes::split(kernel, {.matmul_granule = has_room ? kWarpgroupRows : context.target.matrix_unit(f16)->m,
                         .elementwise_bytes = tile,
                         .reduction_bytes = tile,
                         .matmul_bytes = 4 * side * longest,
                         .matmul_reduction_bytes = 4 * side * longest,
                         .longest_matmul_side = static_cast<int64_t>(longest)});
}

void split_inner_reductions(ir::Kernel& kernel, PassContext& context) {
  passes::split_inner_reductions(kernel, {kEnoughBlocks, context.target.work_worth_sharing / 4});
}

void hoist_without_packing(ir::Kernel& kernel) { passes::hoist(kernel, 0); }

void allocate_or_spill(ir::Kernel& kernel, PassContext& context) {
  passes::allocate(kernel, context.target, kBlockMemory);
}

class CudaBackend final : public TargetBackend {
 public:
  std::string_view name() const override { return "cuda"; }
  std::vector<std::string_view> target_names() const override { return {"sm_80", "sm_89", "sm_90", "sm_100"}; }
  std::optional<TargetInfo> find_target(std::string_view name) const override {
    if (name.empty()) return nvidia_target("sm_90");
    return name.starts_with("sm_") ? std::optional(nvidia_target(name)) : std::nullopt;
  }

  /// The head of each pass says where it must stand.
  std::vector<Pass> passes() const override {
    return {{"chunk_matmul_k", chunk_matmul_k},
            {"lower_extents", passes::lower_extents},
            {"simplify", passes::simplify},
            {"raise_windows", passes::raise_windows},
            {"expand_extremes", passes::expand_extremes},
            {"forward_stores", passes::forward_stores},
            {"parallelise", passes::parallelise},
            {"split_reductions", passes::split_reductions},
            {"enclose_serial_work", passes::enclose_serial_work},
            {"split", split_for_blocks},
            {"simplify", passes::simplify},
            {"split_inner_reductions", split_inner_reductions},
            {"split", split_for_blocks},  // the loop that combines the parts
            {"hoist", hoist_without_packing},
            {"copy_accumulators", passes::copy_accumulators},
            {"isolate_carries", passes::isolate_carries},
            {"fuse", +[](ir::Kernel& kernel) { passes::fuse(kernel, {.regroups_lines = true}); }},
            {"choose_axes", choose_axes},
            {"share_buffers", share_banked_buffers},
            {"stage_loads", stage_loads},
            {"choose_thread_layouts", choose_thread_layouts},
            {"choose_registers", choose_registers},
            {"choose_pipelines", choose_pipelines},
            {"allocate", allocate_or_spill}};
  }

  std::vector<Stage> stages() const override { return {{"cuda", "a source file of CUDA C++", true}, {"ptx", "PTX"}}; }
  Artifact emit(const ir::Kernel& lowered, const CompileOptions& options, std::string_view stage) const override {
    const Module module = generate(lowered, options.target);
    if (stage == "cuda") return {module.source};
    const Compiled compiled = compile_source(module.source, options.target.name);
    return {fmt::format("/*\n{}A launch gives each block {} bytes of shared memory.\n*/\n{}", compiled.report,
                        module.shared_bytes, compiled.ptx)};
  }

  std::vector<TunableRange> tunables(const TargetInfo& /*target*/) const override {
    return {scale_factors(kTileBytes, {0.25, 0.5, 2}),
            scale_factors(kMatmulSide, {0.25, 0.5}),
            {kWarps, {{"4", 4}, {"16", 16}}},
            {kPipelineStages, {{"2", 2}, {"4", 4}}},
            scale_factors(kPipelineBytes, {0.5, 2})};
  }

  const kw::Device* device(int number) const override {
    return &gpu_device(*this, number < 0 ? current_device() : number);
  }
};

}  // namespace

const TargetBackend& backend() {
  static const CudaBackend instance;
  return instance;
}

}  // namespace kw::cuda
