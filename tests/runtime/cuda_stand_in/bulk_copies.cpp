// Tensor maps, cp.async.bulk.tensor and mbarrier, as CUDA's documents give them. A copy lands when it is first awaited.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <map>

#include "runtime/cuda/api.h"
#include "threads.h"

namespace stand_in {
namespace {

constexpr int kMostAxes = 5, kStripBytes = 128;

/// What the 128 bytes of a tensor map hold here.
struct Map {
  const char* data;
  unsigned rank, element_bytes, lines;
  std::array<int64_t, kMostAxes> sizes, strides;
};

struct Box {
  char* to;
  Map map;
  std::array<int64_t, kMostAxes> corner;
};

struct Arrivals {
  unsigned rounds = 0;  ///< That have ended.
  int64_t expected = -1;
  std::vector<Box> boxes;
};

std::map<const void*, Arrivals>& all_arrivals() {
  static std::map<const void*, Arrivals> all;
  return all;
}

Arrivals& opened(const void* place) {
  if (!all_arrivals().contains(place)) give_up("an mbarrier is used that is not initialised");
  return all_arrivals().at(place);
}

void land(const Box& box) {
  const Map& map = box.map;
  for (unsigned byte = 0; byte < map.lines * kStripBytes; byte += map.element_bytes) {
    std::array at = box.corner;
    at[0] += byte % kStripBytes / map.element_bytes;
    at[1] += byte / kStripBytes;
    const char* from = map.data;
    for (unsigned axis = 0; axis < map.rank && from != nullptr; ++axis)
      from = at[axis] >= 0 && at[axis] < map.sizes[axis] ? from + at[axis] * map.strides[axis] : nullptr;
    char* to = box.to + (byte ^ (byte >> 7 & 7) << 4);
    from == nullptr ? std::memset(to, 0, map.element_bytes) : std::memcpy(to, from, map.element_bytes);
  }
}

}  // namespace

void open_arrivals(void* arrivals) {
  if (!is_shared(arrivals, 8)) give_up("an mbarrier is not in shared memory");
  all_arrivals()[arrivals] = {};
}

void close_arrivals(void* arrivals) {
  if (opened(arrivals).expected >= 0) give_up("an mbarrier is closed while bytes are on their way");
  all_arrivals().erase(arrivals);
}

void expect_bytes(void* arrivals, int bytes) {
  if (opened(arrivals).expected >= 0) give_up("an mbarrier is armed twice");
  opened(arrivals).expected = bytes;
}

void start_bulk_copy(void* to, const void* map, void* arrivals, const int* corner, unsigned rank) {
  Box box{static_cast<char*>(to), {}, {}};
  std::memcpy(&box.map, map, sizeof box.map);
  std::copy_n(corner, rank, box.corner.begin());
  const size_t bytes = size_t{box.map.lines} * kStripBytes;
  if (rank != box.map.rank || !is_shared(to, bytes) || (box.to - shared_memory()) % 1024 != 0 ||
      box.corner[0] * box.map.element_bytes % 16 != 0)
    give_up("a bulk copy was given a bad map, address or corner");
  std::memset(to, 0xFF, bytes);
  opened(arrivals).boxes.push_back(box);
}

void await_arrivals(void* arrivals, unsigned round) {
  Arrivals& own = opened(arrivals);
  const auto has_ended = [&] { return own.rounds % 2 != round % 2; };
  const auto has_all = [&] {
    int64_t bytes = 0;
    for (const Box& box : own.boxes) bytes += int64_t{box.map.lines} * kStripBytes;
    return bytes == own.expected;
  };
  poll([&] { return has_ended() || has_all(); }, "an mbarrier waits for bytes that never come");
  if (has_ended()) return;
  std::ranges::for_each(own.boxes, land);
  own = {own.rounds + 1, -1, {}};
}

// NOLINTNEXTLINE(readability-identifier-naming): NVIDIA's name
extern "C" int cuTensorMapEncodeTiled(void* to, int type, unsigned rank, void* data, const uint64_t* sizes,
                                      const uint64_t* strides, const uint32_t* box, const uint32_t* /*steps*/,
                                      int /*interleave*/, int swizzle, int /*promotion*/, int /*fill*/) {
  Map map{static_cast<const char*>(data), rank, type == kw::cuda::kMapOfBytes ? 1U : 2U, box[1], {}, {}};
  bool is_valid = reinterpret_cast<uintptr_t>(to) % 64 == 0 && reinterpret_cast<uintptr_t>(data) % 16 == 0 &&
                  rank <= kMostAxes && swizzle == kw::cuda::kMapSwizzle && box[0] * map.element_bytes == kStripBytes &&
                  box[1] <= 256;
  for (unsigned axis = 0; axis < rank && is_valid; ++axis) {
    map.sizes[axis] = static_cast<int64_t>(sizes[axis]);
    map.strides[axis] = static_cast<int64_t>(axis == 0 ? map.element_bytes : strides[axis - 1]);
    is_valid = sizes[axis] > 0 && (axis == 0 || strides[axis - 1] % 16 == 0) && (axis < 2 || box[axis] == 1);
  }
  std::memcpy(to, &map, sizeof map);
  return is_valid ? 0 : 1;
}

}  // namespace stand_in
