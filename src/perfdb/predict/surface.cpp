#include "perfdb/predict/surface.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "perfdb/predict/growth.h"
#include "perfdb/predict/lattice.h"
#include "perfdb/predict/region.h"
#include "perfdb/predict/roofline.h"

namespace kw::perfdb {
namespace {

/// A region's fit takes the cube of this.
constexpr Index kRegionRows = 1000;
constexpr Index kRowsForCovariance = 8192;
constexpr Index kMostCoordinates = 24;
constexpr double kTolerance = 1e-6;
/// What an interval gains for each octave beyond the rows: along an axis that they cover, and in a direction that they
/// say nothing about, where the time might not grow at all or might double.
constexpr double kDoubtAlongAxis = 0.2;
constexpr double kDoubtUnseen = 0.45;
/// However far it is, an answer is no less sure than a known device's roofline makes it.
constexpr double kMostDoubt = 1;
constexpr double kOctavesOfLikeWork = 0.5;

double logarithm(double size) { return size == 0 ? -1 : std::clamp(std::log2(size), -32.0, 128.0); }

/// Turns a location into a point. A value that follows from others, as a total does from its factors, is no axis.
class Coordinates {
 public:
  Coordinates(const std::vector<Location>& locations, const std::vector<bool>& is_text)
      : texts_(Vector::Zero(std::ssize(is_text))) {
    const Index n = std::ssize(locations), count = texts_.size();
    for (Index c = 0; c < count; ++c)
      for (Index i = 0; is_text[c] && i < n; ++i) texts_[c] = std::max(texts_[c], locations[i].values[c] + 1);
    Matrix all(n, count);
    for (Index i = 0; i < n; ++i) all.row(i) = scaled(locations[i]);
    least_ = all.colwise().minCoeff();
    most_ = all.colwise().maxCoeff();
    mean_ = all.colwise().mean();
    all.rowwise() -= mean_.transpose();
    // Gram-Schmidt from the last, since cells are more basic than the shapes that are made of them.
    relations_ = Matrix::Identity(count, count);
    for (Index c = count; c-- > 0;) {
      for (const Index axis : axes_) {
        if (texts_[c] > 0 || texts_[axis] > 0) continue;
        const double share = all.col(axis).dot(all.col(c)) / all.col(axis).squaredNorm();
        all.col(c) -= share * all.col(axis);
        relations_.col(c) -= share * relations_.col(axis);
      }
      (all.col(c).cwiseAbs().maxCoeff() > kTolerance ? axes_ : followers_).push_back(c);
    }
  }

  Index axes() const { return std::min(std::ssize(axes_), kMostCoordinates); }

  /// The axes; the products of pairs of them, if they are few; the traffic; and the arithmetic.
  Vector point(const Location& location) const {
    constexpr Index kMostPaired = 4;
    const Vector values = scaled(location);
    std::vector<double> all(axes());
    for (Index a = 0; a < axes(); ++a) all[a] = values[axes_[a]];
    for (Index a = 0; a < axes() && axes() > 2 && axes() <= kMostPaired; ++a)
      for (Index b = 0; b < a; ++b) all.push_back(std::min(all[a] + all[b], 128.0));
    all.insert(all.end(), {logarithm(location.bytes), logarithm(location.flops)});
    return Vector::Map(all.data(), std::ssize(all));
  }

  double product_of_sizes(const Location& location) const {
    double product = 1;
    for (const Index axis : axes_) product *= texts_[axis] > 0 ? 1 : std::max(location.values[axis], 1.0);
    return std::min(product, 1e100);
  }

  /// 0 among the rows.
  double doubt(const Location& location) const {
    const Vector values = scaled(location), beyond = (least_ - values).cwiseMax(values - most_).cwiseMax(0);
    double unseen = 0;
    for (const Index c : followers_) unseen = std::max(unseen, std::abs(relations_.col(c).dot(values - mean_)));
    double along = 0;
    for (const Index c : axes_)
      along += std::max(beyond[c], std::sqrt(beyond[c])) * (texts_[c] > 0 ? kDoubtUnseen / kDoubtAlongAxis : 1);
    return kDoubtAlongAxis * along + (unseen > 100 * kTolerance ? kDoubtUnseen * unseen : 0);
  }

