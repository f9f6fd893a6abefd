#include <llvm-c/LLJIT.h>

#include "backend/cpu/generate.h"
#include "backend/cpu/llvm_support.h"

namespace kw::cpu {
namespace {

struct LoadedObject : Executable {
  Owned<LLVMOrcLLJITRef> jit{nullptr, [](LLVMOrcLLJITRef jit) { LLVMConsumeError(LLVMOrcDisposeLLJIT(jit)); }};

  template <typename Pointer>
  Pointer find(const char* symbol) const {
    LLVMOrcExecutorAddress address = 0;
    expect_success(LLVMOrcLLJITLookup(jit.get(), &address, symbol));
    return reinterpret_cast<Pointer>(address);  // NOLINT(performance-no-int-to-ptr): ORC gives addresses as integers
  }
};

}  // namespace

std::shared_ptr<const Executable> load_object(const std::string& object) {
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
  return loaded;
}

}  // namespace kw::cpu
