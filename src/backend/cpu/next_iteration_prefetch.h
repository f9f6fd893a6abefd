// Overlaps one iteration's arithmetic with the next iteration's reading.
#pragma once

#include "backend/cpu/context.h"

namespace kw::cpu {

/// Where the tile that a store is computed from will lie in the next iteration of the innermost loop that moves it.
class NextIterationPrefetch {
 public:
  NextIterationPrefetch() = default;
  NextIterationPrefetch(const Context& context, const ir::Op& store);

  /// Asks for the cache lines at a position of the stored tile. Does nothing if there is no such load or loop.
  void prefetch(Code& code, const Position& position) const;

 private:
  std::optional<View> window_;
};

}  // namespace kw::cpu
