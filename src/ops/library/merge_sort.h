// Sorts lines that are too long for one block of a GPU. Parts are sorted apart, and then merged two runs at a time.
#pragma once

#include "ops/library/library.h"

namespace kw::ops {

/// The elements that one task sorts or merges.
inline constexpr int64_t kSortedAtOnce = 4096;

/// Whether such lines are worth merging. That is more work, so only a GPU gains.
bool needs_many_blocks(const Invocation& call, int64_t length);
/// A stable sort along the last axis of tensors [outer, lines, length].
void merge_sort(Invocation& call, const Tensor& x, const Tensor& y, const Tensor& indices, Order order);
/// For a GPU. Stores the place that a stable sort would give each integer of a vector.
void rank_elements(Invocation& call, const Tensor& vector, const Tensor& ranks);

/// The first of `low` up to `high` for which `holds`, or else `high`. It must hold for all that follow too.
Value binary_search(Builder& k, Value low, Value high, const std::function<Value(const Value&)>& holds);

}  // namespace kw::ops
