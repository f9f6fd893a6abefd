#include "recording.h"

TileShape& TileShape::Current() {
  thread_local TileShape current;
  return current;
}

namespace npu::tile_fwk {

std::set<int> PowersOf2(int most, detail::Place place) {
  if (most < 1) fail_at(place, "PowersOf2 needs a positive number, not {}", most);
  std::set<int> powers;
  for (int64_t power = 1; power <= most; power *= 2) powers.insert(static_cast<int>(power));
  return powers;
}

namespace detail {

void operator&(Place place, const Assertion& failed) {
  const std::string message = failed.message.str();
  fail_at(place, "ASSERT({}) failed{}{}", failed.condition, message.empty() ? "" : ": ", message);
}

Recording*& current_recording() {
  thread_local Recording* current = nullptr;
  return current;
}

Recording& recording(Place place) {
  Recording* current = current_recording();
  if (current == nullptr) fail_at(place, "this must stand inside a FUNCTION");
  if (current->abandoned)
    fail_at(*current->abandoned,
            "this LOOP or IF was left by break, return or an exception, which cannot happen at run time");
  return *current;
}

void Recording::open(Scope::Kind kind, Place place) {
  if (scopes.size() > kw::ir::kMaxNesting)
    fail_at(place, "loops and branches nest more than {} deep", kw::ir::kMaxNesting);
  scopes.push_back({std::make_shared<Scope>(Scope{kind, scopes.size(), place}), ++clock});
}

OpenScope Recording::close() {
  OpenScope closed = std::move(scopes.back());
  scopes.pop_back();
  closed.scope->open = false;
  return closed;
}

void Recording::record_in(const Scope& outer, Place place, std::function<void(Emitter&)> emit) {
  if (++clock > static_cast<int64_t>(kw::ir::kMaxValues))
    fail_at(place, "a FUNCTION has at most {} steps; use LOOP in place of a C++ loop", kw::ir::kMaxValues);
  scopes[outer.depth].steps.push_back({place, std::move(emit)});
}

}  // namespace detail
}  // namespace npu::tile_fwk
