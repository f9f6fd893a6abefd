// Tensors in .bin, .npy and safetensors files, as a manifest describes them, and the bounds of an output's
// elements. docs/golden.md describes the files.
#pragma once

#include "golden/manifest.h"
#include "io/safetensors_file.h"
#include "kernwright/safetensors.h"

namespace kw::golden {

enum class FileFormat : uint8_t { raw, npy, safetensors };

/// By its extension, in any letter case. Whatever is not .npy or .safetensors is raw.
FileFormat file_format(const std::filesystem::path& path);

/// Opens a safetensors file once, however many of its tensors are asked for.
class TensorReader {
 public:
  /// The entry's tensor, with its logical shape. A file that states shapes and types may hold it as ND or as stored,
  /// and in any type. Bytes that it leaves open are of the entry's type, or else of that which is `meant`.
  io::FileTensor read(const std::filesystem::path& path, const Entry& entry, const io::ElementType* meant = nullptr);
  io::SafetensorsFile& safetensors(const std::filesystem::path& path);

 private:
  io::FileTensor as_stored(const std::filesystem::path& path, const Entry& entry, const io::ElementType& meant);

  std::map<std::filesystem::path, io::SafetensorsFile> safetensors_;
};

/// The inputs or the outputs of a folder of golden data.
NamedTensors read_tensors(const std::filesystem::path& folder, const std::vector<Entry>& entries);

/// Fills `output`, sets the entry's tolerance and bounds, and adds the tensors of the bounds file to `bounds`.
void store_expected(const ops::Expected& expected, const Tensor& output, Entry& entry, NamedTensors& bounds);
/// The reverse, for an entry that has bounds.
ops::Expected read_bounds(TensorReader& reader, const std::filesystem::path& folder, const Entry& entry,
                          const io::FileTensor& output);

}  // namespace kw::golden
