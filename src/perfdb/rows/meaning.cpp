#include "perfdb/rows/meaning.h"

#include <numeric>
#include <set>

#include "numeric/dtype.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

constexpr int64_t kDefaultPage = 128;

const Shape& shape_at(const Slots& slots, size_t place) {
  static const Shape none;
  return place < slots.size() ? slots[place].shape : none;
}

/// NZ storage as the matrices that it holds.
Shape without_blocks(const Slot& slot, bool is_nz) {
  Shape shape = slot.shape;
  if (!(is_nz || slot.format == "FRACTAL_NZ") || shape.size() < 4) return shape;
  const int64_t rows = shape.end()[-3] * shape.end()[-2], columns = shape.end()[-4] * shape.back();
  shape.resize(shape.size() - 4);
  shape.insert(shape.end(), {rows, columns});
  return shape;
}

std::optional<Gemm> dense_gemm(const Shape& a, const Shape& b, const Shape& y, bool prefers_transposed) {
  if (a.size() < 2 || b.size() < 2) return std::nullopt;
  const bool is_batched = b.size() > 2;
  const int64_t groups = element_count(Shape(b.begin(), b.end() - 2)), rows = b.end()[-2], columns = b.back();
  const int64_t count = element_count(a);
  if (groups * rows * columns == 0 || count == 0) return std::nullopt;
  // The left operand may be stored transposed too. Only the result tells the four cases apart.
  for (const int64_t k : {a.back(), a.end()[-2]}) {
    for (const bool transposed : {prefers_transposed, !prefers_transposed}) {
      const Gemm gemm{groups, count / k / (is_batched ? groups : 1), transposed ? rows : columns, k, transposed};
      const double results = Slot{{gemm.groups, gemm.m, gemm.n}}.elements();
      if (k == (transposed ? columns : rows) && gemm.m > 0 &&
          (y.empty() || (y.back() == gemm.n && Slot{y}.elements() == results)))
        return gemm;
    }
  }
  return std::nullopt;
}

std::optional<Gemm> grouped_gemm(const Shape& x, const Shape& weight) {
  if (x.size() != 2 || weight.size() < 3 || element_count(x) == 0 || element_count(weight) == 0) return std::nullopt;
  const int64_t each = element_count(weight) / weight[0];
  if (each % x[1] != 0) return std::nullopt;
  return Gemm{weight[0], x[0], each / x[1], x[1], false};
}

/// The first of some cells that holds a number.
std::optional<int64_t> count_in(const Row& row, std::initializer_list<const char*> columns, double least = 1) {
  for (const char* name : columns)
    if (const double value = number_in(row[name]).value_or(-1); value >= least && value < 0x1p40)
      return std::llround(value);
  return std::nullopt;
}

/// Empty unless the cell has one for each sequence.
Shape lengths_in(const std::string& cell, int64_t batch, bool are_totals) {
  Shape lengths;
  for (const std::string_view part : ops::split(trimmed(cell, " \"[]()"), ",;"))
    lengths.push_back(number_in<int32_t>(trimmed(part)).value_or(-1));
  if (are_totals) std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
  return std::ssize(lengths) == batch && std::ranges::min(lengths) >= 0 ? lengths : Shape();
}

/// The size of the axis that a letter of the layout names; 0 if there is none.
int64_t along(const Shape& shape, std::string_view layout, char letter) {
  return layout.find(letter) < shape.size() ? shape[layout.find(letter)] : 0;
}

void append_slots(const Slots& slots, bool with_formats, std::string& text) {
  for (size_t i = 0; i < slots.size(); ++i)
    if (!slots[i].shape.empty())
      text += fmt::format("{}:{} {} {};", i, fmt::join(slots[i].shape, ","), slots[i].type,
                          with_formats ? slots[i].format : "");
  text += '|';
}

}  // namespace

const ops::Operator* operator_for(const std::string& kernel) {
  for (std::string_view name = kernel; !name.empty();) {
    const ops::Operator* op = ops::find_operator(name);
    if (op != nullptr && op->name != name) return op;
    const size_t cut = name.rfind('_');
    name = name.substr(0, cut == std::string_view::npos ? 0 : cut);
  }
  return nullptr;
}

