// The interpreter as a back end. It has no passes and no stages, since it runs a kernel as written.
#include "backend/backends.h"
#include "backend/host_device.h"
#include "backend/interp/interpreter.h"
#include "ir/ir.h"

namespace kw::interp {
namespace {

class Interpreted : public LoadedKernel {
 public:
  void launch(const ir::Kernel& kernel, const Binding& binding, const Layouts& /*layouts*/,
              const LaunchOptions& options) const override {
    if (cuda_device_of(kernel, binding) >= 0)
      fail("{}: the interpreter cannot reach tensors on a GPU; copy them to the host", kernel.name);
    run(kernel, binding, options.stop_at_nan);
  }
};

class InterpreterDevice : public HostDevice {
 public:
  explicit InterpreterDevice(const TargetBackend& owner) : HostDevice(owner) { target_.name = owner.name(); }

  const TargetInfo& target(std::string_view isa) const override {
    if (!isa.empty()) instruction_set(isa);  // which refuses a wrong name
    return target_;
  }
  bool is_interpreter() const override { return true; }

  std::shared_ptr<const LoadedKernel> load(const ir::Kernel& /*kernel*/, const CompileOptions& /*options*/,
                                           const BinaryCache& /*cache*/) const override {
    return std::make_shared<Interpreted>();
  }

  double measure_peak_flops(DType dtype, int threads) const override {
    return device_for(Backend::cpu).measure_peak_flops(dtype, threads);
  }
  double measure_bandwidth(int threads) const override { return device_for(Backend::cpu).measure_bandwidth(threads); }

 private:
  /// The host's, so that an operator has the tiles here that it has when compiled.
  TargetInfo target_ = host_target();
};

class InterpreterBackend final : public TargetBackend {
 public:
  std::string_view name() const override { return "interp"; }
  std::optional<TargetInfo> find_target(std::string_view /*name*/) const override { return std::nullopt; }
  const Device* device(int /*number*/) const override {
    static const auto* const only = new InterpreterDevice(*this);
    return only;
  }
};

}  // namespace

const TargetBackend& backend() {
  static const InterpreterBackend instance;
  return instance;
}

}  // namespace kw::interp
