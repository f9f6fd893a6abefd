// Holds a profile's kernels against the database and the roofline.
#pragma once

#include "perfdb/predict/table_predictor.h"

namespace kw::perfdb {

/// The launches of one kernel type that have the same tensors.
struct Diagnosis {
  /// Of all its launches, if each took the expected time. 0 while it is within that time's interval.
  double saving_us() const;

  std::string kernel, shapes;
  double launches, mean_us;
  /// From rows of its own types and about its size; or else from the roofline, at what kernels usually reach of it.
  Prediction expected;
  std::optional<double> roofline_us{};  ///< At the peaks themselves.
};

struct ProfileDiagnosis {
  std::vector<Diagnosis> kernels{};  ///< The largest saving first.
  std::map<std::string, int64_t> left_out{};
};

/// Without a predictor there is only the roofline.
ProfileDiagnosis diagnose(const std::vector<std::string>& profiles, TablePredictor* predictor,
                          const std::optional<Peaks>& peaks);

}  // namespace kw::perfdb
