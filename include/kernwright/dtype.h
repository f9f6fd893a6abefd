#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace kw {

/// The type of one element. A boolean takes one byte in memory.
enum class DType : uint8_t { boolean, int8, int32, int64, float16, bfloat16, float32 };

inline constexpr DType boolean = DType::boolean;
inline constexpr DType i8 = DType::int8;
inline constexpr DType i32 = DType::int32;
inline constexpr DType i64 = DType::int64;
inline constexpr DType f16 = DType::float16;
inline constexpr DType bf16 = DType::bfloat16;
inline constexpr DType f32 = DType::float32;

/// "bool", "int8", "bfloat16" and so on.
std::string_view name_of(DType dtype);
/// The size of one element in bytes.
int64_t size_of(DType dtype);

using Shape = std::vector<int64_t>;

}  // namespace kw
