#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernwright/tensor.h"

namespace kw::ops {

struct Setting {
  std::string name;
  std::string default_value;  ///< Empty if there is none.
  std::string meaning;
  bool describes_files_too = false;  ///< For a size: whether it may be given beside inputs that are not generated.
};

/// A setting that a call of an operator passes.
struct Attribute : Setting {
  /// A `size` is a positive integer that the signatures of tensors name.
  enum class Type : uint8_t { flag, integer, size, real, text, shape, dtype };

  /// "axis: int = -1", with the type bool, int, size, float, str, shape or dtype. One without a default is required,
  /// unless its name ends in ?.
  Attribute(const char* signature, const char* meaning, const char* from_outputs = "");
  explicit Attribute(Setting untyped) : Setting(std::move(untyped)) {}

  Type type = Type::text;
  bool is_required = false;
  /// If the C++ function has no parameter for it, because it is given its outputs: an expression of those.
  std::string from_outputs{};
};

/// At each of the `separators`. Parts may be empty.
std::vector<std::string_view> split(std::string_view text, const char* separators);

/// Values by name, as text until they are asked for.
class Settings {
 public:
  /// The defaults of `known`, changed by each NAME=VALUE in `assignments`.
  Settings(const std::vector<Setting>& known, const std::vector<std::string>& assignments);

  void add(const Setting& setting) { entries_[setting.name].text = setting.default_value; }
  void set(const std::string& name, std::string text);

  bool knows(const std::string& name) const { return entries_.contains(name); }
  /// Whether it is known, and an assignment named it.
  bool given(const std::string& name) const;
  /// Whether its value has been asked for since `forget_reads`.
  bool was_read(const std::string& name) const { return entries_.at(name).was_read; }
  void forget_reads() const;
  /// Whether its value is `text`, or the same number or truth in another spelling.
  bool is(const std::string& name, std::string_view text) const;
  /// Every one that has a value, by default or not.
  std::map<std::string, std::string> values() const;
  int64_t integer(const std::string& name, int64_t least = INT64_MIN) const;
  double real(const std::string& name) const;
  bool flag(const std::string& name) const;
  /// A tensor without axes. An integer keeps all its 64 bits.
  Tensor scalar(const std::string& name, DType dtype) const;
  DType dtype(const std::string& name) const;
  /// "2x3", "2,3" or "[2,3]"; "[]" has no axes.
  Shape shape(const std::string& name) const;
  /// "2x3;8", where "3*2x8" stands for three of 2x8.
  std::vector<Shape> shapes(const std::string& name) const;
  const std::string& text(const std::string& name) const;
  /// The one of `choices` that it is, in any letter case.
  std::string_view choice(const std::string& name, const std::vector<std::string_view>& choices) const;

 private:
  struct Entry {
    std::string text;
    bool given = false;
    mutable bool was_read = false;
  };

  std::map<std::string, Entry> entries_;
};

}  // namespace kw::ops
