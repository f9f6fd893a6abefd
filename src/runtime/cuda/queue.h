// The order of work on a GPU. A stream may be destroyed at any time, so only events outlast the call that was given it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "runtime/cuda/api.h"
#include "runtime/fork_safety.h"
#include "runtime/stream.h"

namespace kw::cuda {

/// A queue records its one event anew after each piece of work, so to wait for it is to wait for all of that so far.
using Event = std::shared_ptr<void>;

/// Memory or code that queued work may be using.
class Resource {
 public:
  /// It gets the handle, and the events that follow all its uses. Those of a foreign library are not among them.
  using Release = std::function<void(Handle, std::span<const Event>)>;

  /// For memory that someone else frees.
  Resource() = default;
  Resource(int device, Handle handle, Release release);
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  ~Resource();

  Handle handle() const { return handle_; }
  bool is_idle();
  /// It may now be used with no event to show it, as by another library. Its release then waits for the whole GPU.
  void mark_as_untracked() { is_untracked_ = true; }

 private:
  friend class Queue;

  int device_ = -1;
  Handle handle_ = nullptr;
  Release release_;
  std::atomic<bool> is_untracked_ = false;
  ForkSafeMutex mutex_;
  Event writer_;
  std::vector<Event> users_;  // the last writer, and those who have read since
};

struct Use {
  std::shared_ptr<Resource> resource;  ///< Null for memory whose uses its owner orders.
  bool writes = false;
};

struct Workspace;

/// What one thread's work on one stream shares. Under a capture there is another, which lasts as long as the graph.
class Queue {
 public:
  static std::shared_ptr<Queue> of(int device, const Stream& stream);
  Queue(int device, Handle stream, bool is_captured);

  /// `enqueue` puts work on the stream, after that of other streams which it conflicts with. A graph keeps what it
  /// uses.
  void submit(std::span<const Use> uses, const std::function<void()>& enqueue);
  /// Waits for its work, and raises nothing. `purpose` completes "a CUDA graph cannot ...".
  void finish(std::string_view purpose) const;
  void refuse_if_captured(std::string_view purpose) const;
  /// Has the consumer's stream wait for this one's work so far.
  void precede(Handle consumer);

  const int device;
  Handle stream;
  const bool is_captured;
  std::shared_ptr<Workspace> workspace;  ///< Of its launches.

 private:
  void follow(Resource& resource, bool writes);

  Event event_;
  std::set<std::shared_ptr<Resource>> kept_;
};

bool is_capturing(int device, const Stream& stream);
/// Releases what dead graphs and other libraries have let go of. No stream of this thread may be capturing.
void release_postponed();

}  // namespace kw::cuda
