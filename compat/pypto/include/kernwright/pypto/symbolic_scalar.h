#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>

#include "kernwright/pypto/place.h"

namespace npu::tile_fwk {

namespace detail {
struct Node;
struct Scope;
struct Access;
template <typename T>
concept Integer = std::integral<T> || (std::is_enum_v<T> && std::convertible_to<T, int64_t>);
}  // namespace detail

/// A handle to an expression in 64-bit integers. Assigning to one changes the handle, while tracing.
class SymbolicScalar {
 public:
  SymbolicScalar();
  SymbolicScalar(int64_t value);
  SymbolicScalar(detail::Integer auto value) : SymbolicScalar(static_cast<int64_t>(value)) {}
  SymbolicScalar(const SymbolicScalar& other);
  SymbolicScalar& operator=(const SymbolicScalar& other);
  ~SymbolicScalar();

  bool ConcreteValid() const;
  /// These throw unless it is a constant.
  int64_t Concrete(detail::Place place = detail::Place()) const;
  operator int() const;

  SymbolicScalar Min(const SymbolicScalar& other) const;
  SymbolicScalar Max(const SymbolicScalar& other) const;
  SymbolicScalar operator+() const { return *this; }
  SymbolicScalar operator-() const;
  SymbolicScalar operator!() const;
  void AsIntermediateVariable() const {}

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::Node> node_;
  std::shared_ptr<detail::Scope> arm_;  // of the innermost IF around its declaration
};

namespace detail {

/// `opcode` is a name in Kernwright's IR.
SymbolicScalar apply(std::string_view opcode, const SymbolicScalar& a, const SymbolicScalar& b);

/// An operator must match exactly, or the conversion to int would make the built-in one as good.
template <typename A, typename B>
concept ScalarPair = (std::same_as<A, SymbolicScalar> && (std::same_as<B, SymbolicScalar> || Integer<B>)) ||
                     (Integer<A> && std::same_as<B, SymbolicScalar>);

}  // namespace detail

#define KW_PYPTO_OPERATOR(symbol, ...)                     \
  template <typename A, typename B>                        \
    requires detail::ScalarPair<A, B>                      \
  SymbolicScalar operator symbol(const A& a, const B& b) { \
    return detail::apply(__VA_ARGS__);                     \
  }
KW_PYPTO_OPERATOR(+, "add", a, b)
KW_PYPTO_OPERATOR(-, "sub", a, b)
KW_PYPTO_OPERATOR(*, "mul", a, b)
KW_PYPTO_OPERATOR(/, "div", a, b)
KW_PYPTO_OPERATOR(%, "mod", a, b)
KW_PYPTO_OPERATOR(==, "eq", a, b)
KW_PYPTO_OPERATOR(!=, "ne", a, b)
KW_PYPTO_OPERATOR(<, "lt", a, b)
KW_PYPTO_OPERATOR(<=, "le", a, b)
KW_PYPTO_OPERATOR(>, "lt", b, a)
KW_PYPTO_OPERATOR(>=, "le", b, a)
KW_PYPTO_OPERATOR(&&, "and", a, b)
KW_PYPTO_OPERATOR(||, "or", a, b)
#undef KW_PYPTO_OPERATOR

}  // namespace npu::tile_fwk

// Operator files call these by their qualified names.
namespace std {

inline npu::tile_fwk::SymbolicScalar min(const npu::tile_fwk::SymbolicScalar& a,
                                         const npu::tile_fwk::SymbolicScalar& b) {
  return a.Min(b);
}
inline npu::tile_fwk::SymbolicScalar max(const npu::tile_fwk::SymbolicScalar& a,
                                         const npu::tile_fwk::SymbolicScalar& b) {
  return a.Max(b);
}

}  // namespace std
