#include "backend/cpu/packed_nest.h"

namespace kw::cpu {

PackedNest::PackedNest(Context& context, const ir::Op& op, const Epilogue& epilogue)
    : MatmulNest(context, op, epilogue),
      acc_type_(acc_type(code_, blocking_.instruction)),
      partial_acc_(context.address(op.schedule.work)) {}

void PackedNest::for_each_pass() {
  for_each_outer(code_, extents_, {row_axis_, column_axis_}, [&](const Regs& index) {
    index_ = index;
    for_each_block(code_, extents_[column_axis_], shape_[column_axis_], blocking_.block_columns,
                   [&](const Reg& start, const Reg& count) {
                     columns_ = {start, count};
                     passes_over_k();
                   });
  });
}

void PackedNest::passes_over_k() {
  if (!partial_acc_) return pass({code_.index(0), words_}, code_.truth(true));
  // With K = 0 there is still one pass, to write the zeros.
  code_.loop(code_.index(0), words_.max(1), blocking_.block_k, [&](const Reg& start) {
    const bool all_whole = words_.remainder(blocking_.block_k).known() == 0 && words_.known() != 0;
    const Reg count = all_whole ? code_.index(blocking_.block_k) : (words_ - start).min(blocking_.block_k);
    pass({start, count}, words_ <= start + blocking_.block_k);
  });
}

void PackedNest::pass(const Span& k, const Reg& is_last) {
  k_ = k;
  is_last_pass_ = is_last;
  packed_columns_ = packed(blocking_.vector_operand, columns_, max_columns());
  multiply_strips();
}

OperandBlock PackedNest::operand_block(const Span& lines, int64_t max_lines) const {
  return {
      {index_.begin(), index_.end() - 2}, lines.start, lines.count, max_lines, k_.start, k_.count, blocking_.block_k};
}

PackedOperand PackedNest::packed(int operand, const Span& lines, int64_t max_lines) {
  return packed_block(context_, op_, operand, operand_block(lines, max_lines));
}

PackedOperand PackedNest::panel_at(const Reg& column) {
  const PackedLayout& layout = packed_columns_.layout;
  return {advance(packed_columns_.base, column.quotient(layout.width) * layout.panel_stride), layout};
}

Reg PackedNest::saved_acc(const Patch& patch) {
  return advance(partial_acc_, patch.first_row * blocking_.block_columns + patch.columns.start * patch.height);
}

Position PackedNest::position(const Patch& patch, const Reg& row, const Span& span, int lanes) const {
  Regs index = index_;
  index[row_axis_] = patch.first_row + row;
  return along(std::move(index), column_axis_, lanes, {columns_.start + patch.columns.start + span.start, span.count});
}

Reg PackedNest::advance(const Reg& pointer, const Reg& words) {
  return code_.advance(pointer, word_type(code_, blocking_.instruction), words);
}

void PackedNest::prefetch_share(const OperandReader& lines, const Reg& first_word, int64_t words, const Reg& turn,
                                int64_t turns, Cache cache) const {
  if (!lines.reads_tensor()) return;
  const auto [lines_apart, k_apart] = lines.cache_line_shape();
  // A turn takes a rectangle of cache lines, so that one division finds them all.
  const int64_t across = ceil_div(lines.block().max_lines, lines_apart), deep = ceil_div(words * per_word_, k_apart);
  const int64_t height = ceil_div(across, std::max<int64_t>(turns / deep, 1)), length = ceil_div(deep, turns);
  const int64_t down = ceil_div(across, height);
  const Reg line = turn.remainder(down) * height, k = (turn.quotient(down) * length).min(deep - length);
  for (int64_t i = 0; i < height * length; ++i)
    lines.prefetch((line + i % height) * lines_apart, first_word * per_word_ + (k + i / height) * k_apart, cache);
}

}  // namespace kw::cpu