std::optional<Gemm> gemm_of(const std::string& op, const Tensors& tensors) {
  if (tensors.inputs.size() < 2) return std::nullopt;
  const Slot &a = tensors.inputs[0], &b = tensors.inputs[1];
  if (op.starts_with("grouped_matmul"))
    return tensors.inputs.size() > 2 ? grouped_gemm(a.shape, b.shape) : std::nullopt;
  if (op != "linear" && op != "quant_matmul" && !op.ends_with("batch_matmul")) return std::nullopt;
  const bool is_quantised = op == "quant_matmul";
  const Shape y = tensors.outputs.empty() ? Shape() : without_blocks(tensors.outputs[0], false);
  return dense_gemm(without_blocks(a, false), without_blocks(b, is_quantised), y, !is_quantised && b.shape.size() == 2);
}

double AttentionRow::pairs() const {
  double sum = 0;
  const size_t distinct = std::max(queries.size(), keys.size());
  for (size_t i = 0; i < distinct; ++i) {
    const auto q = static_cast<double>(queries[i % queries.size()]), k = static_cast<double>(keys[i % keys.size()]);
    const double diagonal = std::min(q, k);
    const double all = sparse_mode < 2 ? q * k : diagonal * k - diagonal * (diagonal - 1) / 2;
    sum += window > 0 ? std::min(all, q * static_cast<double>(window)) : all;
  }
  return sum * static_cast<double>(batch) / static_cast<double>(distinct);
}

std::optional<AttentionRow> attention_of(const Row& row, const Tensors& tensors) {
  using enum AttentionRow::Slots;
  const auto input = [&](size_t place) -> const Shape& { return shape_at(tensors.inputs, place); };
  const Shape &query = input(kQuery), &key = input(kKey), &table = input(kBlockTable);
  AttentionRow it{};
  it.layout = upper_case(row["Runtime input_layout"]);
  if (is_blank(it.layout)) it.layout = query.size() == 3 ? "TND" : "BNSD";
  const std::string layout = it.layout.substr(0, it.layout.find('_'));
  if (query.size() < 3 || query.size() != layout.size() || key.size() < 3 || input(kValue).size() != key.size() ||
      element_count(query) == 0 || element_count(key) == 0)
    return std::nullopt;

  const bool is_packed = along(query, layout, 'T') > 0;
  it.heads = layout == "BSH" ? count_in(row, {"Runtime num_heads"}).value_or(0) : along(query, layout, 'N');
  it.batch = !is_packed                      ? query[0]
             : !input(kQueryLengths).empty() ? input(kQueryLengths)[0]
                                             : count_in(row, {"Batch", "Runtime batch_size"}).value_or(1);
  it.batch_is_guessed =
      is_packed && query[0] > 1 && input(kQueryLengths).empty() && !count_in(row, {"Batch", "Runtime batch_size"});
  it.key_width = layout == "BSH" && it.heads > 0 ? query[2] / it.heads : query.back();
  if (it.heads == 0 || it.batch == 0 || it.key_width == 0) return std::nullopt;
  const std::optional<int64_t> length = count_in(row, {"Runtime avg_seq_len", "avg_seq_len", "Seq Len"});
  const bool is_paged = !table.empty() || (length && layout == "TND" && key[0] / it.batch < *length);
  const bool merges_heads = layout == "BSH" ? key.size() == 3 : is_paged && key.size() == 3;
  it.kv_heads = merges_heads ? key[2] / it.key_width : is_paged ? key[1] : along(key, layout, 'N');
  if (it.kv_heads == 0 || it.heads % it.kv_heads != 0) return std::nullopt;
  it.page = is_paged ? key.end()[-2] : 0;
  it.value_width = input(kValue).back() / (merges_heads ? it.kv_heads : 1);
  it.rope_width = input(kQueryRope).empty() ? 0 : input(kQueryRope).back() / (layout == "BSH" ? it.heads : 1);

  const auto share = [&](const Shape& shape) {
    return is_packed ? ceil_div(along(shape, layout, 'T'), it.batch) : along(shape, layout, 'S');
  };
  it.queries = lengths_in(row["Runtime actual_seq_lengths_values"], it.batch, is_packed);
  if (it.queries.empty()) it.queries = {share(query)};
  it.keys = lengths_in(row["Runtime actual_seq_lengths_kv_values"], it.batch, is_packed && !is_paged);
  it.lengths_are_guessed = it.keys.empty() && !length && is_paged;
  if (it.keys.empty())
    it.keys = {length.value_or(is_paged ? std::min(table.empty() ? 1 : table.back(), ceil_div(key[0], it.batch)) *
                                              std::max(it.page, kDefaultPage)
                                        : share(key))};
  it.sparse_mode = count_in(row, {"Runtime sparse_mode"}, 0).value_or(3);
  it.window = count_in(row, {column::kWindow}).value_or(0);
  it.mode_is_guessed = !count_in(row, {"Runtime sparse_mode"}, 0);
  return it;
}

