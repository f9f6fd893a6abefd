#pragma once

#include "golden/manifest.h"
#include "io/file_tensor.h"

namespace kw::golden {

/// One tensor to compare.
struct Pair {
  std::string name;
  io::FileTensor got;
  io::FileTensor wanted;
  Tolerance tolerance;
  bool from_manifest;
  /// If there are bounds for each element, they decide in place of the tolerance.
  std::optional<ops::Expected> expected{};
};

/// With the tolerance for two tensors of which nothing else is known.
Pair plain_pair(const std::string& name, const io::FileTensor& got, const io::FileTensor& wanted);

/// `wanted` is a folder of golden data, its manifest or one of its files; or else any .npy or safetensors file.
/// `got` is a file, or a folder with files named as the golden outputs are.
std::vector<Pair> read_pairs(const std::filesystem::path& got, const std::filesystem::path& wanted);

}  // namespace kw::golden
