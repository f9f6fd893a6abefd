// What every part of the emitter shares while it writes one kernel.
#pragma once

#include "backend/cuda/barriers.h"
#include "backend/cuda/spelling.h"
#include "backend/cuda/view.h"
#include "runtime/cuda/module.h"

namespace kw::cuda {

struct Context {
  explicit Context(const ir::Kernel& kernel)
      : kernel(kernel),
        nests(kernel),
        widest_run(cuda::widest_run(kernel)),
        warps(block_warps(kernel)),
        barriers(kernel, nests, out),
        tensors(kernel.tensors.size()) {}

  const Shape& shape(ir::Value value) const { return kernel.type(value).shape; }
  DType dtype(ir::Value value) const { return kernel.type(value).dtype; }

  std::string scalar(ir::Value value) const;
  Expressions scalars(std::span<const ir::Value> values) const;
  /// An extent, or an offset in a tile.
  std::string as_int(ir::Value value) const;
  Expressions extents(ir::Value tile) const;

  int buffer_of(ir::Value tile) const { return kernel[tile].schedule.buffer; }
  /// With several stages, it is that of the trip at hand.
  View buffer(int index) const;
  View buffer(ir::Value tile) const { return buffer(buffer_of(tile)); }
  /// As Nests::fused, but code for a later trip of a loop has none of the tiles that the loop stores.
  const ir::Op* fused(ir::Value tile) const;

  const ir::Kernel& kernel;
  const ir::Nests nests;
  int widest_run, warps;
  Source out;
  Barriers barriers;
  std::vector<View> tensors;
  std::vector<TensorMap> tensor_maps;
  size_t first_map = 0;  ///< Among the arguments.
  /// The loop for a later trip of which code is being written, if any. Its checks have yet to run.
  const ir::Op* loop_ahead = nullptr;
  std::map<int, std::string> stage_of;     ///< By buffer, for those that have several.
  ir::ValueMap<std::string> line_offsets;  ///< Tiles of offsets that have been read for the line at hand.
};

/// A name of the author's, as part of one of C++.
std::string identifier(std::string name);

}  // namespace kw::cuda
