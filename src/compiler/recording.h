#pragma once

#include "runtime/launch_list.h"

namespace kw {

inline bool is_recording() { return current_stream().recording != nullptr; }
inline void record_clearing(const Tensor& tensor) {
  if (is_recording()) current_stream().recording->add_clearing(tensor);
}

}  // namespace kw
