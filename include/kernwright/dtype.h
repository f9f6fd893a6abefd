#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace kw {

/// The type of one element. A boolean takes one byte in memory.
enum class DType : uint8_t {
  boolean,
  int8,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float8_e4m3fn,
  float8_e5m2,
  hifloat8,
  int16,
  uint8,
  float64,
  uint16,
  uint32,
  uint64,
};

inline constexpr DType boolean = DType::boolean;
inline constexpr DType i8 = DType::int8;
inline constexpr DType i16 = DType::int16;
inline constexpr DType i32 = DType::int32;
inline constexpr DType i64 = DType::int64;
inline constexpr DType u8 = DType::uint8;
inline constexpr DType u16 = DType::uint16;
inline constexpr DType u32 = DType::uint32;
inline constexpr DType u64 = DType::uint64;
inline constexpr DType f16 = DType::float16;
inline constexpr DType bf16 = DType::bfloat16;
inline constexpr DType f32 = DType::float32;
inline constexpr DType f64 = DType::float64;
inline constexpr DType f8e4m3 = DType::float8_e4m3fn;
inline constexpr DType f8e5m2 = DType::float8_e5m2;
inline constexpr DType hif8 = DType::hifloat8;

/// How a cast rounds. The numbers are CANN's, and docs/formats.md defines each.
enum class Round : uint8_t { none, rint, floor, ceil, round, trunc, odd, hybrid };
/// Whether a cast holds what is out of range at the nearest finite value, and turns NaN into 0.
enum class Saturation : uint8_t { off, on };

/// "bool", "int8", "bfloat16" and so on.
std::string_view name_of(DType dtype);
/// The size of one element in bytes.
int64_t size_of(DType dtype);

using Shape = std::vector<int64_t>;

}  // namespace kw
