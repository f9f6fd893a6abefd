#pragma once

#include "ir/writer.h"

namespace kw::ir {

/// Writes `a` times `b` as a loop that multiplies `step` of their depth at a time, and adds up the pieces as `total`.
Value multiply_in_pieces(Kernel& kernel, Writer out, const Location& location, Value a, Value b, int64_t step,
                         DType total);

}  // namespace kw::ir
