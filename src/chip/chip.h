// The chips that modules of Triton kernels are written for.
#pragma once

#include "backend/backends.h"

namespace kw::chip {

/// As --target takes it: a name of `kernwright targets`, a target's JSON file, or an architecture such as sm_90.
NamedTarget named(const std::string& name_or_file);

}  // namespace kw::chip
