#include "backend/interp/clock.h"

#include <algorithm>
#include <utility>

namespace kw::interp {

void Clock::enter_parallel(bool independent) {
  ++now_;
  loops_.push_back({now_, now_, known_, independent || in_program()});
}

void Clock::next_iteration() {
  loops_.back().iteration_start = ++now_;
  know(loops_.back().known_before);
  owns_last_ = false;
}

void Clock::leave_parallel() {
  know(loops_.back().known_before);
  owns_last_ = false;
  loops_.pop_back();
}

void Clock::know(Release release) {
  if (std::exchange(known_, release) != release) answers_ = {};
}

Clock::Release Clock::synchronise(Release last, bool learns) {
  if (loops_.empty()) return last;
  // A loop that spins on one place extends its own entry.
  if (!std::exchange(owns_last_, true) || last + 1 != std::ssize(published_)) {
    published_.push_back({loops_.back().iteration_start, now_, known_, last});
    last = static_cast<Release>(published_.size() - 1);
  }
  published_.back().end = now_ + 1;
  if (learns) know(last);
  return last;
}

bool Clock::is_known(int64_t time) {
  ++searches_;
  for (std::vector waiting{known_}; !waiting.empty();) {
    const Release next = waiting.back();
    waiting.pop_back();
    if (next == kNothing) continue;
    Published& stretch = published_[next];
    if (stretch.end <= time || std::exchange(stretch.last_search, searches_) == searches_) continue;
    if (stretch.begin <= time) return true;
    waiting.insert(waiting.end(), {stretch.known, stretch.earlier});
  }
  return false;
}

bool Clock::concurrent(int64_t time) {
  if (std::ranges::none_of(loops_, [&](const Loop& loop) { return loop.start <= time && time < loop.iteration_start; }))
    return false;
  if (known_ == kNothing) return true;
  const auto [answer, is_new] = answers_.try_emplace(time);
  if (is_new) answer->second = is_known(time);
  return !answer->second;
}

}  // namespace kw::interp
