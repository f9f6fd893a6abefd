#pragma once

#include <llvm-c/Error.h>
#include <llvm-c/Target.h>

#include <mutex>

#include "backend/cpu/code.h"
#include "support/fail.h"

namespace kw::cpu {

inline void initialise_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
}

inline void expect_success(LLVMErrorRef error) {
  if (error != nullptr) internal_error(Owned<char*>(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
}

/// Runs a call that returns true on failure, and explains itself through its argument.
template <typename Call>
void expect_success_of(const Call& call) {
  char* message = nullptr;
  const bool failed = call(&message) != 0;
  const Owned<char*> owner(message, LLVMDisposeMessage);
  if (failed) internal_error(message);
}

/// The function that computes `value`, or null for a constant.
inline LLVMValueRef owner_of(LLVMValueRef value) {
  if (LLVMIsAArgument(value) != nullptr) return LLVMGetParamParent(value);
  return LLVMIsAInstruction(value) != nullptr ? LLVMGetBasicBlockParent(LLVMGetInstructionParent(value)) : nullptr;
}

template <typename Visit>
void for_each_operand(LLVMValueRef function, const Visit& visit) {
  for (auto* block = LLVMGetFirstBasicBlock(function); block != nullptr; block = LLVMGetNextBasicBlock(block))
    for (auto* user = LLVMGetFirstInstruction(block); user != nullptr; user = LLVMGetNextInstruction(user))
      for (int i = 0; i < LLVMGetNumOperands(user); ++i) visit(user, i);
}

}  // namespace kw::cpu
