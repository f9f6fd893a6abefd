#include "perfdb/predict/family.h"

#include "support/fail.h"
#include "support/statistics.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

/// What an interval gains for each way in which a query is not like the rows.
constexpr double kDoubtOfOtherTypes = 0.4;
constexpr double kDoubtOfUnrecorded = 0.2;

/// A few delayed samples inflate the deviation, but not the distance from the least to the median.
double spread_of(const Statistics& times) {
  constexpr double kLeastLimit = 0.05;
  if (!times.deviation || !times.latency) return 0;
  const double spread = std::log1p(kNinetyPercent * *times.deviation / *times.latency);
  if (!times.least || !times.median) return spread;
  // A profile's time is a mean, which they move too.
  return std::max(std::min(spread, kLeastLimit + 2 * std::log(std::max(*times.median / *times.least, 1.0))),
                  std::abs(std::log(*times.latency / *times.median)));
}

/// How far repeats lie from their median, but for any that is far further than the others.
template <typename Rows>
double spread_of(const Rows& repeats, double median) {
  constexpr double kLeastLimit = 0.1, kFar = 4;
  const Sample apart(mapped(repeats, [&](const auto* each) { return std::abs(std::log(each->latency / median)); }));
  const Sample spreads(mapped(repeats, [](const auto* each) { return each->spread; }));
  return std::max(std::min(apart.quantile(1), kLeastLimit + kFar * apart.median()), spreads.median());
}

void add_reason(Prediction& result, const std::string& reason) {
  if (!reason.empty()) result.reason += (result.reason.empty() ? "" : "; ") + reason;
}

/// Of those tensors that the rows have too.
double bytes_like(const std::vector<Traffic>& tensors, const std::vector<Traffic>& model) {
  return Workload::bytes_of(std::span(tensors).first(std::min(tensors.size(), model.size())));
}

}  // namespace

std::string Family::key_of(const Workload& work) {
  std::string key = work.kind;
  for (const std::vector<Traffic>* tensors : {&work.inputs, &work.outputs})
    for (const Traffic& tensor : *tensors) key.append("|").append(tensor.type).append(" ").append(tensor.format);
  for (const Feature& feature : work.features) key.append(feature.text.empty() ? "#" : "$").append(feature.name);
  return key;
}

