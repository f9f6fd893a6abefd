#include "ops/module/polynomial.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace kw::ops {
namespace {

/// A wrong guess at a formula can give any number, which must not be undefined.
int64_t multiply_add(int64_t a, int64_t b, int64_t addend) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) + static_cast<uint64_t>(addend));
}

std::string text_of(const Factor& factor, const std::string& name, bool stands_alone) {
  if (factor.divisor == 1) return name;
  if (factor.rounds_up) return fmt::format("triton.cdiv({}, {})", name, factor.divisor);
  const std::string quotient = fmt::format("{} // {}", name, factor.divisor);
  return stands_alone ? quotient : "(" + quotient + ")";
}

}  // namespace

Polynomial Polynomial::through(const Product& factors, const Shape& from, const Shape& to, Shape corners) {
  // Each axis in turn changes from two values to an intercept and a slope.
  for (size_t axis = 0; axis < factors.size(); ++axis) {
    for (size_t near = 0; near < corners.size(); ++near) {
      const size_t far = near | size_t{1} << axis;
      if (far == near) continue;
      corners[far] = multiply_add(corners[near], -1, corners[far]) / (to[axis] - from[axis]);
      corners[near] = multiply_add(corners[far], -from[axis], corners[near]);
    }
  }
  Polynomial sum;
  for (size_t corner = 0; corner < corners.size(); ++corner) {
    Product product;
    for (size_t axis = 0; axis < factors.size(); ++axis)
      if ((corner >> axis & 1) != 0) product.push_back(factors[axis]);
    sum.add(std::move(product), corners[corner]);
  }
  return sum;
}

void Polynomial::add(Product product, int64_t coefficient) {
  std::ranges::sort(product);
  terms_[product] += coefficient;
  if (terms_[product] == 0) terms_.erase(product);
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial result;
  for (const auto& [left, a] : terms_) {
    for (const auto& [right, b] : other.terms_) {
      Product both = left;
      both.insert(both.end(), right.begin(), right.end());
      result.add(std::move(both), multiply_add(a, b, 0));
    }
  }
  return result;
}

std::optional<int64_t> Polynomial::constant() const {
  if (terms_.empty()) return 0;
  return terms_.size() == 1 && terms_.contains({}) ? std::optional(terms_.at({})) : std::nullopt;
}

int64_t Polynomial::evaluate(const Shape& variables) const {
  int64_t sum = 0;
  for (const auto& [product, coefficient] : terms_) {
    int64_t value = 1;
    for (const Factor& factor : product) value = multiply_add(value, factor.of(variables[factor.variable]), 0);
    sum = multiply_add(value, coefficient, sum);
  }
  return sum;
}

std::string Polynomial::text(const std::vector<std::string>& names) const {
  if (const std::optional<int64_t> value = constant()) return std::to_string(*value);
  std::vector<std::pair<Product, int64_t>> terms(terms_.begin(), terms_.end());
  std::ranges::stable_sort(terms, std::greater(), [](const auto& term) { return term.first.size(); });
  std::string sum;
  for (const auto& [product, coefficient] : terms) {
    std::vector<std::string> parts;
    if (std::abs(coefficient) != 1 || product.empty()) parts.push_back(std::to_string(std::abs(coefficient)));
    for (const Factor& factor : product)
      parts.push_back(text_of(factor, names[factor.variable], product.size() == 1 && coefficient == 1));
    const char* sign = sum.empty() ? (coefficient < 0 ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    sum += fmt::format("{}{}", sign, fmt::join(parts, " * "));
  }
  return sum;
}

}  // namespace kw::ops
