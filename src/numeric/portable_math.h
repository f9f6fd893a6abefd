// Functions that give the same bits on every machine, as a system's libm does not. References use these.
#pragma once

namespace kw {

/// Within a few units in the last place.
double portable_exp(double x);

}  // namespace kw
