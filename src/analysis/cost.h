#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// A rough count of the element operations in one pass through `block`, with tiles at full capacity.
/// It decides whether work is worth sharing among threads, so a loop of unknown length counts as a short one.
double estimate_work(const Kernel& kernel, const Block& block);
double estimate_work(const Kernel& kernel, const Op& op);

}  // namespace kw::ir
