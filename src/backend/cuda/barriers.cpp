#include "backend/cuda/barriers.h"

#include <algorithm>

#include "analysis/queries.h"

namespace kw::cuda {
namespace {

bool clash(const MemoryAccess& a, const MemoryAccess& b) {
  return (a.writes || b.writes) && a.is_of_tensor == b.is_of_tensor && a.memory == b.memory && a.begin < b.end &&
         b.begin < a.end;
}

}  // namespace

Barriers::Barriers(const ir::Kernel& kernel, const Plan& plan, Source& out)
    : kernel_(kernel), plan_(plan), out_(out), written_(analysis::memories_written(kernel, kernel.body)) {}

void Barriers::add(MemoryAccesses& accesses, size_t home, bool writes) const {
  const Home& place = plan_.homes[home];
  if (place.space != Space::registers)
    accesses.insert({writes, false, static_cast<int>(place.space), place.offset, place.offset + place.bytes()});
}

MemoryAccesses Barriers::accesses_of(const ir::Op& root) const {
  const passes::Schedule& schedule = plan_.schedule;
  MemoryAccesses accesses;
  for (const ir::Op* op : passes::nest_of(schedule, root)) {
    if ((is_access(op->code) || op->code == ir::Opcode::print) && written_.contains(kernel_.tensors[op->tensor].memory))
      accesses.insert({is_write(op->code), true, kernel_.tensors[op->tensor].memory});
    for (const ir::Value operand : op->operands)
      if (schedule.buffer_of.contains(operand)) add(accesses, schedule.buffer_of.at(operand), false);
  }
  if (!root.results.empty() && kernel_.is_tile(root.result()))
    add(accesses, schedule.buffer_of.at(root.result()), true);
  if (const auto nest = plan_.nests.find(&root); nest != plan_.nests.end())
    for (const std::optional<size_t>& home : {nest->second.work, nest->second.totals})
      if (home) add(accesses, *home, true);
  return accesses;
}

void Barriers::prepare(const MemoryAccesses& accesses) {
  if (is_suspended_ || accesses.empty()) return;
  ++preparations_;
  const auto is_pending = [&](const MemoryAccess& access) {
    return std::ranges::any_of(pending_, [&](const MemoryAccess& other) { return clash(access, other); });
  };
  if (std::ranges::any_of(accesses, is_pending)) settle();
  pending_.insert(accesses.begin(), accesses.end());
}

void Barriers::settle() {
  if (!pending_.empty()) out_.line("__syncthreads();");
  pending_.clear();
}

void Barriers::repeating(bool are_tasks, const Source::Body& body) {
  const MemoryAccesses before = pending_;
  const size_t preparations = preparations_;
  body();
  std::erase_if(pending_, [&](const MemoryAccess& access) {
    return are_tasks && access.is_of_tensor && kernel_.tensors[access.memory].role != ir::Role::local;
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
