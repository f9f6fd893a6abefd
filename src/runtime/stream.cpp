#include "runtime/stream.h"

#include "kernwright/cuda.h"

namespace kw {
namespace {

thread_local Stream stream_of_thread;

}  // namespace

Stream current_stream(std::optional<void*> handle) {
  return {handle.value_or(stream_of_thread.handle), stream_of_thread.recording};
}

void set_current_recording(LaunchList* recording) { stream_of_thread.recording = recording; }
void set_cuda_stream(void* stream) { stream_of_thread.handle = stream; }

}  // namespace kw
