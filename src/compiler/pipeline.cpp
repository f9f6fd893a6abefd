#include "compiler/pipeline.h"

#include "ir/verify.h"
#include "passes/passes.h"

namespace kw {

ir::Kernel lower(ir::Kernel kernel, const Layouts& layouts, const CpuTarget& target,
                 std::vector<std::string>* remarks) {
  for (size_t i = 0; i < layouts.size(); ++i) {
    kernel.tensors[i].unit_axis = layouts[i].unit_axis;
    kernel.tensors[i].memory = layouts[kernel.root(static_cast<int>(i))].memory;
    kernel.tensors[i].block = layouts[i].block;
  }
  // First: an operation may be dropped or moved only once its checks stand by themselves.
  passes::lower_extents(kernel);
  passes::simplify(kernel);
  // After simplify, which finds the constant offsets.
  passes::forward_stores(kernel);
  // After simplify, which moves the bounds of inner loops out of outer ones, and drops carried values that nothing
  // reads.
  passes::Remarks noted = passes::parallelise(kernel, target);
  if (remarks != nullptr) *remarks = std::move(noted);
  passes::enclose_serial_work(kernel, target);
  passes::split(kernel, target);
  passes::simplify(kernel);
  // After split, so that what is packed ahead is already the size of a piece.
  passes::hoist(kernel, target);
  // Last: simplify would remove the copies.
  passes::isolate_carries(kernel);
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

}  // namespace kw
