#include <fmt/format.h>

#include "fuzz/differential.h"
#include "fuzz/shrink.h"
#include "fuzz/through_triton.h"
#include "support/files.h"

namespace {

using namespace kw;

constexpr const char* kUsage = R"(usage: kernwright_fuzz FIRST_SEED COUNT   compares random kernels with the interpreter
       kernwright_fuzz show SEED          prints one
       kernwright_fuzz shrink SEED        prints the least of it that still fails
       kernwright_fuzz replay SEED FILE   compares such a file, with that seed's tensors and target
With --triton PYTHON first, each goes through the Triton back end, and that Python runs the module.)";

/// Empty for the back end that runs here.
fuzz::Runner runner;

fuzz::RandomKernel generate(uint64_t seed) {
  fuzz::RandomKernel generated = fuzz::random_kernel(seed);
  generated.is_for_triton = static_cast<bool>(runner);
  // A module copies the items of a list into one buffer.
  for (fuzz::TensorSpec& tensor : generated.tensors)
    for (int64_t& size : tensor.shape)
      if (runner && tensor.kind == fuzz::TensorSpec::Kind::item) size = std::min<int64_t>(size, 48);
  return generated;
}

int compare_all(uint64_t first, uint64_t count) {
  int differences = 0;
  int raised = 0;
  int effective = 0;
  std::map<std::string, int> refused;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    fmt::print(stderr, "seed {}\r", seed);  // left on the terminal by a crash
    fuzz::Outcome outcome;
    try {
      outcome = fuzz::compare_back_ends(generate(seed), runner);
    } catch (const fuzz::Unsupported& reason) {
      ++refused[reason.what()];
    } catch (const std::exception& error) {
      outcome.difference = error.what();
    }
    if (!outcome.difference.empty()) fmt::print(stderr, "seed {}: {}\n", seed, outcome.difference);
    differences += outcome.difference.empty() ? 0 : 1;
    raised += outcome.raised ? 1 : 0;
    effective += outcome.changed ? 1 : 0;
  }
  fmt::print("{} kernels: {} changed their results, {} ended in an error, {} differed\n", count, effective, raised,
             differences);
  for (const auto& [reason, times] : refused) fmt::print("{} were not compared: {}\n", times, reason);
  // A generator whose kernels mostly did nothing would agree with anything.
  const bool vacuous = count >= 50 && effective < static_cast<int>(count / 2);
  return differences == 0 && !vacuous ? 0 : 1;
}

int replay(fuzz::RandomKernel generated, const std::string& path) {
  generated.kernel = Kernel::parse(read_file(path), path);
  const std::string difference = fuzz::compare_back_ends(generated, runner).difference;
  fmt::print("{}\n", difference.empty() ? "The back ends agree." : difference);
  return difference.empty() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 && std::string_view(argv[1]) == "--triton") {
    runner = fuzz::through_triton(argv[2]);
    argc -= 2;
    argv += 2;
  }
  const std::string_view verb = argc > 1 ? argv[1] : "";
  if (argc != (verb == "replay" ? 4 : 3)) throw std::invalid_argument(kUsage);
  const uint64_t number = std::stoull(argv[2]);
  if (verb == "replay") return replay(generate(number), argv[3]);
  if (verb != "show" && verb != "shrink") return compare_all(std::stoull(argv[1]), number);
  const fuzz::RandomKernel generated = generate(number);
  fmt::print("{}", (verb == "show" ? generated.kernel : fuzz::shrink(generated, runner)).text());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
