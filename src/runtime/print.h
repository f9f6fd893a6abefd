#pragma once

#include "kernwright/tensor.h"

namespace kw {

/// On standard output, in one piece. The middle of a long axis is left out.
void print_tensor(std::string_view label, const Tensor& tensor);

}  // namespace kw
