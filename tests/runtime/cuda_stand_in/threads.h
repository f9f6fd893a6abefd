// A grid's threads, one at a time. Each runs until it must wait, and their order keeps changing, so a missing barrier
// gives a wrong result.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <vector>

#include "machine.h"

namespace stand_in {

/// Gives what went wrong, or null. Blocks that are not `together` run one after another.
const char* run_grid(const std::function<void()>& kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
                     bool together);

// For the thread that is running.
[[noreturn]] void give_up(const char* problem);
/// Lets the block's other threads run until then, and gives up with the `problem` if that does not come.
void poll(const std::function<bool()>& is_over, const char* problem);
bool is_shared(const void* data, size_t bytes);
/// As compute-sanitizer sees it. The guard pages miss the last few bytes.
bool passes_end_of_allocation(const void* data, size_t bytes);

struct Copy {
  void* to;
  const void* from;
  int bytes;
};
/// In groups, of which the last is open.
std::deque<std::vector<Copy>>& copies_under_way();
std::deque<std::vector<Product>>& products_under_way();

}  // namespace stand_in
