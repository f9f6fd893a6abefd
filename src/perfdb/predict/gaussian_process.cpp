#include "perfdb/predict/gaussian_process.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <numeric>

#include "support/random.h"

namespace kw::perfdb {
namespace {

using Eigen::ArrayXd, Eigen::ArrayXXd;

constexpr double kJitter = 1e-6;
constexpr double kSame = 1 - 1e-9;

/// Three for each coordinate and three more, all without bounds.
struct Parameters {
  static ArrayXd start(Index coordinates, double variance) {
    ArrayXd all(3 * coordinates + 3);
    all << ArrayXd::Constant(coordinates, 1), ArrayXd::Constant(coordinates, -1), ArrayXd::Constant(coordinates, -2),
        std::log(variance + 1e-3), -8, -6;
    return all;
  }

  explicit Parameters(const ArrayXd& all) : count(all.size() / 3 - 1) {
    const auto logistic = [&](Index part) -> ArrayXd { return 1 / (1 + (-all.segment(part * count, count)).exp()); };
    own_share = logistic(2);
    covariance.constant = logistic(0);
    covariance.fading = (1 - covariance.constant) * (1 - own_share);
    covariance.own = (1 - covariance.constant) * own_share;
    // Coordinates reach 128, and exp(rate x) must be finite.
    covariance.rate = all.segment(count, count).exp().min(5);
    covariance.variance = std::exp(all[3 * count]);
    covariance.least_noise = std::exp(all[3 * count + 1]);
    covariance.short_noise = std::exp(all[3 * count + 2]);
  }

