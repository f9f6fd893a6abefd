#include "chip/verify.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "compiler/environment.h"
#include "judge.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/ranges.h"
#include "target/ascend.h"

namespace kw::chip {
namespace {

namespace fs = std::filesystem;

constexpr int kCannotStart = 127;
/// Of judge.py. Python itself ends with 1 or 2 for other reasons.
constexpr int kRefused = 3, kCompilerIsAbsent = 4;

class TemporaryFolder {
 public:
  TemporaryFolder() : path_((fs::temp_directory_path(ignored_) / "kernwright-XXXXXX").string()) {
    if (mkdtemp(path_.data()) == nullptr) fail("cannot make the folder {}: {}", path_, std::strerror(errno));
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { fs::remove_all(path_, ignored_); }

  std::string write(const char* name, std::string_view contents) const {
    const fs::path file = fs::path(path_) / name;
    write_file(file, contents);
    return file.string();
  }

 private:
  std::error_code ignored_;
  std::string path_;
};

/// Gives its exit status, or -1 for a signal. All its output goes to standard error, which leaves ours for the module.
int run(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) fail("cannot start {}: {}", command[0], std::strerror(errno));
  if (child == 0) {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(kCannotStart);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0)
    if (errno != EINTR) fail("cannot wait for {}: {}", command[0], std::strerror(errno));
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

std::string find_python(bool for_ascend) {
  if (std::string chosen = compiler_python(); !chosen.empty()) return chosen;
  std::error_code ignored;
  const fs::path build = fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  const fs::path set_up = build / "ascend-compiler/bin/python";
  return for_ascend && is_there(set_up) ? set_up.string() : "python3";
}

}  // namespace

bool verify(const std::string& module, const TargetInfo& target) {
  const bool for_ascend = target.architecture != Architecture::nvidia;
  if (const std::vector<TargetInfo> chips = ascend_chips();
      for_ascend && find_by(chips, &TargetInfo::name, target.name) == nullptr)
    fail("Huawei's compiler does not know `{}`; --verify needs a chip that `kernwright targets` lists", target.name);
  const TemporaryFolder folder;
  const std::string python = find_python(for_ascend);
  const int status =
      run({python, folder.write("judge.py", kJudge), folder.write("kernels.py", module), "--target", target.name});
  if (status == 0 || status == kRefused) return status == 0;
  if (status != kCompilerIsAbsent && status != kCannotStart) fail("{} failed while it compiled the module", python);
  fail("--verify needs {}, but {} {}; {}set KERNWRIGHT_COMPILER_PYTHON to a Python that has it",
       for_ascend ? "Huawei's compiler" : "Triton", python, status == kCannotStart ? "cannot be run" : "lacks it",
       for_ascend ? "run scripts/ascend-compiler, or " : "");
}

}  // namespace kw::chip
