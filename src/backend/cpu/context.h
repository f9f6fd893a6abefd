// What every part of the emitter shares while it turns one scheduled kernel into LLVM IR.
#pragma once

#include "backend/cpu/outliner.h"
#include "backend/cpu/schedule.h"
#include "backend/cpu/view.h"
#include "ir/store_groups.h"

namespace kw::cpu {

class Context {
 public:
  Context(Code& code, const ir::Kernel& kernel, const CompileOptions& options)
      : code(code),
        kernel(kernel),
        nests(kernel),
        store_groups(kernel),
        options(options),
        target(options.target),
        tensors(kernel.tensors.size()) {}

  int lanes() const { return target.vector.lanes; }
  const Shape& shape(ir::Value value) const { return kernel.type(value).shape; }
  DType dtype(ir::Value value) const { return kernel.type(value).dtype; }
  const ir::TileSchedule& schedule(ir::Value tile) const { return kernel[tile].schedule; }

  void define(ir::Value scalar, const Reg& reg) { scalars_[scalar] = reg; }
  Reg scalar(ir::Value value) const;
  Regs scalars(std::span<const ir::Value> values) const;
  Regs extents(ir::Value tile) const { return scalars(kernel[tile].extents); }

  /// Where a stored tile is.
  View buffer(ir::Value tile) const;
  /// The part of its tensor that a load or store covers.
  View window(const ir::Op& op) const;
  /// The start of a buffer, or null for kNoBuffer.
  Reg address(int buffer) const;

  Reg load(const View& view, const Position& position) const { return view.load(code, target.vector, position); }
  void store(const View& view, const Position& position, const Reg& value) const {
    view.store(code, target.vector, position, value);
  }

  Code& code;
  const ir::Kernel& kernel;
  const ir::Nests nests;
  const ir::StoreGroups store_groups;
  const CompileOptions& options;
  const TargetInfo& target;
  Outliner outliner{code};
  std::vector<View> tensors;
  std::map<int, Regs> sizes;           ///< Of the tensors that are not views.
  std::map<int, Reg> outgrows_caches;  ///< For outputs that may be written past them.
  Reg launch_scratch;
  Reg thread_scratch;  ///< Null outside parallel loops.

 private:
  ir::ValueMap<Reg> scalars_;
};

}  // namespace kw::cpu
