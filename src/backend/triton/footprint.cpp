#include "backend/triton/footprint.h"

#include "backend/triton/model/buffers.h"

namespace kw::triton {

std::vector<BufferUse> footprint(const ir::Kernel& program, const TargetInfo& target,
                                 const ttir::Constructs& constructs) {
  const model::Dataflow flow(program, constructs);
  if (target.architecture == Architecture::nvidia) return model::nvidia_buffers(flow, target);
  if (target.architecture != Architecture::ascend_a2 && target.architecture != Architecture::ascend_950)
    fail("{} is not an Ascend chip or a GPU", target.name);
  return model::ascend_buffers(flow, target);
}

}  // namespace kw::triton
