// The two roofs of this machine's roofline, measured now. Each takes a fraction of a second, and leaves out the
// time for which other processes had the cores.
#pragma once

#include "kernwright/dtype.h"

namespace kw {

/// Operations a second of the best vector multiply-add for operands of `dtype`. A multiply-add counts as two.
double measure_peak_flops(DType dtype, int threads);
/// Bytes a second that can be read from main memory.
double measure_read_bandwidth(int threads);

/// The same for the first GPU, with mma.sync where that takes the type.
double measure_gpu_peak_flops(DType dtype);
/// Bytes a second that a copy within its memory reads and writes.
double measure_gpu_bandwidth();

}  // namespace kw
