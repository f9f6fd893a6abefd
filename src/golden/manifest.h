// manifest.json: what the files of a folder of golden data hold. docs/golden.md describes it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ops/framework/check.h"

namespace kw::golden {

inline constexpr const char* kManifestName = "manifest.json";
inline constexpr const char* kBoundsName = "bounds.safetensors";

using ops::Tolerance;

struct Entry {
  std::string name;
  std::string file;  ///< In the manifest's folder. Its extension gives its format.
  DType dtype;
  Shape shape;            ///< The logical one.
  int64_t c0 = 0;         ///< 0 for ND.
  Tolerance tolerance{};  ///< Of an output. It covers the bounds of all its elements.
  /// The file with those bounds; empty if they are all exact, and nothing in version 1, which has only the tolerance.
  std::optional<std::string> bounds{};

  Shape stored_shape() const;
};

struct Manifest {
  std::string op;
  std::string case_name;
  std::optional<uint64_t> seed;  ///< Nothing if the inputs are a user's.
  std::map<std::string, std::string> settings;
  std::vector<Entry> inputs;
  std::vector<Entry> outputs;
};

std::string to_text(const Manifest& manifest);
Manifest read_manifest(const std::filesystem::path& path);

}  // namespace kw::golden
