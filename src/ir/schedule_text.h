// The text form of a Buffer, a TileSchedule or an OpSchedule: keywords, each with its values, in a fixed order.
#pragma once

#include <algorithm>
#include <limits>

#include "ir/scanner.h"

namespace kw::ir {

/// Sums of offsets and sizes must not overflow.
inline constexpr int64_t kMostBytes = int64_t{1} << 42;

/// Reads if it has a scanner, and prints otherwise. One list of keywords serves both ways, so they cannot disagree.
struct Clauses {
  Scanner* in = nullptr;
  std::string out{};

  void of(Buffer& buffer) {
    token("in");
    word(buffer.memory);
    int64_t offset = buffer.offset.value_or(0);
    if (keyword("at", buffer.offset.has_value())) buffer.offset = number(offset, 0);
    required("bytes", buffer.bytes);
    if (keyword("strides", !buffer.strides.empty())) list(buffer.strides);
    flag("padded", buffer.padded);
    flag("pinned", buffer.pinned);
    flag("swizzled", buffer.swizzled);
    flag("lasting", buffer.lasting);
    if (keyword("stages", buffer.stages > 0)) number(buffer.stages, 1);
  }

  void of(TileSchedule& tile) {
    buffer("in", tile.buffer);
    tile.stored = tile.buffer != kNoBuffer || keyword("stored", tile.stored);
    defaulted("along", tile.lane_axis, kAnyAxis);
    defaulted("computed", tile.compute_axis, tile.lane_axis);
    defaulted("cost", tile.cost, 1);
  }

  void of(OpSchedule& op) {
    group("blocking", op.blocking);
    group("pipeline", op.pipeline);
    group("threads", op.threads);
    flag("unrolled", op.unrolled);
    buffer("work", op.work);
    buffer("totals", op.totals);
    buffer("packed_rows", op.packed_rows);
    buffer("packed_columns", op.packed_columns);
  }

  void of(MatmulBlocking& blocking) {
    choice(blocking.form, kMatmulFormNames);
    choice(blocking.instruction, kMultiplyAddNames);
    required("rows", blocking.rows);
    required("vectors", blocking.vectors);
    required("lanes", blocking.lanes);
    required("block_k", blocking.block_k);
    required("block_columns", blocking.block_columns);
    blocking.vector_operand = keyword("swapped", blocking.vector_operand == 0) ? 0 : 1;
    flag("rows_along_k", blocking.rows_along_k);
    flag("rows_in_place", blocking.rows_in_place);
    flag("amx", blocking.on_amx);
  }

  void of(Pipeline& pipeline) {
    required("k", pipeline.k);
    required("stages", pipeline.stages);
    flag("warpgroups", pipeline.warpgroups);
  }

  void of(ThreadLayout& layout) {
    list(layout.shape);
    required("axis", layout.axis, 0);
    required("lanes", layout.lanes);
    required("across", layout.across);
    if (keyword("warps", layout.warps != ThreadLayout().warps)) number(layout.warps, 1);
    if (!keyword("mma", layout.is_mma())) return;
    number(layout.tiles_down, 1);
    required("by", layout.tiles_across);
  }

  /// Gives whether the keyword is there.
  bool keyword(std::string_view name, bool is_printed) {
    if (in != nullptr) return in->accept(name);
    if (is_printed) put(name);
    return is_printed;
  }

  void put(std::string_view text) {
    const bool is_joined = out.ends_with('(') || out.ends_with('#') || text == "(" || text == ")";
    out.append(is_joined ? "" : " ").append(text);
  }
  void token(std::string_view text) { in != nullptr ? in->expect(text) : put(text); }
  void word(std::string& text) { in != nullptr ? void(text = in->word("a name")) : put(text); }
  void flag(std::string_view name, bool& value) { value = keyword(name, value); }

  template <typename Integer>
  Integer number(Integer& value, int64_t least) {
    constexpr int64_t kMost = std::min<int64_t>(std::numeric_limits<Integer>::max(), kMostBytes);
    const int64_t read = in != nullptr ? in->integer() : value;
    if (in == nullptr) put(std::to_string(value));
    if (in != nullptr && (read < least || read > kMost))
      fail_at(in->location(), "expected a number from {} to {}, but found {}", least, kMost, read);
    return value = static_cast<Integer>(read);
  }

  template <typename Integer>
  void required(std::string_view name, Integer& value, int64_t least = 1) {
    token(name);
    number(value, least);
  }

  void defaulted(std::string_view name, int& value, int otherwise) {
    value = keyword(name, value != otherwise) ? number(value, kAnyAxis) : otherwise;
  }

  void buffer(std::string_view name, int& index) {
    if (keyword(name, index != kNoBuffer)) required("#", index, 0);
  }

  void list(Shape& shape) {
    if (in == nullptr) return put(fmt::format("[{}]", fmt::join(shape, ", ")));
    in->expect("[");
    do {
      number(shape.emplace_back(), 1);
    } while (shape.size() < kMaxRank && in->accept(","));
    in->expect("]");
  }

  template <typename Enum>
  void choice(Enum& value, std::span<const char* const> names) {
    if (in == nullptr) return put(names[static_cast<size_t>(value)]);
    const auto found = std::ranges::find_if(names, [&](std::string_view name) { return in->accept(name); });
    if (found == names.end()) in->expected(fmt::format("one of {}", fmt::join(names, ", ")));
    value = static_cast<Enum>(found - names.begin());
  }

  template <typename Group>
  void group(std::string_view name, std::optional<Group>& fields) {
    if (!keyword(name, fields.has_value())) return;
    token("(");
    of(fields ? *fields : fields.emplace());
    token(")");
  }
};

/// Each keyword has a space before it, and what is at its default is left out.
template <typename Schedule>
std::string print_clauses(Schedule schedule) {
  Clauses clauses;
  clauses.of(schedule);
  return clauses.out;
}

template <typename Schedule>
Schedule parse_clauses(Scanner& in) {
  Schedule schedule;
  Clauses{&in}.of(schedule);
  return schedule;
}

}  // namespace kw::ir
