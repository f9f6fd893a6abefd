#include "compiler/program.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <utility>

#include "autotune/tuner.h"
#include "backend/backends.h"
#include "backend/driver.h"
#include "compiler/build_id.h"
#include "compiler/context.h"
#include "ir/ir.h"
#include "runtime/float_mode.h"
#include "runtime/fork_safety.h"
#include "runtime/interruption.h"
#include "runtime/launch_list.h"
#include "runtime/shared_cache.h"

namespace kw {
namespace {

/// `second` started from the winner of `first`.
Tuning in_sequence(const Tuning& first, const Tuning& second) {
  return {first.usual_us,
          first.tuned_us * (second.tuned_us / second.usual_us),
          first.choices + (first.choices.empty() || second.choices.empty() ? "" : " ") + second.choices,
          first.considered + second.considered,
          first.measured + second.measured,
          first.rejected + second.rejected};
}

}  // namespace

class Program::State : public std::enable_shared_from_this<State> {
 public:
  /// The options are resolved. It must not hold their context, whose cache may hold it.
  State(Kernel kernel, const Options& options, Alternatives alternatives)
      : traced_(std::move(kernel)),
        kernel_(KernelAccess::ir(traced_)),
        options_(options),
        settings_(options.context.value().options()),
        alternatives_(std::move(alternatives)),
        home_(backend_of(options.backend.value()).device(0)),
        disk_(options.cache ? ContextState::of(options.context.value()).disk : std::make_shared<DiskCache>()) {
    options_.context.reset();
    if (home_ != nullptr && !home_->is_host()) home_ = nullptr;  // the thread's current GPU may change
    thread_count(options.threads);                               // which refuses a wrong number
    if (options.stop_at_nan && !device_at(-1).is_interpreter())
      fail("stop_at_nan needs the interpreter; set the backend to interp");
  }

  void compile(const Layouts& layouts) { code_for({&device_at(-1), layouts}); }

  void launch(std::span<const Argument> arguments, const Stream& stream) {
    thread_local std::pair<Binding, CodeKey> kept;  // so that a launch allocates nothing
    auto& [binding, key] = kept;
    const DefaultFloatMode mode;  // for the scalars, and the interpreter
    bind_arguments(kernel_, arguments, binding);
    clear_output_padding(kernel_, binding, stream);
    find_layouts(kernel_, binding, key.layouts);
    key.device = &device_of(binding);
    key.config = config_for(Choice::code, *key.device, binding, key.layouts);
    const std::shared_ptr<const LoadedKernel> code = code_for(key);
    LaunchOptions how{options_.threads, options_.stop_at_nan, nullptr, stream};
    how.stream.defers_errors = settings_.defer_errors;
    code->launch(kernel_, binding, key.layouts, how);
    if (stream.recording != nullptr) stream.recording->add_launch(recorded(*code, arguments, binding, key.layouts));
  }

  std::optional<void*> own_stream() const { return options_.stream; }

  Tuning tune(std::span<const Argument> arguments, std::span<const Rival> rivals) {
    const auto [binding, layouts] = checked(arguments);
    const Device& device = device_of(binding);
    const bool has_tunables = !device.backend.tunables(device.target(options_.isa)).empty();
    if (device.is_interpreter() || (rivals.empty() && !has_tunables))
      fail("the back end {} has nothing that can be tuned", device.backend.name());
    const int threads = device.threads(options_.threads);
    const auto keep = [&, &binding = binding, &layouts = layouts](Choice choice, const Tuning& found) {
      const TuningKey key = tuning_key(choice, device, binding, layouts);
      disk_->save(text_of(key, layouts), found.choices);
      tunings_.insert(key, found.choices);
      has_tunings_ = true;
      return found;
    };
    if (rivals.empty()) return keep(Choice::code, autotune(space_for(device, layouts), arguments, threads));

    std::vector contenders{contender("", arguments)};
    for (const Rival& rival : rivals)
      contenders.push_back(rival.program.state_->contender(rival.constants, rival.arguments));
    Tuning first = keep(Choice::constants, choose_among(contenders, threads));
    if (!has_tunables) return first;
    const auto winner = std::ranges::find(rivals, first.choices, &Rival::constants);
    return in_sequence(
        first, winner == rivals.end() ? tune(arguments, {}) : winner->program.state_->tune(winner->arguments, {}));
  }

  std::string chosen_rival(std::span<const Argument> arguments) {
    if (!options_.tuned.value() && !has_tunings_) return "";
    const auto [binding, layouts] = checked(arguments);
    return config_for(Choice::constants, device_of(binding), binding, layouts);
  }

  /// The one of `rivals` that serves these arguments, or else this.
  State& serving(std::span<const Argument> arguments) {
    if (rivals.empty()) return *this;
    const auto found = std::ranges::find(rivals, chosen_rival(arguments), &Rival::constants);
    return found == rivals.end() ? *this : *found->program.state_;
  }

