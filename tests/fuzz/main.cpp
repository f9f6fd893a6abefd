// kernwright_fuzz FIRST_SEED COUNT. With a count of 1 it prints the kernel.
#include <fmt/format.h>

#include "fuzz/differential.h"
#include "fuzz/random_kernel.h"

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: kernwright_fuzz FIRST_SEED COUNT");
  const uint64_t first = std::stoull(argv[1]);
  const uint64_t count = std::stoull(argv[2]);
  int differences = 0;
  int raised = 0;
  int effective = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    fmt::print(stderr, "seed {}\r", seed);  // left on the terminal by a crash
    kw::fuzz::Outcome outcome;
    try {
      if (count == 1) fmt::print("{}", kw::fuzz::random_kernel(seed).kernel.text());
      outcome = kw::fuzz::compare_back_ends(seed);
    } catch (const std::exception& error) {
      outcome.difference = error.what();
    }
    if (!outcome.difference.empty()) fmt::print(stderr, "seed {}: {}\n", seed, outcome.difference);
    differences += outcome.difference.empty() ? 0 : 1;
    raised += outcome.raised ? 1 : 0;
    effective += outcome.changed > 0 ? 1 : 0;
  }
  fmt::print("{} kernels: {} changed their results, {} ended in an error, {} differed\n", count, effective, raised,
             differences);
  // A generator whose kernels mostly did nothing would agree with anything.
  const bool vacuous = count >= 50 && effective < static_cast<int>(count / 2);
  return differences == 0 && !vacuous ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
