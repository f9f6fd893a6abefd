#include "backend/driver.h"
#include "chip/chip.h"
#include "chip/folder.h"
#include "chip/verify.h"
#include "cli/request.h"
#include "golden/inputs.h"
#include "ir/ir.h"

namespace kw::cli {
namespace {

/// The name of that back end, and of its stage.
constexpr std::string_view kTriton = "triton";

struct CompileFlags : Request {
  std::optional<std::string> target;
  std::string folder;
  bool verifies = false;
  std::string emit;
  std::string out;
  std::string name;
  size_t step = 0;
};

void write_artifact(const Artifact& artifact, const std::filesystem::path& path) {
  std::map<std::filesystem::path, std::string_view> files{{path, artifact.code}};
  for (const auto& [name, contents] : artifact.companions) {
    std::filesystem::path beside = path;
    name.starts_with('.') ? beside.replace_extension(name) : beside.replace_filename(name);
    if (beside.extension() == path.extension())
      fail("--out names the code, such as kernel.o; {} is written beside it", beside.filename().string());
    files[beside] = contents;
  }
  for (const auto& [file, contents] : files) write_file(file, contents);
}

/// A kernel to compile, with what its launch says of it.
struct Step {
  ir::Kernel kernel;
  Layouts layouts;
  Shape most_sizes{};
};

std::vector<Step> steps_of(const ops::Call& call) {
  return mapped(call.steps(), [](const ops::Call* step) {
    Step found{KernelAccess::ir(step->kernel()), step->layouts()};
    // An operator may choose tiles that hold whole rows, and code that is kept cannot choose again.
    Binding bound;
    if (!step->takes_any_sizes) bind_arguments(found.kernel, borrow(step->arguments), bound);
    found.most_sizes = bound.sizes;
    return found;
  });
}

Artifact emit_steps(std::vector<Step> steps, const std::string& name, const NamedTarget& named, const Stage& stage,
                    const CompileFlags& flags) {
  if (flags.step > steps.size()) fail("--step is {}, but {} makes {} launches", flags.step, name, steps.size());
  if (flags.step > 0) steps = {steps[flags.step - 1]};
  if (stage.holds_one_kernel && steps.size() > 1)
    fail("{} makes {} launches, and {} holds one; choose with --step", name, steps.size(), stage.description);
  Artifact all;
  for (const auto& [kernel, layouts, most_sizes] : steps) {
    const Artifact artifact =
        emit(named.backend, kernel,
             {.target = named.target, .layouts = layouts, .symbol = flags.name, .most_sizes = most_sizes}, stage.name);
    all = {all.code + artifact.code, artifact.companions};
  }
  return all;
}

Artifact emit_module(const ops::OperatorModule& module, const CompileFlags& flags) {
  if (flags.step > 0) fail("a module holds all the launches of {}, so --step does not apply", module.op().name);
  const std::string text = module.text();
  if (!flags.folder.empty()) {
    golden::Request request{module.op().name, flags.assignments};
    if (!flags.inputs_path.empty()) request.inputs = std::filesystem::path(flags.inputs_path);
    progress("computing the reference");
    chip::write_folder(module, text, request, flags.folder);
    progress("");
  }
  return {text};
}

Artifact emit_operator(const ops::Operator& op, const NamedTarget& named, const Stage& stage,
                       const CompileFlags& flags) {
  const ops::Settings settings = flags.settings(op);
  const NamedTensors inputs =
      flags.inputs_path.empty() ? op.blank_inputs(settings) : golden::read_inputs(op, settings, flags.inputs_path);
  if (op.kernel) {
    if (!flags.folder.empty()) fail("--folder needs one of the library's operators, which have golden data");
    const ir::Kernel& kernel = KernelAccess::ir(*op.kernel);
    return emit_steps({{kernel, usual_layouts(kernel)}}, op.name, named, stage, flags);
  }
  if (named.backend.name() != kTriton)
    return emit_steps(steps_of(op.prepare(inputs, settings, named.target)), op.name, named, stage, flags);
  const ops::OperatorModule module(op, inputs, settings, named.target);
  if (stage.name == kTriton) return emit_module(module, flags);
  const auto as_step = [](const ops::ModuleStep& step) { return Step{step.kernel, step.layouts}; };
  return emit_steps(mapped(module.steps(), as_step), op.name, named, stage, flags);
}

NamedTarget target_of(const CompileFlags& flags) {
  if (!flags.target) {
    if (flags.emit == kTriton && flags.isa.empty()) fail("--emit triton needs --target, such as Ascend910B1 or sm_90");
    return named_target(flags.isa, flags.emit, backend_for(flags.backend));
  }
  // Two back ends write code for a GPU.
  if (flags.target->starts_with("sm_"))
    return named_target(*flags.target, flags.emit, backend_named(flags.backend.empty() ? kTriton : flags.backend));
  return chip::named(*flags.target);
}

void compile_operator(const CompileFlags& flags) {
  const NamedTarget named = target_of(flags);
  if (!flags.backend.empty() && flags.backend != named.backend.name())
    fail("the back end {} cannot emit `{}` for {}", flags.backend, flags.emit, named.target.name);
  const Stage stage = find_stage(named.backend, flags.emit);
  if (stage.name != kTriton && (flags.verifies || !flags.folder.empty()))
    fail("{} needs --emit triton", flags.verifies ? "--verify" : "--folder");
  const ops::Operator op = resolve_operator(flags.op);
  const Artifact artifact = emit_operator(op, named, stage, flags);
  if (!flags.out.empty() || !stage.binary_extension.empty())
    write_artifact(artifact, flags.out.empty() ? op.name + std::string(stage.binary_extension) : flags.out);
  else if (flags.folder.empty())
    fmt::print("{}", artifact.code);
  if (flags.verifies && !chip::verify(artifact.code, named.target)) exit_with_difference();
}

void add_stage_option(CLI::App& command, std::string& stage) {
  std::vector<std::string> names, help;
  for (const TargetBackend* backend : backends()) {
    for (const Stage& each : stages_of(*backend)) {
      if (std::ranges::count(names, each.name) > 0) continue;
      names.emplace_back(each.name);
      help.push_back(fmt::format("{}: {}", each.name, each.description));
    }
  }
  command.add_option("--emit", stage, fmt::to_string(fmt::join(help, "; ")))->required()->check(CLI::IsMember(names));
}

}  // namespace

void add_compile(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "compile", "Show the code for an operator, or write it as an object file", compile_operator);
  flags.add_operator(command);
  flags.add_options(command);
  add_backend_option(command, flags.backend, Backends::all);
  add_named_option(command, "--target CHIP", flags.target,
                   "A name that `kernwright targets` lists, a target's JSON file, or a GPU's architecture")
      ->excludes("--isa");
  add_stage_option(command, flags.emit);
  add_named_option(command, "--out FILE", flags.out, "Write here instead of to standard output");
  command.add_option("--name", flags.name, "Of an object's C function; kw_ and the kernel's name unless given");
  command.add_option("--step", flags.step, "Only this one of the operator's launches, from 1");
  command.add_flag("--verify", flags.verifies, "Compile the Triton module with the chip's own compiler");
  add_named_option(command, "--folder DIR", flags.folder,
                   "Write the Triton module, golden data, and a script that checks and times it on the chip");
}

}  // namespace kw::cli
