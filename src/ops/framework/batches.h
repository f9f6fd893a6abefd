// For kernels that treat every leading axis of their tensors alike.
#pragma once

#include <fmt/format.h>

#include "kernwright/language.h"

namespace kw::ops {

inline Indices batch_sizes(Builder& k, size_t rank) {
  Indices sizes;
  while (sizes.size() < rank) sizes.emplace_back(k.size(fmt::format("batch{}", sizes.size())));
  return sizes;
}

/// The batch's sizes or indices, followed by those of a matrix.
inline Indices with(Indices batch, const Operand& row, const Operand& column) {
  batch.insert(batch.end(), {row, column});
  return batch;
}

/// Records a parallel loop over each size, around `body`.
inline void for_each_batch(Builder& k, const Indices& sizes, const std::function<void(const Indices&)>& body,
                           const Indices& outer = {}) {
  if (outer.size() == sizes.size()) return body(outer);
  for (const Value index : k.parallel(sizes[outer.size()])) {
    Indices inner = outer;
    inner.emplace_back(index);
    for_each_batch(k, sizes, body, inner);
  }
}

}  // namespace kw::ops
