#pragma once

#include <mutex>
#include <optional>

#include "runtime/fork_safety.h"
#include "support/lru_cache.h"

namespace kw {

/// An LruCache for any number of threads. It gives out copies, so what a thread is using outlasts its eviction.
template <typename Key, typename Value, template <typename...> class Map = std::map>
class SharedCache {
 public:
  explicit SharedCache(size_t capacity) : cache_(capacity) {}

  std::optional<Value> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const Value* found = cache_.find(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }

  void insert(const Key& key, Value value) {
    std::optional<Value> dropped;  // after the lock is released, since unloading code is slow
    const std::lock_guard lock(mutex_);
    dropped = cache_.insert(key, std::move(value));
  }

  /// One thread at a time calls `make`, so each value is made once. Other threads find theirs meanwhile.
  template <typename Make>
  Value find_or_make(const Key& key, const Make& make) {
    if (std::optional<Value> found = find(key)) return std::move(*found);
    const std::lock_guard lock(making_);
    if (std::optional<Value> found = find(key)) return std::move(*found);
    Value made = make();
    insert(key, made);
    return made;
  }

  size_t size() {
    const std::lock_guard lock(mutex_);
    return cache_.size();
  }

 private:
  ForkSafeMutex making_;
  ForkSafeMutex mutex_;
  LruCache<Key, Value, Map> cache_;
};

}  // namespace kw
