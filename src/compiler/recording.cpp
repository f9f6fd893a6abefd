#include "compiler/recording.h"

#include <cstring>
#include <deque>

#include "compiler/program.h"
#include "kernwright/recording.h"

namespace kw {

class Recording::Steps {
 public:
  void add_launch(const Program& program, std::span<const Argument> arguments) {
    std::vector<Argument> kept;
    bool has_list = false;
    for (const Argument& argument : arguments) {
      const auto* const* tensor = std::get_if<const Tensor*>(&argument.value());
      has_list = has_list || argument.list() != nullptr;
      kept.push_back(argument.list() != nullptr ? Argument(lists_.emplace_back(*argument.list()))
                     : tensor != nullptr        ? Argument(tensors_.emplace_back(**tensor))
                                                : argument);
    }
    const ProgramReport report = ProgramAccess::report(program);
    threads = std::max(threads, report.threads);
    ++launches;
    if (has_list || report.isa == "interp")
      actions.emplace_back([=] { program.launch(kept); });
    else
      actions.emplace_back([program, bound = ProgramAccess::bind(program, kept), count = report.threads] {
        launch(*bound.executable, *bound.kernel, bound.words.data(), count);
      });
  }

  std::vector<std::function<void()>> actions;
  size_t launches = 0;
  int threads = 1;

 private:
  std::deque<Tensor> tensors_;
  std::deque<std::vector<Tensor>> lists_;
};

namespace {

thread_local Recording::Steps* under_way = nullptr;

}  // namespace

bool is_recording() { return under_way != nullptr; }

void record_launch(const Program& program, std::span<const Argument> arguments) {
  if (is_recording()) under_way->add_launch(program, arguments);
}

void record_clearing(const Tensor& tensor) {
  if (is_recording())
    under_way->actions.emplace_back(
        [=] { std::memset(tensor.mutable_data(), 0, tensor.count() * size_of(tensor.dtype())); });
}

Recording::Recording(const std::function<void()>& launches) : steps_(std::make_shared<Steps>()) {
  if (is_recording()) fail("a recording cannot be made inside another");
  const std::unique_ptr<Steps, void (*)(Steps*)> stop(under_way = steps_.get(),
                                                      [](Steps* /*steps*/) { under_way = nullptr; });
  launches();
}

void Recording::replay() const {
  if (is_recording()) fail("a recording cannot be replayed inside another");
  keep_threads_awake(steps_->threads, [&] {
    for (const std::function<void()>& action : steps_->actions) action();
  });
}

size_t Recording::size() const { return steps_->launches; }

}  // namespace kw
