#include <fmt/format.h>

#include "fuzz/differential.h"
#include "fuzz/shrink.h"
#include "support/files.h"

namespace {

using namespace kw;

constexpr const char* kUsage = R"(usage: kernwright_fuzz FIRST_SEED COUNT   compares random kernels with the interpreter
       kernwright_fuzz show SEED          prints one
       kernwright_fuzz shrink SEED        prints the least of it that still fails
       kernwright_fuzz replay SEED FILE   compares such a file, with that seed's tensors and target)";

int compare_all(uint64_t first, uint64_t count) {
  int differences = 0;
  int raised = 0;
  int effective = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    fmt::print(stderr, "seed {}\r", seed);  // left on the terminal by a crash
    fuzz::Outcome outcome;
    try {
      outcome = fuzz::compare_back_ends(fuzz::random_kernel(seed));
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
  // A generator whose kernels mostly did nothing would agree with anything.
  const bool vacuous = count >= 50 && effective < static_cast<int>(count / 2);
  return differences == 0 && !vacuous ? 0 : 1;
}

int replay(fuzz::RandomKernel generated, const std::string& path) {
  generated.kernel = Kernel::parse(read_file(path), path);
  const std::string difference = fuzz::compare_back_ends(generated).difference;
  fmt::print("{}\n", difference.empty() ? "The back ends agree." : difference);
  return difference.empty() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view verb = argc > 1 ? argv[1] : "";
  if (argc != (verb == "replay" ? 4 : 3)) throw std::invalid_argument(kUsage);
  const uint64_t number = std::stoull(argv[2]);
  if (verb == "replay") return replay(fuzz::random_kernel(number), argv[3]);
  if (verb != "show" && verb != "shrink") return compare_all(std::stoull(argv[1]), number);
  const fuzz::RandomKernel generated = fuzz::random_kernel(number);
  fmt::print("{}", (verb == "show" ? generated.kernel : fuzz::shrink(generated)).text());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
