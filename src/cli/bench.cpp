// `bench` and `tune`: timing operators, and finding faster code for them.
#include "cli/request.h"
#include "ops/framework/timing.h"

namespace kw::cli {
namespace {

struct BenchFlags : LaunchRequest {
  std::vector<std::string> ops;
  double seconds = 0.5;
};

void bench(const BenchFlags& flags) {
  const auto cases = mapped(flags.ops.empty() ? ops::registry() : mapped(flags.ops, resolve_operator),
                            [&](const ops::Operator& op) { return std::pair(op, flags.settings(op)); });
  const Device& device = flags.device();
  const int threads = device.threads(flags.threads);
  Json machine{{device.kind(), device.name()}, {"isa", device.target(flags.isa).name}};
  if (device.is_host()) machine["threads"] = threads;
  Roofline roofline(device, threads);
  const Tensor pool = device.allocate(i8, {device.bytes_beyond_caches()});
  Json all = Json::array();
  if (!flags.json)
    fmt::print("{}\n{:<30}{:>12}{:>12}{:>10}{:>8}{:>10}  bound by\n",
               device.name() + (device.is_host() ? fmt::format(", {} threads", threads) : ""), "operator", "median us",
               "best us", "GFLOP/s", "GB/s", "roofline");
  for (const auto& [op, settings] : cases) {
    progress(op.name);
    const NamedTensors inputs = flags.inputs(op, settings);
    ops::Launches launches(op, inputs, settings, flags.options(), pool);
    const auto [times, is_disturbed] = launches.repeat_until_stable(1000 * flags.seconds, 1000 * flags.seconds);
    const Json rates = roofline.rates(op, inputs, settings, times.median());
    Json& entry = all.emplace_back(Json{{"op", op.name}});
    entry.update(machine);
    entry.update({{"median_us", times.median()}, {"best_us", times.quantile(0)}, {"samples", times.size()}});
    entry["disturbed"] = is_disturbed;
    entry.update(rates);
    progress("");
    if (!flags.json)
      fmt::print("{:<30}{:>12.1f}{:>12.1f}{:>10.1f}{:>8.1f}{:>9.0f}%  {}{}\n", op.name, times.median(),
                 times.quantile(0), rates["gflops"].get<double>(), rates["gbytes_per_second"].get<double>(),
                 100 * rates["share_of_roofline"].get<double>(), rates["bound"].get<std::string>(),
                 is_disturbed ? " (the machine was too busy to time it)" : "");
  }
  if (flags.json) print_json(all);
}

void tune(const LaunchRequest& flags) {
  const ops::Operator op = resolve_operator(flags.op);
  const ops::Settings settings = flags.settings(op);
  const ops::Call call =
      op.prepare(ops::placed_on(flags.device(), flags.inputs(op, settings)), settings, target_for(flags.options()));
  Json all = Json::array();
  for (const ops::Call* step : call.steps()) {
    progress(fmt::format("tuning launch {} of {}", all.size() + 1, call.steps().size()));
    const Program program = step->compile(flags.options());
    const auto [usual_us, tuned_us, choices, considered, measured, rejected] = program.tune(borrow(step->arguments));
    ops::launch(program, step->arguments);  // for the next to read
    all.push_back({{"usual_us", usual_us},
                   {"tuned_us", tuned_us},
                   {"choices", choices},
                   {"considered", considered},
                   {"measured", measured},
                   {"rejected", rejected}});
    progress("");
    if (!flags.json)
      fmt::print("{}: {:.1f} us, and {:.1f} us with {}. Of {} variants, {} were measured and {} rejected.\n", op.name,
                 usual_us, tuned_us, choices.empty() ? "nothing changed" : choices, considered, measured, rejected);
  }
  if (flags.json) print_json(all);
}

}  // namespace

void add_bench(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "bench", "Time operators against the processor's roofline, with inputs from main memory", bench);
  CLI::Option* named =
      command.add_option("OP", flags.ops, "Operators, Ascend kernel types or files of IR text; all unless given");
  flags.add_launch_options(command);
  add_backend_option(command, flags.backend, Backends::timed);
  command.get_option("--set")->needs(named);
  command.get_option("--inputs")->needs(named);
  command.add_option("--seconds", flags.seconds, "The most for each, unless its times settle sooner")
      ->check(number_between(1e-3, 1e6))
      ->capture_default_str();
}

void add_tune(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "tune", "Find the fastest code for an operator at some sizes, and keep it for --tuned", tune);
  flags.add_operator(command);
  flags.add_launch_options(command);
  add_backend_option(command, flags.backend, Backends::timed);
  command.remove_option(command.get_option("--tuned"));
}

}  // namespace kw::cli