  Index count;
  ArrayXd own_share;
  Covariance covariance;
};

/// The inverse of the lower Cholesky factor, which is a third of the work of the whole inverse.
Matrix inverse_factor(const Matrix& covariances) {
  constexpr Index kPanel = 96;
  const Eigen::LLT<Matrix> factor(covariances);
  const Index n = covariances.rows();
  Matrix inverse = Matrix::Identity(n, n);
  for (Index first = 0; first < n; first += kPanel)
    factor.matrixLLT()
        .bottomRightCorner(n - first, n - first)
        .triangularView<Eigen::Lower>()
        .solveInPlace(inverse.block(first, first, n - first, std::min(kPanel, n - first)));
  return inverse;
}

/// Of the negative log likelihood.
ArrayXd gradient(const Parameters& parameters, const Matrix& points, const Vector& values, const Vector& noisiness) {
  const Covariance& c = parameters.covariance;
  const Index n = points.rows(), count = parameters.count;
  std::vector<ArrayXXd> decays(count);
  const auto factor = [&](Index d) {
    return c.constant[d] + c.fading[d] * decays[d] + c.own[d] * (decays[d] > kSame).cast<double>();
  };
  ArrayXXd signal = ArrayXXd::Constant(n, n, c.variance);
  for (Index d = 0; d < count; ++d) {
    const Vector rising = (c.rate[d] * points.col(d).array()).exp();
    const ArrayXXd ratios = rising * rising.cwiseInverse().transpose();
    decays[d] = ratios.min(ratios.transpose());
    signal *= factor(d);
  }
  Matrix covariances = signal;
  covariances.diagonal().array() += c.least_noise + c.short_noise * noisiness.array() + kJitter;
  const Matrix root = inverse_factor(covariances);
  const Matrix inverse = root.transpose() * root;
  const Vector weights = inverse * values;
  const Matrix outer = (inverse - weights * weights.transpose()) / 2;
  signal *= outer.array();

  ArrayXd slopes = ArrayXd::Zero(3 * count + 3);
  for (Index d = 0; d < count; ++d) {
    double all = 0, faded = 0, same = 0, stretched = 0;
    for (Index j = 0; j < n; ++j) {
      for (Index i = j; i < n; ++i) {
        const double decay = decays[d](i, j), is_same = decay > kSame ? 1 : 0;
        const double rest =
            (i == j ? 1 : 2) * signal(i, j) / (c.constant[d] + c.fading[d] * decay + c.own[d] * is_same);
        all += rest;
        faded += rest * decay;
        same += rest * is_same;
        stretched += rest * decay * std::abs(points(i, d) - points(j, d));
      }
    }
    slopes[d] = c.constant[d] * ((1 - c.constant[d]) * all - c.fading[d] * faded - c.own[d] * same);
    slopes[count + d] = -c.fading[d] * c.rate[d] * stretched;
    slopes[2 * count + d] = c.fading[d] * parameters.own_share[d] * (same - faded);
  }
  slopes.tail(3) << signal.sum(), c.least_noise * outer.trace(), c.short_noise * outer.diagonal().dot(noisiness);
  return slopes;
}

/// Half of those nearest to one of them, so that both near and far pairs are among them.
std::vector<Index> neighbourhood(const Matrix& points, Random& random) {
  constexpr Index kSize = 192;
  std::vector<Index> chosen(points.rows());
  std::iota(chosen.begin(), chosen.end(), 0);
  if (points.rows() <= kSize) return chosen;
  const Vector distances = (points.rowwise() - points.row(random.pick(chosen))).cwiseAbs().rowwise().sum();
  const auto end = chosen.begin() + std::min(2 * kSize, points.rows());
  std::ranges::partial_sort(chosen, end, {}, [&](Index i) { return std::pair(distances[i], i); });
  chosen.erase(end, chosen.end());
  random.shuffle(chosen);
  chosen.resize(kSize);
  return chosen;
}

}  // namespace

Covariance Covariance::fit(const Matrix& points, const Vector& values, const Vector& noisiness) {
  constexpr int kSteps = 50;
  // A prior, which matters only for a few points.
  constexpr double kPull = 0.2;
  const ArrayXd start = Parameters::start(points.cols(), values.squaredNorm() / static_cast<double>(values.size()));
  ArrayXd all = start, momentum = ArrayXd::Zero(all.size()), energy = momentum;
  Random random(0);
  // Adam, with a step that falls to nothing.
  for (int step = 1; step <= kSteps; ++step) {
    const std::vector<Index> some = neighbourhood(points, random);
    const ArrayXd slopes =
        gradient(Parameters(all), points(some, Eigen::all), values(some), noisiness(some)) + kPull * (all - start);
    momentum = 0.9 * momentum + 0.1 * slopes;
    energy = 0.99 * energy + 0.01 * slopes.square();
    all -= 0.3 * (kSteps + 1 - step) / kSteps * momentum / (1 - std::pow(0.9, step)) /
           ((energy / (1 - std::pow(0.99, step))).sqrt() + 1e-8);
  }
  return Parameters(all).covariance;
}

GaussianProcess::GaussianProcess(Covariance covariance, Matrix points, const Vector& values, const Vector& noisiness)
    : covariance_(std::move(covariance)),
      points_(std::move(points)),
      rising_((points_.array().rowwise() * covariance_.rate.transpose()).exp()),
      falling_(rising_.inverse()) {
  constexpr int kRounds = 3;
  const Index n = points_.rows();
  Matrix covariances(n, n);
  for (Index i = 0; i < n; ++i) covariances.col(i) = covariances_with(points_.row(i));
  const ArrayXd diagonal =
      covariance_.variance + covariance_.least_noise + covariance_.short_noise * noisiness.array() + kJitter;
  ArrayXd extra = ArrayXd::Zero(n);
  for (int round = 0; round < kRounds; ++round) {
    covariances.diagonal() = diagonal + extra;
    const Matrix root = inverse_factor(covariances);
    const ArrayXd variances = root.colwise().squaredNorm().array().inverse();
    weights_ = root.transpose() * (root * values);
    const ArrayXd errors = weights_.array() * variances;
    left_out_ = values.array() - errors;
    extra = (errors.square() - 2 * (variances - extra)).max(0) / 2;
  }
}

double GaussianProcess::at(const Vector& point) const { return covariances_with(point).matrix().dot(weights_); }

ArrayXd GaussianProcess::covariances_with(const Vector& point) const {
  const Covariance& c = covariance_;
  ArrayXd product = ArrayXd::Constant(points_.rows(), c.variance), decay(points_.rows());
  for (Index d = 0; d < points_.cols(); ++d) {
    const double rising = std::exp(c.rate[d] * point[d]);
    decay = (rising_.col(d) * (1 / rising)).min(falling_.col(d) * rising);
    // A step at kSame, in a form that has vector instructions.
    product *= c.constant[d] + c.fading[d] * decay + c.own[d] * ((decay - kSame) * 1e12).max(0).min(1);
  }
  return product;
}

}  // namespace kw::perfdb
