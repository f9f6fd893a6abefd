// The processes that time a sweep's rows. Rank 0 chooses the rows and stores the results.
#pragma once

#include <functional>

#include "kernwright/program.h"
#include "perfdb/rows/row.h"

namespace kw::perfdb {

struct Job {
  std::string kernel;
  Row row;
  int threads;
  double most_table_bytes;
  double seconds_left;  ///< Of the budget.
};

struct Outcome {
  /// With its times; or with only a note, that says why it could not be run.
  Row row;
  double seconds = 0;
  double preparing_seconds = 0;
};

/// The note of a row that may do better at another time.
inline constexpr const char* kTooBusy = "other processes kept taking its cores; try fewer --threads";

/// Messages between ranks. The program supplies them, so that the library needs no MPI.
class Ranks {
 public:
  virtual ~Ranks() = default;
  virtual void send(int /*to*/, const std::string& /*message*/) {}
  /// With its sender. Nothing if none has come.
  virtual std::optional<std::pair<int, std::string>> receive() { return std::nullopt; }

  int rank = 0;
  int size = 1;
  int on_this_machine = 1;
};

/// For rank 0: keeps all at work until `next` has no job and none is under way. `next` is asked again after each
/// outcome. A GPU is for a pool of one.
void lead_workers(Ranks& ranks, Backend backend, const std::function<std::optional<Job>(int rank)>& next,
                  const std::function<void(int rank, const Outcome&)>& done);
/// For every other rank: measures what it is sent, until it is dismissed.
void serve_as_worker(Ranks& ranks);
void dismiss_workers(Ranks& ranks);

}  // namespace kw::perfdb
