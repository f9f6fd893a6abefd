// A .npy file is a magic string, a version, the length of its header, a Python dict as that header, and then the data.
#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "io/raw.h"
#include "numeric/fail.h"
#include "runtime/copy.h"
#include "runtime/files.h"

namespace kw::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kHeaderAlignment = 64;
constexpr uint32_t kMaxNpyHeaderBytes = 65535;

/// Without the byte order.
std::string descriptor_of(DType dtype) {
  char kind = dtype == f16 || dtype == f32 ? 'f' : 'u';
  if (!is_float(dtype)) kind = dtype == boolean ? 'b' : 'i';
  return fmt::format("{}{}", kind, size_of(dtype));
}

class Header {
 public:
  explicit Header(const std::filesystem::path& path) : path_(path.string()) {
    size_of_file(path);
    std::ifstream in(path, std::ios::binary);
    std::string start(kMagic.size() + 2, '\0');
    if (!in.read(start.data(), std::ssize(start)) || !start.starts_with(kMagic))
      fail("{}: it is not a .npy file", path_);
    uint32_t length = 0;
    in.read(reinterpret_cast<char*>(&length), start[kMagic.size()] == 1 ? 2 : 4);
    if (length > kMaxNpyHeaderBytes)
      fail("{}: its header has {} bytes, but the most is {}", path_, length, kMaxNpyHeaderBytes);
    text_.resize(length);
    if (!in.read(text_.data(), length)) fail("{}: it is truncated within its header", path_);
    end_ = in.tellg();
    std::erase(text_, ' ');
    std::ranges::replace(text_, '"', '\'');
  }

  int64_t end() const { return end_; }
  bool is_column_major() const { return text_.find("'fortran_order':True") != std::string::npos; }

  DType dtype(std::optional<DType> meant) const {
    const std::string_view descriptor = field("'descr':'", '\'');
    if (descriptor.starts_with('>'))
      fail("{}: it is big-endian; save it with astype('<{}')", path_, descriptor.substr(1));
    const std::string_view type = descriptor.substr(std::min<size_t>(1, descriptor.size()));
    const bool is_bits = type.starts_with('u') || type.starts_with('V') || type == "f1";
    if (is_bits && meant && type.substr(1) == std::to_string(size_of(*meant))) return *meant;
    for (const DType dtype : kAllDTypes)
      if (!is_bits && type == descriptor_of(dtype)) return dtype;
    fail("{}: its type `{}` is not {}", path_, descriptor,
         meant ? fmt::format("{}, or another that Kernwright has", name_of(*meant))
               : "one that can be read without a manifest");
  }

  Shape shape() const {
    const std::string_view sizes = field("'shape':(", ')');
    Shape shape;
    for (const char* next = sizes.begin(); next < sizes.end();) {
      const auto [end, error] = std::from_chars(next, sizes.end(), shape.emplace_back());
      if (error != std::errc() || (end != sizes.end() && *end != ',') || shape.back() < 0)
        fail("{}: its shape `({})` is not a list of sizes", path_, sizes);
      next = end + 1;
    }
    return shape;
  }

 private:
  std::string_view field(std::string_view opening, char closing) const {
    const size_t found = text_.find(opening);
    const size_t end = found == std::string::npos ? found : text_.find(closing, found + opening.size());
    if (end == std::string::npos) fail("{}: its header has no {}...{}", path_, opening, closing);
    return std::string_view(text_).substr(found + opening.size(), end - found - opening.size());
  }

  std::string path_;
  std::string text_;
  int64_t end_;
};

}  // namespace

Tensor read_npy(const std::filesystem::path& path, std::optional<DType> meant) {
  const Header header(path);
  const Shape shape = header.shape();
  Tensor tensor = read_raw(path, header.dtype(meant), shape, header.end());
  if (!header.is_column_major()) return tensor;
  const Shape strides = row_major_strides({shape.rbegin(), shape.rend()});
  return dense_copy(TensorAccess::restrided(tensor, shape, {strides.rbegin(), strides.rend()}));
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
