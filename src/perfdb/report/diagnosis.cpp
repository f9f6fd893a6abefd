#include "perfdb/report/diagnosis.h"

#include "kernwright/error.h"
#include "perfdb/import/measurement_files.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

Diagnosis diagnosis_of(const std::string& kernel, const Row& row, TablePredictor* predictor,
                       const std::optional<Peaks>& peaks) {
  const Statistics times(row);
  Diagnosis it{kernel,
               spell_row(row),
               times.samples.value_or(1),
               times.latency.value_or(0),
               {.reason = "its work is not known"}};
  try {
    if (predictor != nullptr) it.expected = predictor->predict(kernel, row.unmeasured());
  } catch (const Error& ambiguity) {
    it.expected = {.reason = ambiguity.what()};
  }
  const Workload work(kernel, row);
  if (!peaks || peaks->bandwidth == 0 || !work.work_is_known || work.may_touch_less || !work.lacks.empty()) return it;
  it.roofline_us = peaks->bound(work);
  if (it.expected.source <= Source::extrapolated) return it;
  // An estimate's own interval allows for a poor kernel, which is what is looked for here.
  constexpr double kMargin = 1.25;
  it.expected = peaks->estimate(work);
  it.expected.high_us = kMargin * it.expected.latency_us;
  return it;
}

}  // namespace

double Diagnosis::saving_us() const {
  return mean_us > expected.high_us ? launches * (mean_us - expected.latency_us) : 0;
}

ProfileDiagnosis diagnose(const std::vector<std::string>& profiles, TablePredictor* predictor,
                          const std::optional<Peaks>& peaks) {
  ProfileDiagnosis all;
  const MeasurementFiles found(profiles);
  for (const std::filesystem::path& file : found.files()) {
    std::vector<std::pair<std::string, Row>> rows;
    const FileSummary summary = found.read(
        file, [&](const std::string& kernel, const Row& row, const std::string&) { rows.emplace_back(kernel, row); });
    if (!summary.is_profile)
      fail("{}: it is a table, and not a profile such as kernel_details.csv or a trace of PyTorch's", file.string());
    for (const auto& [kernel, row] : rows) all.kernels.push_back(diagnosis_of(kernel, row, predictor, peaks));
    for (const auto& [reason, count] : summary.left_out) all.left_out[reason] += count;
  }
  std::ranges::stable_sort(all.kernels, std::greater(),
                           [](const Diagnosis& it) { return std::pair(it.saving_us(), it.launches * it.mean_us); });
  return all;
}

}  // namespace kw::perfdb
