// A safetensors file is the length of its header, a JSON header, and then the tensors' bytes with no gaps.
#include "kernwright/safetensors.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <utility>

#include "io/json.h"
#include "numeric/dtype.h"
#include "numeric/fail.h"
#include "runtime/copy.h"
#include "runtime/files.h"

namespace kw {
namespace {

using io::Json;

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadata = "__metadata__";
constexpr auto kTypeNames = std::to_array<std::pair<std::string_view, DType>>(
    {{"BOOL", boolean},
     {"I8", i8},
     {"I16", i16},
     {"I32", i32},
     {"I64", i64},
     {"F16", f16},
     {"BF16", bf16},
     {"F32", f32},
     {"F8_E4M3", f8e4m3},
     {"F8_E5M2", f8e5m2},
     // The format has no HiFloat8, and Kernwright no unsigned types. U64 is for scale words, and is never written.
     {"U8", hif8},
     {"U64", i64}});

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
  bool is_unsigned;
};

class Reader {
 public:
  explicit Reader(const std::string& path) : path_(path), size_(size_of_file(path)), in_(path, std::ios::binary) {}

  NamedTensors read() {
    std::vector<Entry> entries;
    const Json header = read_header();
    for (const auto& [name, fields] : header.items())
      if (name != kMetadata) entries.push_back(entry(name, fields));
    std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
    check_coverage(entries, size_ - in_.tellg());
    NamedTensors tensors;
    for (const Entry& entry : entries) {
      const Tensor& tensor = tensors.emplace(entry.name, Tensor::zeros(entry.dtype, entry.shape)).first->second;
      read_bytes(tensor.mutable_data(), entry.end - entry.begin);
      for (int64_t i = 0; entry.is_unsigned && i < tensor.count(); ++i)
        if (tensor.get(i) < 0) error("element {} of tensor `{}` is too large for int64", i, entry.name);
    }
    return tensors;
  }

 private:
  template <typename... Args>
  [[noreturn]] void error(fmt::format_string<Args...> format, Args&&... args) const {
    fail("{}: {}", path_, fmt::format(format, std::forward<Args>(args)...));
  }

  void read_bytes(void* destination, int64_t count) {
    if (!in_.read(static_cast<char*>(destination), count)) fail_to_read(path_);
  }

  Json read_header() {
    if (size_ < kLengthBytes) error("it has only {} bytes, so it is truncated or not a safetensors file", size_);
    uint64_t length = 0;
    read_bytes(&length, kLengthBytes);
    if (length > kMaxHeaderBytes) error("it is not a safetensors file: its header would be {} bytes long", length);
    if (std::cmp_greater(length, size_ - kLengthBytes))
      error("it is truncated: the header needs {} bytes, but only {} follow", length, size_ - kLengthBytes);
    std::string text(length, '\0');
    read_bytes(text.data(), std::ssize(text));
    Json header = io::parse_json(text, path_ + ": its header");
    if (!header.is_object()) error("the header is not a JSON object");
    return header;
  }

  Shape counts(const std::string& name, const Json& fields, const char* key) const {
    const auto is_count = [](const Json& item) {
      return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX;
    };
    if (!fields.contains(key) || !fields[key].is_array() ||
        !std::all_of(fields[key].begin(), fields[key].end(), is_count))
      error("tensor `{}` needs `{}`, a list of integers from 0 up", name, key);
    return fields[key].get<Shape>();
  }

  Entry entry(const std::string& name, const Json& fields) const {
    if (!fields.contains("dtype") || !fields["dtype"].is_string()) error("tensor `{}` needs a `dtype`", name);
    const auto type_name = fields["dtype"].get<std::string>();
    const auto* type = std::ranges::find(kTypeNames, type_name, [](const auto& pair) { return pair.first; });
    if (type == kTypeNames.end())
      error("tensor `{}` has the type {}, which Kernwright does not support", name, type_name);
    const Shape shape = counts(name, fields, "shape");
    const Shape offsets = counts(name, fields, "data_offsets");
    if (offsets.size() != 2 || offsets[1] < offsets[0])
      error("tensor `{}` has the `data_offsets` {}, which are not a start and an end", name, to_string(offsets));
    const std::optional<int64_t> bytes = checked_byte_count(type->second, shape);
    if (!bytes) error("tensor `{}` has the shape {}, which is too large", name, to_string(shape));
    if (*bytes != offsets[1] - offsets[0])
      error("tensor `{}` is {} {}, which takes {} bytes, but its `data_offsets` span {}", name, type_name,
            to_string(shape), *bytes, offsets[1] - offsets[0]);
    return {name, type->second, shape, offsets[0], offsets[1], type_name == "U64"};
  }

  void check_coverage(const std::vector<Entry>& entries, int64_t available) const {
    int64_t covered = 0;
    for (const Entry& entry : entries) {
      if (entry.end > available)
        error("it is truncated: tensor `{}` ends at byte {} of the data, but there are only {}", entry.name, entry.end,
              available);
      if (entry.begin != covered)
        error("tensor `{}` starts at byte {} of the data, not {}: it {}", entry.name, entry.begin, covered,
              entry.begin < covered ? "overlaps another" : "leaves a gap");
      covered = entry.end;
    }
    if (covered != available) error("{} bytes at its end belong to no tensor", available - covered);
  }

  const std::string& path_;
  int64_t size_;
  std::ifstream in_;
};

}  // namespace

NamedTensors read_safetensors(const std::string& path) { return Reader(path).read(); }

void write_safetensors(const std::string& path, const NamedTensors& tensors) {
  if (tensors.contains(kMetadata)) fail("cannot write {}: a tensor cannot be named {}", path, kMetadata);
  std::vector<std::pair<std::string, Tensor>> ordered;
  for (const auto& [name, tensor] : tensors) ordered.emplace_back(name, dense_storage(tensor));
  // Widest first, so that a reader that maps the file finds every tensor aligned.
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& entry) { return size_of(entry.second.dtype()); });

  nlohmann::json header = nlohmann::json::object();  // sorted, so that a name is found quickly
  std::vector<std::string_view> parts(2);
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const int64_t bytes = tensor.count() * size_of(tensor.dtype());
    const auto* type = std::ranges::find(kTypeNames, tensor.dtype(), [](const auto& pair) { return pair.second; });
    header[name] = {{"dtype", type->first}, {"shape", tensor.shape()}, {"data_offsets", {offset, offset + bytes}}};
    parts.push_back(bytes_of(tensor));
    offset += bytes;
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    fail("cannot write {}: a tensor's name is not UTF-8", path);
  }
  const uint64_t length = round_up(std::ssize(text), kLengthBytes);
  text.resize(length, ' ');
  parts[0] = {reinterpret_cast<const char*>(&length), kLengthBytes};
  parts[1] = text;
  write_file(path, parts);
}

}  // namespace kw
