#include "backend/cpu/generate.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include "backend/cpu/llvm_support.h"
#include "backend/cpu/nests.h"

namespace kw::cpu {
namespace {

/// The emitter has already vectorised and unrolled, so LLVM only has to tidy up.
constexpr const char* kPasses =
    "function(simplifycfg,sroa,early-cse,instcombine<no-verify-fixpoint>,loop-mssa(licm),early-cse,simplifycfg)";

Owned<LLVMTargetMachineRef> target_machine(const InstructionSet& isa, bool optimises) {
  const char* triple =
      isa.architecture == Architecture::x86_64 ? "x86_64-unknown-linux-gnu" : "aarch64-unknown-linux-gnu";
  LLVMTargetRef target = nullptr;
  expect_success_of([&](char** message) { return LLVMGetTargetFromTriple(triple, &target, message); });
  return {LLVMCreateTargetMachine(
              target, triple, std::string(isa.llvm_cpu).c_str(), std::string(isa.llvm_features).c_str(),
              optimises ? LLVMCodeGenLevelDefault : LLVMCodeGenLevelNone, LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

std::string compile_module(const Code& code, const TargetInfo& target, bool optimises, Format format) {
  initialise_llvm();
  const Owned<LLVMTargetMachineRef> machine = target_machine(executed_instructions(target), optimises);
  LLVMSetTarget(code.module(), Owned<char*>(LLVMGetTargetMachineTriple(machine.get()), LLVMDisposeMessage).get());
  LLVMSetModuleDataLayout(
      code.module(), Owned<LLVMTargetDataRef>(LLVMCreateTargetDataLayout(machine.get()), LLVMDisposeTargetData).get());
  expect_success_of([&](char** message) { return LLVMVerifyModule(code.module(), LLVMReturnStatusAction, message); });

  const Owned<LLVMPassBuilderOptionsRef> options(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (optimises) expect_success(LLVMRunPasses(code.module(), kPasses, machine.get(), options.get()));
  if (format == Format::llvm) return Owned<char*>(LLVMPrintModuleToString(code.module()), LLVMDisposeMessage).get();

  LLVMMemoryBufferRef buffer = nullptr;
  expect_success_of([&](char** message) {
    return LLVMTargetMachineEmitToMemoryBuffer(
        machine.get(), code.module(), format == Format::object ? LLVMObjectFile : LLVMAssemblyFile, message, &buffer);
  });
  const Owned<LLVMMemoryBufferRef> owner(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

}  // namespace

std::string generate(const ir::Kernel& lowered, const CompileOptions& options, Format format,
                     const std::string& symbol) {
  Code code(lowered.name, executed_instructions(options.target));
  emit_kernel(code, lowered, options);
  if (!symbol.empty()) {
    const auto rename = [](LLVMValueRef value, const std::string& name) {
      LLVMSetValueName2(value, name.data(), name.size());
    };
    rename(LLVMGetNamedFunction(code.module(), abi::kEntrySymbol), symbol + "_entry");
    rename(LLVMGetNamedGlobal(code.module(), abi::kScratchSymbol), symbol + "_scratch");
  }
  return compile_module(code, options.target, options.optimises, format);
}

std::string generate_peak_probe(const TargetInfo& target, MultiplyAdd instruction, bool on_amx) {
  const auto emit = on_amx ? emit_amx_peak_loop : emit_peak_loop;
  Code code("peak", executed_instructions(target));
  code.function(abi::kEntrySymbol, {code.pointer_type(), code.pointer_type()},
                [&](const Regs& arguments) { emit(code, target, instruction, arguments[0]); });
  code.global({code.index(0), code.index(0)}, abi::kScratchSymbol);
  return compile_module(code, target, true, Format::object);
}

std::string llvm_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  return fmt::format("{}.{}.{}", major, minor, patch);
}

}  // namespace kw::cpu
