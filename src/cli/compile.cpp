#include "cli/commands.h"
#include "cli/request.h"
#include "compiler/pipeline.h"
#include "runtime/files.h"

namespace kw::cli {
namespace {

struct Flags : Request {
  std::string emit;
  std::string out;
};

std::string emitted(const Flags& flags) {
  const ops::Operator op = resolve_operator(flags.op);
  const ops::Settings settings = flags.settings(op);
  const NamedTensors inputs = flags.inputs_path.empty() ? op.blank_inputs(settings) : flags.read_inputs(op, settings);
  const ops::Call call = op.kernel ? ops::Call::of(*op.kernel) : op.prepare(inputs, settings);
  std::string text;
  for (const ops::Call* step : call.steps()) {
    const Kernel traced = step->kernel();
    const ir::Kernel& kernel = KernelAccess::ir(traced);
    text += show_code(kernel, op.kernel ? usual_layouts(kernel) : step->layouts(), cross_target(flags.isa), flags.emit);
  }
  return text;
}

}  // namespace

void add_compile(CLI::App& app) {
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand("compile", "Show the code for an operator");
  flags->add_operator(command);
  flags->add_options(command);
  command.add_option("--emit", flags->emit, "The IR as written, after each pass or after all, LLVM IR, or assembly")
      ->required()
      ->check(CLI::IsMember({"ir", "passes", "lowered", "llvm", "asm"}));
  command.add_option("--out", flags->out, "Write here instead of to standard output")->type_name("FILE");
  command.callback([flags] {
    const std::string text = emitted(*flags);
    flags->out.empty() ? fmt::print("{}", text) : write_file(flags->out, text);
  });
}

}  // namespace kw::cli
