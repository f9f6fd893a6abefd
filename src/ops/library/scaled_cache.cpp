#include "ops/library/scaled_cache.h"

namespace kw::ops {
namespace {

std::optional<DType> generated_codes(const Settings& settings) {
  if (settings.text("cache_dtype") == kSameAsDtype) return std::nullopt;
  const DType dtype = settings.dtype("cache_dtype");
  return dtype == settings.dtype("dtype") ? std::nullopt : std::optional(dtype);
}

}  // namespace

std::optional<Tensor> cache_scales(const Invocation& call, const char* cache, const char* scales, DType plain,
                                   int64_t heads) {
  const DType dtype = call[cache].dtype();
  if (dtype == plain) return std::nullopt;
  if (!is_cache_code(dtype) || !is_wide_float(plain) || !call.has(scales))
    call.refuse_tensor(
        cache, fmt::format("{}, or for floats int8, float8_e4m3fn or float8_e5m2 with `{}`", name_of(plain), scales));
  const Tensor& given = call[scales];
  if (given.count() != 1 && given.count() != heads)
    call.refuse_tensor(scales, fmt::format("of length 1, or {} for the KV heads", heads));
  return broadcast_view(given, {heads});
}

void generate_cache_scales(Generator& g, const char* key_scales, const char* value_scales) {
  if (!generated_codes(g.settings)) return;
  for (const char* name : {key_scales, value_scales}) g.make(name, {g.size("scales")});
}

void fill_cache(const Tensor& cache, Generator& g) { normal(1 / usual_cache_scale(cache.dtype()))(cache, g); }

void fill_cache_scales(const Tensor& scales, Generator& g) {
  const double usual = usual_cache_scale(generated_codes(g.settings).value_or(f32));
  uniform(0.75 * usual, 1.25 * usual)(scales, g);
}

double cache_code(double value, DType codes) {
  if (codes == i8) return rounded(std::nearbyint(value), i8);
  return rounded(std::clamp(value, -largest_finite(codes), largest_finite(codes)), codes);
}

}  // namespace kw::ops
