#include "backend/cpu/loops.h"

#include <algorithm>

namespace kw::cpu {

void for_each_outer(Code& code, const Regs& extents, const std::vector<int>& skipped,
                    const std::function<void(const Regs&)>& body) {
  Regs index(extents.size(), code.index(0));
  const std::function<void(int)> nest = [&](int axis) {
    if (axis == std::ssize(extents)) return body(index);
    if (std::ranges::count(skipped, axis) > 0) return nest(axis + 1);
    code.repeat(extents[axis], [&](const Reg& counter) {
      index[axis] = counter;
      nest(axis + 1);
    });
  };
  nest(0);
}

Regs for_each_group(Code& code, const Stepping& stepping, Regs carried,
                    const std::function<Regs(const std::vector<Span>&, const Regs&)>& body) {
  Reg done = code.index(0);
  const auto cover_with = [&](int vectors, const Reg& limit) {
    const int64_t step = int64_t{vectors} * stepping.lanes;
    if (step > stepping.capacity) return;
    const Reg end = done + (limit - done).round_down(step);
    carried = code.loop(done, end, step, carried, [&](const Reg& start, const Regs& current) {
      std::vector<Span> spans(vectors);
      for (int i = 0; i < vectors; ++i) spans[i].start = start + i * stepping.lanes;
      return body(spans, current);
    });
    done = end;
  };
  const auto cover_up_to = [&](const Reg& limit) {
    if (stepping.unroll > 1) cover_with(stepping.unroll, limit);
    cover_with(1, limit);
  };
  for (const int64_t seam : stepping.seams)
    if (seam % stepping.lanes == 0 && seam < stepping.extent.known().value_or(0)) cover_up_to(code.index(seam));
  cover_up_to(stepping.extent);
  const Reg rest = stepping.extent - done;
  return code.choose(rest > 0, [&] { return body({{done, rest}}, carried); }, [&] { return carried; });
}

void for_each_group(Code& code, const Stepping& stepping, const std::function<void(const std::vector<Span>&)>& body) {
  for_each_group(code, stepping, {}, [&](const std::vector<Span>& spans, const Regs& none) {
    body(spans);
    return none;
  });
}

void for_each_vector(Code& code, const Stepping& stepping, const std::function<void(const Span&)>& body) {
  for_each_group(code, stepping, [&](const std::vector<Span>& spans) { std::ranges::for_each(spans, body); });
}

void for_each_wide_vector(Code& code, const Stepping& stepping, const std::function<void(const Span&, int)>& body) {
  for_each_group(code, stepping,
                 [&](const auto& spans) { body(spans[0], static_cast<int>(spans.size()) * stepping.lanes); });
}

void for_each_block(Code& code, const Reg& extent, int64_t capacity, int64_t step,
                    const std::function<void(const Reg&, const Reg&)>& body) {
  if (capacity <= step) return code.when(extent > 0, [&] { body(code.index(0), extent); });
  const bool all_whole = extent.remainder(step).known() == 0;
  code.loop(code.index(0), extent, step,
            [&](const Reg& start) { body(start, all_whole ? code.index(step) : (extent - start).min(step)); });
}

int unroll_for(int cost) { return cost <= 64 ? 4 : 2; }

}  // namespace kw::cpu
