// The loops around the microkernel. A block of columns is packed into L2. Then each strip of rows is packed into L1,
// and swept across that block, so both the packed columns and the result are walked in address order.
#include <bit>

#include "backend/cpu/loops.h"
#include "backend/cpu/microkernel.h"
#include "backend/cpu/nests.h"
#include "backend/cpu/packing.h"

namespace kw::cpu {
namespace {

/// An epilogue up to this cost is written out for each accumulator; a larger one runs in a loop.
constexpr int kMaxUnrolledEpilogue = 12;

class Matmul {
 public:
  Matmul(Context& context, const ir::Op& op, const Epilogue& epilogue)
      : context_(context),
        code_(context.code),
        op_(op),
        epilogue_(epilogue),
        plan_(context.schedule.matmuls.at(&op)),
        blocking_(plan_.blocking),
        shape_(context.shape(op.result())),
        extents_(context.extents(op.result())),
        column_axis_(static_cast<int>(shape_.size()) - 2 + plan_.vector_operand),
        row_axis_(static_cast<int>(shape_.size()) - 1 - plan_.vector_operand),
        max_words_(ceil_div(context.shape(op.operands[0]).back(), blocking_.elements_per_word())),
        sums_type_(vector_of(sum_type(code_, blocking_.instruction), blocking_.lanes)) {}

  void emit() {
    const int per_word = blocking_.elements_per_word();
    const Reg words = (context_.extents(op_.operands[0]).back() + (per_word - 1)).quotient(per_word);
    if (max_words_ > blocking_.block_depth)
      partial_sums_ = context_.temporary(shape_[row_axis_] * blocking_.block_columns * blocking_.word_bytes(), used_);
    code_.when(extents_[row_axis_] > 0, [&] {
      for_each_outer(code_, extents_, {row_axis_, column_axis_}, [&](const Regs& index) {
        index_ = index;
        for_each_block(code_, extents_[column_axis_], shape_[column_axis_], blocking_.block_columns,
                       [&](const Reg& start, const Reg& count) {
                         columns_ = {start, count};
                         passes_over_depth(words);
                       });
      });
    });
  }

 private:
  void passes_over_depth(const Reg& words) {
    if (!partial_sums_) return pass({code_.index(0), words}, code_.truth(true));
    // A product of no depth still needs a pass, to write its zeros.
    code_.loop(code_.index(0), words.max(1), blocking_.block_depth, [&](const Reg& start) {
      const bool all_whole = words.remainder(blocking_.block_depth).known() == 0 && words.known() != 0;
      const Reg count = all_whole ? code_.index(blocking_.block_depth) : (words - start).min(blocking_.block_depth);
      pass({start, count}, words <= start + blocking_.block_depth);
    });
  }

  /// Packs some lines of an operand at the current depth, or finds them if it was packed ahead.
  PackedOperand packed(int operand, const Span& lines, int64_t max_lines) {
    const ir::Value tile = op_.operands[operand];
    if (context_.schedule.packed_for.contains(tile)) {
      const PackedLayout layout = packed_layout(plan_, operand, max_words_);
      const Reg offset = lines.start.quotient(layout.width) * layout.panel_stride + depth_.start * layout.width;
      return {advance(context_.buffer(tile).base, offset), layout};
    }
    const PackedLayout layout = packed_layout(plan_, operand, blocking_.block_depth);
    const Reg base = context_.temporary(layout.words(max_lines) * blocking_.word_bytes(), used_);
    const Regs batch(index_.begin(), index_.end() - 2);
    pack_block(context_, op_, operand,
               {batch, lines.start, lines.count, max_lines, depth_.start, depth_.count, blocking_.block_depth}, base);
    return {base, layout};
  }

  Reg advance(const Reg& pointer, const Reg& words) {
    return code_.advance(pointer, word_type(code_, blocking_.instruction), words);
  }

  void pass(const Span& depth, const Reg& is_last) {
    depth_ = depth;
    is_last_pass_ = is_last;
    packed_columns_ = packed(plan_.vector_operand, columns_, std::min(blocking_.block_columns, shape_[column_axis_]));
    const int64_t strip = std::max<int64_t>(blocking_.row_layout(1, plan_.rows_along_depth).width, blocking_.rows);
    for_each_block(code_, extents_[row_axis_], shape_[row_axis_], strip, [&](const Reg& start, const Reg& count) {
      sweep_strip(packed(1 - plan_.vector_operand, {start, count}, std::min(strip, shape_[row_axis_])), {start, count});
    });
  }

  /// Heights that add up to any number of rows that can be left over.
  std::vector<int> edge_heights() const {
    std::vector<int> heights;
    if (const std::optional<int64_t> rows = extents_[row_axis_].known()) {
      if (*rows % blocking_.rows > 0) heights.push_back(static_cast<int>(*rows % blocking_.rows));
      return heights;
    }
    for (unsigned height = std::bit_floor(blocking_.rows - 1U); height > 0; height /= 2)
      heights.push_back(static_cast<int>(height));
    return heights;
  }

