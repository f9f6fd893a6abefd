// The loops around the microkernel. A block of columns is packed into L2. Then each strip of rows is packed into L1,
// or read in place, and swept across that block, so both the packed columns and the result are walked in address order.
#include <bit>

#include "backend/cpu/loops.h"
#include "backend/cpu/microkernel.h"
#include "backend/cpu/packing.h"
#include "backend/cpu/product_nest.h"
#include "backend/cpu/tile_unit.h"

namespace kw::cpu {
namespace {

/// An addend or an epilogue up to this cost is written out for each accumulator; a larger one runs in a loop.
constexpr int kMaxUnrolledCost = 12;

class Matmul : ProductNest {
 public:
  Matmul(Context& context, const ir::Op& op, const Epilogue& epilogue)
      : ProductNest(context, op, epilogue),
        sums_type_(vector_of(sum_type(code_, blocking_.instruction), blocking_.lanes)) {}

  void emit() {
    if (max_words_ > blocking_.block_depth)
      partial_sums_ = context_.temporary(
          round_up(shape_[row_axis_], blocking_.rows) * blocking_.block_columns * blocking_.word_bytes(), used_);
    if (blocking_.instruction == MultiplyAdd::offset_quads)
      offsets_ = context_.temporary(blocking_.block_columns * blocking_.word_bytes(), used_);
    if (blocking_.on_tiles) tiles_.emplace(code_, context_.target, blocking_);
    for_each_outer(code_, extents_, {row_axis_, column_axis_}, [&](const Regs& index) {
      index_ = index;
      for_each_block(code_, extents_[column_axis_], shape_[column_axis_], blocking_.block_columns,
                     [&](const Reg& start, const Reg& count) {
                       columns_ = {start, count};
                       passes_over_depth();
                     });
    });
    if (tiles_) tiles_->release();
  }

 private:
  void passes_over_depth() {
    if (!partial_sums_) return pass({code_.index(0), words_}, code_.truth(true));
    // A product of no depth still needs a pass, to write its zeros.
    code_.loop(code_.index(0), words_.max(1), blocking_.block_depth, [&](const Reg& start) {
      const bool all_whole = words_.remainder(blocking_.block_depth).known() == 0 && words_.known() != 0;
      const Reg count = all_whole ? code_.index(blocking_.block_depth) : (words_ - start).min(blocking_.block_depth);
      pass({start, count}, words_ <= start + blocking_.block_depth);
    });
  }

  PackedOperand packed(int operand, const Span& lines, int64_t max_lines) {
    return packed_block(context_, op_, operand, operand_block(lines, max_lines), used_);
  }

  OperandBlock operand_block(const Span& lines, int64_t max_lines) const {
    return {{index_.begin(), index_.end() - 2},
            lines.start,
            lines.count,
            max_lines,
            depth_.start,
            depth_.count,
            blocking_.block_depth};
  }

  int64_t strip_height() const {
    return std::max<int64_t>(blocking_.row_layout(1, plan_.rows_along_depth).width, blocking_.rows);
  }
  int64_t max_columns() const { return std::min(blocking_.block_columns, shape_[column_axis_]); }

  /// Asks for a share of what the next strip has at one trip's depth. The microkernels of this strip take turns, so the
  /// misses come evenly and their arithmetic hides them.
  void prefetch_next_strip(const Reg& turn, const Reg& word) {
    const int64_t height = strip_height();
    const OperandReader next(context_, op_, 1 - plan_.vector_operand,
                             operand_block({strip_start_ + height, code_.index(height)}, height));
    if (!next.reads_tensor()) return;
    const auto [lines_apart, depth_apart] = next.cache_line_shape();
    const int64_t across = ceil_div(height, lines_apart);
    const int64_t requests = across * ceil_div(int64_t{kWordsPerTrip} * per_word_, depth_apart);
    const int64_t each = ceil_div(requests, height / blocking_.rows * ceil_div(max_columns(), blocking_.columns()));
    for (int64_t i = 0; i < each; ++i) {
      const Reg request = (turn * each + i).min(requests - 1);
      next.prefetch(request.remainder(across) * lines_apart, word * per_word_ + request.quotient(across) * depth_apart);
    }
  }

