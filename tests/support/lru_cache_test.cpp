#include "support/lru_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "support/random.h"

namespace kw::test {
namespace {

TEST(LruCache, AgreesWithAPlainListInOrderOfUse) {
  Random random(1);
  for (const size_t capacity : {1, 2, 7}) {
    LruCache<int64_t, int> cache(capacity);
    std::vector<std::pair<int64_t, int>> plain;  // the last to be used comes last
    for (int step = 0; step < 2000; ++step) {
      const int64_t key = random.integer(0, 10);
      const auto known = std::ranges::find(plain, key, &std::pair<int64_t, int>::first);
      std::optional<int> old = known == plain.end() ? std::nullopt : std::optional(known->second);
      if (old) plain.erase(known);
      if (random.integer(0, 99) < 50) {
        const int* found = cache.find(key);
        ASSERT_EQ(found == nullptr ? std::nullopt : std::optional(*found), old) << step;
        if (old) plain.emplace_back(key, *old);
        continue;
      }
      plain.emplace_back(key, step);
      if (plain.size() > capacity) {
        old = plain.front().second;
        plain.erase(plain.begin());
      }
      ASSERT_EQ(cache.insert(key, step), old) << step;
      ASSERT_EQ(cache.size(), plain.size());
    }
  }
}

}  // namespace
}  // namespace kw::test
