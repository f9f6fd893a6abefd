// Launches in which each element of the result depends only on the elements at its own place.
#pragma once

#include "ops/framework/invocation.h"

namespace kw::ops {

using Values = std::vector<Value>;
/// Gives a tile of results from tiles of the inputs. It is then cast to the output's type.
using Map = Value (*)(const Values&);

/// The inputs broadcast to the shape of `out`. All may have any strides.
void map(Invocation& call, Map function, const std::vector<Tensor>& inputs, const Tensor& out);
/// Bit for bit. If either is NZ, the two have the same shape.
void copy(Invocation& call, const Tensor& from, const Tensor& to);
/// Zeroes an ND tensor.
void clear(Invocation& call, const Tensor& tensor);

}  // namespace kw::ops