bool describes_attention(const std::string& column) {
  static const std::set<std::string> names{"batch",    "seqlen",    "numheads", "numkvheads",
                                           "headsize", "avgseqlen", "optype"};
  const std::string name = folded(column);
  if (!name.starts_with("runtime")) return names.contains(name);
  return std::ranges::any_of(
      std::array{"actualseqlengths", "avgseqlen", "block", "batchsize", "num", "sparsemode", "inputlayout"},
      [&](const char* start) { return name.starts_with(std::string("runtime") + start); });
}

double PagedRow::pairs(int64_t most) const {
  // Those of the first n tokens of a sequence.
  const auto up_to = [&](double n) {
    const double rising = std::clamp(n, 0.0, static_cast<double>(most));
    return rising * (rising + 1) / 2 + rising * (std::max(n, 0.0) - rising);
  };
  const auto length = static_cast<double>(keys), count = static_cast<double>(sequences);
  return count * (up_to(length) - up_to(length - static_cast<double>(queries) / count));
}

std::optional<PagedRow> paged_row_of(const ops::Operator& op, const Row& row, const Tensors& tensors) {
  if (op.name != "lightning_indexer" && op.name != "sparse_flash_attention") return std::nullopt;
  const Shape &query = shape_at(tensors.inputs, 0), &key = shape_at(tensors.inputs, 1);
  const Shape& table =
      shape_at(tensors.inputs, std::ranges::find(op.ascend_slots, "block_table") - op.ascend_slots.begin());
  if (query.size() != 3 || key.size() != 4 || table.size() != 2 || element_count(key) == 0 || element_count(table) == 0)
    return std::nullopt;
  const std::optional<int64_t> length = count_in(row, {"Runtime avg_seq_len", "avg_seq_len", "Seq Len"});
  return PagedRow{table[0], query[0], length.value_or(std::min(table[1], ceil_div(key[0], table[0])) * key[1]),
                  !length};
}

std::optional<ExpertLayer> expert_layer_of(const Row& row, const Tensors& tensors) {
  const Shape &x = shape_at(tensors.inputs, 0), &weight = shape_at(tensors.inputs, 1);
  const std::optional<int64_t> top_k = count_in(row, {"TopK"});
  if (!top_k || tensors.inputs.size() != 2 || x.size() != 2 || weight.size() != 3 || weight[2] != x[1] ||
      weight[0] == 0 || weight[0] > 1 << 20)
    return std::nullopt;
  const int64_t experts = count_in(row, {"Num Experts"}).value_or(weight[0] * count_in(row, {"EP Size"}).value_or(1));
  return ExpertLayer{x[0], x[1], weight[1] / 2, weight[0], std::max(experts, *top_k), *top_k};
}

bool describes_expert_layer(const std::string& column) {
  static const std::set<std::string> names{"numtokens", "hiddensize", "intermediatesize", "numexperts",
                                           "topk",      "epsize",     "localexperts"};
  return names.contains(folded(column));
}

std::string comparable(const std::string& cell) {
  const std::optional<double> number = number_in(cell);
  return number ? fmt::format("{:.15g}", *number) : cell;
}

std::string identity_of(const std::string& kernel, const Row& row) {
  Tensors tensors(row);
  const ops::Operator* op = operator_for(kernel);
  const std::string name = op == nullptr ? "" : op->name;
  if (const std::optional<Gemm> gemm = name == "linear" ? gemm_of(name, tensors) : std::nullopt) {
    tensors.inputs.resize(2);
    tensors.inputs[0].shape = {gemm->groups, gemm->m, gemm->k};
    tensors.inputs[1].shape = {gemm->n};
  } else if (name == "index" || name == "slice" || name == "transpose") {
    tensors.inputs.resize(1);
    tensors.inputs[0].format = "ND";
  }
  std::string text;
  append_slots(tensors.inputs, true, text);
  append_slots(tensors.outputs, false, text);
  std::vector<std::string> keys;
  for (const auto& [column, cell] : row.cells)
    if (role_of(column) == Role::key && !is_blank(cell))
      keys.push_back(folded(column) + "=" + (column == "dtype" ? canonical_type(cell) : comparable(cell)));
  std::ranges::sort(keys);
  return text + fmt::to_string(fmt::join(keys, "|"));
}

}  // namespace kw::perfdb
