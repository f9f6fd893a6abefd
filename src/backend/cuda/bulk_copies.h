// Which loads Hopper's copy engine (TMA) can fetch, and the tensor maps that it needs for them.
#pragma once

#include "backend/cuda/context.h"
#include "backend/cuda/operands.h"
#include "runtime/cuda/api.h"
#include "runtime/cuda/module.h"

namespace kw::cuda {

struct BulkOperand {
  int side;
  const ir::Op* load;
  int line_axis;  ///< Of its tile.
  TensorMap map;
};

/// All the operands that go through its pipeline, or none if the engine cannot fetch each of them.
std::vector<BulkOperand> bulk_operands(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul,
                                       const ThreadLayout& layout);
/// For a load that an earlier trip of its loop starts, if the engine can fetch it whenever its extents are full.
std::optional<TensorMap> bulk_map(const ir::Kernel& kernel, const ir::Op& load);
/// Those of a whole kernel, but no more than `most`.
std::vector<TensorMap> tensor_maps(const ir::Kernel& kernel, const ir::Nests& nests, size_t most);

/// The condition that a launch has made the maps, and that the load starts where a box may.
std::string can_use_map(const Context& context, const ir::Op& load, const TensorMap& map);
/// Of the box whose corner is at `place` in the tile of the load. `to` is its first element in shared memory.
void start_bulk_copy(Context& context, const ir::Op& load, const TensorMap& map, const Expressions& place,
                     const std::string& to, const std::string& arrivals);
// Of the mbarriers of so many stages. The first ends with a barrier, and the second must come after one.
void open_arrivals(Context& context, const std::string& arrivals, int stages);
void close_arrivals(Context& context, const std::string& arrivals, int stages);

}  // namespace kw::cuda
