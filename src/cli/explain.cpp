#include "chip/chip.h"
#include "chip/report.h"
#include "cli/request.h"
#include "compiler/explanation.h"
#include "golden/inputs.h"
#include "ir/ir.h"
#include "runtime/cpu/launch.h"

namespace kw::cli {
namespace {

struct ExplainFlags : LaunchRequest {
  std::string trace, svg;
  std::optional<std::string> target;
};

Json as_json(const Explanation& it) {
  Json nests = Json::array(), parallel = Json::array(), loops = Json::array(), lines = Json::array();
  for (const auto& [location, result, fused, matmul] : it.nests)
    nests.push_back(
        {{"file", location.file}, {"line", location.line}, {"result", result}, {"fused", fused}, {"matmul", matmul}});
  for (const ir::Location& location : it.parallel_loops)
    parallel.push_back({{"file", location.file}, {"line", location.line}});
  for (const auto& [tasks, threads] : it.profile.loops) loops.push_back({{"tasks", tasks}, {"threads", threads}});
  for (const auto& [place, share] : it.profile.lines)
    lines.push_back({{"file", place.first}, {"line", place.second}, {"share", share}});
  return {{"kernel", it.name},
          {"isa", it.isa},
          {"threads", it.threads},
          {"median_us", it.profile.launch_us},
          {"nests", nests},
          {"parallel", parallel},
          {"remarks", it.remarks},
          {"gathers", it.gathers},
          {"loops", loops},
          {"scratch_bytes_per_thread", it.profile.thread_scratch},
          {"scratch_bytes_shared", it.profile.shared_scratch},
          {"lines", lines}};
}

void explain_on_chip(const ExplainFlags& flags, const NamedTarget& named) {
  const ops::Operator op = resolve_operator(flags.op);
  const ops::Settings settings = flags.settings(op);
  const NamedTensors inputs =
      flags.inputs_path.empty() ? op.blank_inputs(settings) : golden::read_inputs(op, settings, flags.inputs_path);
  const std::string ttir = flags.op.ends_with(".ttir") ? read_file(flags.op, 256, "IR text") : "";
  const chip::Report report = chip::explain(op, inputs, settings, named, ttir, flags.op);
  if (!flags.svg.empty()) write_file(flags.svg, chip::as_svg(report));
  flags.json ? print_json(chip::as_json(report)) : fmt::print("{}", chip::as_text(report));
}

void explain(const ExplainFlags& flags) {
  if (flags.target) return explain_on_chip(flags, chip::named(*flags.target));
  const ops::Operator op = resolve_operator(flags.op);
  const ops::Settings settings = flags.settings(op);
  const NamedTensors inputs = flags.inputs(op, settings);
  const ops::Call call = op.prepare(inputs, settings, target_for(flags.options()));
  Json launches = Json::array();
  std::string text, events;
  double microseconds = 0;
  progress("profiling");
  for (const ops::Call* step : call.steps()) {
    const Program program = step->compile(flags.options());
    const Explanation explanation(program, borrow(step->arguments));
    ops::launch(program, step->arguments);  // for the next to read
    launches.push_back(as_json(explanation));
    text += explanation.text() + "\n";
    events += (events.empty() ? "" : ",\n") + explanation.profile.trace_events(explanation.name, microseconds);
    microseconds += explanation.profile.launch_us;
  }
  if (!flags.trace.empty()) write_file(flags.trace, "{\"traceEvents\": [\n" + events + "\n]}\n");
  Json result = Roofline(flags.device(), std::min(threads_to_use(flags.threads), thread_count(0)))
                    .rates(op, inputs, settings, microseconds);
  progress("");
  result["launches"] = launches;
  if (flags.json) return print_json(result);
  fmt::print("{}Roofline\n  {:.0f}% of the {} roof, at {:.1f} GFLOP/s and {:.1f} GB/s{}\n", text,
             100 * result["share_of_roofline"].get<double>(), result["bound"].get<std::string>(),
             result["gflops"].get<double>(), result["gbytes_per_second"].get<double>(),
             !op.flops.empty() ? ". Inputs may be in the caches here; `bench` reads them from memory"
                               : ". Its arithmetic is not counted");
}

}  // namespace

void add_explain(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "explain", "Show what was fused, what runs in parallel, and where the time goes", explain);
  flags.add_operator(command);
  flags.add_launch_options(command);
  add_named_option(command, "--trace FILE.json", flags.trace, "Write one launch for chrome://tracing or Perfetto");
  CLI::Option* target = add_named_option(command, "--target CHIP", flags.target,
                                         "Show instead how it would fill that chip's buffers and cores")
                            ->excludes("--isa", "--threads", "--tuned", "--trace");
  add_named_option(command, "--svg FILE.svg", flags.svg, "Also draw that")->needs(target);
}

}  // namespace kw::cli
