// The fit of rows that lie together: each method, the one that cross-validation prefers, and its errors.
#pragma once

#include <string_view>

#include "perfdb/predict/gaussian_process.h"
#include "perfdb/predict/lines.h"
#include "support/statistics.h"

namespace kw::perfdb {

struct RegionRows {
  RegionRows subset(const std::vector<Index>& rows) const {
    return {points(rows, Eigen::all), axes, log_times(rows), rooflines(rows), noisiness(rows)};
  }

  /// The independent axes come first, and then what is derived from them.
  Matrix points;
  Index axes;
  Vector log_times;
  Vector rooflines;
  Vector noisiness;
};

/// In natural logarithms of microseconds.
struct Estimate {
  double centre;
  double half_width;  ///< Of a 90% interval.
  std::string_view method;
};

class Region {
 public:
  Region(RegionRows rows, const Covariance& covariance)
      : rows_(std::move(rows)),
        process_(covariance, rows_.points, rows_.log_times - rows_.rooflines, rows_.noisiness),
        lines_(rows_.points.leftCols(rows_.axes), rows_.log_times) {
    const Index n = rows_.points.rows();
    std::vector<Opinions> opinions;
    std::vector<Neighbours> near;
    double distances = 0;
    for (Index i = 0; i < n; ++i) {
      const Vector point = rows_.points.row(i).head(rows_.axes);
      opinions.push_back({rows_.rooflines[i], rows_.rooflines[i] + process_.left_out()[i],
                          lines_.between_neighbours(point), lines_.by_analogy(point)});
      near.push_back(nearest(point, i));
      distances += n > 1 ? near.back().distances[0] : 1;
    }
    spacing_ = std::max(distances / static_cast<double>(n), 0.01);
    panel_errors_.resize(4, n);
    for (Index i = 0; i < n; ++i)
      panel_errors_.col(i) = (opinions[i].panel() - rows_.log_times[i]).abs().min(kLargestCounted);
    overall_panel_errors_ = panel_errors_.rowwise().mean();
    for (Index i = 0; i < n; ++i) opinions[i].weighted = weigh(opinions[i], near[i]);

    const auto choose = [&](size_t candidates) {
      // The roofline has seen the rows that it is judged on, which flatters it while they are few.
      constexpr Index kLeastToCompare = 12;
      const auto loss = [](const Record& record) {
        return record.errors.cwiseMin(kLargestCounted).squaredNorm() / kLargestCounted +
               record.errors.cwiseMin(kLargestCounted).sum();
      };
      Record best;
      for (size_t m = 0; m < candidates; ++m) {
        if (m == 1 && n < kLeastToCompare) continue;
        Record record{&methods()[m], Vector(n)};
        for (Index i = 0; i < n; ++i) record.estimates[i] = record.method->estimate(opinions[i]);
        record.errors = (record.estimates - rows_.log_times).cwiseAbs();
        if (best.method == nullptr || loss(record) < loss(best)) best = std::move(record);
      }
      std::vector<double> multiples(n);
      for (Index i = 0; i < n; ++i) multiples[i] = best.errors[i] / expected_error(best, near[i]);
      best.multiple =
          Sample(multiples).quantile(std::min(0.9 * static_cast<double>(n + 1) / static_cast<double>(n), 1.0));
      return best;
    };
    off_lines_ = choose(2);
    on_lines_ = choose(methods().size());
  }

  /// The lines know nothing of a point that is not among their axes' combinations, so `is_inside` must be false for it.
  Estimate at(const Vector& point, double roofline, bool is_inside) const {
    const Vector on_axes = point.head(rows_.axes);
    Opinions opinions{roofline, roofline + process_.at(point), {}, {}};
    if (is_inside) {
      opinions.neighbours = lines_.between_neighbours(on_axes);
      opinions.analogy = lines_.by_analogy(on_axes);
    }
    const Record& record = opinions.neighbours || opinions.analogy ? on_lines_ : off_lines_;
    const Neighbours near = nearest(on_axes, -1);
    opinions.weighted = weigh(opinions, near);
    return estimate(record, record.method->estimate(opinions), near);
  }

  /// For one of its rows, from the others.
  Estimate left_out(Index row) const {
    return estimate(on_lines_, on_lines_.estimates[row], nearest(rows_.points.row(row).head(rows_.axes), row));
  }

