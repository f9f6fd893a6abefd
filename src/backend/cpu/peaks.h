// The two roofs of the host's roofline. They leave out the time for which other processes had the cores.
#pragma once

#include "backend/device.h"

namespace kw::cpu {

double measure_peak_flops(DType dtype, int threads);
/// Of reading.
double measure_bandwidth(const Device& host, int threads);

}  // namespace kw::cpu
