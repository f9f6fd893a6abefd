#include "perfdb/predict/family.h"

#include "numeric/fail.h"
#include "numeric/statistics.h"
#include "perfdb/rows/text.h"

namespace kw::perfdb {
namespace {

/// What an interval gains for each way in which a query is not like the rows.
constexpr double kDoubtOfOtherTypes = 0.4;
constexpr double kDoubtOfUnrecorded = 0.2;

std::vector<bool> mask_of(const Family::Match& match) {
  std::vector<bool> mask(match.places.size());
  for (size_t i = 0; i < mask.size(); ++i) mask[i] = match.places[i] >= 0;
  return mask;
}

template <typename Rows>
Sample latencies_of(const Rows& rows) {
  std::vector<double> latencies(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) latencies[i] = rows[i]->latency;
  return Sample(latencies);
}

/// A type that the query leaves open is that of the rows.
double bytes_like(const std::vector<Traffic>& tensors, const std::vector<Traffic>& model) {
  double sum = 0;
  for (size_t i = 0; i < std::min(tensors.size(), model.size()); ++i)
    sum += tensors[i].elements * element_bytes(tensors[i].type.empty() ? model[i].type : tensors[i].type);
  return sum;
}

}  // namespace

std::string Family::key_of(const Workload& work) {
  std::string key = work.kind;
  for (const std::vector<Traffic>* tensors : {&work.inputs, &work.outputs})
    for (const Traffic& tensor : *tensors) key.append("|").append(tensor.type).append(" ").append(tensor.format);
  for (const Feature& feature : work.features) key.append(feature.text.empty() ? "#" : "$").append(feature.name);
  return key;
}

void Family::add(const Workload& work, const Row& row, const Statistics& times, int64_t number) {
  views_.clear();
  Location location{{}, work.flops, Workload::bytes_of(work.inputs)};
  for (size_t i = 0; i < work.features.size(); ++i) {
    const Feature& feature = work.features[i];
    location.values.push_back(
        feature.text.empty() ? feature.number : texts_[i].try_emplace(feature.text, texts_[i].size()).first->second);
  }
  const double latency = times.latency.value_or(0);
  rows_.push_back({std::move(location), Workload::bytes_of(work.outputs), latency,
                   times.deviation.value_or(0) / latency, stable_hash(row[column::kInputShapes]),
                   stable_hash(spell_row(row)), number});
}

std::optional<Family::Match> Family::match(const Workload& query) const {
  if (query.kind != first_.kind) return std::nullopt;
  Match found{.places = std::vector(first_.features.size(), -1)};
  const auto compare = [&](const std::vector<Traffic>& asked, const std::vector<Traffic>& held) {
    const auto differ = [](const std::string& a, const std::string& b) { return !a.empty() && !b.empty() && a != b; };
    for (size_t i = 0; i < std::min(asked.size(), held.size()); ++i)
      found.other_types +=
          (differ(asked[i].type, held[i].type) ? 2 : 0) + (differ(asked[i].format, held[i].format) ? 1 : 0);
  };
  compare(query.inputs, first_.inputs);
  compare(query.outputs, first_.outputs);
  for (size_t i = 0; i < query.features.size(); ++i) {
    const Feature& feature = query.features[i];
    auto own = std::ranges::find(first_.features, feature.name, &Feature::name);
    if (own == first_.features.end() && !feature.is_of_an_output)
      own = std::ranges::find(first_.features, folded(feature.name),
                              [](const Feature& each) { return folded(each.name); });
    if (own != first_.features.end() && own->text.empty() == feature.text.empty())
      found.places[own - first_.features.begin()] = static_cast<int>(i);
    else if (!feature.is_of_an_output)
      found.unrecorded.push_back(feature.name);
  }
  return found;
}

bool Family::counts_outputs(const Mask& mask) const {
  for (size_t i = 0; i < mask.size(); ++i)
    if (first_.features[i].is_of_an_output && !mask[i]) return false;
  return true;
}

Location Family::locate(const Workload& query, const Match& match) const {
  Location location{{}, query.flops, bytes_like(query.inputs, first_.inputs)};
  if (counts_outputs(mask_of(match))) location.bytes += bytes_like(query.outputs, first_.outputs);
  for (size_t i = 0; i < match.places.size(); ++i) {
    if (match.places[i] < 0) continue;
    const Feature& feature = query.features[match.places[i]];
    location.values.push_back(feature.text.empty()               ? feature.number
                              : texts_[i].contains(feature.text) ? texts_[i].at(feature.text)
                                                                 : -1);
  }
  return location;
}

Family::View& Family::view(const Mask& mask) {
  const auto [entry, is_new] = views_.try_emplace(mask);
  View& seen = entry->second;
  if (!is_new) return seen;
  const bool with_outputs = counts_outputs(mask);
  for (const Measured& row : rows_) {
    Location location{{}, row.location.flops, row.location.bytes + (with_outputs ? row.output_bytes : 0)};
    for (size_t i = 0; i < mask.size(); ++i)
      if (mask[i]) location.values.push_back(row.location.values[i]);
    std::vector<const Measured*>& repeats = seen.repeats[std::move(location)];
    repeats.push_back(&row);
    for (size_t i = 0; i < mask.size(); ++i) {
      // A text may be only a label, unless the times differ with it.
      constexpr double kNoise = 0.1;
      const Feature& feature = first_.features[i];
      if (row.location.values[i] != repeats[0]->location.values[i] &&
          (feature.text.empty() || std::abs(std::log(row.latency / repeats[0]->latency)) > kNoise))
        seen.ambiguity = feature.is_of_an_output ? column::kOutputShapes : feature.name;
    }
  }
  return seen;
}

Surface& Family::surface(const Mask& mask) {
  View& seen = view(mask);
  if (seen.surface) return *seen.surface;
  std::vector<Location> locations;
  std::vector<double> latencies;
  for (const auto& [location, repeats] : seen.repeats) {
    locations.push_back(location);
    latencies.push_back(latencies_of(repeats).median());
  }
  std::vector<bool> is_text;
  for (size_t i = 0; i < mask.size(); ++i)
    if (mask[i]) is_text.push_back(!texts_[i].empty());
  return seen.surface.emplace(locations, latencies, is_text, first_.work_is_known || first_.kind == "collective");
}

bool Family::has_measured(const Workload& query, const Match& match) {
  return view(mask_of(match)).repeats.contains(locate(query, match));
}

Prediction Family::predict(const Workload& query, const Row& row, const Match& match) {
  const Mask mask = mask_of(match);
  const View& seen = view(mask);
  if (!seen.ambiguity.empty())
    fail("the stored rows differ in `{}`, so the query must have that column too", seen.ambiguity);
  const Location location = locate(query, match);
  Prediction result;
  double spread = 0;
  if (const auto found = seen.repeats.find(location); found != seen.repeats.end()) {
    // Of rows that mean the same, those that are also spelt the same are the best evidence.
    std::vector<const Measured*> repeats = found->second;
    for (const auto& [member, text] : {std::pair(&Measured::input_spelling, row[column::kInputShapes]),
                                       std::pair(&Measured::spelling, spell_row(row))}) {
      const auto differs = [&, member = member, hash = stable_hash(text)](const Measured* each) {
        return each->*member != hash;
      };
      if (!std::ranges::all_of(repeats, differs)) std::erase_if(repeats, differs);
    }
    const Sample times = latencies_of(repeats);
    result = {.latency_us = times.median(), .source = Source::measured};
    for (const Measured* each : repeats)
      spread = std::max({spread, kNinetyPercent * each->scatter, std::abs(std::log(each->latency / times.median()))});
    if (spread == 0) spread = surface(mask).at(location).spread;
  } else {
    const Answer answer = surface(mask).at(location);
    result = {.latency_us = answer.latency,
              .source = answer.is_outside ? Source::extrapolated : Source::interpolated,
              .method = std::string(answer.method)};
    spread = answer.spread;
  }
  if (match.other_types > 0 || !match.unrecorded.empty()) {
    result.source = Source::extrapolated;
    result.reason = match.other_types > 0
                        ? "the nearest rows have other types or formats: " + types()
                        : fmt::format("the rows do not record `{}`", fmt::join(match.unrecorded, "`, `"));
    spread = std::hypot(spread, match.other_types > 0 ? kDoubtOfOtherTypes : kDoubtOfUnrecorded);
  }
  result.low_us = result.latency_us * std::exp(-spread);
  result.high_us = result.latency_us * std::exp(spread);
  result.rows = std::ssize(rows_);
  return result;
}

std::string Family::types() const {
  std::string text;
  for (const Traffic& tensor : first_.inputs)
    text += (text.empty() ? "" : ";") + tensor.type +
            (tensor.format.empty() || tensor.format == "ND" ? "" : " " + tensor.format);
  return text;
}

std::vector<std::pair<int64_t, Answer>> Family::cross_validate() {
  const Mask all(first_.features.size(), true);
  std::vector<std::pair<int64_t, Answer>> answers;
  size_t place = 0;
  for (const auto& [location, repeats] : view(all).repeats) {
    const Answer answer = surface(all).left_out(place++);
    for (const Measured* row : repeats) answers.emplace_back(row->number, answer);
  }
  return answers;
}

}  // namespace kw::perfdb
