// An LLVM module under construction: types, memory, calls and structured control flow.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/cpu/reg.h"
#include "target/cpu.h"

namespace kw::cpu {

/// An LLVM object with its disposal function.
template <typename Ref>
using Owned = std::unique_ptr<std::remove_pointer_t<Ref>, void (*)(Ref)>;

enum class Cache : uint8_t { l1, l2 };

class Code {
 public:
  Code(const std::string& name, const InstructionSet& machine);

  /// Of 32 bits, in a register of the machine that will run the code.
  int lanes() const { return machine_.vector.lanes; }
  /// Whether that is the widest that it has, and `value` has a multiple of that many lanes.
  bool has_avx2_for(const Reg& value) const { return lanes() == 8 && value.lanes() > 0 && value.lanes() % 8 == 0; }
  bool has_avx512_for(const Reg& value) const {
    return machine_.vector.lanes == 16 && value.lanes() > 0 && value.lanes() % 16 == 0;
  }

  /// Without them LLVM calls functions of libgcc, which a process need not export.
  bool converts_halves() const { return machine_.architecture != Architecture::x86_64 || machine_.vector.lanes > 4; }
  bool is_arm() const { return machine_.architecture == Architecture::aarch64; }
  bool has_features(CpuFeatures features) const { return (machine_.features() & features) == features; }

  LLVMModuleRef module() const { return module_.get(); }
  LLVMContextRef context() const { return context_.get(); }
  LLVMTypeRef int_type(int bits) const { return LLVMIntTypeInContext(context(), bits); }
  LLVMTypeRef float_type(int bits = 32) const {
    return bits == 32 ? LLVMFloatTypeInContext(context()) : LLVMDoubleTypeInContext(context());
  }
  LLVMTypeRef pointer_type() const { return LLVMPointerTypeInContext(context(), 0); }

  Reg reg(LLVMValueRef value) const { return {builder_.get(), value}; }
  Reg index(int64_t value) const { return reg(LLVMConstInt(int_type(64), value, 1)); }
  Reg truth(bool value) const { return reg(LLVMConstInt(int_type(1), value ? 1 : 0, 0)); }
  Reg zero(LLVMTypeRef type) const { return reg(LLVMConstNull(type)); }
  /// 0, 1, 2, ... as int32.
  Reg lane_numbers(int lanes) const;
  /// Whether each lane is among the first `count`.
  Reg lane_mask(int lanes, const Reg& count) const { return lane_numbers(lanes) < count.resize(32); }
  /// The address of a constant struct. It is exported if it has a name.
  Reg global(const Regs& fields, const char* name = "");
  Reg string(const std::string& text);

  Reg advance(const Reg& pointer, LLVMTypeRef element, const Reg& count);
  Reg advance_bytes(const Reg& pointer, int64_t bytes) { return advance(pointer, int_type(8), index(bytes)); }
  /// Neither assumes any alignment.
  Reg load(LLVMTypeRef type, const Reg& pointer);
  void store(const Reg& value, const Reg& pointer);
  /// If `value` was just loaded, a load of it that LLVM will not merge with the first. Otherwise `value`.
  Reg reloaded(const Reg& value);
  /// For another thread to see.
  void store_volatile(const Reg& value, const Reg& pointer);
  /// These two are sequentially consistent, work on integers, and give the old value.
  Reg atomic(LLVMAtomicRMWBinOp operation, const Reg& pointer, const Reg& value);
  Reg compare_and_swap(const Reg& pointer, const Reg& expected, const Reg& value);
  /// An integer that another thread may be writing. It orders nothing.
  Reg load_atomic(LLVMTypeRef type, const Reg& pointer);
  /// Past the caches, so that the line is not read first. The address and the size are multiples of kStreamedBytes.
  void stream(const Reg& value, const Reg& pointer);
  static constexpr int kStreamedBytes = 32;
  /// Memory in the current function's frame.
  Reg stack(int64_t bytes);
  void prefetch(const Reg& pointer, Cache cache = Cache::l1);
  /// Every line of so many bytes.
  void prefetch_run(const Reg& start, int64_t bytes);

