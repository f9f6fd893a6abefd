#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace kw {

/// Launches that can be repeated on the same memory, with no planning and no waking of threads between them.
class Recording {
 public:
  /// Runs `launches`, and keeps each launch that it makes on this thread, with its scalars and its tensors. Nothing
  /// else that it does is kept. Memory that a tensor only views must outlive the recording.
  explicit Recording(const std::function<void()>& launches);

  /// Reads the tensors as they are now. An error stops it at the launch that failed.
  void replay() const;
  size_t size() const;

 private:
  std::shared_ptr<class RecordedSteps> steps_;
};

}  // namespace kw
