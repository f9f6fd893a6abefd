#pragma once

#include "io/json.h"
#include "kernwright/plan.h"

namespace kw::plan {

/// Every chip, and then this machine.
std::vector<Target> known_targets();
/// In the form that find_target reads.
io::Json to_json(const Target& target);

std::string_view name_of(ops::Family family);

}  // namespace kw::plan
