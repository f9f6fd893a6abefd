// The measured rows of one kernel type that have the same kind, data types and columns.
#pragma once

#include <map>
#include <optional>

#include "kernwright/predict.h"
#include "perfdb/predict/surface.h"
#include "perfdb/predict/workload.h"

namespace kw::perfdb {

class Family {
 public:
  explicit Family(Workload first) : first_(std::move(first)), texts_(first_.features.size()) {}
  /// Equal for rows of one family.
  static std::string key_of(const Workload& work);

  /// `number` is the caller's for the row.
  void add(const Workload& work, const Row& row, const Statistics& times, int64_t number);
  size_t size() const { return rows_.size(); }

  /// How a query differs from these rows, apart from its sizes.
  struct Match {
    int other_types = 0;
    std::vector<std::string> unrecorded{};  ///< The query's features that the rows lack.
    std::vector<int> places{};              ///< Where the query has each of theirs, or -1.
  };
  /// Nothing if the query is of another kind.
  std::optional<Match> match(const Workload& query) const;
  /// Throws if the rows differ in something that the query does not say.
  Prediction predict(const Workload& query, const Row& row, const Match& match);
  bool has_measured(const Workload& query, const Match& match);
  std::string types() const;

  /// What the other rows predict for each row, with its number.
  std::vector<std::pair<int64_t, Answer>> cross_validate();

 private:
  struct Measured {
    Location location;
    double output_bytes;
    double latency;
    double scatter;  // the deviation over the latency, or 0
    uint64_t input_spelling, spelling;
    int64_t number;
  };
  /// The rows, seen through the features that a query has.
  struct View {
    std::map<Location, std::vector<const Measured*>> repeats;
    std::string ambiguity;
    std::optional<Surface> surface;
  };
  using Mask = std::vector<bool>;

  View& view(const Mask& mask);
  Surface& surface(const Mask& mask);
  bool counts_outputs(const Mask& mask) const;
  Location locate(const Workload& query, const Match& match) const;

  Workload first_;
  std::vector<std::map<std::string, double>> texts_;
  std::vector<Measured> rows_;
  std::map<Mask, View> views_;
};

}  // namespace kw::perfdb
