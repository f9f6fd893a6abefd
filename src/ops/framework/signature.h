// Declarations such as "gamma: F[d]". One gives a tensor's check, its shape as an output, its generated form, and its
// line in the manual.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernwright/tensor.h"

namespace kw::ops {

/// A letter that stands for a type: the same one wherever an operator has that letter.
struct TypeVariable {
  char letter;
  const char* meaning;
  bool (*admits)(DType);
  const char* setting;  ///< That chooses it for generated inputs.
  const char* default_type;
};
const std::vector<TypeVariable>& type_variables();
/// As the value of such a setting, it stands for that of the setting `dtype`.
inline constexpr const char* kSameAsDtype = "dtype";

/// The types in which a KV cache is kept with scales.
inline bool is_cache_code(DType dtype) { return dtype == i8 || dtype == f8e4m3 || dtype == f8e5m2; }

/// What the formulas of a cost are made of, by name. They need not be whole.
using Quantities = std::map<std::string, double>;

/// What the letters and names stand for in one call.
class Bindings {
 public:
  std::optional<int64_t> size(std::string_view name) const;
  /// `name` must outlive this.
  void bind(std::string_view name, int64_t size) { sizes_.emplace_back(name, size); }
  std::optional<DType> type(char letter) const;
  void bind(char letter, DType dtype) { types_.emplace_back(letter, dtype); }
  Quantities quantities() const;

  /// The axes that "..." stands for. Their product is the size `t`.
  std::optional<Shape> leading;

 private:
  std::vector<std::pair<std::string_view, int64_t>> sizes_;
  std::vector<std::pair<char, DType>> types_;
};

/// A sum of products, such as "2*d+r".
class Formula {
 public:
  explicit Formula(std::string_view text);

  const std::vector<std::string>& names() const { return names_; }
  /// Nothing if a name is not bound.
  std::optional<int64_t> evaluate(const Bindings& bindings) const;
  std::optional<double> evaluate(const Quantities& quantities) const;
  /// Whether it can be `size`. If just one name is not bound, this binds it.
  bool match(int64_t size, Bindings& bindings) const;

 private:
  struct Term {
    int64_t coefficient = 1;
    std::vector<size_t> factors{};
  };
  int64_t value(const Bindings& bindings, int64_t unbound) const;

  std::vector<std::string> names_;
  std::vector<Term> terms_;
};

/// "name: type[sizes]". The name may end in ? if it is optional, or in + for a list. The sizes may start with "...",
/// or be * for any shape. The tensor must be ND, unless " or NZ" follows.
struct Signature {
  explicit Signature(std::string_view text);

  /// Whether the tensor fits, given what is bound. What it settles is bound too.
  bool match(const Tensor& tensor, Bindings& bindings) const;
  bool match_shape(const Shape& shape, Bindings& bindings) const;
  /// What `match` wants, for an error.
  std::string explain(const Bindings& bindings) const;
  DType dtype(const Bindings& bindings) const;
  Shape shape(const Bindings& bindings) const;
  /// The names of its tensors that are there, in order. Those of a list are its name and 0, 1, 2, ...
  std::vector<std::string> names_in(const NamedTensors& tensors) const;
  /// Whether it takes HiFloat8 and not uint8, so that is what a file's U8 means.
  bool takes_hifloat8() const;

  std::string name;
  std::string type_and_shape;
  bool is_optional = false;
  bool is_list = false;
  bool may_be_nz = false;
  const TypeVariable* variable = nullptr;
  DType fixed_type = f32;  ///< Unless there is a variable.
  bool has_any_shape = false;
  bool has_leading_axes = false;
  std::vector<Formula> sizes;
};

}  // namespace kw::ops
