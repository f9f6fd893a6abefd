// The one way from Python to a launch. PyTorch cannot see what a launch reads and writes, so this tells it, or refuses.
#pragma once

#include <string_view>
#include <vector>

#include "pytorch.h"

namespace kw::python {

/// One call's use of its tensors: `add` each, then `launch`, then take each new tensor through `result`.
class Access {
 public:
  /// The name is for errors, and must outlive this.
  explicit Access(std::string_view name) : name_(name) {}

  /// For an array from borrow_array, whose owner must outlive this.
  void add(const Array& array, bool is_written);

  template <typename Action>
  auto launch(const Action& action) {
    if (!written_.empty()) announce_writes();
    return without_gil(action);
  }

  /// As an object of the library that `model` came from. Only a kw.Tensor can be NZ or HiFloat8.
  nb::object result(nb::handle model, Tensor tensor) const;

  /// The tensors that require a gradient, while autograd is recording.
  const std::vector<nb::object>& gradient_sources() const { return sources_; }
  /// For a replay, whose results have their place in the graph from the last one.
  void keep_histories() { sources_.clear(); }

 private:
  void announce_writes();
  /// Gives `target`, or if that is None a new empty tensor, a place in the graph that raises at `backward`.
  nb::object without_gradient(nb::handle target) const;

  struct Write {
    nb::handle owner;
    bool is_float;
  };

  std::string_view name_;
  std::optional<TorchModes> modes_;
  std::vector<nb::object> sources_;
  std::vector<Write> written_;
};

/// Whether this thread is inside kw.record.
bool is_recording_tensors();
/// A recording replays on the memory that it saw.
void record_tensor(const Array& array, bool is_written);

}  // namespace kw::python
