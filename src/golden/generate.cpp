#include "golden/generate.h"

#include <algorithm>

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

/// The manifest goes first, so that a run that is cut short never leaves one beside the wrong files.
void make_room(const fs::path& folder) {
  std::error_code error;
  if (fs::exists(folder / kManifestName, error)) {
    const Manifest old = read_manifest(folder / kManifestName);
    fs::remove(folder / kManifestName, error);
    for (const std::vector<Entry>* entries : {&old.inputs, &old.outputs})
      for (const Entry& entry : *entries)
        if (!error) fs::remove(folder / entry.file, error);
  }
  if (!error) fs::create_directories(folder, error);
  if (error) fail("cannot write to the folder {}: {}", folder.string(), error.message());
}

void write_tensors(const fs::path& folder, const std::vector<Entry>& entries, const NamedTensors& tensors,
                   FileFormat format) {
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

  make_room(folder);
  write_tensors(folder, manifest.inputs, inputs, request.format);
  write_tensors(folder, manifest.outputs, outputs, request.format);
  write_file(folder / kManifestName, to_text(manifest));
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
