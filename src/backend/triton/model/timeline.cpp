#include "backend/triton/model/timeline.h"

#include <numeric>
#include <utility>

namespace kw::triton::model {
namespace {

/// Each goes to the lowest address that is free throughout its life. Gives the end of the highest.
int64_t place_in_order(std::vector<PlacedTile>& buffers) {
  std::vector<const PlacedTile*> by_offset;
  int64_t end = 0;
  for (PlacedTile& buffer : buffers) {
    for (const PlacedTile* other : by_offset) {
      if (other->offset >= buffer.offset + buffer.tile.bytes) break;
      if (other->first <= buffer.last && buffer.first <= other->last)
        buffer.offset = std::max(buffer.offset, other->offset + other->tile.bytes);
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, buffer.offset, {}, &PlacedTile::offset), &buffer);
    end = std::max(end, buffer.offset + buffer.tile.bytes);
  }
  return end;
}

std::vector<int64_t> live_at_each_step(const std::vector<PlacedTile>& buffers, size_t steps) {
  std::vector<int64_t> live(steps + 1);
  for (const PlacedTile& buffer : buffers) {
    live[buffer.first] += buffer.tile.bytes;
    live[buffer.last + 1] -= buffer.tile.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

}  // namespace

Timeline::Timeline() : regions_{{-1, 0, false, false}}, open_{{0}} {}

BufferId Timeline::add(Buffer buffer) {
  const auto id = static_cast<BufferId>(entries_.size());
  entries_.push_back({.buffer = std::move(buffer), .owner = id});
  return id;
}

void Timeline::append(Step step, int depth) {
  Open& at = open_[depth];
  for (const BufferId id : step.writes) entries_[id].region = at.region;
  at.events.push_back({std::move(step), at.region});
}

void Timeline::prepend(Step step) {
  for (const BufferId id : step.writes) entries_[id].region = 0;
  prologue_.push_back({std::move(step), 0});
}

void Timeline::open(bool is_loop) {
  const int parent = open_.back().region;
  regions_.push_back({parent, depth() + 1, is_loop, is_loop || regions_[parent].in_loop});
  open_.push_back({static_cast<int>(regions_.size()) - 1});
}

void Timeline::close() {
  Open closed = std::move(open_.back());
  open_.pop_back();
  closed.events.push_back({{}, closed.region, true});
  std::ranges::move(closed.events, std::back_inserter(open_.back().events));
}

int Timeline::least_depth() const {
  int least = depth();
  while (regions_[open_[least].region].is_loop) --least;
  return least;
}

bool Timeline::is_visible(BufferId id) const {
  return depth_of(id) <= depth() && open_[depth_of(id)].region == entries_[id].region;
}

void Timeline::carry(BufferId carried, BufferId next) {
  bool is_free = depth_of(next) == depth() && !entries_[next].buffer.is_pinned && !entries_[next].buffer.is_transferred;
  const std::vector<Event>& events = open_.back().events;
  for (auto event = events.rbegin(); is_free && event != events.rend(); ++event) {
    const bool reads = std::ranges::count(event->step.reads, carried) > 0;
    const bool writes = std::ranges::count(event->step.writes, next) > 0;
    is_free = !reads || writes;
    if (writes) break;
  }
  if (is_free) {
    entries_[next].buffer.is_pinned = true;
    carried_.emplace_back(carried, next);
  }
  append({.reads = {carried, next}, .alike = {next}}, depth());
}

BufferId Timeline::owner_of(BufferId id) const {
  while (entries_[id].owner != id) id = entries_[id].owner;
  return id;
}

void Timeline::merge(BufferId into, BufferId id) {
  Entry &whole = entries_[owner_of(into)], &part = entries_[id];
  part.owner = whole.owner;
  whole.last = std::max(whole.last, part.last);
  whole.buffer.tile.bytes = std::max(whole.buffer.tile.bytes, part.buffer.tile.bytes);
  whole.buffer.is_transferred |= part.buffer.is_transferred;
  whole.is_doubled |= part.is_doubled;
  whole.meets_scalar_unit |= part.meets_scalar_unit;
}

void Timeline::remove_dead_steps() {
  std::vector<Event>& events = open_[0].events;
  std::vector<bool> is_read(entries_.size());
  const auto is_dead = [&](const Event& event) {
    const BufferIds& writes = event.step.writes;
    const auto is_used = [&](BufferId id) { return is_read[id] || entries_[id].buffer.is_transferred; };
    return !writes.empty() && std::ranges::none_of(writes, is_used);
  };
  for (auto event = events.rbegin(); event != events.rend(); ++event)
    for (const BufferId id : is_dead(*event) ? BufferIds() : event->step.reads) is_read[id] = true;
  std::erase_if(events, is_dead);
}

void Timeline::find_lifetimes() {
  const std::vector<Event>& events = open_[0].events;
  for (int time = 0; time < std::ssize(events); ++time)
    if (events[time].is_end) regions_[events[time].region].end = time;
  for (int time = static_cast<int>(events.size()); time-- > 0;) regions_[events[time].region].begin = time;
  for (int time = 0; time < std::ssize(events); ++time) {
    for (const BufferId id : events[time].step.writes) {
      Entry& entry = entries_[id];
      entry.first = entry.last = time;
      entry.meets_scalar_unit = events[time].step.is_scalar;
      entry.is_doubled = entry.buffer.is_transferred && regions_[entry.region].in_loop;
    }
    // What a loop or a branch takes from outside lives to its end.
    for (const BufferId id : events[time].step.reads) {
      Entry& entry = entries_[id];
      entry.last = std::max(entry.last, time);
      entry.meets_scalar_unit |= events[time].step.is_scalar;
      for (int region = events[time].region; regions_[region].depth > depth_of(id); region = regions_[region].parent)
        entry.last = std::max(entry.last, regions_[region].end);
    }
  }
}

void Timeline::find_layouts() {
  std::vector<BufferIds> neighbours(entries_.size());
  for (const Event& event : open_[0].events) {
    for (const BufferId id : event.step.alike) {
      const BufferId result = event.step.writes.empty() ? event.step.reads[0] : event.step.writes[0];
      neighbours[id].push_back(result);
      neighbours[result].push_back(id);
    }
  }
  BufferIds pending;
  for (const Entry& entry : entries_)
    if (entry.is_spread) pending.push_back(entry.owner);
  while (!pending.empty()) {
    Entry& entry = entries_[pending.back()];
    pending.pop_back();
    entry.buffer.tile.bytes = std::max(entry.buffer.tile.bytes, entry.buffer.spread_bytes);
    for (const BufferId id : neighbours[entry.owner])
      if (!std::exchange(entries_[id].is_spread, true)) pending.push_back(id);
  }
}

void Timeline::finish() {
  std::vector<Event>& events = open_[0].events;
  events.insert(events.begin(), prologue_.begin(), prologue_.end());
  remove_dead_steps();
  find_lifetimes();
  find_layouts();
  for (int time = 0; time < std::ssize(events); ++time) {
    const Step& step = events[time].step;
    if (!step.in_place || entries_[step.writes[0]].buffer.is_pinned) continue;
    const auto is_free = [&](BufferId id) {
      const Entry& operand = entries_[id];
      return operand.last == time && !operand.buffer.is_pinned &&
             operand.buffer.tile.bytes >= entries_[step.writes[0]].buffer.tile.bytes;
    };
    // The compiler takes any of them. It is worst if the largest is kept, such as a tile that by now holds only bits.
    const auto rank = [&](BufferId id) {
      return std::pair(entries_[owner_of(id)].buffer.tile.bytes, -entries_[id].first);
    };
    std::optional<BufferId> chosen;
    for (const BufferId id : step.reads)
      if (is_free(id) && (!chosen || rank(id) > rank(*chosen))) chosen = id;
    if (chosen) merge(*chosen, step.writes[0]);
  }
  for (const auto& [into, id] : carried_) merge(into, id);
}

std::vector<PlacedTile> Timeline::buffers_in(std::string_view memory, int copies) const {
  std::vector<const Entry*> owners;
  for (const Entry& entry : entries_)
    if (&entries_[entry.owner] == &entry && entry.buffer.memory == memory && entry.first >= 0) owners.push_back(&entry);
  std::ranges::stable_sort(owners, {}, [](const Entry* it) {
    return std::pair(it->buffer.is_transferred ? 0 : it->meets_scalar_unit ? 2 : 1, it->first);
  });
  std::vector<PlacedTile> buffers;
  for (const Entry* it : owners) {
    buffers.push_back({it->buffer.tile, it->first, it->last});
    // A store overlaps with the next iteration's loads, so one of its buffers is its own for the whole loop.
    const Region& region = regions_[it->region];
    for (int copy = 1; it->is_doubled && copy < copies; ++copy)
      buffers.push_back({it->buffer.tile, it->buffer.is_load ? it->first : region.begin, it->last});
  }
  return buffers;
}

std::vector<LiveTile> Timeline::live_at(int64_t time, std::string_view memory, int copies) const {
  // A buffer that has been overwritten in place is named for what it holds at the peak.
  std::map<BufferId, BufferId> holds;
  for (BufferId id = 0; id < std::ssize(entries_); ++id) {
    const Entry &entry = entries_[id], &whole = entries_[owner_of(id)];
    if (entry.buffer.memory != memory || entry.first < 0 || entry.first > time || whole.last < time) continue;
    BufferId& latest = holds.try_emplace(whole.owner, id).first->second;
    if (entry.first > entries_[latest].first) latest = id;
  }
  std::vector<LiveTile> tiles;
  for (const auto& [owner, id] : holds) {
    LiveTile& tile = tiles.emplace_back(entries_[id].buffer.tile);
    const bool is_repeated = entries_[owner].is_doubled && copies > 1;
    tile.bytes = entries_[owner].buffer.tile.bytes * (is_repeated ? copies : 1);
    if (entries_[id].is_spread) tile.what += ", at 32 bytes an element since a stride is not 1";
    if (is_repeated) tile.what += fmt::format(", in {} buffers", copies);
  }
  std::ranges::stable_sort(tiles, std::greater(), &LiveTile::bytes);
  return tiles;
}

std::vector<LineUse> Timeline::lines_of(std::string_view memory, int copies, const std::vector<int64_t>& live) const {
  std::vector<LineUse> lines;
  std::map<std::pair<std::string_view, int>, size_t> positions;
  for (const Event& event : open_[0].events)
    for (const BufferId id : event.step.writes) {
      const Entry& entry = entries_[id];
      const ir::Location& location = entry.buffer.tile.location;
      if (entry.buffer.memory != memory) continue;
      const auto [position, is_new] = positions.try_emplace({location.file, location.line}, lines.size());
      LineUse& line = is_new ? lines.emplace_back(LineUse{location}) : lines[position->second];
      if (entry.owner == id) line.added_bytes += entry.buffer.tile.bytes * (entry.is_doubled ? copies : 1);
      line.live_bytes = std::max(line.live_bytes, live[entry.first]);
    }
  return lines;
}

BufferUse Timeline::use_of(std::string_view memory, int64_t capacity, int copies, bool has_gaps) const {
  BufferUse use{memory, capacity, 0, 0, {}};
  std::vector<int64_t> live;
  const auto count = [&](int each, std::vector<LiveTile>& at_peak) {
    use.placed = buffers_in(memory, each);
    live = live_at_each_step(use.placed, open_[0].events.size());
    const auto peak = std::ranges::max_element(live);
    at_peak = live_at(peak - live.begin(), memory, each);
    const int64_t end = place_in_order(use.placed);
    return has_gaps ? end : *peak;
  };
  use.bytes = count(1, use.at_single_peak);
  use.doubled_bytes = std::max(use.bytes, count(copies, use.at_peak));
  use.lines = lines_of(memory, copies, live);
  return use;
}

}  // namespace kw::triton::model