void Family::add(const Workload& work, const Row& row, const Statistics& times, int64_t number, double prior_us) {
  views_.clear();
  Location location{{}, work.flops, Workload::bytes_of(work.inputs)};
  for (size_t i = 0; i < work.features.size(); ++i) {
    const Feature& feature = work.features[i];
    location.values.push_back(
        feature.text.empty() ? feature.number : texts_[i].try_emplace(feature.text, texts_[i].size()).first->second);
  }
  const double latency = times.latency.value_or(0);
  const uint64_t shapes = stable_hash(row[column::kInputShapes]);
  rows_.push_back({std::move(location), Workload::bytes_of(work.outputs), latency, prior_us, spread_of(times), shapes,
                   stable_hash(spell_row(row)), number, row[column::kNote]});
  if (const double roofline = peaks_ ? peaks_->bound(work) : 0; latency < roofline) {
    double& least = least_shares_.try_emplace(std::ilogb(roofline), 1).first->second;
    least = std::min(least, latency / roofline);
  }
  for (size_t i = 0; i < work.readings.size(); ++i)
    if (!work.readings[i].is_assumed) told_[i][shapes].insert(work.readings[i].value);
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

Location Family::locate(const Workload& asked, const Match& match) const {
  const Workload query = typed(asked);
  Location location{{}, query.flops, bytes_like(query.inputs, first_.inputs)};
  // Another type's arithmetic counts as so much of the rows' own.
  if (match.other_types > 0 && query.flops > 0)
    location.flops *= default_costs(peaks_, query).flop / default_costs(peaks_, first_).flop;
  if (counts_outputs(match.mask())) location.bytes += bytes_like(query.outputs, first_.outputs);
  for (size_t i = 0; i < match.places.size(); ++i) {
    if (match.places[i] < 0) continue;
    const Feature& feature = query.features[match.places[i]];
    location.values.push_back(feature.text.empty()               ? feature.number
                              : texts_[i].contains(feature.text) ? texts_[i].at(feature.text)
                                                                 : -1);
  }
  return location;
}

Workload Family::typed(Workload query) const {
  const bool is_wider = !query.inputs.empty() && !first_.inputs.empty() && !query.inputs[0].type.empty() &&
                        element_bytes(query.inputs[0].type) >= element_bytes(first_.inputs[0].type);
  for (const auto& [asked, held] : {std::pair(&query.inputs, &first_.inputs), {&query.outputs, &first_.outputs}})
    for (size_t i = 0; i < std::min(asked->size(), held->size()); ++i)
      if (std::string& type = (*asked)[i].type; type.empty())
        type = is_wider && (*held)[i].type == first_.inputs[0].type ? query.inputs[0].type : (*held)[i].type;
  return query;
}

std::string Family::assumptions(const Workload& query, const Row& row) const {
  Prediction said;
  for (const auto& [place, by_shapes] : told_) {
    const Reading& reading = query.readings.at(place);
    if (!reading.is_assumed) continue;
    const auto twins = by_shapes.find(stable_hash(row[column::kInputShapes]));
    if (twins != by_shapes.end() && twins->second != std::set{reading.value})
      fail("stored rows of these shapes are not all of {}, so the query must have {}", reading.assumption,
           reading.columns);
    add_reason(said, reading.explain());
  }
  return said.reason;
}

void Family::keep_above_roofline(const Workload& query, const Match& match, Prediction& result) const {
  if (!peaks_ || !query.work_is_known || query.may_touch_less) return;
  const double roofline = peaks_->bound(typed(query));
  // It may beat the roofline as far as rows of about its size have.
  constexpr double kOctaves = 1.5;
  double least = roofline;
  for (const auto& [octave, share] : least_shares_)
    if (match.other_types == 0 && result.latency_us < roofline &&
        std::abs(octave - std::log2(roofline) + 0.5) <= kOctaves)
      least = std::min(least, share * roofline);
  if (result.source != Source::measured && result.latency_us < least) {
    result.high_us *= least / result.latency_us;
    result.latency_us = least;
    result.method = "peaks of " + peaks_->name;
  }
  result.low_us = std::min(std::max(result.low_us, least), result.latency_us);
  if (result.source != Source::measured && result.latency_us < roofline)
    add_reason(result, "like the rows near it, it is faster than the peaks of " + peaks_->name + " allow");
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
      if (row.location.values[i] != repeats[0]->location.values[i] && !feature.is_a_label &&
          (feature.text.empty() || std::abs(std::log(row.latency / repeats[0]->latency)) > kNoise))
        seen.ambiguity = feature.is_of_an_output ? column::kOutputShapes : feature.name;
    }
  }
  return seen;
}

Surface& Family::surface(const Mask& mask) {
  View& seen = view(mask);
  if (seen.surface) return *seen.surface;
  const auto latencies =
      mapped(seen.repeats, [](const auto& each) { return Sample(mapped(each.second, &Measured::latency)).median(); });
  std::vector<bool> is_text;
  for (size_t i = 0; i < mask.size(); ++i)
    if (mask[i]) is_text.push_back(!texts_[i].empty());
  const bool is_known = first_.work_is_known || first_.kind == "collective";
  seen.surface = fit_surface(keys_of(seen.repeats), latencies,
                             mapped(seen.repeats, [](const auto& each) { return each.second[0]->prior_us; }), is_text,
                             is_known ? std::optional(default_costs(peaks_, first_)) : std::nullopt);
  return *seen.surface;
}

bool Family::has_measured(const Workload& query, const Match& match) {
  return view(match.mask()).repeats.contains(locate(query, match));
}

Prediction Family::predict(const Workload& query, const Row& row, const Match& match, const Means& means) {
  const Mask mask = match.mask();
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
    const Sample times = Sample(mapped(repeats, &Measured::latency));
    result = {.latency_us = times.median(), .source = Source::measured, .reason = repeats.back()->note};
    spread = spread_of(repeats, times.median());
    if (spread == 0) spread = surface(mask).at(location, means).spread;
  } else {
    const Answer answer = surface(mask).at(location, means);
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
  if (const std::string assumed = assumptions(query, row); !assumed.empty()) {
    result.source = std::max(result.source, Source::interpolated);
    add_reason(result, assumed);
  }
  result.low_us = result.latency_us * std::exp(-spread);
  result.high_us = result.latency_us * std::exp(spread);
  keep_above_roofline(query, match, result);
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
  std::ptrdiff_t place = 0;
  for (const auto& [location, repeats] : view(all).repeats) {
    const Answer answer = surface(all).left_out(place++);
    for (const Measured* row : repeats) answers.emplace_back(row->number, answer);
  }
  return answers;
}

}  // namespace kw::perfdb
