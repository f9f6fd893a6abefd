#include "backend/cpu/code.h"

#include <array>
#include <unordered_map>
#include <unordered_set>

#include "backend/cpu/llvm_support.h"
#include "support/fail.h"

namespace kw::cpu {
namespace {

std::vector<LLVMValueRef> unwrap(const Regs& regs) {
  std::vector<LLVMValueRef> values;
  values.reserve(regs.size());
  for (const Reg& reg : regs) values.push_back(reg.get());
  return values;
}

void add_incoming(const Regs& phis, const Regs& values, LLVMBasicBlockRef from) {
  for (size_t i = 0; i < phis.size(); ++i) {
    LLVMValueRef value = values[i].get();
    LLVMAddIncoming(phis[i].get(), &value, &from, 1);
  }
}

}  // namespace

Code::Code(const std::string& name, const InstructionSet& machine)
    : machine_(machine),
      context_(LLVMContextCreate(), LLVMContextDispose),
      module_(LLVMModuleCreateWithNameInContext(name.c_str(), context()), LLVMDisposeModule),
      builder_(LLVMCreateBuilderInContext(context()), LLVMDisposeBuilder) {}

Reg Code::lane_numbers(int lanes) const {
  std::vector<LLVMValueRef> numbers(lanes);
  for (int lane = 0; lane < lanes; ++lane) numbers[lane] = LLVMConstInt(int_type(32), lane, 0);
  return reg(LLVMConstVector(numbers.data(), lanes));
}

Reg Code::global(const Regs& fields, const char* name) {
  LLVMValueRef contents = LLVMConstStructInContext(context(), unwrap(fields).data(), fields.size(), 0);
  LLVMValueRef global = LLVMAddGlobal(module(), LLVMTypeOf(contents), name);
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, 1);
  if (*name == '\0') LLVMSetLinkage(global, LLVMPrivateLinkage);
  return reg(global);
}

Reg Code::string(const std::string& text) { return reg(LLVMBuildGlobalString(builder(), text.c_str(), "")); }

Reg Code::advance(const Reg& pointer, LLVMTypeRef element, const Reg& count) {
  if (count.known() == 0) return pointer;
  LLVMValueRef offset = count.get();
  return reg(LLVMBuildGEP2(builder(), element, pointer.get(), &offset, 1, ""));
}

Reg Code::load(LLVMTypeRef type, const Reg& pointer) {
  LLVMValueRef value = LLVMBuildLoad2(builder(), type, pointer.get(), "");
  LLVMSetAlignment(value, 1);
  return reg(value);
}

void Code::store(const Reg& value, const Reg& pointer) {
  LLVMSetAlignment(LLVMBuildStore(builder(), value.get(), pointer.get()), 1);
}

Reg Code::reloaded(const Reg& value) {
  LLVMValueRef first = value.get();
  if (LLVMIsABitCastInst(first) != nullptr) first = LLVMGetOperand(first, 0);
  if (LLVMIsALoadInst(first) == nullptr) return value;
  const Reg again = load(value.type(), reg(LLVMGetOperand(first, 0)));
  LLVMSetVolatile(again.get(), 1);
  return again;
}

void Code::store_volatile(const Reg& value, const Reg& pointer) {
  LLVMSetVolatile(LLVMBuildStore(builder(), value.get(), pointer.get()), 1);
}

Reg Code::atomic(LLVMAtomicRMWBinOp operation, const Reg& pointer, const Reg& value) {
  return reg(LLVMBuildAtomicRMW(builder(), operation, pointer.get(), value.get(),
                                LLVMAtomicOrderingSequentiallyConsistent, 0));
}

Reg Code::compare_and_swap(const Reg& pointer, const Reg& expected, const Reg& value) {
  constexpr LLVMAtomicOrdering kOrder = LLVMAtomicOrderingSequentiallyConsistent;
  LLVMValueRef both = LLVMBuildAtomicCmpXchg(builder(), pointer.get(), expected.get(), value.get(), kOrder, kOrder, 0);
  return reg(LLVMBuildExtractValue(builder(), both, 0, ""));
}

