#include "chip/verify.h"

#include "compiler/environment.h"
#include "io/process.h"
#include "judge.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/ranges.h"
#include "target/ascend.h"

namespace kw::chip {
namespace {

namespace fs = std::filesystem;

/// Of judge.py. Python itself ends with 1 or 2 for other reasons.
constexpr int kRefused = 3, kCompilerIsAbsent = 4;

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
  const io::TemporaryFolder folder;
  const std::string python = find_python(for_ascend);
  const int status = io::run_process(
      {python, folder.write("judge.py", kJudge), folder.write("kernels.py", module), "--target", target.name});
  if (status == 0 || status == kRefused) return status == 0;
  if (status != kCompilerIsAbsent && status != io::kCannotStart) fail("{} failed while it compiled the module", python);
  fail("--verify needs {}, but {} {}; {}set KERNWRIGHT_COMPILER_PYTHON to a Python that has it",
       for_ascend ? "Huawei's compiler" : "Triton", python, status == io::kCannotStart ? "cannot be run" : "lacks it",
       for_ascend ? "run scripts/ascend-compiler, or " : "");
}

}  // namespace kw::chip
