#include <algorithm>

#include "golden/compare.h"
#include "golden/tensor_files.h"
#include "io/file_tensor.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::golden {
namespace {

namespace fs = std::filesystem;

fs::path file_in(const fs::path& got, const Entry& entry) { return is_folder(got) ? got / entry.file : got; }

std::vector<Pair> by_manifest(const fs::path& got, const fs::path& folder, std::vector<Entry> entries) {
  if (entries.size() > 1 && !is_folder(got) && file_format(got) != FileFormat::safetensors) {
    std::erase_if(entries, [&](const Entry& entry) { return fs::path(entry.file).stem() != got.stem(); });
    if (entries.size() != 1)
      fail("{}: the golden data has several outputs; name the file that this one is to match, not its folder",
           got.string());
  }
  TensorReader reader;
  std::vector<Pair> pairs;
  pairs.reserve(entries.size());
  for (const Entry& entry : entries) {
    Pair& pair = pairs.emplace_back(Pair{entry.name, reader.read(file_in(got, entry), entry),
                                         reader.read(folder / entry.file, entry), entry.tolerance, true});
    if (entry.bounds) pair.expected = read_bounds(reader, folder, entry, pair.wanted);
  }
  return pairs;
}

std::vector<Pair> by_file_alone(const fs::path& got, const fs::path& wanted) {
  if (file_format(wanted) == FileFormat::raw)
    fail("{}: a raw file has no shape or type, and no {} beside it lists it as an output", wanted.string(),
         kManifestName);
  TensorReader reader;
  const bool is_npy = file_format(wanted) == FileFormat::npy;
  const std::vector<std::string> names =
      is_npy ? std::vector{wanted.stem().string()} : reader.safetensors(wanted).names();
  if (names.empty()) fail("{}: it holds no tensor to compare with", wanted.string());
  if (names.size() > 1 && !is_folder(got) && file_format(got) != FileFormat::safetensors)
    fail("{} holds one tensor, but {} holds {}", got.string(), wanted.string(), names.size());
  std::vector<Pair> pairs;
  for (const std::string& name : names) {
    io::FileTensor right = is_npy ? io::read_npy(wanted) : reader.safetensors(wanted).read(name);
    const Entry entry{name, wanted.filename(), right.bits.dtype(), right.shape()};
    const io::FileTensor result = reader.read(file_in(got, entry), entry, right.type);
    // Either file's metadata may say that bytes are HiFloat8.
    if (result.type->dtype == hif8 && right.type->dtype == u8)
      right = is_npy ? TensorAccess::retyped(right.bits, hif8) : reader.safetensors(wanted).read(name, hif8);
    pairs.push_back(plain_pair(name, result, right));
  }
  return pairs;
}

}  // namespace

Pair plain_pair(const std::string& name, const io::FileTensor& got, const io::FileTensor& wanted) {
  Pair pair{name, got, wanted, {}, false};
  if (wanted.type->step == 0) return pair;
  const io::Elements values(wanted);
  pair.tolerance = ops::tolerance_by_type([&](int64_t i) { return static_cast<double>(values[i]); },
                                          wanted.bits.count(), std::max(wanted.type->step, got.type->step));
  return pair;
}

std::vector<Pair> read_pairs(const fs::path& got, const fs::path& wanted) {
  if (is_folder(wanted)) return by_manifest(got, wanted, read_manifest(wanted / kManifestName).outputs);
  size_of_file(wanted);  // reports a missing file
  const fs::path folder = wanted.parent_path();
  if (wanted.extension() == ".json") return by_manifest(got, folder, read_manifest(wanted).outputs);
  std::vector<Entry> entries;
  if (is_there(folder / kManifestName)) entries = read_manifest(folder / kManifestName).outputs;
  std::erase_if(entries, [&](const Entry& entry) { return entry.file != wanted.filename(); });
  return entries.empty() ? by_file_alone(got, wanted) : by_manifest(got, folder, entries);
}

}  // namespace kw::golden
