// The CPU back end: LLVM compiles a kernel into this process, or into an object file.
#include <algorithm>

#include "backend/cpu/generate.h"
#include "backend/cpu/schedule.h"
#include "backend/driver.h"
#include "backend/host_device.h"
#include "runtime/cpu/launch.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {
namespace {

passes::MatmulFilter runs_on_amx(const TargetInfo& target) {
  return [&target](DType input, const Shape& result) {
    return has_tiles_for(target, input, std::min(result.end()[-2], result.back()));
  };
}

void chunk_matmul_k(ir::Kernel& kernel, PassContext& context) {
  passes::chunk_matmul_k(kernel, runs_on_amx(context.target));
}

void version_single_trip_loops(ir::Kernel& kernel, PassContext& context) {
  passes::version_single_trip_loops(kernel, runs_on_amx(context.target));
}

passes::SplitLimits split_limits(const PassContext& context) {
  constexpr int64_t kLiveTiles = 3;  // around a reduction: the input, a temporary and the output
  const auto scaled = [&](int64_t bytes) { return static_cast<double>(bytes) * context.tunables[kTileScale]; };
  const int64_t l1_bytes = context.target.memory("l1").bytes, l2_bytes = context.target.memory("l2").bytes;
  const VectorUnit vector = tuned_vector_unit(context.target, context.tunables);
  return {.matmul_granule = int64_t{vector.lanes} * vector.matmul_vectors,
          .elementwise_bytes = scaled(l2_bytes / 2),
          .reduction_bytes = scaled(l1_bytes / kLiveTiles),
          // A plain matmul walks its accumulator in order, so that may spill, and a larger tile packs less.
          .matmul_bytes = scaled(l2_bytes),
          .matmul_reduction_bytes = scaled(l2_bytes / 2),
          .min_parallel_work = context.target.work_worth_sharing / context.tunables[kWorkScale]};
}

void split_for_caches(ir::Kernel& kernel, PassContext& context) { passes::split(kernel, split_limits(context)); }

void split_inner_reductions(ir::Kernel& kernel, PassContext& context) {
  constexpr int64_t kMostCores = 64;
  const passes::SplitLimits limits = split_limits(context);
  passes::split_inner_reductions(
      kernel, {.enough_tasks = kMostCores, .least_work = limits.min_parallel_work / 4, .later_split = limits});
}

/// Far beyond L2, reading a packed copy costs more than packing again from narrower elements.
void hoist_within_l2(ir::Kernel& kernel, PassContext& context) {
  passes::hoist(kernel, context.target.memory("l2").bytes);
}

void fuse_for_vectors(ir::Kernel& kernel) { passes::fuse(kernel, {.joins_stores = true, .interleaves = true}); }

void allocate_scratch(ir::Kernel& kernel, PassContext& context) { passes::allocate(kernel, context.target); }

class HostFunction : public LoadedKernel {
 public:
  explicit HostFunction(std::shared_ptr<const Executable> code) : code_(std::move(code)) {
    shared_scratch = code_->scratch.shared;
    core_scratch = code_->scratch.per_thread;
  }

  void launch(const ir::Kernel& kernel, const Binding& binding, const Layouts& /*layouts*/,
              const LaunchOptions& options) const override {
    kw::launch(*code_, kernel, binding, threads_to_use(options.threads), options.watcher);
  }
  std::shared_ptr<const Executable> host_function() const override { return code_; }

 private:
  std::shared_ptr<const Executable> code_;
};

class CpuDevice : public HostDevice {
 public:
  using HostDevice::HostDevice;

  int threads(int requested) const override { return threads_to_use(requested); }
  bool can_profile() const override { return true; }

  std::shared_ptr<const LoadedKernel> load(const ir::Kernel& kernel, const CompileOptions& options,
                                           const BinaryCache& cache) const override {
    const std::string object = cache(fmt::format("llvm {} {}", llvm_version(), fingerprint(kernel, options)), [&] {
      return generate(lower(backend, kernel, options), options, Format::object);
    });
    return std::make_shared<HostFunction>(load_object(object, options.tells_perf ? kernel.name : ""));
  }

