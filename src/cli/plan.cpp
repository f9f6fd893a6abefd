#include "cli/commands.h"
#include "cli/plan_request.h"
#include "cli/progress.h"
#include "io/json.h"
#include "support/fail.h"
#include "support/files.h"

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
  try {
    return plan.with_record(record);
  } catch (const Error& error) {
    fail("{}: {}", flags.record, error.what());
  }
}

std::string plan_as_json(const Plan& plan, const std::vector<std::string>& problems, bool executed) {
  io::Json json = io::Json::parse(plan.json());
  const PlanSummary summary = plan.summary();
  json["summary"] = {{"cores_used", summary.cores_used},
                     {"busiest", summary.busiest},
                     {"balance", summary.balance},
                     {"most_loads", summary.most_loads},
                     {"buffer_fill", summary.buffer_fill},
                     {"executed", executed},
                     {"problems", problems}};
  return json.dump(2) + "\n";
}

std::string as_table(const Plan& plan, const std::vector<std::string>& problems, bool executed) {
  std::string table;
  const io::Json fields = io::Json::parse(plan.json());
  for (const auto& [name, value] : fields.items()) table += fmt::format("{:<28}{}\n", name, value.dump());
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

std::string emitted(const Plan& plan, const std::string& form) {
  if (form == "bin") return plan.packed();
  return form == "header" ? plan.header() : plan.svg();
}

bool show_plan(const PlanFlags& flags) {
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
  const std::string text = !flags.emit.empty() ? emitted(plan, flags.emit)
                                               : (flags.json ? plan_as_json : as_table)(plan, problems, executes);
  flags.out.empty() ? static_cast<void>(std::fwrite(text.data(), 1, text.size(), stdout)) : write_file(flags.out, text);
  for (size_t i = 0; !flags.emit.empty() && i < problems.size(); ++i)
    fmt::print(stderr, "kernwright: {}\n", problems[i]);
  return problems.empty();
}

}  // namespace

void add_plan(CLI::App& app, int& status) {
  const auto flags = std::make_shared<PlanFlags>();
  CLI::App& command = *app.add_subcommand("plan", "Make, draw or check a tiling plan for an Ascend kernel");
  command.add_option("OP", flags->op, "block_quant or chunk_cat")->required();
  command.add_option("--target", flags->target, "A chip, `host`, or a JSON file; `kernwright targets` lists the chips");
  command.add_option("--set", flags->assignments, "What `kernwright ops OP` lists, or family, core_num or ub_size")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--request", flags->file, "The same settings as a JSON object")->type_name("FILE");
  CLI::Option* rule =
      command.add_option("--rule", flags->rule, "Huawei's plan, or the least work for the busiest core")
          ->check(CLI::IsMember({"cann", "best"}));
  command.add_option("--record", flags->record, "Check a record of your own, packed or as JSON")
      ->type_name("FILE")
      ->excludes(rule);
  command.add_flag("--execute", flags->execute, "Also run the plan here, load by load, and check the result");
  CLI::Option* json = command.add_flag("--json", flags->json, "Print JSON");
  command.add_option("--emit", flags->emit, "The packed record, a C header, or a drawing")
      ->check(CLI::IsMember({"bin", "header", "svg"}))
      ->excludes(json);
  command.add_option("--out", flags->out, "Write here instead of to standard output")->type_name("FILE");
  command.callback([flags, &status] { status = show_plan(*flags) ? 0 : kDifference; });
}

}  // namespace kw::cli
