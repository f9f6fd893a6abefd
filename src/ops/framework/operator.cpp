#include "ops/framework/operator.h"

#include <algorithm>

#include "ops/framework/generator.h"
#include "ops/framework/invocation.h"
#include "ops/framework/reference.h"
#include "runtime/copy.h"

namespace kw::ops {
namespace {

bool has_setting(const Operator& op, std::string_view name) {
  return find_named(op.attributes, name) != nullptr || find_named(op.sizes, name) != nullptr;
}

void add_sizes(Operator& op) {
  const auto add = [&](const std::string& name, const std::string& value, const std::string& meaning) {
    if (!has_setting(op, name)) op.sizes.push_back({name, value, meaning});
  };
  for (const std::string& assignment : std::exchange(op.example, {})) {
    const std::string name = assignment.substr(0, assignment.find('='));
    if (has_setting(op, name)) op.example.push_back(assignment);
    add(name, assignment.substr(name.size() + 1), name == "t" ? "rows, or tokens" : "");
  }
  std::vector<std::string> optional;
  for (const Declaration& input : op.inputs) {
    if (input.variable != nullptr)
      add(input.variable->setting, input.variable->default_type, fmt::format("the type {}", input.variable->letter));
    if (input.is_optional) optional.push_back(input.name);
    if (input.has_any_shape && has_setting(op, "shape") && &input != op.inputs.data())
      add(input.name + "_shape", "", "`shape` unless given");
  }
  if (optional.empty()) return;
  add("with", "none", "");
  std::ranges::find(op.sizes, "with", &Setting::name)->meaning =
      fmt::format("any of {}, or none", fmt::join(optional, ","));
}

/// With a copy in place of each input that is updated.
NamedTensors kept_intact(const Operator& op, NamedTensors inputs) {
  for (const Declaration& output : op.outputs)
    if (inputs.contains(output.name)) inputs.at(output.name) = dense_copy(inputs.at(output.name));
  return inputs;
}

}  // namespace

Words::Words(const char* text) {
  for (const std::string_view word : split(text, " "))
    if (!word.empty()) emplace_back(word);
}

void add_defaults(Operator& op) {
  if (op.sizes.empty()) add_sizes(op);
  if (op.ascend_slots.empty() && !op.kernel_types.empty())
    for (const Declaration& input : op.inputs) op.ascend_slots.push_back(input.name);
}

std::vector<Setting> Operator::all_settings() const {
  std::vector<Setting> all(attributes.begin(), attributes.end());
  all.insert(all.end(), sizes.begin(), sizes.end());
  return all;
}

Settings Operator::example_settings(const std::vector<std::string>& assignments) const {
  std::vector<std::string> all(example.begin(), example.end());
  all.insert(all.end(), assignments.begin(), assignments.end());
  return settings(all);
}

Settings Operator::call_settings() const {
  Settings defaults({}, {});
  for (const Setting& attribute : attributes) defaults.add(attribute);
  for (const Setting& size : sizes)
    if (size.describes_files_too) defaults.add(size);
  return defaults;
}

std::string Operator::dtype_setting(const Declaration& input) const {
  return has_setting(*this, input.variable->setting) ? input.variable->setting : input.name + "_dtype";
}

DType Operator::generated_type(const Declaration& input, const Settings& settings) const {
  if (input.variable == nullptr) return input.fixed_type;
  const std::string setting = dtype_setting(input);
  return settings.dtype(settings.text(setting) == kSameAsDtype ? "dtype" : setting);
}

NamedTensors Operator::blank_inputs(const Settings& settings) const { return Generator::blank(*this, settings); }

NamedTensors Operator::random_inputs(const Settings& settings, uint64_t seed) const {
  NamedTensors tensors = blank_inputs(settings);
  Random random(seed);
  Generator::fill(*this, settings, tensors, random);
  return tensors;
}

NamedTensors Operator::hard_inputs(const Settings& settings, uint64_t seed) const {
  NamedTensors tensors = random_inputs(settings, seed);
  call(tensors, settings, host_target());  // refuses what `harden` could not make sense of
  Random random(~seed);
  if (harden != nullptr) harden(tensors, settings, random);
  return tensors;
}

Call Operator::call(const NamedTensors& tensors, const Settings& settings, const TargetInfo& target,
                    std::optional<void*> stream) const {
  return Invocation(*this, tensors, settings, target, current_stream(stream)).finish();
}

Call Operator::prepare(const NamedTensors& inputs, const Settings& settings, const TargetInfo& target) const {
  Call last = call(kept_intact(*this, inputs), settings, target);
  const auto packed = last.earlier.begin() + last.packing_steps;
  std::for_each(last.earlier.begin(), packed, [](const Call& step) { step.run({}); });
  last.earlier.erase(last.earlier.begin(), packed);
  return last;
}

NamedExpected Operator::expected(const NamedTensors& inputs, const Settings& settings) const {
  const NamedTensors copies = kept_intact(*this, inputs);
  const Invocation call(*this, copies, settings, host_target());
  Reference results(call);
  reference(results);
  return std::move(results).expected();
}

std::optional<double> Operator::touched(const std::string& tensor, bool is_output, const Quantities& quantities) const {
  // The performance database asks for each of its rows.
  thread_local std::unordered_map<std::string, Formula> parsed;
  for (const std::string& rule : is_output ? writes : reads)
    if (rule.starts_with(tensor) && rule[tensor.size()] == '=')
      return parsed.try_emplace(rule, std::string_view(rule).substr(tensor.size() + 1))
          .first->second.evaluate(quantities);
  const auto whole = quantities.find("#" + tensor);
  return whole == quantities.end() ? std::nullopt : std::optional(whole->second);
}

Cost Operator::cost(const NamedTensors& tensors, const Settings& settings) const {
  const Invocation call(*this, tensors, settings, host_target());
  Quantities quantities = measure != nullptr ? measure(call) : Quantities();
  quantities.merge(call.bindings().quantities());
  std::vector<std::tuple<const std::string&, bool, DType>> present;
  for (const bool is_output : {false, true}) {
    const NamedTensors& among = is_output ? call.outputs() : tensors;
    for (const Declaration& declared : is_output ? outputs : inputs) {
      const std::vector<std::string> names = declared.names_in(among);
      double elements = 0;
      for (const std::string& each : names) elements += static_cast<double>(among.at(each).count());
      quantities["#" + declared.name] = elements;
      quantities["count"] = std::max(quantities["count"], elements);
      if (!names.empty()) present.emplace_back(declared.name, is_output, among.at(names[0]).dtype());
    }
  }
  const auto known = [&](const std::optional<double>& value) {
    if (!value) internal_error(fmt::format("a formula of {}'s cost names an unknown quantity", name));
    return *value;
  };
  double bytes = 0;
  for (const auto& [tensor, is_output, dtype] : present)
    bytes += known(touched(tensor, is_output, quantities)) * static_cast<double>(size_of(dtype));
  return {flops.empty() ? 0 : known(Formula(flops).evaluate(quantities)), bytes,
          matmul_operand.empty() ? f32 : tensors.at(matmul_operand).dtype()};
}

}  // namespace kw::ops
