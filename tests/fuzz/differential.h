#pragma once

#include <functional>
#include <stdexcept>

#include "backend/backend.h"
#include "fuzz/random_kernel.h"

namespace kw::fuzz {

struct Outcome {
  std::string difference;  ///< Empty if the back ends agree.
  bool raised = false;     ///< Whether the interpreter reported an error.
  bool changed = false;    ///< Whether the kernel changed any element.
};

/// A back end has refused the kernel, for a reason that its manual gives, or it takes too long to run.
struct Unsupported : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Compiles and launches a kernel whose tensors all lie in `blocks`.
using Runner = std::function<void(const ir::Kernel&, const Binding&, const std::vector<Tensor>& blocks, CompileOptions,
                                  int threads)>;
void run_in_process(const ir::Kernel& kernel, const Binding& binding, const std::vector<Tensor>& blocks,
                    CompileOptions options, int threads);
/// With limits as tight as those of `options`.
void run_on_gpu(const ir::Kernel& kernel, const Binding& binding, const std::vector<Tensor>& blocks,
                CompileOptions options, int threads);

/// Runs the kernel in the interpreter, and compiled for a random target with random layouts and threads. Unless
/// `given` another way, that runs in this process: on the GPU if KERNWRIGHT_BACKEND says so.
Outcome compare_back_ends(const RandomKernel& generated, const Runner& given = {});

}  // namespace kw::fuzz
