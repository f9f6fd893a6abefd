#include "analysis/polynomial.h"

#include <algorithm>

namespace kw::analysis {
namespace {

constexpr size_t kMaxTerms = 64;
constexpr size_t kMaxDegree = 8;

}  // namespace

void Polynomial::add(const Monomial& monomial, int64_t coefficient) {
  if (!valid_) return;
  int64_t& sum = terms_[monomial];
  valid_ =
      !__builtin_add_overflow(sum, coefficient, &sum) && terms_.size() <= kMaxTerms && monomial.size() <= kMaxDegree;
  if (sum == 0) terms_.erase(monomial);
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  Polynomial sum = *this;
  sum.valid_ = valid_ && other.valid_;
  for (const auto& [monomial, coefficient] : other.terms_) sum.add(monomial, coefficient);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial product;
  product.valid_ = valid_ && other.valid_;
  for (const auto& [left, a] : terms_) {
    for (const auto& [right, b] : other.terms_) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both));
      int64_t coefficient = 0;
      if (__builtin_mul_overflow(a, b, &coefficient)) product.valid_ = false;
      product.add(both, coefficient);
    }
  }
  return product;
}

std::optional<Polynomial> Polynomial::divided_by(const Polynomial& divisor) const {
  if (!valid_ || !divisor.valid_ || divisor.terms_.size() != 1) return std::nullopt;
  const auto& [atoms, factor] = *divisor.terms_.begin();
  Polynomial quotient;
  for (const auto& [monomial, coefficient] : terms_) {
    if (factor < 1 || coefficient % factor != 0 || !std::ranges::includes(monomial, atoms)) return std::nullopt;
    Monomial rest;
    std::ranges::set_difference(monomial, atoms, std::back_inserter(rest));
    quotient.add(rest, coefficient / factor);
  }
  return quotient;
}

std::pair<Polynomial, Polynomial> Polynomial::split(Atom atom) const {
  Polynomial factor;
  Polynomial rest;
  for (const auto& [atoms, coefficient] : terms_) {
    Monomial monomial = atoms;
    const auto found = std::ranges::find(monomial, atom);
    const bool has_atom = found != monomial.end();
    if (has_atom) monomial.erase(found);
    (has_atom ? factor : rest).add(monomial, coefficient);
  }
  return {factor, rest};
}

}  // namespace kw::analysis
