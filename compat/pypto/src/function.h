#pragma once

#include "kernwright/program.h"
#include "recording.h"

namespace npu::tile_fwk {

class Function {
 public:
  Function(const detail::Recording& recording, detail::Place place, kw::Kernel kernel);

  const kw::Kernel& kernel() const { return kernel_; }
  const std::vector<detail::HintedOperation>& hinted_operations() const { return hinted_; }
  /// The inputs and then the outputs.
  void run(const std::vector<RawTensorDataPtr>& buffers, const kw::Options& options);

 private:
  kw::Program program(const kw::Options& options);

  std::string name_;
  detail::Place place_;
  kw::Kernel kernel_;
  std::vector<detail::Type> parameters_;
  std::vector<size_t> slots_;
  size_t optional_slots_;
  std::vector<detail::HintedOperation> hinted_;
  std::string key_;  // of its programs in a context
};

namespace detail {

/// `function`, or for null the last one. Throws if there is none.
const Function& or_last(const Function* function);

}  // namespace detail
}  // namespace npu::tile_fwk
