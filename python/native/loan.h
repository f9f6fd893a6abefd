#pragma once

#include "module.h"

namespace kw::python {

/// Memory that is used after the call that was given it: by a kw.Tensor and its views, or by a recording.
class Loan {
 public:
  /// `lender` is null for memory of our own.
  explicit Loan(nb::object lender);

  nb::handle lender() const { return lender_; }
  /// Null unless it is PyTorch's memory.
  nb::handle torch_tensor() const { return storage_ ? nb::handle(lender_) : nb::handle(); }
  /// PyTorch can free or move a storage whoever holds it.
  void require_intact(const Tensor& view) const;
  /// For a reader that will not ask again, such as a NumPy array.
  void pin(const Tensor& view) const;
  /// While autograd is recording, a tensor of PyTorch that requires a gradient and stands for these values. Else null.
  nb::handle gradient_source() const;

  int traverse(visitproc visit, void* arg) const;
  void clear() { history.reset(); }

  /// Where PyTorch has no tensor of the values that were computed here, an empty one with their place in its graph.
  nb::object history;

 private:
  nb::object lender_;
  nb::object storage_;
  intptr_t address_ = 0;
  nb::object resize_lock_;
};

/// The array's Loan, which is new unless it came from a kw.Tensor.
nb::object lend(const Array& array);
// Each gives null if an array's owner is anything else.
Loan* loan_of(nb::handle owner);
nb::handle torch_tensor_of(nb::handle owner);
/// The object whose __dlpack__ gave memory on a GPU. Its array's owner is a tuple of it and of what it gave.
nb::handle gpu_producer_of(nb::handle owner);

}  // namespace kw::python
