// Overlaps one trip's arithmetic with the next trip's reading.
#pragma once

#include "backend/cpu/context.h"

namespace kw::cpu {

/// Where the tile that a store is computed from will lie in the next trip of the innermost loop that moves it.
class NextTrip {
 public:
  NextTrip() = default;
  NextTrip(const Context& context, const ir::Op& store);

  /// Asks for the cache lines at a position of the stored tile. Does nothing if there is no such load or loop.
  void prefetch(Code& code, const Position& position) const;

 private:
  std::optional<View> window_;
};

}  // namespace kw::cpu
