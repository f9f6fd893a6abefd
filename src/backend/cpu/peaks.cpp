#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <vector>

#include "backend/cpu/generate.h"
#include "kernwright/language.h"
#include "runtime/cpu/threads.h"
#include "support/statistics.h"
#include "support/stopwatch.h"
#include "target/cpu.h"

namespace kw::cpu {
namespace {

/// The pace of `threads` that all do short jobs at once, in jobs a second. Each job is timed alone, so
/// the few in which a thread was descheduled lie beyond the quantile, and do not count.
double jobs_a_second(int threads, int64_t jobs, double quantile, const std::function<void(int64_t)>& work) {
  // Threads beyond the cores would only take turns.
  threads = std::min(threads, omp_get_num_procs());
  std::vector<double> seconds(jobs);
  std::atomic<int64_t> next = 0;
  run_on_each_thread(threads, [&] {
    for (int64_t job = next++; job < jobs; job = next++) {
      const Stopwatch stopwatch;
      work(job);
      seconds[job] = stopwatch.milliseconds() / 1e3;
    }
  });
  return threads / Sample(std::move(seconds)).quantile(quantile);
}

double instruction_peak(const TargetInfo& target, MultiplyAdd instruction, bool on_amx, int threads) {
  // Not the best, which may have run while the core's other thread had not begun.
  constexpr double kQuantile = 0.1;
  const VectorUnit& unit = target.vector;
  const int64_t rounds = on_amx ? 8'000 : 60'000, jobs = int64_t{100} * threads;
  const int words_per_round =
      on_amx ? 4 * kTileSide * kTileSide * kTileSide : unit.matmul_rows * unit.matmul_vectors * unit.lanes;
  const auto probe = load_object(generate_peak_probe(target, instruction, on_amx));
  const double products_per_word = instruction == MultiplyAdd::f16_halves ? 0.5 : elements_per_word(instruction);
  return 2.0 * static_cast<double>(rounds) * words_per_round * products_per_word *
         jobs_a_second(threads, jobs, kQuantile, [&](int64_t /*job*/) {
           alignas(kCacheLine) std::array<int64_t, 1024> arguments{rounds};
           probe->entry(arguments.data(), nullptr);
         });
}

}  // namespace

double measure_peak_flops(DType dtype, int threads) {
  std::map<MultiplyAdd, TargetInfo> instructions;
  for (const std::string_view name : instruction_set_names()) {
    const TargetInfo& target = host_target(name);
    if (!target.emulated() && target.vector.lanes == host_target().vector.lanes)
      instructions.insert_or_assign(choose_instruction(target, dtype), target);
  }
  double peak = 0;
  for (const auto& [instruction, target] : instructions)
    peak = std::max(peak, instruction_peak(target, instruction, false, threads));
  if (has_tiles_for(host_target(), dtype, INT64_MAX))
    peak = std::max(peak, instruction_peak(host_target(), tile_instruction(host_target(), dtype), true, threads));
  return peak;
}

double measure_bandwidth(const Device& host, int threads) {
  constexpr int64_t kRows = 64, kLength = 8192;
  const int64_t rows = round_up(3 * host.bytes_beyond_caches() / (kLength * size_of(f32)), kRows);
  // Kept, since filling it takes longer than measuring. Untouched pages would all be one page of zeros.
  static const Tensor data = [&] {
    Tensor filled = Tensor::zeros(f32, {rows, kLength});
    std::memset(filled.mutable_data(), 0x3C, filled.count() * size_of(f32));
    return filled;
  }();
  const int64_t blocks = rows / kRows, jobs = std::max<int64_t>(2 * blocks, int64_t{16} * threads);
  std::vector<float> results(jobs * kRows);
  // A sum is one stream, which the CPU prefetches. A GEMV is several, which the code does. Either may be quicker.
  double pace = 0;
  for (const bool multiplies : {false, true}) {
    kw::Builder k("read_bandwidth");
    const TensorRef x = k.input("x", f32, {kRows, kLength}), y = k.output("y", f32, {kRows, 1});
    const kw::Value tile = x.load({0, 0}, {kRows, kLength}, Bounds::exact);
    y.store({0, 0}, multiplies ? kw::matmul(tile, k.full(f32, {kLength, 1}, 1)) : kw::sum(tile, 1));
    const kw::Kernel traced = k.finish();
    const ir::Kernel& kernel = KernelAccess::ir(traced);
    const Layouts layouts = usual_layouts(kernel);
    const auto code = host.load(kernel, {host_target(), layouts}, uncached);
    const auto read = [&](int64_t job) {
      const Tensor from =
          Tensor::view(static_cast<const float*>(data.data()) + job % blocks * kRows * kLength, f32, {kRows, kLength});
      const Tensor to = Tensor::view(results.data() + job * kRows, f32, {kRows, 1});
      Binding binding;
      bind_arguments(kernel, std::array<Argument, 2>{from, to}, binding);
      code->launch(kernel, binding, layouts, {.threads = 1});
    };
    read(blocks - 1);  // so that any error is thrown on this thread
    // The median, since threads share the memory's bandwidth unevenly.
    pace = std::max(pace, jobs_a_second(threads, jobs, 0.5, read));
  }
  return pace * static_cast<double>(kRows * kLength * size_of(f32));
}

}  // namespace kw::cpu
