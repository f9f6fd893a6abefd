// Compiles CUDA C++ with the host's compiler, into an image for the stand-in driver.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>
#include <vector>

#include "runtime/cuda/api.h"

using kw::cuda::Handle;

namespace {

struct Program {
  std::string source;
  std::string log{"\0", 1};
  std::string image{};
};

Program& program_of(Handle handle) { return *static_cast<Program*>(handle); }

bool compile(const std::string& source, const std::string& library) {
  // Unoptimised, since most kernels take longer to compile than to run. A GPU faults on what is not aligned.
  std::vector<std::string> words{KERNWRIGHT_HOST_COMPILER,
                                 "-std=c++17",
                                 "-w",
                                 "-Wno-psabi",
                                 "-pipe",
                                 "-shared",
                                 "-fPIC",
                                 "-ffp-contract=off",
                                 "-fvisibility-inlines-hidden",
                                 "-fsanitize=alignment,bounds",
                                 "-fsanitize-undefined-trap-on-error",
                                 "-iquote",
                                 KERNWRIGHT_STAND_IN_HEADERS,
                                 "-include",
                                 "builtins.cuh",
                                 source,
                                 KERNWRIGHT_STAND_IN_DRIVER,
                                 "-o",
                                 library};
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  pid_t child = 0;
  int status = 0;
  return posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

int measure(const std::string& text, size_t* size) {
  *size = text.size();
  return 0;
}

int fetch(const std::string& text, char* to) {
  text.copy(to, text.size());
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
extern "C" {

#define KW_DECLARE(name, ...) int name(__VA_ARGS__);
KW_NVRTC(KW_DECLARE)

/// No real one has this version, so a cache never mixes the two.
int nvrtcVersion(int* major, int* minor) {
  *major = KERNWRIGHT_RELEASE;
  *minor = 999;
  return 0;
}

int nvrtcCreateProgram(Handle* program, const char* source, const char*, int, const char* const*, const char* const*) {
  *program = new Program{source};
  return 0;
}

int nvrtcDestroyProgram(Handle* program) {
  delete &program_of(*program);
  return 0;
}

/// Like NVRTC from 12.9, it gives no report on a source that it has seen, unless its cache is off.
int nvrtcCompileProgram(Handle handle, int count, const char* const* options) {
  constexpr int kDidNotCompile = 6;
  std::string folder = std::filesystem::temp_directory_path() / "kernwright-stand-in-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return kDidNotCompile;
  Program& program = program_of(handle);
  std::ofstream(folder + "/kernel.cpp")
      << program.source << "extern \"C\" void kw_enter(void** parameters) { enter(kw_kernel, parameters); }\n"
      << "extern \"C\" const unsigned long kw_argument_bytes = argument_bytes(kw_kernel);\n";
  if (!compile(folder + "/kernel.cpp", folder + "/kernel.so")) {
    program.log.insert(0, "it is left in " + folder);
    return kDidNotCompile;
  }
  std::ostringstream library;
  library << std::ifstream(folder + "/kernel.so", std::ios::binary).rdbuf();
  const size_t bytes = library.view().size();
  program.image.assign(reinterpret_cast<const char*>(&bytes), sizeof bytes).append(library.view());
  std::filesystem::remove_all(folder);
  static std::mutex mutex;
  static std::set<size_t> seen;
  const std::lock_guard lock(mutex);
  if (std::count(options, options + count, std::string_view("--no-cache")) > 0 ||
      seen.insert(std::hash<std::string>()(program.source)).second)
    program.log.insert(0, "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n");
  return 0;
}

int nvrtcGetProgramLogSize(Handle program, size_t* size) { return measure(program_of(program).log, size); }
int nvrtcGetProgramLog(Handle program, char* text) { return fetch(program_of(program).log, text); }
int nvrtcGetPTXSize(Handle, size_t* size) { return measure({"\0", 1}, size); }
int nvrtcGetPTX(Handle, char* text) { return fetch({"\0", 1}, text); }
int nvrtcGetCUBINSize(Handle program, size_t* size) { return measure(program_of(program).image, size); }
int nvrtcGetCUBIN(Handle program, char* image) { return fetch(program_of(program).image, image); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
