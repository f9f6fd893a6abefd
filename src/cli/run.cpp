#include <algorithm>

#include "cli/commands.h"
#include "cli/print_json.h"
#include "cli/progress.h"
#include "cli/request.h"
#include "compiler/program.h"
#include "golden/report.h"
#include "kernwright/safetensors.h"
#include "numeric/index_range.h"
#include "ops/framework/check.h"
#include "runtime/copy.h"
#include "support/stopwatch.h"

namespace kw::cli {
namespace {

using io::Json;

struct RunFlags : LaunchRequest {
  std::string outputs_path;
  int repeat = 1;
  bool check = false;
  bool peak = false;
};

class Run {
 public:
  Run(const RunFlags& flags, ops::Operator op) : flags_(flags), op_(std::move(op)), settings_(flags.settings(op_)) {}

  Json execute() {
    progress("making inputs");
    const NamedTensors inputs = flags_.inputs(op_, settings_);

    const Options options = flags_.options();
    const NamedTensors placed = ops::placed_on(device_, inputs);

    const Stopwatch compiling;
    const ops::Call call = op_.prepare(placed, settings_, target_for(options));
    std::vector<Program> programs;
    for (const ops::Call* step : call.steps()) programs.push_back(step->compile(options));
    const double compile_ms = compiling.milliseconds();

    std::vector<double> times = launch_repeatedly(programs, call, placed);
    const NamedTensors outputs = ops::placed_on(device_for(Backend::cpu), call.outputs);
    std::ranges::sort(times);
    ProgramReport report = ProgramAccess::report(programs.back());
    std::vector<std::string> remarks;
    for (const Program& program : programs) {
      report.scratch_bytes = std::max(report.scratch_bytes, ProgramAccess::report(program).scratch_bytes);
      std::ranges::copy(program.remarks(), std::back_inserter(remarks));
    }
    result_ = {{"op", op_.name},
               {"backend", device_.backend.name()},
               {"isa", report.isa},
               {"emulated", report.emulated},
               {"threads", report.threads},
               {"compile_ms", compile_ms},
               {"cached", report.loaded > 0},
               {"scratch_bytes", report.scratch_bytes},
               {"repeat", flags_.repeat},
               {"best_ms", times.front()},
               {"median_ms", (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2}};
    if (!device_.is_host()) result_[std::string(device_.kind())] = device_.name();
    if (std::ranges::count(op_.kernel_types, flags_.op) > 0) result_["kernel_type"] = flags_.op;
    result_["remarks"] = remarks;
    if (!op_.flops.empty()) add_rates(op_.cost(inputs, settings_), times.front(), report);
    if (!flags_.outputs_path.empty()) write_safetensors(flags_.outputs_path, outputs);
    if (flags_.check) add_check(inputs, outputs);
    return result_;
  }

 private:
  std::vector<double> launch_repeatedly(const std::vector<Program>& programs, const ops::Call& call,
                                        const NamedTensors& inputs) const {
    const std::vector<const ops::Call*> steps = call.steps();
    std::vector<double> times;
    const auto launch = [&](const Stream& stream) {
      for (size_t step = 0; step < steps.size(); ++step)
        ProgramAccess::launch(programs[step], ops::borrow(steps[step]->arguments), stream);
    };
    if (!device_.is_host()) launch({});  // only a launch that is waited for can find that it needs more memory
    for (int i = 0; i < flags_.repeat; ++i) {
      if ((i & (i + 1)) == 0) progress(fmt::format("launch {} of {}", i + 1, flags_.repeat));
      // A tensor that is updated in place starts each launch afresh.
      for (const auto& [name, output] : call.outputs)
        if (inputs.contains(name)) copy_elements(inputs.at(name), output);
      times.push_back(device_.milliseconds_of(launch));
    }
    return times;
  }

  void add_rates(const ops::Cost& cost, double milliseconds, const ProgramReport& report) {
    const double gflops = cost.flops / milliseconds / 1e6;
    result_.update({{"flops", cost.flops}, {"bytes", cost.bytes}, {"gflops", gflops}});
    if (!flags_.peak) return;
    progress("measuring the peak");
    const double peak = device_.measure_peak_flops(cost.dtype, report.threads) / 1e9;
    result_.update({{"peak_gflops", peak}, {"share_of_peak", gflops / peak}});
  }

  void add_check(const NamedTensors& inputs, const NamedTensors& outputs) {
    progress("computing the reference");
    Json checks = Json::object();
    bool passed = true;
    for (const auto& [name, expected] : op_.expected(inputs, settings_)) {
      const Tensor& got = outputs.at(name);
      const ops::Agreement agreement = ops::compare(got, expected);
      checks[name] = {{"passed", agreement.passed()},
                      {"elements", got.count()},
                      {"mismatches", agreement.mismatches},
                      {"max_error", agreement.max_error},
                      {"share_of_tolerance", agreement.worst_share}};
      if (agreement.statistics) checks[name]["statistics"] = golden::statistics_json(*agreement.statistics);
      if (agreement.passed()) continue;
      passed = false;
      progress("");
      const int64_t worst = agreement.worst;
      if (agreement.mismatches > 0)
        fmt::print(stderr, "kernwright: `{}`{} is {}, but should be {}, or from {:.9g} to {:.9g}\n", name,
                   to_string(index_at(got.shape(), worst)), got.get(worst), expected.values[worst], expected.low[worst],
                   expected.high[worst]);
      if (agreement.statistics) fmt::print(stderr, "kernwright: `{}` has {}\n", name, agreement.statistics->text());
    }
    result_["check"] = {{"passed", passed}, {"outputs", checks}};
  }

  const RunFlags& flags_;
  const Device& device_ = flags_.device();
  ops::Operator op_;
  ops::Settings settings_;
  Json result_;
};

void print_table(const Json& result, const Device& device) {
  const auto number = [&](const char* key) { return result[key].get<double>(); };
  fmt::print("operator  {}\n", result.value("kernel_type", result["op"].get<std::string>()));
  if (device.is_host())
    fmt::print("runs on   {}{}, {} thread{}\n", result["isa"].get<std::string>(),
               result["emulated"] == true ? " (emulated)" : "", number("threads"), result["threads"] == 1 ? "" : "s");
  else
    fmt::print("runs on   {}, {}\n", device.name(), result["isa"].get<std::string>());
  fmt::print("compile   {:.1f} ms{}\n", number("compile_ms"), result["cached"] == true ? " (from the cache)" : "");
  fmt::print("time      {:.3f} ms best, {:.3f} ms median of {}\n", number("best_ms"), number("median_ms"),
             number("repeat"));
  if (result.contains("gflops")) fmt::print("rate      {:.1f} GFLOP/s\n", number("gflops"));
  if (result.contains("peak_gflops"))
    fmt::print("peak      {:.0f}% of {:.1f} GFLOP/s\n", 100 * number("share_of_peak"), number("peak_gflops"));
  for (const Json& remark : result["remarks"]) fmt::print("remark    {}\n", remark.get<std::string>());
  if (!result.contains("check")) return;
  for (const auto& [name, check] : result["check"]["outputs"].items())
    fmt::print("check     {}: {}; {} of {} elements out of tolerance; largest error {:.3g}\n", name,
               check["passed"] == true ? "passed" : "FAILED", check["mismatches"].get<int64_t>(),
               check["elements"].get<int64_t>(), check["max_error"].get<double>());
}

}  // namespace

void add_run(CLI::App& app, int& status) {
  make_run_command(*app.add_subcommand("run", "Run an operator, and time it"), status);
}

void make_run_command(CLI::App& command, int& status, const std::optional<ops::Operator>& op) {
  const auto flags = std::make_shared<RunFlags>();
  if (!op) flags->add_operator(command);
  flags->add_launch_options(command);
  command.add_option("--outputs", flags->outputs_path, "Write the results to a safetensors file")->type_name("FILE");
  add_backend_option(command, flags->backend, Backends::running);
  command.add_option("--repeat", flags->repeat, "Launches to time")->check(CLI::Range(1, 10'000'000));
  command.add_flag("--check", flags->check, "Compare with the operator's reference");
  command.add_flag("--peak", flags->peak, "Measure the processor's peak, and give the share of it");
  command.callback([flags, op, &status] {
    const Json result = Run(*flags, op ? *op : resolve_operator(flags->op)).execute();
    progress("");
    flags->json ? print_json(result) : print_table(result, flags->device());
    if (flags->check && result["check"]["passed"] == false) status = kDifference;
  });
}

}  // namespace kw::cli
