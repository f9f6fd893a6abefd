// The measured rows of one kernel type that have the same kind, data types and columns.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "kernwright/predict.h"
#include "perfdb/predict/peaks.h"
#include "support/ranges.h"

namespace kw::perfdb {

class Family {
 public:
  Family(Workload first, std::optional<Peaks> peaks)
      : first_(std::move(first)), peaks_(std::move(peaks)), texts_(first_.features.size()) {}
  /// Equal for rows of one family.
  static std::string key_of(const Workload& work);

  /// `number` is the caller's for the row.
  void add(const Workload& work, const Row& row, const Statistics& times, int64_t number, double prior_us);
  size_t size() const { return rows_.size(); }

  /// How a query differs from these rows, apart from its sizes.
  struct Match {
    int other_types = 0;
    std::vector<std::string> unrecorded{};  ///< The query's features that the rows lack.
    std::vector<int> places{};              ///< Where the query has each of theirs, or -1.

    std::vector<bool> mask() const {
      return mapped(places, [](int place) { return place >= 0; });
    }
    bool is_complete() const { return std::ranges::count(places, -1) == 0; }
  };
  /// Nothing if the query is of another kind.
  std::optional<Match> match(const Workload& query) const;
  /// Throws if the rows differ in something that the query does not say.
  Prediction predict(const Workload& query, const Row& row, const Match& match, const Means& means);
  bool has_measured(const Workload& query, const Match& match);
  std::string types() const;

  /// What the other rows predict for each row, with its number.
  std::vector<std::pair<int64_t, Answer>> cross_validate();

 private:
  struct Measured {
    Location location;
    double output_bytes;
    double latency, prior_us;
    double spread;  // of its samples, as in an Answer; or 0
    uint64_t input_spelling, spelling;
    int64_t number;
    std::string note;
  };
  /// The rows, seen through the features that a query has.
  struct View {
    std::map<Location, std::vector<const Measured*>> repeats;
    std::string ambiguity;
    std::unique_ptr<Surface> surface;
  };
  using Mask = std::vector<bool>;

  View& view(const Mask& mask);
  Surface& surface(const Mask& mask);
  bool counts_outputs(const Mask& mask) const;
  Location locate(const Workload& asked, const Match& match) const;
  /// With the rows' types for those that it leaves open. Those like their first input's widen with its own.
  Workload typed(Workload query) const;
  /// What the query is taken to mean, where the rows say and it does not. Throws if those of its shapes say otherwise.
  std::string assumptions(const Workload& query, const Row& row) const;
  void keep_above_roofline(const Workload& query, const Match& match, Prediction& result) const;

  Workload first_;
  std::optional<Peaks> peaks_;
  /// By the octave of the roofline's time: the least share of it that a row has taken, as one in a cache can.
  std::map<int, double> least_shares_;
  /// By the place of a reading, and then by the hash of the input shapes: the values that rows' cells have given it.
  std::map<size_t, std::map<uint64_t, std::set<double>>> told_;
  std::vector<std::map<std::string, double>> texts_;
  std::vector<Measured> rows_;
  std::map<Mask, View> views_;
};

}  // namespace kw::perfdb
