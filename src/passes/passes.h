// The IR-to-IR passes, in the order in which src/compiler/pipeline.cpp runs them.
#pragma once

#include "ir/ir.h"
#include "target/cpu_target.h"
#include "target/gpu_target.h"

namespace kw::passes {

/// Cuts a very deep product of floats into pieces, where the back end would keep one sum through all its depth, and so
/// lose accuracy. The microkernels of a CPU's vector units sum in blocks by themselves.
void cut_deep_products(ir::Kernel& kernel, const CpuTarget& target);
void cut_deep_products(ir::Kernel& kernel, const GpuTarget& target);

/// Gives every tile explicit extents, and turns each run-time rule into a `check`. After this an operation cannot
/// fail, so later passes may move, merge and drop it.
void lower_extents(ir::Kernel& kernel);

/// Folds constants and checks that must hold, merges equal operations, moves scalars out of loops, and drops what is
/// unused.
void simplify(ir::Kernel& kernel);
void remove_dead_code(ir::Kernel& kernel);

/// Hands the pieces that a local tensor is put together from straight to those who read it.
void forward_stores(ir::Kernel& kernel);

/// What an author may want to know about speed, each with its source line.
using Remarks = std::vector<std::string>;

/// Makes loops parallel whose iterations it can prove independent, and merges nested ones, so that threads share all
/// their iterations. A parallel loop whose updates may meet, or whose arguments overlap, is put in order instead.
/// Tensors with the same number in `twins` have the same address at every index.
Remarks parallelise(ir::Kernel& kernel, double work_worth_sharing, const std::vector<int>& twins);

/// Puts work that stands outside every parallel loop into one of a single iteration, where `split` can cut it up.
void enclose_serial_work(ir::Kernel& kernel, double work_worth_sharing);

/// Cuts the body of a parallel loop along an axis whose positions never meet, to fit the caches and to occupy threads.
void split(ir::Kernel& kernel, const CpuTarget& target);
/// The same, to fit a block.
void split(ir::Kernel& kernel, const GpuTarget& target);

/// Moves tile operations, and the packing of matmul operands up to a size, out of loops that do not change them.
void hoist(ir::Kernel& kernel, int64_t most_packed_elements);

/// Copies the sums of products that a loop carries once it ends, so that how they are read later need not keep them out
/// of a GPU's registers.
void release_sums(ir::Kernel& kernel);

/// Inserts copies until each tile that a block yields, or a loop starts from, is made just there for that one purpose.
void isolate_carries(ir::Kernel& kernel);

}  // namespace kw::passes
