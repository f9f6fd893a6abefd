#include "numeric/dtype.h"
#include "ops/framework/operator.h"
#include "perfdb/rows/meaning.h"
#include "support/ranges.h"

namespace kw::perfdb {
namespace {

/// Null for a slot that holds an attribute.
const ops::Declaration* input_at(const ops::Operator& op, size_t place, size_t count) {
  if (!op.inputs.empty() && op.inputs[0].is_list)
    return &op.inputs[place * op.inputs.size() / std::max<size_t>(count, 1)];
  return place < op.ascend_slots.size() ? find_by(op.inputs, &ops::Declaration::name, op.ascend_slots[place]) : nullptr;
}

void complete(Slot& slot, DType dtype, bool is_there) {
  if (slot.type.empty()) slot.type = is_there ? profiler_name(dtype) : "DT_UNDEFINED";
  if (slot.format.empty()) slot.format = slot.is_absent() ? "NULL" : "ND";
}

void complete_by_signature(const ops::Operator& op, Tensors& tensors, DType floats) {
  const ops::Settings settings = op.example_settings({});
  const ops::Declaration* first = input_at(op, 0, tensors.inputs.size());
  const std::optional<DType> told = dtype_of(tensors.inputs.empty() ? "" : tensors.inputs[0].type);
  std::map<char, DType> types;
  if (first != nullptr && first->variable != nullptr && told) types[first->variable->letter] = *told;
  if (settings.knows("dst_type")) types['U'] = types.contains('T') && types['T'] == f32 ? bf16 : f32;
  const auto type_of = [&](const ops::Declaration& declared) {
    if (declared.variable == nullptr) return declared.fixed_type;
    const auto& [letter, meaning, admits, setting, fallback] = *declared.variable;
    if (types.contains(letter)) return types.at(letter);
    if (std::string_view(fallback) == ops::kSameAsDtype) return told.value_or(floats);
    const DType dtype = settings.knows(setting) ? settings.dtype(setting) : dtype_named(fallback).value_or(bf16);
    return dtype != bf16 ? dtype : told && is_wide_float(*told) ? *told : floats;
  };
  for (size_t i = 0; i < tensors.inputs.size(); ++i) {
    Slot& slot = tensors.inputs[i];
    const ops::Declaration* declared = input_at(op, i, tensors.inputs.size());
    if (op.name == "quant_matmul" && slot.shape.size() == 4 && slot.format.empty()) slot.format = "FRACTAL_NZ";
    const std::string name = i < op.ascend_slots.size() ? op.ascend_slots[i] : "";
    const DType scalar = name == "value" ? floats : i64;
    complete(slot, declared != nullptr ? type_of(*declared) : scalar,
             !slot.shape.empty() || std::ranges::count(op.attributes, name, &ops::Setting::name) > 0);
  }
  for (size_t i = 0; i < std::min(tensors.outputs.size(), op.outputs.size()); ++i)
    complete(tensors.outputs[i], type_of(op.outputs[i]), !tensors.outputs[i].shape.empty());
}

}  // namespace

void give_default_types(const std::string& kernel, Tensors& tensors, DType floats) {
  if (const ops::Operator* op = operator_for(kernel)) complete_by_signature(*op, tensors, floats);
  for (Slots* slots : {&tensors.inputs, &tensors.outputs})
    for (Slot& slot : *slots) complete(slot, floats, !slot.shape.empty());
}

void give_default_types(const std::string& kernel, Row& row, DType floats) {
  Tensors tensors(row);
  give_default_types(kernel, tensors, floats);
  tensors.write_to(row);
}

}  // namespace kw::perfdb