  double measure_peak_flops(DType dtype, int threads) const override { return cpu::measure_peak_flops(dtype, threads); }
  double measure_bandwidth(int threads) const override { return cpu::measure_bandwidth(*this, threads); }
};

class CpuBackend final : public TargetBackend {
 public:
  std::string_view name() const override { return "cpu"; }
  std::vector<std::string_view> target_names() const override { return instruction_set_names(); }
  std::optional<TargetInfo> find_target(std::string_view name) const override {
    if (name.empty()) return host_target();
    return std::ranges::count(target_names(), name) > 0 ? std::optional(cpu_target(name)) : std::nullopt;
  }

  /// The head of each pass says where it must stand.
  std::vector<Pass> passes() const override {
    return {{"chunk_matmul_k", chunk_matmul_k},
            {"lower_extents", passes::lower_extents},
            {"simplify", passes::simplify},
            {"scalarise_carries", passes::scalarise_carries},
            {"raise_windows", passes::raise_windows},
            {"forward_stores", passes::forward_stores},
            {"parallelise", passes::parallelise},
            {"split_reductions", passes::split_reductions},
            {"vectorise_loops", passes::vectorise_loops},
            {"enclose_serial_work", passes::enclose_serial_work},
            {"raise_accesses", passes::raise_accesses},
            {"narrow_reductions", passes::narrow_reductions},
            {"narrow_tiles", passes::narrow_tiles},
            {"raise_remainders", passes::raise_remainders},
            {"unswitch_loops", passes::unswitch_loops},
            {"narrow_reductions", passes::narrow_reductions},
            {"narrow_tiles", passes::narrow_tiles},
            {"expand_extremes", passes::expand_extremes},
            {"merge_matmul_loops", passes::merge_matmul_loops},
            {"version_single_trip_loops", version_single_trip_loops},
            {"split_inner_reductions", split_inner_reductions},
            {"join_stores", passes::join_stores},
            {"split", split_for_caches},
            {"simplify", passes::simplify},
            {"raise_tables", passes::raise_tables},
            {"factor_scales", passes::factor_scales},
            {"hoist", hoist_within_l2},
            {"isolate_carries", passes::isolate_carries},
            {"fuse", fuse_for_vectors},
            {"choose_layouts", choose_layouts},
            {"share_buffers", share_padded_buffers},
            {"allocate", allocate_scratch},
            {"add_work_buffers", add_work_buffers},
            {"allocate", allocate_scratch}};
  }

  std::vector<Stage> stages() const override {
    return {{"llvm", "LLVM IR"}, {"asm", "assembly"}, {"object", "an object with a C header", true, ".o"}};
  }
  Artifact emit(const ir::Kernel& lowered, const CompileOptions& options, std::string_view stage) const override {
    if (stage == "object") return compile_ahead_of_time(lowered, options);
    return {generate(lowered, options, stage == "llvm" ? Format::llvm : Format::assembly)};
  }

  std::vector<TunableRange> tunables(const TargetInfo& target) const override {
    TunableRange microkernels{kMicrokernelVectors, {}};
    for (const int vectors : {2, 3, 4}) {
      if (vectors == target.vector.matmul_vectors) continue;
      const VectorUnit unit = tuned_vector_unit(target, {{{kMicrokernelVectors.name, vectors}}});
      microkernels.candidates[fmt::format("{}x{}", unit.matmul_rows, vectors * unit.lanes)] = vectors;
    }
    return {scale_factors(kWorkScale, {0.125, 8}),
            scale_factors(kTasksPerThread, {4}),
            scale_factors(kTileScale, {0.25, 0.5, 2, 4}),
            microkernels,
            scale_factors(kBlockKScale, {0.25, 0.5, 2}),
            scale_factors(kBlockColumnsScale, {0.25, 0.5, 2, 4}),
            {kLargeOutputs, {{"never", kNeverStream}, {"always", kAlwaysStream}, {"prefetch", kAlwaysPrefetch}}}};
  }
  CostEstimate estimate(const ir::Kernel& lowered, const CompileOptions& options,
                        const Binding& binding) const override {
    return estimate_cost(lowered, options, binding);
  }

  const Device* device(int /*number*/) const override {
    static const auto* const only = new CpuDevice(*this);
    return only;
  }
};

}  // namespace

const TargetBackend& backend() {
  static const CpuBackend instance;
  return instance;
}

}  // namespace kw::cpu
