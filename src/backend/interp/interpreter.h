// Runs a kernel as written, one element at a time. This defines what a kernel means.
#pragma once

#include "runtime/binding.h"

namespace kw::interp {

void run(const ir::Kernel& kernel, const Binding& binding, bool stop_at_nan);

}  // namespace kw::interp
