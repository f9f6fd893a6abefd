#pragma once

#include <map>
#include <string>

#include "kernwright/tensor.h"

namespace kw {

using NamedTensors = std::map<std::string, Tensor>;

/// U8 is read as HiFloat8, and U64 as int64.
NamedTensors read_safetensors(const std::string& path);
/// The file appears whole or not at all. Of an NZ tensor it holds the storage.
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace kw
