#include <algorithm>

#include "backend/cuda/generate.h"
#include "compiler/peaks.h"
#include "ir/ir.h"
#include "runtime/copy.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/nvrtc.h"

namespace kw {
namespace {

double best_seconds(const std::function<void()>& work) {
  double best = cuda::milliseconds_of(0, work);
  for (int round = 0; round < 2; ++round) best = std::min(best, cuda::milliseconds_of(0, work));
  return best / 1000;
}

}  // namespace

double measure_gpu_peak_flops(DType dtype) {
  constexpr double kLongEnough = 0.005;
  const auto [module, operations] = cuda::generate_peak_probe(dtype);
  const auto code = std::make_shared<const cuda::Executable>(
      module, cuda::compile_source(module.source, cuda::device(0).target.architecture).cubin, 0);
  const Kernel signature = Kernel::parse("kernel @peak {\n scalar %rounds : int64\n inout @sink : float32[]\n}");
  const ir::Kernel& kernel = KernelAccess::ir(signature);
  const Tensor sink = TensorAccess::allocate(f32, {}, true, 0);
  for (int64_t rounds = 16;; rounds *= 2) {
    Binding binding;
    bind_arguments(kernel, std::array<Argument, 2>{rounds, sink}, binding);
    const double seconds = best_seconds([&] { cuda::launch(code, kernel, binding, {}); });
    if (seconds > kLongEnough) return static_cast<double>(rounds * operations * code->resident_blocks) / seconds;
  }
}

double measure_gpu_bandwidth() {
  const auto make = [] { return TensorAccess::allocate(i8, {cuda::device(0).bytes_beyond_caches()}, true, 0); };
  const Tensor from = make(), to = make();
  return 2 * static_cast<double>(from.count()) / best_seconds([&] { copy_elements(from, to); });
}

}  // namespace kw
