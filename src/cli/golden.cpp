// `golden` and `compare`: writing golden data, and checking a result against it.
#include "cli/command.h"
#include "golden/cases.h"
#include "golden/compare.h"
#include "golden/generate.h"
#include "numeric/dtype.h"

namespace kw::cli {
namespace {

struct GoldenFlags {
  golden::Request request;
  std::optional<std::string> inputs;
  std::string out;
  std::string format = "bin";
  bool list = false;
  bool json = false;
};

void list_cases(bool as_json) {
  Json all = Json::array();
  for (const golden::NamedCase& named : golden::named_cases()) {
    all.push_back({{"name", named.name},
                   {"op", named.op},
                   {"settings", ops::find_operator(named.op)->settings(named.settings).values()}});
    if (!as_json) fmt::print("{:<30}{}\n", named.name, fmt::join(named.settings, " "));
  }
  if (as_json) print_json(all);
}

void print_manifest(const golden::Manifest& manifest, const std::filesystem::path& folder) {
  for (const std::vector<golden::Entry>* entries : {&manifest.inputs, &manifest.outputs})
    for (const golden::Entry& entry : *entries)
      fmt::print("{:<14}{:<22}{}{}{}\n", entry.name, entry.file, name_of(entry.dtype), to_string(entry.shape),
                 entry.c0 > 0 ? ", in NZ as " + to_string(entry.stored_shape()) : "");
  if (manifest.seed) fmt::print("Seed {}. ", *manifest.seed);
  fmt::print("{} describes the files.\n", (folder / golden::kManifestName).string());
}

void write_golden(const GoldenFlags& flags) {
  if (flags.list) return list_cases(flags.json);
  if (flags.request.subject.empty())
    fail("name a case or an operator; `kernwright golden --list` and `kernwright ops` list them");
  if (flags.out.empty()) fail("--out must name a folder for the files");
  progress("computing the reference");
  golden::Request request = flags.request;
  request.format = golden::file_format("file." + flags.format);
  if (flags.inputs) request.inputs = std::filesystem::path(*flags.inputs);
  const golden::Manifest manifest = golden::generate(request, flags.out);
  progress("");
  flags.json ? fmt::print("{}", to_text(manifest)) : print_manifest(manifest, flags.out);
}

struct CompareFlags : golden::Comparison {
  std::string got;
  std::string wanted;
  bool json = false;
};

void compare_files(const CompareFlags& flags) {
  progress("comparing");
  const golden::Report report = golden::compare(golden::read_pairs(flags.got, flags.wanted), flags);
  progress("");
  fmt::print("{}", flags.json ? report.json + "\n" : report.table);
  if (!report.passed) exit_with_difference();
}

}  // namespace

void add_golden(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "golden", "Write seeded inputs and the outputs that they should give", write_golden);
  CLI::Option* subject = command.add_option("CASE_OR_OP", flags.request.subject, "A named case, or an operator");
  command.add_flag("--list", flags.list, "List the named cases with their settings")->excludes(subject);
  add_set_option(command, flags.request.assignments);
  add_named_option(command, "--out DIR", flags.out, "The folder to write");
  CLI::Option* seed = command.add_option("--seed", flags.request.seed, "0 unless given")->check(CLI::NonNegativeNumber);
  add_named_option(command, "--inputs PATH", flags.inputs,
                   "Your own inputs: a safetensors file, or a folder of golden data")
      ->excludes(seed);
  command.add_option("--format", flags.format, "bin unless given")->check(CLI::IsMember({"bin", "npy", "safetensors"}));
  command.add_flag("--json", flags.json, "Print JSON");
}

void add_compare(CLI::App& app) {
  const auto [command, flags] = add_command(app, "compare", "Compare a result with golden data", compare_files);
  command
      .add_option("GOT", flags.got,
                  "A .bin, .npy or safetensors file, or a folder of files named as the golden ones are")
      ->required();
  command
      .add_option("WANT", flags.wanted, "A folder of golden data or one of its files, or any .npy or safetensors file")
      ->required();
  command.add_option("--atol", flags.atol, "Absolute tolerance, in place of the default");
  command.add_option("--rtol", flags.rtol, "Relative tolerance, in place of the default");
  command.add_option("--worst", flags.worst, "Elements to show; 10 unless given")->check(CLI::Range(0, 10'000));
  command.add_flag("--json", flags.json, "Print JSON");
}

}  // namespace kw::cli
