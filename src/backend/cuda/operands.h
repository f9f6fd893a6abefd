// How a matmul's operands reach the tensor cores: from where they are stored, or in chunks through a pipeline.
#pragma once

#include <array>

#include "backend/cuda/thread_layout.h"
#include "ir/nests.h"

namespace kw::cuda {

/// How much of K one instruction takes.
inline constexpr int64_t kTensorCoreKBytes = 32;

/// Tensor cores take 8-bit floats as the float16 that holds them exactly.
inline DType staged_type(DType dtype) { return is_float8(dtype) ? f16 : dtype; }
inline bool is_for_tensor_cores(DType staged) { return staged == f16 || staged == bf16 || staged == i8; }
/// Whether wgmma, where there is that, serves such a matmul better than mma.sync.
bool suits_warpgroups(const ir::Kernel& kernel, const ir::Op& matmul);
/// Whether its first operand lies there as accumulators do.
bool has_rows_in_registers(const ir::Kernel& kernel, const ir::Op& matmul);
/// Of a kernel whose pipelines have been chosen.
bool uses_warpgroups(const ir::Kernel& kernel);
/// Whether the lanes that an access leaves out, if any, have no bits set.
bool fills_with_zeros(const ir::Kernel& kernel, const ir::Op& access);
/// The axis along which a tile is best read.
int axis_of(const ir::Kernel& kernel, ir::Value tile);

/// An operand's lines are the rows of the first, or the columns of the second.
struct OperandPart {
  ir::Value tile;
  int line_axis;
  int64_t k_begin, k_end;
};
/// The tiles that an operand is, end to end along K, once its transposes are undone. A batched one has none.
std::vector<OperandPart> parts_of(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul, int side);
/// With room for whole tiles of the tensor cores.
Shape swizzled_shape(const ir::Type& matrix, int axis);

struct Operands {
  /// `pipeline.stages` does not matter.
  Operands(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul, const ThreadLayout& layout,
           const ir::Pipeline& pipeline);

  struct Side {
    std::vector<OperandPart> in_place;  ///< If it has none, it goes through the pipeline, in chunks like this:
    bool is_read_along_k = true;
    int64_t line_stride = 0, k_stride = 0;
    int64_t elements = 0;
    int64_t span = 0;  ///< The lines that one warp, or warpgroup, multiplies.
  };

  DType dtype;
  std::array<Side, 2> sides{};

  /// Of a side that is in place, and otherwise 0.
  int64_t depth(int side) const { return sides[side].in_place.empty() ? 0 : sides[side].in_place.back().k_end; }
  /// Of the pipeline.
  int64_t stage_elements() const { return sides[0].elements + sides[1].elements; }
};

/// The loads in the body of a loop that an earlier trip starts.
std::vector<const ir::Op*> fetched_ahead(const ir::Kernel& kernel, const ir::Op& loop);
/// The operations of that body which it must evaluate for them, in order and with the loads themselves. Nothing if it
/// cannot, since they depend on what the loop carries, writes or decides.
std::optional<std::vector<const ir::Op*>> needed_ahead(const ir::Kernel& kernel, const ir::Nests& nests,
                                                       std::span<const ir::Op* const> loads);

}  // namespace kw::cuda
