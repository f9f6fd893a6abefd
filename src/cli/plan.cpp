// `plan` and `targets`: Ascend's tiling plans, and the chips that they are for.
#include "cli/command.h"
#include "cli/plan_request.h"
#include "target/products.h"
#include "tiling/targets.h"

namespace kw::cli {
namespace {

constexpr int64_t kMaxRecordBytes = 1 << 20;

struct PlanFlags : PlanRequest {
  std::string rule = "cann";
  std::string record;
  std::string emit;
  std::string out;
  bool execute = false;
  bool json = false;
};

Plan plan_of(const PlanFlags& flags) {
  Plan plan = make_plan(flags, flags.rule == "best" || !flags.record.empty() ? Rule::best : Rule::cann);
  if (flags.record.empty()) return plan;
  if (size_of_file(flags.record) > kMaxRecordBytes) fail("{}: it is too large to be a tiling record", flags.record);
  const std::string record = read_file(flags.record);
  return reading(flags.record, [&] { return plan.with_record(record); });
}

std::string plan_as_json(const Plan& plan, const std::vector<std::string>& problems, bool executed) {
  Json json = io::parse_json(plan.json(), "the plan");
  const PlanSummary summary = plan.summary();
  json["summary"] = {{"cores_used", summary.cores_used},
                     {"busiest", summary.busiest},
                     {"balance", summary.balance},
                     {"most_loads", summary.most_loads},
                     {"buffer_fill", summary.buffer_fill},
                     {"executed", executed},
                     {"problems", problems}};
  return io::dump(json, 2) + "\n";
}

std::string as_table(const Plan& plan, const std::vector<std::string>& problems, bool executed) {
  std::string table;
  const Json fields = io::parse_json(plan.json(), "the plan");
  for (const auto& [name, value] : fields.items()) table += fmt::format("{:<28}{}\n", name, io::dump(value));
  const PlanSummary summary = plan.summary();
  table += fmt::format(
      "\ncores used    {}\nbusiest core  {} {}, in at most {} loads\nbalance       {:.0f}%\nbuffer fill   {:.0f}%\n",
      summary.cores_used, summary.busiest, fields.contains("inputNum") ? "elements" : "blocks", summary.most_loads,
      100 * summary.balance, 100 * summary.buffer_fill);
  for (const std::string& problem : problems) table += fmt::format("PROBLEM       {}\n", problem);
  if (problems.empty())
    table += fmt::format("check         no gap, overlap or overflow{}\n",
                         executed ? "; executed, and it gives the operator's result" : "");
  return table;
}

void show_plan(const PlanFlags& flags) {
  if (flags.emit == "bin" && flags.out.empty() && isatty(STDOUT_FILENO) != 0)
    fail("a packed record is not text; give --out FILE");
  const Plan plan = plan_of(flags);
  std::vector<std::string> problems = plan.problems();
  const bool executes = flags.execute && problems.empty();
  if (executes) {
    progress("executing the plan");
    problems = plan.execute();
    progress("");
  }
  const std::string text = flags.emit == "bin"      ? plan.packed()
                           : flags.emit == "header" ? plan.header()
                           : flags.emit == "svg"    ? plan.svg()
                                                    : (flags.json ? plan_as_json : as_table)(plan, problems, executes);
  flags.out.empty() ? static_cast<void>(std::fwrite(text.data(), 1, text.size(), stdout)) : write_file(flags.out, text);
  for (size_t i = 0; !flags.emit.empty() && i < problems.size(); ++i)
    fmt::print(stderr, "kernwright: {}\n", problems[i]);
  if (!problems.empty()) exit_with_difference();
}

struct TargetsFlags {
  std::string name;
  bool devices = false;
  bool json = false;
};

void show_devices(bool as_json) {
  Json all = Json::array();
  std::string table = fmt::format("{:<33}{:>8}{:>8}{:>8}{:>8}{:>7}{:>11}  {}\n", "device", "TFLOP/s", "in FP8",
                                  "in FP4", "GB/s", "GiB", "link GB/s", "also");
  for (const Product& it : products()) {
    all.push_back({{"name", it.name},
                   {"other_names", it.other_names},
                   {"flops_16", it.peaks.flops_16},
                   {"int8_ops", it.peaks.int8_ops},
                   {"fp8_flops", it.fp8_flops},
                   {"fp4_flops", it.fp4_flops},
                   {"bandwidth", it.peaks.bandwidth},
                   {"memory_bytes", it.memory_bytes},
                   {"node_devices", it.links.node_devices},
                   {"node_gbps", it.links.node_gbps},
                   {"network_gbps", it.links.network_gbps}});
    const auto known = [](double figure) { return figure > 0 ? fmt::format("{:.0f}", figure) : "-"; };
    table += fmt::format("{:<33}{:>8}{:>8}{:>8}{:>8}{:>7}{:>11}  {}\n", it.name, known(it.peaks.flops_16 / 1e12),
                         known(it.fp8_flops / 1e12), known(it.fp4_flops / 1e12), known(it.peaks.bandwidth / 1e9),
                         it.memory_bytes >> 30, known(it.links.node_gbps), fmt::join(it.other_names, ", "));
  }
  as_json ? print_json(all) : fmt::print("{}", table);
}

void show_targets(const TargetsFlags& flags) {
  if (flags.devices) return show_devices(flags.json);
  const std::vector<Target> targets = flags.name.empty() ? plan::known_targets() : std::vector{find_target(flags.name)};
  Json all = Json::array();
  for (const Target& target : targets) all.push_back(plan::to_json(target));
  if (flags.json) return print_json(flags.name.empty() ? all : all[0]);
  fmt::print("{:<20}{:<8}{:>14}{:>12}{:>12}\n", "target", "family", "vector cores", "UB bytes", "cube cores");
  for (const Target& target : targets)
    fmt::print("{:<20}{:<8}{:>14}{:>12}{:>12}\n", target.name, plan::name_of(target.family), target.vector_cores,
               target.ub_bytes, target.cube_cores);
}

}  // namespace

void add_plan(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "plan", "Make, draw or check a tiling plan for an Ascend kernel", show_plan);
  command.add_option("OP", flags.op, "block_quant or chunk_cat")->required();
  command.add_option("--target", flags.target, "A chip, `host`, or a JSON file; `kernwright targets` lists the chips");
  add_set_option(command, flags.assignments, "What `kernwright ops OP` lists, or family, core_num or ub_size");
  add_named_option(command, "--request FILE", flags.file, "The same settings as a JSON object");
  CLI::Option* rule = command.add_option("--rule", flags.rule, "Huawei's plan, or the least work for the busiest core")
                          ->check(CLI::IsMember({"cann", "best"}));
  add_named_option(command, "--record FILE", flags.record, "Check a record of your own, packed or as JSON")
      ->excludes(rule);
  command.add_flag("--execute", flags.execute, "Also run the plan here, load by load, and check the result");
  CLI::Option* json = command.add_flag("--json", flags.json, "Print JSON");
  command.add_option("--emit", flags.emit, "The packed record, a C header, or a drawing")
      ->check(CLI::IsMember({"bin", "header", "svg"}))
      ->excludes(json);
  add_named_option(command, "--out FILE", flags.out, "Write here instead of to standard output");
}

void add_targets(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "targets", "List the chips that plans can be made for, or show one", show_targets);
  CLI::Option* target = command.add_option("TARGET", flags.name, "A chip, `host`, or a JSON file");
  command.add_flag("--devices", flags.devices, "List the Atlas and NVIDIA devices whose peaks are known")
      ->excludes(target);
  command.add_flag("--json", flags.json, "Print JSON");
}

}  // namespace kw::cli
