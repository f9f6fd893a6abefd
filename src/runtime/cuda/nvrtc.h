// NVIDIA's compiler as a library. It is loaded when it is first needed, and works without a GPU.
#pragma once

#include <string>

namespace kw::cuda {

struct Compiled {
  std::string cubin;
  std::string ptx;
  std::string report;  ///< The assembler's, on registers and spills.
};

/// `architecture` is a name such as "sm_90".
Compiled compile_source(const std::string& source, const std::string& architecture);
std::string nvrtc_version();
/// Fails if the driver is too old for its code.
void require_nvrtc_for_driver();

}  // namespace kw::cuda