  Reg advance(const Reg& pointer, const Reg& words) {
    return code_.advance(pointer, word_type(code_, blocking_.instruction), words);
  }

  PackedOperand panel_at(const Reg& column) {
    const PackedLayout& layout = packed_columns_.layout;
    return {advance(packed_columns_.base, column.quotient(layout.width) * layout.panel_stride), layout};
  }

  /// What this pass will add to each column only because the rows are offset.
  void sum_offsets() {
    code_.loop(code_.index(0), columns_.count, blocking_.columns(), [&](const Reg& column) {
      const Reg panel = panel_at(column).base;
      const Regs zeros(blocking_.vectors, code_.zero(sums_type_));
      const auto add_word = [&](const Reg& word, Regs sums) {
        Regs words;
        for (int v = 0; v < blocking_.vectors; ++v)
          words.push_back(code_.load(sums_type_, slot(advance(panel, word * blocking_.columns()), v)));
        multiply_add(code_, context_.target, blocking_.instruction, zeros[0].like(static_cast<int32_t>(0x80808080)),
                     words, sums);
        return sums;
      };
      save(code_.loop(code_.index(0), depth_.count, 1, zeros, add_word), advance(offsets_, column));
    });
  }

  void pass(const Span& depth, const Reg& is_last) {
    depth_ = depth;
    is_last_pass_ = is_last;
    packed_columns_ = packed(plan_.vector_operand, columns_, max_columns());
    if (offsets_) sum_offsets();
    const int64_t strip = strip_height();
    for_each_block(code_, extents_[row_axis_], shape_[row_axis_], strip, [&](const Reg& start, const Reg& count) {
      strip_start_ = start;
      if (!blocking_.rows_in_place)
        strip_ = packed(1 - plan_.vector_operand, {start, count}, std::min(strip, shape_[row_axis_]));
      sweep_strip({start, count});
    });
  }

  /// `first` counts from the start of the strip.
  MicrokernelRows rows_at(const Reg& first, int height) {
    Regs starts;
    if (!blocking_.rows_in_place) {
      const Reg base = advance(strip_.base, first * strip_.layout.line_stride());
      for (int row = 0; row < height; ++row)
        starts.push_back(advance(base, code_.index(row * strip_.layout.line_stride())));
      return {starts, strip_.layout.width, code_.truth(false)};
    }
    const OperandReader source(context_, op_, 1 - plan_.vector_operand,
                               operand_block({strip_start_ + first, code_.index(height)}, height));
    for (int row = 0; row < height; ++row) starts.push_back(source.start_of(code_.index(row)));
    const Reg depth = context_.extents(op_.operands[0]).back();
    const Reg is_odd = depth.remainder(per_word_).differs(0);
    return {starts, 1, is_odd.known() == 0 ? is_odd : is_odd & is_last_pass_};
  }

  void sweep_strip(const Span& rows) {
    const auto sweep = [&](const Reg& row, int height) {
      const MicrokernelRows starts = rows_at(row, height);
      for_each_block(
          code_, columns_.count, max_columns(), blocking_.columns(), [&](const Reg& start, const Reg& count) {
            multiply(starts, {rows.start + row, height, {start, count}, tiles_ ? rows.count : code_.index(height)});
          });
    };
    if (tiles_) return sweep(code_.index(0), blocking_.rows);
    // Lower microkernels take what is left. Two tall ones beat a full one and a low one, whose latency shows.
    const int full = blocking_.rows;
    const auto lower = static_cast<int>(std::bit_floor(full - 1U));
    const Reg left = rows.count.remainder(full);
    const Reg rebalance =
        is_tall(blocking_, lower) ? (left + full).equals(2 * lower) & (rows.count > full) : code_.truth(false);
    Reg done = rows.count - rebalance.choose(left + full, left);
    code_.loop(code_.index(0), done, full, [&](const Reg& row) { sweep(row, full); });
    const std::optional<int64_t> all_rows = extents_[row_axis_].known();
    for (int height = lower; height > 0; height /= 2) {
      // With a constant extent, only the heights that can occur are worth their code.
      if (all_rows && (*all_rows % full & height) == 0 && (height != lower || *all_rows % full + full != 2 * lower))
        continue;
      const Reg end = rows.count - (rows.count - done).remainder(height);
      code_.loop(done, end, height, [&](const Reg& row) { sweep(row, height); });
      done = end;
    }
  }