Reg Code::load_atomic(LLVMTypeRef type, const Reg& pointer) {
  const Reg value = load(type, pointer);
  LLVMSetAlignment(value.get(), value.bits() / 8);
  LLVMSetOrdering(value.get(), LLVMAtomicOrderingMonotonic);
  return value;
}

void Code::stream(const Reg& value, const Reg& pointer) {
  LLVMValueRef store = LLVMBuildStore(builder(), value.get(), pointer.get());
  LLVMSetAlignment(store, kStreamedBytes);
  LLVMMetadataRef one = LLVMValueAsMetadata(index(1).resize(32).get());
  constexpr std::string_view kKind = "nontemporal";
  LLVMSetMetadata(store, LLVMGetMDKindIDInContext(context(), kKind.data(), kKind.size()),
                  LLVMMetadataAsValue(context(), LLVMMDNodeInContext2(context(), &one, 1)));
}

Reg Code::stack(int64_t bytes) {
  LLVMBasicBlockRef resume = here();
  LLVMPositionBuilderBefore(builder(),
                            LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(resume))));
  LLVMValueRef slot = LLVMBuildAlloca(builder(), LLVMArrayType2(int_type(8), bytes), "");
  LLVMSetAlignment(slot, 64);
  jump_to(resume);
  return reg(slot);
}

void Code::prefetch(const Reg& pointer, Cache cache) {
  const auto flag = [&](int value) { return index(value).resize(32); };
  intrinsic("llvm.prefetch", {pointer_type()},
            {pointer, /*write=*/flag(0), /*locality=*/flag(cache == Cache::l1 ? 3 : 2), /*data=*/flag(1)});
}

void Code::prefetch_run(const Reg& start, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += kCacheLine) prefetch(advance_bytes(start, done));
}

Reg Code::call_typed(LLVMTypeRef type, LLVMValueRef function, const Regs& arguments) {
  return reg(LLVMBuildCall2(builder(), type, function, unwrap(arguments).data(), arguments.size(), ""));
}

Reg Code::call(const Reg& function, LLVMTypeRef result, const Regs& arguments) {
  std::vector<LLVMTypeRef> types;
  types.reserve(arguments.size());
  for (const Reg& argument : arguments) types.push_back(argument.type());
  return call_typed(LLVMFunctionType(result, types.data(), types.size(), 0), function.get(), arguments);
}

Reg Code::intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads, const Regs& arguments) {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  if (id == 0) internal_error(fmt::format("LLVM has no {}", name));
  LLVMValueRef function = LLVMGetIntrinsicDeclaration(module(), id, overloads.data(), overloads.size());
  return call_typed(LLVMGlobalGetValueType(function), function, arguments);
}

Reg Code::pin(const Reg& value, char register_class) {
  LLVMTypeRef type = value.type();
  LLVMTypeRef signature = LLVMFunctionType(type, &type, 1, 0);
  const std::string constraints = fmt::format("={},0", register_class);
  LLVMValueRef nothing = LLVMGetInlineAsm(signature, "", 0, constraints.data(), constraints.size(),
                                          /*HasSideEffects=*/1, 0, LLVMInlineAsmDialectATT, 0);
  return call_typed(signature, nothing, {value}).aligned_to(value.alignment());
}

Reg Code::multiply_add(const Reg& a, const Reg& b, const Reg& c) {
  return intrinsic("llvm.fmuladd", {a.type()}, {a, b, c});
}

std::pair<Reg, Reg> Code::checked_multiply(const Reg& a, const Reg& b) {
  if (int64_t product = 0; a.known() && b.known() && !__builtin_mul_overflow(*a.known(), *b.known(), &product))
    return {a.like(product), truth(false)};
  LLVMValueRef both = intrinsic("llvm.smul.with.overflow", {a.type()}, {a, b}).get();
  return {reg(LLVMBuildExtractValue(builder(), both, 0, "")), reg(LLVMBuildExtractValue(builder(), both, 1, ""))};
}

LLVMBasicBlockRef Code::new_block() {
  return LLVMAppendBasicBlockInContext(context(), LLVMGetBasicBlockParent(here()), "");
}

