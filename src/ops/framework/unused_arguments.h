// An operator uses every argument that it is given, or refuses it.
#pragma once

#include "ops/framework/operator.h"

namespace kw::ops {

/// Makes `prepare` and `plan` fail if they leave unread an attribute that is not at its default, or pass an optional
/// input to no launch. So a plan reads an attribute only where it counts, and needs no check of its own elsewhere.
void refuse_unused_arguments(Operator& op);

}  // namespace kw::ops
