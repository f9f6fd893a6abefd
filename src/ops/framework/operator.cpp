#include "ops/framework/operator.h"

#include <algorithm>

#include "compiler/program.h"
#include "compiler/recording.h"
#include "ir/ir.h"
#include "kernwright/cuda.h"
#include "numeric/number.h"
#include "ops/framework/unused_arguments.h"
#include "ops/library/attention/selected_attention.h"
#include "ops/library/library.h"
#include "ops/library/matmul/matmul.h"
#include "ops/library/memory/chunk_cat.h"
#include "ops/library/quant/block_quant.h"

namespace kw::ops {

std::vector<std::string> Slot::names_in(const NamedTensors& tensors) const {
  std::vector<std::string> names;
  if (!is_list && tensors.contains(name)) names.push_back(name);
  while (is_list && tensors.contains(name + std::to_string(names.size())))
    names.push_back(name + std::to_string(names.size()));
  return names;
}

const std::vector<Operator>& registry() {
  static const std::vector<Operator> operators = [] {
    std::vector<Operator> all{block_quant_operator(), block_dequant_operator(), block_matmul_operator(),
                              chunk_cat_operator(),   matmul_operator(),        selected_attention_operator()};
    for (const Definition& definition : definitions()) all.push_back(operator_of(definition));
    std::ranges::for_each(all, refuse_unused_arguments);
    return all;
  }();
  return operators;
}

const Operator* find_operator(std::string_view name) {
  for (const Operator& op : registry())
    if (op.name == name || std::ranges::count(op.kernel_types, name) > 0) return &op;
  return nullptr;
}

Settings Operator::settings(const std::vector<std::string>& assignments) const {
  std::vector<Setting> known = attributes;
  known.insert(known.end(), sizes.begin(), sizes.end());
  return {known, assignments};
}

Settings Operator::example_settings(const std::vector<std::string>& assignments) const {
  std::vector<std::string> all = example;
  all.insert(all.end(), assignments.begin(), assignments.end());
  return settings(all);
}

NamedTensors Operator::random_inputs(const Settings& settings, uint64_t seed) const {
  NamedTensors tensors = blank_inputs(settings);
  Random random(seed);
  randomise(tensors, settings, random);
  return tensors;
}

NamedTensors Operator::hard_inputs(const Settings& settings, uint64_t seed) const {
  NamedTensors tensors = random_inputs(settings, seed);
  prepare(tensors, settings);  // refuses what `harden` could not make sense of
  Random random(~seed);
  if (harden != nullptr) harden(tensors, settings, random);
  return tensors;
}

std::vector<Argument> borrow(const HeldArguments& arguments) {
  std::vector<Argument> list;
  list.reserve(arguments.size());
  for (const auto& held : arguments)
    list.push_back(std::visit([](const auto& value) { return Argument(value); }, held));
  return list;
}

Call Call::of(const Kernel& kernel, HeldArguments arguments, NamedTensors outputs) {
  return {"", [kernel] { return kernel; }, std::move(arguments), std::move(outputs)};
}

std::vector<const Call*> Call::steps() const {
  std::vector<const Call*> all;
  all.reserve(earlier.size() + 1);
  for (const Call& step : earlier) all.push_back(&step);
  all.push_back(this);
  return all;
}

void Call::run(const Options& options) const {
  for (const auto& [tensor, zeroed] : allocations)
    if (zeroed) record_clearing(tensor);
  for (const Call& step : earlier) step.run(options);
  launch(shared_program(variant, options, kernel, alternatives), arguments);
}

Layouts Call::layouts() const {
  const Kernel traced = kernel();
  Binding binding;
  Layouts found;
  bind_arguments(KernelAccess::ir(traced), borrow(arguments), binding);
  find_layouts(KernelAccess::ir(traced), binding, found);
  return found;
}

Program Call::compile(const Options& options) const {
  return ProgramAccess::compile_for(kernel(), options, layouts(), alternatives ? alternatives() : Alternatives());
}

void require_tensor(bool holds, std::string_view op, std::string_view name, const Tensor& tensor,
                    std::string_view wanted) {
  if (!holds)
    fail("{}: `{}` must be {}, but is {}{}", op, name, wanted, name_of(tensor.dtype()), to_string(tensor.shape()));
}

void require_apart(std::string_view op, const HeldArguments& arguments, size_t outputs) {
  for (size_t written = arguments.size() - outputs; written < arguments.size(); ++written) {
    const auto overlaps = [&](const Tensor& other) {
      return may_share_memory(other, std::get<Tensor>(arguments[written]));
    };
    for (size_t other = 0; other < written; ++other) {
      const auto* tensor = std::get_if<Tensor>(&arguments[other]);
      const auto* list = std::get_if<std::vector<Tensor>>(&arguments[other]);
      if ((tensor != nullptr && overlaps(*tensor)) || (list != nullptr && std::ranges::any_of(*list, overlaps)))
        fail("{}: an output overlaps another of its tensors; give it memory of its own", op);
    }
  }
}

NamedTensors placed_on(const Device& device, NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) tensor = device.place(tensor);
  return tensors;
}

void fill_uniform(const Tensor& tensor, Random& random, double low, double high) {
  for (int64_t i = 0; i < tensor.count(); ++i) {
    // Rounding to a narrow type can reach `high` itself.
    double value = high;
    while (value >= high) value = to_double(number_from_real(random.real(low, high), tensor.dtype()), tensor.dtype());
    tensor.set(i, value);
  }
}

}  // namespace kw::ops
