// Takes the place of this folder's other files in a build without LLVM.
#include "backend/host_device.h"
#include "support/fail.h"

namespace kw::cpu {
namespace {

[[noreturn]] void refuse() {
  fail("this build has no CPU back end; choose another back end, or build with KERNWRIGHT_CPU=ON");
}

/// It still holds tensors, and times the other back ends' launches.
class AbsentDevice : public HostDevice {
 public:
  using HostDevice::HostDevice;

  std::shared_ptr<const LoadedKernel> load(const ir::Kernel& /*kernel*/, const CompileOptions& /*options*/,
                                           const BinaryCache& /*cache*/) const override {
    refuse();
  }
  double measure_peak_flops(DType /*dtype*/, int /*threads*/) const override { refuse(); }
  double measure_bandwidth(int /*threads*/) const override { refuse(); }
};

class AbsentBackend final : public TargetBackend {
 public:
  std::string_view name() const override { return "cpu"; }
  std::optional<TargetInfo> find_target(std::string_view name) const override {
    if (std::ranges::count(instruction_set_names(), name) > 0) refuse();
    return name.empty() ? std::optional(host_target()) : std::nullopt;
  }
  std::vector<Pass> passes() const override { refuse(); }
  const Device* device(int /*number*/) const override {
    static const auto* const only = new AbsentDevice(*this);
    return only;
  }
};

}  // namespace

const TargetBackend& backend() {
  static const AbsentBackend instance;
  return instance;
}

}  // namespace kw::cpu
