// The loops in which a block's threads make or store one tile.
#pragma once

#include "backend/cuda/elements.h"

namespace kw::cuda {

void emit_nest(Context& context, const ir::Op& root);
/// Starts the copies that fill the buffer of a root. The threads from the first do the shares of all.
void emit_fetch(Context& context, const ir::Op& root, int first_thread = 0);

/// The extents over which to evaluate a tile for registers: its capacities, if to go past them reads nothing unsafe.
Expressions extents_for_registers(const Context& context, const ir::Op* op, ir::Value tile);
/// Over the result of a plain root, or the tile that it stores.
Traversal traversal_of(Context& context, const ir::Op& root, const Expressions& corner = {});

/// A store or a scatter at one position.
void emit_update(Context& context, const ir::Op& write, const Position& position, Known known = {});
/// Evaluates a plain root, and puts the result in its tensor or its buffer.
Visitor result_writer(Context& context, const ir::Op& root, const std::function<Known(const Position&)>& known = {});
void emit_matmul(Context& context, const ir::Op& root, const ir::Op& matmul);
void emit_along_axis(Context& context, const ir::Op& root);

}  // namespace kw::cuda
