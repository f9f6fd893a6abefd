#include "compiler/pipeline.h"

#include <utility>

#include "ir/text.h"
#include "ir/verify.h"
#include "passes/passes.h"

namespace kw {

ir::Kernel lower(ir::Kernel kernel, const Layouts& layouts, const CpuTarget& target, PassLog* log) {
  for (size_t i = 0; i < layouts.size(); ++i) {
    kernel.tensors[i].unit_axis = layouts[i].unit_axis;
    kernel.tensors[i].memory = layouts[kernel.root(static_cast<int>(i))].memory;
    kernel.tensors[i].block = layouts[i].block;
  }
  const auto done = [&](std::string_view pass) {
    if (log != nullptr && log->observe) log->observe(pass, kernel);
  };
  // First: an operation may be dropped or moved only once its checks stand by themselves.
  passes::lower_extents(kernel);
  done("lower_extents");
  passes::simplify(kernel);
  done("simplify");
  // After simplify, which finds the constant offsets.
  passes::forward_stores(kernel);
  done("forward_stores");
  // After simplify, which moves the bounds of inner loops out of outer ones, and drops carried values that nothing
  // reads.
  passes::Remarks remarks = passes::parallelise(kernel, target);
  if (log != nullptr) log->remarks = std::move(remarks);
  done("parallelise");
  passes::enclose_serial_work(kernel, target);
  done("enclose_serial_work");
  passes::split(kernel, target);
  done("split");
  passes::simplify(kernel);
  done("simplify");
  // After split, so that what is packed ahead is already the size of a piece.
  passes::hoist(kernel, target);
  done("hoist");
  // Last: simplify would remove the copies.
  passes::isolate_carries(kernel);
  done("isolate_carries");
  try {
    ir::verify(kernel);
  } catch (const Error& error) {
    internal_error(fmt::format("the passes broke the kernel: {}", error.what()));
  }
  return kernel;
}

passes::Schedule make_schedule(const ir::Kernel& lowered, const CpuTarget& target) {
  passes::Schedule schedule(lowered);
  passes::fuse(lowered, schedule);
  passes::choose_layouts(lowered, target, schedule);
  passes::plan_buffers(lowered, target, schedule);
  return schedule;
}

std::string generate_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target,
                          cpu::Format format) {
  const ir::Kernel lowered = lower(kernel, layouts, target);
  return cpu::generate(lowered, make_schedule(lowered, target), target, format);
}

std::string show_code(const ir::Kernel& kernel, const Layouts& layouts, const CpuTarget& target,
                      std::string_view stage) {
  if (stage == "ir") return ir::print(kernel);
  if (stage == "lowered") return ir::print(lower(kernel, layouts, target));
  if (stage == "llvm" || stage == "asm")
    return generate_code(kernel, layouts, target, stage == "llvm" ? cpu::Format::llvm : cpu::Format::assembly);
  if (stage != "passes") fail("the stage must be ir, passes, lowered, llvm or asm, not `{}`", stage);
  std::string last = ir::print(kernel);
  std::string all = "// As written:\n" + last;
  PassLog log{.observe = [&](std::string_view pass, const ir::Kernel& after) {
    const std::string before = std::exchange(last, ir::print(after));
    all += last == before ? fmt::format("\n// {} changes nothing.\n", pass)
                          : fmt::format("\n// After {}:\n{}", pass, last);
  }};
  lower(kernel, layouts, target, &log);
  return all;
}

}  // namespace kw
