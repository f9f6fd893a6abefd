#include "compiler/context.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "backend/backends.h"
#include "compiler/program.h"
#include "support/fail.h"

namespace kw {
namespace {

ForkSafeMutex default_mutex;
/// It is not destroyed at exit, since other threads may still be launching.
const Context* the_default = nullptr;

}  // namespace

ContextState::ContextState(ContextOptions given)
    : options(std::move(given)),
      disk(std::make_shared<DiskCache>(options.cache_dir, int64_t{options.cache_mib} << 20)),
      programs(options.max_programs),
      calls(options.max_calls) {
  if (std::min({options.max_programs, options.max_binaries, options.max_calls}) == 0)
    fail("a context's max_programs, max_binaries and max_calls must each be at least 1");
}

Context::Context(const ContextOptions& options) : state_(std::make_shared<ContextState>(options)) {}

const ContextOptions& Context::options() const { return state_->options; }

Context default_context() {
  const std::lock_guard lock(default_mutex);
  if (the_default == nullptr) the_default = new Context(ContextOptions::from_environment());
  return *the_default;
}

void set_default_context(Context context) {
  std::unique_ptr<const Context> old;  // it is destroyed after the lock is released
  const std::lock_guard lock(default_mutex);
  old.reset(std::exchange(the_default, new Context(std::move(context))));
}

Context context_of(const Options& options) { return options.context ? *options.context : default_context(); }

Options resolved(Options options) {
  const ContextOptions& defaults = options.context.emplace(context_of(options)).options();
  options.backend = options.backend.value_or(defaults.backend);
  options.tuned = options.tuned.value_or(defaults.tuned);
  return options;
}

Backend chosen_backend(const Options& options) {
  return options.backend ? *options.backend : context_of(options).options().backend;
}

const TargetInfo& target_for(const Options& options, int tensors_device) {
  return device_for(chosen_backend(options), tensors_device).target(options.isa);
}

void append_key(const Options& options, std::string& key) {
  const std::array<int, 6> numbers{options.backend ? static_cast<int>(*options.backend) : -1,
                                   options.tuned ? int{*options.tuned} : -1,
                                   options.threads,
                                   options.cache,
                                   options.stop_at_nan,
                                   static_cast<int>(options.isa.size())};
  key.append(options.isa).append(reinterpret_cast<const char*>(numbers.data()), sizeof numbers);
}

Program shared_program(std::string variant, const Options& options, const std::function<Kernel()>& build,
                       const std::function<Alternatives()>& alternatives) {
  Options shared = resolved(options);
  shared.stream.reset();  // each launch brings its own
  append_key(shared, variant);
  return ContextState::of(shared.context.value()).programs.find_or_make(variant, [&] {
    return ProgramAccess::create(build(), shared, alternatives ? alternatives() : Alternatives());
  });
}

}  // namespace kw
