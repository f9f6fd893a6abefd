// An operator's definition as text: for `kernwright ops`, for help() in Python, and for the reference page.
#pragma once

#include <array>

#include "ops/framework/operator.h"

namespace kw::ops {

/// What every Python function takes by keyword, besides its attributes and outputs.
inline constexpr std::array kPythonOptions{"backend", "threads", "isa", "cache", "stop_at_nan", "tuned", "context"};

/// "(x, *, axis=None, y=None, ...)"
std::string python_signature(const Operator& op, bool has_types);
/// Its summary, tensors and attributes.
std::string describe(const Operator& op);
/// docs/reference.md
std::string reference_page();

}  // namespace kw::ops
