#include "compiler/recording.h"

#include <deque>

#include "compiler/program.h"
#include "kernwright/recording.h"
#include "runtime/cuda/launch.h"
#include "runtime/interruption.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw {

class LaunchList {
 public:
  void add_launch(const Program& program, std::span<const Argument> arguments) {
    std::vector<Argument> kept;
    for (const Argument& argument : arguments) {
      const auto* const* tensor = std::get_if<const Tensor*>(&argument.value());
      kept.push_back(argument.list() != nullptr ? Argument(lists_.emplace_back(*argument.list()))
                     : tensor != nullptr        ? Argument(tensors_.emplace_back(**tensor))
                                                : argument);
    }
    const ProgramReport report = ProgramAccess::report(program);
    threads = std::max(threads, report.threads);
    ++launches;
    if (const std::optional<BoundLaunch> found = ProgramAccess::bind(program, kept))
      actions.emplace_back([program, bound = *found, count = report.threads] {
        launch(*bound.executable, *bound.kernel, bound.words.data(), count);
      });
    else
      actions.emplace_back([=] { program.launch(kept); });
  }

  std::vector<std::function<void()>> actions;
  size_t launches = 0;
  int threads = 1;

 private:
  std::deque<Tensor> tensors_;
  std::deque<std::vector<Tensor>> lists_;
};

namespace {

thread_local LaunchList* under_way = nullptr;

}  // namespace

bool is_recording() { return under_way != nullptr; }

void record_launch(const Program& program, std::span<const Argument> arguments) {
  if (is_recording()) under_way->add_launch(program, arguments);
}

void record_clearing(const Tensor& tensor) {
  if (is_recording())
    under_way->actions.emplace_back([=] { clear_bytes(tensor, 0, tensor.count() * size_of(tensor.dtype())); });
}

Recording::Recording(const std::function<void()>& launches) : launches_(std::make_shared<LaunchList>()) {
  if (is_recording()) fail("a recording cannot be made inside another");
  const std::unique_ptr<LaunchList, void (*)(LaunchList*)> stop(under_way = launches_.get(),
                                                                [](LaunchList* /*steps*/) { under_way = nullptr; });
  launches();
}

void Recording::replay(std::optional<void*> /*stream*/) const {
  if (is_recording()) fail("a recording cannot be replayed inside another");
  keep_threads_awake(launches_->threads, [&] {
    cuda::without_waiting([&] {
      for (const std::function<void()>& action : launches_->actions) {
        check_interruption();
        action();
      }
    });
  });
}

size_t Recording::size() const { return launches_->launches; }

}  // namespace kw
