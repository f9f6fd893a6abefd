// A safetensors file is the length of its header, a JSON header, and then the tensors' bytes with no gaps.
#include "kernwright/safetensors.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "io/safetensors_file.h"
#include "numeric/dtype.h"
#include "runtime/copy.h"
#include "support/files.h"

namespace kw {
namespace {

using io::Json;

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadata = "__metadata__";
/// With a U8 tensor's name, the key in the metadata that says whether it is uint8 or hifloat8.
constexpr const char* kTypeKey = "kernwright.dtype.";

}  // namespace

namespace io {

SafetensorsFile::SafetensorsFile(const std::string& path) : path_(path) {
  const int64_t size = size_of_file(path);
  in_.open(path, std::ios::binary);
  const Json header = read_header(size);
  start_ = in_.tellg();
  for (const auto& [name, fields] : header.items())
    if (name != kMetadata) entries_.emplace(name, entry(name, fields));
  check_coverage(size - start_);
  if (!header.contains(kMetadata)) return;
  for (const auto& [key, value] : header[kMetadata].items()) {
    const auto found = key.starts_with(kTypeKey) ? entries_.find(key.substr(std::strlen(kTypeKey))) : entries_.end();
    if (found != entries_.end()) found->second.stated = value.is_string() ? value.get<std::string>() : value.dump();
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back(name);
  return all;
}

FileTensor SafetensorsFile::read(const std::string& name, DType bytes) {
  if (!contains(name)) error("it needs a tensor `{}`, but has: {}", name, fmt::join(names(), ", "));
  const Entry& entry = entries_.at(name);
  if (entry.type == nullptr)
    error("tensor `{}` has the type {}, which Kernwright does not know", name, entry.type_name);
  const ElementType* type = entry.type;
  if (type->dtype == u8) {
    if (!entry.stated.empty() && entry.stated != name_of(u8) && entry.stated != name_of(hif8))
      error("its metadata says that the U8 tensor `{}` is {}, but it must be uint8 or hifloat8", name, entry.stated);
    type = &element_type(dtype_named(entry.stated).value_or(bytes));
  }
  return read_elements(in_.seekg(start_ + entry.begin), path_, *type, entry.shape);
}

Tensor SafetensorsFile::tensor(const std::string& name, DType bytes) {
  return read(name, bytes).tensor(fmt::format("{}: tensor `{}`", path_, name));
}

Json SafetensorsFile::read_header(int64_t size) {
  if (size < kLengthBytes) error("it has only {} bytes, so it is truncated or not a safetensors file", size);
  uint64_t length = 0;
  if (!in_.read(reinterpret_cast<char*>(&length), kLengthBytes)) fail_to_read(path_);
  if (length > kMaxHeaderBytes) error("it is not a safetensors file: its header would be {} bytes long", length);
  if (std::cmp_greater(length, size - kLengthBytes))
    error("it is truncated: the header needs {} bytes, but only {} follow", length, size - kLengthBytes);
  std::string text(length, '\0');
  if (!in_.read(text.data(), std::ssize(text))) fail_to_read(path_);
  Json header = parse_json(text, path_ + ": its header");
  if (!header.is_object()) error("the header is not a JSON object");
  return header;
}

Shape SafetensorsFile::counts(const std::string& name, const Json& fields, const char* key) const {
  const auto is_count = [](const Json& item) { return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX; };
  if (!fields.contains(key) || !fields[key].is_array() ||
      !std::all_of(fields[key].begin(), fields[key].end(), is_count))
    error("tensor `{}` needs `{}`, a list of integers from 0 up", name, key);
  return fields[key].get<Shape>();
}

SafetensorsFile::Entry SafetensorsFile::entry(const std::string& name, const Json& fields) const {
  if (!fields.contains("dtype") || !fields["dtype"].is_string()) error("tensor `{}` needs a `dtype`", name);
  const auto type_name = fields["dtype"].get<std::string>();
  const Shape shape = counts(name, fields, "shape");
  const Shape offsets = counts(name, fields, "data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0])
    error("tensor `{}` has the `data_offsets` {}, which are not a start and an end", name, to_string(offsets));
  const auto type = std::ranges::find(element_types(), type_name, &ElementType::in_safetensors);
  if (type == element_types().end() || type_name.empty()) return {type_name, nullptr, shape, offsets[0], offsets[1]};
  const std::optional<int64_t> bytes = packed_byte_count(*type, shape);
  if (!bytes)
    error("tensor `{}` has the shape {}, which is too large{}", name, to_string(shape),
          type->bits < 8 ? " or does not fill whole bytes" : "");
  if (*bytes != offsets[1] - offsets[0])
    error("tensor `{}` is {} {}, which takes {} bytes, but its `data_offsets` span {}", name, type_name,
          to_string(shape), *bytes, offsets[1] - offsets[0]);
  return {type_name, &*type, shape, offsets[0], offsets[1]};
}

void SafetensorsFile::check_coverage(int64_t available) const {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> spans;
  spans.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) spans.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(spans);
  int64_t covered = 0;
  for (const auto& [begin, end, name] : spans) {
    if (end > available)
      error("it is truncated: tensor `{}` ends at byte {} of the data, but there are only {}", name, end, available);
    if (begin != covered)
      error("tensor `{}` starts at byte {} of the data, not {}: it {}", name, begin, covered,
            begin < covered ? "overlaps another" : "leaves a gap");
    covered = end;
  }
  if (covered != available) error("{} bytes at its end belong to no tensor", available - covered);
}

}  // namespace io

std::vector<std::string> safetensors_names(const std::string& path) { return io::SafetensorsFile(path).names(); }

NamedTensors read_safetensors(const std::string& path) { return read_safetensors(path, safetensors_names(path)); }

NamedTensors read_safetensors(const std::string& path, const std::vector<std::string>& names, DType bytes) {
  if (bytes != u8 && bytes != hif8) fail("U8 can be read as uint8 or hifloat8, not as {}", name_of(bytes));
  io::SafetensorsFile file(path);
  NamedTensors tensors;
  for (const std::string& name : names) tensors.emplace(name, file.tensor(name, bytes));
  return tensors;
}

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
    const std::string_view type = info_of(tensor.dtype() == hif8 ? u8 : tensor.dtype()).safetensors;
    header[name] = {{"dtype", type}, {"shape", tensor.shape()}, {"data_offsets", {offset, offset + bytes}}};
    if (type == "U8") header[kMetadata][kTypeKey + name] = name_of(tensor.dtype());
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
