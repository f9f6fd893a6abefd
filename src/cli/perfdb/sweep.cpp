#include "perfdb/sweep/sweep.h"

#include <thread>

#include "cli/perfdb/grid_request.h"
#include "cli/request.h"
#include "compiler/environment.h"
#include "perfdb/import/measurement_files.h"
#include "runtime/cpu/launch.h"

namespace kw::cli {
namespace {

using namespace perfdb;

struct SweepFlags : GridRequest {
  std::string database;
  SweepOptions options{.dataset = {"", "kernwright" KERNWRIGHT_VERSION}, .limits = {}, .threads = 0};
  std::string backend;
  bool json = false;
  JoinRanks join = nullptr;
};

std::unique_ptr<Ranks> join_ranks(JoinRanks join) {
  const int launched = launched_ranks();
  if (launched <= 1) return std::make_unique<Ranks>();
  if (join == nullptr)
    fail("{} ranks were started, but this build has no MPI; install Open MPI's headers and build it with CMake",
         launched);
  std::unique_ptr<Ranks> ranks = join();
  if (ranks->size != launched)
    fail("{} ranks were started, but MPI sees {}; try srun --mpi=pmix", launched, ranks->size);
  return ranks;
}

/// `left_out` counts those that cannot be rows of a sweep, by the reason.
RowSource rows_of_folder(const std::string& folder, std::map<std::string, int64_t>& left_out) {
  std::vector<std::pair<std::string, Row>> rows;
  const MeasurementFiles found({folder});
  for (const std::filesystem::path& file : found.files()) {
    const FileSummary summary = found.read(file, [&](const std::string& kernel, const Row& row, const std::string&) {
      if (row.has(column::kMessageBytes))
        ++left_out["collectives, which a sweep does not run"];
      else
        rows.emplace_back(kernel, row.unmeasured());
    });
    for (const auto& [reason, count] : summary.left_out) left_out[reason] += count;
  }
  return rows_of_list(rows);
}

void print_summary(const SweepCounts& counts, const std::map<std::string, int64_t>& left_out,
                   const SweepOptions& options, bool as_json) {
  int64_t skipped = 0;
  for (const auto& [reason, count] : counts.skipped) skipped += count;
  if (as_json)
    return print_json({{"device", options.dataset.device},
                       {"software_version", options.dataset.version},
                       {"threads", options.threads},
                       {"measured", counts.measured},
                       {"altered", counts.altered},
                       {"measured_before", counts.measured_before},
                       {"skipped", skipped},
                       {"reasons", counts.skipped},
                       {"left_out", left_out},
                       {"partly_listed_kernel_types", counts.partly_listed},
                       {"kernel_types", counts.kernel_types},
                       {"unmeasured_kernel_types", counts.unmeasured_types},
                       {"seconds", counts.seconds}});
  fmt::print("device        {}, {} threads\n", options.dataset.label(), options.threads);
  fmt::print("measured      {} rows in {:.0f} s; {} were shrunk or altered, as their notes say\n", counts.measured,
             counts.seconds, counts.altered);
  if (counts.measured_before > 0) fmt::print("stored before {} rows\n", counts.measured_before);
  fmt::print("kernel types  {} of {} have times{}{}\n", counts.kernel_types - std::ssize(counts.unmeasured_types),
             counts.kernel_types, counts.unmeasured_types.empty() ? "" : "; not ",
             fmt::join(counts.unmeasured_types, ", "));
  for (const auto& [reason, count] : counts.skipped) fmt::print("skipped       {}: {}\n", count, reason);
  for (const auto& [reason, count] : left_out) fmt::print("left out      {}: {}\n", count, reason);
  if (counts.partly_listed > 0)
    fmt::print("not listed    the other rows of {} kernel types, for want of time\n", counts.partly_listed);
}

void run_sweep(const SweepFlags& flags) {
  const std::unique_ptr<Ranks> ranks = join_ranks(flags.join);
  if (ranks->rank > 0) return serve_as_worker(*ranks);
  SweepOptions options = flags.options;
  options.limits = flags.limits;
  options.backend = backend_for(flags.backend);
  const Device& device = device_for(options.backend);
  if (!device.is_host()) {
    if (ranks->size > 1) fail("a sweep on {} takes one rank, but {} were started", device.name(), ranks->size);
    options.threads = 1;
  }
  if (options.dataset.device.empty()) options.dataset.device = device.name();
  if (options.threads == 0)
    options.threads = std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / ranks->on_this_machine, 1,
                                 threads_to_use(0));
  std::map<std::string, int64_t> left_out;
  const RowSource source =
      flags.filtered(flags.folder.empty() ? flags.source(true) : rows_of_folder(flags.folder, left_out));
  Store store = Store::open_or_create(flags.database);
  progress("choosing rows");
  double next_line = 0;
  options.on_job = [&](const SweepCounts& so_far, const Job& job) {
    const std::string line = fmt::format("{:.0f} s: {} measured, {} left; {} {:.36}", so_far.seconds, so_far.measured,
                                         so_far.waiting, job.kernel, spell_row(job.row));
    progress(line);
    // A batch job's log gets a line now and then.
    constexpr double kSecondsBetweenLines = 30;
    if (isatty(STDERR_FILENO) != 0 || so_far.seconds < next_line + kSecondsBetweenLines) return;
    fmt::print(stderr, "{}\n", line);
    next_line = so_far.seconds;
  };
  options.on_waiting = [&] {
    fmt::print(stderr, "kernwright: another process holds {}; waiting to store the last rows\n", flags.database);
  };
  const SweepCounts counts = sweep(source, store, options, *ranks);
  progress("");
  print_summary(counts, left_out, options, flags.json);
  dismiss_workers(*ranks);
}

}  // namespace

void add_sweep(CLI::App& app, JoinRanks join) {
  const auto [command, flags] =
      add_command(app, "sweep", "Measure a grid's rows on this machine, and store the times", run_sweep);
  flags.join = join;
  SweepOptions& options = flags.options;
  add_named_option(command, "--db FILE", flags.database, "Made if need be. Rows that it has are not measured again")
      ->required();
  flags.add_options(command, "In place of a config: the rows of these tables or profiles");
  command.get_option("--database-path")->excludes("CONFIG", "--model", "--pattern");
  const CLI::Validator seconds = number_between(1e-6, 1e9);
  add_named_option(command, "--budget SECONDS", options.budget_seconds, "Stop after this long")->check(seconds);
  add_named_option(command, "--max-launch SECONDS", options.longest_launch_seconds,
                   "Skip a row whose launch would take longer")
      ->check(seconds)
      ->capture_default_str();
  command.add_option("--threads", options.threads, "This rank's share of the cores unless given")
      ->check(CLI::Range(1, kMaxThreads));
  add_backend_option(command, flags.backend, Backends::timed);
  command.add_option("--device", options.dataset.device, "The processor's name unless given");
  command.add_option("--software-version", options.dataset.version)->capture_default_str();
  command.add_flag("--json", flags.json, "Print JSON");
}

}  // namespace kw::cli
