// What msmodeling builds into its tool rather than into a config: named grids, weight sizes and generator functions.
#pragma once

#include <map>

#include "perfdb/model/model_shape.h"
#include "perfdb/rows/meaning.h"

namespace kw::perfdb {

/// The tokens in a page of a KV cache.
inline constexpr int64_t kPage = 128;

using Models = std::vector<ModelShape>;

const std::map<std::string, Shape>& named_grids();
/// N and K, in order.
std::vector<std::pair<int64_t, int64_t>> weight_pairs(const Models& models);

using GeneratorFunction = std::vector<Row> (*)(const Models&);
const std::map<std::string, GeneratorFunction>& generator_functions();

/// With the shapes alone.
Row row_of(const std::vector<Shape>& inputs, const std::vector<Shape>& outputs);
/// With all 31 slots and the Runtime cells. Each sequence has the first of the lengths.
Row attention_row(const AttentionRow& attention, const std::string& source, DType dtype = bf16);

}  // namespace kw::perfdb
