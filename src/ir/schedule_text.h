// The text form of a Buffer, a TileSchedule or an OpSchedule: a run of clauses, each of which starts with a keyword.
#pragma once

#include "ir/scanner.h"

namespace kw::ir {

/// A space comes before each clause. A field that has its default value has none.
template <typename Schedule>
std::string print_clauses(Schedule schedule);
template <typename Schedule>
Schedule parse_clauses(Scanner& in);

}  // namespace kw::ir
