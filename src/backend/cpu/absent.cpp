// Takes the place of this folder's other files in a build without LLVM.
#include "backend/cpu/generate.h"

namespace kw::cpu {
namespace {

[[noreturn]] void refuse() {
  fail("this build has no CPU back end; choose the backend cuda or interp, or build with KERNWRIGHT_CPU=ON");
}

}  // namespace

std::string generate(const ir::Kernel&, const passes::Schedule&, const CpuTarget&, Format, const std::string&) {
  refuse();
}
std::string generate_peak_probe(const CpuTarget&, MultiplyAdd, bool) { refuse(); }
std::shared_ptr<const Executable> load_object(const std::string&, const std::string&) { refuse(); }
std::string llvm_version() { refuse(); }

}  // namespace kw::cpu
