#include "types.h"

#include "numeric/dtype.h"

namespace npu::tile_fwk::detail {
namespace {

struct Facts {
  std::string_view name;
  std::optional<kw::DType> storage;
};

const Facts& facts(DataType dtype) {
  static constexpr auto kFacts = std::to_array<Facts>({{"DT_INT4", {}},
                                                       {"DT_INT8", kw::i8},
                                                       {"DT_INT16", kw::i16},
                                                       {"DT_INT32", kw::i32},
                                                       {"DT_INT64", kw::i64},
                                                       {"DT_FP16", kw::f16},
                                                       {"DT_FP32", kw::f32},
                                                       {"DT_BF16", kw::bf16},
                                                       {"DT_UINT8", kw::i8},
                                                       {"DT_UINT16", kw::i16},
                                                       {"DT_UINT32", kw::i32},
                                                       {"DT_UINT64", kw::i64},
                                                       {"DT_BOOL", kw::boolean},
                                                       {"DT_DOUBLE", {}},
                                                       {"DT_BOTTOM", {}}});
  return kFacts[std::min(dtype, DT_BOTTOM)];
}

}  // namespace

std::string_view name_of(DataType dtype) { return facts(dtype).name; }
std::string to_string(const Type& type) { return fmt::format("{}{}", name_of(type.dtype), kw::to_string(type.shape)); }

void require_supported(DataType dtype, Place place) {
  if (!facts(dtype).storage) fail_at(place, "{} is not supported", name_of(dtype));
}

kw::DType storage_of(DataType dtype) {
  if (const std::optional<kw::DType> storage = facts(dtype).storage) return *storage;
  kw::fail("{} is not supported", name_of(dtype));
}

kw::Value as_number(const kw::Value& stored, DataType dtype) {
  if (!is_unsigned(dtype) || dtype == DT_UINT64) return stored;
  return stored.to(dtype == DT_UINT32 ? kw::i64 : kw::i32) & ((int64_t{1} << 8 * bytes_of(dtype)) - 1);
}

}  // namespace npu::tile_fwk::detail
