// A .npy file is a magic string, a version, the length of its header, a Python dict as that header, and then the data.

#include <algorithm>
#include <fstream>

#include "io/file_tensor.h"
#include "ops/framework/settings.h"
#include "runtime/copy.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/ranges.h"
#include "support/text.h"

namespace kw::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kHeaderAlignment = 64;
constexpr uint32_t kMaxNpyHeaderBytes = 65535;

/// Without the byte order.
std::string descriptor_of(DType dtype) {
  const std::string_view own = element_type(dtype).in_npy;
  return own.empty() ? fmt::format("u{}", size_of(dtype)) : std::string(own);
}

/// The dict, without spaces and with only single quotes.
std::string read_dict(std::istream& in, const std::string& path) {
  std::string start(kMagic.size() + 2, '\0');
  if (!in.read(start.data(), std::ssize(start)) || !start.starts_with(kMagic)) fail("{}: it is not a .npy file", path);
  uint32_t length = 0;
  in.read(reinterpret_cast<char*>(&length), start[kMagic.size()] == 1 ? 2 : 4);
  if (length > kMaxNpyHeaderBytes)
    fail("{}: its header has {} bytes, but the most is {}", path, length, kMaxNpyHeaderBytes);
  std::string dict(length, '\0');
  if (!in.read(dict.data(), length)) fail("{}: it is truncated within its header", path);
  std::erase(dict, ' ');
  std::ranges::replace(dict, '"', '\'');
  return dict;
}

std::string_view field_in(std::string_view dict, std::string_view opening, char closing) {
  const size_t found = dict.find(opening);
  const size_t end = found == std::string::npos ? found : dict.find(closing, found + opening.size());
  if (end == std::string::npos) fail("its header has no {}...{}", opening, closing);
  return dict.substr(found + opening.size(), end - found - opening.size());
}

Shape shape_in(std::string_view dict) {
  const std::string_view sizes = field_in(dict, "'shape':(", ')');
  std::vector<std::string_view> parts = ops::split(sizes, ",");
  if (parts.back().empty()) parts.pop_back();
  return mapped(parts, [&](std::string_view part) {
    const int64_t size = number_in<int64_t>(part).value_or(-1);
    if (size < 0) fail("its shape `({})` is not a list of sizes", sizes);
    return size;
  });
}

const ElementType* type_in(std::string_view dict, const ElementType* meant) {
  if (dict.find("'descr':[") != std::string::npos) fail("it holds records, not numbers");
  const std::string_view descriptor = field_in(dict, "'descr':'", '\'');
  const std::string_view code = descriptor.substr(descriptor.find_first_of("<>|=") == 0 ? 1 : 0);
  // ml_dtypes saves float8_e5m2 as f1, and its other types as opaque.
  if (code == "f1") return &element_type(f8e5m2);
  const bool is_opaque = code.starts_with('V');
  if ((is_opaque || code.starts_with('u')) && meant != nullptr && meant->in_npy.empty() &&
      code.substr(1) == std::to_string(meant->bits / 8))
    return meant;
  if (const ElementType* type = find_by(element_types(), &ElementType::in_npy, code); type != nullptr && !code.empty())
    return type;
  fail("its type `{}` {}", descriptor,
       is_opaque ? "does not say what its bits mean; save it as float32, or in safetensors" : "is not a number");
}

}  // namespace

FileTensor read_npy(const std::filesystem::path& path, const ElementType* meant) {
  size_of_file(path);  // reports a missing file
  std::ifstream in(path, std::ios::binary);
  const std::string dict = read_dict(in, path);
  const Shape shape = reading(path, [&] { return shape_in(dict); });
  const ElementType* type = reading(path, [&] { return type_in(dict, meant); });
  FileTensor tensor = read_raw(path, *type, shape, in.tellg(), field_in(dict, "'descr':'", '\'').starts_with('>'));
  if (dict.find("'fortran_order':True") == std::string::npos) return tensor;
  // The parts of a complex number stay side by side.
  Shape reversed = tensor.shape();
  std::reverse(reversed.begin(), reversed.begin() + std::ssize(shape));
  Shape strides = row_major_strides(reversed);
  std::reverse(strides.begin(), strides.begin() + std::ssize(shape));
  tensor.bits = dense_copy(TensorAccess::restrided(tensor.bits, tensor.shape(), strides));
  return tensor;
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const Tensor dense = dense_storage(tensor);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(dense.dtype()) == 1 ? '|' : '<', descriptor_of(dense.dtype()),
                                   fmt::join(dense.shape(), ", "), dense.shape().size() == 1 ? "," : "");
  const int64_t start = std::ssize(kMagic) + 4;
  header.resize(round_up(start + std::ssize(header) + 1, kHeaderAlignment) - start, ' ');
  header.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(header.size() % 256),
                                       static_cast<char>(header.size() / 256)};
  write_file(path, std::to_array<std::string_view>({kMagic, version_and_length, header, bytes_of(dense)}));
}

}  // namespace kw::io
