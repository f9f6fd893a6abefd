// Huawei's Ascend chips.
#pragma once

#include <optional>

#include "target/target_info.h"

namespace kw {

/// Such as "Ascend910B2". Where no product is known to hold a chip, it has only the 16-bit peak of its cube cores.
std::vector<TargetInfo> ascend_chips();
/// One of those, in any case and with or without "Ascend".
std::optional<TargetInfo> find_ascend_chip(std::string_view name);

}  // namespace kw
