// How launches reach the Recording that this thread is making.
#pragma once

#include "kernwright/program.h"

namespace kw {

bool is_recording();
// These do nothing unless there is one.
void record_launch(const Program& program, std::span<const Argument> arguments);
/// For a row-major tensor that the next launches expect to hold zeros.
void record_clearing(const Tensor& tensor);

}  // namespace kw
