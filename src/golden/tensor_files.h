// Tensors in .bin, .npy and safetensors files, as a manifest describes them.
#pragma once

#include "golden/manifest.h"
#include "kernwright/safetensors.h"

namespace kw::golden {

enum class FileFormat : uint8_t { raw, npy, safetensors };

/// By its extension, in any letter case. Whatever is not .npy or .safetensors is raw.
FileFormat file_format(const std::filesystem::path& path);

/// Reads a safetensors file once, however many of its tensors are asked for.
class TensorReader {
 public:
  /// The entry's tensor, with its logical shape. A file that states shapes and types may hold it as ND or as stored,
  /// and in any type.
  Tensor read(const std::filesystem::path& path, const Entry& entry);

 private:
  Tensor as_stored(const std::filesystem::path& path, const Entry& entry);

  std::map<std::filesystem::path, NamedTensors> safetensors_;
};

inline Tensor read_tensor(const std::filesystem::path& path, const Entry& entry) {
  return TensorReader().read(path, entry);
}

/// The inputs of a folder of golden data.
NamedTensors read_inputs(const std::filesystem::path& folder, const Manifest& manifest);

}  // namespace kw::golden
