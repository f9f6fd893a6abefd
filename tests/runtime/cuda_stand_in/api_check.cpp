// Compiles only if what the runtime declares of CUDA is passed as the toolkit's headers say.
#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>

#include <type_traits>

#include "runtime/cuda/api.h"

// The header of CUDA 13 has only later versions of these. The driver still has them.
#undef cuEventElapsedTime
// NOLINTBEGIN(readability-identifier-naming)
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                              const CUgraphNode**, size_t*);
// NOLINTEND(readability-identifier-naming)

namespace kw::cuda {
namespace {

template <typename A, typename B>
constexpr bool is_passed_alike() {
  if constexpr (std::is_function_v<A>)
    return std::is_same_v<A, B>;
  else if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B> && !std::is_void_v<std::remove_pointer_t<A>>)
    return is_passed_alike<std::remove_pointer_t<A>, std::remove_pointer_t<B>>();
  else
    return sizeof(A) == sizeof(B) && std::is_floating_point_v<A> == std::is_floating_point_v<B>;
}

template <typename... Ours, typename Result, typename... Theirs>
constexpr bool agrees(int (* /*ours*/)(Ours...), Result (* /*theirs*/)(Theirs...)) {
  return sizeof(Result) == sizeof(int) && (is_passed_alike<Ours, Theirs>() && ...);
}

#define KW_AGREES(name, ...) static_assert(agrees(static_cast<int (*)(__VA_ARGS__)>(nullptr), name));
KW_CUDA_DRIVER(KW_AGREES)
KW_NVRTC(KW_AGREES)

static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kInvalidNvrtcOption == NVRTC_ERROR_INVALID_OPTION);
static_assert(kMultiprocessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kL2Bytes == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kMostSharedBytesOfBlock == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(kFunctionSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(kPoolReleaseThreshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
static_assert(kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kMapOfBytes == CU_TENSOR_MAP_DATA_TYPE_UINT8 && kMapOfHalves == CU_TENSOR_MAP_DATA_TYPE_UINT16);
static_assert(kMapSwizzle == CU_TENSOR_MAP_SWIZZLE_128B && kMapPromotion == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(CU_TENSOR_MAP_INTERLEAVE_NONE == 0 && CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE == 0);
static_assert(sizeof(CUtensorMap) == 8 * kTensorMapWords && alignof(CUtensorMap) <= sizeof(CUtensorMap));
static_assert(kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
static_assert(kPortableAndMapped == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(kNoDestructorSync == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
static_assert(kMoveUserObject == CU_GRAPH_USER_OBJECT_MOVE);
static_assert(PoolProperties().allocation_type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(PoolProperties().location_type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(offsetof(PoolProperties, device) == offsetof(CUmemPoolProps, location.id));

}  // namespace
}  // namespace kw::cuda
#endif
