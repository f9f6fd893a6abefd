#include "kernwright/serving.h"

#include "cli/perfdb/grid_request.h"

namespace kw::cli {
namespace {

struct ServingFlags {
  std::string database, model, dtype, prefill, report, wanted;
  std::vector<std::string> assignments;
  PredictorOptions options;
  ServingRequest request;
  bool json = false;
};

void print_layout(size_t rank, const ServedLayout& it) {
  const auto print = [](const char* name, const Bounded& figure, const char* unit) {
    fmt::print("   {:<13}{:.4g} {} ({:.4g} to {:.4g})\n", name, figure.value, unit, figure.low, figure.high);
  };
  fmt::print("{}. {}\n", rank, describe(it));
  print("throughput", it.tokens_per_s_per_chip, "tokens/s for each chip");
  print("first token", it.ttft_ms, "ms");
  print("each token", it.tpot_ms, "ms");
  fmt::print("   {:<13}{}; {} is {:.0f}% of a decoding step; {:.0f}% rests on measured rows\n", "limited by",
             it.limited_by, it.largest_part, 100 * it.largest_share, 100 * it.measured_share);
  fmt::print(
      "   {:<13}{:.1f} GiB of weights, {:.1f} of KV cache and {:.1f} of activations; {} of the batch run at once\n",
      "each chip", it.weight_bytes / 0x1p30, it.cache_bytes / 0x1p30, it.activation_bytes / 0x1p30, it.running);
  if (const std::optional<Simulation>& run = it.simulation)
    fmt::print(
        "   {:<13}p50, p90, p99: first token {:.4g} ms, each token {:.4g} ms; {:.0f}% of {} requests within the "
        "limits\n",
        "simulated", fmt::join(run->ttft_ms, ", "), fmt::join(run->tpot_ms, ", "), 100 * run->share_within_limits,
        run->requests);
}

void plan_serving(const ServingFlags& flags) {
  ServingRequest request = flags.request;
  set_weights(request.model, flags.dtype);
  request.model.cells = cells_of(flags.assignments);
  if (!flags.prefill.empty()) request.prefill = flags.prefill == "apart" ? Prefill::apart : Prefill::together;
  if (request.trace.empty() && request.prompt * request.output == 0) fail("give --prompt and --output, or --trace");
  const ServingPlan plan = Predictor(flags.database, flags.options).plan_serving(flags.model, request);
  if (!flags.report.empty()) write_file(flags.report, plan.html());
  if (!flags.wanted.empty()) plan.write_wanted(flags.wanted);
  if (flags.json) return fmt::print("{}\n", plan.json());
  for (size_t i = 0; i < plan.layouts.size(); ++i) print_layout(i + 1, plan.layouts[i]);
  if (plan.layouts.empty()) fmt::print("None: {}.\n", plan.reason);
  if (!plan.wanted.empty())
    fmt::print("\nMeasuring these rows would narrow the intervals most; --wanted DIR writes them.\n");
  for (const WantedRow& it : plan.wanted)
    fmt::print("  {:>5.1f}%  {:<28}{:<31}{:.50}\n", 100 * it.doubt, it.part, it.kernel,
               it.cells.at(perfdb::column::kInputShapes));
  for (const std::string& note : plan.notes) fmt::print("Note: {}.\n", note);
}

void add_layout_options(CLI::App& command, const std::string& prefix, Layout& layout, const char* group) {
  for (const auto& [name, value, help] : {std::tuple("tp", &layout.tp, "Chips in a tensor-parallel group"),
                                          {"ep", &layout.ep, "Parts that the experts are dealt into"},
                                          {"expert-tp", &layout.expert_tp, "Chips that share each expert"},
                                          {"pp", &layout.pp, "Pipeline stages"},
                                          {"dp", &layout.dp, "Tensor-parallel groups"},
                                          {"batch", &layout.batch, "Requests that each group has at once"}})
    command.add_option(prefix + name, *value, help)->check(CLI::Range(1, 1 << 16).description(""))->group(group);
}

}  // namespace

void add_serving(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "serving", "Find the best way to serve a model on some chips", plan_serving);
  ServingRequest& request = flags.request;
  const CLI::Validator count = CLI::Range(1, 1 << 23).description("");
  add_named_option(command, "--db FILE", flags.database, "The database")->required();
  add_database_options(command, flags.options);
  CLI::Option* model =
      add_named_option(command, "--model CONFIG.json", flags.model, "A Hugging Face config")->required();
  command.add_option("--chips", request.chips, "Needed unless --tp and --dp are given")->check(count);
  command.add_option("--prompt", request.prompt, "Tokens of a request's prompt")->check(count);
  command.add_option("--output", request.output, "Tokens of its output")->check(count);
  command.add_option("--ttft-ms", request.ttft_ms, "The limit on the mean time to the first token");
  command.add_option("--tpot-ms", request.tpot_ms, "The limit on the mean time for each later one");
  command.add_option("--prefill", flags.prefill, "With decoding, or on other chips; both are tried unless given")
      ->check(CLI::IsMember({"together", "apart"}));
  command.add_option("--dtype", flags.dtype,
                     "Of the weights, such as bfloat16, fp8 or nvfp4; the config's unless given");
  add_storage_options(command, request.model, model);
  command.add_option("--chunk", request.chunk, "The most tokens of prompts in a step")->capture_default_str();
  command.add_option("--memory-share", request.memory_share, "Of a chip's memory that may be used")
      ->capture_default_str();
  command.add_option("--draft-tokens", request.draft_tokens, "At each step, by multi-token prediction");
  command.add_option("--acceptance", request.acceptance, "The chance that a drafted token is kept");
  command.add_option("--link-gbps", request.model.link_gbps, "GB/s between chips, where there are no rows")
      ->check(number_between(1e-3, 1e9));
  add_set_option(command, flags.assignments, "A cell for the tables that have its column, such as Routing=balanced");
  command.add_option("--rate", request.rate, "Simulate so many requests a second")->check(number_between(1e-6, 1e9));
  add_named_option(command, "--trace FILE.csv", request.trace, "Simulate these requests");
  command.add_option("--top", request.top, "Layouts to list")->capture_default_str();
  add_named_option(command, "--report FILE.html", flags.report, "Draw throughput against latency");
  add_named_option(command, "--wanted DIR", flags.wanted, "Add the rows that are worth measuring to these tables");
  command.add_flag("--json", flags.json, "Print JSON");
  add_layout_options(command, "--", request.layout, "A layout; what is not given is searched");
  add_layout_options(command, "--prefill-", request.prefill_layout, "That of the chips that take the prompts");
}

}  // namespace kw::cli
