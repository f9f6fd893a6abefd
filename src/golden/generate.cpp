#include "golden/generate.h"

#include <algorithm>
#include <set>

#include "golden/cases.h"
#include "io/npy.h"
#include "io/raw.h"
#include "numeric/fail.h"
#include "runtime/files.h"

namespace kw::golden {
namespace {

namespace fs = std::filesystem;

std::vector<Entry> describe(const std::vector<ops::Slot>& slots, const NamedTensors& tensors, FileFormat format,
                            const char* group, const NamedTensors& taken = {}) {
  std::vector<Entry> entries;
  for (const ops::Slot& slot : slots) {
    for (const std::string& name : slot.names_in(tensors)) {
      const Tensor& tensor = tensors.at(name);
      // An input that is updated in place is an output too.
      const std::string stem = taken.contains(name) ? name + "_out" : slot.file_stem.empty() ? name : slot.file_stem;
      const std::string file = format == FileFormat::safetensors
                                   ? fmt::format("{}.safetensors", group)
                                   : fmt::format("{}.{}", stem, format == FileFormat::npy ? "npy" : "bin");
      entries.push_back({name, file, tensor.dtype(), tensor.shape(), tensor.c0()});
    }
  }
  return entries;
}

/// Fills `tensor`, and gives one tolerance that covers every element and what storing it rounded away.
Tolerance store_expected(const ops::Expected& expected, const Tensor& tensor) {
  Tolerance tolerance{0, expected.relative};
  for (int64_t i = 0; i < tensor.count(); ++i) {
    tensor.set(i, expected.values[i]);
    if (std::isfinite(expected.tolerances[i]) && std::isfinite(tensor.get(i)))
      tolerance.absolute =
          std::max(tolerance.absolute, expected.tolerances[i] + std::abs(tensor.get(i) - expected.values[i]));
  }
  return tolerance;
}

/// New files are written apart, so that a full disk or a kill leaves the old ones as they were.
class Replacement {
 public:
  explicit Replacement(const fs::path& folder) : folder_(folder), staging_(folder / ".kernwright-partial") {
    if (fs::exists(folder / kManifestName, error_)) old_ = read_manifest(folder / kManifestName);
    if (!error_) fs::create_directories(folder, error_);
    if (!error_) fs::remove_all(staging_, error_);
    if (!error_) fs::create_directory(staging_, error_);
    check();
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() { fs::remove_all(staging_, error_); }

  const fs::path& staging() const { return staging_; }

  /// The manifest goes first and comes last, so that it never stands beside the wrong files.
  void finish(const Manifest& manifest) {
    fs::remove(folder_ / kManifestName, error_);
    for (const std::string& file : old_ ? files_of(*old_) : std::set<std::string>())
      if (!error_) fs::remove(folder_ / file, error_);
    for (const std::string& file : files_of(manifest))
      if (!error_) fs::rename(staging_ / file, folder_ / file, error_);
    if (!error_) fs::rename(staging_ / kManifestName, folder_ / kManifestName, error_);
    check();
  }

 private:
  static std::set<std::string> files_of(const Manifest& manifest) {
    std::set<std::string> files;
    for (const std::vector<Entry>* entries : {&manifest.inputs, &manifest.outputs})
      for (const Entry& entry : *entries) files.insert(entry.file);
    return files;
  }
  void check() const {
    if (error_) fail("cannot write to the folder {}: {}", folder_.string(), error_.message());
  }

  fs::path folder_, staging_;
  std::optional<Manifest> old_;
  std::error_code error_;
};

void write_tensors(const fs::path& folder, const std::vector<Entry>& entries, const NamedTensors& tensors,
                   FileFormat format) {
  if (entries.empty()) return;
  if (format == FileFormat::safetensors) return write_safetensors(folder / entries.at(0).file, tensors);
  for (const Entry& entry : entries)
    (format == FileFormat::npy ? io::write_npy : io::write_raw)(folder / entry.file, tensors.at(entry.name));
}

}  // namespace

Manifest generate(const ops::Operator& op, const Request& request, const fs::path& folder) {
  const ops::Settings settings = op.example_settings(request.settings);
  const NamedTensors inputs = op.random_inputs(settings, request.seed);
  const NamedTensors outputs = op.prepare(inputs, settings).outputs;  // blank: its kernel is never launched
  const ops::NamedExpected expected = op.reference(inputs, settings);

  Manifest manifest{op.name,
                    request.case_name,
                    request.seed,
                    settings.values(),
                    describe(op.inputs, inputs, request.format, "inputs"),
                    describe(op.outputs, outputs, request.format, "outputs", inputs)};
  for (Entry& entry : manifest.outputs)
    entry.tolerance = store_expected(expected.at(entry.name), outputs.at(entry.name));

  Replacement replacement(folder);
  write_tensors(replacement.staging(), manifest.inputs, inputs, request.format);
  write_tensors(replacement.staging(), manifest.outputs, outputs, request.format);
  write_file(replacement.staging() / kManifestName, to_text(manifest));
  replacement.finish(manifest);
  return manifest;
}

Manifest generate(const std::string& subject, const std::vector<std::string>& assignments, uint64_t seed,
                  FileFormat format, const std::filesystem::path& folder) {
  const NamedCase* named = find_case(subject);
  const ops::Operator* op = ops::find_operator(named != nullptr ? named->op : subject);
  if (op == nullptr)
    fail("`{}` is neither a case nor an operator; `kernwright golden --list` and `kernwright ops` list them", subject);
  Request request{"", {}, seed, format};
  if (named != nullptr) request.settings = named->settings;
  if (named != nullptr && assignments.empty()) request.case_name = named->name;
  request.settings.insert(request.settings.end(), assignments.begin(), assignments.end());
  return generate(*op, request, folder);
}

}  // namespace kw::golden
