// Named numbers, ASSERT, and other small things that operator files expect.
#pragma once

#include <sstream>

#include "kernwright/pypto/place.h"

namespace npu::tile_fwk {

inline constexpr int NUM1 = 1, NUM2 = 2, NUM3 = 3, NUM4 = 4, NUM16 = 16, NUM150 = 150;
inline constexpr int NUM_VALUE_0 = 0, NUM_VALUE_1 = 1, NUM_VALUE_2 = 2, NUM_VALUE_3 = 3, NUM_VALUE_4 = 4,
                     NUM_VALUE_5 = 5, NUM_VALUE_6 = 6, NUM_VALUE_8 = 8, NUM_VALUE_10 = 10, NUM_VALUE_16 = 16,
                     NUM_VALUE_26 = 26, NUM_VALUE_31 = 31, NUM_VALUE_32 = 32, NUM_VALUE_64 = 64, NUM_VALUE_128 = 128;
inline constexpr int SHAPE_DIM0 = 0, SHAPE_DIM1 = 1, SHAPE_DIM2 = 2, SHAPE_DIM3 = 3, SHAPE_DIM4 = 4, SHAPE_DIM5 = 5,
                     SHAPE_DIM6 = 6;

/// 0 if `b` is.
constexpr int CeilDiv(int a, int b) { return b == 0 ? 0 : (a + b - 1) / b; }

namespace detail {

/// Collects the message of an ASSERT that has failed.
struct Assertion {
  static bool holds(const auto& condition) { return static_cast<bool>(condition); }
  static bool holds(const auto& /*code*/, const auto& condition) { return holds(condition); }

  Assertion& operator<<(const auto& part) {
    message << part;
    return *this;
  }
  Assertion& operator<<(std::ostream& (*manipulator)(std::ostream&)) {
    message << manipulator;
    return *this;
  }

  const char* condition;
  std::ostringstream message{};
};
/// Throws. It binds less tightly than <<, so the message is whole by then.
[[noreturn]] void operator&(Place place, const Assertion& failed);

}  // namespace detail
}  // namespace npu::tile_fwk

// NOLINTNEXTLINE(bugprone-macro-parentheses): a message may follow
#define ASSERT(...)                                                             \
  ::npu::tile_fwk::detail::Assertion::holds(__VA_ARGS__)                        \
      ? void()                                                                  \
      : ::npu::tile_fwk::detail::Place() & ::npu::tile_fwk::detail::Assertion { \
    #__VA_ARGS__                                                                \
  }
#ifndef UNUSED
#define UNUSED(x) static_cast<void>(x)
#endif
