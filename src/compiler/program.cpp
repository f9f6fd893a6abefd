#include "compiler/program.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <mutex>

#include "autotune/tuner.h"
#include "backend/backends.h"
#include "backend/driver.h"
#include "compiler/build_id.h"
#include "compiler/context.h"
#include "compiler/recording.h"
#include "ir/ir.h"
#include "runtime/float_mode.h"
#include "runtime/fork_safety.h"
#include "runtime/interruption.h"

namespace kw {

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
        disk_(options.cache ? ContextState::of(options.context.value()).disk : std::make_shared<DiskCache>()),
        is_tuned_(options.tuned.value()) {
    options_.context.reset();
    thread_count(options.threads);  // which refuses a wrong number
    if (options.stop_at_nan && !device_at(-1).is_interpreter())
      fail("stop_at_nan needs the interpreter; set the backend to interp");
  }

  void compile(const Layouts& layouts) { compiled(device_at(-1), layouts, {}); }

  void launch(std::span<const Argument> arguments) {
    thread_local Binding binding;
    thread_local Layouts layouts;
    const DefaultFloatMode mode;  // for the scalars, and the interpreter
    bind_arguments(kernel_, arguments, binding);
    clear_output_padding(kernel_, binding);
    find_layouts(kernel_, binding, layouts);
    code_for(binding, layouts).launch(kernel_, binding, layouts, {options_.threads, options_.stop_at_nan});
  }

  std::optional<BoundLaunch> bind(std::span<const Argument> arguments) {
    const DefaultFloatMode mode;
    const auto [binding, layouts] = checked(arguments);
    // A list has a table to fill, and an NZ output has padding to clear.
    for (size_t i = 0; i < layouts.size(); ++i)
      if (const ir::Role role = kernel_.tensors[i].role;
          role == ir::Role::list || (role == ir::Role::output && layouts[i].block > 0))
        return std::nullopt;
    BoundLaunch bound{code_for(binding, layouts).host_function().get(), &kernel_, {}, {}};
    if (bound.executable == nullptr) return std::nullopt;
    fill_words(kernel_, binding, bound.words, &bound.addresses);
    return bound;
  }

  Tuning tune(std::span<const Argument> arguments) {
    const auto [binding, layouts] = checked(arguments);
    const Device& device = device_of(binding);
    if (device.backend.tunables(device.target(options_.isa)).empty())
      fail("the back end {} has nothing that can be tuned", device.backend.name());
    const SearchSpace space = space_for(device, layouts);
    Tuning found = autotune(space, arguments, device.threads(options_.threads));
    const std::lock_guard lock(mutex_);
    const TuningKey key = tuning_key(device, binding, layouts);
    tunings_[key] = space.parse(found.choices);
    disk_->save(text_of(key, layouts), found.choices);
    return found;
  }

  Variant variant(std::span<const Argument> arguments) {
    const auto [binding, layouts] = checked(arguments);
    const Device& device = device_of(binding);
    const std::lock_guard lock(mutex_);
    return space_for(device, layouts).variant(config_for(device, binding, layouts));
  }

  std::vector<std::string> remarks() const {
    PassLog log;
    const Device& device = device_at(-1);
    lower(device.backend, kernel_, untuned(device, usual_layouts(kernel_)).options, &log);
    return log.remarks;
  }

  ProgramReport report() {
    const Device& device = device_at(-1);
    const TargetInfo& target = device.target(options_.isa);
    const std::lock_guard lock(mutex_);
    return {target.name, target.emulated(), device.threads(options_.threads), compiled_, loaded_, scratch_bytes_,
            &device};
  }

 private:
  struct Code {
    const Device* device;
    Layouts layouts;
    TuningConfig config;
    std::shared_ptr<const LoadedKernel> loaded;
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

  std::pair<Binding, Layouts> checked(std::span<const Argument> arguments) const {
    std::pair<Binding, Layouts> both;
    bind_arguments(kernel_, arguments, both.first);
    find_layouts(kernel_, both.first, both.second);
    return both;
  }

