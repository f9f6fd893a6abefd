#include "runtime/stream.h"

#include <utility>

#include "kernwright/cuda.h"

namespace kw {
namespace {

thread_local Stream stream_of_thread;

}  // namespace

Stream current_stream(std::optional<void*> handle) {
  Stream stream = stream_of_thread;
  stream.handle = handle.value_or(stream.handle);
  return stream;
}

void set_current_recording(LaunchList* recording) { stream_of_thread.recording = recording; }
const Allocator* set_current_allocator(const Allocator* allocator) {
  return std::exchange(stream_of_thread.allocator, allocator);
}
void set_cuda_stream(void* stream) { stream_of_thread.handle = stream; }

}  // namespace kw
