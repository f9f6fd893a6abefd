#include "compiler/program.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "backend/interp/interpreter.h"
#include "compiler/build_id.h"
#include "compiler/context.h"
#include "compiler/gpu_code.h"
#include "compiler/pipeline.h"
#include "compiler/recording.h"
#include "compiler/tuner.h"
#include "ir/text.h"
#include "runtime/cuda/driver.h"
#include "runtime/float_mode.h"
#include "runtime/fork_safety.h"
#include "runtime/interruption.h"

namespace kw {

std::string_view name_of(Backend backend) { return kBackendNames.at(static_cast<size_t>(backend)); }

std::optional<Backend> backend_named(std::string_view name) {
  const auto* found = std::ranges::find(kBackendNames, name);
  return found == kBackendNames.end() ? std::nullopt
                                      : std::optional(static_cast<Backend>(found - kBackendNames.begin()));
}

class Program::State : public std::enable_shared_from_this<State> {
 public:
  /// The options are resolved. It must not hold their context, whose cache may hold it.
  State(Kernel kernel, const Options& options, Alternatives alternatives)
      : usual_{std::move(kernel), host_target(options.isa)},
        kernel_(KernelAccess::ir(usual_.kernel)),
        options_(options),
        alternatives_(std::move(alternatives)),
        disk_(options.cache ? ContextState::of(options.context.value()).disk : std::make_shared<DiskCache>()),
        gpu_code_(kernel_, *disk_),
        is_tuned_(options.tuned.value()) {
    options_.context.reset();
    const int threads = threads_to_use(options.threads);
    if (options_.backend == Backend::interp) {
      report_ = {"interp"};
      return;
    }
    if (options.stop_at_nan) fail("stop_at_nan needs the interpreter; set the backend to interp");
    report_ = {std::string(usual_.target.isa.name), usual_.target.emulated(), threads};
  }

  void compile(const Layouts& layouts) {
    if (options_.backend == Backend::cpu) compiled(layouts, {});
    if (options_.backend == Backend::cuda) gpu_code_.executable(0, layouts);
  }

  void launch(std::span<const Argument> arguments) {
    thread_local Binding binding;
    thread_local Layouts layouts;
    const DefaultFloatMode mode;  // for the scalars, and the interpreter
    bind_arguments(kernel_, arguments, binding);
    clear_output_padding(kernel_, binding);
    const int device = cuda_device_of(kernel_, binding);
    if (options_.backend == Backend::interp) {
      if (device >= 0) fail("{}: the interpreter cannot reach tensors on a GPU; copy them to the host", kernel_.name);
      return interp::run(kernel_, binding, options_.stop_at_nan);
    }
    find_layouts(kernel_, binding, layouts);
    if (device >= 0 || options_.backend == Backend::cuda)
      return cuda::launch(gpu_code_.executable(std::max(device, 0), layouts), kernel_, binding, layouts);
    kw::launch(code_for(binding, layouts), kernel_, binding, threads_to_use(options_.threads));
  }

  std::optional<BoundLaunch> bind(std::span<const Argument> arguments) {
    if (options_.backend != Backend::cpu) return std::nullopt;
    const DefaultFloatMode mode;
    const auto [binding, layouts] = checked(arguments);
    if (cuda_device_of(kernel_, binding) >= 0) return std::nullopt;
    // A list has a table to fill, and an NZ output has padding to clear.
    for (size_t i = 0; i < layouts.size(); ++i)
      if (const ir::Role role = kernel_.tensors[i].role;
          role == ir::Role::list || (role == ir::Role::output && layouts[i].block > 0))
        return std::nullopt;
    BoundLaunch bound{&code_for(binding, layouts), &kernel_, {}, {}};
    fill_words(kernel_, binding, bound.words, &bound.addresses);
    return bound;
  }

  Tuning tune(std::span<const Argument> arguments) {
    if (options_.backend != Backend::cpu)
      fail("only code for the CPU can be tuned, but the backend is {}", name_of(options_.backend.value()));
    const auto [binding, layouts] = checked(arguments);
    Tuning found = search(space(), arguments, threads_to_use(options_.threads));
    const std::lock_guard lock(mutex_);
    const Shape situation = situation_of(binding, layouts);
    tunings_[situation] = space().parse(found.choices);
    if (options_.cache) disk_->save(tuning_key(situation), found.choices);
    return found;
  }

  Variant variant(std::span<const Argument> arguments) {
    const auto [binding, layouts] = checked(arguments);
    const std::lock_guard lock(mutex_);
    return space().variant(choices_for(binding, layouts));
  }

  std::vector<std::string> remarks() const {
    PassLog log;
    if (options_.backend == Backend::cpu) lower(kernel_, usual_layouts(kernel_), usual_.target, &log);
    return log.remarks;
  }

  ProgramReport report() {
    const std::lock_guard lock(mutex_);
    if (options_.backend == Backend::cpu) report_.threads = threads_to_use(options_.threads);  // OpenMP's may change
    report_.backend = options_.backend.value();
    if (options_.backend != Backend::cuda) return report_;
    return {fmt::format("sm_{}", cuda::device(0).target.architecture),
            false,
            1,
            gpu_code_.compiled,
            gpu_code_.loaded,
            gpu_code_.scratch_bytes,
            Backend::cuda};
  }

