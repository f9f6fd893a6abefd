#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "backend/cuda/generate.h"
#include "backend/cuda/host_checks.h"
#include "backend/driver.h"
#include "runtime/copy.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/fork_safety.h"
#include "target/cpu.h"

namespace kw::cuda {
namespace {

class GpuFunction : public LoadedKernel {
 public:
  GpuFunction(std::shared_ptr<const Executable> code, ir::Kernel lowered)
      : code_(std::move(code)), checks_(std::move(lowered), code_->module) {
    core_scratch = code_->module.shared_bytes + code_->module.block_bytes;
  }

  void launch(const ir::Kernel& kernel, const Binding& binding, const Layouts& layouts,
              const LaunchOptions& options) const override {
    cuda::launch(code_, kernel, binding, layouts, *checks_.forecast(kernel, binding), options.stream);
  }

  DeviceCall device_call(const ir::Kernel& kernel, const Binding& binding, const Layouts& layouts,
                         bool defers_errors) const override {
    return bind_launch(code_, kernel, binding, layouts, *checks_.forecast(kernel, binding), defers_errors);
  }

 private:
  std::shared_ptr<const Executable> code_;
  HostChecks checks_;
};

class GpuDevice : public kw::Device {
 public:
  GpuDevice(const TargetBackend& owner, int number) : kw::Device(owner), number_(number) {}

  std::string name() const override { return device(number_).name; }
  std::string_view kind() const override { return "gpu"; }
  const TargetInfo& target(std::string_view isa) const override {
    const TargetInfo& own = device(number_).target;
    // A CPU's name is for the same program's launches on the host. Any other is refused.
    if (!isa.empty() && isa != own.name) instruction_set(isa);
    return own;
  }

  std::shared_ptr<const LoadedKernel> load(const ir::Kernel& kernel, const CompileOptions& options,
                                           const BinaryCache& cache) const override {
    // A launch needs the module too. Writing that takes little time beside compiling it, so it serves as the key.
    ir::Kernel lowered = lower(backend, kernel, options);
    std::shared_ptr<const Executable> code = load(generate(lowered, options.target), cache);
    return std::make_shared<GpuFunction>(std::move(code), std::move(lowered));
  }

  void synchronise() const override { cuda::synchronise(number_); }
  Tensor allocate(DType dtype, Shape shape) const override {
    return TensorAccess::allocate(dtype, std::move(shape), true, number_, {});
  }
  bool holds(const Tensor& tensor) const override { return tensor.cuda_device() == number_; }
  Tensor place(const Tensor& tensor) const override { return to_cuda(tensor, number_, nullptr); }
  int64_t bytes_beyond_caches() const override { return 8 * target("").memory("l2").bytes; }

  double milliseconds_of(const std::function<void(const Stream&)>& launches) const override {
    return cuda::milliseconds_of(number_, {}, launches);
  }

  /// With tensor cores, where they take the type.
  double measure_peak_flops(DType dtype, int /*threads*/) const override {
    constexpr double kLongEnough = 0.005;
    const auto [module, operations] = generate_peak_probe(dtype, target(""));
    const std::shared_ptr<const Executable> code = load(module, uncached);
    const Kernel signature = Kernel::parse("kernel @peak {\n scalar %rounds : int64\n inout @sink : float32[]\n}");
    const ir::Kernel& kernel = KernelAccess::ir(signature);
    const Tensor sink = allocate(f32, {});
    for (int64_t rounds = 16;; rounds *= 2) {
      Binding binding;
      bind_arguments(kernel, std::array<Argument, 2>{rounds, sink}, binding);
      const double seconds =
          best_seconds([&](const Stream& stream) { launch(code, kernel, binding, {}, {.may_fail = false}, stream); });
      if (seconds > kLongEnough) return static_cast<double>(rounds * operations * code->resident_blocks) / seconds;
    }
  }

  /// What a copy within its memory reads and writes.
  double measure_bandwidth(int /*threads*/) const override {
    const Tensor from = allocate(i8, {bytes_beyond_caches()}), to = allocate(i8, from.shape());
    return 2 * static_cast<double>(from.count()) /
           best_seconds([&](const Stream& stream) { copy_elements(from, to, stream); });
  }

 private:
  std::shared_ptr<const Executable> load(const Module& module, const BinaryCache& cache) const {
    const std::string& architecture = target("").name;
    require_nvrtc_for_driver();
    const std::string cubin = cache(fmt::format("nvrtc {} {}\n{}", nvrtc_version(), architecture, module.source),
                                    [&] { return compile_source(module.source, architecture).cubin; });
    return std::make_shared<const Executable>(module, cubin, number_);
  }

  double best_seconds(const std::function<void(const Stream&)>& work) const {
    return std::min({milliseconds_of(work), milliseconds_of(work), milliseconds_of(work)}) / 1000;
  }

  int number_;
};

}  // namespace

const kw::Device& gpu_device(const TargetBackend& backend, int number) {
  static ForkSafeMutex mutex;
  static auto& devices = *new std::map<int, GpuDevice>;
  const std::lock_guard lock(mutex);
  return devices.try_emplace(number, backend, number).first->second;
}

}  // namespace kw::cuda
