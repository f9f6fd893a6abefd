// The steps of a program in their order, the buffers that they read and write, and how much room those take.
#pragma once

#include "backend/triton/footprint.h"

namespace kw::triton::model {

struct Buffer {
  std::string_view memory;
  LiveTile tile;
  int64_t spread_bytes = 0;     ///< If its elements lie apart, as those of a transfer with a stride do.
  bool is_transferred = false;  ///< To or from main memory. In a loop it is then doubled.
  bool is_load = false;         ///< Whether that is how it is first written.
  bool is_pinned = false;       ///< No result may overwrite it, nor may it overwrite an operand.
};

/// An index into a timeline's buffers, or a list of them.
using BufferId = int;
using BufferIds = std::vector<BufferId>;

struct Step {
  BufferIds reads{};
  BufferIds writes{};      ///< Its result first, and then its temporaries.
  bool in_place = false;   ///< Whether the result may overwrite an operand that dies here and is no smaller.
  BufferIds alike{};       ///< Those whose elements lie apart if the result's do, and the other way round.
  bool is_scalar = false;  ///< Whether the scalar unit does it.
};

class Timeline {
 public:
  Timeline();

  BufferId add(Buffer buffer);
  Buffer& operator[](BufferId id) { return entries_[id].buffer; }
  /// A step at a `depth` less than the current one goes before the loops that are open there.
  void append(Step step, int depth);
  /// Before everything else.
  void prepend(Step step);
  void open(bool is_loop);
  void close();

  int depth() const { return static_cast<int>(open_.size()) - 1; }
  /// The least depth to which a step may move that needs nothing from the loops around it.
  int least_depth() const;
  int depth_of(BufferId id) const { return regions_[entries_[id].region].depth; }
  /// Whether the loop or branch that wrote it is still open.
  bool is_visible(BufferId id) const;
  void spread(BufferId id) { entries_[id].is_spread = true; }
  /// At the end of a loop's body: `next` takes the place of `carried`. It is copied there if that is read meanwhile.
  void carry(BufferId carried, BufferId next);

  /// Finds the lifetimes, and which buffers are one. No step may be added afterwards.
  void finish();
  /// Places the buffers of one memory. `copies` is how many each takes that is transferred in a loop.
  BufferUse use_of(std::string_view memory, int64_t capacity, int copies, bool has_gaps) const;

 private:
  struct Entry {
    Buffer buffer;
    int region = -1, first = -1, last = -1;
    BufferId owner;  ///< The buffer that it is part of.
    bool is_spread = false, is_doubled = false, meets_scalar_unit = false;
  };
  struct Region {
    int parent, depth;
    bool is_loop, in_loop;
    int begin = 0, end = 0;
  };
  /// A step, or the end of a region.
  struct Event {
    Step step;
    int region;
    bool is_end = false;
  };
  struct Open {
    int region;
    std::vector<Event> events{};
  };

  BufferId owner_of(BufferId id) const;
  void merge(BufferId into, BufferId id);
  void remove_dead_steps();
  void find_lifetimes();
  void find_layouts();
  /// In the order in which they are placed: those of transfers first, and those that the scalar unit touches last.
  std::vector<PlacedTile> buffers_in(std::string_view memory, int copies) const;
  std::vector<LiveTile> live_at(int64_t time, std::string_view memory, int copies) const;
  std::vector<LineUse> lines_of(std::string_view memory, int copies, const std::vector<int64_t>& live) const;

  std::vector<Entry> entries_;
  std::vector<Region> regions_;
  std::vector<Open> open_;
  std::vector<Event> prologue_;
  std::vector<std::pair<BufferId, BufferId>> carried_;
};

}  // namespace kw::triton::model
