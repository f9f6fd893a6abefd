// What C++20's ranges take several lines to say.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace kw {

/// What a function, or a pointer to a member, gives for each item.
template <typename Items, typename Function>
auto mapped(const Items& items, Function function) {
  std::vector<std::remove_cvref_t<std::invoke_result_t<Function&, decltype(*items.begin())>>> results;
  results.reserve(items.size());
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

template <typename Pairs>
auto keys_of(const Pairs& pairs) {
  return mapped(pairs, &Pairs::value_type::first);
}

/// The first item whose member equals `key`, or null.
template <typename Items, typename Key, typename Member>
auto* find_by(const Items& items, Member member, const Key& key) {
  const auto found = std::ranges::find(items, key, member);
  return found == items.end() ? nullptr : &*found;
}

}  // namespace kw
