#include "cli/commands.h"
#include "cli/print_json.h"
#include "cli/progress.h"
#include "golden/cases.h"
#include "golden/generate.h"
#include "numeric/dtype.h"
#include "support/fail.h"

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
  io::Json all = io::Json::array();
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

}  // namespace

void add_golden(CLI::App& app) {
  const auto flags = std::make_shared<GoldenFlags>();
  CLI::App& command = *app.add_subcommand("golden", "Write seeded inputs and the outputs that they should give");
  CLI::Option* subject = command.add_option("CASE_OR_OP", flags->request.subject, "A named case, or an operator");
  command.add_flag("--list", flags->list, "List the named cases with their settings")->excludes(subject);
  command.add_option("--set", flags->request.assignments, "An attribute or a size; `kernwright ops OP` lists them")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--out", flags->out, "The folder to write")->type_name("DIR");
  CLI::Option* seed =
      command.add_option("--seed", flags->request.seed, "0 unless given")->check(CLI::NonNegativeNumber);
  command.add_option("--inputs", flags->inputs, "Your own inputs: a safetensors file, or a folder of golden data")
      ->type_name("PATH")
      ->excludes(seed);
  command.add_option("--format", flags->format, "bin unless given")
      ->check(CLI::IsMember({"bin", "npy", "safetensors"}));
  command.add_flag("--json", flags->json, "Print JSON");
  command.callback([flags] { flags->list ? list_cases(flags->json) : write_golden(*flags); });
}

}  // namespace kw::cli
