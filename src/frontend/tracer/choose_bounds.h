#pragma once

#include "ir/ir.h"

namespace kw::lang {

/// Settles each automatic load and slice: exact if an offset depends on loaded data, otherwise clipped.
/// It runs on the whole kernel, because a carried value may become data only in a later iteration.
void choose_bounds(ir::Kernel& kernel);

}  // namespace kw::lang
