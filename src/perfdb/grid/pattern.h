#pragma once

#include "perfdb/grid/generators.h"
#include "perfdb/grid/points.h"
#include "perfdb/grid/yaml.h"

namespace kw::perfdb {

/// One entry of a config's `patterns`, for the models that the user has named, if any.
Points read_pattern(const Yaml& yaml, const Models& models);

}  // namespace kw::perfdb
