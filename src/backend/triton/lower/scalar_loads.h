// Finds the loads of scalars that a scalar is computed from.
#pragma once

#include "ir/nests.h"

namespace kw::triton {

class ScalarLoads {
 public:
  /// There is nothing for a scalar that comes from a tile too.
  using Loads = std::optional<std::set<ir::Value>>;

  explicit ScalarLoads(const ir::Nests& nests) : nests_(nests) {}
  const Loads& behind(ir::Value scalar);

 private:
  const ir::Nests& nests_;
  ir::ValueMap<Loads> known_;
};

}  // namespace kw::triton
