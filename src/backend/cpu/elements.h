// Evaluates a tile at one position, by generating the code of every fused operation that leads to it.
#pragma once

#include "backend/cpu/context.h"

namespace kw::cpu {

/// Tiles already evaluated at the position in hand.
using Known = ir::ValueMap<Reg>;

/// From the values of its operands, of which any may be a scalar.
Reg emit_elementwise(const Context& context, const ir::Op& op, const Regs& operands);

/// A tile or scalar, from its buffer if it has one. The result has `position.lanes` lanes.
Reg read(Context& context, ir::Value value, const Position& position, Known known = {});
/// Several of one shape. What they have in common is computed once.
Regs read_together(Context& context, const ir::Values& tiles, const Position& position);
/// The result of `op` from its operands, for the nest that fills its buffer.
Reg compute(Context& context, const ir::Op& op, const Position& position, Known known = {});

/// One of Kernel::index_operands at a position of the accessed tile. It is a vector only if it varies by lane.
Reg read_index(Context& context, const ir::Op& op, ir::Value operand, const Position& position);
/// The same for the mask, which is true if there is none.
Reg read_mask(Context& context, const ir::Op& op, const Position& position);
/// The offsets of a gather or scatter at a position of its tile, as int64. Those that vary by lane are vectors.
Regs read_offsets(Context& context, const ir::Op& op, const Position& position);

/// Where an element lies, for a tile of which Nests::is_in_memory holds.
Reg address_of(Context& context, ir::Value tile, const Regs& index);

/// Asks for the cache lines that reading one element would touch. It cannot fault.
void prefetch(Context& context, ir::Value tile, const Regs& index, Cache cache = Cache::l1);
/// Asks for what the nest of `roots` will read from tensors further along the lanes of `position`. The CPU's own
/// prefetcher stops at the end of each page.
void prefetch_ahead(Context& context, const std::vector<const ir::Op*>& roots, const Position& position);
/// Where a load or store will lie in the next iteration of the innermost loop that moves it.
std::optional<View> next_window(Context& context, const ir::Op& access);
/// What a nest asks for while it works: a stretch of each row of `view`, from `start` on.
struct NextWindow {
  View view;
  Reg start;
  int64_t elements;  ///< For every eight positions.
};
/// A nest's share of what the loads in its block will read in the next iteration of the innermost loop that moves them.
std::vector<NextWindow> next_iteration_windows(Context& context, const ir::Op& root);
void prefetch_run(Context& context, const View& view, const Position& run);
void prefetch_windows(Context& context, const std::vector<NextWindow>& windows, const Position& position);

}  // namespace kw::cpu
