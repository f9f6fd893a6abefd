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

}  // namespace kw::cpu
