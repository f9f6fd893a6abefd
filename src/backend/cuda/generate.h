// What backend.cpp makes the CUDA back end from. The generators only write text, and need no GPU and no toolkit.
#pragma once

#include "backend/device.h"
#include "runtime/cuda/module.h"
#include "target/nvidia.h"

namespace kw::cuda {

Module generate(const ir::Kernel& lowered, const TargetInfo& target);

/// Its parameters are a number of rounds of multiply-adds in registers, and the address of a float that it may write.
struct PeakProbe {
  Module module;
  int64_t operations_in_round;  ///< Of one block.
};
PeakProbe generate_peak_probe(DType dtype, const TargetInfo& target);

const kw::Device& gpu_device(const TargetBackend& backend, int number);

}  // namespace kw::cuda
