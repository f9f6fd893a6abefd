#pragma once

#include <map>
#include <string>

#include "kernwright/tensor.h"

namespace kw {

using NamedTensors = std::map<std::string, Tensor>;

NamedTensors read_safetensors(const std::string& path);
/// The file appears whole or not at all.
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace kw
