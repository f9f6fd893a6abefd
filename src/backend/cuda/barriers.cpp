#include "backend/cuda/barriers.h"

#include <algorithm>
#include <utility>

#include "analysis/queries.h"
#include "backend/cuda/operands.h"

namespace kw::cuda {
namespace {

bool clash(const MemoryAccess& a, const MemoryAccess& b) {
  return (a.writes || b.writes) && a.tensor == b.tensor && a.memory == b.memory && a.begin < b.end && b.begin < a.end;
}

}  // namespace

Barriers::Barriers(const ir::Kernel& kernel, const ir::Nests& nests, Source& out)
    : kernel_(kernel),
      nests_(nests),
      out_(out),
      written_(analysis::memories_written(kernel, kernel.body)),
      has_warpgroups_(uses_warpgroups(kernel)) {}

MemoryAccesses Barriers::accesses_of(const ir::Op& root) const {
  MemoryAccesses accesses;
  const auto add = [&](int buffer, bool writes) {
    if (buffer == ir::kNoBuffer) return;
    const ir::Buffer& place = kernel_.buffers[buffer];
    if (place.offset)
      accesses.insert({writes, -1, place.memory, *place.offset, *place.offset + place.bytes, writes && place.stages > 0,
                       writes && place.swizzled});
  };
  for (const ir::Op* op : nests_.members(root)) {
    if ((is_access(op->code) || op->code == ir::Opcode::print) && written_.contains(kernel_.tensors[op->tensor].memory))
      accesses.insert({is_write(op->code), kernel_.tensors[op->tensor].memory});
    for (const ir::Value operand : op->operands) add(kernel_[operand].schedule.buffer, false);
  }
  for (const int buffer : nests_.buffers_written(root)) add(buffer, true);
  return accesses;
}

void Barriers::prepare(const MemoryAccesses& accesses) {
  if (is_suspended_ || accesses.empty()) return;
  ++preparations_;
  // A tensor that is read may be the source of a copy.
  const auto may_be_under_way = [](const MemoryAccess& access) { return access.is_copy || access.tensor >= 0; };
  bool clashes = false, needs_copies = false;
  for (const MemoryAccess& access : accesses)
    for (const MemoryAccess& other : pending_)
      if (clash(access, other)) {
        clashes = true;
        needs_copies = needs_copies || may_be_under_way(other);
      }
  if (clashes && !needs_copies && std::ranges::any_of(pending_, &MemoryAccess::is_copy)) {
    barrier(std::nullopt,
            std::ranges::any_of(pending_, [](const auto& each) { return each.is_swizzled && !each.is_copy; }));
    std::erase_if(pending_, std::not_fn(may_be_under_way));
  } else if (clashes) {
    settle();
  }
  pending_.insert(accesses.begin(), accesses.end());
}

void Barriers::within(const ir::Op& root) {
  MemoryAccesses rest = accesses_of(root);
  std::erase_if(rest, std::not_fn(&MemoryAccess::writes));
  prepare(rest);
}

void Barriers::barrier(std::optional<int> copies_under_way, bool publishes) const {
  if (copies_under_way) out_.line("kw::await_copies<{}>();", *copies_under_way);
  if (publishes && has_warpgroups_) out_.line("kw::publish_to_warpgroups();");
  out_.line("__syncthreads();");
}

void Barriers::settle() {
  if (!pending_.empty())
    barrier(std::ranges::any_of(pending_, &MemoryAccess::is_copy) ? std::optional(0) : std::nullopt,
            std::ranges::any_of(pending_, &MemoryAccess::is_swizzled));
  pending_.clear();
}

void Barriers::repeating_after_barrier(const Source::Body& body) {
  MemoryAccesses before = std::exchange(pending_, {});
  body();
  if (std::ranges::any_of(pending_, &MemoryAccess::is_copy)) settle();
  pending_.merge(before);
}

void Barriers::repeating(bool are_tasks, const Source::Body& body) {
  const MemoryAccesses before = pending_;
  const size_t preparations = preparations_;
  body();
  std::erase_if(pending_, [&](const MemoryAccess& access) {
    return are_tasks && access.tensor >= 0 && kernel_.tensors[access.tensor].role != ir::Role::local;
  });
  if (preparations_ != preparations) settle();
  pending_ = before;
}

void Barriers::optional(const Source::Body& body) {
  MemoryAccesses before = pending_;
  body();
  pending_.merge(before);
}

void Barriers::suspended(const Source::Body& body) {
  is_suspended_ = true;
  body();
  is_suspended_ = false;
}

}  // namespace kw::cuda
