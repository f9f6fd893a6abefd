// Seeded random kernels whose results do not depend on the order of any sum, so that every back end must give the
// same bits.
#pragma once

#include <map>

#include "kernwright/dtype.h"
#include "kernwright/kernel.h"

namespace kw::fuzz {

/// Every source tensor has this size on each of its three axes.
inline constexpr int64_t kSourceSize = 1600;

struct TensorSpec {
  enum class Kind : uint8_t {
    tame,    ///< An input of small integers, which sum exactly.
    wild,    ///< An input with NaN, infinities, ties and extremes.
    result,  ///< Read and written.
    alias,   ///< An input that is the same memory as the result before it.
    unused,  ///< Such an input, that the kernel never reads.
    item,    ///< A tame one in the list of its name.
  };
  std::string name;
  Kind kind;
  DType dtype;
  Shape shape;
};

struct RandomKernel {
  uint64_t seed;
  Kernel kernel;
  std::vector<TensorSpec> tensors;
  std::map<std::string, int64_t> integers;
  /// Its tensors then keep to what PyTorch has, without NZ or negative strides, and a zero may have either sign.
  bool is_for_triton = false;
};

RandomKernel random_kernel(uint64_t seed);

}  // namespace kw::fuzz
