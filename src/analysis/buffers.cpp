#include "analysis/buffers.h"

#include <algorithm>

#include "ir/nests.h"

namespace kw::analysis {

std::vector<Lifetime> lifetimes(const ir::Kernel& kernel) {
  const ir::Nests nests(kernel);
  std::vector<Lifetime> lives(kernel.buffers.size());
  const auto use = [&](int buffer, int position) {
    if (buffer != ir::kNoBuffer)
      lives[buffer] = {std::min(lives[buffer].begin, position), std::max(lives[buffer].end, position)};
  };
  // In the order of the text, so that a buffer's first write is known before any read of it.
  ir::walk(kernel.body, [&](const ir::Op& op) {
    const ir::Nests::Place& place = nests.place(op);
    for (const ir::Value result : op.results)
      for (const int position : {place.begin, place.end}) use(kernel[result].schedule.buffer, position);
    if (!is_root(kernel, op)) return;
    for (const int buffer : nests.buffers_written(op)) {
      use(buffer, place.begin);
      if ((kernel.buffers[buffer].stages < 2 && !kernel.buffers[buffer].lasting) || place.parent == nullptr) continue;
      for (const int position : {nests.place(*place.parent).begin, nests.place(*place.parent).end})
        use(buffer, position);
    }
    for (const auto& [tile, in_place] : nests.tiles_read(op)) {
      const int buffer = kernel[tile].schedule.buffer;
      if (buffer == ir::kNoBuffer) continue;
      // What was written before a loop is needed in every iteration of it.
      const ir::Op* loop = nests.loop_entered_after(lives[buffer].begin, op);
      use(buffer, nests.place(loop != nullptr ? *loop : op).end);
    }
  });
  return lives;
}

int64_t footprint(const ir::Kernel& kernel, std::string_view memory) {
  int64_t bytes = 0;
  for (const ir::Buffer& buffer : kernel.buffers)
    if (buffer.memory == memory && buffer.offset) bytes = std::max(bytes, *buffer.offset + buffer.bytes);
  return bytes;
}

}  // namespace kw::analysis
