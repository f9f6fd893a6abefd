#include "ops/module/operator_module.h"

#include "backend/backends.h"
#include "backend/driver.h"
#include "backend/triton/module.h"
#include "ops/module/launch_source.h"
#include "runtime/interruption.h"
#include "support/ranges.h"

namespace kw::ops {
namespace {

/// Tells a kernel what its launch guarantees, which removes most of its checks and masks.
class Specialiser {
 public:
  Specialiser(const GeneralCall& call, size_t step)
      : call_(call), step_{KernelAccess::ir(call.own.call.steps()[step]->kernel()), {}, {}}, kernel_(step_.kernel) {
    const std::vector<PlannedArgument>& arguments = call.own.launches[step];
    const std::vector<ir::Parameter> parameters = std::exchange(kernel_.parameters, {});
    for (size_t i = 0; i < parameters.size(); ++i)
      if (parameters[i].is_tensor()) settle_sizes(kernel_.tensors[parameters[i].tensor], arguments[i]);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Slot* slot = std::get_if<Slot>(&arguments[i]);
      if (slot != nullptr && settle(parameters[i].scalar, call.formulas[*slot], false)) continue;
      kernel_.parameters.push_back(parameters[i]);
      step_.arguments.push_back(arguments[i]);
    }
    std::erase_if(kernel_.sizes, [&](ir::Value size) { return replacements_.contains(size); });
    for (ir::TensorInfo& tensor : kernel_.tensors)
      for (ir::Value& size : tensor.shape) size = resolve(replacements_, size);
    replace_uses(kernel_, replacements_);
    find_layouts();
  }

  ModuleStep result() && { return std::move(step_); }

 private:
  /// Whether something else takes the value's place.
  bool settle(ir::Value value, const Polynomial& formula, bool is_size) {
    if (kernel_.known(value) || replacements_.contains(value)) return true;
    const DType dtype = kernel_.type(value).dtype;
    const auto* same = find_by(sizes_, &Size::formula, formula);
    if (const std::optional<int64_t> fixed = formula.constant())
      replacements_[value] = kernel_.constant(dtype, number_from_integer(*fixed, dtype));
    else if (same != nullptr && same->value != value && dtype == i64)
      replacements_[value] = same->value;
    else if (same == nullptr && is_size)
      sizes_.push_back({formula, value});
    return replacements_.contains(value);
  }

  void settle_sizes(const ir::TensorInfo& tensor, const PlannedArgument& argument) {
    const auto* view = std::get_if<View>(&argument);
    if (view == nullptr) {
      settle(tensor.shape[0], std::ssize(std::get<std::vector<View>>(argument)), true);
      return;
    }
    Slots shape = view->shape;
    if (!view->matrix.empty()) {
      shape.resize(shape.size() - 4);
      shape.insert(shape.end(), {view->matrix[view->is_transposed ? 1 : 0], view->matrix[view->is_transposed ? 0 : 1]});
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) settle(tensor.shape[axis], call_.formulas[shape[axis]], true);
  }

  int unit_axis_of(const View& view) const {
    const auto rank = static_cast<int>(view.shape.size());
    if (!view.matrix.empty()) return rank - (view.is_transposed ? 4 : 3);
    const auto is_one = [&](const Slots& slots, int axis) { return call_.formulas[slots[axis]] == 1; };
    for (int axis = rank; axis-- > 0;)
      if (is_one(view.strides, axis) && !is_one(view.shape, axis)) return axis;
    return rank > 0 && is_one(view.shape, rank - 1) ? rank - 1 : -1;
  }

  void find_layouts() {
    step_.layouts = usual_layouts(kernel_);
    std::map<size_t, std::vector<int>> tensors_in;
    for (size_t i = 0; i < kernel_.parameters.size(); ++i) {
      const auto* view = std::get_if<View>(&step_.arguments[i]);
      if (view == nullptr) continue;
      step_.layouts[kernel_.parameters[i].tensor].unit_axis = unit_axis_of(*view);
      tensors_in[view->memory].push_back(kernel_.parameters[i].tensor);
    }
    for (const auto& [memory, tensors] : tensors_in)
      if (!std::ranges::all_of(tensors, [&](int tensor) { return is_read_only(kernel_.tensors[tensor].role); }))
        for (const int tensor : tensors) step_.layouts[tensor].memory = tensors[0];
  }

  struct Size {
    Polynomial formula;
    ir::Value value;
  };

  const GeneralCall& call_;
  ModuleStep step_;
  ir::Kernel& kernel_;
  std::vector<Size> sizes_;
  ir::ValueMap<ir::Value> replacements_;
};

/// A kernel's size that is just a variable shares its name. If the signatures have none for it, a setting such as
/// matmul's `k` is better than an axis's number.
void share_names(const Operator& op, GeneralCall& call, ModuleStep& step) {
  ir::Kernel& kernel = step.kernel;
  const auto is_free = [&](const std::string& name) {
    return find_by(kernel.values, &ir::ValueInfo::name, name) == nullptr && find_named(kernel.tensors, name) == nullptr;
  };
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const auto* view = std::get_if<View>(&step.arguments[i]);
    for (size_t axis = 0; view != nullptr && view->matrix.empty() && axis < view->shape.size(); ++axis) {
      const Polynomial& formula = call.formulas[view->shape[axis]];
      if (formula.constant()) continue;
      const Factor factor{formula.terms().rbegin()->first[0].variable};
      std::string& own = kernel[kernel.tensors[kernel.parameters[i].tensor].shape[axis]].name;
      std::string& shared = call.names[factor.variable];
      if (formula != Polynomial(factor) || own.empty()) continue;
      if (shared.find("_dim") != std::string::npos && find_named(op.sizes, own) != nullptr &&
          std::ranges::count(call.names, own) == 0)
        shared = own;
      if (own.find('.') != std::string::npos && is_free(shared)) own = shared;
    }
  }
}

}  // namespace

OperatorModule::OperatorModule(const Operator& op, const NamedTensors& inputs, const Settings& settings,
                               const TargetInfo& target)
    : dispatcher_{op, settings, target}, call_(generalise(dispatcher_, inputs)) {
  for (size_t step = 0; step < call_.own.launches.size(); ++step)
    share_names(op, call_, steps_.emplace_back(Specialiser(call_, step).result()));
}

bool OperatorModule::reads_as_nz(const std::string& input) const {
  const auto is_nz = [&](const PlannedArgument& argument) {
    const auto* view = std::get_if<View>(&argument);
    return view != nullptr && !view->matrix.empty() && call_.own.memories[view->memory].name == input;
  };
  return std::ranges::any_of(steps_,
                             [&](const ModuleStep& step) { return std::ranges::any_of(step.arguments, is_nz); });
}

std::string OperatorModule::text() const {
  triton::Module module(dispatcher_.target);
  std::map<std::string, std::string> by_fingerprint;
  std::vector<std::string> functions;
  for (const ModuleStep& step : steps_) {
    const CompileOptions options{.target = dispatcher_.target, .layouts = step.layouts, .verifies_each_pass = true};
    std::string& function = by_fingerprint[fingerprint(step.kernel, options)];
    if (function.empty())
      function = module.add(result_of_compilation(
          [kernel = step.kernel, options] { return lower(backend_of(backend_named("triton")), kernel, options); }));
    functions.push_back(function);
  }
  return module.text(fmt::format("{}: {}", dispatcher_.op.name, dispatcher_.op.summary),
                     launch_source(dispatcher_, call_, steps_, functions));
}

}  // namespace kw::ops
