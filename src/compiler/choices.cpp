#include "compiler/choices.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "compiler/pipeline.h"
#include "ir/text.h"

namespace kw {
namespace {

SearchSpace::Knob scaling(const char* name, double CpuTarget::* scale, std::initializer_list<double> factors) {
  SearchSpace::Knob knob{name, {}};
  for (const double factor : factors)
    knob.settings[fmt::format("x{}", factor)] = [=](Variant& variant) { variant.target.*scale = factor; };
  return knob;
}

SearchSpace::Knob microkernels(const InstructionSet& isa) {
  SearchSpace::Knob knob{"microkernel", {}};
  for (const int vectors : {2, 3, 4}) {
    const int rows = isa.matmul_rows * isa.matmul_vectors / vectors;
    if (vectors == isa.matmul_vectors) continue;
    knob.settings[fmt::format("{}x{}", rows, vectors * isa.lanes)] = [=](Variant& variant) {
      variant.target.isa.matmul_rows = rows;
      variant.target.isa.matmul_vectors = vectors;
    };
  }
  return knob;
}

auto every_output(bool is_prefetched) {
  return [=](Variant& variant) {
    variant.target.large_output_bytes = 0;
    variant.target.prefetches_outputs = is_prefetched;
  };
}

double real(int64_t count) { return static_cast<double>(count); }

/// The time of a multiply-add, where 1 is the instruction alone.
double product_cost(const ir::Kernel& kernel, const ir::Op& op, const passes::MatmulPlan& plan,
                    const CpuTarget& target) {
  const MatmulBlocking& blocking = plan.blocking;
  if (blocking.form != MatmulForm::packed) return 1;
  const Shape& shape = kernel.type(op.result()).shape;
  const double rows = real(shape.end()[-1 - plan.vector_operand]), sums = blocking.rows * blocking.vectors;
  const double columns = real(std::min(shape.end()[plan.vector_operand - 2], blocking.block_columns));
  const int registers = target.isa.architecture == Architecture::x86_64 && target.isa.lanes < 16 ? 16 : 32;
  constexpr double kSumsToHideLatency = 8, kForPacking = 4, kForSaving = 4;
  const double microkernel = blocking.on_amx || sums + blocking.vectors + 1 <= registers
                                 ? std::max({1.0, (blocking.rows + blocking.vectors) / sums, kSumsToHideLatency / sums})
                                 : 1.5;
  const double beyond_l2 = columns * real(blocking.block_k * blocking.word_bytes()) / real(target.l2_bytes);
  return microkernel * (1 + 0.1 * std::max(0.0, std::log2(beyond_l2))) + kForPacking * (1 / rows + 1 / columns) +
         kForSaving / real(blocking.block_k);
}

}  // namespace

std::string to_string(const Choices& choices) {
  std::string text;
  for (const auto& [knob, value] : choices) text += fmt::format("{}{}={}", text.empty() ? "" : " ", knob, value);
  return text;
}

SearchSpace::SearchSpace(Variant usual, const Alternatives& alternatives) : usual_(std::move(usual)) {
  knobs_ = {{"tiles", {}},
            scaling("wake", &CpuTarget::work_scale, {0.125, 8}),
            scaling("pieces", &CpuTarget::pieces_scale, {4}),
            scaling("cut", &CpuTarget::tile_scale, {0.25, 0.5, 2, 4}),
            microkernels(usual_.target.isa),
            scaling("depth", &CpuTarget::depth_scale, {0.25, 0.5, 2}),
            scaling("columns", &CpuTarget::columns_scale, {0.25, 0.5, 2, 4}),
            {"stream",
             {{"never", [](Variant& variant) { variant.target.large_output_bytes = INT64_MAX; }},
              {"always", every_output(false)},
              {"prefetch", every_output(true)}}}};
  for (const Alternative& other : alternatives)
    knobs_[0].settings[other.name] = [trace = other.kernel](Variant& variant) { variant.kernel = trace(); };
}

Choices SearchSpace::parse(std::string_view text) const {
  Choices choices;
  std::istringstream words{std::string(text)};
  for (std::string name, value; std::getline(words >> std::ws, name, '=') && words >> value;)
    if (const auto knob = std::ranges::find(knobs_, name, &Knob::name);
        knob != knobs_.end() && knob->settings.contains(value))
      choices[name] = value;
  return choices;
}

Variant SearchSpace::variant(const Choices& choices) const {
  Variant chosen = usual_;
  for (const Knob& knob : knobs_)
    if (choices.contains(knob.name)) knob.settings.at(choices.at(knob.name))(chosen);
  return chosen;
}

Forecast::Forecast(const Variant& variant, const Layouts& layouts, const Binding& binding) {
  const CpuTarget& target = variant.target;
  const ir::Kernel lowered = lower(KernelAccess::ir(variant.kernel), layouts, target);
  const passes::Schedule schedule = make_schedule(lowered, target);
  fingerprint = fmt::format("{} {} {}", ir::print(lowered), target.work_scale,
                            ir::contains(lowered.body, ir::Opcode::pieces) ? target.pieces_scale : 0);
  const char large = target.prefetches_outputs ? 'p' : 's';
  for (size_t i = 0; i < binding.tensors.size(); ++i)
    if (lowered.tensors[i].role == ir::Role::output)
      fingerprint +=
          binding.tensors[i]->count() * size_of(lowered.tensors[i].dtype) >= target.large_output_bytes ? large : '-';
  std::vector<double> products;
  ir::walk(lowered.body, [&](const ir::Op& op) {
    if (!schedule.matmuls.contains(&op)) return;
    const MatmulBlocking& blocking = schedule.matmuls.at(&op).blocking;
    fingerprint += fmt::format(" {}x{}/{}/{}", blocking.rows, blocking.vectors,
                               blocking.form == MatmulForm::dot_gemv ? 0 : blocking.block_k, blocking.block_columns);
    products.push_back(product_cost(lowered, op, schedule.matmuls.at(&op), target));
  });
  const int64_t cache = products.empty() ? target.l1_bytes : target.l2_bytes;
  cost = (products.empty() ? 1 : std::ranges::max(products)) *
         (1 + 0.05 * std::max(0.0, std::log2(real(schedule.per_thread_bytes + 1) / real(cache))));
}

}  // namespace kw
