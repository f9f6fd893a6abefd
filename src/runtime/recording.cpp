#include "kernwright/recording.h"

#include "runtime/cuda/launch.h"
#include "runtime/launch_list.h"
#include "support/fail.h"

namespace kw {

Recording::Recording(const std::function<void()>& launches) : launches_(std::make_shared<LaunchList>()) {
  if (current_stream().recording != nullptr) fail("a recording cannot be made inside another");
  const std::unique_ptr<LaunchList, void (*)(LaunchList*)> stop(
      launches_.get(), [](LaunchList* /*recorded*/) { set_current_recording(nullptr); });
  set_current_recording(launches_.get());
  launches();
}

void Recording::replay(std::optional<void*> stream) const {
  const Stream chosen = current_stream(stream);
  if (chosen.recording != nullptr) fail("a recording cannot be replayed inside another");
  keep_threads_awake(launches_->threads(), [&] {
    cuda::without_waiting(chosen, [&](const Stream& deferring) { launches_->run(deferring); });
  });
}

size_t Recording::size() const { return launches_->launches(); }

}  // namespace kw
