// The buffers that each vendor's compiler of Triton makes of a program.
#pragma once

#include "backend/triton/footprint.h"
#include "backend/triton/model/dataflow.h"

namespace kw::triton::model {

std::vector<BufferUse> ascend_buffers(const Dataflow& flow, const TargetInfo& target);
std::vector<BufferUse> nvidia_buffers(const Dataflow& flow, const TargetInfo& target);

/// Such as "load of x", or "sum".
std::string describe(const ir::Kernel& kernel, const ir::Op& op);

}  // namespace kw::triton::model
