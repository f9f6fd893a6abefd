#include "fuzz/differential.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <utility>

#include "backend/backends.h"
#include "backend/cuda/schedule.h"
#include "backend/driver.h"
#include "backend/interp/interpreter.h"
#include "compiler/program.h"
#include "fuzz/memory.h"
#include "ir/text.h"
#include "support/random.h"
#include "target/cpu.h"

namespace kw::fuzz {
namespace {

/// Tiny caches make small tiles split and block as large ones do.
CompileOptions random_options(Random& random) {
  CompileOptions options{host_target(random.chance(0.3) ? "" : random.pick(instruction_set_names()))};
  TargetInfo& target = options.target;
  if (random.chance(0.6)) {
    target.memory("l1").bytes = int64_t{1} << random.integer(6, 12);
    target.memory("l2").bytes = int64_t{1} << random.integer(9, 15);
    target.large_outputs = {0, false};  // not prefetched, or some CPUs would seldom test streaming
  }
  if (random.chance(0.5)) target.work_worth_sharing = 0;
  for (const auto& [tunable, candidates] : backend_of(Backend::cpu).tunables(target))
    if (random.chance(0.15))
      options.tunables.values[tunable.name] =
          std::next(candidates.begin(), random.integer(0, std::ssize(candidates) - 1))->second;
  options.verifies_each_pass = true;
  return options;
}

/// Prints the kernel and parses it back between each pass and the next. That must not change the end result, so the
/// text holds all that the passes know.
void check_text_of_each_stage(const TargetBackend& backend, const ir::Kernel& kernel, CompileOptions options) {
  const std::string wanted = ir::print(lower(backend, kernel, options));
  ir::Kernel stage = kernel;
  std::string text;
  for (const Pass& pass : backend.passes()) {
    stage = run_passes(std::move(stage), {&pass, 1}, options);
    options.layouts.clear();  // the kernel has them now, and the text may leave out tensors that have gone
    const std::string before = std::exchange(text, ir::print(stage));
    if (text == before) continue;
    stage = ir::parse_any_stage(text, pass.name).at(0);
    if (ir::print(stage) != text) fail("the text after {} changed when it was read back", pass.name);
  }
  if (text != wanted) fail("the passes give another kernel when it goes from one to the next as text");
}

void load_and_launch(Backend backend, const ir::Kernel& kernel, const Binding& binding, CompileOptions options,
                     int threads) {
  find_layouts(kernel, binding, options.layouts);
  check_text_of_each_stage(backend_of(backend), kernel, options);
  device_for(backend).load(kernel, options, uncached)->launch(kernel, binding, options.layouts, {.threads = threads});
}

/// Keeps what is written to standard output during its life.
class Capture {
 public:
  Capture() : previous_(std::exchange(stdout, buffer_->stream)) {
    std::fseek(stdout, 0, SEEK_SET);
    std::fflush(stdout);
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { stdout = previous_; }
  std::string text() const { return {buffer_->text, buffer_->length}; }

 private:
  struct Buffer {
    char* text = nullptr;
    size_t length = 0;
    std::FILE* stream = open_memstream(&text, &length);
  };
  /// It is never closed. NVRTC keeps the `stdout` that it was loaded under, and flushes that at exit.
  static Buffer* buffer() {
    static Buffer only;
    return &only;
  }

  Buffer* buffer_ = buffer();
  std::FILE* previous_;
};

struct Attempt {
  std::string error;
  std::string printed;
};

template <typename Run>
Attempt attempt(const ir::Kernel& kernel, const Memory& memory, const Run& run) {
  Binding binding;
  bind_arguments(kernel, memory.arguments, binding);
  const Capture capture;
  try {
    run(binding);
    return {"", capture.text()};
  } catch (const Error& error) {
    return {error.what(), ""};
  }
}

/// Names the first element that differs, if one does. All NaNs are alike.
std::string first_difference(const Memory& got, const Memory& wanted, bool zeros_are_alike = false) {
  for (size_t block = 0; block < got.blocks.size(); ++block) {
    const Tensor &x = got.blocks[block], &y = wanted.blocks[block];
    const int64_t size = size_of(x.dtype());
    const auto* left = static_cast<const std::byte*>(x.data());
    const auto* right = static_cast<const std::byte*>(y.data());
    if (std::memcmp(left, right, x.count() * size) == 0) continue;
    for (int64_t i = 0; i < x.count(); ++i, left += size, right += size)
      if (!std::equal(left, left + size, right) && !(std::isnan(x.get(i)) && std::isnan(y.get(i))) &&
          !(zeros_are_alike && x.get(i) == 0 && y.get(i) == 0))
        return fmt::format("an element differs: number {} of memory block {} is {}, but the interpreter gives {}", i,
                           block, x.get(i), y.get(i));
  }
  return "";
}

}  // namespace

void run_in_process(const ir::Kernel& kernel, const Binding& binding, const std::vector<Tensor>& /*blocks*/,
                    CompileOptions options, int threads) {
  load_and_launch(Backend::cpu, kernel, binding, std::move(options), threads);
}

void run_on_gpu(const ir::Kernel& kernel, const Binding& binding, const std::vector<Tensor>& /*blocks*/,
                CompileOptions options, int threads) {
  const Device& gpu = device_for(Backend::cuda);
  const TargetInfo cpu = std::exchange(options.target, gpu.target(""));
  options.target.work_worth_sharing = std::min(options.target.work_worth_sharing, cpu.work_worth_sharing);
  if (threads == 1) options.target.memory("shared").bytes = 80 << 10;  // enough for any pipeline, and little else
  options.tunables = {
      {{cuda::kTileBytes.name, std::min(cuda::kTileBytes.default_value, static_cast<double>(cpu.memory("l1").bytes))}}};
  if (cpu.large_outputs.bytes == 0) options.tunables.values[cuda::kMatmulSide.name] = 16 * threads;
  options.tunables.values[cuda::kWarps.name] = 4 << kernel.values.size() % 3;
  load_and_launch(Backend::cuda, kernel, binding, std::move(options), threads);
}

Outcome compare_back_ends(const RandomKernel& generated, const Runner& given) {
  const Runner run = given ? given : default_context().options().backend == Backend::cuda ? run_on_gpu : run_in_process;
  const ir::Kernel& kernel = KernelAccess::ir(generated.kernel);
  // The compiled side goes by way of the text form, which is thereby tested too.
  const std::string text = generated.kernel.text();
  const ir::Kernel parsed = ir::parse(text, "random");
  if (ir::print(parsed) != text) return {"the text form changed when it was read back"};

  Random random(~generated.seed);
  CompileOptions options = random_options(random);
  // LLVM's optimisations take three quarters of the time, and the search is for our own mistakes.
  // Without them, LLVM 19 selects Arm's instructions by GlobalISel, and only with that does seed 1041 differ.
  options.optimises = generated.seed < 1000 || generated.seed % 10 == 0 ||
                      executed_instructions(options.target).architecture == Architecture::aarch64;
  const auto threads = static_cast<int>(random.integer(1, 5));
  const Memory before(generated), wanted(generated), got(generated);
  const Attempt interpreted =
      attempt(kernel, wanted, [&](const Binding& binding) { interp::run(kernel, binding, false); });
  const Attempt compiled =
      attempt(parsed, got, [&](const Binding& binding) { run(parsed, binding, got.blocks, options, threads); });

  const bool raised = !interpreted.error.empty();
  // Only the interpreter promises to see this.
  if (interpreted.error.find("is read before it is written") != std::string::npos) return {"", true};
  // And only compiled code this.
  if (compiled.error.find("its arithmetic overflows") != std::string::npos) return {"", true};
  // A module of several programs reports the error of the first program, which need not have had the first task.
  if (generated.is_for_triton && threads != 2 && raised && compiled.error.starts_with("tests/fuzz")) return {"", true};
  if (interpreted.error != compiled.error)
    return {fmt::format("the errors differ\n  {}\n  {}", interpreted.error, compiled.error), raised};
  if (raised) return {"", true};
  if (interpreted.printed != compiled.printed)
    return {fmt::format("what is printed differs:\n{}{}", interpreted.printed, compiled.printed)};
  return {first_difference(got, wanted, generated.is_for_triton), false, !first_difference(before, wanted).empty()};
}

}  // namespace kw::fuzz
