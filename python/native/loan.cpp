#include "loan.h"

#include "pytorch.h"
#include "runtime/binding.h"
#include "support/fail.h"

namespace kw::python {
namespace {

nb::handle loan_type;

}  // namespace

Loan::Loan(nb::object lender) : lender_(std::move(lender)) {
  if (!lender_) return;
  if (is_torch_tensor(lender_)) {
    // The tensor lets go of it when it is given other memory, as a module's weights are by to().
    storage_ = storage_of(lender_);
    address_ = storage_address(storage_);
  } else if (is_numpy_array(lender_)) {
    nb::object root = lender_;
    for (nb::object base = root.attr("base"); is_numpy_array(base); base = root.attr("base")) root = base;
    // NumPy will not resize an array that has a weak reference, even with refcheck=False.
    resize_lock_ = nb::weakref(root);
  }
}

void Loan::require_intact(const Tensor& view) const {
  if (!storage_ || view.count() == 0) return;
  if (storage_address(storage_) != address_ || address_range(view).second > address_ + storage_bytes(storage_))
    fail("PyTorch has freed or moved the storage that it was made from; call kw.asarray or kw.record again");
}

void Loan::pin(const Tensor& view) const {
  require_intact(view);
  if (!storage_) return;
  torch_modes();  // a trace would take what is exported for a constant
  if (view.cuda_device() < 0) torch_helper("forbid_resizing")(storage_);
}

nb::handle Loan::gradient_source() const {
  if ((!history && !storage_) || !is_grad_enabled()) return {};
  return storage_ && requires_grad(lender_) ? lender_ : history;
}

int Loan::traverse(visitproc visit, void* arg) const {
  for (const nb::object* held : {&history, &lender_, &storage_, &resize_lock_}) Py_VISIT(held->ptr());
  return 0;
}

nb::object lend(const Array& array) {
  return loan_of(array.owner) != nullptr ? array.owner : nb::cast(Loan(array.owner));
}

Loan* loan_of(nb::handle owner) { return owner && owner.type().is(loan_type) ? nb::inst_ptr<Loan>(owner) : nullptr; }

nb::handle torch_tensor_of(nb::handle owner) {
  if (const Loan* loan = loan_of(owner)) return loan->torch_tensor();
  return owner && is_torch_tensor(owner) ? owner : nb::handle();
}

nb::handle gpu_producer_of(nb::handle owner) {
  if (const Loan* loan = loan_of(owner)) owner = loan->lender();
  return owner && PyTuple_Check(owner.ptr()) ? PyTuple_GetItem(owner.ptr(), 0) : nullptr;
}

void bind_loans(nb::module_& module) { loan_type = nb::class_<Loan>(module, "_Loan", collected<Loan>()).release(); }

}  // namespace kw::python
