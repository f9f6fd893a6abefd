// The fit of rows that lie together: each method, the one that cross-validation prefers, and its errors.
#pragma once

#include <string_view>

#include "perfdb/predict/gaussian_process.h"
#include "perfdb/predict/lines.h"

namespace kw::perfdb {

struct RegionRows {
  RegionRows subset(const std::vector<Index>& rows) const;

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
  Region(RegionRows rows, const Covariance& covariance);

  /// The lines know nothing of a point that is not among their axes' combinations, so `is_inside` must be false for it.
  Estimate at(const Vector& point, double roofline, bool is_inside) const;
  /// For one of its rows, from the others.
  Estimate left_out(Index row) const;

 private:
  struct Opinions {
    double roofline;
    double process;
    std::optional<double> neighbours;
    std::optional<double> analogy;
    double weighted = 0;

    /// The process, the two from lines, and their median. The process stands in for one that is lacking.
    Eigen::Array4d panel() const;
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

  static const std::vector<Method>& methods();
  Neighbours nearest(const Vector& point, Index except) const;
  /// Each of the panel counts by how well it has predicted the rows nearby.
  double weigh(const Opinions& opinions, const Neighbours& near) const;
  double usual_error(const Record& record, const Neighbours& near) const;
  Estimate estimate(const Record& record, double centre, const Neighbours& near) const;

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
