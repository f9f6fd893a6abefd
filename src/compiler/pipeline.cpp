#include "compiler/pipeline.h"

#include <utility>

#include "ir/text.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/interruption.h"

namespace kw {
namespace {

passes::MatmulFilter on_matrix_unit(const CpuTarget& target) {
  return [isa = target.isa](DType input, const Shape& result) {
    return has_tiles_for(isa, input) && std::min(result.end()[-2], result.back()) > kFewRows;
  };
}

passes::MatmulFilter on_matrix_unit(const GpuTarget& /*target*/) {
  return [](DType /*input*/, const Shape& /*result*/) { return true; };
}

passes::SplitLimits split_limits(const CpuTarget& target) {
  constexpr int64_t kLiveTiles = 3;  // around a reduction: the input, a temporary and the output
  const auto scaled = [&](int64_t bytes) { return static_cast<double>(bytes) * target.tile_scale; };
  return {.matmul_granule = int64_t{target.isa.lanes} * target.isa.matmul_vectors,
          .elementwise_bytes = scaled(target.l2_bytes / 2),
          .reduction_bytes = scaled(target.l1_bytes / kLiveTiles),
          // A plain matmul walks its accumulator in order, so that may spill, and a larger tile packs less.
          .matmul_bytes = scaled(target.l2_bytes),
          .matmul_reduction_bytes = scaled(target.l2_bytes / 2),
          .min_parallel_work = target.work_worth_sharing / target.work_scale};
}

passes::SplitLimits split_limits(const GpuTarget& target) {
  constexpr int64_t kTensorCoreRows = 16;
  const auto tile = static_cast<double>(target.tile_bytes);
  const auto accumulator = static_cast<double>(4 * target.product_side * target.product_side);
  return {kTensorCoreRows, tile, tile, accumulator, accumulator, target.product_side};
}

template <typename Target>
ir::Kernel run_passes(ir::Kernel kernel, const Layouts& layouts, const Target& target, PassLog* log) {
  for (size_t i = 0; i < layouts.size(); ++i) {
    kernel.tensors[i].twin = layouts[i].twin;
    kernel.tensors[i].unit_axis = layouts[i].unit_axis;
    kernel.tensors[i].memory = layouts[kernel.root(static_cast<int>(i))].memory;
    kernel.tensors[i].block = layouts[i].block;
  }
  const auto done = [&](std::string_view pass) {
    if (log != nullptr && log->observe) log->observe(pass, kernel);
  };
  passes::chunk_matmul_k(kernel, on_matrix_unit(target));
  done("chunk_matmul_k");
  // Before the rest: an operation may be dropped or moved only once its checks stand by themselves.
  passes::lower_extents(kernel);
  done("lower_extents");
  passes::simplify(kernel);
  done("simplify");
  // After simplify, which finds the constant offsets.
  passes::forward_stores(kernel);
  done("forward_stores");
  // After simplify, which moves the bounds of inner loops out of outer ones, and drops carried values that nothing
  // reads.
  passes::Remarks remarks = passes::parallelise(kernel, target.work_worth_sharing);
  if (log != nullptr) log->remarks = std::move(remarks);
  done("parallelise");
  passes::enclose_serial_work(kernel, target.work_worth_sharing);
  done("enclose_serial_work");
  if constexpr (std::is_same_v<Target, CpuTarget>) {
    passes::version_single_trip_loops(kernel, on_matrix_unit(target));
    done("version_single_trip_loops");
  }
  passes::split(kernel, split_limits(target));
  done("split");
  passes::simplify(kernel);
  done("simplify");
  // After split, so that what is packed ahead is already the size of a piece.
  if constexpr (std::is_same_v<Target, CpuTarget>) {
    // Far beyond L2, reading the packed copy costs more than packing again from narrower elements.
    passes::hoist(kernel, target.l2_bytes);
    done("hoist");
  } else {
    passes::hoist(kernel, 0);
    done("hoist");
    passes::copy_accumulators(kernel);
    done("copy_accumulators");
  }
  // Last: simplify would remove the copies.
  passes::isolate_carries(kernel);
  done("isolate_carries");
  try {
    ir::verify(kernel);
  } catch (const Error& error) {
    internal_error(fmt::format("the passes broke the kernel: {}", error.what()));
  }
  return kernel;
}

template <typename Target>
std::string shown(const ir::Kernel& kernel, const Layouts& layouts, const Target& target, std::string_view stage) {
  if (stage == "ir") return ir::print(kernel);
  if (stage == "lowered") return ir::print(lower(kernel, layouts, target));
  if constexpr (std::is_same_v<Target, CpuTarget>)
    if (stage == "llvm" || stage == "asm")
      return generate_code(kernel, layouts, target, stage == "llvm" ? cpu::Format::llvm : cpu::Format::assembly);
  if (stage != "passes") fail("the stage must be ir, passes, lowered, llvm, asm, cuda or ptx, not `{}`", stage);
  std::string last = ir::print(kernel);
  std::string all = "// As written:\n" + last;
  PassLog log{.observe = [&](std::string_view pass, const ir::Kernel& after) {
    const std::string before = std::exchange(last, ir::print(after));
    all += last == before ? fmt::format("\n// {} changes nothing.\n", pass)
                          : fmt::format("\n// After {}:\n{}", pass, last);
  }};
  lower(kernel, layouts, target, &log);
  return all;
}

std::string shown_for_isa(const ir::Kernel& kernel, const Layouts& layouts, std::string_view isa,
                          std::string_view stage) {
  if (stage != "cuda" && stage != "ptx" && !isa.starts_with("sm_"))
    return shown(kernel, layouts, cross_target(isa), stage);
  const GpuTarget target = gpu_target(isa);
  if (stage == "llvm" || stage == "asm") fail("`{}` is a stage for CPUs; for {} there are cuda and ptx", stage, isa);
  if (stage != "cuda" && stage != "ptx") return shown(kernel, layouts, target, stage);
  const cuda::Module module = generate_code(kernel, layouts, target);
  if (stage == "cuda") return module.source;
  const cuda::Compiled compiled = cuda::compile_source(module.source, target.architecture);
  return fmt::format("/*\n{}A launch gives each block {} bytes of shared memory.\n*/\n{}", compiled.report,
                     module.shared_bytes, compiled.ptx);
}

}  // namespace

ir::Kernel lower(ir::Kernel kernel, const Layouts& layouts, const CpuTarget& target, PassLog* log) {
  return run_passes(std::move(kernel), layouts, target, log);
}

ir::Kernel lower(ir::Kernel kernel, const Layouts& layouts, const GpuTarget& target, PassLog* log) {
  return run_passes(std::move(kernel), layouts, target, log);
}

cuda::Module generate_code(const ir::Kernel& kernel, const Layouts& layouts, const GpuTarget& target) {
  return cuda::generate(lower(kernel, layouts, target), target);
}

passes::Schedule make_schedule(const ir::Kernel& lowered, const CpuTarget& target) {
  passes::Schedule schedule(lowered);
  passes::fuse(lowered, schedule);
  passes::choose_layouts(lowered, target, schedule);
  passes::share_buffers(lowered, schedule);
  passes::plan_buffers(lowered, target, schedule);
  return schedule;
}

std::string generate_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target,
                          cpu::Format format) {
  const ir::Kernel lowered = lower(kernel, layouts, target);
  return cpu::generate(lowered, make_schedule(lowered, target), target, format);
}

std::shared_ptr<const Executable> load_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target) {
  return result_of_compilation(
      [=] { return cpu::load_object(generate_code(kernel, layouts, target, cpu::Format::object), kernel.name); });
}

std::string show_code(const ir::Kernel& kernel, const Layouts& layouts, std::string_view isa, std::string_view stage) {
  return result_of_compilation([kernel, layouts, isa = std::string(isa), stage = std::string(stage)] {
    return shown_for_isa(kernel, layouts, isa, stage);
  });
}

}  // namespace kw
