// The loops in which a block's threads make or store one tile.
#pragma once

#include "backend/cuda/elements.h"

namespace kw::cuda {

void emit_nest(Context& context, const ir::Op& root);

/// A store or a scatter at one position.
void emit_update(Context& context, const ir::Op& write, const Position& position, Known known = {});
/// Evaluates a plain root, and puts the result in its tensor or its buffer.
Visitor result_writer(Context& context, const ir::Op& root, const std::function<Known(const Position&)>& known = {});
void emit_matmul(Context& context, const ir::Op& root, const ir::Op& matmul);
void emit_along_axis(Context& context, const ir::Op& root);

}  // namespace kw::cuda