 private:
  Vector scaled(const Location& location) const {
    Vector values(texts_.size());
    for (Index c = 0; c < values.size(); ++c) {
      const double value = location.values[c];
      values[c] = texts_[c] == 0 ? logarithm(value) : value < 0 ? -1 : value * std::min(1.0, 16 / texts_[c]);
    }
    return values;
  }

  Vector texts_;  // how many there are of each value; 0 for a size
  Vector least_, most_, mean_;
  Matrix relations_;  // a follower's column, times the centred values, is 0 at every row
  std::vector<Index> axes_, followers_;
};

/// A box of the axes. It is cut in two, or fitted, when it is first needed.
struct Node {
  std::vector<Index> rows;
  Index axis = 0;
  double cut = 0;
  std::vector<Node> halves{};
  std::unique_ptr<Region> region{};
};

class Fit final : public Surface {
 public:
  Fit(const std::vector<Location>& locations, const std::vector<double>& latencies, const std::vector<double>& priors,
      const std::vector<bool>& is_text, const std::optional<DefaultCosts>& defaults)
      : coordinates_(locations, is_text), defaults_(defaults), works_(locations.size()) {
    const Index n = std::ssize(locations);
    Vector flops(n), bytes(n);
    rows_ = {Matrix(n, coordinates_.point(locations[0]).size()), coordinates_.axes(), Vector(n), Vector(n), {}};
    for (Index i = 0; i < n; ++i) {
      rows_.points.row(i) = coordinates_.point(locations[i]);
      rows_.log_times[i] = std::log(latencies[i]);
      flops[i] = flops_of(locations[i]);
      bytes[i] = locations[i].bytes;
      works_[i] = work_of(locations[i]);
    }
    most_work_ = rows_.points.rightCols(2).colwise().maxCoeff();
    roofline_ = Roofline(flops, bytes, rows_.log_times);
    if (defaults) envelope_.emplace(*defaults, flops, bytes, rows_.log_times);
    for (Index i = 0; i < n; ++i) rows_.rooflines[i] = roofline_.log_time(flops[i], bytes[i]);
    rows_.noisiness = (rows_.rooflines.minCoeff() - rows_.rooflines.array()).exp();
    prior_ = Prior(flops, bytes, Vector::Map(priors.data(), n), rows_.log_times - rows_.rooflines);
    for (Index i = 0; i < n; ++i) rows_.rooflines[i] += prior_.bend(flops[i], bytes[i], priors[i]);
    root_.rows.resize(n);
    std::iota(root_.rows.begin(), root_.rows.end(), 0);
  }

  Answer at(const Location& location, const Means& means) override {
    const Vector point = coordinates_.point(location);
    double doubt = coordinates_.doubt(location);
    const double roofline = roofline_.log_time(flops_of(location), location.bytes) +
                            prior_.bend(flops_of(location), location.bytes, means.prior_us);
    const bool interpolates = means.effort == Effort::quick && is_a_grid();
    auto [centre, half_width, method] =
        interpolates ? on_the_grid(point, roofline, doubt) : leaf_for(point).region->at(point, roofline, doubt == 0);
    if (doubt > 0 && !interpolates) {
      if (!growth_) growth_.emplace(rows_.points.leftCols(rows_.axes), works_, rows_.log_times);
      centre = growth_->adjust(point.head(rows_.axes), work_of(location), centre);
    }
    const double restrained = envelope_ ? envelope_->restrain(centre, location.flops, location.bytes) : centre;
    // Each size may lie among the rows', and yet all together make far more work.
    const double beyond = (point.tail(2) - most_work_).maxCoeff() - kOctavesOfLikeWork;
    if (doubt == 0 && beyond > 0) doubt = kDoubtAlongAxis * beyond;
    if (defaults_ && defaults_->are_the_devices) doubt /= std::hypot(1, doubt / kMostDoubt);
    return {std::exp(restrained), std::hypot(half_width, doubt), doubt > 0,
            restrained == centre ? method : "default roofline, within the rows' range"};
  }

  Answer left_out(Index row) override {
    const Node& leaf = leaf_for(rows_.points.row(row));
    const Index place = std::ranges::lower_bound(leaf.rows, row) - leaf.rows.begin();
    const auto [centre, half_width, method] = leaf.region->left_out(std::min(place, std::ssize(leaf.rows) - 1));
    return {std::exp(centre), half_width, false, method};
  }

