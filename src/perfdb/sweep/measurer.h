// Times rows on this machine.
#pragma once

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

class Measurer {
 public:
  /// `name` goes into each row.
  Measurer(std::string name, Backend backend);
  Outcome measure(const Job& job);

 private:
  std::string name_;
  Backend backend_;
  Tensor pool_;
};

/// What this process could still take.
double available_memory();

}  // namespace kw::perfdb
