#pragma once

#include "kernwright/plan.h"

namespace kw::cli {

struct PlanRequest {
  std::string op;
  std::string target;  ///< May be empty if the file or the assignments describe one.
  std::string file;    ///< Of JSON, whose keys are settings. The assignments come after them.
  std::vector<std::string> assignments;
};

Plan make_plan(const PlanRequest& request, Rule rule);

}  // namespace kw::cli
