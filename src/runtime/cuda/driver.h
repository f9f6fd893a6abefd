// CUDA's driver, which is loaded when it is first needed.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/cuda/api.h"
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
  Handle pool = nullptr;     ///< Our own, since the default one is the whole process's.
  Handle stream = nullptr;   ///< Frees memory. Any of the caller's may have been destroyed by then.
};
const Device& device(int number);
/// The one that this thread has chosen with CUDA, or else 0. It loads and opens nothing.
int current_device();

/// Makes a device the current one during its life. Meanwhile, work beside a capture does not break that capture.
class OnDevice {
 public:
  explicit OnDevice(int number);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  const Driver& driver_ = driver();
  int capture_mode_ = kRelaxedCapture;
  int number_, outer_;  // that of the one around this, if any
};

/// Owns something of a device's. Errors in releasing it are ignored, since at exit the driver may have shut down.
std::shared_ptr<void> owned(int number, Handle handle, std::function<void(Handle)> release);

std::shared_ptr<void> new_event(int device, unsigned flags);

/// Waits for all the work that any stream has been given.
void synchronise(int device);

}  // namespace kw::cuda
