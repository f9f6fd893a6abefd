// Writes an operator's launch(**inputs): it checks the inputs, allocates, makes views and calls the kernels' launchers.
#include "ops/module/launch_source.h"

#include <numeric>
#include <set>

#include "backend/triton/python.h"
#include "support/ranges.h"

namespace kw::ops {
namespace {

using triton::string_literal, triton::torch_dtype;
using Texts = std::vector<std::string>;
using Formulas = std::vector<Polynomial>;

std::string joined(const Texts& items) { return fmt::to_string(fmt::join(items, ", ")); }
std::string tuple_of(const Texts& items) { return fmt::format("({}{})", joined(items), items.size() == 1 ? "," : ""); }

class LaunchWriter {
 public:
  LaunchWriter(const Dispatcher& dispatcher, const GeneralCall& call, const Texts& functions)
      : op_(dispatcher.op), call_(call), memories_(call.own.memories), memory_names_(memories_.size()) {
    for (const char* own : {"device", "leading", "OPERATOR", "COMPILED_WITH"}) names_.take(own);
    for (const std::string& function : functions) names_.take(function);
    for (const Declaration& declared : op_.inputs) {
      for (size_t item = 0; declared.is_list || item == 0; ++item) {
        const Memory* input = find_named(memories_, declared.name + (declared.is_list ? std::to_string(item) : ""));
        if (input == nullptr) break;
        inputs_.emplace_back(input - memories_.data(), &declared);
        memory_names_[inputs_.back().first] = names_.take(input->name);
      }
    }
    for (const auto& [name, view] : call.own.outputs)
      if (memory_names_[view.memory].empty()) memory_names_[view.memory] = names_.take(name);
    for (size_t i = 0; i < call.names.size(); ++i)
      size_names_.push_back(call.ranges[i].is_fixed() ? "" : names_.take(call.names[i]));
  }

  std::string write(const std::vector<ModuleStep>& steps, const Texts& functions) && {
    text_ = "def launch(**inputs):\n";
    write_docstring();
    text_ += "    import torch\n\n";
    take_inputs();
    learn_sizes();
    check_inputs();
    text_ += "\n";
    for (size_t i = 0; i < steps.size(); ++i) write_step(steps[i], functions[i]);
    write_results();
    return std::move(text_);
  }

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += "    " + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  void call(const std::string& head, const Texts& arguments) { text_ += triton::call_lines(4, head, arguments); }

  Formulas formulas(const Slots& slots) const {
    return mapped(slots, [&](Slot slot) { return call_.formulas[slot]; });
  }
  Texts texts(const Slots& slots) const {
    return mapped(slots, [&](Slot slot) { return call_.formulas[slot].text(size_names_); });
  }
  Texts shape_with(const char* leading, const Slots& shape, const Declaration& declared) const {
    Texts sizes = texts(shape);
    if (declared.has_leading_axes && !call_.formulas[shape[0]].constant()) sizes[0] = leading;
    return sizes;
  }
  bool is_updated(const Declaration& input) const { return find_named(op_.outputs, input.name) != nullptr; }

  void write_docstring() {
    Texts outputs = mapped(op_.outputs, &Declaration::name);
    std::erase_if(outputs, [&](const std::string& name) { return !call_.own.outputs.contains(name); });
    line("\"\"\"Returns a dict of {}. The attributes are those of COMPILED_WITH.\n", joined(outputs));
    for (const auto& [memory, declared] : inputs_)
      line("{}: {}[{}]{}", memories_[memory].name, name_of(memories_[memory].dtype),
           joined(shape_with("...", memories_[memory].shape, *declared)),
           is_updated(*declared) ? ", updated in place" : "");
    line(R"(""")");
  }

  void take_inputs() {
    const Texts names =
        mapped(inputs_, [&](const Input& input) { return string_literal(memories_[input.first].name); });
    Texts arguments{"inputs"};
    arguments.insert(arguments.end(), names.begin(), names.end());
    call("_check_names", arguments);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto& [memory, declared] = inputs_[i];
      line("{} = _input(inputs, {}, {}, rank={}{})", memory_names_[memory], names[i],
           torch_dtype(memories_[memory].dtype), memories_[memory].shape.size() - (declared->has_leading_axes ? 1 : 0),
           declared->has_leading_axes ? ", leading_axes=True" : "");
    }
    if (inputs_.empty()) return line("device = None");
    call("device = _device_of", mapped(inputs_, [&](const Input& input) { return memory_names_[input.first]; }));
  }

