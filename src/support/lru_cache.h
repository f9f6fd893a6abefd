#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <optional>
#include <utility>

namespace kw {

/// A map of at most `capacity` entries, which makes room by dropping the one that was used longest ago.
template <typename Key, typename Value, template <typename...> class Map = std::map>
class LruCache {
 public:
  /// `capacity` is at least 1.
  explicit LruCache(size_t capacity) : capacity_(capacity) {}
  LruCache(LruCache&&) = default;
  LruCache& operator=(LruCache&&) = default;

  /// Null if there is none. It counts as a use.
  Value* find(const Key& key) {
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  /// Gives the value that was replaced or dropped, if any, so that the caller chooses where it is destroyed.
  std::optional<Value> insert(const Key& key, Value value) {
    if (Value* known = find(key)) return std::exchange(*known, std::move(value));
    entries_.emplace_front(key, std::move(value));
    positions_.emplace(key, entries_.begin());
    if (size() <= capacity_) return std::nullopt;
    std::optional<Value> dropped = std::move(entries_.back().second);
    positions_.erase(entries_.back().first);
    entries_.pop_back();
    return dropped;
  }

  size_t size() const { return positions_.size(); }

 private:
  using Entries = std::list<std::pair<Key, Value>>;

  size_t capacity_;
  Entries entries_;  // the last to be used comes first
  Map<Key, typename Entries::iterator> positions_;
};

}  // namespace kw
