// A machine as data. Passes, operators and back ends know a CPU, a GPU or an Ascend chip only through this.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernwright/dtype.h"

namespace kw {

inline constexpr int64_t kCacheLine = 64;

enum class Architecture : uint8_t { x86_64, aarch64, nvidia, ascend_a2, ascend_950 };

struct MemoryLevel {
  enum class Kind : uint8_t {
    cache,       ///< The hardware fills it, so its size is only something to aim at.
    scratchpad,  ///< The code places buffers in it, and they must fit. Each core has its own.
    main,
  };

  std::string_view name;
  Kind kind;
  int64_t bytes;  ///< 0 if it is not known.
  /// More bytes, which the vendor's own libraries keep for themselves, but which its compiler of Triton gives out.
  int64_t reserved = 0;
};

/// Instructions that add several products of narrow elements to each 32-bit lane.
enum DotProduct : uint8_t {
  kBf16Pairs = 1,    ///< vdpbf16ps or bfdot.
  kOffsetQuads = 2,  ///< vpdpbusd, which takes unsigned bytes on one side; and vpdpwssd.
  kInt8Quads = 4,    ///< sdot.
  kTwoByTwo = 8,     ///< smmla and bfmmla.
};

struct VectorUnit {
  int lanes = 1;           ///< The 32-bit elements of a vector register, or the threads of a warp.
  int matmul_rows = 1;     ///< The accumulators of a matmul that fit in registers: this many rows ...
  int matmul_vectors = 1;  ///< ... of this many vectors.
  int masked_bytes = 0;    ///< The smallest element that has masked loads and stores; 0 if none has.
  int dot_products = 0;

  bool has(DotProduct instruction) const { return (dot_products & instruction) != 0; }
};

/// What one instruction of AMX, a tensor core or a cube core multiplies: [m, k] by [k, n].
struct MatrixUnit {
  DType input;
  int m, n, k;
};

/// Of the whole machine, in operations or bytes a second. A multiply-add counts as two, and 0 is unknown.
struct PeakRates {
  double flops_16 = 0, flops_32 = 0, int8_ops = 0;
  double bandwidth = 0;
};

/// An output of `bytes` or more would leave the caches before it is read, so it is written past them. Where that is
/// slow, its lines are prefetched instead.
struct LargeOutputs {
  int64_t bytes = INT64_MAX;
  bool are_prefetched = false;
};

struct TargetInfo {
  std::string name;  ///< Such as "avx512", "sm_90" or "Ascend910B2".
  Architecture architecture;
  int64_t cores = 0;         ///< Or multiprocessors, or vector cores; 0 where the name leaves it open.
  int64_t matrix_cores = 0;  ///< Where the matrix units are cores of their own ...
  int64_t matrix_mhz = 0;    ///< ... and their clock.
  /// From the nearest. A CPU has l1, l2, l3 and global; a GPU shared, l2 and global; an Ascend chip ub, l0a, l0b, l0c,
  /// l1, l2 and global.
  std::vector<MemoryLevel> memories{};
  VectorUnit vector{};
  std::vector<MatrixUnit> matrix_units{};
  PeakRates peaks{};  ///< The published ones. A Device measures its own.
  /// Less work than this, in the units of ir::estimate_work, is not worth sharing among cores.
  double work_worth_sharing = 0;
  LargeOutputs large_outputs{};
  /// For testing: the target whose instructions the code uses in place of this one's.
  std::string_view emulated_on{};

  const MemoryLevel& memory(std::string_view level) const;
  MemoryLevel& memory(std::string_view level);
  /// Null if there is none for operands of that type.
  const MatrixUnit* matrix_unit(DType input) const;
  bool emulated() const { return !emulated_on.empty(); }
};

/// All of a target that code may depend on, for the key of a cache.
std::string fingerprint(const TargetInfo& target);

}  // namespace kw
