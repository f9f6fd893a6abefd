#pragma once

#include "golden/manifest.h"

namespace kw::golden {

/// One tensor to compare.
struct Pair {
  std::string name;
  Tensor got;
  Tensor wanted;
  Tolerance tolerance;
  bool from_manifest;
};

/// `wanted` is a folder of golden data, its manifest or one of its files; or else any .npy or safetensors file.
/// `got` is a file, or a folder with files named as the golden outputs are.
std::vector<Pair> read_pairs(const std::filesystem::path& got, const std::filesystem::path& wanted);

}  // namespace kw::golden
