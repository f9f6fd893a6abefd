#include "io/json.h"
#include "support.h"
#include "support/random.h"
#include "target/grid.h"
#include "tiling/targets.h"

namespace kw::test {
namespace {

using testing::Contains;
using testing::IsEmpty;

Target chip_950(int64_t cores) { return {"test", ops::Family::ascend950, cores, 253952}; }

TEST(Grid, TheSearchFindsWhatTryingEveryGridDoes) {
  Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const GridJob job{random.integer(1, 60), random.integer(1, 60)};
    const int64_t cores = random.integer(1, 72);
    int64_t least = INT64_MAX;
    for (int64_t a = 1; a <= cores; ++a) {
      for (int64_t b = 1; a * b <= cores; ++b) {
        least = std::min(least, ceil_div(job.rows, a) * ceil_div(job.columns, b));
      }
    }
    // The same product is the largest share of a by b cores, and the number of loads of a by b.
    const Grid shares = best_core_grid(job, cores);
    ASSERT_EQ(shares.rows * shares.columns, least);
    ASSERT_LE(shares.down * shares.across, cores);
    const Grid loads = best_load_grid(job, cores, cores);
    ASSERT_EQ(loads.down * loads.across, least);
    ASSERT_LE(loads.rows * loads.columns, cores);
  }
}

TEST(Grid, TasksAreCutOnlyWhereThreadsWouldIdle) {
  EXPECT_EQ(task_count_for_threads(1, 8, 1), 1);
  EXPECT_EQ(task_count_for_threads(1, 8, 4), 4);
  EXPECT_EQ(task_count_for_threads(1, 8, 64), 8);
  EXPECT_EQ(task_count_for_threads(3, 8, 2), 2);
  EXPECT_EQ(task_count_for_threads(4, 8, 2), 1);
  EXPECT_EQ(task_count_for_threads(9, 8, 2), 2);
  EXPECT_EQ(task_count_for_threads(101, 8, 2), 1);
}

TEST(Plans, TenByTenBlocksOn56Cores) {
  const auto plan = [](Rule rule) {
    return plan_block_quant(chip_950(56), {1280, 1280}, bf16, f8e4m3, {.block = {128, 128}}, rule);
  };
  EXPECT_EQ(plan(Rule::cann).summary().busiest, 4);
  EXPECT_EQ(plan(Rule::cann).field("rowTileNum"), 9);
  EXPECT_EQ(plan(Rule::cann).field("tilingKey"), 1210);
  EXPECT_EQ(plan(Rule::best).summary().busiest, 2);
  EXPECT_EQ(plan(Rule::best).summary().cores_used, 50);
}

TEST(Plans, AnOutputThatFitsOneBufferGetsOneCoreOrMany) {
  const auto plan = [](Rule rule) { return plan_chunk_cat(find_target("910B1"), {{64, 512}}, f16, f16, 0, 64, rule); };
  EXPECT_EQ(plan(Rule::cann).field("usedCoreNum"), 1);
  EXPECT_EQ(plan(Rule::best).summary().busiest, 704);
}

/// Jobs of up to about 2^bits along each axis, on real chips and odd ones.
std::function<Plan(Rule)> random_job(Random& random, int bits) {
  static const std::vector<Target> targets = plan::known_targets();
  Target target = random.pick(targets);
  if (random.chance(0.4)) target.vector_cores = random.integer(1, 50);
  if (random.chance(0.4)) target.ub_bytes = random.integer(60'000, 300'000);
  const auto size = [&](int most) { return random.integer(1, int64_t{1} << random.integer(1, most)); };
  const bool a2 = target.family == ops::Family::a2;
  const DType x = random.pick(std::array{f16, bf16, a2 ? bf16 : f32});
  if (random.chance(0.5)) {
    Shape shape{size(bits), size(bits + 1)};
    if (random.chance(0.3)) shape.insert(shape.begin(), size(2));
    ops::BlockQuantAttributes attributes;
    if (!a2) attributes.block = {random.pick(std::array{1, 1, 128, 512}), random.pick(std::array{128, 192})};
    return [=](Rule rule) { return plan_block_quant(target, shape, x, i8, attributes, rule); };
  }
  const int dim = random.chance(0.3) ? 1 : 0;
  const int64_t alignment = random.pick(std::array{1, 8, 16});
  std::vector<Shape> shapes(size(3));
  for (Shape& shape : shapes) shape = {dim == 1 ? 3 : size(bits - 2), size(bits - 3) * alignment};
  const DType y = random.chance(0.5) ? x : f32;
  const int64_t chunks = size(6);
  target.ub_bytes = std::max<int64_t>(target.ub_bytes, 100'000);
  return [=](Rule rule) { return plan_chunk_cat(target, shapes, x, y, dim, chunks, rule); };
}

TEST(Plans, EveryPlanIsSoundAndBestIsNeverWorse) {
  Random random(2);
  for (int trial = 0; trial < 10'000; ++trial) {
    const auto job = random_job(random, 16);
    const Plan cann = job(Rule::cann);
    const Plan best = job(Rule::best);
    ASSERT_THAT(cann.problems(), IsEmpty()) << cann.json();
    ASSERT_THAT(best.problems(), IsEmpty()) << best.json();
    ASSERT_LE(best.summary().busiest, cann.summary().busiest) << best.json();
    if (trial % 10 > 0) continue;
    ASSERT_EQ(cann.with_record(best.packed()).json(), best.json());
    ASSERT_EQ(best.with_record(cann.json()).packed(), cann.packed());
  }
}

TEST(Plans, ExecutingAPlanGivesTheOperatorsResult) {
  Random random(3);
  for (int trial = 0; trial < 150; ++trial) {
    const Plan plan = random_job(random, 9)(trial % 2 == 0 ? Rule::cann : Rule::best);
    ASSERT_THAT(plan.execute(trial), IsEmpty()) << plan.json();
  }
  const Plan sliced = plan_block_quant(chip_950(4), {600, 300}, f32, hif8, {.block = {512, 256}});
  EXPECT_EQ(sliced.field("tilingKey"), 4322);
  EXPECT_THAT(sliced.execute(), IsEmpty());
}

std::vector<std::string> problems_with(const Plan& plan, const io::Json& changes) {
  io::Json record = io::Json::parse(plan.json());
  record.update(changes);
  return plan.with_record(record.dump()).execute();
}

TEST(Plans, FaultsInAUsersRecordAreFound) {
  const Plan grid = plan_block_quant(chip_950(4), {5 * 128, 128}, f16, i8, {.block = {128, 128}});
  EXPECT_THAT(problems_with(grid, {{"normalCoreRowTileNum", 1}}),
              ElementsAre("gap: no core takes block rows 4 to 4, block columns 0 to 0"));
  EXPECT_THAT(problems_with(grid, {{"tailCoreRowTileNum", 2}}), Contains(HasSubstr("overrun: core 2")));
  EXPECT_THAT(problems_with(grid, {{"rowUbBlockLoopNum", 3}, {"rowUbFactor", 384}}),
              ElementsAre("overflow: the buffer needs 296128 bytes, but has 253952"));
  EXPECT_THAT(problems_with(grid, {{"dstType", 35}}), ElementsAre("`dstType` is 35, but must be 2"));

  const Plan rows = plan_block_quant(find_target("Ascend910B3"), {1, 256}, f16, i8);
  EXPECT_THAT(problems_with(rows, {{"tailColBlockEndList", {2, 2}}}),
              ElementsAre(HasSubstr("overlap: cores 0 and 1 both take block rows 0 to 0, block columns 1 to 1")));

  const Plan joined = plan_chunk_cat(find_target("Ascend950PR_9589"), {{8, 100'000}}, f16, f32, 0, 8);
  EXPECT_THAT(problems_with(joined, {{"tailBlockColFactor", 16}}), Contains(HasSubstr("gap")));
  EXPECT_THAT(problems_with(joined, {{"ubRowFactor", 2}}), Contains(HasSubstr("overflow: the input buffer")));
  EXPECT_THAT(problems_with(joined, {{"outUbSize", 200'000}}), Contains(HasSubstr("`inUbSize` and `outUbSize`")));
}

TEST(Plans, AnyValueInARecordIsSafeToCheck) {
  Random random(4);
  for (int trial = 0; trial < 3000; ++trial) {
    const Plan plan = random_job(random, 10)(Rule::cann);
    std::string record = plan.packed();
    const int64_t value = random.pick(std::array<int64_t, 7>{0, -1, 3, 4096, int64_t{1} << 59, INT64_MAX, INT64_MIN});
    std::memcpy(record.data() + 8 * random.integer(0, std::min<int64_t>(std::ssize(record) / 8 - 1, 34)), &value, 8);
    const Plan damaged = plan.with_record(record);
    ASSERT_THAT(damaged.svg(), testing::EndsWith("</svg>\n"));
    if (damaged.problems().empty()) {
      ASSERT_GT(damaged.summary().busiest, 0);
    }
  }
}

}  // namespace
}  // namespace kw::test
