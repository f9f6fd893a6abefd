// Has a chip's own compiler judge a module.
#pragma once

#include <string>

#include "target/target_info.h"

namespace kw::chip {

/// Prints a line for each kernel on standard error. Gives whether all were accepted, with their masks. Throws if that
/// compiler is not installed.
bool verify(const std::string& module, const TargetInfo& target);

}  // namespace kw::chip