  Variant variant(std::span<const Argument> arguments) {
    const auto [binding, layouts] = checked(arguments);
    const Device& device = device_of(binding);
    return variant_for({&device, layouts, config_for(Choice::code, device, binding, layouts)});
  }

  PassLog log_of_passes() const {
    PassLog log;
    const Device& device = device_at(-1);
    lower(device.backend, kernel_, untuned(device, usual_layouts(kernel_)).options, &log);
    return log;
  }

  ProgramReport report() {
    const Device& device = device_at(-1);
    const TargetInfo& target = device.target(options_.isa);
    return {target.name, target.emulated(), device.threads(options_.threads), compiled_, loaded_, scratch_bytes_,
            &device};
  }

  std::vector<Rival> rivals;  ///< Set before the program is shared.

 private:
  /// What a tuning decides.
  enum class Choice : uint8_t { code, constants };
  /// All that a program's machine code depends on.
  struct CodeKey {
    const Device* device = nullptr;
    Layouts layouts{};
    std::string config{};  ///< A TuningConfig as text.

    auto operator<=>(const CodeKey&) const = default;
  };
  /// Launches share a tuning if they have the same device, layouts and threads, and sizes that round up to the same
  /// powers of two.
  using TuningKey = std::pair<const Device*, Shape>;

  const Device& device_at(int tensors_device) const {
    return tensors_device < 0 && home_ != nullptr ? *home_ : device_for(options_.backend.value(), tensors_device);
  }
  const Device& device_of(const Binding& binding) const { return device_at(cuda_device_of(kernel_, binding)); }

  Variant untuned(const Device& device, const Layouts& layouts) const {
    return {traced_, &device, {device.target(options_.isa), layouts, {}, settings_.verify, settings_.perf}};
  }
  SearchSpace space_for(const Device& device, const Layouts& layouts) const {
    return {untuned(device, layouts), alternatives_};
  }

  Contender contender(const std::string& name, std::span<const Argument> arguments) const {
    const auto variant = [this, arguments] {
      const auto [binding, layouts] = checked(arguments);
      return untuned(device_of(binding), layouts);
    };
    return {name, variant, arguments};
  }

  std::pair<Binding, Layouts> checked(std::span<const Argument> arguments) const {
    std::pair<Binding, Layouts> both;
    bind_arguments(kernel_, arguments, both.first);
    find_layouts(kernel_, both.first, both.second);
    return both;
  }

  TuningKey tuning_key(Choice choice, const Device& device, const Binding& binding, const Layouts& layouts) const {
    Shape numbers{static_cast<int64_t>(choice), device.threads(options_.threads)};
    for (const auto& [unit_axis, memory, block, twin] : layouts)
      numbers.insert(numbers.end(), {unit_axis, memory, block, twin});
    for (const int64_t size : binding.sizes) numbers.push_back(std::countl_zero(static_cast<uint64_t>(size - 1)));
    return {&device, std::move(numbers)};
  }
  std::string text_of(const TuningKey& key, const Layouts& layouts) const {
    const auto& [device, numbers] = key;
    return fmt::format("kernwright {} tuned on {} for {} {}", kBuildId, device->name(), to_string(numbers),
                       fingerprint(kernel_, untuned(*device, layouts).options));
  }

  std::string config_for(Choice choice, const Device& device, const Binding& binding, const Layouts& layouts) {
    const bool is_tuned = options_.tuned.value();
    if (!is_tuned && !has_tunings_) return "";
    const TuningKey key = tuning_key(choice, device, binding, layouts);
    if (!is_tuned) return tunings_.find(key).value_or("");
    return tunings_.find_or_make(key, [&] { return disk_->find(text_of(key, layouts)).value_or(""); });
  }

  Variant variant_for(const CodeKey& key) const {
    const SearchSpace space = space_for(*key.device, key.layouts);
    return space.variant(space.parse(key.config));
  }

  std::shared_ptr<const LoadedKernel> code_for(const CodeKey& key) {
    if (auto known = code_.find(key)) return std::move(*known);
    return result_of_compilation(
        [self = shared_from_this(), key] { return self->code_.find_or_make(key, [&] { return self->load(key); }); });
  }

  std::shared_ptr<const LoadedKernel> load(const CodeKey& key) {
    const auto [kernel, device, options] = variant_for(key);
    std::shared_ptr<const LoadedKernel> code =
        device->load(KernelAccess::ir(kernel), options, std::bind_front(&State::cached_binary, this));
    scratch_bytes_ = std::max(scratch_bytes_.load(), code->shared_scratch + code->core_scratch);
    return code;
  }

