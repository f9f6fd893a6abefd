// A tensor that remembers who read and wrote each element.
#pragma once

#include "ir/ir.h"
#include "kernwright/tensor.h"

namespace kw::interp {

/// Time advances at each iteration of a parallel loop, and starts at 1.
class Clock {
 public:
  int64_t now() const { return now_; }
  void enter_parallel() {
    ++now_;
    loops_.push_back({now_, now_});
  }
  void next_iteration() { loops_.back().iteration_start = ++now_; }
  void leave_parallel() { loops_.pop_back(); }

  /// Whether `time` fell in another iteration of a parallel loop that is still running.
  bool concurrent(int64_t time) const;

 private:
  struct Loop {
    int64_t start;
    int64_t iteration_start;
  };
  int64_t now_ = 1;
  std::vector<Loop> loops_;
};

class CheckedTensor {
 public:
  CheckedTensor(const ir::TensorInfo& info, Tensor tensor);

  /// The same memory, and the same memories of it, under the shape of `view`.
  CheckedTensor reshaped(const ir::TensorInfo& view, const Shape& shape) const;

  const Tensor& tensor() const { return tensor_; }
  const Shape& shape() const { return tensor_.shape(); }
  Number read(const Shape& index, const Clock& clock, const ir::Location& location);
  void write(const Shape& index, Number value, const Clock& clock, const ir::Location& location);
  /// Combines `value` with what is there. Any number of parallel iterations may do so at one place.
  void update(const Shape& index, ir::Opcode combiner, Number value, const Clock& clock, const ir::Location& location);
  /// Throws if an output has an element that was never written.
  void check_complete() const;

 private:
  /// Times, or 0 for never.
  struct History {
    int64_t written = 0;
    int64_t read = 0;
    int64_t updated = 0;
  };
  int64_t byte_offset(const Shape& index) const;
  History& history(const Shape& index);
  void require_written(const Shape& index, const ir::Location& location);
  /// Throws if another parallel iteration has read the element, or has written it at the time `written`.
  void require_unshared(const Shape& index, int64_t written, const Clock& clock, const ir::Location& location);

  const ir::TensorInfo* info_;
  ir::Role role_;  // of what a view shows
  Tensor tensor_;
  std::shared_ptr<std::vector<History>> histories_;
};

}  // namespace kw::interp
