// Any number serves as a stream's handle. No stream waits for the default one, as with PyTorch's.
#include "streams.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

using kw::cuda::Handle;

namespace stand_in {
namespace {

constexpr size_t kMostLogBytes = 1 << 20;
constexpr int kCaptureFailed = 901, kAcrossCapture = 905;
using Clock = std::chrono::steady_clock;

struct Graph {
  uint64_t id;
  std::vector<std::shared_ptr<void>> user_objects{};  // which outlast its work
  std::vector<Work> work{};
  bool has_failed = false;
};
using GraphHandle = std::shared_ptr<Graph>;

struct Stream {
  uint64_t id;
  std::deque<Work> queue{};
  size_t done = 0;
  bool is_destroyed = false;
  GraphHandle* capture = nullptr;
};

struct Event {
  Stream* stream = nullptr;
  size_t position = 0;
  GraphHandle* capture = nullptr;
  std::shared_ptr<Clock::time_point> time{};
};

struct State {
  std::recursive_mutex mutex;
  std::map<std::pair<int, Handle>, Stream> streams;
  std::string log;
  uint64_t last_id = 0;
  int error = 0;
};
State& state() {
  static auto* all = new State;  // threads free their memory after statics are gone
  return *all;
}
thread_local int capture_mode = 0;

Stream& stream_of(Handle handle) {
  if (reinterpret_cast<uintptr_t>(handle) == 1) handle = nullptr;  // both name the default one
  const auto [entry, is_new] = state().streams.try_emplace({current_device(), handle}, Stream{state().last_id + 1});
  state().last_id += is_new ? 1 : 0;
  if (entry->second.is_destroyed) stop("a stream is used after it was destroyed");
  return entry->second;
}

size_t end_of(const Stream& stream) { return stream.done + stream.queue.size(); }

void advance(Stream& stream, size_t position) {
  while (stream.done < position) {
    const Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    ++stream.done;
    if (const int status = work(); state().error == 0) state().error = status;
  }
}

int take_error() { return std::exchange(state().error, 0); }

}  // namespace

std::unique_lock<std::recursive_mutex> locked() { return std::unique_lock(state().mutex); }

void stop(const char* cause) {
  static_cast<void>(std::fprintf(stderr, "The stand-in GPU: %s\n", cause));
  std::abort();
}

void note(const char* call, Handle stream) {
  if (state().log.size() < kMostLogBytes)
    state().log += std::string(call) + " " + std::to_string(reinterpret_cast<uintptr_t>(stream)) + "\n";
}

int enqueue(Handle stream, Work work) {
  if (current_device() < 0) return kNoContext;
  if (Stream& own = stream_of(stream); own.capture != nullptr)
    (*own.capture)->work.push_back(std::move(work));
  else
    own.queue.push_back(std::move(work));
  return 0;
}

void drain(Handle stream) { advance(stream_of(stream), end_of(stream_of(stream))); }
bool is_capturing(Handle stream) { return stream_of(stream).capture != nullptr; }

int forbid_during_capture(bool always) {
  if (!always && capture_mode == kw::cuda::kRelaxedCapture) return 0;
  int status = 0;
  for (auto& [key, stream] : state().streams) {
    if (stream.capture == nullptr) continue;
    (*stream.capture)->has_failed = true;
    status = kNotDuringCapture;
  }
  return status;
}

}  // namespace stand_in

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
namespace kw::cuda {
using namespace stand_in;
extern "C" {

static int recorded_events = 0;
int stand_in_recorded_events() { return recorded_events; }

/// For tests: which stream each call was given, since this was last called.
const char* stand_in_take_stream_log() {
  static std::string taken;
  const auto lock = locked();
  taken = std::exchange(state().log, {});
  return taken.c_str();
}

int cuStreamCreate(Handle* stream, unsigned) {
  static uintptr_t last = 1 << 20;
  const auto lock = locked();
  return current_device() < 0 ? kNoContext
                              : give(stream, reinterpret_cast<Handle>(++last));  // NOLINT(performance-no-int-to-ptr)
}
/// Its work is still done.
int cuStreamDestroy_v2(Handle stream) {
  const auto lock = locked();
  return give(&stream_of(stream).is_destroyed, true);
}
int cuStreamGetId(Handle stream, uint64_t* id) {
  const auto lock = locked();
  return is_capturing(stream) ? forbid_during_capture(true) : give(id, stream_of(stream).id);
}
int cuStreamSynchronize(Handle stream) {
  const auto lock = locked();
  note("wait", stream);
  if (current_device() < 0) return kNoContext;
  if (const int status = forbid_during_capture(is_capturing(stream))) return status;
  drain(stream);
  return take_error();
}
int cuCtxSynchronize() {
  const auto lock = locked();
  note("wait_for_all", nullptr);
  if (current_device() < 0) return kNoContext;
  if (const int status = forbid_during_capture(true)) return status;
  for (auto& [key, stream] : state().streams)
    if (key.first == current_device()) advance(stream, end_of(stream));
  return take_error();
}

int cuEventCreate(Handle* event, unsigned) { return current_device() < 0 ? kNoContext : give(event, new Event); }
int cuEventDestroy_v2(Handle event) {
  delete static_cast<Event*>(event);
  return 0;
}
int cuEventRecord(Handle event, Handle stream) {
  const auto lock = locked();
  ++recorded_events;
  const auto time = std::make_shared<Clock::time_point>();
  if (const int status = enqueue(stream, [time] { return give(time.get(), Clock::now()); })) return status;
  Stream& own = stream_of(stream);
  return give(static_cast<Event*>(event), {&own, end_of(own), own.capture, time});
}
int cuStreamWaitEvent(Handle stream, Handle handle, unsigned) {
  const auto lock = locked();
  const Event event = *static_cast<Event*>(handle);
  if (event.capture != nullptr) return give(&stream_of(stream).capture, event.capture);  // it joins the capture
  if (is_capturing(stream)) return forbid_during_capture(true) != 0 ? kAcrossCapture : 0;
  return enqueue(stream, [event] {
    if (event.stream != nullptr) advance(*event.stream, event.position);
    return 0;
  });
}
int cuEventQuery(Handle handle) {
  const auto lock = locked();
  const Event& event = *static_cast<Event*>(handle);
  if (const int status = forbid_during_capture(event.capture != nullptr)) return status;
  return event.stream == nullptr || event.stream->done >= event.position ? 0 : kNotReady;
}
int cuEventSynchronize(Handle handle) {
  const auto lock = locked();
  const int status = cuEventQuery(handle);
  if (status != kNotReady) return status;
  note("wait_for_event", nullptr);
  const Event& event = *static_cast<Event*>(handle);
  advance(*event.stream, event.position);
  return take_error();
}
int cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  if (cuEventQuery(start) != 0 || cuEventQuery(end) != 0) return kNotReady;
  const auto elapsed = *static_cast<Event*>(end)->time - *static_cast<Event*>(start)->time;
  return give(milliseconds, std::chrono::duration<float, std::milli>(elapsed).count());
}

int cuThreadExchangeStreamCaptureMode(int* mode) { return give(mode, std::exchange(capture_mode, *mode)); }
/// Always in the global mode, which is the strictest.
int cuStreamBeginCapture_v2(Handle stream, int) {
  const auto lock = locked();
  if (stream == nullptr || is_capturing(stream)) return kNotDuringCapture;
  return give(&stream_of(stream).capture, new GraphHandle(new Graph{++state().last_id}));
}
int cuStreamGetCaptureInfo_v2(Handle stream, int* status, uint64_t* id, Handle* graph, const Handle**, size_t*) {
  const auto lock = locked();
  GraphHandle* capture = stream_of(stream).capture;
  if (capture != nullptr) std::tie(*id, *graph) = std::pair((*capture)->id, capture);
  return give(status, capture != nullptr ? 1 : 0);
}
int cuGraphDestroy(Handle graph) {
  const auto lock = locked();
  delete static_cast<GraphHandle*>(graph);
  return 0;
}
int cuStreamEndCapture(Handle stream, Handle* graph) {
  const auto lock = locked();
  GraphHandle* capture = stream_of(stream).capture;
  if (capture == nullptr) return kInvalid;
  for (auto& [key, each] : state().streams)
    if (each.capture == capture) each.capture = nullptr;
  if (!(*capture)->has_failed) return give(graph, capture);
  cuGraphDestroy(capture);
  return kCaptureFailed;
}
int cuGraphInstantiateWithFlags(Handle* executable, Handle graph, uint64_t) {
  return give(executable, new GraphHandle(*static_cast<GraphHandle*>(graph)));
}
int cuGraphExecDestroy(Handle executable) { return cuGraphDestroy(executable); }
int cuGraphLaunch(Handle executable, Handle stream) {
  const auto lock = locked();
  note("replay", stream);
  return enqueue(stream, [graph = *static_cast<GraphHandle*>(executable)] {
    for (const Work& work : graph->work)
      if (const int status = work()) return status;
    return 0;
  });
}
int cuUserObjectCreate(Handle* object, void* held, void (*destroy)(void*), unsigned references, unsigned flags) {
  return references == 1 && flags == kNoDestructorSync ? give(object, new std::shared_ptr<void>(held, destroy))
                                                       : kInvalid;
}
int cuGraphRetainUserObject(Handle graph, Handle object, unsigned count, unsigned flags) {
  if (count != 1 || flags != kMoveUserObject) return kInvalid;
  const auto lock = locked();
  const std::unique_ptr<std::shared_ptr<void>> moved(static_cast<std::shared_ptr<void>*>(object));
  (*static_cast<GraphHandle*>(graph))->user_objects.push_back(*moved);
  return 0;
}

}  // extern "C"
}  // namespace kw::cuda
// NOLINTEND(readability-identifier-naming)