Reg Code::function(const char* name, std::vector<LLVMTypeRef> parameters,
                   const std::function<void(const Regs&)>& body) {
  LLVMValueRef function =
      LLVMAddFunction(module(), name, LLVMFunctionType(int_type(32), parameters.data(), parameters.size(), 0));
  const std::string_view attribute = "nounwind";
  const unsigned kind = LLVMGetEnumAttributeKindForName(attribute.data(), attribute.size());
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, LLVMCreateEnumAttribute(context(), kind, 0));

  // The entry block is left for stack slots and captured values.
  jump_to(LLVMAppendBasicBlockInContext(context(), function, ""));
  LLVMBasicBlockRef start = new_block();
  LLVMBuildBr(builder(), start);
  jump_to(start);
  Regs arguments;
  for (unsigned i = 0; i < parameters.size(); ++i) arguments.push_back(reg(LLVMGetParam(function, i)));
  body(arguments);
  LLVMBuildRet(builder(), LLVMConstInt(int_type(32), 0, 0));
  return reg(function);
}

Reg Code::subroutine(const char* name, std::vector<LLVMTypeRef> parameters,
                     const std::function<void(const Regs&)>& body) {
  LLVMBasicBlockRef resume = here();
  const Reg inner = function(name, std::move(parameters), body);
  LLVMSetLinkage(inner.get(), LLVMInternalLinkage);
  jump_to(resume);
  return inner;
}

std::pair<Reg, Reg> Code::closure(const char* name, std::vector<LLVMTypeRef> parameters,
                                  const std::function<void(const Regs&)>& body) {
  constexpr int64_t kSlotBytes = 8;  // only scalars and pointers cross
  LLVMBasicBlockRef resume = here();
  LLVMValueRef inner = subroutine(name, std::move(parameters), body).get();
  std::unordered_set<LLVMValueRef> within;  // itself, and the subroutines that its body made
  for (LLVMValueRef later = inner; later != nullptr; later = LLVMGetNextFunction(later)) within.insert(later);

  LLVMPositionBuilderBefore(builder(), LLVMGetBasicBlockTerminator(LLVMGetEntryBasicBlock(inner)));
  Regs captured;
  std::unordered_map<LLVMValueRef, LLVMValueRef> loaded;
  for_each_operand(inner, [&](LLVMValueRef user, int position) {
    LLVMValueRef value = LLVMGetOperand(user, position);
    if (owner_of(value) == nullptr || within.contains(owner_of(value))) return;
    if (!loaded.contains(value)) {
      const Reg slot = advance_bytes(reg(LLVMGetParam(inner, 0)), kSlotBytes * std::ssize(captured));
      loaded[value] = load(LLVMTypeOf(value), slot).get();
      captured.push_back(reg(value));
    }
    LLVMSetOperand(user, position, loaded[value]);
  });

  jump_to(resume);
  const Reg slots = stack(kSlotBytes * std::ssize(captured));
  for (int64_t i = 0; i < std::ssize(captured); ++i) store(captured[i], advance_bytes(slots, kSlotBytes * i));
  return {reg(inner), slots};
}

void Code::branch_mostly(const Reg& condition, LLVMBasicBlockRef likely, LLVMBasicBlockRef rare) {
  LLVMValueRef branch = LLVMBuildCondBr(builder(), condition.get(), likely, rare);
  const std::string_view kind = "branch_weights";
  std::array weights{LLVMMDStringInContext2(context(), kind.data(), kind.size()),
                     LLVMValueAsMetadata(index(1 << 20).resize(32).get()),
                     LLVMValueAsMetadata(index(1).resize(32).get())};
  LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(context(), "prof", 4),
                  LLVMMetadataAsValue(context(), LLVMMDNodeInContext2(context(), weights.data(), weights.size())));
}

void Code::when_rarely(const Reg& condition, const std::function<void()>& body) {
  LLVMBasicBlockRef rare = new_block();
  LLVMBasicBlockRef after = new_block();
  branch_mostly(~condition, after, rare);
  jump_to(rare);
  body();
  LLVMBuildBr(builder(), after);
  jump_to(after);
}

