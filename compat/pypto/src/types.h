// The dialect's element types in terms of ours.
#pragma once

#include "recording.h"

namespace npu::tile_fwk::detail {

/// In the order of the enum. A type that we do not have has no storage.
inline constexpr auto kDataTypes = std::to_array<std::pair<std::string_view, std::optional<kw::DType>>>({
    {"DT_INT4", {}},
    {"DT_INT8", kw::i8},
    {"DT_INT16", kw::i16},
    {"DT_INT32", kw::i32},
    {"DT_INT64", kw::i64},
    {"DT_FP16", kw::f16},
    {"DT_FP32", kw::f32},
    {"DT_BF16", kw::bf16},
    {"DT_UINT8", kw::u8},
    {"DT_UINT16", kw::u16},
    {"DT_UINT32", kw::u32},
    {"DT_UINT64", kw::u64},
    {"DT_BOOL", kw::boolean},
    {"DT_DOUBLE", {}},
    {"DT_BOTTOM", {}},
});

inline std::string_view name_of(DataType dtype) { return kDataTypes[std::min(dtype, DT_BOTTOM)].first; }
/// "DT_FP32[8, 64]".
inline std::string to_string(const Type& type) { return std::string(name_of(type.dtype)) + kw::to_string(type.shape); }

constexpr bool is_float(DataType dtype) { return dtype == DT_FP16 || dtype == DT_FP32 || dtype == DT_BF16; }
constexpr bool is_integer(DataType dtype) { return dtype >= DT_INT8 && dtype <= DT_UINT64 && !is_float(dtype); }

inline void require_supported(DataType dtype, Place place) {
  if (!kDataTypes[std::min(dtype, DT_BOTTOM)].second) fail_at(place, "{} is not supported", name_of(dtype));
}

inline kw::DType storage_of(DataType dtype) {
  if (const std::optional<kw::DType> storage = kDataTypes[std::min(dtype, DT_BOTTOM)].second) return *storage;
  kw::fail("{} is not supported", name_of(dtype));
}
inline int64_t bytes_of(DataType dtype) { return size_of(storage_of(dtype)); }

}  // namespace npu::tile_fwk::detail
