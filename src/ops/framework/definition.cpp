#include "ops/framework/definition.h"

#include <algorithm>

#include "ops/framework/generator.h"
#include "ops/framework/invocation.h"
#include "ops/framework/reference.h"
#include "runtime/copy.h"

namespace kw::ops {
namespace {

std::vector<Slot> slots_of(const std::vector<Declaration>& declarations) {
  std::vector<Slot> slots;
  slots.reserve(declarations.size());
  for (const Declaration& each : declarations)
    slots.push_back({each.name, each.type_and_shape + (each.meaning.empty() ? "" : ": " + each.meaning),
                     each.is_optional, "", each.is_list});
  return slots;
}

void add_settings(const Definition& definition, Operator& op) {
  const auto has = [](const std::vector<Setting>& settings, std::string_view name) {
    return std::ranges::count(settings, name, &Setting::name) > 0;
  };
  const auto add_size = [&](const std::string& name, const std::string& value, const std::string& meaning) {
    if (!has(op.attributes, name) && !has(op.sizes, name)) op.sizes.push_back({name, value, meaning});
  };
  const auto type_meaning = [](const TypeVariable& variable) { return fmt::format("the type {}", variable.letter); };
  for (const std::string_view assignment : split(definition.example, " ")) {
    const std::string name(assignment.substr(0, assignment.find('=')));
    if (has(op.attributes, name)) op.example.emplace_back(assignment);
    add_size(name, std::string(assignment.substr(name.size() + 1)), name == "t" ? "rows, or tokens" : "");
  }
  std::vector<std::string> optional;
  for (const Declaration& input : definition.inputs) {
    if (input.variable != nullptr)
      add_size(input.variable->setting, input.variable->usual, type_meaning(*input.variable));
    if (input.is_optional) optional.push_back(input.name);
    if (input.has_any_shape && has(op.sizes, "shape") && &input != definition.inputs.data())
      add_size(input.name + "_shape", "", "`shape` unless given");
  }
  if (optional.empty()) return;
  add_size("with", "none", "");
  std::ranges::find(op.sizes, "with", &Setting::name)->meaning =
      fmt::format("any of {}, or none", fmt::join(optional, ","));
}

Cost cost_of(const Definition& definition, Invocation& call) {
  if (definition.cost != nullptr) return definition.cost(call);
  int64_t count = 0;
  int64_t bytes = 0;
  for (const NamedTensors* tensors : {&call.given(), &call.outputs()}) {
    for (const auto& [name, tensor] : *tensors) {
      count = std::max(count, tensor.count());
      bytes += tensor.count() * size_of(tensor.dtype());
    }
  }
  const DType dtype = (definition.inputs.empty() ? definition.outputs : definition.inputs)[0].dtype(call.bindings());
  call.bindings().bind("count", count);
  call.bindings().bind("e", size_of(dtype));
  return {static_cast<double>(call.size(definition.flops)),
          static_cast<double>(definition.bytes.empty() ? bytes : call.size(definition.bytes)),
          dtype == i8 || is_wide_float(dtype) ? dtype : f32};
}

}  // namespace

Operator operator_of(const Definition& definition) {
  const auto plan = [&definition](const NamedTensors& tensors, const Settings& settings) {
    return Invocation(definition, tensors, settings).finish();
  };
  Operator op{
      .name = definition.name,
      .kernel_types = definition.kernel_types,
      .summary = definition.summary,
      .inputs = slots_of(definition.inputs),
      .outputs = slots_of(definition.outputs),
      .attributes = definition.attributes,
      .sizes = {},
      .blank_inputs = [&definition](const Settings& settings) { return Generator::blank(definition, settings); },
      .randomise = [&definition](const NamedTensors& inputs, const Settings& settings,
                                 Random& random) { Generator::fill(definition, settings, inputs, random); },
      .prepare =
          [&definition, plan](NamedTensors inputs, const Settings& settings) {
            for (const Declaration& output : definition.outputs)
              if (inputs.contains(output.name)) inputs.at(output.name) = dense_copy(inputs.at(output.name));
            return plan(inputs, settings);
          },
      .reference =
          [&definition](const NamedTensors& inputs, const Settings& settings) {
            const Invocation call(definition, inputs, settings);
            Reference reference(call);
            definition.reference(reference);
            return std::move(reference).expected();
          },
      .cost =
          [&definition](const NamedTensors& inputs, const Settings& settings) {
            Invocation call(definition, inputs, settings);
            return cost_of(definition, call);
          },
      .plan = plan,
      .definition = &definition,
      .harden = definition.harden,
  };
  add_settings(definition, op);
  if (definition.ascend_slots.empty() && !definition.kernel_types.empty())
    for (const Declaration& input : definition.inputs) op.ascend_slots.push_back(input.name);
  for (const std::string_view slot : split(definition.ascend_slots, " "))
    if (!slot.empty()) op.ascend_slots.emplace_back(slot);
  return op;
}

}  // namespace kw::ops
