#include <llvm-c/LLJIT.h>
#include <llvm-c/Object.h>
#include <unistd.h>

#include <fstream>

#include "backend/cpu/generate.h"
#include "backend/cpu/llvm_support.h"
#include "runtime/fork_safety.h"

namespace kw::cpu {
namespace {

struct LoadedObject : Executable {
  Owned<LLVMOrcLLJITRef> jit{
      nullptr, [](LLVMOrcLLJITRef jit) {
        const ForkGuard guard;  // any thread may drop the last use, and unloading takes locks of LLVM's
        LLVMConsumeError(LLVMOrcDisposeLLJIT(jit));
      }};

  template <typename Pointer>
  Pointer find(const char* symbol) const {
    LLVMOrcExecutorAddress address = 0;
    expect_success(LLVMOrcLLJITLookup(jit.get(), &address, symbol));
    return reinterpret_cast<Pointer>(address);  // NOLINT(performance-no-int-to-ptr): ORC gives addresses as integers
  }
};

/// perf reads the names of generated code from this file. The functions lie as they do in the object's one text
/// section.
void tell_perf(const std::string& object, const std::string& name, abi::Entry entry) {
  const Owned<LLVMMemoryBufferRef> buffer(LLVMCreateMemoryBufferWithMemoryRange(object.data(), object.size(), "", 0),
                                          LLVMDisposeMemoryBuffer);
  Owned<LLVMBinaryRef> binary(nullptr, LLVMDisposeBinary);
  expect_success_of([&](char** message) {
    binary.reset(LLVMCreateBinary(buffer.get(), nullptr, message));
    return binary == nullptr;
  });
  std::map<uint64_t, uint64_t> sizes;
  uint64_t start = 0;
  const Owned<LLVMSymbolIteratorRef> symbol(LLVMObjectFileCopySymbolIterator(binary.get()), LLVMDisposeSymbolIterator);
  for (; LLVMObjectFileIsSymbolIteratorAtEnd(binary.get(), symbol.get()) == 0; LLVMMoveToNextSymbol(symbol.get())) {
    const std::string_view function = LLVMGetSymbolName(symbol.get());
    if (function == abi::kEntrySymbol) start = LLVMGetSymbolAddress(symbol.get());
    if (function == abi::kEntrySymbol || function.starts_with("kw_task"))
      sizes[LLVMGetSymbolAddress(symbol.get())] = LLVMGetSymbolSize(symbol.get());
  }
  std::string lines;
  int loop = 0;
  for (const auto& [offset, size] : sizes)
    lines += fmt::format("{:x} {:x} kernwright:{}{}\n", reinterpret_cast<uintptr_t>(entry) - start + offset, size, name,
                         offset == start ? "" : fmt::format(":loop{}", ++loop));
  std::ofstream(fmt::format("/tmp/perf-{}.map", getpid()), std::ios::app) << lines;
}

}  // namespace

std::shared_ptr<const Executable> load_object(const std::string& object, const std::string& perf_name) {
  initialise_llvm();
  auto loaded = std::make_shared<LoadedObject>();
  LLVMOrcLLJITRef jit = nullptr;
  expect_success(LLVMOrcCreateLLJIT(&jit, nullptr));
  loaded->jit.reset(jit);
  expect_success(
      LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit),
                                LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), "kernel")));
  loaded->entry = loaded->find<abi::Entry>(abi::kEntrySymbol);
  loaded->scratch = *loaded->find<const abi::ScratchSizes*>(abi::kScratchSymbol);
  if (!perf_name.empty()) tell_perf(object, perf_name, loaded->entry);
  return loaded;
}

}  // namespace kw::cpu
