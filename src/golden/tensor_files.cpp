#include "golden/tensor_files.h"

#include <algorithm>
#include <cctype>

#include "io/npy.h"
#include "io/raw.h"
#include "numeric/dtype.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::golden {

FileFormat file_format(const std::filesystem::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (extension == ".npy") return FileFormat::npy;
  return extension == ".safetensors" ? FileFormat::safetensors : FileFormat::raw;
}

io::SafetensorsFile& TensorReader::safetensors(const std::filesystem::path& path) {
  return safetensors_.try_emplace(path, path).first->second;
}

io::FileTensor TensorReader::as_stored(const std::filesystem::path& path, const Entry& entry,
                                       const io::ElementType& meant) {
  if (file_format(path) == FileFormat::npy) return io::read_npy(path, &meant);
  if (file_format(path) == FileFormat::raw) {
    const Shape shape = entry.stored_shape();
    return io::read_raw(path, meant, {shape.begin(), shape.end() - (meant.is_complex ? 1 : 0)});
  }
  io::SafetensorsFile& file = safetensors(path);
  const std::string stem = std::filesystem::path(entry.file).stem();
  return file.read(!file.contains(entry.name) && file.contains(stem) ? stem : entry.name,
                   meant.dtype == hif8 ? hif8 : u8);
}

io::FileTensor TensorReader::read(const std::filesystem::path& path, const Entry& entry, const io::ElementType* meant) {
  io::FileTensor tensor = as_stored(path, entry, meant != nullptr ? *meant : io::element_type(entry.dtype));
  if (tensor.shape() == entry.shape) return tensor;
  const Shape stored = entry.stored_shape();
  // A dump of a device's memory is often saved flat.
  if (tensor.shape() != stored && tensor.shape() != Shape{element_count(stored)})
    fail("{}: `{}` is {}, but must be {}{}", path.string(), entry.name, to_string(tensor.shape()),
         to_string(entry.shape), entry.c0 > 0 ? ", or in NZ " + to_string(stored) : "");
  tensor.bits = TensorAccess::restrided(tensor.bits, stored, row_major_strides(stored));
  if (entry.c0 > 0) tensor.bits = TensorAccess::from_storage(tensor.bits, entry.shape);
  return tensor;
}

NamedTensors read_tensors(const std::filesystem::path& folder, const std::vector<Entry>& entries) {
  TensorReader reader;
  NamedTensors tensors;
  for (const Entry& entry : entries)
    tensors.emplace(entry.name, reader.read(folder / entry.file, entry)
                                    .tensor(fmt::format("{}: `{}`", (folder / entry.file).string(), entry.name)));
  return tensors;
}

}  // namespace kw::golden
