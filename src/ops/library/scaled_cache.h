// A KV cache of 8-bit codes, each of which stands for itself times a scale.
#pragma once

#include "ops/library/library.h"

namespace kw::ops {

/// The keys' or the values' scales, with one for each head. Nothing if the cache has the type `plain`, and so has none.
std::optional<Tensor> cache_scales(const Invocation& call, const char* cache, const char* scales, DType plain,
                                   int64_t heads);

/// Makes the scales if the generated cache holds codes. The setting `scales` says how many.
void generate_cache_scales(Generator& g, const char* key_scales, const char* value_scales);
/// Codes and scales whose products are about normal.
void fill_cache(const Tensor& cache, Generator& g);
void fill_cache_scales(const Tensor& scales, Generator& g);
/// What a generated scale is near.
inline double usual_cache_scale(DType codes) { return codes == i8 ? 1.0 / 16 : 1; }
/// The nearest code to a number. One that is too large saturates.
double cache_code(double value, DType codes);

}  // namespace kw::ops
