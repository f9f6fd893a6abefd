#include "compiler/profile.h"

#include <atomic>
#include <nlohmann/json.hpp>
#include <thread>

#include "autotune/sandbox.h"
#include "ir/ir.h"
#include "runtime/cpu/threads.h"
#include "support/statistics.h"
#include "support/stopwatch.h"

namespace kw {
namespace {

constexpr double kTimingMilliseconds = 200, kSamplingMilliseconds = 800;
constexpr std::chrono::microseconds kSamplingPeriod{200};

class Observer : public Watcher {
 public:
  explicit Observer(int threads) : lanes(threads) {}

  const abi::CheckSite* volatile* marker(int thread) override { return &lanes[thread].marker; }
  void loop_starts(int64_t tasks, int threads) override {
    if (keeps_events) loops.push_back({tasks, threads});
  }
  void chunk_starts(int thread) override { lanes[thread].start_us = keeps_events ? 1000 * clock.milliseconds() : 0; }
  void chunk_ends(int thread, int64_t first_task, int64_t tasks) override {
    Lane& lane = lanes[thread];
    lane.site() = nullptr;
    if (keeps_events)
      lane.chunks.push_back({thread, loops.size() - 1, first_task, tasks, lane.start_us, 1000 * clock.milliseconds()});
  }

  struct alignas(kCacheLine) Lane {
    /// Generated code writes the marker whole, while the sampler reads it.
    std::atomic_ref<const abi::CheckSite*> site() { return std::atomic_ref(marker); }

    const abi::CheckSite* marker = nullptr;
    double start_us = 0;
    std::vector<Profile::Chunk> chunks;
  };
  std::vector<Lane> lanes;
  std::vector<Profile::Loop> loops;
  bool keeps_events = false;
  Stopwatch clock;
};

/// Another thread looks at the markers now and then. Gives the milliseconds that the threads spent at each.
std::map<const abi::CheckSite*, double> sample(Observer& observer, const std::function<void()>& launches) {
  std::map<const abi::CheckSite*, double> times;
  const Stopwatch watch;
  int64_t looks = 0;
  std::jthread sampler([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++looks) {
      std::this_thread::sleep_for(kSamplingPeriod);
      for (Observer::Lane& lane : observer.lanes)
        if (const abi::CheckSite* site = lane.site()) ++times[site];
    }
  });
  launches();
  sampler = {};
  for (auto& [site, time] : times) time *= watch.milliseconds() / static_cast<double>(looks);
  return times;
}

}  // namespace

Profile::Profile(const Variant& variant, std::span<const Argument> arguments, int threads) {
  if (!variant.device->can_profile())
    fail("the back end {} cannot be profiled or explained", variant.device->backend.name());
  BenchmarkSandbox sandbox(*variant.device, KernelAccess::ir(variant.kernel), arguments, threads);
  Variant marking = variant;
  marking.options.marks_lines = true;
  const std::shared_ptr<const LoadedKernel> plain = variant.load_uncached(), marked = marking.load_uncached();
  shared_scratch = plain->shared_scratch;
  thread_scratch = plain->core_scratch;
  std::vector<double> times;
  for (const Stopwatch watch; times.size() < 3 || watch.milliseconds() < kTimingMilliseconds;)
    times.push_back(sandbox.time(*plain));
  launch_us = Sample(times).median();

  Observer observer(threads);
  double launching = 0;
  const auto launches = [&] {
    for (const Stopwatch watch; watch.milliseconds() < kSamplingMilliseconds;) {
      launching += sandbox.time(*marked, 1, &observer) / 1000;
      observer.lanes[0].site() = nullptr;
    }
  };
  const std::map<const abi::CheckSite*, double> at_sites = sample(observer, launches);
  double busy = 0;
  for (const auto& [site, time] : at_sites) busy += time;
  for (const auto& [site, time] : at_sites)
    lines[{site->file, site->line}] += time / std::max(busy, launching * threads);

  observer.keeps_events = true;
  sandbox.time(*marked, 1, &observer);
  loops = observer.loops;
  for (const Observer::Lane& lane : observer.lanes) chunks.insert(chunks.end(), lane.chunks.begin(), lane.chunks.end());
  std::ranges::sort(chunks, {}, &Chunk::start_us);
}

std::string Profile::trace_events(const std::string& name, double start_us) const {
  using Json = nlohmann::json;
  const auto event = [](const std::string& title, int thread, double start, double length) {
    return Json{{"name", title}, {"ph", "X"}, {"pid", 1}, {"tid", thread}, {"ts", start}, {"dur", length}};
  };
  const double first = chunks.empty() ? 0 : chunks[0].start_us;
  const double length = chunks.empty() ? launch_us : std::ranges::max(chunks, {}, &Chunk::end_us).end_us - first;
  std::string events = event(name, 0, start_us, length).dump();
  for (const Chunk& chunk : chunks) {
    Json each = event(fmt::format("loop {}", chunk.loop + 1), chunk.thread, start_us + chunk.start_us - first,
                      chunk.end_us - chunk.start_us);
    each["args"] = {{"first task", chunk.first_task}, {"tasks", chunk.tasks}};
    events += ",\n" + each.dump();
  }
  return events;
}

}  // namespace kw
