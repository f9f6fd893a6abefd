#include "cli/request.h"
#include "compiler/program.h"
#include "golden/compare.h"
#include "kernwright/safetensors.h"
#include "numeric/index_range.h"
#include "ops/framework/check.h"
#include "runtime/copy.h"
#include "support/statistics.h"
#include "support/stopwatch.h"

namespace kw::cli {
namespace {

struct RunFlags : LaunchRequest {
  std::string outputs_path;
  int repeat = 1;
  bool check = false;
  bool peak = false;
};

std::vector<double> launch_repeatedly(const RunFlags& flags, const std::vector<Program>& programs,
                                      const ops::Call& call, const NamedTensors& inputs) {
  const Device& device = flags.device();
  const std::vector<const ops::Call*> steps = call.steps();
  std::vector<double> times;
  const auto launch = [&](const Stream& stream) {
    for (size_t step = 0; step < steps.size(); ++step)
      ProgramAccess::launch(programs[step], borrow(steps[step]->arguments), stream);
  };
  if (!device.is_host()) launch({});  // only a launch that is waited for can find that it needs more memory
  for (int i = 0; i < flags.repeat; ++i) {
    if ((i & (i + 1)) == 0) progress(fmt::format("launch {} of {}", i + 1, flags.repeat));
    // A tensor that is updated in place starts each launch afresh.
    for (const auto& [name, output] : call.outputs)
      if (inputs.contains(name)) copy_elements(inputs.at(name), output);
    times.push_back(device.milliseconds_of(launch));
  }
  return times;
}

Json check_outputs(const ops::Operator& op, const ops::Settings& settings, const NamedTensors& inputs,
                   const NamedTensors& outputs) {
  progress("computing the reference");
  Json checks = Json::object();
  bool passed = true;
  for (const auto& [name, expected] : op.expected(inputs, settings)) {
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
  return {{"passed", passed}, {"outputs", checks}};
}

Json run_operator(const RunFlags& flags, const ops::Operator& op) {
  const Device& device = flags.device();
  const ops::Settings settings = flags.settings(op);
  progress("making inputs");
  const NamedTensors inputs = flags.inputs(op, settings);

  const Options options = flags.options();
  const NamedTensors placed = ops::placed_on(device, inputs);

  const Stopwatch compiling;
  const ops::Call call = op.prepare(placed, settings, target_for(options));
  std::vector<Program> programs;
  for (const ops::Call* step : call.steps()) programs.push_back(step->compile(options));
  const double compile_ms = compiling.milliseconds();

  const Sample times(launch_repeatedly(flags, programs, call, placed));
  const NamedTensors outputs = ops::placed_on(device_for(Backend::cpu), call.outputs);
  ProgramReport report = ProgramAccess::report(programs.back());
  std::vector<std::string> remarks;
  for (const Program& program : programs) {
    report.scratch_bytes = std::max(report.scratch_bytes, ProgramAccess::report(program).scratch_bytes);
    std::ranges::copy(program.remarks(), std::back_inserter(remarks));
  }
  Json result{{"op", op.name},
              {"backend", device.backend.name()},
              {"isa", report.isa},
              {"emulated", report.emulated},
              {"threads", report.threads},
              {"compile_ms", compile_ms},
              {"cached", report.loaded > 0},
              {"scratch_bytes", report.scratch_bytes},
              {"repeat", flags.repeat},
              {"best_ms", times.quantile(0)},
              {"median_ms", times.median()}};
  if (!device.is_host()) result[std::string(device.kind())] = device.name();
  if (std::ranges::count(op.kernel_types, flags.op) > 0) result["kernel_type"] = flags.op;
  result["remarks"] = remarks;
  if (!op.flops.empty()) {
    const ops::Cost cost = op.cost(inputs, settings);
    const double gflops = cost.flops / times.quantile(0) / 1e6;
    result.update({{"flops", cost.flops}, {"bytes", cost.bytes}, {"gflops", gflops}});
    if (flags.peak) {
      progress("measuring the peak");
      const double peak = device.measure_peak_flops(cost.dtype, report.threads) / 1e9;
      result.update({{"peak_gflops", peak}, {"share_of_peak", gflops / peak}});
    }
  }
  if (!flags.outputs_path.empty()) write_safetensors(flags.outputs_path, outputs);
  if (flags.check) result["check"] = check_outputs(op, settings, inputs, outputs);
  return result;
}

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

void add_run(CLI::App& app) { make_run_command(*app.add_subcommand("run", "Run an operator, and time it")); }

void make_run_command(CLI::App& command, const std::optional<ops::Operator>& op) {
  const auto flags = std::make_shared<RunFlags>();
  if (!op) flags->add_operator(command);
  flags->add_launch_options(command);
  add_named_option(command, "--outputs FILE", flags->outputs_path, "Write the results to a safetensors file");
  add_backend_option(command, flags->backend, Backends::running);
  command.add_option("--repeat", flags->repeat, "Launches to time")->check(CLI::Range(1, 10'000'000));
  command.add_flag("--check", flags->check, "Compare with the operator's reference");
  command.add_flag("--peak", flags->peak, "Measure the processor's peak, and give the share of it");
  command.callback([flags, op] {
    const Json result = run_operator(*flags, op ? *op : resolve_operator(flags->op));
    progress("");
    flags->json ? print_json(result) : print_table(result, flags->device());
    if (flags->check && result["check"]["passed"] == false) exit_with_difference();
  });
}

}  // namespace kw::cli