  void learn_sizes() {
    const auto leads = std::ranges::find_if(inputs_, [](const auto& input) { return input.second->has_leading_axes; });
    if (leads != inputs_.end()) {
      const Memory& memory = memories_[leads->first];
      line("leading = {}.shape{}", memory_names_[leads->first],
           memory.shape.size() > 1 ? fmt::format("[:-{}]", memory.shape.size() - 1) : "");
      if (const std::optional<int64_t> rows = call_.formulas[memory.shape[0]].constant())
        line("_check_size(\"t\", leading.numel(), {0}, {0})", *rows);
    }
    for (const SizeSource& source : call_.sources) {
      const bool has_leading = find_by(inputs_, &Input::first, source.memory)->second->has_leading_axes;
      const int64_t axis =
          static_cast<int64_t>(source.axis) - (has_leading ? std::ssize(memories_[source.memory].shape) : 0);
      std::string size = has_leading && source.axis == 0
                             ? "leading.numel()"
                             : fmt::format("{}.shape[{}]", memory_names_[source.memory], axis);
      if (source.rest != 0) size = fmt::format("({} - ({}))", size, source.rest.text(size_names_));
      if (source.multiple != 1) size += fmt::format(" // {}", source.multiple);
      line("{} = {}", size_names_[source.variable], size);
    }
  }

  void check_inputs() {
    for (const SizeSource& source : call_.sources) {
      const auto [least, most, step] = call_.ranges[source.variable];
      Texts limits;
      if (least > 0 || source.rest != 0) limits.push_back(fmt::format("least={}", least));
      if (most < SizeRange::kUnlimited) limits.push_back(fmt::format("most={}", most));
      if (step > 1) limits.push_back(fmt::format("step={}", step));
      if (!limits.empty())
        line("_check_size({}, {}, {})", string_literal(call_.names[source.variable]), size_names_[source.variable],
             joined(limits));
    }
    for (const auto& [memory, declared] : inputs_) {
      const auto is_from_here = [memory = memory](const SizeSource& source) {
        return source.memory == memory && source.multiple == 1;
      };
      Texts shape = texts(memories_[memory].shape);
      if (std::ranges::count_if(call_.sources, is_from_here) == std::ssize(shape)) continue;
      if (declared->has_leading_axes) shape[0] = "*leading";
      line("_check_shape({}, {}, {})", string_literal(memories_[memory].name), memory_names_[memory], joined(shape));
    }
    Texts updated, others;
    for (const auto& [memory, declared] : inputs_) {
      const std::string& name = memory_names_[memory];
      if (declared->has_leading_axes) line("{0} = {0}.view({1})", name, joined(texts(memories_[memory].shape)));
      (is_updated(*declared) ? updated : others).push_back(string_literal(memories_[memory].name) + ": " + name);
    }
    if (!updated.empty()) call("_require_apart", {"{" + joined(updated) + "}", "{" + joined(others) + "}"});
  }

  /// Memory is allocated just before its first use, and scratch is named for that.
  const std::string& allocated(size_t index, const std::string& use) {
    const Memory& memory = memories_[index];
    std::string& name = memory_names_[index];
    if (memory.kind == Memory::Kind::input || !allocated_.insert(index).second) return name;
    const bool is_constant = memory.kind == Memory::Kind::constant;
    if (name.empty()) name = names_.take(use + (is_constant ? "_constant" : "_scratch"));
    const std::string dtype = "dtype=" + torch_dtype(memory.dtype);
    if (is_constant) {
      Texts contents = texts(memory.contents);
      if (contents.empty()) contents.emplace_back();
      contents.front().insert(0, "[");
      contents.back() += "]";
      contents.insert(contents.end(), {dtype, "device=device"});
      call(name + " = torch.tensor", contents);
    } else {
      call(name + (memory.kind == Memory::Kind::zeros ? " = torch.zeros" : " = torch.empty"),
           {tuple_of(texts(memory.shape)), dtype, "device=device"});
    }
    return name;
  }

  /// A shape with its strides. The strides of axes of 1 are 0, so that they compare equal.
  struct Arrangement {
    Formulas shape, strides;

    Arrangement(Formulas sizes, Formulas steps) : shape(std::move(sizes)), strides(std::move(steps)) {
      for (size_t axis = 0; axis < shape.size(); ++axis)
        if (shape[axis] == 1) strides[axis] = 0;
    }
    static Arrangement row_major(const Formulas& shape) {
      Formulas strides(shape.size(), 1);
      for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
      return {shape, strides};
    }
    Polynomial count() const { return std::accumulate(shape.begin(), shape.end(), Polynomial(1), std::multiplies()); }
    bool operator==(const Arrangement&) const = default;

    /// For each axis, the one of `other` that it is, if they all are.
    std::optional<Shape> order_in(const Arrangement& other) const {
      Shape order;
      for (size_t axis = 0; axis < shape.size(); ++axis)
        for (int64_t from = 0; from < std::ssize(other.shape) && order.size() == axis; ++from)
          if (shape[axis] == other.shape[from] && strides[axis] == other.strides[from] &&
              std::ranges::count(order, from) == 0)
            order.push_back(from);
      return order.size() == shape.size() && order.size() == other.shape.size() ? std::optional(order) : std::nullopt;
    }
  };

