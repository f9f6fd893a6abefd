// What the back ends that run in this process share.
#pragma once

#include <algorithm>

#include "backend/device.h"
#include "kernwright/cuda.h"
#include "support/stopwatch.h"
#include "target/cpu.h"

namespace kw {

class HostDevice : public Device {
 public:
  using Device::Device;

  std::string name() const override { return host_cpu().name; }
  std::string_view kind() const override { return "cpu"; }
  const TargetInfo& target(std::string_view isa) const override { return host_target(isa); }
  bool is_host() const override { return true; }

  Tensor allocate(DType dtype, Shape shape) const override { return Tensor::zeros(dtype, std::move(shape)); }
  bool holds(const Tensor& tensor) const override { return tensor.cuda_device() < 0; }
  Tensor place(const Tensor& tensor) const override { return to_host(tensor, nullptr); }
  int64_t bytes_beyond_caches() const override {
    return std::clamp(3 * host_cpu().l3_bytes, int64_t{64} << 20, int64_t{512} << 20);
  }

  double milliseconds_of(const std::function<void(const Stream&)>& launches) const override {
    const Stopwatch watch;
    launches({});
    return watch.milliseconds();
  }
};

}  // namespace kw
