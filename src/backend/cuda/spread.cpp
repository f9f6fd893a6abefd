#include "backend/cuda/spread.h"

#include <algorithm>
#include <bit>

#include "numeric/dtype.h"

namespace kw::cuda {
namespace {

/// With more, a thread would have over 64 sums, and two products in one loop would spill.
constexpr int kMostTiles = 16;

int power_of_two_for(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(count, most)));
}

int64_t line_count(const Spread& spread) { return element_count(spread.shape) / spread.shape[spread.axis]; }
int64_t line_trips(const Spread& spread) { return ceil_div(line_count(spread), kBlockThreads / spread.across); }
int64_t run_trips(const Spread& spread) { return ceil_div(spread.shape[spread.axis], spread.across * spread.lanes); }

std::string scaled(const std::string& expression, int64_t factor) { return times(expression, std::to_string(factor)); }

}  // namespace

Position Position::lane() const {
  Position one{index};
  one.index[axis] = grouped(plus(index[axis], "l"));
  return one;
}

Spread Spread::along(const Shape& shape, int axis, int lanes) {
  lanes = power_of_two_for(shape[axis], lanes);
  return {shape, axis, lanes, power_of_two_for(ceil_div(shape[axis], lanes), kBlockThreads)};
}

Spread Spread::of_sums(const Shape& shape) {
  Spread best;
  int64_t least = INT64_MAX;
  for (int across = 1; across <= kBlockWarps; across *= 2) {
    for (int down = 1; down <= 4; ++down) {
      for (int wide = 2; wide <= 8 && down * wide <= kMostTiles; wide += 2) {
        const Spread spread{shape, static_cast<int>(shape.size()) - 1, 2, across, down, wide};
        const int64_t passes = ceil_div(shape.end()[-2], spread.rows()) * ceil_div(shape.back(), spread.columns());
        // A warp's instructions for each step in depth: products, loads of operands, and its share of staging them.
        const int64_t cost = passes * (down * wide + 2 * down + wide + (spread.rows() + spread.columns()) / 16);
        if (cost >= least) continue;
        best = spread;
        least = cost;
      }
    }
  }
  return best;
}

bool Spread::takes_one_pass() const {
  return !is_of_sums() || (shape.end()[-2] <= rows() && shape.back() <= columns() &&
                           element_count(shape) == shape.end()[-2] * shape.back());
}

int64_t Spread::slots() const {
  return is_of_sums() ? 4 * tiles_down * tiles_across : line_trips(*this) * run_trips(*this) * lanes;
}

std::string Traversal::is_within(const std::string& index, int axis, bool is_within_capacity) const {
  if (is_within_capacity && extents_[axis] == std::to_string(spread_.shape[axis])) return "";
  return fmt::format("{} < {}", index, extents_[axis]);
}

void Traversal::visit(Position position, const std::string& exists, const Visitor& visitor) const {
  const std::string& extent = extents_[spread_.axis];
  if (spread_.lanes > 1) {
    position.axis = spread_.axis;
    position.lanes = spread_.lanes;
    position.count = std::to_string(spread_.lanes);
  }
  const int64_t capacity = spread_.shape[spread_.axis];
  const auto inside = [&] {
    if (spread_.lanes > 1 && (extent != std::to_string(capacity) || capacity % spread_.lanes != 0))
      position.count =
          out_.index(fmt::format("kw::min({} - {}, {})", extent, position.index[spread_.axis], spread_.lanes));
    visitor.inside(position);
  };
  out_.when(exists, inside, visitor.outside ? Source::Body([&] { visitor.outside(position); }) : Source::Body());
}

void Traversal::runs(const Visitor& visitor) const {
  if (spread_.is_of_sums()) return sums(Expressions(spread_.shape.size(), "0"), visitor);
  lines([&](const Position& line, const std::string& exists) { runs_of_line(line, exists, visitor); });
}

