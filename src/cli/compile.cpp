#include "cli/commands.h"
#include "cli/request.h"
#include "compiler/pipeline.h"
#include "compiler/shipping.h"
#include "ir/ir.h"
#include "support/files.h"

namespace kw::cli {
namespace {

struct CompileFlags : Request {
  std::string emit;
  std::string out;
  std::string name;
  size_t step = 0;
};

void write_shipment(const Shipment& shipment, std::filesystem::path path) {
  if (path.extension() == ".h" || path.extension() == ".cpp") fail("--out names the object, such as kernel.o");
  write_file(path, shipment.object);
  write_file(path.replace_extension(".h"), shipment.header);
  write_file(path.replace_filename("kernwright_runtime.cpp"), shipment.runtime);
}

void emit(const CompileFlags& flags) {
  const ops::Operator op = resolve_operator(flags.op);
  const ops::Settings settings = flags.settings(op);
  const NamedTensors inputs = flags.inputs_path.empty() ? op.blank_inputs(settings) : flags.read_inputs(op, settings);
  const ops::Call call = op.kernel ? ops::Call::of(*op.kernel) : op.prepare(inputs, settings);
  std::vector<const ops::Call*> steps = call.steps();
  if (flags.step > steps.size()) fail("--step is {}, but {} makes {} launches", flags.step, op.name, steps.size());
  if (flags.step > 0) steps = {steps[flags.step - 1]};
  if ((flags.emit == "object" || flags.emit == "cuda") && steps.size() > 1)
    fail("{} makes {} launches, and {} holds one; choose with --step", op.name, steps.size(),
         flags.emit == "cuda" ? "a source file" : "an object");
  std::string text;
  for (const ops::Call* step : steps) {
    const bool is_kept = flags.emit == "object" || flags.emit == "cuda" || flags.emit == "ir";
    const Kernel traced = is_kept && step->for_any_sizes ? step->for_any_sizes() : step->kernel();
    const ir::Kernel& kernel = KernelAccess::ir(traced);
    const Layouts layouts = op.kernel ? usual_layouts(kernel) : step->layouts();
    if (flags.emit == "object") {
      // A library operator's plan chooses tiles that hold whole rows, and an object has no plan to choose again.
      Binding planned;
      if (op.definition != nullptr) bind_arguments(kernel, ops::borrow(step->arguments), planned);
      return write_shipment(ship(kernel, layouts, cross_target(flags.isa), flags.name, planned.sizes),
                            flags.out.empty() ? op.name + ".o" : flags.out);
    }
    text += show_code(kernel, layouts, flags.isa, flags.emit);
  }
  flags.out.empty() ? fmt::print("{}", text) : write_file(flags.out, text);
}

}  // namespace

void add_compile(CLI::App& app) {
  const auto flags = std::make_shared<CompileFlags>();
  CLI::App& command = *app.add_subcommand("compile", "Show the code for an operator, or write it as an object file");
  flags->add_operator(command);
  flags->add_options(command);
  command
      .add_option("--emit", flags->emit,
                  "The IR as written, after each pass or after all; LLVM IR; assembly; an object with a C header; or, "
                  "for --isa sm_80 and the like, CUDA C++ or PTX")
      ->required()
      ->check(CLI::IsMember({"ir", "passes", "lowered", "llvm", "asm", "object", "cuda", "ptx"}));
  command.add_option("--out", flags->out, "Write here instead of to standard output")->type_name("FILE");
  command.add_option("--name", flags->name, "Of an object's C function; kw_ and the kernel's name unless given");
  command.add_option("--step", flags->step, "Only this one of the operator's launches, from 1");
  command.callback([flags] { emit(*flags); });
}

}  // namespace kw::cli
