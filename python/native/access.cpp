#include "access.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "loan.h"
#include "numeric/dtype.h"
#include "runtime/binding.h"
#include "runtime/cuda/faults.h"
#include "runtime/tensor_access.h"

namespace kw::python {

void Access::add(const Array& array, bool is_written) {
  if (recording_ != nullptr) record_tensor(*recording_, array, is_written);
  if (array.tensor.cuda_device() >= 0) {
    device_ = array.tensor.cuda_device();
    if (const nb::handle producer = gpu_producer_of(array.owner))
      producers_.emplace_back(producer, array.tensor.read_only());
  }
  const Loan* loan = loan_of(array.owner);
  const nb::handle tensor = torch_tensor_of(array.owner);
  if (is_written && (tensor || loan != nullptr)) written_.push_back({array.owner, is_float(array.tensor.dtype())});
  const nb::handle history = loan != nullptr ? nb::handle(loan->history) : nb::handle();
  if (!tensor && !history) return;
  if (!modes_) modes_ = torch_modes();
  if (modes_->forward && tensor) refuse_if("objection_to_tangent", tensor);
  if (!modes_->backward) return;
  if (history) sources_.push_back(nb::borrow(history));
  if (!tensor || !requires_grad(tensor)) return;
  if (is_written) refuse_if("objection_to_write", tensor);
  sources_.push_back(nb::borrow(tensor));
}

// Before the launch, which may fail halfway, and so that nothing is written if PyTorch objects.
void Access::announce_writes() {
  for (const auto& [owner, is_float] : written_) {
    Loan* loan = loan_of(owner);
    const nb::handle tensor = torch_tensor_of(owner);
    if (tensor) increment_version(tensor);
    if (sources_.empty()) continue;
    if (tensor && nb::cast<bool>(tensor.attr("is_floating_point")()))
      without_gradient(tensor);
    else if (loan != nullptr && is_float)
      loan->history = without_gradient(nb::none());
  }
}

void Access::launch_on_gpu(const std::function<void(std::optional<void*>)>& action, nb::handle model) {
  const std::optional<void*> stream = choose_stream();
  const Allocator allocator = std::bind_front(&Access::allocate_with_torch, this);
  const bool is_for_torch = model && is_torch_tensor(model);
  without_gil([&] {
    const auto restore = [before = set_current_allocator(is_for_torch ? &allocator : nullptr)](void* /*self*/) {
      set_current_allocator(before);
    };
    const std::unique_ptr<void, decltype(restore)> scope(this, restore);
    action(stream);
    // Their owners know nothing of our stream, and may read or free them at once.
    if (const Stream used = current_stream(stream); !producers_.empty() && !cuda::is_capturing(device_, used))
      cuda::wait(device_, used, "wait for a kernel");
  });
}

void* Access::allocate_with_torch(DType dtype, const Shape& shape, int device) {
  const ForkGuardPause pause;
  const nb::gil_scoped_acquire gil;
  const nb::object made = empty_on_gpu(dtype == hif8 ? u8 : dtype, shape, device);
  const Array& array = allocated_.emplace_back(borrow_array(made).value());
  if (recording_ != nullptr) record_tensor(*recording_, array, true);
  return array.tensor.mutable_data();
}

const Array* Access::holder_of(const Tensor& tensor) const {
  const auto found = std::ranges::find_if(allocated_, [&](const Array& each) {
    return tensor.count() > 0 ? may_share_memory(each.tensor, tensor)
                              : each.tensor.count() == 0 && each.tensor.dtype() == tensor.dtype();
  });
  return found == allocated_.end() ? nullptr : &*found;
}

std::optional<void*> Access::choose_stream() const {
  const std::optional<void*> stream = torch_stream(device_);
  for (const auto& [producer, is_read_only] : producers_) {
    nb::dict options;
    // The protocol calls the default stream 1, and only from its first version can it say that a tensor is read-only.
    options["stream"] = std::max<uintptr_t>(reinterpret_cast<uintptr_t>(stream.value_or(nullptr)), 1);
    if (is_read_only) options["max_version"] = nb::make_tuple(1, 0);
    producer.attr("__dlpack__")(**options);
  }
  return stream;
}

nb::object Access::without_gradient(nb::handle target) const {
  return torch_helper("without_gradient")(name_, target, sources_);
}

nb::object Access::result(nb::handle model, Tensor tensor) const {
  const bool is_common = tensor.c0() == 0 && tensor.dtype() != hif8;
  const bool needs_gradient = !sources_.empty() && is_float(tensor.dtype());
  const Array* holder = holder_of(tensor);
  if (is_common && is_torch_tensor(model)) {
    nb::object made = holder != nullptr ? viewed_as(*holder, tensor) : to_torch(std::move(tensor));
    if (needs_gradient) without_gradient(made);
    if (recording_ != nullptr) record_tensor(*recording_, borrow_array(made).value(), true);
    return made;
  }
  if (is_common && tensor.cuda_device() < 0 && is_numpy_array(model)) return to_numpy({std::move(tensor)});
  Array made{TensorAccess::tracked(std::move(tensor)), holder != nullptr ? holder->owner : nb::object()};
  if (holder != nullptr || needs_gradient || recording_ != nullptr) made.owner = lend(made);
  if (needs_gradient) loan_of(made.owner)->history = without_gradient(nb::none());
  if (recording_ != nullptr) record_tensor(*recording_, made, true);
  return nb::cast(std::move(made));
}

}  // namespace kw::python
