// What every part of the emitter shares while it turns one scheduled kernel into LLVM IR.
#pragma once

#include "backend/cpu/outliner.h"
#include "backend/cpu/tunables.h"
#include "backend/cpu/view.h"
#include "passes/schedule.h"

namespace kw::cpu {

class Context {
 public:
  Context(Code& code, const ir::Kernel& kernel, const passes::Schedule& schedule, const CompileOptions& options)
      : code(code),
        kernel(kernel),
        schedule(schedule),
        options(options),
        target(options.target),
        tensors(kernel.tensors.size()),
        shared{{}, schedule.shared_bytes, schedule.shared_bytes},
        per_thread{{}, schedule.per_thread_bytes, schedule.per_thread_bytes} {}

  /// Scratch memory: planned buffers, then the temporaries of the nest at hand.
  struct Arena {
    Reg base;
    int64_t planned;
    int64_t peak;
  };

  int lanes() const { return target.vector.lanes; }
  const Shape& shape(ir::Value value) const { return kernel.type(value).shape; }
  DType dtype(ir::Value value) const { return kernel.type(value).dtype; }

  void define(ir::Value scalar, const Reg& reg) { scalars_[scalar] = reg; }
  Reg scalar(ir::Value value) const;
  Regs scalars(std::span<const ir::Value> values) const;
  Regs extents(ir::Value tile) const { return scalars(kernel[tile].extents); }

  /// Where a stored tile is.
  View buffer(ir::Value tile) const;
  /// The part of its tensor that a load or store covers.
  View window(const ir::Op& op) const;
  /// Memory for the rest of the current nest. `used` counts what that nest has taken so far.
  Reg temporary(int64_t bytes, int64_t& used);

  Reg load(const View& view, const Position& position) const { return view.load(code, target.vector, position); }
  void store(const View& view, const Position& position, const Reg& value) const {
    view.store(code, target.vector, position, value);
  }

  Code& code;
  const ir::Kernel& kernel;
  const passes::Schedule& schedule;
  const CompileOptions& options;
  const TargetInfo& target;
  Outliner outliner{code};
  std::vector<View> tensors;
  std::map<int, Reg> outgrows_caches;  ///< For outputs that may be written past them.
  Arena shared;
  Arena per_thread;  ///< Its base is null outside parallel loops.

 private:
  ir::ValueMap<Reg> scalars_;
};

}  // namespace kw::cpu
