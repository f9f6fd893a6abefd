#include "cli/commands.h"
#include "cli/progress.h"
#include "golden/report.h"

namespace kw::cli {
namespace {

struct CompareFlags : golden::Comparison {
  std::string got;
  std::string wanted;
  bool json = false;
};

bool compare_files(const CompareFlags& flags) {
  progress("comparing");
  const golden::Report report = golden::compare(golden::read_pairs(flags.got, flags.wanted), flags);
  progress("");
  fmt::print("{}", flags.json ? report.json + "\n" : report.table);
  return report.passed;
}

}  // namespace

void add_compare(CLI::App& app, int& status) {
  const auto flags = std::make_shared<CompareFlags>();
  CLI::App& command = *app.add_subcommand("compare", "Compare a result with golden data");
  command
      .add_option("GOT", flags->got,
                  "A .bin, .npy or safetensors file, or a folder of files named as the golden ones are")
      ->required();
  command
      .add_option("WANT", flags->wanted, "A folder of golden data or one of its files, or any .npy or safetensors file")
      ->required();
  command.add_option("--atol", flags->atol, "Absolute tolerance, in place of the default");
  command.add_option("--rtol", flags->rtol, "Relative tolerance, in place of the default");
  command.add_option("--worst", flags->worst, "Elements to show; 10 unless given")->check(CLI::Range(0, 10'000));
  command.add_flag("--json", flags->json, "Print JSON");
  command.callback([flags, &status] { status = compare_files(*flags) ? 0 : kDifference; });
}

}  // namespace kw::cli