void Traversal::lines(const std::function<void(const Position&, const std::string&)>& body) const {
  const int at_once = kBlockThreads / spread_.across;
  const Shape& shape = spread_.shape;
  int outermost = -1;
  for (auto axis = static_cast<int>(shape.size()); axis-- > 0;)
    if (axis != spread_.axis && shape[axis] > 1) outermost = axis;
  std::string trips = std::to_string(line_trips(spread_));
  if (!unrolled_ && trips != "1" && extents_[outermost] != std::to_string(shape[outermost]))
    trips = fmt::format("({} + {}) / {}", scaled(extents_[outermost], line_count(spread_) / shape[outermost]),
                        at_once - 1, at_once);
  out_.repeat(trips, unrolled_, [&](const std::string& trip) {
    const std::string number =
        out_.index(plus(scaled(trip, at_once), at_once == 1 ? "0" : fmt::format("thread / {}", spread_.across)));
    Position line{Expressions(shape.size(), "0")};
    line.slot = scaled(trip, run_trips(spread_) * spread_.lanes);
    std::string exists = outermost < 0 && at_once > 1 ? number + " == 0" : "";
    int64_t inner = 1;
    for (auto axis = static_cast<int>(shape.size()); axis-- > 0;) {
      if (axis == spread_.axis) continue;
      const std::string rest = inner == 1 ? number : fmt::format("{} / {}", number, inner);
      if (shape[axis] > 1)
        line.index[axis] = out_.index(axis == outermost ? rest : fmt::format("{} % {}", rest, shape[axis]));
      exists = both(is_within(line.index[axis], axis, axis != outermost || line_count(spread_) % at_once == 0), exists);
      inner *= shape[axis];
    }
    body(line, exists);
  });
}

void Traversal::runs_of_line(const Position& line, const std::string& exists, const Visitor& visitor) const {
  const int axis = spread_.axis, step = spread_.across * spread_.lanes;
  std::string trips = std::to_string(run_trips(spread_));
  if (!unrolled_ && trips != "1" && extents_[axis] != std::to_string(spread_.shape[axis]))
    trips = fmt::format("({} + {}) / {}", extents_[axis], step - 1, step);
  out_.repeat(trips, unrolled_, [&](const std::string& trip) {
    Position run = line;
    const std::string place = spread_.across == 1 ? "0" : fmt::format("thread % {}", spread_.across);
    run.index[axis] = out_.index(plus(scaled(trip, step), scaled(place, spread_.lanes)));
    run.slot = plus(line.slot, scaled(trip, spread_.lanes));
    visit(run, both(exists, is_within(run.index[axis], axis, spread_.shape[axis] % step == 0)), visitor);
  });
}

std::string Traversal::first_row() const {
  return spread_.across == kBlockWarps
             ? "0"
             : fmt::format("thread / {} * {}", kWarpThreads * spread_.across, 16 * spread_.tiles_down);
}

std::string Traversal::first_column() const {
  return spread_.across == 1
             ? "0"
             : fmt::format("thread / {} % {} * {}", kWarpThreads, spread_.across, 8 * spread_.tiles_across);
}

void Traversal::sums(const Expressions& corner, const Visitor& visitor) const {
  const int columns = spread_.axis, rows = columns - 1;
  out_.repeat(std::to_string(2 * spread_.tiles_down), true, [&](const std::string& half) {
    Position run{corner};
    run.index[rows] = out_.index(plus(plus(corner[rows], first_row()), half + " * 8 + thread % 32 / 4"));
    out_.repeat(std::to_string(spread_.tiles_across), true, [&](const std::string& tile) {
      run.index[columns] = out_.index(plus(plus(corner[columns], first_column()), tile + " * 8 + thread % 4 * 2"));
      run.slot = fmt::format("({0} / 2 * {1} + {2}) * 4 + {0} % 2 * 2", half, spread_.tiles_across, tile);
      std::string exists;
      for (int axis = 0; axis <= columns; ++axis) {
        const int64_t step = axis == rows ? spread_.rows() : axis == columns ? spread_.columns() : 1;
        exists = both(exists, is_within(run.index[axis], axis, spread_.shape[axis] % step == 0));
      }
      visit(run, exists, visitor);
    });
  });
}

}  // namespace kw::cuda
