// Compares the two planning rules on seeded shapes and every chip, and times them.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "support/random.h"
#include "support/stopwatch.h"
#include "tiling/targets.h"

namespace {

using namespace kw;

constexpr int kShapes = 10'000;

/// Spread evenly over the powers of two.
int64_t size_up_to(Random& random, int bits) { return random.integer(1, int64_t{1} << random.integer(1, bits)); }

std::function<Plan(Rule)> block_quant_job(Random& random, const Target& target) {
  const Shape shape{size_up_to(random, 15), size_up_to(random, 15)};
  ops::BlockQuantAttributes attributes;
  if (target.family != ops::Family::a2)
    attributes.block = {random.pick(std::array{1, 64, 128, 256, 512}), random.pick(std::array{64, 128, 192, 256})};
  return [=](Rule rule) { return plan_block_quant(target, shape, bf16, i8, attributes, rule); };
}

std::function<Plan(Rule)> chunk_cat_job(Random& random, const Target& target) {
  std::vector<Shape> shapes(size_up_to(random, 6));
  for (Shape& shape : shapes) shape = {size_up_to(random, 12), size_up_to(random, 12)};
  const int64_t chunks = size_up_to(random, 7);
  return [=](Rule rule) { return plan_chunk_cat(target, shapes, bf16, f32, 0, chunks, rule); };
}

void survey(const char* op, ops::Family family,
            const std::function<std::function<Plan(Rule)>(Random&, const Target&)>& make_job) {
  std::vector<Target> chips = plan::known_targets();
  std::erase_if(chips, [&](const Target& target) { return target.family != family || target.name == "host"; });
  Random random(0);
  std::vector<double> gains;  // where `best` gives less
  int worse = 0;
  double slowest = 0;
  for (int i = 0; i < kShapes; ++i) {
    const auto job = make_job(random, random.pick(chips));
    double quickest = HUGE_VAL;  // of a few tries, since the machine may be busy
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Stopwatch stopwatch;
      job(Rule::best);
      quickest = std::min(quickest, stopwatch.milliseconds());
    }
    slowest = std::max(slowest, quickest);
    const double gain =
        static_cast<double>(job(Rule::cann).summary().busiest) / static_cast<double>(job(Rule::best).summary().busiest);
    worse += gain < 1 ? 1 : 0;
    if (gain > 1) gains.push_back(gain);
  }
  std::ranges::sort(gains);
  const std::string by =
      gains.empty() ? "| |" : fmt::format("{:.2f} | {:.1f} |", gains[gains.size() / 2], gains.back());
  fmt::print("| {} | {} | {} | {:.1f}% | {} {:.3f} |\n", op, plan::name_of(family), worse,
             100.0 * static_cast<double>(gains.size()) / kShapes, by, slowest);
}

}  // namespace

int main() {
  fmt::print(
      "| operator | family | more work | less work | median ratio then | largest | slowest plan, ms "
      "|\n|---|---|---|---|---|---|---|\n");
  for (const ops::Family family : {ops::Family::ascend950, ops::Family::a2}) {
    survey("block_quant", family, block_quant_job);
    survey("chunk_cat", family, chunk_cat_job);
  }
}