  void sweep_strip(const PackedOperand& strip, const Span& rows) {
    const int64_t row_stride = strip.layout.width == 1 ? strip.layout.panel_stride : 1;
    const auto sweep = [&](const Reg& row, int height) {
      const PackedOperand packed_rows{advance(strip.base, row * row_stride), strip.layout};
      const int64_t capacity = std::min(blocking_.block_columns, shape_[column_axis_]);
      for_each_block(code_, columns_.count, capacity, blocking_.columns(), [&](const Reg& start, const Reg& count) {
        multiply(packed_rows, rows.start + row, height, {start, count});
      });
    };
    Reg done = rows.count - rows.count.remainder(blocking_.rows);
    code_.loop(code_.index(0), done, blocking_.rows, [&](const Reg& row) { sweep(row, blocking_.rows); });
    for (const int height : edge_heights()) {
      const Reg fits = done + height <= rows.count;
      code_.when(fits, [&] { sweep(done, height); });
      done = fits.choose(done + height, done);
    }
  }

  /// `columns` counts from the start of the block.
  void multiply(const PackedOperand& rows, const Reg& first_row, int height, const Span& columns) {
    const PackedLayout& layout = packed_columns_.layout;
    const PackedOperand panel{advance(packed_columns_.base, columns.start.quotient(layout.width) * layout.panel_stride),
                              layout};
    Regs sums = emit_microkernel(code_, context_.target, blocking_, rows, panel, height, depth_.count);
    if (!partial_sums_) return finish(sums, first_row, columns);

    // Each microkernel's sums lie together, in the order in which they are visited.
    const Reg saved = advance(partial_sums_, first_row * blocking_.block_columns + columns.start * height);
    const auto add_earlier = [&] {
      Regs totals = sums;
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        totals[i] = totals[i] + code_.load(sums_type_, slot(saved, code_.index(i)));
      return totals;
    };
    sums = code_.choose(depth_.start > 0, add_earlier, [&] { return sums; });
    code_.when(is_last_pass_, [&] { finish(sums, first_row, columns); }, [&] { save(sums, saved); });
  }

  Reg slot(const Reg& base, const Reg& index) { return code_.advance(base, sums_type_, index); }
  void save(const Regs& sums, const Reg& base) {
    for (int64_t i = 0; i < std::ssize(sums); ++i) code_.store(sums[i], slot(base, code_.index(i)));
  }

  void finish(const Regs& sums, const Reg& first_row, const Span& columns) {
    const int64_t height = std::ssize(sums) / blocking_.vectors;
    const auto write = [&](const Reg& row, const Span& span, const Reg& vector) {
      Regs index = index_;
      index[row_axis_] = first_row + row;
      const Reg column = columns_.start + columns.start + span.start;
      epilogue_.write(along(std::move(index), column_axis_, blocking_.lanes, {column, span.count}), vector);
    };
    const auto from_registers = [&] {
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        write(code_.index(i / blocking_.vectors), {code_.index(i % blocking_.vectors * blocking_.lanes)}, sums[i]);
    };
    const auto through_memory = [&] {
      const Reg spilled = code_.stack(std::ssize(sums) * blocking_.lanes * blocking_.word_bytes());
      save(sums, spilled);
      code_.repeat(code_.index(height), [&](const Reg& row) {
        for_each_vector(code_, {columns.count, blocking_.columns(), blocking_.lanes, 1}, [&](const Span& span) {
          write(row, span, code_.load(sums_type_, advance(spilled, row * blocking_.columns() + span.start)));
        });
      });
    };
    const bool unroll = epilogue_.cost <= kMaxUnrolledEpilogue && height == blocking_.rows;
    code_.when(unroll ? columns.count.equals(blocking_.columns()) : code_.truth(false), from_registers, through_memory);
  }

  Context& context_;
  Code& code_;
  const ir::Op& op_;
  const Epilogue& epilogue_;
  const passes::MatmulPlan& plan_;
  const MatmulBlocking& blocking_;
  const Shape& shape_;
  Regs extents_;
  int column_axis_;
  int row_axis_;
  int64_t max_words_;
  LLVMTypeRef sums_type_;
  int64_t used_ = 0;
  Reg partial_sums_;  // null if one pass covers the depth

  // Where the loops stand, outermost first.
  Regs index_;
  Span columns_;
  Span depth_;
  Reg is_last_pass_;
  PackedOperand packed_columns_{};
};

}  // namespace

void emit_matmul(Context& context, const ir::Op& op, const Epilogue& epilogue) { Matmul(context, op, epilogue).emit(); }

}  // namespace kw::cpu
