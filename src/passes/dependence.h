#pragma once

#include "passes/prover.h"

namespace kw::passes {

/// Why the iterations of a loop must run in order. Nothing if it is proved that none touches what another writes.
std::optional<std::string> find_dependence(const ir::Kernel& kernel, const ScalarFacts& facts, const ir::Op& loop);

}  // namespace kw::passes
