// A .npy file is a magic string, a version, the length of its header, a Python dict as that header, and then the data.
#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "io/raw.h"
#include "runtime/copy.h"
#include "support/fail.h"
#include "support/files.h"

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

  bool is_big_endian() const { return descriptor().starts_with('>'); }

  const ElementType& type(const ElementType* meant) const {
    std::string_view code = descriptor();
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    // ml_dtypes saves float8_e5m2 as f1, and its other types as opaque.
    if (code == "f1") return element_type(f8e5m2);
    const bool is_opaque = code.starts_with('V');
    if ((is_opaque || code.starts_with('u')) && meant != nullptr && meant->in_npy.empty() &&
        code.substr(1) == std::to_string(meant->bits / 8))
      return *meant;
    const auto found = std::ranges::find(element_types(), code, &ElementType::in_npy);
    if (found != element_types().end() && !code.empty()) return *found;
    fail("{}: its type `{}` {}", path_, descriptor(),
         is_opaque ? "does not say what its bits mean; save it as float32, or in safetensors" : "is not a number");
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
  std::string_view descriptor() const {
    if (text_.find("'descr':[") != std::string::npos) fail("{}: it holds records, not numbers", path_);
    return field("'descr':'", '\'');
  }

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

FileTensor read_npy(const std::filesystem::path& path, const ElementType* meant) {
  const Header header(path);
  const Shape shape = header.shape();
  FileTensor tensor = read_raw(path, header.type(meant), shape, header.end(), header.is_big_endian());
  if (!header.is_column_major()) return tensor;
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
