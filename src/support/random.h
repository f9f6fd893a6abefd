#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace kw {

/// Random numbers that are the same on every machine. The standard fixes its engines but not its distributions.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  int64_t integer(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  /// From `low` up to, but not including, `high`.
  double real(double low, double high) { return low + (high - low) * (static_cast<double>(engine_() >> 11) * 0x1p-53); }
  bool chance(double probability) { return real(0, 1) < probability; }

  template <typename Items>
  auto pick(const Items& items) {
    return items[integer(0, std::ssize(items) - 1)];
  }
  template <typename Item>
  void shuffle(std::vector<Item>& items) {
    for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[integer(0, i)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kw
