#include "backend/cpu/outliner.h"

#include <numeric>

#include "backend/cpu/llvm_support.h"

namespace kw::cpu {
namespace {

/// The library's kernels are shorter than kLong, and so stay whole.
constexpr int64_t kLong = 1500, kPartLength = 250;
/// A part works a scalar out again if that takes no more steps than this, so that most need no slot.
constexpr int kMostStepsRepeated = 8;
// A part's parameters: the slots of the kernel's own function, and those of its caller, which may be a task.
constexpr unsigned kKernelSlots = 0, kCallerSlots = 1;

bool is_arithmetic(LLVMValueRef value) {
  return LLVMIsABinaryOperator(value) != nullptr || LLVMIsACmpInst(value) != nullptr ||
         LLVMIsASelectInst(value) != nullptr || LLVMIsACastInst(value) != nullptr;
}

LLVMValueRef end_of_entry(LLVMValueRef function) {
  return LLVMGetBasicBlockTerminator(LLVMGetEntryBasicBlock(function));
}

LLVMValueRef first_place_after(LLVMValueRef value) {
  LLVMValueRef function = owner_of(value);
  if (LLVMIsAArgument(value) != nullptr || LLVMGetInstructionParent(value) == LLVMGetEntryBasicBlock(function))
    return end_of_entry(function);
  LLVMValueRef next = LLVMGetNextInstruction(value);
  while (LLVMIsAPHINode(next) != nullptr) next = LLVMGetNextInstruction(next);
  return next;
}

}  // namespace

void Outliner::emit_all(std::span<const int64_t> lengths, const std::function<void(size_t)>& emit) {
  const bool is_long = std::reduce(lengths.begin(), lengths.end()) > kLong;
  for (size_t next = 0; next < lengths.size();) {
    if (!is_long || lengths[next] > kLong) {
      emit(next++);
      continue;
    }
    emit_part([&] {
      for (int64_t length = 0; next < lengths.size() && length < kPartLength && lengths[next] <= kLong; ++next) {
        length += lengths[next];
        emit(next);
      }
    });
  }
}

void Outliner::emit_part(const std::function<void()>& body) {
  LLVMValueRef caller = code_.current_function();
  const Regs slots{code_.reg(slots_of(LLVMGetFirstFunction(code_.module()))), code_.reg(slots_of(caller))};
  const Reg part = code_.subroutine("kw_task_part", {code_.pointer_type(), code_.pointer_type()},
                                    [&](const Regs& /*slots*/) { body(); });
  callers_[part.get()] = caller;
  code_.fail_unless(code_.call(part, code_.int_type(32), slots).equals(0), [] {});
}

LLVMValueRef Outliner::slots_of(LLVMValueRef function) {
  LLVMValueRef& array = slots_[function].array;
  if (array == nullptr) {
    LLVMPositionBuilderBefore(builder_.get(), LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(function)));
    array = LLVMBuildArrayAlloca(builder_.get(), code_.int_type(64), code_.index(1).get(), "");  // connect() sizes it
  }
  return array;
}

/// Of the slot of `value`, as `function` reaches it.
LLVMValueRef Outliner::address(LLVMValueRef value, LLVMValueRef function) {
  const auto caller_or_self = [&](LLVMValueRef own) { return callers_.contains(own) ? callers_.at(own) : own; };
  LLVMValueRef holder = caller_or_self(owner_of(value));
  Slots& slots = slots_.at(holder);
  LLVMValueRef array = function == holder
                           ? slots.array
                           : LLVMGetParam(function, holder == callers_.at(function) ? kCallerSlots : kKernelSlots);
  LLVMValueRef number = code_.index(slots.numbers.try_emplace(value, std::ssize(slots.numbers)).first->second).get();
  return LLVMBuildGEP2(builder_.get(), code_.int_type(64), array, &number, 1, "");
}

LLVMValueRef Outliner::load_before(LLVMValueRef instruction, LLVMValueRef value) {
  if (stored_.insert(value).second) {
    LLVMPositionBuilderBefore(builder_.get(), first_place_after(value));
    LLVMBuildStore(builder_.get(), value, address(value, owner_of(value)));
  }
  LLVMPositionBuilderBefore(builder_.get(), instruction);
  return LLVMBuildLoad2(builder_.get(), LLVMTypeOf(value), address(value, owner_of(instruction)), "");
}

LLVMValueRef Outliner::copy_into(LLVMValueRef part, LLVMValueRef value, int steps, Copies& copies) {
  if (owner_of(value) == nullptr) return value;
  if (const auto found = copies.find(value); found != copies.end()) return found->second;
  if (steps == 0 || !is_arithmetic(value)) return copies[value] = load_before(end_of_entry(part), value);
  LLVMValueRef copy = LLVMInstructionClone(value);
  for (int i = 0; i < LLVMGetNumOperands(copy); ++i)
    LLVMSetOperand(copy, i, copy_into(part, LLVMGetOperand(copy, i), steps - 1, copies));
  LLVMPositionBuilderBefore(builder_.get(), end_of_entry(part));
  LLVMInsertIntoBuilder(builder_.get(), copy);
  return copies[value] = copy;
}

void Outliner::connect() {
  if (callers_.empty()) return;
  // Last to first: copying a value needs the operands that it had before its own function was connected.
  for (auto* function = LLVMGetLastFunction(code_.module()); function != nullptr;
       function = LLVMGetPreviousFunction(function)) {
    Copies copies;
    for_each_operand(function, [&](LLVMValueRef user, int position) {
      LLVMValueRef value = LLVMGetOperand(user, position);
      if (owner_of(value) == nullptr || owner_of(value) == function) return;
      LLVMValueRef place =
          LLVMIsAPHINode(user) != nullptr ? LLVMGetBasicBlockTerminator(LLVMGetIncomingBlock(user, position)) : user;
      LLVMSetOperand(user, position,
                     callers_.contains(function) ? copy_into(function, value, kMostStepsRepeated, copies)
                                                 : load_before(place, value));
    });
  }
  for (const auto& [function, slots] : slots_)
    LLVMSetOperand(slots.array, 0, code_.index(std::ssize(slots.numbers) + 1).get());
}

}  // namespace kw::cpu