  /// The part of the product that one microkernel covers. Its columns count from the start of the block.
  struct Patch {
    Reg first_row;
    int height;
    Span columns;
    Reg rows;  ///< Those within the extent.
  };

  void multiply(const MicrokernelRows& rows, const Patch& patch) {
    const PackedOperand panel = panel_at(patch.columns.start);
    const Reg turn = patch.columns.start.quotient(blocking_.columns()) * (strip_height() / blocking_.rows) +
                     (patch.first_row - strip_start_).quotient(blocking_.rows);
    const auto each_trip = [&](const Reg& word) { prefetch_next_strip(turn, word); };
    if (tiles_)
      return multiply_on_tiles(*tiles_, patch,
                               [&](TileUnit& tiles) { tiles.add_product(strip_, panel, depth_.count, each_trip); });
    const auto run = [&](Regs sums) {
      for (int64_t i = 0; offsets_ && i < std::ssize(sums); ++i)
        sums[i] = sums[i] - code_.load(sums_type_, slot(advance(offsets_, patch.columns.start), i % blocking_.vectors));
      const Reg whole_words = rows.ends_in_half_word.choose(depth_.count - 1, depth_.count);
      return emit_microkernel(code_, context_.target, blocking_, rows, panel, sums, whole_words, each_trip);
    };
    if (!partial_sums_) return finish(patch, run(start(patch)));

    const Reg saved = saved_sums(patch);
    const Regs sums =
        run(code_.choose(depth_.start > 0, [&] { return restore(patch, saved); }, [&] { return start(patch); }));
    code_.when(is_last_pass_, [&] { finish(patch, sums); }, [&] { save(sums, saved); });
  }

  /// Each patch's sums lie together, in the order in which they are visited.
  Reg saved_sums(const Patch& patch) {
    return advance(partial_sums_, patch.first_row * blocking_.block_columns + patch.columns.start * patch.height);
  }

  /// Sums get into a tile register, and out of it, only through memory.
  void multiply_on_tiles(TileUnit& tiles, const Patch& patch, const std::function<void(TileUnit&)>& add_product) {
    const Reg area = partial_sums_ ? saved_sums(patch) : spill_area(patch);
    const auto begin = [&] {
      if (op_.operands.size() == 2) return tiles.clear_sums();
      spill_addend(patch, area);
      tiles.load_sums(area);
    };
    code_.when(depth_.start > 0, [&] { tiles.load_sums(area); }, begin);
    add_product(tiles);
    tiles.store_sums(area);
    code_.when(is_last_pass_, [&] { finish_spilled(patch, area); });
  }

  int64_t vectors_in(const Patch& patch) const { return int64_t{patch.height} * blocking_.vectors; }
  Reg slot(const Reg& base, int64_t index) { return code_.advance(base, sums_type_, code_.index(index)); }

  void save(const Regs& sums, const Reg& base) {
    for (int64_t i = 0; i < std::ssize(sums); ++i) code_.store(sums[i], slot(base, i));
  }

  Regs restore(const Patch& patch, const Reg& base) {
    Regs sums;
    for (int64_t i = 0; i < vectors_in(patch); ++i) sums.push_back(code_.load(sums_type_, slot(base, i)));
    return sums;
  }

  Position position(const Patch& patch, const Reg& row, const Span& span) const {
    Regs index = index_;
    index[row_axis_] = patch.first_row + row;
    return along(std::move(index), column_axis_, blocking_.lanes,
                 {columns_.start + patch.columns.start + span.start, span.count});
  }

  Position position_of_sum(const Patch& patch, int64_t sum) const {
    return position(patch, code_.index(sum / blocking_.vectors),
                    {code_.index(sum % blocking_.vectors * blocking_.lanes)});
  }

