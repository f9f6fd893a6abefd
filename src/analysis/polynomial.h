// Integer polynomials over a kernel's scalars.
#pragma once

#include <map>

#include "ir/ir.h"

namespace kw::analysis {

/// A scalar as two different iterations of one loop see it. One that the loop does not change is the same in both.
enum class Iteration : uint8_t { any, earlier, later };

struct Atom {
  ir::Value value;
  Iteration iteration;

  auto operator<=>(const Atom&) const = default;
};

/// Arithmetic whose coefficients overflow, or that grows too many terms, gives one that is not `valid`.
class Polynomial {
 public:
  using Monomial = std::vector<Atom>;  ///< In order.

  Polynomial(int64_t constant = 0) { add({}, constant); }
  explicit Polynomial(Atom atom) { add({atom}, 1); }

  bool valid() const { return valid_; }
  const std::map<Monomial, int64_t>& terms() const { return terms_; }

  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator-(const Polynomial& other) const { return *this + other * -1; }
  Polynomial operator*(const Polynomial& other) const;
  /// The exact quotient by a polynomial of one term, if there is one.
  std::optional<Polynomial> divided_by(const Polynomial& divisor) const;
  /// The two parts of `factor * atom + rest`. The factor holds `atom` again if that is squared.
  std::pair<Polynomial, Polynomial> split(Atom atom) const;

 private:
  void add(const Monomial& monomial, int64_t coefficient);

  std::map<Monomial, int64_t> terms_;
  bool valid_ = true;
};

}  // namespace kw::analysis
