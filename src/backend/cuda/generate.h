// The CUDA back end's front door. It only writes text, and so needs neither a GPU nor the toolkit.
#pragma once

#include "runtime/cuda/module.h"
#include "target/nvidia.h"

namespace kw::cuda {

Module generate(const ir::Kernel& lowered, const TargetInfo& target);

/// Its parameters are a number of rounds of multiply-adds in registers, and the address of a float that it may write.
struct PeakProbe {
  Module module;
  int64_t operations_in_round;  ///< Of one block.
};
PeakProbe generate_peak_probe(DType dtype);

}  // namespace kw::cuda
