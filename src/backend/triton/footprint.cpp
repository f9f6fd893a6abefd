#include "backend/triton/footprint.h"

#include "backend/triton/model/buffers.h"

namespace kw::triton {

std::vector<BufferUse> footprint(const ir::Kernel& program, const TargetInfo& target,
                                 const ttir::Constructs& constructs) {
  const bool is_gpu = target.architecture == Architecture::nvidia;
  if (!is_gpu && target.architecture != Architecture::ascend_a2 && target.architecture != Architecture::ascend_950)
    fail("{} is not an Ascend chip or a GPU", target.name);
  const model::Dataflow flow(program, constructs);
  return is_gpu ? model::nvidia_buffers(flow, target) : model::ascend_buffers(flow, target);
}

}  // namespace kw::triton
