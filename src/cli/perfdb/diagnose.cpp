#include "cli/perfdb/grid_request.h"
#include "perfdb/report/diagnosis.h"

namespace kw::cli {
namespace {

using namespace perfdb;

struct DiagnoseFlags {
  std::vector<std::string> profiles;
  std::string database;
  PredictorOptions options;
  size_t top = 20;
  bool json = false;
};

struct Totals {
  explicit Totals(const std::vector<Diagnosis>& kernels) {
    for (const Diagnosis& it : kernels) {
      us += it.launches * it.mean_us;
      judged_us += it.expected.source == Source::missing ? 0 : it.launches * it.mean_us;
      saving_us += it.saving_us();
    }
  }

  double us = 0, judged_us = 0, saving_us = 0;
};

Json diagnosis_json(const Diagnosis& it) {
  return {{"kernel", it.kernel},
          {"shapes", it.shapes},
          {"launches", std::llround(it.launches)},
          {"mean_us", it.mean_us},
          {"expected_us", it.expected.latency_us},
          {"low_us", it.expected.low_us},
          {"high_us", it.expected.high_us},
          {"source", name_of(it.expected.source)},
          {"reason", it.expected.reason},
          {"roofline_us", it.roofline_us ? Json(*it.roofline_us) : Json()},
          {"saving_us", it.saving_us()}};
}

void print_diagnosis(const ProfileDiagnosis& all, size_t top) {
  const Totals totals(all.kernels);
  const auto slow =
      static_cast<size_t>(std::ranges::count_if(all.kernels, [](const Diagnosis& it) { return it.saving_us() > 0; }));
  fmt::print(
      "The kernels take {:.2f} ms, of which {:.0f}% could be judged. {} of {} are slower than expected, by {:.2f} ms "
      "({:.1f}%) in all.\n",
      totals.us / 1000, 100 * totals.judged_us / totals.us, slow, all.kernels.size(), totals.saving_us / 1000,
      100 * totals.saving_us / totals.us);
  if (slow > 0)
    fmt::print("\n{:>10}{:>7}{:>9}{:>11}{:>11}{:>8}{:>11}  {:<14}{:<28}{}\n", "saves ms", "share", "launches",
               "takes us", "expected", "ratio", "roofline", "source", "kernel type", "shapes");
  for (const Diagnosis& it : std::span(all.kernels).first(std::min(slow, top)))
    fmt::print("{:>10.3f}{:>6.1f}%{:>9}{:>11.1f}{:>11.1f}{:>8.2f}{:>11}  {:<14}{:<27.60} {:.60}\n",
               it.saving_us() / 1000, 100 * it.saving_us() / totals.us, it.launches, it.mean_us, it.expected.latency_us,
               it.mean_us / it.expected.latency_us, it.roofline_us ? fmt::format("{:.1f}", *it.roofline_us) : "-",
               name_of(it.expected.source), it.kernel, it.shapes);
  for (const auto& [reason, count] : all.left_out) fmt::print("left out {}: {}\n", count, reason);
}

void run_diagnosis(const DiagnoseFlags& flags) {
  const PredictorOptions& options = flags.options;
  std::optional<TablePredictor> predictor;
  if (!flags.database.empty()) predictor.emplace(flags.database, options);
  if (!predictor && options.chip.empty()) fail("give --db, or --chip for the roofline alone");
  const ProfileDiagnosis all = diagnose(flags.profiles, predictor ? &*predictor : nullptr,
                                        predictor ? predictor->peaks() : named_peaks(options.chip));
  if (all.kernels.empty())
    fail("no launch in {} has shapes; record the profile with them", fmt::join(flags.profiles, ", "));
  if (!flags.json) return print_diagnosis(all, flags.top);
  const Totals totals(all.kernels);
  print_json({{"total_us", totals.us},
              {"judged_us", totals.judged_us},
              {"saving_us", totals.saving_us},
              {"kernels", mapped(all.kernels, diagnosis_json)},
              {"left_out", all.left_out}});
}

}  // namespace

void add_diagnose(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "diagnose", "Say which kernels of a profile are slower than they should be", run_diagnosis);
  command.add_option("PROFILE", flags.profiles, "A kernel_details.csv, a trace of PyTorch's, or a folder of them")
      ->required();
  CLI::Option* database = add_named_option(command, "--db FILE", flags.database, "The database");
  add_database_options(command, flags.options);
  for (const char* name : {"--device", "--software-version"}) command.get_option(name)->needs(database);
  command.add_option("--top", flags.top, "Kernels to list")
      ->check(CLI::Range(1, 1 << 20).description(""))
      ->capture_default_str();
  command.add_flag("--json", flags.json, "Print JSON, with every kernel");
}

}  // namespace kw::cli
