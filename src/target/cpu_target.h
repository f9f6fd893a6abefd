// CPUs as data. The passes and the CPU back end know a machine only through this.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace kw {

inline constexpr int64_t kCacheLine = 64;

enum class Architecture : uint8_t { x86_64, aarch64 };

struct InstructionSet {
  std::string_view name;
  Architecture architecture;
  std::string_view llvm_cpu;
  std::string_view llvm_features;
  int lanes;           ///< 32-bit elements in a vector register.
  int matmul_rows;     ///< The accumulators of a full microkernel: this many rows ...
  int matmul_vectors;  ///< ... of this many vectors.
  int masked_bytes;    ///< The smallest element that has masked loads and stores; 0 if none has.
  bool bf16_pairs;     ///< One instruction multiplies and adds pairs of bfloat16.
};

struct CpuTarget {
  /// Decides widths, blocking and packing.
  InstructionSet isa;
  /// What the code may execute. It differs from `isa` when that is emulated.
  InstructionSet machine;
  int64_t l1_bytes;
  int64_t l2_bytes;
  /// Less work than this, in the units of ir::estimate_work, is not worth cutting up for other threads.
  double work_worth_sharing = 400'000;
  /// An output of this size would leave the caches before it is read, so it is written past them.
  int64_t streamed_bytes = int64_t{6} << 20;

  bool emulated() const { return isa.name != machine.name; }
};

std::vector<std::string_view> instruction_set_names();

/// A target that runs on this CPU. An empty name picks the best; one that the CPU lacks is emulated.
CpuTarget host_target(std::string_view isa = "");
/// A target with the real instructions of `isa`, whether or not this CPU can run them.
CpuTarget cross_target(std::string_view isa);

}  // namespace kw
