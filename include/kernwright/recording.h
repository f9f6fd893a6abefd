#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

namespace kw {

/// Launches that can be repeated on the same memory, with no planning and no waking of threads between them.
class Recording {
 public:
  /// Runs `launches`, and keeps each launch that it makes on this thread, with its scalars and its tensors. Nothing
  /// else that it does is kept. Memory that a tensor only views must outlive the recording.
  explicit Recording(const std::function<void()>& launches);

  /// Reads the tensors as they are now. An error stops it at the launch that failed. All work on a GPU goes to
  /// `stream`, or without one to this thread's.
  void replay(std::optional<void*> stream = std::nullopt) const;
  size_t size() const;

 private:
  std::shared_ptr<class LaunchList> launches_;
};

}  // namespace kw
