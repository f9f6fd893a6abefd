// The processes that share a sweep. Rank 0 chooses the rows and stores the results.
#pragma once

#include <functional>

#include "perfdb/sweep/measurer.h"

namespace kw::perfdb {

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

class WorkerPool {
 public:
  /// A GPU is for a pool of one.
  WorkerPool(Ranks& ranks, Backend backend);

  /// For every rank but 0: measures what it is sent, until it is dismissed.
  static void serve(Ranks& ranks);
  /// For rank 0: keeps all at work until `next` has no job and none is under way. `next` is asked again after each
  /// outcome.
  void work(const std::function<std::optional<Job>(int rank)>& next,
            const std::function<void(int rank, const Outcome&)>& done);
  static void dismiss(Ranks& ranks);

 private:
  Ranks& ranks_;
  Measurer measurer_;
};

}  // namespace kw::perfdb
