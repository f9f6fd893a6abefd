// The one way from Python to a launch. PyTorch cannot see what a launch reads and writes, so this tells it, or refuses.
#pragma once

#include <string_view>
#include <vector>

#include "pytorch.h"
#include "runtime/stream.h"

namespace kw::python {

class Recorded;
/// Null unless this thread is inside kw.record.
Recorded* current_recording();
/// A recording replays on the memory that it saw.
void record_tensor(Recorded& recording, const Array& array, bool is_written);

/// One call's use of its tensors: `add` each, then `launch`, then take each new tensor through `result`.
class Access {
 public:
  /// The name is for errors, and must outlive this.
  explicit Access(std::string_view name) : name_(name) {}

  /// For an array from borrow_array, whose owner must outlive this.
  void add(const Array& array, bool is_written);

  /// For a call that uses this GPU although none of its tensors is there.
  void use_gpu(int device) { device_ = device; }

  /// `action` is given the call's stream, as in Options. That depends on the GPU alone, not on the tensors' order.
  /// If `model` is PyTorch's, so is any memory that the action allocates on a GPU.
  template <typename Action>
  void launch(const Action& action, nb::handle model = {}) {
    if (!written_.empty()) announce_writes();
    if (device_ >= 0) return launch_on_gpu(action, model);
    without_gil([&] { action(std::nullopt); });
  }

  /// As an object of the library that `model` came from. Only a kw.Tensor can be NZ or HiFloat8.
  nb::object result(nb::handle model, Tensor tensor) const;

  /// The tensors that require a gradient, while autograd is recording.
  const std::vector<nb::object>& gradient_sources() const { return sources_; }
  /// For a replay, whose results have their place in the graph from the last one.
  void keep_histories() { sources_.clear(); }

 private:
  void announce_writes();
  void launch_on_gpu(const std::function<void(std::optional<void*>)>& action, nb::handle model);
  void* allocate_with_torch(DType dtype, const Shape& shape, int device);
  /// The tensor of PyTorch that was allocated for this one, or null.
  const Array* holder_of(const Tensor& tensor) const;
  /// Also has each DLPack producer make its tensor ready on that stream.
  std::optional<void*> choose_stream() const;
  /// Gives `target`, or if that is None a new empty tensor, a place in the graph that raises at `backward`.
  nb::object without_gradient(nb::handle target) const;

  struct Write {
    nb::handle owner;
    bool is_float;
  };

  std::string_view name_;
  Recorded* recording_ = current_recording();
  int device_ = -1;
  std::vector<std::pair<nb::handle, bool>> producers_;  // with whether the tensor is read-only
  std::optional<TorchModes> modes_;
  std::vector<nb::object> sources_;
  std::vector<Write> written_;
  std::vector<Array> allocated_;
};

}  // namespace kw::python
