// The formulas that give an operator's shapes, strides and offsets from the sizes of its inputs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernwright/dtype.h"

namespace kw::ops {

/// A variable, which may be divided by a constant.
struct Factor {
  size_t variable;
  int64_t divisor = 1;
  bool rounds_up = false;

  int64_t of(int64_t value) const { return (value + (rounds_up ? divisor - 1 : 0)) / divisor; }
  auto operator<=>(const Factor&) const = default;
};

/// A sum of products of factors.
class Polynomial {
 public:
  using Product = std::vector<Factor>;

  Polynomial(int64_t constant = 0) { add({}, constant); }
  explicit Polynomial(Factor factor) { add({factor}, 1); }

  /// The one that is linear in each factor, and has these values at the corners of a box. Bit i of a corner's index
  /// says whether factor i is `to[i]` there, or `from[i]`.
  static Polynomial through(const Product& factors, const Shape& from, const Shape& to, Shape corners);

  void add(Product product, int64_t coefficient);
  Polynomial operator*(const Polynomial& other) const;
  bool operator==(const Polynomial&) const = default;

  const std::map<Product, int64_t>& terms() const { return terms_; }
  std::optional<int64_t> constant() const;
  /// It wraps.
  int64_t evaluate(const Shape& variables) const;
  /// In Python.
  std::string text(const std::vector<std::string>& names) const;

 private:
  std::map<Product, int64_t> terms_;
};

}  // namespace kw::ops
