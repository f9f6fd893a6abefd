// What is made of the machine: its CPU, and a container's share of it.
#include <climits>
#include <fstream>
#include <iterator>
#include <map>
#include <set>

#include "runtime/cpu/cpu_quota.h"
#include "support.h"
#include "support/files.h"
#include "target/cpu.h"

namespace kw::test {
namespace {

TEST(HostCpu, GetsTheBestInstructionSetThatItHasAllOf) {
  const CpuFeatures haswell = cpu_features("avx,avx2,fma,f16c,bmi,bmi2,lzcnt,movbe,popcnt");
  const CpuFeatures skylake = haswell | cpu_features("avx512f,avx512bw,avx512cd,avx512dq,avx512vl");
  const CpuFeatures bf16_too = skylake | cpu_features("avx512vnni,avx512bf16");
  const auto x86 = [](CpuFeatures features, bool is_amd = false) {
    return target_on({Architecture::x86_64, features, is_amd}).name;
  };
  EXPECT_EQ(x86(cpu_features("avx,popcnt")), "generic");
  EXPECT_EQ(x86(haswell & ~cpu_features("f16c")), "generic");
  EXPECT_EQ(x86(haswell), "avx2");
  EXPECT_EQ(x86(haswell | cpu_features("avxvnni")), "avx_vnni");
  EXPECT_EQ(x86(haswell | cpu_features("avx512f,avx512cd")), "avx2");
  EXPECT_EQ(x86(skylake), "avx512");
  EXPECT_EQ(x86(bf16_too), "avx512_vnni");
  EXPECT_EQ(x86(bf16_too, true), "avx512_bf16");
  EXPECT_EQ(x86(bf16_too | cpu_features("amx-tile,amx-int8,amx-bf16")), "amx");
  EXPECT_EQ(x86(bf16_too | cpu_features("amx-tile,amx-int8,amx-bf16,amx-fp16")), "amx_fp16");
  const auto arm = [](std::string_view names) { return target_on({Architecture::aarch64, cpu_features(names)}).name; };
  EXPECT_EQ(arm("neon"), "neon");
  EXPECT_EQ(arm("neon,dotprod,i8mm"), "neon_dot");
  EXPECT_EQ(arm("neon,dotprod,bf16"), "neon_bf16");
  EXPECT_EQ(arm("neon,dotprod,bf16,i8mm"), "neon_mmla");
  EXPECT_EQ(target_on({Architecture::x86_64, haswell}, "amx").emulated_on, "avx2");
}

TEST(HostCpu, HasTheFeaturesThatLinuxLists) {
  const std::map<std::string_view, std::string> spellings{
      {"bmi", "bmi1"},          {"lzcnt", "abm"},         {"avxvnni", "avx_vnni"},  {"avx512vnni", "avx512_vnni"},
      {"amx-tile", "amx_tile"}, {"amx-int8", "amx_int8"}, {"amx-bf16", "amx_bf16"}, {"avx512bf16", "avx512_bf16"},
      {"neon", "asimd"},        {"dotprod", "asimddp"}};
  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> words(std::istream_iterator<std::string>(file), {});
  for (const CpuFeature& feature : kCpuFeatures) {
    if (feature.name == "amx-fp16") continue;  // which Linux does not list
    EXPECT_EQ((detect_cpu_features() & cpu_features(feature.name)) != 0,
              words.contains(spellings.contains(feature.name) ? spellings.at(feature.name) : std::string(feature.name)))
        << feature.name;
  }
}

int quota_among(const std::map<std::string, std::string>& files) {
  const TemporaryFolder folder;
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = folder / name;
    std::filesystem::create_directories(path.parent_path());
    write_file(path, text);
  }
  return cpu_quota(folder / ".");
}

TEST(CpuQuota, IsTheLeastOnTheWayUpInVersion2) {
  const auto quota = [](const char* pod, const char* container) {
    return quota_among({{"proc/self/cgroup", "0::/pod/container\n"},
                        {"proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"},
                        {"sys/fs/cgroup/pod/cpu.max", pod},
                        {"sys/fs/cgroup/pod/other/cpu.max", "1000 100000\n"},
                        {"sys/fs/cgroup/pod/container/cpu.max", container}});
  };
  EXPECT_EQ(quota("max 100000\n", "max 100000\n"), INT_MAX);
  EXPECT_EQ(quota("max 100000\n", "250000 100000\n"), 3);
  EXPECT_EQ(quota("100000 50000\n", "800000 100000\n"), 2);
  EXPECT_EQ(quota("", "1000 100000\n"), 1);
  EXPECT_EQ(quota_among({}), INT_MAX);
}

TEST(CpuQuota, IsFoundWhereVersion1MountsAContainersOwnGroup) {
  const auto quota = [](const char* microseconds) {
    return quota_among(
        {{"proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/ab/job\n0::/\n"},
         {"proc/self/mountinfo",
          "41 30 0:35 /docker/ab /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
          "42 30 0:36 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"},
         {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", microseconds},
         {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"}});
  };
  EXPECT_EQ(quota("400000\n"), 4);
  EXPECT_EQ(quota("-1\n"), INT_MAX);
}

}  // namespace
}  // namespace kw::test
