#include "backend/cuda/view.h"

#include "backend/cuda/spelling.h"

namespace kw::cuda {
namespace {

/// A last argument, which chooses the function that tests the count and the address.
std::string count_unless_whole(const View& view, const Position& run) {
  return view.takes_packets(run) ? "" : ", " + run.count;
}

}  // namespace

Lanes define(Source& out, DType dtype, int lanes, bool varies, const std::string& expression) {
  Lanes value{out.fresh('t'), varies};
  if (varies)
    out.line("{0} {1}[{2}]; KW_LANES({2}) {1}[l] = {3};", type_name(dtype), value.name, lanes, expression);
  else
    out.line("const {} {} = {};", type_name(dtype), value.name, expression);
  return value;
}

std::string View::element(const Expressions& index) const {
  if (swizzled_lines > 0) {
    const int along = strides[1] == "1" ? 1 : 0;
    return fmt::format("{}[kw::swizzle<{}, {}>({}, {})]", base, type_name(dtype), swizzled_lines, index[1 - along],
                       index[along]);
  }
  std::string offset = "0";
  for (int axis = 0; axis < std::ssize(index); ++axis)
    offset = plus(offset, axis == blocked_axis
                              ? fmt::format("{0} / {1} * {2} + {0} % {1}", grouped(index[axis]), block, strides[axis])
                              : times(index[axis], strides[axis]));
  return fmt::format("{}[{}]", base, offset);
}

void View::by_contiguity(Source& out, const Position& run, const Source::Body& contiguous,
                         const Source::Body& apart) const {
  if (swizzled_lines > 0 && (!run.is_aligned || run.lanes * size_of(dtype) > kPacketBytes)) return apart();
  if (is_aligned && run.is_aligned && (run.axis == blocked_axis || may_be_contiguous)) return contiguous();
  if (run.axis == blocked_axis && block >= run.lanes)
    return out.when(fmt::format("{} % {} == 0", grouped(run.index[run.axis]), run.lanes), contiguous, apart);
  if (may_be_contiguous && run.axis + 1 == std::ssize(strides))
    return out.when(strides.back() + " == 1", contiguous, apart);
  strides[run.axis] == "1" ? contiguous() : apart();
}

bool View::takes_packets(const Position& run) const {
  return is_aligned && run.is_aligned && run.count == std::to_string(run.lanes);
}

Lanes View::load(Source& out, const Position& position) const {
  const bool is_run = position.axis >= 0;
  if (has_one_element) return define(out, dtype, 1, false, base + "[0]");
  if (is_in_registers)
    return define(out, dtype, position.lanes, is_run,
                  fmt::format("{}[{}]", base, plus(position.slot, is_run ? "l" : "0")));
  if (!is_run) return define(out, dtype, 1, false, element(position.index));
  Lanes value{out.fresh('t'), true};
  out.line("{} {}[{}];", type_name(dtype), value.name, position.lanes);
  by_contiguity(
      out, position,
      [&] {
        out.line("kw::load({}, &{}{});", value.name, element(position.index), count_unless_whole(*this, position));
      },
      [&] {
        out.line("KW_LANES({}) {}[l] = l < {} ? {} : {}();", position.lanes, value.name, position.count,
                 element(position.lane().index), type_name(dtype));
      });
  return value;
}

void View::store(Source& out, const Position& position, const Lanes& value) const {
  if (is_in_registers)
    return out.line("KW_LANES({}) {}[{}] = {};", position.lanes, base, plus(position.slot, "l"), value.at_lane());
  if (position.axis < 0) return out.line("{} = {};", element(position.index), value.name);
  // The packets of a swizzled line lie apart.
  const auto packet = static_cast<int>(kPacketBytes / size_of(dtype));
  if (swizzled_lines > 0 && position.lanes > packet && takes_packets(position)) {
    for (int first = 0; first < position.lanes; first += packet) {
      Position part{position.index, position.axis, packet, std::to_string(packet)};
      part.index[part.axis] = plus(part.index[part.axis], std::to_string(first));
      store(out, part,
            value.varies ? define(out, dtype, packet, true, fmt::format("{}[{} + l]", value.name, first)) : value);
    }
    return;
  }
  by_contiguity(
      out, position,
      [&] {
        const Lanes run = value.varies ? value : define(out, dtype, position.lanes, true, value.name);
        out.line("kw::store(&{}, {}{});", element(position.index), run.name, count_unless_whole(*this, position));
      },
      [&] {
        out.line("KW_LANES({}) if (l < {}) {} = {};", position.lanes, position.count, element(position.lane().index),
                 value.at_lane());
      });
}

}  // namespace kw::cuda
