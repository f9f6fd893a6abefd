// Small conversions from what the author writes to what the IR holds.
#pragma once

#include <utility>

#include "frontend/tracer/trace.h"

namespace kw::lang {

/// Resolves an axis that may count from the end.
inline int resolve_axis(int axis, int rank, Here here) {
  if (axis < -rank || axis >= rank) ir::fail_at(Trace::locate(here), "there is no axis {} among {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

inline Value as_value(const Operand& operand) {
  Trace& trace = Trace::of({&operand, 1}, Trace::here(operand));
  return trace.wrap(trace.read(operand), Trace::here(operand));
}

inline int rank_of(const Value& tile) { return static_cast<int>(tile.shape().size()); }

inline int axis_of(const Operand& tile, int axis) {
  return resolve_axis(axis, rank_of(as_value(tile)), Trace::here(tile));
}

inline Dims dims_of(const Value& tile) {
  Dims dims;
  for (int axis = 0; axis < rank_of(tile); ++axis) dims.push_back(tile.dim(axis));
  return dims;
}

/// A local tensor that holds just the extent of `tile`.
TensorRef spill(const std::string& name, const Value& tile, Here here);

/// promoted(), but two integers must meet in an integer.
DType common_type(DType a, DType b, Here here);

inline ir::Bounds ir_bounds(Bounds bounds) {
  if (bounds == Bounds::automatic) return ir::Bounds::automatic;
  return bounds == Bounds::clipped ? ir::Bounds::clipped : ir::Bounds::exact;
}

/// Records what is traced during its life at the line that made `operand`, and not in the library.
class OnBehalfOf {
 public:
  explicit OnBehalfOf(const Operand& operand)
      : OnBehalfOf(Trace::of({&operand, 1}, Trace::here(operand)), Trace::here(operand)) {}
  OnBehalfOf(Trace& trace, Here here) : trace_(trace), place_(trace_.place(here)), before_(trace_.record_at(place_)) {}
  OnBehalfOf(const OnBehalfOf&) = delete;
  OnBehalfOf& operator=(const OnBehalfOf&) = delete;
  ~OnBehalfOf() { trace_.record_at(std::move(before_)); }

  Trace& trace() const { return trace_; }
  const ir::Location& place() const { return place_; }

 private:
  Trace& trace_;
  ir::Location place_;
  std::optional<ir::Location> before_;
};

}  // namespace kw::lang
