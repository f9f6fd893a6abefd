#pragma once

#include <Eigen/Core>

namespace kw::perfdb {

using Index = Eigen::Index;
using Vector = Eigen::VectorXd;
/// A row for each point.
using Matrix = Eigen::MatrixXd;

}  // namespace kw::perfdb
