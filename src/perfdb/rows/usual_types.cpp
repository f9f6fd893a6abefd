#include "perfdb/rows/usual_types.h"

#include "numeric/dtype.h"
#include "ops/framework/operator.h"
#include "perfdb/rows/meaning.h"

namespace kw::perfdb {
namespace {

class TypeChooser {
 public:
  TypeChooser(const ops::Operator& op, const Tensors& tensors, DType floats)
      : op_(op), settings_(op.example_settings({})), floats_(floats) {
    const ops::Declaration* first = input(0, tensors.inputs.size());
    const std::optional<DType> told = dtype_of(tensors.inputs.empty() ? "" : tensors.inputs[0].type);
    if (first != nullptr && first->variable != nullptr && told) types_[first->variable->letter] = *told;
    if (told && is_wide_float(*told)) floats_ = *told;
    if (settings_.knows("dst_type")) types_['U'] = types_.contains('T') && types_['T'] == f32 ? bf16 : f32;
  }

  /// Null for a slot that holds an attribute.
  const ops::Declaration* input(size_t place, size_t count) const {
    const std::vector<ops::Declaration>& inputs = op_.inputs;
    if (!inputs.empty() && inputs[0].is_list) return &inputs[place * inputs.size() / std::max<size_t>(count, 1)];
    if (place >= op_.ascend_slots.size()) return nullptr;
    const auto found = std::ranges::find(inputs, op_.ascend_slots[place], &ops::Declaration::name);
    return found == inputs.end() ? nullptr : &*found;
  }

  DType type_of(const ops::Declaration& declared) const {
    if (declared.variable == nullptr) return declared.fixed_type;
    const auto& [letter, meaning, admits, setting, usual] = *declared.variable;
    if (types_.contains(letter)) return types_.at(letter);
    const DType dtype = settings_.knows(setting) ? settings_.dtype(setting) : dtype_named(usual).value_or(bf16);
    return dtype == bf16 ? floats_ : dtype;
  }

 private:
  const ops::Operator& op_;
  ops::Settings settings_;
  DType floats_;
  std::map<char, DType> types_;
};

void complete(Slot& slot, DType dtype, bool is_there) {
  if (slot.type.empty()) slot.type = is_there ? profiler_name(dtype) : "DT_UNDEFINED";
  if (slot.format.empty()) slot.format = slot.is_absent() ? "NULL" : "ND";
}

}  // namespace

void give_usual_types(const std::string& kernel, Tensors& tensors, DType floats) {
  const ops::Operator* op = operator_for(kernel);
  if (op != nullptr) {
    const TypeChooser chooser(*op, tensors, floats);
    for (size_t i = 0; i < tensors.inputs.size(); ++i) {
      Slot& slot = tensors.inputs[i];
      const ops::Declaration* declared = chooser.input(i, tensors.inputs.size());
      if (op->name == "quant_matmul" && slot.shape.size() == 4 && slot.format.empty()) slot.format = "FRACTAL_NZ";
      const std::string name = i < op->ascend_slots.size() ? op->ascend_slots[i] : "";
      const DType scalar = name == "value" ? floats : i64;
      complete(slot, declared != nullptr ? chooser.type_of(*declared) : scalar,
               !slot.shape.empty() || std::ranges::count(op->attributes, name, &ops::Setting::name) > 0);
    }
    for (size_t i = 0; i < std::min(tensors.outputs.size(), op->outputs.size()); ++i)
      complete(tensors.outputs[i], chooser.type_of(op->outputs[i]), !tensors.outputs[i].shape.empty());
  }
  for (Slots* slots : {&tensors.inputs, &tensors.outputs})
    for (Slot& slot : *slots) complete(slot, floats, !slot.shape.empty());
}

void give_usual_types(const std::string& kernel, Row& row, DType floats) {
  Tensors tensors(row);
  give_usual_types(kernel, tensors, floats);
  tensors.write_to(row);
}

}  // namespace kw::perfdb
