#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>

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

enum class Operator : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  remainder,
  equal,
  not_equal,
  less,
  at_most,
  greater,
  at_least,
  both,
  either,
  minimum,
  maximum
};
SymbolicScalar apply(Operator code, const SymbolicScalar& a, const SymbolicScalar& b);

/// An operator must match exactly, or the conversion to int would make the built-in one as good.
template <typename A, typename B>
concept ScalarPair = (std::same_as<A, SymbolicScalar> && (std::same_as<B, SymbolicScalar> || Integer<B>)) ||
                     (Integer<A> && std::same_as<B, SymbolicScalar>);

}  // namespace detail

#define KW_PYPTO_OPERATOR(symbol, code)                    \
  template <typename A, typename B>                        \
    requires detail::ScalarPair<A, B>                      \
  SymbolicScalar operator symbol(const A& a, const B& b) { \
    return detail::apply(detail::Operator::code, a, b);    \
  }
KW_PYPTO_OPERATOR(+, add)
KW_PYPTO_OPERATOR(-, subtract)
KW_PYPTO_OPERATOR(*, multiply)
KW_PYPTO_OPERATOR(/, divide)
KW_PYPTO_OPERATOR(%, remainder)
KW_PYPTO_OPERATOR(==, equal)
KW_PYPTO_OPERATOR(!=, not_equal)
KW_PYPTO_OPERATOR(<, less)
KW_PYPTO_OPERATOR(<=, at_most)
KW_PYPTO_OPERATOR(>, greater)
KW_PYPTO_OPERATOR(>=, at_least)
KW_PYPTO_OPERATOR(&&, both)
KW_PYPTO_OPERATOR(||, either)
#undef KW_PYPTO_OPERATOR

}  // namespace npu::tile_fwk

// Operator files call these by their qualified names.
namespace std {

inline npu::tile_fwk::SymbolicScalar min(const npu::tile_fwk::SymbolicScalar& a,
                                         const npu::tile_fwk::SymbolicScalar& b) {
  return a.Min(b);
}
template <npu::tile_fwk::detail::Integer T>
npu::tile_fwk::SymbolicScalar min(const npu::tile_fwk::SymbolicScalar& a, T b) {
  return a.Min(b);
}
template <npu::tile_fwk::detail::Integer T>
npu::tile_fwk::SymbolicScalar min(T a, const npu::tile_fwk::SymbolicScalar& b) {
  return b.Min(a);
}

inline npu::tile_fwk::SymbolicScalar max(const npu::tile_fwk::SymbolicScalar& a,
                                         const npu::tile_fwk::SymbolicScalar& b) {
  return a.Max(b);
}
template <npu::tile_fwk::detail::Integer T>
npu::tile_fwk::SymbolicScalar max(const npu::tile_fwk::SymbolicScalar& a, T b) {
  return a.Max(b);
}
template <npu::tile_fwk::detail::Integer T>
npu::tile_fwk::SymbolicScalar max(T a, const npu::tile_fwk::SymbolicScalar& b) {
  return b.Max(a);
}

}  // namespace std
