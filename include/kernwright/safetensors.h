#pragma once

#include <string>
#include <vector>

#include "kernwright/tensor.h"

namespace kw {

/// Of every tensor in the file, whatever its type.
std::vector<std::string> safetensors_names(const std::string& path);
/// Reads just these tensors, so the others may be of types that Kernwright lacks. U8 is what the
/// file's metadata says, and otherwise `bytes`: u8 or hif8.
NamedTensors read_safetensors(const std::string& path, const std::vector<std::string>& names, DType bytes = u8);
/// Reads them all. None is left out silently: one of a type that Kernwright lacks is an error.
NamedTensors read_safetensors(const std::string& path);
/// The file appears whole or not at all. Of an NZ tensor it holds the storage. HiFloat8 is written as U8, and the
/// metadata says so.
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace kw
