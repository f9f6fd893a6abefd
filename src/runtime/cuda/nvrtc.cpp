#include "runtime/cuda/nvrtc.h"

#include <dlfcn.h>

#include <climits>
#include <memory>
#include <vector>

#include "runtime/cuda/api.h"
#include "runtime/cuda/module.h"
#include "support/fail.h"

namespace kw::cuda {
namespace {

struct Nvrtc {
  Handle library;
  KW_NVRTC(KW_CUDA_MEMBER)
};

std::pair<int, int> version_of(const Nvrtc& api) {
  std::pair<int, int> version;
  api.nvrtcVersion(&version.first, &version.second);
  return version;
}

/// The major release of CUDA whose code the driver takes. Without a driver, that is any.
int release_of_driver() {
  int version = INT_MAX;
  if (Handle library = dlopen("libcuda.so.1", RTLD_NOW))
    reinterpret_cast<int (*)(int*)>(find_symbol(library, "cuDriverGetVersion"))(&version);
  return version / 1000;
}

Handle open_nvrtc() {
  const int release = release_of_driver();
  Handle too_new = nullptr;
  // One that is loaded already, as PyTorch's is, comes first.
  for (const int mode : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW}) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"}) {
      Handle library = dlopen(name, mode);
      if (library != nullptr && version_of({library}).first <= release) return library;
      if (too_new == nullptr) too_new = library;
    }
  }
  if (too_new != nullptr) return too_new;  // it can still write PTX
  fail(
      "NVRTC, which compiles for the GPU, was not found; install the toolkit of CUDA 12 or 13, or name the folder of "
      "libnvrtc in LD_LIBRARY_PATH");
}

const Nvrtc& nvrtc() {
  static const Nvrtc loaded{open_nvrtc()};
  return loaded;
}

std::string text_of(Handle program, int (*measure)(Handle, size_t*), int (*fetch)(Handle, char*)) {
  size_t size = 0;
  std::string text(measure(program, &size) == 0 ? size : 0, '\0');
  if (text.empty() || fetch(program, text.data()) != 0) internal_error("NVRTC gave no result");
  return text;
}

Compiled compile_once(const std::string& source, const std::string& architecture) {
  const Nvrtc& api = nvrtc();
  Handle program = nullptr;
  if (api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) != 0) throw std::bad_alloc();
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, api.nvrtcDestroyProgram);
  const std::string target =
      fmt::format("--gpu-architecture={}{}", architecture, source.find(kWarpgroups) == source.npos ? "" : "a");
  std::vector options{target.c_str(), "--std=c++17", "--disable-warnings", "--ptxas-options=--verbose"};
  // What comes from its cache has no report.
  if (version_of(api) >= std::pair(12, 9)) options.push_back("--no-cache");
  const int status = api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  const auto without_terminators = [](std::string text) {
    std::erase(text, '\0');  // each part of the log has one
    return text;
  };
  std::string log = without_terminators(text_of(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  if (status == kInvalidNvrtcOption) fail("NVRTC {} cannot compile for {}: {}", nvrtc_version(), architecture, log);
  if (status != 0) internal_error(fmt::format("NVRTC refused the generated code: {}", log));
  return {text_of(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
          without_terminators(text_of(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)), std::move(log)};
}

// The report has " N bytes spill stores" and " N bytes spill loads" for each kernel.
bool spills(std::string_view report) {
  constexpr std::string_view kWords = " bytes spill";
  if (report.find(kWords) == report.npos) fail("NVRTC {} gave no report on registers and spills", nvrtc_version());
  for (size_t at = report.find(kWords); at != report.npos; at = report.find(kWords, at + 1))
    if (!report.substr(0, at).ends_with(" 0")) return true;
  return false;
}

}  // namespace

Compiled compile_source(const std::string& source, const std::string& architecture) {
  Compiled compiled = compile_once(source, architecture);
  // Short of registers, it may instead wait for each wgmma by itself.
  const bool is_cramped = spills(compiled.report) || compiled.report.find("are serialized") != std::string::npos;
  const int blocks = source.starts_with(kLeastBlocks) ? std::stoi(source.substr(kLeastBlocks.size())) : 1;
  if (blocks == 1 || !is_cramped) return compiled;
  return compile_source(fmt::format("{}{}{}", kLeastBlocks, blocks * 3 / 4, source.substr(source.find('\n'))),
                        architecture);
}

std::string nvrtc_version() {
  const auto [major, minor] = version_of(nvrtc());
  return fmt::format("{}.{}", major, minor);
}

void require_nvrtc_for_driver() {
  if (const int release = release_of_driver(); version_of(nvrtc()).first > release)
    fail("NVRTC {} makes code that the driver of CUDA {} cannot load; install NVRTC {}, or a newer driver",
         nvrtc_version(), release, release);
}

}  // namespace kw::cuda
