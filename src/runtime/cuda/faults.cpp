#include "runtime/cuda/faults.h"

#include <algorithm>
#include <utility>

#include "ir/faults.h"
#include "kernwright/cuda.h"
#include "runtime/cuda/driver.h"

namespace kw::cuda {
namespace {

/// Like the devices, it is never destroyed.
struct Reports {
  static Reports& all() {
    static auto& instance = *new Reports;
    return instance;
  }
  std::vector<std::shared_ptr<Report>> copy() {
    const std::lock_guard lock(mutex);
    return live;
  }

  ForkSafeMutex mutex;
  std::vector<std::shared_ptr<Report>> live;  // the oldest first
};

volatile Fault& fault_in(const Resource& memory) { return *static_cast<Fault*>(memory.handle()); }

}  // namespace

void Failure::raise(std::string_view addition) const {
  ir::faults::raise(site.location, site.message + std::string(addition),
                    Shape(fault.values, fault.values + site.value_count));
}

std::shared_ptr<Report> Report::make(const Queue& queue) {
  const OnDevice current(queue.device);
  Reports& reports = Reports::all();
  const std::lock_guard lock(reports.mutex);
  // To free pinned memory would wait for the GPU, so that of a queue which is gone is used again.
  const auto unused = std::ranges::find_if(reports.live, [&](const std::shared_ptr<Report>& each) {
    return each.use_count() == 1 && each->device == queue.device && each->memory->is_idle() && !each->has_failure();
  });
  auto made = std::make_shared<Report>();
  made->device = queue.device;
  if (!queue.is_captured) made->thread = std::this_thread::get_id();
  if (unused != reports.live.end()) {
    made->memory = (*unused)->memory;
    reports.live.erase(unused);
  } else {
    void* pinned = nullptr;
    expect(driver().cuMemHostAlloc(&pinned, sizeof(Fault), kPortableAndMapped), "allocate pinned memory");
    made->memory = std::make_shared<Resource>(queue.device, new (pinned) Fault{}, nullptr);
  }
  return reports.live.emplace_back(std::move(made));
}

int64_t Report::expect_failure_of(const Sites& sites) {
  const std::lock_guard lock(mutex_);
  int64_t first = 0;
  for (const Sites& each : sites_) {
    if (each == sites) return first;
    first += std::ssize(*each);
  }
  sites_.push_back(sites);
  return first;
}

void Report::forget_sites() {
  const std::lock_guard lock(mutex_);
  sites_.clear();
}

bool Report::has_failure() const { return fault_in(*memory).site != 0; }

std::optional<Failure> Report::take() {
  const std::lock_guard lock(mutex_);
  if (!has_failure()) return std::nullopt;
  const Fault fault = std::exchange(*static_cast<Fault*>(memory->handle()), {});
  was_taken_ = true;
  int64_t place = fault.site - 1;
  for (const Sites& each : sites_) {
    if (place >= 0 && place < std::ssize(*each)) return Failure{(*each)[place], fault};
    place -= std::ssize(*each);
  }
  internal_error("a check that the host had settled failed on the GPU");
}

void raise_failures(int device) {
  release_postponed();
  for (const std::shared_ptr<Report>& report : Reports::all().copy()) {
    const bool is_ours = report->thread == std::thread::id() || report->thread == std::this_thread::get_id();
    if (report->device != device || !is_ours || !report->has_failure()) continue;
    synchronise(device);  // its kernel may still be running, on another stream
    if (const std::optional<Failure> failure = report->take()) failure->raise();
  }
}

void wait(int device, const Stream& stream, std::string_view purpose) {
  Queue::of(device, stream)->finish(purpose);
  raise_failures(device);
}

}  // namespace kw::cuda

void kw::synchronize() {
  const auto reports = cuda::Reports::all().copy();
  std::set<int> devices;
  for (const auto& report : reports)
    if (devices.insert(report->device).second) cuda::synchronise(report->device);
  cuda::release_postponed();
  for (const auto& report : reports)
    if (const std::optional<cuda::Failure> failure = report->take()) failure->raise();
}
