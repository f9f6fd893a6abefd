#include "compiler/program.h"

#include <cstdlib>
#include <mutex>

#include "backend/interp/interpreter.h"
#include "build_id.h"
#include "compiler/disk_cache.h"
#include "compiler/pipeline.h"
#include "ir/text.h"

namespace kw {

Backend chosen_backend(Backend requested) {
  const char* variable = std::getenv("KERNWRIGHT_BACKEND");
  const std::string_view backend = variable != nullptr ? variable : "";
  if (!backend.empty() && backend != "cpu" && backend != "interp")
    fail("KERNWRIGHT_BACKEND is `{}`, but must be `cpu` or `interp`", backend);
  return backend == "interp" ? Backend::interp : requested;
}

class Program::State {
 public:
  State(Kernel kernel, const Options& options)
      : handle_(std::move(kernel)),
        kernel_(KernelAccess::ir(handle_)),
        options_(options),
        target_(host_target(options.isa)) {
    options_.backend = chosen_backend(options.backend);
    const int threads = threads_to_use(options.threads);
    if (options_.backend == Backend::interp) {
      report_ = {"interp"};
      return;
    }
    if (options.stop_at_nan) fail("stop_at_nan needs the interpreter; set the backend to interp");
    report_ = {std::string(target_.isa.name), target_.emulated(), threads};
  }

  void compile(const Layouts& layouts) {
    if (options_.backend == Backend::cpu) executable(layouts);
  }

  void launch(std::span<const Argument> arguments) {
    thread_local Binding binding;
    thread_local Layouts layouts;
    bind_arguments(kernel_, arguments, binding);
    clear_output_padding(kernel_, binding);
    if (options_.backend == Backend::interp) return interp::run(kernel_, binding, options_.stop_at_nan);
    find_layouts(kernel_, binding, layouts);
    kw::launch(executable(layouts), kernel_, binding, threads_to_use(options_.threads));
  }

  BoundLaunch bind(std::span<const Argument> arguments) {
    Binding binding;
    Layouts layouts;
    bind_arguments(kernel_, arguments, binding);
    find_layouts(kernel_, binding, layouts);
    BoundLaunch bound{&executable(layouts), &kernel_, {}, {}};
    fill_words(kernel_, binding, bound.words, &bound.addresses);
    return bound;
  }

  std::vector<std::string> remarks() const {
    PassLog log;
    if (options_.backend == Backend::cpu) lower(kernel_, usual_layouts(kernel_), target_, &log);
    return log.remarks;
  }

  ProgramReport report() {
    const std::lock_guard lock(mutex_);
    return report_;
  }

 private:
  const Executable& executable(const Layouts& layouts) {
    const std::lock_guard lock(mutex_);
    for (const auto& [served, code] : variants_)
      if (served == layouts) return *code;
    const Executable& code = *variants_.emplace_back(layouts, cpu::load_object(object(layouts))).second;
    report_.scratch_bytes = std::max(report_.scratch_bytes, code.scratch.shared + code.scratch.per_thread);
    return code;
  }

  /// Everything that the object depends on. Constants that the author captured are in the kernel's text.
  std::string cache_key(const Layouts& layouts) const {
    std::string key = fmt::format("kernwright {} llvm {} isa {} on {} {} caches {} {} layouts", kBuildId,
                                  cpu::llvm_version(), target_.isa.name, target_.machine.name, target_.machine.llvm_cpu,
                                  target_.l1_bytes, target_.l2_bytes);
    for (const TensorLayout& layout : layouts)
      key += fmt::format(" {}/{}/{}", layout.unit_axis, layout.memory, layout.block);
    return key + "\n" + ir::print(kernel_);
  }

  std::string object(const Layouts& layouts) {
    const std::string key = options_.cache ? cache_key(layouts) : "";
    if (std::optional<std::string> found = options_.cache ? disk_cache::find(key) : std::nullopt) {
      ++report_.loaded;
      return std::move(*found);
    }
    std::string object = generate_code(kernel_, layouts, target_, cpu::Format::object);
    ++report_.compiled;
    if (options_.cache) disk_cache::save(key, object);
    return object;
  }

  Kernel handle_;
  const ir::Kernel& kernel_;
  Options options_;
  CpuTarget target_;
  std::mutex mutex_;
  std::vector<std::pair<Layouts, std::shared_ptr<const Executable>>> variants_;
  ProgramReport report_;
};

Program ProgramAccess::create(const Kernel& kernel, const Options& options) {
  return Program(std::make_shared<Program::State>(kernel, options));
}

BoundLaunch ProgramAccess::bind(const Program& program, std::span<const Argument> arguments) {
  return program.state_->bind(arguments);
}

ProgramReport ProgramAccess::report(const Program& program) { return program.state_->report(); }

Program ProgramAccess::compile_for(const Kernel& kernel, const Options& options, const Layouts& layouts) {
  Program program = create(kernel, options);
  program.state_->compile(layouts);
  return program;
}

Program compile(const Kernel& kernel, const Options& options) {
  return ProgramAccess::compile_for(kernel, options, usual_layouts(KernelAccess::ir(kernel)));
}

std::vector<std::string> Program::remarks() const { return state_->remarks(); }

void Program::launch(std::span<const Argument> arguments) const { state_->launch(arguments); }

}  // namespace kw