void Code::fail_unless(const Reg& condition, const std::function<void()>& failure) {
  LLVMBasicBlockRef failed = new_block();
  LLVMBasicBlockRef passed = new_block();
  branch_mostly(condition, passed, failed);
  jump_to(failed);
  failure();
  LLVMBuildRet(builder(), LLVMConstInt(int_type(32), 1, 0));
  jump_to(passed);
}

Regs Code::new_phis(const Regs& values, LLVMBasicBlockRef from) {
  Regs phis;
  for (const Reg& value : values) phis.push_back(reg(LLVMBuildPhi(builder(), value.type(), "")));
  add_incoming(phis, values, from);
  return phis;
}

Regs Code::loop(const Reg& begin, const Reg& end, int64_t step, Regs carried,
                const std::function<Regs(const Reg&, const Regs&)>& body) {
  const auto trips = [&] {
    if ((end <= begin + step).known() == 1) return body(begin, carried);
    LLVMBasicBlockRef before = here();
    LLVMBasicBlockRef top = new_block();
    LLVMBuildBr(builder(), top);
    jump_to(top);
    const Regs counter = new_phis({begin}, before);
    const Regs current = new_phis(carried, before);
    const std::optional<int64_t> first = begin.known();
    const std::optional<int64_t> limit = end.known();
    const Reg aligned = counter[0].aligned_to(std::min(begin.alignment(), index(step).alignment()));
    Regs next =
        body(first && limit ? aligned.within(*first, *first + (*limit - *first - 1) / step * step) : aligned, current);
    const Reg following = counter[0] + step;
    add_incoming(counter, {following}, here());
    add_incoming(current, next, here());
    LLVMBasicBlockRef after = new_block();
    LLVMBuildCondBr(builder(), (following < end).get(), top, after);
    jump_to(after);
    return next;
  };
  return choose(begin < end, trips, [&] { return carried; });
}

void Code::loop(const Reg& begin, const Reg& end, int64_t step, const std::function<void(const Reg&)>& body) {
  loop(begin, end, step, {}, [&](const Reg& counter, const Regs& none) {
    body(counter);
    return none;
  });
}

Regs Code::loop_while(const Regs& carried, const std::function<Regs(const Regs&)>& body) {
  LLVMBasicBlockRef before = here();
  LLVMBasicBlockRef top = new_block();
  LLVMBuildBr(builder(), top);
  jump_to(top);
  Regs current = new_phis(carried, before);
  LLVMBasicBlockRef trip = new_block();
  LLVMBasicBlockRef after = new_block();
  LLVMBuildCondBr(builder(), current[0].get(), trip, after);
  jump_to(trip);
  const Regs next = body(current);
  add_incoming(current, next, here());
  LLVMBuildBr(builder(), top);
  jump_to(after);
  return current;
}

Regs Code::choose(const Reg& condition, const std::function<Regs()>& then, const std::function<Regs()>& otherwise,
                  bool is_likely) {
  if (condition.known()) return condition.known() == 1 ? then() : otherwise();
  const std::array arms{new_block(), new_block()};
  LLVMBasicBlockRef after = new_block();
  if (is_likely)
    branch_mostly(condition, arms[0], arms[1]);
  else
    LLVMBuildCondBr(builder(), condition.get(), arms[0], arms[1]);
  const auto run_arm = [&](LLVMBasicBlockRef arm, const std::function<Regs()>& body) {
    jump_to(arm);
    Regs values = body();
    LLVMBuildBr(builder(), after);
    return std::pair(std::move(values), here());
  };
  const auto [first, first_end] = run_arm(arms[0], then);
  const auto [second, second_end] = run_arm(arms[1], otherwise);
  jump_to(after);
  Regs merged = new_phis(first, first_end);
  add_incoming(merged, second, second_end);
  return merged;
}

void Code::when(const Reg& condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  const auto without_values = [](const std::function<void()>& arm) {
    return [&arm] {
      if (arm) arm();
      return Regs();
    };
  };
  choose(condition, without_values(then), without_values(otherwise));
}

}  // namespace kw::cpu
