// A safetensors file is the length of its header, a JSON header, and then the tensors' bytes with no gaps.
#include "kernwright/safetensors.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "io/json.h"
#include "io/safetensors_file.h"
#include "io/utf8.h"
#include "numeric/dtype.h"
#include "runtime/copy.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw {
namespace io {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadata = "__metadata__";
/// With a U8 tensor's name, the key in the metadata that says whether it is uint8 or hifloat8.
constexpr const char* kTypeKey = "kernwright.dtype.";

std::string read_header(std::istream& in, const std::string& path, int64_t size) {
  if (size < kLengthBytes) fail("{}: it has only {} bytes, so it is truncated or not a safetensors file", path, size);
  uint64_t length = 0;
  if (!in.read(reinterpret_cast<char*>(&length), kLengthBytes)) fail_to_read(path);
  if (length > kMaxHeaderBytes)
    fail("{}: it is not a safetensors file: its header would be {} bytes long", path, length);
  if (std::cmp_greater(length, size - kLengthBytes))
    fail("{}: it is truncated: the header needs {} bytes, but only {} follow", path, length, size - kLengthBytes);
  std::string text(length, '\0');
  if (!in.read(text.data(), std::ssize(text))) fail_to_read(path);
  return text;
}

Shape counts(const std::string& name, const Json& fields, const char* key) {
  const auto is_count = [](const Json& item) { return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX; };
  if (!fields.contains(key) || !fields[key].is_array() ||
      !std::all_of(fields[key].begin(), fields[key].end(), is_count))
    fail("tensor `{}` needs `{}`, a list of integers from 0 up", name, key);
  return fields[key].get<Shape>();
}

SafetensorsEntry entry_of(const std::string& name, const Json& fields) {
  if (!fields.contains("dtype") || !fields["dtype"].is_string()) fail("tensor `{}` needs a `dtype`", name);
  const auto type_name = fields["dtype"].get<std::string>();
  const Shape shape = counts(name, fields, "shape");
  const Shape offsets = counts(name, fields, "data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0])
    fail("tensor `{}` has the `data_offsets` {}, which are not a start and an end", name, to_string(offsets));
  const ElementType* type = find_by(element_types(), &ElementType::in_safetensors, std::string_view(type_name));
  if (type == nullptr || type_name.empty()) return {type_name, nullptr, shape, offsets[0], offsets[1]};
  const std::optional<int64_t> bytes = packed_byte_count(*type, shape);
  if (!bytes)
    fail("tensor `{}` has the shape {}, which is too large{}", name, to_string(shape),
         type->bits < 8 ? " or does not fill whole bytes" : "");
  if (*bytes != offsets[1] - offsets[0])
    fail("tensor `{}` is {} {}, which takes {} bytes, but its `data_offsets` span {}", name, type_name,
         to_string(shape), *bytes, offsets[1] - offsets[0]);
  return {type_name, type, shape, offsets[0], offsets[1]};
}

void check_coverage(const std::map<std::string, SafetensorsEntry>& entries, int64_t available) {
  auto spans = mapped(entries, [](const auto& each) {
    return std::tuple(each.second.begin, each.second.end, std::string_view(each.first));
  });
  std::ranges::sort(spans);
  int64_t covered = 0;
  for (const auto& [begin, end, name] : spans) {
    if (end > available)
      fail("it is truncated: tensor `{}` ends at byte {} of the data, but there are only {}", name, end, available);
    if (begin != covered)
      fail("tensor `{}` starts at byte {} of the data, not {}: it {}", name, begin, covered,
           begin < covered ? "overlaps another" : "leaves a gap");
    covered = end;
  }
  if (covered != available) fail("{} bytes at its end belong to no tensor", available - covered);
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::string& path) : path_(path) {
  const int64_t size = size_of_file(path);
  in_.open(path, std::ios::binary);
  const Json header = parse_json(read_header(in_, path, size), path + ": its header");
  start_ = in_.tellg();
  reading(path, [&] {
    if (!header.is_object()) fail("the header is not a JSON object");
    for (const auto& [name, fields] : header.items())
      if (name != kMetadata) entries_.emplace(name, entry_of(name, fields));
    check_coverage(entries_, size - start_);
  });
  if (!header.contains(kMetadata)) return;
  for (const auto& [key, value] : header[kMetadata].items()) {
    const auto found = key.starts_with(kTypeKey) ? entries_.find(key.substr(std::strlen(kTypeKey))) : entries_.end();
    if (found != entries_.end()) found->second.stated = value.is_string() ? value.get<std::string>() : dump(value);
  }
}

FileTensor SafetensorsFile::read(const std::string& name, DType bytes) {
  if (!contains(name)) fail("{}: it needs a tensor `{}`, but has: {}", path_, name, fmt::join(names(), ", "));
  const SafetensorsEntry& entry = entries_.at(name);
  if (entry.type == nullptr)
    fail("{}: tensor `{}` has the type {}, which Kernwright does not know", path_, name, entry.type_name);
  const ElementType* type = entry.type;
  if (type->dtype == u8) {
    if (!entry.stated.empty() && entry.stated != name_of(u8) && entry.stated != name_of(hif8))
      fail("{}: its metadata says that the U8 tensor `{}` is {}, but it must be uint8 or hifloat8", path_, name,
           entry.stated);
    type = &element_type(dtype_named(entry.stated).value_or(bytes));
  }
  return read_elements(in_.seekg(start_ + entry.begin), path_, *type, entry.shape);
}

Tensor SafetensorsFile::tensor(const std::string& name, DType bytes) {
  return read(name, bytes).tensor(fmt::format("{}: tensor `{}`", path_, name));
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
  using namespace io;
  if (tensors.contains(kMetadata)) fail("cannot write {}: a tensor cannot be named {}", path, kMetadata);
  std::vector<std::pair<std::string, Tensor>> ordered;
  for (const auto& [name, tensor] : tensors) ordered.emplace_back(name, dense_storage(tensor));
  // Widest first, so that a reader that maps the file finds every tensor aligned.
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& entry) { return size_of(entry.second.dtype()); });

  std::map<std::string, Json> header;  // sorted, so that a name is found quickly
  std::map<std::string, std::string> metadata;
  std::vector<std::string_view> parts(2);
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const int64_t bytes = tensor.count() * size_of(tensor.dtype());
    const std::string_view type = info_of(tensor.dtype() == hif8 ? u8 : tensor.dtype()).safetensors;
    if (!is_utf8(name)) fail("cannot write {}: a tensor's name is not UTF-8", path);
    header[name] = {{"data_offsets", {offset, offset + bytes}}, {"dtype", type}, {"shape", tensor.shape()}};
    if (type == "U8") metadata[kTypeKey + name] = name_of(tensor.dtype());
    parts.push_back(bytes_of(tensor));
    offset += bytes;
  }
  if (!metadata.empty()) header[kMetadata] = metadata;
  std::string text = dump(header);
  const uint64_t length = round_up(std::ssize(text), kLengthBytes);
  text.resize(length, ' ');
  parts[0] = {reinterpret_cast<const char*>(&length), kLengthBytes};
  parts[1] = text;
  write_file(path, parts);
}

}  // namespace kw
