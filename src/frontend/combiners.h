// Reductions and scans with the author's own combiner. They expand to slices and concats, in a number of steps that is
// the logarithm of the axis's capacity, so no pass or back end knows of them.
#pragma once

#include "ir/builder.h"

namespace kw::ir {

/// Builds an associative function of two runs of elements, of which `first` is the one that a scan meets first. It is
/// called on whole tiles, one of each kind, and gives a value of each one's type that broadcasts to their shape.
using Combiner = std::function<Values(const Values& first, const Values& second)>;

/// The tiles have one shape, and the results a capacity of 1 on the axis. The combiner must also commute. It needs no
/// identity, so an empty axis stays empty.
Values reduce_with(Builder& out, Values tiles, int axis, const Combiner& combiner);

/// Each result includes its own element. A reversed scan starts from the end of the extent.
Values scan_with(Builder& out, Values tiles, int axis, const Combiner& combiner, bool reverse);

}  // namespace kw::ir
