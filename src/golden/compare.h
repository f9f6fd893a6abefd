// Comparing results with golden data: which tensors, and what that tells people and programs.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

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

struct Comparison {
  std::optional<double> atol;  ///< With either, one tolerance takes the place of the bounds and the statistical tests.
  std::optional<double> rtol;
  int worst = 10;  ///< Elements to show.
};

struct Report {
  bool passed = true;
  std::string table;
  std::string json;
};

nlohmann::ordered_json statistics_json(const ops::Statistics& found);

Report compare(std::vector<Pair> pairs, const Comparison& comparison);

}  // namespace kw::golden
