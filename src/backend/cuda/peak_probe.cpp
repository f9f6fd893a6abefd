#include "backend/cuda/generate.h"
#include "backend/cuda/spelling.h"
#include "cuda_prelude.h"
#include "ir/typing.h"

namespace kw::cuda {

PeakProbe generate_peak_probe(DType dtype) {
  constexpr int kTiles = 8;
  const bool on_tensor_cores = dtype == f16 || dtype == bf16 || dtype == i8;
  const std::string sum = type_name(on_tensor_cores ? ir::accumulator_type(dtype) : f32);
  Source out;
  out.scope(
      fmt::format("extern \"C\" __global__ void {}(const kw::Frame, const kw::Arguments<2> arguments)", kEntryName),
      [&] {
        out.line("const kw::u32 operands[4] = {{threadIdx.x, blockIdx.x, kw::u32(arguments.at[0]), 1}};");
        out.line("{} acc[{}], total = 0;", sum, 4 * kTiles);
        out.line("KW_LANES({}) acc[l] = l;", 4 * kTiles);
        out.repeat("arguments.at[0]", false, [&](const std::string& /*round*/) {
          if (on_tensor_cores)
            out.line("KW_LANES({}) kw::multiply_add({}(), acc + 4 * l, operands, operands);", kTiles, type_name(dtype));
          else
            out.line("KW_LANES({}) acc[l] = fmaf(acc[l], 0.5f, float(threadIdx.x));", 4 * kTiles);
        });
        out.line("KW_LANES({}) total = kw::add(total, acc[l]);", 4 * kTiles);
        out.line("if (total == 1) *kw::global<float>(arguments.at[1]) = 1;  // keeps the loop alive");
      });
  const int64_t k = on_tensor_cores ? 32 / size_of(dtype) : 1;
  return {{.source = kCudaPrelude + out.text(), .sites = {}, .threads = kBlockThreads, .argument_words = 2},
          2 * k * 4 * kTiles * kBlockThreads};
}

}  // namespace kw::cuda
