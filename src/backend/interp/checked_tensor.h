// A tensor that remembers who read and wrote each element.
#pragma once

#include <functional>

#include "backend/interp/clock.h"
#include "ir/ir.h"
#include "kernwright/tensor.h"

namespace kw::interp {

class CheckedTensor {
 public:
  /// `grain` is the size of the smallest type that the tensor is viewed as.
  CheckedTensor(const ir::TensorInfo& info, Tensor tensor, int64_t grain, Clock& clock);

  /// The same memory, and the same memories of it, under the shape and the type of `view`.
  CheckedTensor viewed_as(const ir::TensorInfo& view, const Shape& shape) const;

  const Tensor& tensor() const { return tensor_; }
  const Shape& shape() const { return tensor_.shape(); }
  bool is_local() const { return role_ == ir::Role::local; }

  Number read(const Shape& index, const ir::Location& location);
  /// A local tensor may hold an undefined value, and then keeps its `cause`.
  void write(const Shape& index, Number value, int cause, const ir::Location& location);
  int cause(const Shape& index) const;
  /// Whether the element of an argument still has the bits that mark memory as never written.
  bool is_marked_unwritten(const Shape& index) const;

  /// Replaces an element by `next` of it, and gives the old one. Any number of parallel iterations may do so at one
  /// place.
  Number update(const Shape& index, const std::function<Number(Number)>& next, const ir::Location& location);
  /// Comes before the update that an atomic makes. See Clock::synchronise.
  void synchronise(const Shape& index, bool learns);

  /// Throws if an output has an element that was never written.
  void check_complete() const;

 private:
  struct History {
    // Times, or 0 for never.
    int64_t written = 0;
    int64_t read = 0;
    int64_t updated = 0;
    Clock::Release released = Clock::kNothing;
    int cause = 0;
  };
  const std::byte* address(const Shape& index) const;
  void replace(const Shape& index, Number value);
  /// One for each grain of the element, and none if the tensor is read-only.
  std::span<History> histories(const Shape& index) const;
  void require_written(const Shape& index, const History& past, const ir::Location& location) const;
  /// Throws if `time` was in another iteration.
  void require_ordered(const Shape& index, int64_t time, std::string_view what, const ir::Location& location) const;

  const ir::TensorInfo* info_;
  ir::Role role_;  // of what a view shows
  Tensor tensor_;
  int64_t grain_;
  Clock* clock_;
  std::shared_ptr<std::vector<History>> histories_;
};

}  // namespace kw::interp
