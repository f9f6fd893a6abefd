#pragma once

#include <map>

#include "fuzz/random_kernel.h"
#include "ir/ir.h"
#include "kernwright/program.h"

namespace kw::fuzz {

/// The tensors of a random kernel, in random layouts. Each ends or starts at pages that may not be touched.
class Memory {
 public:
  /// A tensor's contents follow from the seed alone, so they stay the same as the kernel is shrunk.
  explicit Memory(const RandomKernel& generated);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  std::vector<Argument> arguments;
  std::vector<Tensor> blocks;  ///< That the tensors lie in, with their gaps and a margin.

 private:
  Tensor make(const TensorSpec& spec, uint64_t seed);
  Tensor guarded_block(DType dtype, int64_t count, bool ends_at_guard);

  bool is_plain_;
  std::vector<std::shared_ptr<void>> mappings_;
  std::map<std::string, std::vector<Tensor>> tensors_;
};

/// Those of the kernel's parameters that an operation names.
std::vector<bool> tensors_in_use(const ir::Kernel& kernel);

}  // namespace kw::fuzz
