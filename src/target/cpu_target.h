// CPUs as data. The passes and the CPU back end know a machine only through this.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kw {

inline constexpr int64_t kCacheLine = 64;

enum class Architecture : uint8_t { x86_64, aarch64 };

/// What an instruction set can do beyond multiplying and adding single floats.
enum Extra : uint8_t {
  kBf16Pairs = 1,    ///< vdpbf16ps or bfdot.
  kOffsetQuads = 2,  ///< vpdpbusd, which takes unsigned bytes on one side; and vpdpwssd.
  kInt8Quads = 4,    ///< sdot.
  kTwoByTwo = 8,     ///< smmla and bfmmla.
  kTiles = 16,       ///< AMX.
};

struct InstructionSet {
  std::string_view name;
  Architecture architecture;
  std::string_view llvm_cpu;
  std::string_view llvm_features;
  int lanes;           ///< 32-bit elements in a vector register.
  int matmul_rows;     ///< The accumulators of a full microkernel: this many rows ...
  int matmul_vectors;  ///< ... of this many vectors.
  int masked_bytes;    ///< The smallest element that has masked loads and stores; 0 if none has.
  int extras = 0;

  bool has(Extra extra) const { return (extras & extra) != 0; }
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
  /// An output of this size would leave the caches before it is read, so it is written past them ...
  int64_t large_output_bytes = int64_t{6} << 20;
  /// ... or, where that is slow, has its lines asked for ahead.
  bool prefetches_outputs = false;
  // What tuning may scale: the blocks of a matmul, the pieces that a tile is cut into for the caches, how many pieces
  // each thread gets, and how long a task is taken to run when threads might be woken for it.
  double depth_scale = 1, columns_scale = 1, tile_scale = 1, pieces_scale = 1, work_scale = 1;
  /// Whether the code says which source line it is at, for a profile.
  bool marks_lines = false;
  /// Whether LLVM tidies the code and takes care over its registers. That is most of the time of a test.
  bool optimises = true;

  bool emulated() const { return isa.name != machine.name; }
};

std::vector<std::string_view> instruction_set_names();
/// The best that this CPU runs.
const InstructionSet& host_instruction_set();
/// Such as "AMD EPYC 7763 64-Core Processor".
const std::string& this_cpu();
/// Memory this large is not held in this CPU's caches from one pass over it to the next.
int64_t bytes_beyond_caches();

/// A target that runs on this CPU. An empty name picks the best; one that the CPU lacks is emulated.
CpuTarget host_target(std::string_view isa = "");
/// A target with the real instructions of `isa`, whether or not this CPU can run them. It has this CPU's caches.
CpuTarget cross_target(std::string_view isa);

}  // namespace kw
