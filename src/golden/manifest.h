// manifest.json: what the files of a folder of golden data hold. docs/golden.md describes it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "kernwright/tensor.h"

namespace kw::golden {

inline constexpr const char* kManifestName = "manifest.json";

/// An element may lie absolute + relative * |wanted| from what is wanted.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

struct Entry {
  std::string name;
  std::string file;  ///< In the manifest's folder. Its extension gives its format.
  DType dtype;
  Shape shape;            ///< The logical one.
  int64_t c0 = 0;         ///< 0 for ND.
  Tolerance tolerance{};  ///< Of an output.

  Shape stored_shape() const;
};

struct Manifest {
  std::string op;
  std::string case_name;
  uint64_t seed = 0;
  std::map<std::string, std::string> settings;
  std::vector<Entry> inputs;
  std::vector<Entry> outputs;
};

std::string to_text(const Manifest& manifest);
Manifest read_manifest(const std::filesystem::path& path);

}  // namespace kw::golden
