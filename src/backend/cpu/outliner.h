// Cuts long code into functions of their own. LLVM's time grows with the square of a function's length, or faster: its
// scheduler's with the length of a block, and its register allocator's with the values that live through many blocks.
#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "backend/cpu/code.h"

namespace kw::cpu {

class Outliner {
 public:
  explicit Outliner(Code& code) : code_(code) {}

  /// Calls `emit` for each item in turn, given their lengths in scalar operations. If together they are long, runs of
  /// them become parts: functions that may use each other's scalars and their caller's. A long item stays in the
  /// caller, to be cut up by itself.
  void emit_all(std::span<const int64_t> lengths, const std::function<void(size_t)>& emit);
  /// Once all code is written, brings each such scalar to where it is used.
  void connect();

 private:
  /// Where the scalars that a function shares with its parts lie.
  struct Slots {
    LLVMValueRef array = nullptr;
    std::unordered_map<LLVMValueRef, int64_t> numbers;
  };
  using Copies = std::unordered_map<LLVMValueRef, LLVMValueRef>;

  void emit_part(const std::function<void()>& body);
  LLVMValueRef slots_of(LLVMValueRef function);
  LLVMValueRef address(LLVMValueRef value, LLVMValueRef function);
  LLVMValueRef load_before(LLVMValueRef instruction, LLVMValueRef value);
  LLVMValueRef copy_into(LLVMValueRef part, LLVMValueRef value, int steps, Copies& copies);

  Code& code_;
  Owned<LLVMBuilderRef> builder_{LLVMCreateBuilderInContext(code_.context()), LLVMDisposeBuilder};
  std::unordered_map<LLVMValueRef, LLVMValueRef> callers_;  // of each part
  std::unordered_map<LLVMValueRef, Slots> slots_;           // of each caller
  std::unordered_set<LLVMValueRef> stored_;
};

}  // namespace kw::cpu
