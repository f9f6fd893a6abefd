#include "backend/driver.h"
#include "cli/request.h"
#include "golden/inputs.h"
#include "ir/ir.h"

namespace kw::cli {
namespace {

struct CompileFlags : Request {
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

void compile_operator(const CompileFlags& flags) {
  const auto [backend, target] = named_target(flags.isa, flags.emit, backend_for(flags.backend));
  if (!flags.backend.empty() && flags.backend != backend.name())
    fail("the back end {} cannot emit `{}` for {}", flags.backend, flags.emit, target.name);
  const Stage stage = find_stage(backend, flags.emit);
  const ops::Operator op = resolve_operator(flags.op);
  const ops::Settings settings = flags.settings(op);
  const NamedTensors inputs =
      flags.inputs_path.empty() ? op.blank_inputs(settings) : golden::read_inputs(op, settings, flags.inputs_path);
  const ops::Call call = op.kernel ? ops::Call::of(*op.kernel) : op.prepare(inputs, settings, target);
  std::vector<const ops::Call*> steps = call.steps();
  if (flags.step > steps.size()) fail("--step is {}, but {} makes {} launches", flags.step, op.name, steps.size());
  if (flags.step > 0) steps = {steps[flags.step - 1]};
  if (stage.holds_one_kernel && steps.size() > 1)
    fail("{} makes {} launches, and {} holds one; choose with --step", op.name, steps.size(), stage.description);
  Artifact all;
  for (const ops::Call* step : steps) {
    const Kernel traced = step->kernel();
    const ir::Kernel& kernel = KernelAccess::ir(traced);
    // An operator may choose tiles that hold whole rows, and code that is kept cannot choose again.
    Binding bound;
    if (!step->takes_any_sizes) bind_arguments(kernel, borrow(step->arguments), bound);
    const Artifact artifact = emit(backend, kernel,
                                   {.target = target,
                                    .layouts = op.kernel ? usual_layouts(kernel) : step->layouts(),
                                    .symbol = flags.name,
                                    .most_sizes = bound.sizes},
                                   stage.name);
    all = {all.code + artifact.code, artifact.companions};
  }
  if (flags.out.empty() && stage.binary_extension.empty()) return fmt::print("{}", all.code);
  write_artifact(all, flags.out.empty() ? op.name + std::string(stage.binary_extension) : flags.out);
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
  add_stage_option(command, flags.emit);
  add_named_option(command, "--out FILE", flags.out, "Write here instead of to standard output");
  command.add_option("--name", flags.name, "Of an object's C function; kw_ and the kernel's name unless given");
  command.add_option("--step", flags.step, "Only this one of the operator's launches, from 1");
}

}  // namespace kw::cli
