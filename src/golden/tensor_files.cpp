#include "golden/tensor_files.h"

#include <algorithm>
#include <cmath>

#include "io/file_tensor.h"
#include "numeric/dtype.h"
#include "numeric/float_format.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"
#include "support/text.h"

namespace kw::golden {
namespace {

std::vector<double> doubles_of(const io::FileTensor& tensor) {
  const io::Elements elements(tensor);
  std::vector<double> values(tensor.bits.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = static_cast<double>(elements[i]);
  return values;
}

}  // namespace

FileFormat file_format(const std::filesystem::path& path) {
  const std::string extension = upper_case(path.extension().string());
  return extension == ".NPY"           ? FileFormat::npy
         : extension == ".SAFETENSORS" ? FileFormat::safetensors
                                       : FileFormat::raw;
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

void store_expected(const ops::Expected& expected, const Tensor& output, Entry& entry, NamedTensors& bounds) {
  const double step = is_wide_float(entry.dtype) ? relative_step(entry.dtype) : 0;
  bool is_exact = true;
  double absolute = 0;
  std::vector<double> offsets(expected.deviations.size());
  for (int64_t i = 0; i < output.count(); ++i) {
    output.set(i, expected.values[i]);
    const double stored = output.get(i), far = std::max(expected.high[i] - stored, stored - expected.low[i]);
    is_exact = is_exact && !(expected.low[i] < expected.high[i]);
    if (std::isfinite(far)) absolute = std::max(absolute, far - step * std::abs(stored));
    if (!offsets.empty() && expected.deviations[i] > 0) offsets[i] = expected.values[i] - stored;
  }
  entry.bounds = is_exact ? "" : kBoundsName;
  if (is_exact) return;
  entry.tolerance = {absolute, step};
  const auto add = [&](const char* part, DType dtype, const std::vector<double>& values) {
    if (!values.empty()) bounds.emplace(entry.name + part, Tensor::from(dtype, entry.shape, values));
  };
  const DType dtype = is_float8(entry.dtype) ? f32 : entry.dtype;
  add(".low", dtype, expected.low);
  add(".high", dtype, expected.high);
  add(".offset", f32, offsets);
  add(".deviation", f32, expected.deviations);
  add(".drift", f32, expected.drifts);
}

ops::Expected read_bounds(TensorReader& reader, const std::filesystem::path& folder, const Entry& entry,
                          const io::FileTensor& output) {
  ops::Expected expected(entry.dtype, doubles_of(output));
  if (entry.bounds.value().empty()) return expected;
  const std::filesystem::path path = folder / entry.bounds.value();
  io::SafetensorsFile& file = reader.safetensors(path);
  const auto read = [&](const char* part) {
    const io::FileTensor tensor = file.read(entry.name + part);
    if (tensor.shape() != entry.shape)
      fail("{}: `{}{}` is {}, but must be {}", path.string(), entry.name, part, to_string(tensor.shape()),
           to_string(entry.shape));
    return doubles_of(tensor);
  };
  expected.low = read(".low");
  expected.high = read(".high");
  for (int64_t i = 0; i < std::ssize(expected.values); ++i)
    if (!expected.admits(i, expected.values[i]))
      fail("{}: element {} of `{}` is outside its own bounds in {}, so one of the two has been changed",
           (folder / entry.file).string(), i, entry.name, path.string());
  if (!file.contains(entry.name + ".deviation")) return expected;
  expected.deviations = read(".deviation");
  expected.drifts = read(".drift");
  const std::vector<double> offsets = read(".offset");
  for (size_t i = 0; i < offsets.size(); ++i) expected.values[i] += offsets[i];
  return expected;
}

}  // namespace kw::golden
