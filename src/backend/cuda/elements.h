// Evaluates a tile, and the fused tiles that lead to it, at one position.
#pragma once

#include "backend/cuda/context.h"

namespace kw::cuda {

using Known = ir::ValueMap<Lanes>;

/// From its buffer if it has one. `known` holds the accumulators of the nest's matmul.
Lanes read(Context& context, ir::Value value, const Position& position, Known known = {});
/// The operation itself, even if its result is stored.
Lanes compute(Context& context, const ir::Op& op, const Position& position, Known known = {});
/// One of Kernel::index_operands at a position of the accessed tile. A run must lie along the window.
std::string read_index(Context& context, const ir::Op& access, ir::Value operand, const Position& position);
/// The same for the mask, as a condition. It is empty if there is none.
std::string read_mask(Context& context, const ir::Op& access, const Position& position);
/// Where an access reaches in its tensor. A run must lie along its window.
Position place_in_tensor(Context& context, const ir::Op& access, const Position& position);
/// The tensor of an access. If `place` is a run, the code at hand may assume that it is aligned.
View tensor_of(Context& context, const ir::Op& access, const Position& place);

/// With zeros in the lanes that do not exist, as `dtype`.
Lanes padded(Context& context, const Lanes& value, const Position& run, DType from, DType to);
/// Puts a run of 16 bytes into shared memory, with zeros for lanes, or a run, that do not exist. What comes straight
/// from a tensor is there after the next await_copies.
void fetch(Context& context, ir::Value tile, const Position& run, const View& to, const Position& place);
/// The same for the operation itself, even if its result is stored.
void fetch(Context& context, const ir::Op& op, const Position& run, const View& to, const Position& place);

}  // namespace kw::cuda
