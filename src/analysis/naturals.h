#pragma once

#include "analysis/queries.h"

namespace kw::analysis {

/// The integer scalars that only an overflow could make negative, such as a program's id times a block's size.
ValueSet natural_scalars(const ir::Kernel& kernel);

}  // namespace kw::analysis
