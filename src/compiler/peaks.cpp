#include "compiler/peaks.h"

#include <algorithm>
#include <cmath>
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

double instruction_peak(const CpuTarget& target, MultiplyAdd instruction, bool on_tiles, int threads) {
  const InstructionSet& isa = target.isa;
  const int64_t rounds = on_tiles ? 50'000 : 300'000;
  const int words_per_round =
      on_tiles ? 4 * kTileSide * kTileSide * kTileSide : isa.matmul_rows * isa.matmul_vectors * isa.lanes;
  const auto probe = cpu::load_object(cpu::generate_peak_probe(target, instruction, on_tiles));
  const double seconds = best_seconds(25, [&] {
    run_on_each_thread(threads, [&] {
      alignas(kCacheLine) std::array<int64_t, 1024> words{rounds};
      probe->entry(words.data(), nullptr);
    });
  });
  return 2.0 * static_cast<double>(rounds) * words_per_round * elements_per_word(instruction) * threads / seconds;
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
    peak = std::max(peak, instruction_peak(target, instruction, false, threads));
  if (has_tiles_for(host_instruction_set(), dtype))
    peak = std::max(peak, instruction_peak(host_target(), tile_instruction(dtype), true, threads));
  return peak;
}

double measure_read_bandwidth(int threads) {
  constexpr int64_t kRows = 128, kLength = 8192;
  const int64_t rows = round_up(3 * bytes_beyond_caches() / (kLength * size_of(f32)), kRows);
  // Kept, since filling it takes longer than measuring. Untouched pages would all be one page of zeros.
  static const Tensor data = [&] {
    Tensor filled = Tensor::zeros(f32, {rows, kLength});
    std::memset(filled.mutable_data(), 0x3C, filled.count() * size_of(f32));
    return filled;
  }();
  const Tensor sums = Tensor::zeros(f32, {rows, 1});
  // A sum is one stream, which the CPU prefetches. A product is several, which the code does. Either may be quicker.
  double seconds = HUGE_VAL;
  for (const bool multiplies : {false, true}) {
    Builder k("read_bandwidth");
    const TensorRef x = k.input("x", f32, {rows, kLength}), y = k.output("y", f32, {rows, 1});
    for (const Value row : k.parallel(0, rows, kRows)) {
      const Value tile = x.load({row, 0}, {kRows, kLength}, Bounds::exact);
      y.store({row, 0}, multiplies ? matmul(tile, k.full(f32, {kLength, 1}, 1)) : sum(tile, 1));
    }
    const Program program = compile(k.finish(), {.threads = threads});
    seconds = std::min(seconds, best_seconds(4, [&] { program(data, sums); }));
  }
  return static_cast<double>(data.count() * size_of(f32)) / seconds;
}

}  // namespace kw
