// A rough model of a CPU, by which autotuning skips what is hopeless.
#pragma once

#include "backend/backend.h"

namespace kw::cpu {

CostEstimate estimate_cost(const ir::Kernel& lowered, const CompileOptions& options, const Binding& binding);

}  // namespace kw::cpu
