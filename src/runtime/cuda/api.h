// The functions of CUDA's driver and of NVRTC that are used. They are declared here so that a build needs no toolkit;
// where there is one, tests/runtime/cuda_stand_in/api_check.cpp compares them with its headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace kw::cuda {

using Handle = void*;

/// CUmemPoolProps, for a pool in one GPU's memory.
struct PoolProperties {
  int allocation_type = 1;
  int handle_types = 0;
  int location_type = 1;
  int device = 0;
  std::array<uint64_t, 9> zeros{};
};

// Each gives 0, or the number of an error.
#define KW_CUDA_DRIVER(X)                                                                                            \
  X(cuInit, unsigned)                                                                                                \
  X(cuDriverGetVersion, int*)                                                                                        \
  X(cuGetErrorString, int, const char**)                                                                             \
  X(cuDeviceGetCount, int*)                                                                                          \
  X(cuDeviceGet, int*, int)                                                                                          \
  X(cuDeviceGetName, char*, int, int)                                                                                \
  X(cuDeviceTotalMem_v2, size_t*, int)                                                                               \
  X(cuDeviceGetAttribute, int*, int, int)                                                                            \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                                          \
  X(cuCtxPushCurrent_v2, Handle)                                                                                     \
  X(cuCtxPopCurrent_v2, Handle*)                                                                                     \
  X(cuCtxGetDevice, int*)                                                                                            \
  X(cuCtxSynchronize, void)                                                                                          \
  X(cuMemPoolCreate, Handle*, const PoolProperties*)                                                                 \
  X(cuMemPoolSetAttribute, Handle, int, void*)                                                                       \
  X(cuMemAllocFromPoolAsync, void**, size_t, Handle, Handle)                                                         \
  X(cuMemAlloc_v2, void**, size_t)                                                                                   \
  X(cuMemFreeAsync, void*, Handle)                                                                                   \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                                                        \
  X(cuMemFreeHost, void*)                                                                                            \
  X(cuMemcpyAsync, void*, const void*, size_t, Handle)                                                               \
  X(cuMemsetD8Async, void*, unsigned char, size_t, Handle)                                                           \
  X(cuModuleLoadData, Handle*, const void*)                                                                          \
  X(cuModuleUnload, Handle)                                                                                          \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                                                               \
  X(cuFuncSetAttribute, Handle, int, int)                                                                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Handle, int, size_t)                                          \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,    \
    void**)                                                                                                          \
  X(cuLaunchCooperativeKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, \
    void**)                                                                                                          \
  X(cuTensorMapEncodeTiled, void*, int, unsigned, void*, const uint64_t*, const uint64_t*, const uint32_t*,          \
    const uint32_t*, int, int, int, int)                                                                             \
  X(cuStreamCreate, Handle*, unsigned)                                                                               \
  X(cuStreamGetId, Handle, uint64_t*)                                                                                \
  X(cuStreamWaitEvent, Handle, Handle, unsigned)                                                                     \
  X(cuStreamSynchronize, Handle)                                                                                     \
  X(cuStreamGetCaptureInfo_v2, Handle, int*, uint64_t*, Handle*, const Handle**, size_t*)                            \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                                         \
  X(cuUserObjectCreate, Handle*, void*, void (*)(void*), unsigned, unsigned)                                         \
  X(cuGraphRetainUserObject, Handle, Handle, unsigned, unsigned)                                                     \
  X(cuEventCreate, Handle*, unsigned)                                                                                \
  X(cuEventDestroy_v2, Handle)                                                                                       \
  X(cuEventRecord, Handle, Handle)                                                                                   \
  X(cuEventQuery, Handle)                                                                                            \
  X(cuEventSynchronize, Handle)                                                                                      \
  X(cuEventElapsedTime, float*, Handle, Handle)

#define KW_NVRTC(X)                                                                                     \
  X(nvrtcVersion, int*, int*)                                                                           \
  X(nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, const char* const*) \
  X(nvrtcDestroyProgram, Handle*)                                                                       \
  X(nvrtcCompileProgram, Handle, int, const char* const*)                                               \
  X(nvrtcGetProgramLogSize, Handle, size_t*)                                                            \
  X(nvrtcGetProgramLog, Handle, char*)                                                                  \
  X(nvrtcGetPTXSize, Handle, size_t*)                                                                   \
  X(nvrtcGetPTX, Handle, char*)                                                                         \
  X(nvrtcGetCUBINSize, Handle, size_t*)                                                                 \
  X(nvrtcGetCUBIN, Handle, char*)

// Members of a structure that has a `library` from dlopen before them.
#define KW_CUDA_MEMBER(name, ...) \
  int (*name)(__VA_ARGS__) = reinterpret_cast<int (*)(__VA_ARGS__)>(find_symbol(library, #name));
void* find_symbol(Handle library, const char* name);

inline constexpr int kOutOfMemory = 2;
inline constexpr int kInvalidNvrtcOption = 5;
inline constexpr int kMultiprocessorCount = 16;
inline constexpr int kL2Bytes = 38;
inline constexpr int kCapabilityMajor = 75;
inline constexpr int kCapabilityMinor = 76;
inline constexpr int kMostSharedBytesOfBlock = 97;
inline constexpr int kFunctionSharedBytes = 8;
inline constexpr int kPoolReleaseThreshold = 4;
inline constexpr int kNotReady = 600;
inline constexpr int kRelaxedCapture = 2;
/// Of a CUtensorMap, and of its alignment.
inline constexpr size_t kTensorMapWords = 16;
inline constexpr int kMapOfBytes = 0, kMapOfHalves = 1;
inline constexpr int kMapSwizzle = 3, kMapPromotion = 2;  // both of 128 bytes
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr unsigned kPortableAndMapped = 3;
inline constexpr unsigned kNoDestructorSync = 1;
inline constexpr unsigned kMoveUserObject = 1;

}  // namespace kw::cuda