 private:
  double flops_of(const Location& location) const {
    return defaults_ ? location.flops : coordinates_.product_of_sizes(location);
  }

  double work_of(const Location& location) const {
    return flops_of(location) > 0 ? flops_of(location) : location.bytes;
  }

  bool is_a_grid() {
    if (!lattice_) {
      lattice_.emplace(rows_.points.leftCols(rows_.axes), rows_.log_times - rows_.rooflines);
      is_dense_ = lattice_->is_dense();
    }
    return is_dense_;
  }

  /// The rows around the point show how far it may be off. The grid may have a corner missing, which adds to `doubt`.
  Estimate on_the_grid(const Vector& point, double roofline, double& doubt) const {
    constexpr double kNoise = 0.03;
    const auto [mean, square, beyond] = lattice_.value().at(point.head(rows_.axes));
    if (beyond > Lattice::kSmallGap) doubt = std::max(doubt, kDoubtAlongAxis * beyond);
    return {roofline + mean, std::hypot(kNoise, kNinetyPercent * std::sqrt(std::max(square - mean * mean, 0.0))),
            "roofline and the grid's nearest rows"};
  }

  const Covariance& covariance() {
    if (covariance_) return *covariance_;
    const Index n = rows_.points.rows();
    std::vector<Index> spread_out;
    for (Index i = 0; i < n; i += 1 + n / kRowsForCovariance) spread_out.push_back(i);
    const RegionRows some = rows_.subset(spread_out);
    return covariance_.emplace(Covariance::fit(some.points, some.log_times - some.rooflines, some.noisiness));
  }

  /// Across its widest axis. The halves overlap a little, so that a point near the cut has neighbours on both sides.
  void cut_in_two(Node& node) const {
    const Matrix points = rows_.points(node.rows, Eigen::seqN(0, std::max<Index>(rows_.axes, 1)));
    if ((points.rowwise() - points.colwise().mean()).colwise().squaredNorm().maxCoeff(&node.axis) < kTolerance) {
      node.rows.resize(kRegionRows);
      return;
    }
    std::vector<double> values(points.col(node.axis).begin(), points.col(node.axis).end());
    std::ranges::sort(values);
    const size_t n = values.size(), overlap = std::min<size_t>(n / 12, kRegionRows / 2);
    const double last_below = *(std::ranges::lower_bound(values, values.back()) - 1);
    node.cut = std::min(values[(n - 1) / 2], last_below);
    const double low_end = std::clamp(values[n / 2 + overlap], node.cut, last_below);
    const double high_start = std::max(values[n / 2 - overlap], *std::ranges::upper_bound(values, values[0]));
    node.halves.resize(2);
    for (const Index row : std::exchange(node.rows, {})) {
      if (rows_.points(row, node.axis) <= low_end) node.halves[0].rows.push_back(row);
      if (rows_.points(row, node.axis) >= high_start) node.halves[1].rows.push_back(row);
    }
  }

  Node& leaf_for(const Vector& point) {
    for (Node* node = &root_;; node = &node->halves[point[node->axis] <= node->cut ? 0 : 1]) {
      if (std::ssize(node->rows) > kRegionRows) cut_in_two(*node);
      if (!node->halves.empty()) continue;
      if (!node->region) node->region = std::make_unique<Region>(rows_.subset(node->rows), covariance());
      return *node;
    }
  }

  Coordinates coordinates_;
  std::optional<DefaultCosts> defaults_;
  Vector works_;
  RegionRows rows_;
  Vector most_work_;  // the points' last two coordinates
  Roofline roofline_;
  Prior prior_;
  std::optional<Envelope> envelope_;
  std::optional<Covariance> covariance_;
  std::optional<Lattice> lattice_;
  bool is_dense_ = false;
  std::optional<Growth> growth_;
  Node root_;
};

}  // namespace

std::unique_ptr<Surface> fit_surface(const std::vector<Location>& locations, const std::vector<double>& latencies,
                                     const std::vector<double>& priors, const std::vector<bool>& is_text,
                                     const std::optional<DefaultCosts>& defaults) {
  return std::make_unique<Fit>(locations, latencies, priors, is_text, defaults);
}

}  // namespace kw::perfdb
