#include "backend/cuda/generate.h"
#include "backend/cuda/operands.h"
#include "backend/cuda/spelling.h"
#include "cuda_prelude.h"
#include "ir/typing.h"

namespace kw::cuda {

PeakProbe generate_peak_probe(DType dtype, const TargetInfo& target) {
  const bool on_tensor_cores = dtype == f16 || dtype == bf16 || dtype == i8;
  const bool in_warpgroups = on_tensor_cores && has_warpgroups(target);
  const int tiles = in_warpgroups ? 32 : 8;  // each of 8 columns
  const int64_t k = on_tensor_cores ? kTensorCoreKBytes / size_of(dtype) : 1;
  const int64_t shared_bytes = in_warpgroups ? 8 * tiles * ir::kSwizzleBytes : 0;
  const std::string sum = type_name(on_tensor_cores ? ir::accumulator_type(dtype) : f32);
  Source out;
  out.scope(
      fmt::format("extern \"C\" __global__ void {}(const kw::Frame, const kw::Arguments<2> arguments)", kEntryName),
      [&] {
        out.line("const kw::u32 operands[4] = {{threadIdx.x, blockIdx.x, kw::u32(arguments.at[0]), 1}};");
        out.line("{} acc[{}], total = 0;", sum, 4 * tiles);
        out.line("KW_LANES({}) acc[l] = l;", 4 * tiles);
        if (in_warpgroups) {
          out.line("auto* const words = reinterpret_cast<kw::u32*>(kw::shared_memory());");
          out.line("for (int i = threadIdx.x; i < {}; i += blockDim.x) words[i] = 0;", shared_bytes / 4);
          out.line("kw::publish_to_warpgroups();");
          out.line("__syncthreads();");
          out.line("const kw::SwizzledPanel<{0}, {1}, true> panel{{reinterpret_cast<{0}*>(words), 0, 0}};",
                   type_name(dtype), 8 * tiles);
        }
        out.repeat("arguments.at[0]", Unroll::never, [&](const std::string& /*round*/) {
          if (in_warpgroups) {
            out.line("kw::begin_products(acc);");
            out.line("kw::multiply_in_warpgroup<{}, {}>(acc, panel, panel);", 8 * tiles, k);
            out.line("kw::commit_products();");
            out.line("kw::await_products<1>();");
          } else if (on_tensor_cores) {
            out.line("KW_LANES({}) kw::multiply_add({}(), acc + 4 * l, operands, operands);", tiles, type_name(dtype));
          } else {
            out.line("KW_LANES({}) acc[l] = fmaf(acc[l], 0.5f, float(threadIdx.x));", 4 * tiles);
          }
        });
        if (in_warpgroups) out.line("kw::finish_products(acc);");
        out.line("KW_LANES({}) total = kw::add(total, acc[l]);", 4 * tiles);
        out.line("if (total == 1) *kw::global<float>(arguments.at[1]) = 1;  // keeps the loop alive");
      });
  return {{.source = fmt::format("{}{}{}", in_warpgroups ? kWarpgroups : "", kCudaPrelude, out.text()),
           .sites = {},
           .threads = kBlockThreads,
           .shared_bytes = shared_bytes,
           .argument_words = 2},
          2 * k * 4 * tiles * kBlockThreads};
}

}  // namespace kw::cuda
