// The buffers that each vendor's compiler of Triton makes of a program.
#pragma once

#include "backend/triton/model/dataflow.h"
#include "backend/triton/model/timeline.h"

namespace kw::triton::model {

/// `splits_rows` is whether two vector cores share each matrix.
Timeline ascend_steps(const Dataflow& flow, bool splits_rows);
std::vector<BufferUse> ascend_buffers(const Dataflow& flow, const TargetInfo& target);
std::vector<BufferUse> nvidia_buffers(const Dataflow& flow, const TargetInfo& target);

/// What an operation does to make or to use `value`, in Triton's words. Such as "load of x in `row`".
std::string describe(const Dataflow& flow, const ir::Op& op, ir::Value value);

}  // namespace kw::triton::model
