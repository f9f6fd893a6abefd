#pragma once

#include "ir/ir.h"

namespace kw::analysis {

/// A rough count of the element operations in one pass through `block`, with tiles at full capacity.
/// It decides whether work is worth sharing among threads, so a loop of unknown length counts as a short one.
double estimate_work(const ir::Kernel& kernel, const ir::Block& block);
double estimate_work(const ir::Kernel& kernel, const ir::Op& op);

}  // namespace kw::analysis
