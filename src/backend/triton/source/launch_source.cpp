// `launch` of a module that holds one kernel. It takes any sizes.
#include "backend/triton/source/host_source.h"
#include "support/ranges.h"

namespace kw::triton {
namespace {

class LaunchPrinter {
 public:
  LaunchPrinter(const ir::Kernel& kernel, const std::string& function) : kernel_(kernel), function_(function) {
    names_.take(function);
    for (const ir::Parameter& parameter : kernel.parameters) variables_.push_back(names_.take(name_of(parameter)));
  }

  std::string print() {
    const bool is_imported =
        std::ranges::any_of(kernel_.parameters, [&](const ir::Parameter& each) { return name_of(each) == "grid.x"; });
    take_inputs(is_imported);
    is_imported ? take_pointers() : allocate_outputs();
    text_ += call_lines(4, function_, arguments_);
    return fmt::format("def launch(**inputs):\n    \"\"\"{}\"\"\"\n    import torch\n\n{}    return {}\n",
                       is_imported
                           ? "Takes the kernel's arguments by name, and `grid`. Returns the tensors that it may write."
                           : "Takes the kernel's arguments by name, and returns its outputs. Those may be passed too.",
                       text_, dict_of(true));
  }

 private:
  const std::string& name_of(const ir::Parameter& parameter) const {
    return parameter.is_tensor() ? kernel_.tensors[parameter.tensor].name : kernel_[parameter.scalar].name;
  }
  std::optional<ir::Role> role_of(size_t position) const {
    const ir::Parameter& parameter = kernel_.parameters[position];
    return parameter.is_tensor() ? std::optional(kernel_.tensors[parameter.tensor].role) : std::nullopt;
  }
  void line(const std::string& statement) { text_ += "    " + statement + "\n"; }

  std::string dict_of(bool written) const {
    std::vector<std::string> entries;
    for (size_t i = 0; i < variables_.size(); ++i) {
      const std::string& name = name_of(kernel_.parameters[i]);
      if (!role_of(i) || is_read_only(kernel_.tensors[kernel_.parameters[i].tensor].role) == written) continue;
      entries.push_back(
          role_of(i) == ir::Role::list
              ? fmt::format("**{{f\"{}[{{i}}]\": each for i, each in enumerate({})}}", name, variables_[i])
              : fmt::format("{}: {}", string_literal(name), variables_[i]));
    }
    return fmt::format("{{{}}}", fmt::join(entries, ", "));
  }

  void take_inputs(bool is_imported) {
    std::vector<std::string> needed, optional, left, right;
    for (size_t i = 0; i < variables_.size(); ++i) {
      const std::string& name = name_of(kernel_.parameters[i]);
      if (is_imported && (name.starts_with("grid.") || name.ends_with(".offset"))) continue;
      const bool is_optional = !is_imported && role_of(i) == ir::Role::output;
      (is_optional ? optional : needed).push_back(string_literal(name));
      (is_optional ? right : left).push_back(variables_[i]);
    }
    if (is_imported) needed.push_back(string_literal("grid")), left.emplace_back("grid");
    for (const ir::Value size : kernel_.sizes) {
      const auto gives_it = [&](const ir::TensorInfo& tensor) {
        return tensor.role != ir::Role::output && std::ranges::count(tensor.shape, size) > 0;
      };
      if (is_imported || std::ranges::any_of(kernel_.tensors, gives_it)) continue;
      optional.push_back(string_literal(kernel_[size].name));
      right.push_back(open_sizes_[size] = names_.take(kernel_[size].name));
    }
    left.insert(left.end(), right.begin(), right.end());
    text_ += call_lines(
        4, fmt::format("[{}] = _take", fmt::join(left, ", ")),
        {"inputs", fmt::format("[{}]", fmt::join(needed, ", ")), fmt::format("[{}]", fmt::join(optional, ", "))});
    arguments_ = variables_;
  }

  /// A pointer is a storage and an offset.
  void take_pointers() {
    require_apart();
    for (size_t i = 0; i < variables_.size(); ++i)
      if (role_of(i)) {
        arguments_[i] = names_.take(variables_[i] + "_storage");
        line(fmt::format("{}, {} = _storage({}, {})", arguments_[i], variables_[i + 1], variables_[i],
                         torch_dtype(kernel_.tensors[kernel_.parameters[i].tensor].dtype)));
      }
    line(fmt::format("{} = (*grid, 1, 1)[:3]", fmt::join(std::span(variables_).last(3), ", ")));
  }

  void allocate_outputs() {
    ir::ValueMap<std::string> sizes = open_sizes_;
    std::vector<std::string> given;
    for (size_t i = 0; i < variables_.size(); ++i) {
      if (!role_of(i) || role_of(i) == ir::Role::output) continue;
      const ir::TensorInfo& tensor = kernel_.tensors[kernel_.parameters[i].tensor];
      for (const std::string& statement : take_sizes(kernel_, tensor, variables_[i], names_, sizes)) line(statement);
      given.push_back((tensor.role == ir::Role::list ? "*" : "") + variables_[i]);
    }
    const std::string device = given.empty() ? "" : fmt::format(", device=_device_of({})", fmt::join(given, ", "));
    for (size_t i = 0; i < variables_.size(); ++i) {
      if (role_of(i) != ir::Role::output) continue;
      const ir::TensorInfo& tensor = kernel_.tensors[kernel_.parameters[i].tensor];
      line(fmt::format("if {} is None:", variables_[i]));
      for (const ir::Value size : tensor.shape)
        if (open_sizes_.contains(size))
          line(fmt::format(
              "    if {} is None:\n            raise TypeError({})", open_sizes_[size],
              string_literal(fmt::format("launch needs `{}`, or its size `{}`", tensor.name, kernel_[size].name))));
      const auto shape = mapped(tensor.shape, [&](ir::Value size) {
        return sizes.contains(size) ? sizes[size] : std::to_string(kernel_.known(size).value());
      });
      line(fmt::format("    {} = torch.empty([{}], dtype={}{})", variables_[i], fmt::join(shape, ", "),
                       torch_dtype(tensor.dtype), device));
    }
    require_apart();
  }

  void require_apart() { text_ += call_lines(4, "_require_apart", {dict_of(true), dict_of(false)}); }

  const ir::Kernel& kernel_;
  const std::string& function_;
  Names names_;
  std::vector<std::string> variables_, arguments_;  // one for each parameter
  ir::ValueMap<std::string> open_sizes_;            // those that only outputs have
  std::string text_;
};

}  // namespace

std::string launch_source(const ir::Kernel& kernel, const std::string& function) {
  return LaunchPrinter(kernel, function).print();
}

}  // namespace kw::triton
