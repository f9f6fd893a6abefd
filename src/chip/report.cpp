#include "chip/report.h"

#include "analysis/queries.h"
#include "backend/driver.h"
#include "backend/triton/program.h"
#include "ir/evaluate.h"
#include "ops/module/operator_module.h"
#include "runtime/binding.h"
#include "runtime/interruption.h"

namespace kw::chip {
namespace {

using Numbers = ir::ValueMap<Number>;

/// The sizes and scalars of a launch.
Numbers numbers_of(const ops::Call& launch) {
  const Kernel traced = launch.kernel();
  const ir::Kernel& kernel = KernelAccess::ir(traced);
  Binding bound;
  bind_arguments(kernel, borrow(launch.arguments), bound);
  Numbers numbers;
  for (size_t i = 0; i < kernel.sizes.size(); ++i) numbers[kernel.sizes[i]] = Number::of_integer(bound.sizes[i]);
  for (size_t i = 0; i < kernel.parameters.size(); ++i)
    if (!kernel.parameters[i].is_tensor()) numbers[kernel.parameters[i].scalar] = bound.scalars[i];
  return numbers;
}

/// The iterations of a stage, if `numbers` decide them.
std::optional<int64_t> tasks_of(const ir::Kernel& kernel, const ir::Op& stage, Numbers numbers) {
  const auto number = [&](ir::Value value) {
    return numbers.contains(value) ? numbers[value] : kernel[value].constant;
  };
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (!ir::is_map(op.code) || kernel.is_tile(op.result())) return;
    std::vector<Number> operands;
    for (const ir::Value operand : op.operands)
      if (const std::optional<Number> known = number(operand)) operands.push_back(*known);
    if (operands.size() == op.operands.size()) numbers[op.result()] = ir::evaluate(kernel, op, operands);
  });
  double tasks = 1;
  for (const analysis::Range& range : analysis::ranges_of(kernel, stage)) {
    const std::optional<Number> begin = number(range.begin), end = number(range.end), step = number(range.step);
    if (!begin || !end || !step || step->integer() < 1) return std::nullopt;
    const double length = static_cast<double>(end->integer()) - static_cast<double>(begin->integer());
    tasks *= std::ceil(std::max(length, 0.0) / static_cast<double>(step->integer()));
  }
  return static_cast<int64_t>(std::min(tasks, 0x1p62));
}

KernelReport report_on(const ir::Kernel& program, const TargetInfo& target, const ttir::Constructs& constructs = {}) {
  return {program.name,
          program.location,
          false,
          ir::contains(program.body, ir::Opcode::matmul),
          triton::footprint(program, target, constructs),
          triton::hazards(program, target, constructs)};
}

void add_stages(Report& report, const TargetBackend& backend, const ir::Kernel& kernel, const Layouts& layouts,
                const Numbers& numbers) {
  const CompileOptions options{.target = report.target, .layouts = layouts};
  const ir::Kernel lowered =
      result_of_compilation([&backend, kernel, options] { return lower(backend, kernel, options); });
  const std::vector<const ir::Op*> stages = triton::stages_in(lowered);
  for (size_t i = 0; i < stages.size(); ++i) {
    const triton::Program program = triton::program_of(lowered, *stages[i], report.target);
    KernelReport& added = report.kernels.emplace_back(report_on(program.code, report.target));
    added.name = stages.size() > 1 ? fmt::format("{}, stage {}", lowered.name, i + 1) : lowered.name;
    added.location = stages[i]->location;
    added.is_fitted = true;
    if (const std::optional<int64_t> tasks = tasks_of(lowered, *stages[i], numbers))
      added.programs = std::clamp<int64_t>(*tasks, 1, program.count);
  }
}

RooflineTime roofline_time(const Report& report, const ops::Cost& cost, bool counts_flops) {
  const PeakRates& peaks = report.target.peaks;
  const int64_t width = size_of(cost.dtype);
  // The published rates are those of the matrix units.
  const bool has_matmul = std::ranges::any_of(report.kernels, &KernelReport::has_matmul);
  const double rate = !has_matmul ? 0 : width == 1 ? peaks.int8_ops : width == 2 ? peaks.flops_16 : peaks.flops_32;
  RooflineTime time{counts_flops ? std::optional(cost.flops) : std::nullopt, cost.bytes};
  if (counts_flops && rate > 0) time.arithmetic_us = 1e6 * cost.flops / rate;
  if (peaks.bandwidth > 0) time.memory_us = 1e6 * cost.bytes / peaks.bandwidth;
  return time;
}

/// What a module of TTIR was given, which need not be everything.
void explain_ttir(Report& report, const TargetBackend& backend, const ops::Settings& settings, std::string_view text,
                  std::string_view file) {
  ttir::Constructs constructs;
  const Kernel imported = ttir::import_module(text, file, constructs);
  const ir::Kernel& kernel = KernelAccess::ir(imported);
  Numbers numbers;
  const bool has_grid = settings.given("grid.x") || settings.given("grid.y") || settings.given("grid.z");
  double programs = 1;
  for (const auto& [tensor, scalar] : kernel.parameters) {
    const std::string& name = kernel[scalar].name;
    const bool is_grid = tensor < 0 && has_grid && name.starts_with("grid.");
    if (!is_grid && (tensor >= 0 || !settings.given(name) || is_float(kernel.type(scalar).dtype))) continue;
    numbers[scalar] = Number::of_integer(settings.integer(name));
    if (is_grid) programs *= static_cast<double>(settings.integer(name, 0));
  }
  KernelReport& written = report.kernels.emplace_back(report_on(kernel, report.target, constructs));
  if (has_grid) written.programs = static_cast<int64_t>(std::min(programs, 0x1p62));
  try {
    add_stages(report, backend, kernel, usual_layouts(kernel), numbers);
  } catch (const Error& error) {
    report.not_fitted = error.what();
  }
}

}  // namespace

int64_t Report::cores_for(const KernelReport& kernel) const {
  return kernel.has_matmul && target.matrix_cores > 0 ? target.matrix_cores : target.cores;
}

Report explain(const ops::Operator& op, const NamedTensors& inputs, const ops::Settings& settings,
               const NamedTarget& named, std::string_view ttir, std::string_view file) {
  Report report{named.target};
  if (!ttir.empty()) {
    explain_ttir(report, named.backend, settings, ttir, file);
    return report;
  }
  const ops::Call call = op.prepare(inputs, settings, named.target);
  const std::vector<const ops::Call*> launches = call.steps();
  if (op.kernel) {
    const ir::Kernel& kernel = KernelAccess::ir(*op.kernel);
    add_stages(report, named.backend, kernel, usual_layouts(kernel), numbers_of(*launches[0]));
  } else {
    const ops::OperatorModule module(op, inputs, settings, named.target);
    const std::vector<ops::ModuleStep>& steps = module.steps();
    for (size_t i = 0; i < steps.size(); ++i)
      add_stages(report, named.backend, steps[i].kernel, steps[i].layouts,
                 steps.size() == launches.size() ? numbers_of(*launches[i]) : Numbers());
  }
  report.roofline = roofline_time(report, op.cost(inputs, settings), !op.flops.empty());
  return report;
}

}  // namespace kw::chip
