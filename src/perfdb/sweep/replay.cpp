#include "perfdb/sweep/replay.h"

#include "numeric/dtype.h"
#include "ops/framework/generator.h"
#include "perfdb/rows/meaning.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

const ops::Operator& replayable(const std::string& kernel) {
  const ops::Operator* op = operator_for(kernel);
  if (op == nullptr) fail("there is no operator that runs rows of {}", kernel);
  return *op;
}

DType known_type(const Slot& slot) {
  const std::optional<DType> dtype = dtype_of(slot.type);
  if (!dtype) fail("the type {} is not supported", slot.type);
  return *dtype;
}

}  // namespace

Replay::Replay(const std::string& kernel, const Row& row, double most_table_bytes)
    : op(replayable(kernel)),
      settings(op.example_settings({})),
      row(row),
      tensors(row),
      most_table_bytes(most_table_bytes) {
  give_default_types(kernel, tensors);
  // No type of ours could stand in for these, since it would move more bytes.
  for (const Slot& slot : tensors.inputs)
    if (element_bytes(slot.type) < 1) known_type(slot);
  for (size_t i = 0; i < std::min(tensors.inputs.size(), op.ascend_slots.size()); ++i)
    if (!tensors.inputs[i].is_absent()) given[op.ascend_slots[i]] = tensors.inputs[i];
  read_attributes();
  read_signatures();
}

const Slot& Replay::slot_at(const Slots& slots, size_t place, size_t least_rank, const char* side) {
  if (place >= slots.size()) fail("the row has no {} {}", side, place);
  if (slots[place].shape.size() < least_rank) fail("{} {} must have at least {} axes", side, place, least_rank);
  return slots[place];
}

void Replay::set(const std::string& name, const Shape& shape) {
  settings.set(name, fmt::format("[{}]", fmt::join(shape, ",")));
}

void Replay::set_type(const std::string& name, const Slot& slot) {
  settings.set(name, std::string(name_of(known_type(slot))));
}

void Replay::shrink(std::initializer_list<const char*> names, int64_t needed) {
  double bytes = 0;
  for (const char* name : names) {
    if (given[name].elements() == 0) fail("the row has no `{}`", name);
    bytes += given[name].elements() * element_bytes(given[name].type);
  }
  const int64_t rows = given[*names.begin()].shape[0];
  const double share = std::min(1.0, most_table_bytes / bytes);
  const int64_t kept = std::max({needed, static_cast<int64_t>(share * static_cast<double>(rows)), int64_t{1}});
  if (kept == rows) return;
  for (const char* name : names) given[name].shape[0] = kept;
  const bool is_output_too = std::ranges::count(op.outputs, *names.begin(), &ops::Declaration::name) > 0;
  saved_bytes += (is_output_too ? 2 : 1) * bytes * (1 - static_cast<double>(kept) / static_cast<double>(rows));
  notes.push_back(fmt::format("the first axis of `{}` was {} from {} to {}", fmt::join(names, "` and `"),
                              kept < rows ? "shrunk, to save memory," : "grown, to hold the tokens,", rows, kept));
}

void Replay::read_signatures() {
  const std::vector<ops::Declaration>& declarations = op.inputs;
  ops::Bindings bindings;
  for (const ops::Attribute& attribute : op.attributes)
    if (attribute.type == ops::Attribute::Type::size) bindings.bind(attribute.name, settings.integer(attribute.name));
  std::vector<std::string> optional;
  // A size made of several names can be read only once other tensors have settled those.
  for (const bool is_last_pass : {false, true}) {
    for (const ops::Declaration& declared : declarations) {
      if (!given.contains(declared.name) || declared.is_list) continue;
      const Slot& slot = given.at(declared.name);
      if (const ops::TypeVariable* variable = declared.variable;
          variable != nullptr && !bindings.type(variable->letter)) {
        const std::optional<DType> told = &declared == declarations.data() ? known_type(slot) : dtype_of(slot.type);
        // A cache either holds codes, or has the type of what goes into it.
        const bool suits = told && (variable->letter == 'K' ? ops::is_cache_code(*told) : variable->admits(*told));
        if (told && (suits || &declared == declarations.data())) set_type(op.dtype_setting(declared), slot);
        bindings.bind(variable->letter, op.generated_type(declared, settings));
      }
      if (declared.has_any_shape && settings.knows("shape")) {
        if (const std::string own = declared.name + "_shape"; settings.knows(own) || &declared == declarations.data())
          set(settings.knows(own) ? own : "shape", slot.shape);
      }
      if (slot.shape.empty()) continue;
      if (declared.is_optional && is_last_pass) optional.push_back(declared.name);
      if (!declared.match_shape(slot.shape, bindings))
        fail("`{}` must be {}, but is {}", declared.name, declared.explain(bindings), to_string(slot.shape));
    }
  }
  for (const ops::Setting& size : op.sizes)
    if (const std::optional<int64_t> value = bindings.size(size.name)) set(size.name, *value);
  if (bindings.leading) set("t", *bindings.leading);
  if (settings.knows("with") && op.name != "fused_attention")
    settings.set("with", optional.empty() ? "none" : fmt::to_string(fmt::join(optional, ",")));
  for (const ops::Declaration& declared : declarations)
    if (!declared.is_optional && !declared.is_list && !given.contains(declared.name) &&
        (declared.has_any_shape || &declared == declarations.data()))
      fail("the row has no `{}`", declared.name);
}

NamedTensors Replay::random_inputs() const {
  NamedTensors inputs = op.blank_inputs(settings);
  for (size_t i = 0; i < list.size(); ++i)
    inputs.insert_or_assign("x" + std::to_string(i), Tensor::zeros(settings.dtype("dtype"), list[i]));
  Random random(0);
  ops::Generator::fill(op, settings, inputs, random);
  return inputs;
}

void Replay::note_differences(const NamedTensors& inputs, const NamedTensors& outputs) {
  for (const auto& [name, slot] : given)
    if (inputs.contains(name) && dtype_of(slot.type) != inputs.at(name).dtype())
      notes.push_back(fmt::format("`{}` ran as {}", name, name_of(inputs.at(name).dtype())));
  for (size_t i = 0; i < std::min(tensors.outputs.size(), op.outputs.size()); ++i) {
    const std::string& name = op.outputs[i].name;
    const Shape& listed = tensors.outputs[i].shape;
    if (listed.empty() || inputs.contains(name)) continue;
    if (!outputs.contains(name))
      notes.push_back(fmt::format("`{}` was not written", name));
    else if (outputs.at(name).shape() != listed)
      notes.push_back(fmt::format("`{}` came out as {}", name, to_string(outputs.at(name).shape())));
  }
}

}  // namespace kw::perfdb
