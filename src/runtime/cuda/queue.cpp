#include "runtime/cuda/queue.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <tuple>
#include <utility>

#include "runtime/cuda/driver.h"
#include "support/fail.h"
#include "support/lru_cache.h"

namespace kw::cuda {
namespace {

/// A thread keeps the queues of this many streams, which is as many as PyTorch's pool has.
constexpr size_t kMostStreams = 32;

struct Capture {
  int status = 0;
  uint64_t id = 0;
  Handle graph = nullptr;
};

Capture capture_of(Handle stream) {
  Capture capture;
  expect(driver().cuStreamGetCaptureInfo_v2(stream, &capture.status, &capture.id, &capture.graph, nullptr, nullptr),
         "use the stream");
  return capture;
}

/// What is let go of where CUDA may not be called. Like the devices, it is never destroyed.
struct Postponed {
  static Postponed& all() {
    static auto& instance = *new Postponed;
    return instance;
  }
  void add(std::shared_ptr<void> held) {
    const std::lock_guard lock(mutex);
    items.push_back(std::move(held));
    has_any = true;
  }

  ForkSafeMutex mutex;
  std::vector<std::shared_ptr<void>> items;
  std::atomic<bool> has_any = false;
};

std::shared_ptr<Queue> captured_queue(int device, Handle stream, const Capture& capture) {
  static ForkSafeMutex mutex;
  static auto& queues = *new std::map<std::pair<uint64_t, Handle>, std::weak_ptr<Queue>>;
  const std::lock_guard lock(mutex);
  if (auto known = queues[{capture.id, stream}].lock()) return known;
  std::erase_if(queues, [](const auto& entry) { return entry.second.expired(); });
  auto made = std::make_shared<Queue>(device, stream, true);
  // CUDA calls this once the graph and its executables are destroyed, and their launches have ended.
  const auto let_go = [](void* held) {
    const std::unique_ptr<std::shared_ptr<Queue>> queue(static_cast<std::shared_ptr<Queue>*>(held));
    Postponed::all().add(std::move(*queue));
  };
  Handle owner = nullptr;
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): `let_go` deletes it
  expect(driver().cuUserObjectCreate(&owner, new std::shared_ptr(made), let_go, 1, kNoDestructorSync), "capture work");
  expect(driver().cuGraphRetainUserObject(capture.graph, owner, 1, kMoveUserObject), "capture work");
  queues[{capture.id, stream}] = made;
  return made;
}

bool has_happened(const Event& event) { return driver().cuEventQuery(event.get()) != kNotReady; }

}  // namespace

Resource::Resource(int device, Handle handle, Release release)
    : device_(device), handle_(handle), release_(std::move(release)) {}

Resource::~Resource() {
  if (!release_) return;
  std::shared_ptr<void> last = owned(
      device_, handle_,
      [release = std::move(release_), users = std::move(users_), is_untracked = is_untracked_.load()](Handle handle) {
        if (is_untracked) driver().cuCtxSynchronize();
        release(handle, users);
      });
  // That wait would break a capture, which a garbage collector may run into.
  if (is_untracked_) Postponed::all().add(std::move(last));
}

bool Resource::is_idle() {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(users_, has_happened);
}

std::shared_ptr<Queue> Queue::of(int device, const Stream& stream) {
  const OnDevice current(device);
  if (const Capture capture = capture_of(stream.handle); capture.status != 0)
    return captured_queue(device, stream.handle, capture);
  // By its id, since a new stream may get the handle of one that was destroyed.
  uint64_t id = 0;
  expect(driver().cuStreamGetId(stream.handle, &id), "use the stream");
  thread_local LruCache<std::pair<int, uint64_t>, std::shared_ptr<Queue>> queues(kMostStreams);
  if (const auto* found = queues.find({device, id})) return *found;
  auto made = std::make_shared<Queue>(device, stream.handle, false);
  queues.insert({device, id}, made);
  return made;
}

Queue::Queue(int device, Handle stream, bool is_captured)
    : device(device),
      stream(stream),
      is_captured(is_captured),
      event_(is_captured ? nullptr : new_event(device, kEventWithoutTiming)) {}

void Queue::follow(Resource& resource, bool writes) {
  const auto await = [&](const Event& event) {
    if (event && event != event_) expect(driver().cuStreamWaitEvent(stream, event.get(), 0), "order two streams");
  };
  const std::lock_guard lock(resource.mutex_);
  std::vector<Event>& users = resource.users_;
  if (writes) {
    std::ranges::for_each(users, await);
    users.assign(1, resource.writer_ = event_);
  } else if (std::ranges::count(users, event_) == 0) {
    await(resource.writer_);
    if (users.size() >= kMostStreams) std::erase_if(users, has_happened);
    users.push_back(event_);
  }
}

void Queue::submit(std::span<const Use> uses, const std::function<void()>& enqueue) {
  const OnDevice current(device);
  for (const auto& [resource, writes] : uses) {
    if (resource && is_captured) kept_.insert(resource);
    if (resource && !is_captured) follow(*resource, writes);
  }
  enqueue();
  if (!is_captured) expect(driver().cuEventRecord(event_.get(), stream), "record an event");
}

void Queue::refuse_if_captured(std::string_view purpose) const {
  if (is_captured) fail("the stream is being captured, and a CUDA graph cannot {}", purpose);
}

void Queue::finish(std::string_view purpose) const {
  refuse_if_captured(purpose);
  const OnDevice current(device);
  expect(driver().cuStreamSynchronize(stream), "finish the stream's work");
}

void Queue::precede(Handle consumer) {
  const OnDevice current(device);
  const Event event = new_event(device, kEventWithoutTiming);
  expect(driver().cuEventRecord(event.get(), stream), "record an event");
  expect(driver().cuStreamWaitEvent(consumer, event.get(), 0), "order two streams");
}

bool is_capturing(int device, const Stream& stream) {
  const OnDevice current(device);
  return capture_of(stream.handle).status != 0;
}

void release_postponed() {
  // One round may postpone more: a graph's queue may hold the last reference to exported memory.
  for (Postponed& postponed = Postponed::all(); postponed.has_any.exchange(false);) {
    std::vector<std::shared_ptr<void>> items;
    const std::lock_guard lock(postponed.mutex);
    items.swap(postponed.items);
  }
}

}  // namespace kw::cuda