 private:
  struct Code {
    Layouts layouts;
    Choices choices;
    std::shared_ptr<const Executable> executable;
  };

  SearchSpace space() const { return {usual_, alternatives_}; }

  std::pair<Binding, Layouts> checked(std::span<const Argument> arguments) const {
    std::pair<Binding, Layouts> both;
    bind_arguments(kernel_, arguments, both.first);
    find_layouts(kernel_, both.first, both.second);
    return both;
  }

  static Shape numbers_of(const Layouts& layouts) {
    Shape numbers;
    for (const TensorLayout& layout : layouts)
      numbers.insert(numbers.end(), {layout.unit_axis, layout.memory, layout.block, layout.twin});
    return numbers;
  }

  /// Launches share a tuning if their sizes are in the same octaves.
  Shape situation_of(const Binding& binding, const Layouts& layouts) const {
    Shape numbers = numbers_of(layouts);
    for (const int64_t size : binding.sizes) numbers.push_back(std::countl_zero(static_cast<uint64_t>(size - 1)));
    numbers.push_back(threads_to_use(options_.threads));
    return numbers;
  }

  /// Everything but the choices that code depends on. Constants that the author captured are in the kernel's text.
  std::string cache_key(const std::string& particulars) const {
    const CpuTarget& target = usual_.target;
    return fmt::format("kernwright {} llvm {} isa {} on {} {} caches {} {} {} {}\n{}", kBuildId, cpu::llvm_version(),
                       target.isa.name, target.machine.name, target.machine.llvm_cpu, target.l1_bytes, target.l2_bytes,
                       target.prefetches_outputs, particulars, ir::print(kernel_));
  }
  std::string tuning_key(const Shape& situation) const {
    return cache_key(fmt::format("tuned on {} for {}", this_cpu(), to_string(situation)));
  }

  const Choices& choices_for(const Binding& binding, const Layouts& layouts) {
    static const Choices none;
    if (!is_tuned_ && tunings_.empty()) return none;
    const auto [entry, is_new] = tunings_.try_emplace(situation_of(binding, layouts));
    if (is_new && is_tuned_ && options_.cache)
      entry->second = space().parse(disk_->find(tuning_key(entry->first)).value_or(""));
    return entry->second;
  }

  const Executable& code_for(const Binding& binding, const Layouts& layouts) {
    std::unique_lock lock(mutex_);
    const Choices& chosen = choices_for(binding, layouts);
    if (const Executable* known = find_code(layouts, chosen)) return *known;
    const Choices choices = chosen;
    lock.unlock();
    return compiled(layouts, choices);
  }

  const Executable* find_code(const Layouts& layouts, const Choices& choices) const {
    for (const Code& code : codes_)
      if (code.layouts == layouts && code.choices == choices) return code.executable.get();
    return nullptr;
  }

  const Executable& compiled(const Layouts& layouts, const Choices& choices) {
    return *result_of_compilation(
        [self = shared_from_this(), layouts, choices] { return self->add_code(layouts, choices); });
  }

  /// Launches of other code go on meanwhile.
  const Executable* add_code(const Layouts& layouts, const Choices& choices) {
    const std::lock_guard one_at_a_time(compiling_);
    std::unique_lock lock(mutex_);
    if (const Executable* known = find_code(layouts, choices)) return known;
    lock.unlock();
    const auto [bytes, is_from_disk] = object(layouts, choices);
    const std::shared_ptr<const Executable> code = cpu::load_object(bytes, kernel_.name);
    lock.lock();
    ++(is_from_disk ? report_.loaded : report_.compiled);
    report_.scratch_bytes = std::max(report_.scratch_bytes, code->scratch.shared + code->scratch.per_thread);
    codes_.push_back({layouts, choices, code});
    return code.get();
  }

  /// And whether it was found on disk.
  std::pair<std::string, bool> object(const Layouts& layouts, const Choices& choices) const {
    const Variant chosen = choices.empty() ? usual_ : space().variant(choices);
    const ir::Kernel& kernel = KernelAccess::ir(chosen.kernel);
    const std::string key =
        !options_.cache ? ""
                        : cache_key(fmt::format("layouts {} choices {} {}", to_string(numbers_of(layouts)),
                                                to_string(choices), &kernel == &kernel_ ? "" : ir::print(kernel)));
    if (std::optional<std::string> found = options_.cache ? disk_->find(key) : std::nullopt)
      return {std::move(*found), true};
    std::string object = generate_code(kernel, layouts, chosen.target, cpu::Format::object);
    if (options_.cache) disk_->save(key, object);
    return {std::move(object), false};
  }

  Variant usual_;
  const ir::Kernel& kernel_;
  Options options_;
  Alternatives alternatives_;
  std::shared_ptr<DiskCache> disk_;
  GpuCode gpu_code_;
  ForkSafeMutex compiling_;
  ForkSafeMutex mutex_;  // for all that follows
  bool is_tuned_;
  std::map<Shape, Choices> tunings_;
  std::vector<Code> codes_;
  ProgramReport report_;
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
