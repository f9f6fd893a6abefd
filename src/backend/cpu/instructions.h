// Looking at code that is already written.
#pragma once

#include <llvm-c/Core.h>

namespace kw::cpu {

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
