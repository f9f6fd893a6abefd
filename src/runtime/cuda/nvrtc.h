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

}  // namespace kw::cuda