  LaunchList::Step recorded(const LoadedKernel& code, std::span<const Argument> arguments, const Binding& binding,
                            const Layouts& layouts) {
    if (BoundLaunch::can_bind(kernel_, binding)) {
      if (code.host_function()) return BoundLaunch(code.host_function(), kernel_, binding, options_.threads);
      if (DeviceCall call = code.device_call(kernel_, binding, layouts, settings_.defer_errors))
        return BoundLaunch(std::move(call), kernel_, binding);
    }
    return HeldLaunch(std::bind_front(&State::launch, shared_from_this()), hold(arguments));
  }

  std::string cached_binary(const std::string& backends_key, const std::function<std::string()>& compile) {
    const std::string key = fmt::format("kernwright {} {}", kBuildId, backends_key);
    const std::optional<std::string> found = disk_->find(key);
    std::string binary = found ? *found : compile();
    if (!found) disk_->save(key, binary);
    ++(found ? loaded_ : compiled_);
    return binary;
  }

  Kernel traced_;
  const ir::Kernel& kernel_;
  Options options_;
  ContextOptions settings_;
  Alternatives alternatives_;
  const Device* home_;  ///< For tensors in the host's memory, if the back end runs there.
  std::shared_ptr<DiskCache> disk_;
  SharedCache<TuningKey, std::string> tunings_{settings_.max_calls};
  std::atomic<bool> has_tunings_ = false;
  SharedCache<CodeKey, std::shared_ptr<const LoadedKernel>> code_{settings_.max_binaries};
  std::atomic<int> compiled_ = 0, loaded_ = 0;
  std::atomic<int64_t> scratch_bytes_ = 0;
};

Program ProgramAccess::create(const Kernel& kernel, const Options& options, Alternatives alternatives) {
  const ForkGuard guard;  // the first fills statics, which a child would wait for
  return Program(std::make_shared<Program::State>(kernel, resolved(options), std::move(alternatives)));
}

void ProgramAccess::launch(const Program& program, std::span<const Argument> arguments, const Stream& stream) {
  program.state_->serving(arguments).launch(arguments, stream);
}

Variant ProgramAccess::variant(const Program& program, std::span<const Argument> arguments) {
  return program.state_->serving(arguments).variant(arguments);
}

Tuning ProgramAccess::tune(const Program& program, std::span<const Argument> arguments, std::span<const Rival> rivals) {
  return program.state_->tune(arguments, rivals);
}

std::string ProgramAccess::chosen_rival(const Program& program, std::span<const Argument> arguments) {
  return program.state_->chosen_rival(arguments);
}

void ProgramAccess::set_rivals(const Program& program, std::vector<Rival> rivals) {
  program.state_->rivals = std::move(rivals);
}

ProgramReport ProgramAccess::report(const Program& program) { return program.state_->report(); }

Program ProgramAccess::compile_for(const Kernel& kernel, const Options& options, const Layouts& layouts,
                                   Alternatives alternatives) {
  Program program = create(kernel, options, std::move(alternatives));
  program.state_->compile(layouts);
  return program;
}

Program compile(const Kernel& kernel, const Options& options) {
  return ProgramAccess::compile_for(kernel, options, usual_layouts(KernelAccess::ir(kernel)));
}

std::vector<std::pair<std::string, Constants>> combinations(const Candidates& candidates) {
  constexpr size_t kMost = 4096;
  std::vector<std::pair<std::string, Constants>> all(1);
  for (const auto& [name, values] : candidates) {
    if (values.empty()) fail("the constant `{}` needs at least one value", name);
    if (all.size() * values.size() > kMost) fail("the constants have more than {} combinations; list fewer", kMost);
    for (const auto& [text, constants] : std::exchange(all, {})) {
      for (const int64_t value : values) {
        all.emplace_back(fmt::format("{}{}{}={}", text, text.empty() ? "" : " ", name, value), constants);
        all.back().second[name] = value;
      }
    }
  }
  return all;
}

Program compile(const std::function<Kernel(const Constants&)>& build, const Candidates& candidates,
                const Options& options) {
  const auto all = combinations(candidates);
  Program program = compile(build(all[0].second), options);
  std::vector<Rival> rivals;
  for (const auto& [text, constants] : std::span(all).subspan(1)) {
    try {
      rivals.push_back({text, ProgramAccess::create(build(constants), options)});
    } catch (const Error&) {
      continue;  // the author rules it out
    }
  }
  ProgramAccess::set_rivals(program, std::move(rivals));
  return program;
}

std::vector<std::string> Program::remarks() const { return state_->log_of_passes().remarks; }

std::vector<std::string> ProgramAccess::gathers(const Program& program) {
  return program.state_->log_of_passes().gathers;
}

Tuning Program::tune(std::span<const Argument> arguments) const {
  std::vector<Rival> rivals = state_->rivals;
  for (Rival& rival : rivals) rival.arguments = arguments;
  return state_->tune(arguments, rivals);
}

void Program::launch(std::span<const Argument> arguments, std::optional<void*> stream) const {
  state_->serving(arguments).launch(arguments, current_stream(stream ? stream : state_->own_stream()));
}

}  // namespace kw
