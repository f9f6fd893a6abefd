#include "cli/commands.h"
#include "cli/number_between.h"
#include "cli/print_json.h"
#include "cli/progress.h"
#include "cli/request.h"
#include "cli/roofline.h"
#include "ops/framework/timing.h"

namespace kw::cli {
namespace {

struct BenchFlags : LaunchRequest {
  std::vector<std::string> ops;
  double seconds = 0.5;
};

void bench(const BenchFlags& flags) {
  std::vector<std::pair<ops::Operator, ops::Settings>> cases;
  for (const std::string& name : flags.ops) {
    const ops::Operator op = resolve_operator(name);
    cases.emplace_back(op, flags.settings(op));
  }
  if (flags.ops.empty())
    for (const ops::Operator& op : ops::registry()) cases.emplace_back(op, flags.settings(op));
  const Device& device = flags.device();
  const int threads = device.threads(flags.threads);
  io::Json machine{{device.kind(), device.name()}, {"isa", device.target(flags.isa).name}};
  if (device.is_host()) machine["threads"] = threads;
  Roofline roofline(device, threads);
  const Tensor pool = device.allocate(i8, {device.bytes_beyond_caches()});
  io::Json all = io::Json::array();
  if (!flags.json)
    fmt::print("{}\n{:<30}{:>12}{:>12}{:>10}{:>8}{:>10}  bound by\n",
               device.name() + (device.is_host() ? fmt::format(", {} threads", threads) : ""), "operator", "median us",
               "best us", "GFLOP/s", "GB/s", "roofline");
  for (const auto& [op, settings] : cases) {
    progress(op.name);
    const NamedTensors inputs = flags.inputs(op, settings);
    ops::Launches launches(op, inputs, settings, flags.options(), pool);
    const auto [times, is_disturbed] = launches.repeat_until_stable(1000 * flags.seconds, 1000 * flags.seconds);
    const io::Json rates = roofline.rates(op, inputs, settings, times.median());
    io::Json& entry = all.emplace_back(io::Json{{"op", op.name}});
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

}  // namespace

void add_bench(CLI::App& app) {
  const auto flags = std::make_shared<BenchFlags>();
  CLI::App& command =
      *app.add_subcommand("bench", "Time operators against the processor's roofline, with inputs from main memory");
  CLI::Option* named =
      command.add_option("OP", flags->ops, "Operators, Ascend kernel types or files of IR text; all unless given");
  flags->add_launch_options(command);
  add_backend_option(command, flags->backend, Backends::timed);
  command.get_option("--set")->needs(named);
  command.get_option("--inputs")->needs(named);
  command.add_option("--seconds", flags->seconds, "The most for each, unless its times settle sooner")
      ->check(number_between(1e-3, 1e6))
      ->capture_default_str();
  command.callback([flags] { bench(*flags); });
}

}  // namespace kw::cli
