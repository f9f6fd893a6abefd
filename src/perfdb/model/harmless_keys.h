#pragma once

#include "perfdb/model/config.h"

namespace kw::perfdb {

/// Those that are known to leave every family's weights, cache and kernels as they are.
void ignore_harmless_keys(ModelConfig& config);
/// Those of a multimodal model that concern only its images, video and sound.
void ignore_keys_of_towers(ModelConfig& config);

}  // namespace kw::perfdb
