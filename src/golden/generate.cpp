#include "golden/generate.h"

#include <cmath>
#include <set>

#include "golden/cases.h"
#include "golden/inputs.h"
#include "golden/tensor_files.h"
#include "io/file_tensor.h"
#include "kernwright/safetensors.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::golden {
namespace {

namespace fs = std::filesystem;

std::vector<Entry> describe(const std::vector<ops::Declaration>& slots, const NamedTensors& tensors, FileFormat format,
                            const char* group, const NamedTensors& taken = {}) {
  std::vector<Entry> entries;
  for (const ops::Declaration& slot : slots) {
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

/// A reference computes with doubles.
void require_exact_integers(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors)
    for (int64_t i = 0; is_integer(tensor.dtype()) && bits_of(tensor.dtype()) > 53 && i < tensor.count(); ++i)
      if (std::abs(tensor.get(i)) >= 0x1p53)
        fail("element {} of `{}` is about {:.3g}, but golden data has {} values only below 2^53", i, name,
             tensor.get(i), name_of(tensor.dtype()));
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
  /// `source` is a file of the user's, which must stay.
  void finish(const Manifest& manifest, const fs::path& source) {
    for (const Manifest& each : {manifest, old_.value_or(Manifest())})
      for (const std::string& file : files_of(each))
        if (std::error_code absent; fs::equivalent(source, folder_ / file, absent))
          fail("{} would be replaced; write to another folder", source.string());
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
      for (const Entry& entry : *entries) files.insert({entry.file, entry.bounds.value_or("")});
    files.erase("");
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

/// Only what bears on inputs that were not generated.
std::map<std::string, std::string> settings_of_given(const ops::Operator& op, const ops::Settings& settings) {
  std::map<std::string, std::string> values = settings.values();
  for (const ops::Setting& size : op.sizes)
    if (!settings.given(size.name)) values.erase(size.name);
  return values;
}

}  // namespace

Manifest generate(const Request& request, const fs::path& folder) {
  const NamedCase* named = find_case(request.subject);
  const ops::Operator* op = ops::find_operator(named != nullptr ? named->op : request.subject);
  if (op == nullptr)
    fail("`{}` is neither a case nor an operator; `kernwright golden --list` and `kernwright ops` list them",
         request.subject);
  const bool generates = std::holds_alternative<std::monostate>(request.inputs);
  if (named != nullptr && !generates)
    fail("the case {} has inputs of its own; name the operator, {}", named->name, op->name);
  const fs::path source = std::holds_alternative<fs::path>(request.inputs) ? std::get<fs::path>(request.inputs) : "";
  std::vector<std::string> assignments = request.assignments;
  if (named != nullptr) assignments.insert(assignments.begin(), named->settings.begin(), named->settings.end());

  const ops::Settings settings = generates ? op->example_settings(assignments) : settings_for(*op, source, assignments);
  NamedTensors inputs;
  if (generates) {
    // The named cases keep the distributions of PyPTO's script.
    inputs = named != nullptr ? op->random_inputs(settings, request.seed) : op->hard_inputs(settings, request.seed);
  } else {
    const auto* given = std::get_if<NamedTensors>(&request.inputs);
    inputs = given != nullptr ? checked_inputs(*op, settings, *given) : read_inputs(*op, settings, source);
    require_exact_integers(inputs);
  }
  const ops::Call call = op->prepare(inputs, settings);
  // The kernel refuses indices and lengths that make no sense, which the reference takes on trust.
  if (!generates) call.run({});
  const NamedTensors& outputs = call.outputs;
  const ops::NamedExpected expected = op->expected(inputs, settings);

  Manifest manifest{op->name,
                    named != nullptr && request.assignments.empty() ? named->name : "",
                    generates ? std::optional(request.seed) : std::nullopt,
                    generates ? settings.values() : settings_of_given(*op, settings),
                    describe(op->inputs, inputs, request.format, "inputs"),
                    describe(op->outputs, outputs, request.format, "outputs", inputs)};
  NamedTensors bounds;
  for (Entry& entry : manifest.outputs) store_expected(expected.at(entry.name), outputs.at(entry.name), entry, bounds);
  if (!generates) require_exact_integers(outputs);

  Replacement replacement(folder);
  write_tensors(replacement.staging(), manifest.inputs, inputs, request.format);
  write_tensors(replacement.staging(), manifest.outputs, outputs, request.format);
  if (!bounds.empty()) write_safetensors(replacement.staging() / kBoundsName, bounds);
  write_file(replacement.staging() / kManifestName, to_text(manifest));
  replacement.finish(manifest, source);
  return manifest;
}

}  // namespace kw::golden
