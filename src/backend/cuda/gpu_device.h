#pragma once

#include "backend/device.h"

namespace kw::cuda {

const kw::Device& gpu_device(const TargetBackend& backend, int number);

}  // namespace kw::cuda
