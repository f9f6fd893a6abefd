// CUDA's driver, which is loaded when it is first needed.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/cuda/api.h"
#include "runtime/stream.h"
#include "target/nvidia.h"

namespace kw::cuda {

struct Driver {
  Handle library;
  KW_CUDA_DRIVER(KW_CUDA_MEMBER)
};

/// These throw if there is no GPU.
const Driver& driver();
void expect(int status, std::string_view doing);

struct Device {
  std::string name;
  TargetInfo target;
  Handle context = nullptr;  ///< The primary one, which CUDA's runtime and PyTorch use too.
};
const Device& device(int number);

/// Makes a device the current one during its life.
class OnDevice {
 public:
  explicit OnDevice(int number);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  const Driver& driver_ = driver();
};

/// Owns something of a device's. Errors in releasing it are ignored, since at exit the driver may have shut down.
std::shared_ptr<void> owned(int number, Handle handle, std::function<void(Handle)> release);

/// Waits for all the work that the stream has been given.
void synchronise(int device, const Stream& stream);
/// The same for every stream.
void synchronise(int device);

}  // namespace kw::cuda
