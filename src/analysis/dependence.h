#pragma once

#include "analysis/prover.h"

namespace kw::analysis {

/// Why the iterations of a loop must run in order. Nothing if it is proved that none touches what another writes.
std::optional<std::string> find_dependence(const ir::Kernel& kernel, const ScalarFacts& facts, const ir::Op& loop);
/// The same, apart from the values that it carries.
std::optional<std::string> find_memory_dependence(const ir::Kernel& kernel, const ScalarFacts& facts,
                                                  const ir::Op& loop);

/// Why a parallel loop with one index must run in order after all. Its author answers only for keeping the stores to
/// one tensor apart, and atomics may meet in any order.
std::optional<std::string> find_race(const ir::Kernel& kernel, const ScalarFacts& facts, const ir::Op& loop);

}  // namespace kw::analysis
