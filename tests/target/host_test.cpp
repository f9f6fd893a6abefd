// What is made of the machine: its CPU, and a container's share of it.
#include <climits>
#include <map>

#include "runtime/cpu/cpu_quota.h"
#include "support.h"
#include "support/files.h"
#include "target/host_cpu.h"

#if defined(__x86_64__)
extern "C" int kernwright_check_cpu(const char* isa, uint64_t required, char* error, size_t error_bytes);
#endif

namespace kw::test {
namespace {

TEST(HostCpu, GetsTheBestInstructionSetThatItHasAllOf) {
  const CpuFeatures haswell = cpu_features("avx,avx2,fma,f16c,bmi,bmi2,lzcnt,movbe,popcnt");
  const CpuFeatures skylake = haswell | cpu_features("avx512f,avx512bw,avx512cd,avx512dq,avx512vl");
  const CpuFeatures bf16_too = skylake | cpu_features("avx512vnni,avx512bf16");
  const auto x86 = [](CpuFeatures features, bool is_amd = false) {
    return target_for({Architecture::x86_64, features, is_amd}).isa.name;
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
  const auto arm = [](std::string_view names) {
    return target_for({Architecture::aarch64, cpu_features(names)}).isa.name;
  };
  EXPECT_EQ(arm("neon"), "neon");
  EXPECT_EQ(arm("neon,dotprod,i8mm"), "neon_dot");
  EXPECT_EQ(arm("neon,dotprod,bf16"), "neon_bf16");
  EXPECT_EQ(arm("neon,dotprod,bf16,i8mm"), "neon_mmla");
  EXPECT_EQ(target_for({Architecture::x86_64, haswell}, "amx").machine.name, "avx2");
}

#if defined(__x86_64__)
TEST(HostCpu, IsWhatAShippedKernelFinds) {
  std::array<char, 200> error{};
  for (const std::string_view name : kCpuFeatureNames) {
    if (name.starts_with("amx")) continue;  // which also needs the system's permission
    const bool is_found = kernwright_check_cpu("", cpu_features(name), error.data(), error.size()) == 0;
    EXPECT_EQ(is_found, (host_cpu().features & cpu_features(name)) != 0) << name;
  }
}
#endif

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
