// Real NEON code, run under qemu-user.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <sstream>

#include "backend/backends.h"
#include "backend/cpu/generate.h"
#include "backend/driver.h"
#include "fuzz/differential.h"
#include "ir/faults.h"
#include "ops/framework/check.h"
#include "ops/framework/operator.h"
#include "runtime/cpu/launch.h"
#include "runtime/packed_arguments.h"
#include "support.h"
#include "support/files.h"

namespace kw::test {
namespace {

/// Gives the program's standard output.
std::string execute(std::vector<std::string> command, const std::string& output) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  pid_t child = 0;
  int status = -1;
  if (posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ) == 0) waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&actions);
  if (status != 0) throw std::runtime_error(fmt::format("{} ended with status {}", command[0], status));
  return read_file(output);
}

void raise_printed_fault(const std::string& printed) {
  std::istringstream in(printed);
  ir::Location location;
  size_t count = 0;
  std::getline(in, location.file) >> location.line >> count;
  Shape shown(count);
  for (int64_t& value : shown) in >> value;
  std::string message;
  std::getline(in >> std::ws, message);
  ir::faults::raise(location, message, shown);
}

void run_on_arm(const ir::Kernel& kernel, const Binding& binding, const std::vector<Tensor>& blocks,
                CompileOptions options, int /*threads*/) {
  const TemporaryFolder folder;
  if (options.target.architecture != Architecture::aarch64) {
    TargetInfo arm = cpu_target("neon_mmla");
    arm.memories = options.target.memories;
    arm.work_worth_sharing = options.target.work_worth_sharing;
    arm.large_outputs = options.target.large_outputs;
    options.target = arm;
  }
  options.target.emulated_on = {};
  options.optimises = true;  // or LLVM would select instructions in another way than it does for users
  find_layouts(kernel, binding, options.layouts);
  write_file(folder / "kernel.o",
             cpu::generate(lower(backend_of(Backend::cpu), kernel, options), options, cpu::Format::object));
  execute({KERNWRIGHT_ARM_COMPILER, "-static", KERNWRIGHT_ARM_DRIVER, folder / "kernel.o", "-o", folder / "program"},
          folder / "out");

  PackedArguments packed;
  packed.pack(kernel, binding);
  std::vector<int64_t> image = packed.values;
  image.insert(image.begin(), std::ssize(image));
  std::vector<size_t> starts;
  for (const Tensor& block : blocks) {
    const int64_t bytes = block.count() * size_of(block.dtype());
    image.insert(image.end(), {reinterpret_cast<intptr_t>(block.data()), bytes});
    image.resize(starts.emplace_back(image.size()) + ceil_div(bytes, 8));
    std::memcpy(image.data() + starts.back(), block.data(), bytes);
  }
  write_file(folder / "image", std::string_view(reinterpret_cast<const char*>(image.data()), image.size() * 8));
  if (const std::string fault =
          execute({KERNWRIGHT_QEMU, "-cpu", "max", folder / "program", folder / "image"}, folder / "out");
      !fault.empty())
    raise_printed_fault(fault);
  const std::string after = read_file(folder / "image");
  for (size_t i = 0; i < blocks.size(); ++i)
    std::memcpy(blocks[i].mutable_data(), after.data() + starts[i] * 8, image[starts[i] - 1]);
}

class Arm : public testing::Test {
 protected:
  void SetUp() override {
    if (std::string_view(KERNWRIGHT_ARM_DRIVER).empty())
      GTEST_SKIP() << "this needs qemu-aarch64 and aarch64-linux-gnu-g++";
  }
};

TEST_F(Arm, RandomKernelsAgreeWithTheInterpreter) {
  for (uint64_t seed = 1000; seed < 1060; ++seed) {
    const fuzz::RandomKernel generated = fuzz::random_kernel(seed);
    const ir::Block& body = KernelAccess::ir(generated.kernel).body;
    if (ir::contains(body, ir::Opcode::pick) || ir::contains(body, ir::Opcode::print)) continue;  // the driver cannot
    EXPECT_EQ(fuzz::compare_back_ends(generated, run_on_arm).difference, "") << "seed " << seed;
  }
}

void expect_reference(const char* name, const std::vector<std::string>& assignments, const char* isa) {
  const ops::Operator& op = *ops::find_operator(name);
  const ops::Settings settings = op.settings(assignments);
  const NamedTensors inputs = op.random_inputs(settings, 1);
  const ops::Call call = op.prepare(inputs, settings);
  std::vector<Tensor> blocks{call.outputs.at("out")};
  for (const auto& [name, tensor] : inputs) blocks.push_back(tensor);
  Binding binding;
  const Kernel kernel = call.kernel();
  bind_arguments(KernelAccess::ir(kernel), borrow(call.arguments), binding);
  run_on_arm(KernelAccess::ir(kernel), binding, blocks, {cpu_target(isa)}, 1);
  EXPECT_EQ(ops::compare(blocks[0], op.expected(inputs, settings).at("out")).mismatches, 0)
      << isa << testing::PrintToString(assignments);
}

TEST_F(Arm, SelectedAttentionMatchesItsReference) {
  for (const char* dtype : {"dtype=bfloat16", "dtype=float16"})
    expect_reference("selected_attention", {dtype, "batch=1", "heads=50", "length=1100", "topk=5"}, "neon_mmla");
}

TEST_F(Arm, EachDotProductMatchesTheReference) {
  for (const char* isa : {"neon_dot", "neon_bf16", "neon_mmla"})
    for (const char* dtype : {"dtype=int8", "dtype=bfloat16"})
      for (const auto& [rows, order] : {std::pair("m=3", "trans_b=true"),
                                        {"m=2", "trans_b=false"},
                                        {"m=45", "trans_a=true"},
                                        {"m=45", "trans_b=true"}})
        expect_reference("matmul", {dtype, rows, order, "n=70", "k=131"}, isa);
}

}  // namespace
}  // namespace kw::test