 private:
  /// One wild row should not decide among the methods, or widen all its neighbours' intervals.
  static constexpr double kLargestCounted = 0.3;

  struct Opinions {
    double roofline;
    double process;
    std::optional<double> neighbours;
    std::optional<double> analogy;
    double weighted = 0;

    /// The process, the two from lines, and their median. The process stands in for one that is lacking.
    Eigen::Array4d panel() const {
      const double a = analogy.value_or(process), b = neighbours.value_or(process);
      return {process, a, b, std::clamp(process, std::min(a, b), std::max(a, b))};
    }
  };
  struct Method {
    std::string_view name;
    double (*estimate)(const Opinions&);
  };
  /// A method's errors on rows that it has not seen, and the multiple of the nearby ones that holds 90% of them.
  struct Record {
    const Method* method = nullptr;
    Vector estimates{};
    Vector errors{};
    double multiple = 0;
  };
  struct Neighbours {
    std::vector<Index> rows;
    Vector distances;
  };

  static const std::vector<Method>& methods() {
    // The first two need no lines. The others fall back on the process where there are none.
    static const std::vector<Method> all{
        {"roofline and Gaussian process", [](const Opinions& of) { return of.process; }},
        {"fitted roofline", [](const Opinions& of) { return of.roofline; }},
        {"between neighbours", [](const Opinions& of) { return of.neighbours.value_or(of.process); }},
        {"analogy", [](const Opinions& of) { return of.analogy.value_or(of.process); }},
        {"mean of process and analogy",
         [](const Opinions& of) { return (of.process + of.analogy.value_or(of.process)) / 2; }},
        {"median of process, analogy and neighbours", [](const Opinions& of) { return of.panel()[3]; }},
        {"process, analogy and neighbours, by their errors nearby", [](const Opinions& of) { return of.weighted; }}};
    return all;
  }

  Neighbours nearest(const Vector& point, Index except) const {
    constexpr Index kCount = 12;
    Vector distances = Vector::Zero(rows_.points.rows());
    for (Index a = 0; a < rows_.axes; ++a) distances.array() += (rows_.points.col(a).array() - point[a]).abs();
    std::vector<Index> order(distances.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase(order, except);
    const auto end = order.begin() + std::min(kCount, std::ssize(order));
    std::ranges::partial_sort(order, end, {}, [&](Index i) { return distances[i]; });
    order.erase(end, order.end());
    return {order, distances(order)};
  }

  /// Each of the panel counts by how well it has predicted the rows nearby.
  double weigh(const Opinions& opinions, const Neighbours& near) const {
    Eigen::Array4d errors = 1e-4 + 0.3 * overall_panel_errors_;
    for (const Index row : near.rows) errors += 0.7 * panel_errors_.col(row) / static_cast<double>(near.rows.size());
    const Eigen::Array4d weights = errors.square().square().inverse();
    return (weights * opinions.panel()).sum() / weights.sum();
  }

  double expected_error(const Record& record, const Neighbours& near) const {
    constexpr double kLeast = 1e-3;
    if (near.rows.empty()) return kLeast;
    const double local = record.errors(near.rows).cwiseMin(kLargestCounted).mean();
    const double overall = record.errors.cwiseMin(kLargestCounted).mean();
    return (0.8 * local + 0.2 * overall + kLeast) * std::sqrt(0.5 + 0.5 * near.distances[0] / spacing_);
  }

  Estimate estimate(const Record& record, double centre, const Neighbours& near) const {
    // A few rows cannot show how wrong a fit is. From one alone, the time may be half or twice that.
    constexpr double kEnoughRows = 20;
    const auto n = static_cast<double>(rows_.points.rows());
    const double for_scarcity = std::max(0.7 * (1 / std::sqrt(n) - 1 / std::sqrt(kEnoughRows)) / 0.78, 0.0);
    return {centre, std::hypot(record.multiple * expected_error(record, near), for_scarcity), record.method->name};
  }

  RegionRows rows_;
  GaussianProcess process_;
  Lines lines_;
  double spacing_ = 1;
  Eigen::Array4Xd panel_errors_;
  Eigen::Array4d overall_panel_errors_;
  Record on_lines_;
  Record off_lines_;
};

}  // namespace kw::perfdb