  TuningKey tuning_key(const Device& device, const Binding& binding, const Layouts& layouts) const {
    Shape numbers{device.threads(options_.threads)};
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

  const TuningConfig& config_for(const Device& device, const Binding& binding, const Layouts& layouts) {
    static const TuningConfig none;
    if (!is_tuned_ && tunings_.empty()) return none;
    const auto [entry, is_new] = tunings_.try_emplace(tuning_key(device, binding, layouts));
    if (is_new && is_tuned_)
      entry->second = space_for(device, layouts).parse(disk_->find(text_of(entry->first, layouts)).value_or(""));
    return entry->second;
  }

  const LoadedKernel& code_for(const Binding& binding, const Layouts& layouts) {
    const Device& device = device_of(binding);
    std::unique_lock lock(mutex_);
    const TuningConfig& chosen = config_for(device, binding, layouts);
    if (const LoadedKernel* known = find_code(device, layouts, chosen)) return *known;
    const TuningConfig config = chosen;
    lock.unlock();
    return compiled(device, layouts, config);
  }

  const LoadedKernel* find_code(const Device& device, const Layouts& layouts, const TuningConfig& config) const {
    for (const Code& code : codes_)
      if (code.device == &device && code.layouts == layouts && code.config == config) return code.loaded.get();
    return nullptr;
  }

  const LoadedKernel& compiled(const Device& device, const Layouts& layouts, const TuningConfig& config) {
    return *result_of_compilation(
        [self = shared_from_this(), &device, layouts, config] { return self->add_code(device, layouts, config); });
  }

  /// Launches of other code go on meanwhile.
  const LoadedKernel* add_code(const Device& device, const Layouts& layouts, const TuningConfig& config) {
    const std::lock_guard one_at_a_time(compiling_);
    std::unique_lock lock(mutex_);
    if (const LoadedKernel* known = find_code(device, layouts, config)) return known;
    lock.unlock();
    const Variant chosen = space_for(device, layouts).variant(config);
    const std::shared_ptr<const LoadedKernel> code =
        device.load(KernelAccess::ir(chosen.kernel), chosen.options, std::bind_front(&State::cached_binary, this));
    lock.lock();
    scratch_bytes_ = std::max(scratch_bytes_, code->shared_scratch + code->core_scratch);
    codes_.push_back({&device, layouts, config, code});
    return code.get();
  }

  std::string cached_binary(const std::string& backends_key, const std::function<std::string()>& compile) {
    const std::string key = fmt::format("kernwright {} {}", kBuildId, backends_key);
    const std::optional<std::string> found = disk_->find(key);
    std::string binary = found ? *found : compile();
    if (!found) disk_->save(key, binary);
    const std::lock_guard lock(mutex_);
    ++(found ? loaded_ : compiled_);
    return binary;
  }

  Kernel traced_;
  const ir::Kernel& kernel_;
  Options options_;
  ContextOptions settings_;
  Alternatives alternatives_;
  const Device* home_;  ///< For tensors in the host's memory, if the back end has one.
  std::shared_ptr<DiskCache> disk_;
  bool is_tuned_;
  ForkSafeMutex compiling_;
  ForkSafeMutex mutex_;  // for all that follows
  std::map<TuningKey, TuningConfig> tunings_;
  std::vector<Code> codes_;
  int compiled_ = 0, loaded_ = 0;
  int64_t scratch_bytes_ = 0;
};

Program ProgramAccess::create(const Kernel& kernel, const Options& options, Alternatives alternatives) {
  const ForkGuard guard;  // the first fills statics, which a child would wait for
  return Program(std::make_shared<Program::State>(kernel, resolved(options), std::move(alternatives)));
}

std::optional<BoundLaunch> ProgramAccess::bind(const Program& program, std::span<const Argument> arguments) {
  return program.state_->bind(arguments);
}

Variant ProgramAccess::variant(const Program& program, std::span<const Argument> arguments) {
  return program.state_->variant(arguments);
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

std::vector<std::string> Program::remarks() const { return state_->remarks(); }

Tuning Program::tune(std::span<const Argument> arguments) const { return state_->tune(arguments); }

void Program::launch(std::span<const Argument> arguments, std::optional<void*> /*stream*/) const {
  state_->launch(arguments);
  record_launch(*this, arguments);
}

}  // namespace kw
