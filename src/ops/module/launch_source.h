#pragma once

#include "ops/module/operator_module.h"

namespace kw::ops {

/// The Python source of launch(**inputs), after what it needs. `functions` has the name that launches each step.
std::string launch_source(const Dispatcher& dispatcher, const GeneralCall& call, const std::vector<ModuleStep>& steps,
                          const std::vector<std::string>& functions);

}  // namespace kw::ops
