// Evaluates a tile with an index of its own for each lane. The indices differ by constants, so the reshapes, slices and
// concatenations that describe a packed format are worked out while compiling, and leave only loads and shuffles.
#pragma once

#include "backend/cpu/context.h"

namespace kw::cpu {

/// A constant plus multiples of a LaneReader's variables.
struct Linear {
  std::map<size_t, int64_t> terms{};
  int64_t constant = 0;

  Linear operator+(int64_t more) const { return {terms, constant + more}; }
  auto operator<=>(const Linear&) const = default;
};
/// The index of one element.
using Lane = std::vector<Linear>;
using Lanes = std::vector<Lane>;

/// It remembers what it has computed, so it serves one stretch of straight code.
class LaneReader {
 public:
  /// One that is `prefetching` only asks for the memory that it would read.
  explicit LaneReader(Context& context, std::optional<Cache> prefetching = {})
      : context_(context), code_(context.code), prefetching_(prefetching) {}

  /// `value` is not negative.
  Linear times(const Reg& value, int64_t factor = 1);
  /// The number of lanes is a power of two. One gives a scalar.
  Reg read(ir::Value tile, const Lanes& lanes);
  /// The same for any number of lanes, which may repeat. Each is computed once, in the order of the tile.
  Reg read_each(ir::Value tile, const Lanes& lanes);

 private:
  Reg value_of(const Linear& index) const;
  std::pair<Linear, Linear> divided(const Linear& index, int64_t divisor);
  Lane in_operand(const ir::Op& op, ir::Value operand, const Lane& lane);
  Reg operand_of(const ir::Op& op, ir::Value operand, const Lanes& lanes);
  Reg compute(const ir::Op& op, const Lanes& lanes);
  Reg concat(const ir::Op& op, const Lanes& lanes);
  Reg from_part(const ir::Op& op, size_t part, Lanes lanes, const Reg& place);
  Reg read_runs(ir::Value tile, const Lanes& lanes);
  void prefetch(ir::Value tile, const Lanes& lanes, Cache cache);

  Context& context_;
  Code& code_;
  std::optional<Cache> prefetching_;
  Regs variables_;
  std::map<std::pair<ir::Value, Lanes>, Reg> known_;
  std::map<ir::Value, std::set<Linear>> prefetched_;  // about in bytes
};

}  // namespace kw::cpu
