#include "golden/pairs.h"

#include <algorithm>

#include "golden/tensor_files.h"
#include "io/npy.h"
#include "numeric/fail.h"
#include "ops/check.h"
#include "runtime/files.h"

namespace kw::golden {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Pair pair_of(TensorReader& reader, const fs::path& got, const Entry& entry, const Tensor& wanted, bool from_manifest) {
  return {entry.name, reader.read(is_folder(got) ? got / entry.file : got, entry), wanted, entry.tolerance,
          from_manifest};
}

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
  for (const Entry& entry : entries)
    pairs.push_back(pair_of(reader, got, entry, reader.read(folder / entry.file, entry), true));
  return pairs;
}

std::vector<Pair> by_file_alone(const fs::path& got, const fs::path& wanted) {
  if (file_format(wanted) == FileFormat::raw)
    fail("{}: a raw file has no shape or type, and no {} beside it lists it as an output", wanted.string(),
         kManifestName);
  const NamedTensors tensors = file_format(wanted) == FileFormat::npy
                                   ? NamedTensors{{wanted.stem(), io::read_npy(wanted, std::nullopt)}}
                                   : read_safetensors(wanted);
  if (tensors.empty()) fail("{}: it holds no tensor to compare with", wanted.string());
  if (tensors.size() > 1 && !is_folder(got) && file_format(got) != FileFormat::safetensors)
    fail("{} holds one tensor, but {} holds {}", got.string(), wanted.string(), tensors.size());
  TensorReader reader;
  std::vector<Pair> pairs;
  for (const auto& [name, tensor] : tensors) {
    const auto [absolute, relative] = ops::tolerance_by_type(tensor);
    const Entry entry{name, wanted.filename(), tensor.dtype(), tensor.shape(), 0, {absolute, relative}};
    pairs.push_back(pair_of(reader, got, entry, tensor, false));
  }
  return pairs;
}

}  // namespace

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
