#pragma once

#include "fuzz/differential.h"

namespace kw::fuzz {

/// The shortest kernel found that fails as this one does, on the same tensors. A crash counts as a failure.
Kernel shrink(const RandomKernel& failing, const Runner& runner);

}  // namespace kw::fuzz
