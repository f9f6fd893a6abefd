// Loops that share their iterations among all cores, for references. No iteration may write what another reads or
// writes, so results do not depend on the number of threads. If several throw, the first one's error is reported.
#pragma once

#include <functional>

#include "kernwright/tensor.h"

namespace kw::ops {

void parallel_for(int64_t count, const std::function<void(int64_t)>& body);
void parallel_for_each_index(const Shape& shape, const std::function<void(const Shape&)>& body);

/// Its elements, in row-major order.
std::vector<double> values_of(const Tensor& tensor);

}  // namespace kw::ops