  Reg call(const Reg& function, LLVMTypeRef result, const Regs& arguments);
  /// `overloads` are the types that LLVM spells in the intrinsic's full name.
  Reg intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads, const Regs& arguments);
  /// The same value, held in a register of an inline-assembly class, where LLVM cannot see how it was made. Pinned
  /// values are computed in the order in which they are pinned.
  Reg pin(const Reg& value, char register_class = 'r');
  /// a * b + c, fused where the CPU can.
  Reg multiply_add(const Reg& a, const Reg& b, const Reg& c);
  /// The product, and whether it overflowed.
  std::pair<Reg, Reg> checked_multiply(const Reg& a, const Reg& b);

  /// Defines a function that returns an int32 status: 0 unless `body` leaves early.
  Reg function(const char* name, std::vector<LLVMTypeRef> parameters, const std::function<void(const Regs&)>& body);
  /// Like `function`, within another.
  Reg subroutine(const char* name, std::vector<LLVMTypeRef> parameters, const std::function<void(const Regs&)>& body);
  LLVMValueRef current_function() const { return LLVMGetBasicBlockParent(here()); }
  /// Like `subroutine`. Its first parameter is a closure, with the values that `body` takes from the
  /// enclosing function. Gives the function and the closure.
  std::pair<Reg, Reg> closure(const char* name, std::vector<LLVMTypeRef> parameters,
                              const std::function<void(const Regs&)>& body);
  /// Like `when`, with `body` out of the way of the likely path.
  void when_rarely(const Reg& condition, const std::function<void()>& body);
  /// Unless `condition` holds, runs `failure` and returns 1.
  void fail_unless(const Reg& condition, const std::function<void()>& failure);

  /// Runs `body` for begin, begin + step, ... while below `end`, and threads `carried` through it.
  Regs loop(const Reg& begin, const Reg& end, int64_t step, Regs carried,
            const std::function<Regs(const Reg&, const Regs&)>& body);
  void loop(const Reg& begin, const Reg& end, int64_t step, const std::function<void(const Reg&)>& body);
  /// Runs `body` for as long as the first of `carried` is true.
  Regs loop_while(const Regs& carried, const std::function<Regs(const Regs&)>& body);
  void repeat(const Reg& count, const std::function<void(const Reg&)>& body) { loop(index(0), count, 1, body); }
  Regs choose(const Reg& condition, const std::function<Regs()>& then, const std::function<Regs()>& otherwise,
              bool is_likely = false);
  void when(const Reg& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});

 private:
  LLVMBuilderRef builder() const { return builder_.get(); }
  LLVMBasicBlockRef here() const { return LLVMGetInsertBlock(builder()); }
  LLVMBasicBlockRef new_block();
  void branch_mostly(const Reg& condition, LLVMBasicBlockRef likely, LLVMBasicBlockRef rare);
  void jump_to(LLVMBasicBlockRef block) { LLVMPositionBuilderAtEnd(builder(), block); }
  Regs new_phis(const Regs& values, LLVMBasicBlockRef from);
  Reg call_typed(LLVMTypeRef type, LLVMValueRef function, const Regs& arguments);

  InstructionSet machine_;
  Owned<LLVMContextRef> context_;
  Owned<LLVMModuleRef> module_;
  Owned<LLVMBuilderRef> builder_;
};

/// Of a mask that takes several registers, those are combined before the one test.
inline Reg in_all_lanes(Code& code, const Reg& mask) {
  const Reg words = folded_to(mask.resize(32), code.lanes(), std::bit_and());
  return code.intrinsic("llvm.vector.reduce.and", {(words < 0).type()}, {words < 0});
}

// Between a float32 or float64 and its bits.
inline Reg as_float(const Code& code, const Reg& bits) {
  return bits.convert(LLVMBitCast, code.float_type(bits.bits()));
}
inline Reg as_bits(const Code& code, const Reg& value) {
  return value.convert(LLVMBitCast, code.int_type(value.bits()));
}

}  // namespace kw::cpu
