#include "golden/tensor_files.h"

#include <algorithm>
#include <cctype>

#include "io/npy.h"
#include "io/raw.h"
#include "numeric/dtype.h"
#include "numeric/fail.h"
#include "runtime/tensor_access.h"

namespace kw::golden {
namespace {

Tensor tensor_in(const NamedTensors& tensors, const std::filesystem::path& path, const Entry& entry) {
  for (const std::string& name : {entry.name, std::filesystem::path(entry.file).stem().string()})
    if (tensors.contains(name)) return tensors.at(name);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  fail("{}: it needs a tensor `{}`, but has: {}", path.string(), entry.name, fmt::join(names, ", "));
}

}  // namespace

FileFormat file_format(const std::filesystem::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (extension == ".npy") return FileFormat::npy;
  return extension == ".safetensors" ? FileFormat::safetensors : FileFormat::raw;
}

Tensor TensorReader::as_stored(const std::filesystem::path& path, const Entry& entry) {
  if (file_format(path) == FileFormat::npy) return io::read_npy(path, entry.dtype);
  if (file_format(path) == FileFormat::raw) return io::read_raw(path, entry.dtype, entry.stored_shape());
  if (!safetensors_.contains(path)) safetensors_.emplace(path, read_safetensors(path));
  return tensor_in(safetensors_.at(path), path, entry);
}

Tensor TensorReader::read(const std::filesystem::path& path, const Entry& entry) {
  Tensor tensor = as_stored(path, entry);
  if (tensor.shape() == entry.shape) return tensor;
  const Shape stored = entry.stored_shape();
  // A dump of a device's memory is often saved flat.
  if (tensor.shape() != stored && tensor.shape() != Shape{element_count(stored)})
    fail("{}: `{}` is {}, but must be {}{}", path.string(), entry.name, to_string(tensor.shape()),
         to_string(entry.shape), entry.c0 > 0 ? ", or in NZ " + to_string(stored) : "");
  tensor = TensorAccess::restrided(tensor, stored, row_major_strides(stored));
  return entry.c0 > 0 ? TensorAccess::from_storage(tensor, entry.shape) : tensor;
}

NamedTensors read_inputs(const std::filesystem::path& folder, const Manifest& manifest) {
  TensorReader reader;
  NamedTensors inputs;
  for (const Entry& entry : manifest.inputs) inputs.emplace(entry.name, reader.read(folder / entry.file, entry));
  return inputs;
}

}  // namespace kw::golden
