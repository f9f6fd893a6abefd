// One call of an operator while it is planned: its checked tensors and sizes, and the launches so far.
#pragma once

#include <type_traits>

#include "ops/framework/definition.h"
#include "ops/framework/parameters.h"
#include "ops/framework/views.h"
#include "support/fail.h"

namespace kw::ops {

class Invocation {
 public:
  /// Checks the inputs against their signatures, and runs the definition's `plan`. `given` may hold outputs too.
  Invocation(const Definition& definition, const NamedTensors& given, const Settings& settings);
  Call finish() &&;

  const Settings& settings;
  const NamedTensors& given() const { return given_; }
  const NamedTensors& outputs() const { return outputs_; }
  Bindings& bindings() { return bindings_; }

  bool has(const std::string& name) const { return given_.contains(name); }
  const Tensor& operator[](const std::string& name) const;
  std::optional<Tensor> optional(const std::string& name) const;
  std::vector<Tensor> list(const std::string& name) const;
  /// A name in the signatures, or a Formula of them.
  int64_t size(std::string_view formula) const;
  /// An attribute that names one of `rank` axes. A negative one counts from the last.
  int axis(const std::string& attribute, int rank) const {
    return checked_axis(attribute, settings.integer(attribute), rank);
  }
  int checked_axis(const std::string& attribute, int64_t axis, int rank) const;

  /// Where to write an output: the caller's tensor or a new one. The shape is the signature's unless it is given.
  Tensor output(const std::string& name, const std::optional<Shape>& shape = std::nullopt, bool zeroed = false);
  /// The same for an output that may not be written completely. A new one holds zeros.
  Tensor partial_output(const std::string& name);

  /// An input, an output or an attribute as an argument of the same name. The axes of "..." become one.
  Passed in(const char* name);
  Passed out(const char* name);
  Passed real(const char* name) const { return {name, settings.real(name)}; }

  /// Memory that one launch passes to the next.
  Tensor scratch(DType dtype, Shape shape, bool zeroed = false);
  /// A view if the strides allow it, and otherwise a copy.
  Tensor reshape(const Tensor& tensor, Shape shape);
  /// The same for a tensor that is about to be written. A copy is written back after every launch.
  Tensor reshape_output(const Tensor& tensor, Shape shape, bool is_read_too = false);

  /// Adds a launch. `body` is traced once for each combination of constants and of the arguments' names, types and
  /// ranks.
  template <size_t Count, typename... Constants>
  void launch(void (*body)(Builder&, const Parameters&, Constants...), Passed (&&arguments)[Count],
              std::type_identity_t<Constants>... constants) {
    static_assert((std::has_unique_object_representations_v<Constants> && ...), "their bytes are the key");
    std::string key;
    key.reserve(kUsualKeyBytes);
    const auto append = [&](const auto& value) { key.append(reinterpret_cast<const char*>(&value), sizeof value); };
    append(body);
    (append(constants), ...);
    add(Parameters::call(definition_.name, std::move(key), arguments,
                         [=](Builder& k, const Parameters& p) { body(k, p, constants...); }));
  }
  /// Offers the tuner another way to make the last launch. `launch_again` adds it, with the same arguments.
  void offer(const std::string& name, const std::function<void()>& launch_again);
  void add(Call call) { steps_.push_back(std::move(call)); }

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail("{}: {}", definition_.name, fmt::format(format, std::forward<Args>(args)...));
  }
  /// Says what a given tensor must be.
  [[noreturn]] void refuse_tensor(const std::string& name, std::string_view wanted) const;

 private:
  static constexpr size_t kUsualKeyBytes = 160;

  void bind_inputs();
  void separate_from_updates();
  const Declaration* declaration(const std::vector<Declaration>& among, std::string_view name) const;
  Shape with_one_leading_axis(const Declaration& declaration, const Tensor& tensor) const;
  /// New memory that is copied to `tensor` at the end.
  Tensor stand_in(const Tensor& tensor);

  const Definition& definition_;
  const NamedTensors& given_;
  NamedTensors copies_;
  NamedTensors outputs_;
  Bindings bindings_;
  std::vector<Call> steps_;
  std::vector<std::pair<Tensor, bool>> allocations_;
  std::vector<std::pair<Tensor, Tensor>> write_backs_;
};

}  // namespace kw::ops
