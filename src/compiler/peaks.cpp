#include "compiler/peaks.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "backend/cpu/generate.h"
#include "kernwright/language.h"
#include "runtime/stopwatch.h"
#include "runtime/threads.h"

namespace kw {
namespace {

template <typename Work>
double best_seconds(int trials, const Work& work) {
  double best = 1e30;
  for (int trial = 0; trial < trials; ++trial) {
    const Stopwatch stopwatch;
    work();
    best = std::min(best, stopwatch.milliseconds() / 1e3);
  }
  return best;
}

double instruction_peak(const CpuTarget& target, MultiplyAdd instruction, int threads) {
  constexpr int64_t kRounds = 300'000;
  const auto probe = cpu::load_object(cpu::generate_peak_probe(target, instruction));
  const double seconds = best_seconds(25, [&] {
    run_on_each_thread(threads, [&] {
      std::array<int64_t, 512> words{kRounds};
      probe->entry(words.data(), nullptr);
    });
  });
  const InstructionSet& isa = target.isa;
  return 2.0 * kRounds * isa.matmul_rows * isa.matmul_vectors * isa.lanes * elements_per_word(instruction) * threads /
         seconds;
}

}  // namespace

double measure_peak_flops(DType dtype, int threads) {
  std::map<MultiplyAdd, CpuTarget> instructions;
  for (const std::string_view name : instruction_set_names()) {
    const CpuTarget target = host_target(name);
    if (!target.emulated() && target.isa.lanes == host_target().isa.lanes)
      instructions.insert_or_assign(choose_instruction(target.isa, dtype), target);
  }
  double peak = 0;
  for (const auto& [instruction, target] : instructions)
    peak = std::max(peak, instruction_peak(target, instruction, threads));
  return peak;
}

double measure_read_bandwidth(int threads) {
  // Several rows at once keep more requests in flight than one stream does.
  constexpr int64_t kStreams = 4;
  constexpr int64_t kLength = 1 << 16;
  const int64_t groups = 3 * bytes_beyond_caches() / (kStreams * kLength * size_of(f32));
  constexpr int64_t kWidth = 32;
  Builder k("read_bandwidth");
  const TensorRef x = k.input("x", f32, {groups, kStreams, kLength});
  const TensorRef y = k.output("y", f32, {groups, kStreams, kWidth});
  for (const Value group : k.parallel(groups)) {
    Value total = k.zeros(f32, {kStreams, kWidth});
    for (const Value offset : k.range(0, kLength, kWidth))
      total += x.load({group, 0, offset}, {kStreams, kWidth}, Bounds::exact);
    y.store({group, 0, 0}, total);
  }
  const Program program = compile(k.finish(), {.threads = threads});
  // Kept, since filling it takes longer than measuring. Untouched pages would all be one page of zeros.
  static const Tensor data = [&] {
    Tensor filled = Tensor::zeros(f32, {groups, kStreams, kLength});
    std::memset(filled.mutable_data(), 0x3C, filled.count() * size_of(f32));
    return filled;
  }();
  const Tensor sums = Tensor::zeros(f32, {groups, kStreams, kWidth});
  const int64_t bytes = data.count() * size_of(f32);
  return static_cast<double>(bytes) / best_seconds(5, [&] { program(data, sums); });
}

}  // namespace kw