  /// The plainest expression for a view, without its flips and as its storage.
  std::string view_of(const View& view, const std::string& use) {
    const Memory& memory = memories_[view.memory];
    std::string tensor = allocated(view.memory, use);
    if (torch_dtype(view.dtype) != torch_dtype(memory.dtype))
      tensor += fmt::format(".view({})", torch_dtype(view.dtype));
    const Arrangement whole = Arrangement::row_major(formulas(memory.shape));
    const Arrangement wanted(formulas(view.shape), formulas(view.strides));
    const Polynomial& offset = call_.formulas[view.offset];
    if (offset == 0 && wanted == whole) return tensor;
    if (offset == 0 && wanted == Arrangement::row_major(wanted.shape) && wanted.count() == whole.count())
      return fmt::format("{}.view({})", tensor, view.shape.empty() ? "()" : joined(texts(view.shape)));
    if (const std::optional<Shape> order = wanted.order_in(whole); order && offset == 0)
      return fmt::format("{}.permute({})", tensor, fmt::join(*order, ", "));
    return fmt::format("_view({}, {}, {}{})", tensor, tuple_of(texts(view.shape)), tuple_of(texts(view.strides)),
                       offset == 0 ? "" : ", " + offset.text(size_names_));
  }

  /// PyTorch has no view that runs backwards or is in NZ, so the kernel gets a copy. `afterwards` copies it back.
  std::string tensor_argument(const View& view, const ir::TensorInfo& parameter, Texts& afterwards) {
    std::string plain = view_of(view, parameter.name);
    if (view.flipped.empty() && view.matrix.empty()) return plain;
    const bool is_nz = !view.matrix.empty();
    std::string copy = names_.take(parameter.name + (is_nz ? "_nd" : "_reversed"));
    const std::string flip = fmt::format(".flip({})", fmt::join(view.flipped, ", "));
    line("{} = {}", copy, is_nz ? fmt::format("_from_nz({})", plain) : plain + flip);
    if (!is_read_only(parameter.role))
      afterwards.push_back(is_nz ? fmt::format("_store_nz({}, {})", plain, copy)
                                 : fmt::format("{}.copy_({}{})", plain, copy, flip));
    if (!is_nz) return copy;
    return fmt::format("{}[..., : {}]{}", copy, fmt::join(texts(view.matrix), ", : "), view.is_transposed ? ".mT" : "");
  }

  void write_step(const ModuleStep& step, const std::string& function) {
    Texts arguments, afterwards;
    for (size_t i = 0; i < step.arguments.size(); ++i) {
      const PlannedArgument& argument = step.arguments[i];
      const auto pass = [&](const View& view) {
        return tensor_argument(view, step.kernel.tensors[step.kernel.parameters[i].tensor], afterwards);
      };
      if (const auto* view = std::get_if<View>(&argument))
        arguments.push_back(pass(*view));
      else if (const auto* list = std::get_if<std::vector<View>>(&argument))
        arguments.push_back(fmt::format("[{}]", joined(mapped(*list, pass))));
      else if (const auto* slot = std::get_if<Slot>(&argument))
        arguments.push_back(call_.formulas[*slot].text(size_names_));
      else
        arguments.push_back(triton::literal(Number::of_real(std::get<double>(argument)), f64));
    }
    call(function, arguments);
    for (const std::string& statement : afterwards) line("{}", statement);
  }

  void write_results() {
    Texts results;
    for (const Declaration& declared : op_.outputs) {
      const auto found = call_.own.outputs.find(declared.name);
      if (found == call_.own.outputs.end()) continue;
      const std::string name = string_literal(declared.name);
      std::string tensor = view_of(found->second, declared.name);
      if (memories_[found->second.memory].kind == Memory::Kind::input) {
        tensor = fmt::format("_updated(inputs[{}], {})", name, tensor);
      } else if (declared.has_leading_axes) {
        Texts shape = texts(found->second.shape);
        shape[0] = "*leading";
        tensor += fmt::format(".view({})", shape.size() == 1 ? "leading" : joined(shape));
      }
      results.push_back(fmt::format("{}={}", declared.name, tensor));
    }
    call("return dict", results);
  }

  using Input = std::pair<size_t, const Declaration*>;

  const Operator& op_;
  const GeneralCall& call_;
  const std::vector<Memory>& memories_;
  std::vector<Input> inputs_;  ///< Their memories, in the order of the definition.
  Texts memory_names_, size_names_;
  triton::Names names_;
  std::set<size_t> allocated_;
  std::string text_;
};

}  // namespace

std::string launch_source(const Dispatcher& dispatcher, const GeneralCall& call, const std::vector<ModuleStep>& steps,
                          const std::vector<std::string>& functions) {
  Texts settings;
  for (const auto& [name, value] : dispatcher.settings.values()) settings.push_back(fmt::format("{}={}", name, value));
  const std::string launch = LaunchWriter(dispatcher, call, functions).write(steps, functions);
  return fmt::format("OPERATOR = {}\nCOMPILED_WITH = {}\n\n\n{}", string_literal(dispatcher.op.name),
                     string_literal(fmt::to_string(fmt::join(settings, " "))), launch);
}

}  // namespace kw::ops
