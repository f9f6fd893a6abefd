// The passes that every back end may list. The head of each one's source file shows what it does, and says where in a
// list it must stand. None knows a target: a back end passes the numbers that describe its own.
#pragma once

#include <cmath>
#include <functional>

#include "ir/ir.h"

namespace kw::passes {

/// Picks matmuls by the type of their operands and the capacities of their result.
using MatmulFilter = std::function<bool(DType input, const Shape& result)>;

/// `has_one_accumulator` picks those that the back end would sum through all of K without blocking it.
void chunk_matmul_k(ir::Kernel& kernel, const MatmulFilter& has_one_accumulator);
void lower_extents(ir::Kernel& kernel);
void simplify(ir::Kernel& kernel);
void remove_dead_code(ir::Kernel& kernel);
void forward_stores(ir::Kernel& kernel);

/// What an author may want to know about speed, each with its source line.
using Remarks = std::vector<std::string>;

/// Less work than `min_parallel_work`, in the units of analysis::estimate_work, is left to one thread.
Remarks parallelise(ir::Kernel& kernel, double min_parallel_work);
void enclose_serial_work(ir::Kernel& kernel, double min_parallel_work);
/// `blocks_k_itself` picks the matmuls that run faster given all of K at once.
void version_single_trip_loops(ir::Kernel& kernel, const MatmulFilter& blocks_k_itself);

struct SplitLimits {
  int64_t matmul_granule;  ///< The rows and columns of a matmul are cut at multiples of this.
  // The bytes of the largest tile in a loop whose body has neither reductions nor matmuls, one kind of them, or both.
  double elementwise_bytes, reduction_bytes, matmul_bytes, matmul_reduction_bytes;
  int64_t longest_matmul_side = INT64_MAX;
  /// An iteration with this much work is also cut at run time, if the loop has too few to occupy the threads.
  double min_parallel_work = HUGE_VAL;
};
void split(ir::Kernel& kernel, const SplitLimits& limits);

void hoist(ir::Kernel& kernel, int64_t most_packed_elements);
void copy_accumulators(ir::Kernel& kernel);
void isolate_carries(ir::Kernel& kernel);

}  // namespace kw::passes