  /// Whether an expression is worth writing out for each accumulator, and no vector of the patch is partial.
  Reg stays_in_registers(const Patch& patch, int cost) const {
    const bool worthwhile = cost <= kMaxUnrolledCost && is_tall(blocking_, patch.height);
    return worthwhile ? patch.columns.count.equals(blocking_.columns()) : code_.truth(false);
  }

  Reg spill_area(const Patch& patch) {
    return code_.stack(vectors_in(patch) * blocking_.lanes * blocking_.word_bytes());
  }

  /// Visits each vector that lies within the extent, with its address in a spill area.
  void for_each_spilled(const Patch& patch, const Reg& area,
                        const std::function<void(const Position&, const Reg&)>& body) {
    code_.repeat(patch.rows, [&](const Reg& row) {
      for_each_vector(code_, {patch.columns.count, blocking_.columns(), blocking_.lanes, 1}, [&](const Span& span) {
        body(position(patch, row, span), advance(area, row * blocking_.columns() + span.start));
      });
    });
  }

  void spill_addend(const Patch& patch, const Reg& area) {
    for_each_spilled(patch, area, [&](const Position& place, const Reg& address) {
      code_.store(read(context_, op_.operands[2], place), address);
    });
  }

  void finish_spilled(const Patch& patch, const Reg& area) {
    for_each_spilled(patch, area, [&](const Position& place, const Reg& address) {
      context_.store(epilogue_.destination, place, epilogue_.result(place, code_.load(sums_type_, address)));
    });
  }

  /// An addend that cannot stay in L2 beside the packed columns is asked for a patch ahead.
  void prefetch_next_addend(const Patch& patch) {
    const ir::Value addend = op_.operands[2];
    if (context_.kernel.type(addend).bytes() <= context_.target.l2_bytes / 2) return;
    for (int row = 0; row < patch.height; ++row)
      for (int64_t column = 0; column < blocking_.columns(); column += kCacheLine / blocking_.word_bytes())
        prefetch(context_, addend, position(patch, code_.index(patch.height + row), {code_.index(column)}).index);
  }

  /// Zeros, or the addend.
  Regs start(const Patch& patch) {
    Regs zeros(vectors_in(patch), code_.zero(sums_type_));
    if (op_.operands.size() == 2) return zeros;
    const ir::Value addend = op_.operands[2];
    const auto directly = [&] {
      prefetch_next_addend(patch);
      Regs sums;
      for (int64_t i = 0; i < vectors_in(patch); ++i) sums.push_back(read(context_, addend, position_of_sum(patch, i)));
      return sums;
    };
    const auto through_memory = [&] {
      const Reg area = spill_area(patch);
      save(zeros, area);
      spill_addend(patch, area);
      return restore(patch, area);
    };
    return code_.choose(stays_in_registers(patch, context_.schedule.tiles.at(addend).reading_cost()), directly,
                        through_memory);
  }

  void finish(const Patch& patch, const Regs& sums) {
    const auto directly = [&] {
      // Every load comes before any store, or LLVM would have to repeat those that a row or a column shares.
      Regs results;
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        results.push_back(epilogue_.result(position_of_sum(patch, i), sums[i]));
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        context_.store(epilogue_.destination, position_of_sum(patch, i), results[i]);
    };
    const auto through_memory = [&] {
      const Reg area = spill_area(patch);
      save(sums, area);
      finish_spilled(patch, area);
    };
    code_.when(stays_in_registers(patch, epilogue_.cost), directly, through_memory);
  }

  LLVMTypeRef sums_type_;
  Reg partial_sums_;  // null if one pass covers the depth
  Reg offsets_;       // null unless the rows are offset
  std::optional<TileUnit> tiles_;

  // Where the loops stand, outermost first.
  Span depth_;
  Reg is_last_pass_;
  PackedOperand packed_columns_{};
  Reg strip_start_;
  PackedOperand strip_{};
};

}  // namespace

void emit_packed_matmul(Context& context, const ir::Op& op, const Epilogue& epilogue) {
  Matmul(context, op, epilogue).emit();
}

}  // namespace kw::cpu
