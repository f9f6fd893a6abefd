// Which operands of a matmul Hopper's copy engine (TMA) can fetch, and the tensor maps that it needs for them.
#pragma once

#include "backend/cuda/operands.h"
#include "runtime/cuda/module.h"

namespace kw::cuda {

struct BulkOperand {
  int side;
  const ir::Op* load;
  int line_axis, k_axis;  ///< Of its tensor.
  TensorMap map;
};

/// All the operands that go through its pipeline, or none if the engine cannot fetch each of them.
std::vector<BulkOperand> bulk_operands(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul,
                                       const ThreadLayout& layout);
/// Those of a whole kernel, but no more than `most`.
std::vector<TensorMap> tensor_maps(const ir::Kernel& kernel, const ir::Nests& nests, size_t most);

}  // namespace kw::cuda
