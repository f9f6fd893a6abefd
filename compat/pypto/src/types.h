// The dialect's element types in terms of ours. An unsigned type travels as the signed one of its size.
#pragma once

#include "recording.h"

namespace npu::tile_fwk::detail {

/// "DT_FP32".
std::string_view name_of(DataType dtype);
/// "DT_FP32[8, 64]".
std::string to_string(const Type& type);

constexpr bool is_float(DataType dtype) { return dtype == DT_FP16 || dtype == DT_FP32 || dtype == DT_BF16; }
constexpr bool is_unsigned(DataType dtype) { return dtype >= DT_UINT8 && dtype <= DT_UINT64; }
constexpr bool is_integer(DataType dtype) { return (dtype >= DT_INT8 && dtype <= DT_INT64) || is_unsigned(dtype); }

/// Throws for a type that we do not have.
void require_supported(DataType dtype, Place place);
kw::DType storage_of(DataType dtype);
inline int64_t bytes_of(DataType dtype) { return size_of(storage_of(dtype)); }

/// From the bits that are stored to a type that holds the numbers. DT_UINT64 has none, and stays as it is.
kw::Value as_number(const kw::Value& stored, DataType dtype);

}  // namespace npu::tile_fwk::detail
