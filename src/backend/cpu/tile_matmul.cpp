// A packed product whose sums are in AMX's tiles.
//
// Sums leave a tile only through memory, and the vector units would wait for them while the tile unit stood idle. So a
// patch's addend and epilogue are applied later, a few rows at each step of the next patch.
#include "backend/cpu/packed_nest.h"
#include "backend/cpu/tile_unit.h"

namespace kw::cpu {
namespace {

/// A tensor's rows may be a power of two apart, and then push each other out of L1 between one patch and the next.
constexpr int64_t kMostColumnsInPlace = 256;

class TileMatmul : public PackedNest {
 public:
  TileMatmul(Context& context, const ir::Op& op, const Epilogue& epilogue)
      : PackedNest(context, op, epilogue),
        tiles_(code_, context.target, blocking_),
        waiting_sums_(code_.stack(blocking_.rows * blocking_.columns() * blocking_.word_bytes())) {}

  void emit() {
    for_each_pass();
    tiles_.release();
  }

 private:
  /// The patch whose sums are in `waiting_sums_`. Those of its rows that are not yet finished go from `next` to `end`.
  enum Waiting : uint8_t { kFirstRow, kFirstColumn, kColumns, kNext, kEnd, kWaitingFields };

  void sweep_strips() override {
    steps_ = (depth_.count + (kTileSide - 1)).quotient(kTileSide);
    const Reg all_rows = extents_[row_axis_];
    const auto sweep = [&](const Reg& first_row, const Regs& waiting) {
      const Span strip{first_row, (all_rows - first_row).min(blocking_.rows)};
      const TileRows rows = rows_of(strip);
      return code_.loop(code_.index(0), columns_.count, blocking_.columns(), waiting,
                        [&](const Reg& column, const Regs& earlier) {
                          const Span columns{column, (columns_.count - column).min(blocking_.columns())};
                          return multiply(rows, {first_row, blocking_.rows, columns}, strip.count, earlier);
                        });
    };
    const Regs last = code_.loop(code_.index(0), all_rows, blocking_.rows, Regs(kWaitingFields, code_.index(0)), sweep);
    finish(last, last[kEnd]);
  }

  /// A tile is loaded whole, so an edge is packed and padded. So are rows that straddle cache lines, if read often.
  TileRows rows_of(const Span& strip) {
    const auto from_a_copy = [&] {
      const PackedOperand copy = packed(row_operand(), strip, std::min<int64_t>(blocking_.rows, shape_[row_axis_]));
      return Regs{copy.base, code_.index(copy.layout.line_stride() * blocking_.word_bytes())};
    };
    Regs chosen;
    if (blocking_.rows_in_place) {
      const OperandReader source(context_, op_, row_operand(), operand_block(strip, blocking_.rows));
      const auto number = [&](const Reg& pointer) { return pointer.convert(LLVMPtrToInt, code_.int_type(64)); };
      const Reg first = source.start_of(code_.index(0));
      const Reg stride = number(source.start_of(code_.index(1))) - number(first);
      const Reg is_whole = strip.count.equals(blocking_.rows) & source.depth().equals(steps_ * kTileSide * per_word_);
      const Reg is_aligned = ((number(first) | stride) & (kCacheLine - 1)).equals(0);
      const Reg is_read_seldom = source.reads_tensor() ? columns_.count <= kMostColumnsInPlace : code_.truth(true);
      const Reg is_quick = (is_aligned & is_read_seldom) | (columns_.count <= blocking_.columns());
      chosen = code_.choose(is_whole & is_quick, [&] { return Regs{first, stride}; }, from_a_copy);
    } else {
      chosen = from_a_copy();
    }
    return {chosen[0], chosen[1]};
  }

  /// Gives what then waits.
  Regs multiply(const TileRows& rows, const Patch& patch, const Reg& row_count, Regs waiting) {
    const PackedOperand panel = panel_at(patch.columns.start);
    code_.when(depth_.start > 0, [&] { tiles_.load_sums(saved_sums(patch)); }, [&] { tiles_.clear_sums(); });
    // A product of no depth still takes a step, to finish what waits.
    const Reg trips = steps_.max(1);
    const Reg share = (trips + (blocking_.rows - 1)).quotient(trips);
    code_.loop(code_.index(0), trips, 1, {waiting[kNext]}, [&](const Reg& step, const Regs& next) {
      prefetch_next_strip(patch, step);
      code_.when(step < steps_, [&] { tiles_.add_product(rows, panel, step * kTileSide); });
      waiting[kNext] = next[0];
      const Reg end = (next[0] + share).min(waiting[kEnd]);
      finish(waiting, end);
      return Regs{end};
    });
    tiles_.store_sums(partial_sums_ ? is_last_pass_.choose(waiting_sums_, saved_sums(patch)) : waiting_sums_);
    return {patch.first_row, patch.columns.start, patch.columns.count, code_.index(0),
            is_last_pass_.choose(row_count, code_.index(0))};
  }

  /// After the last strip comes the first of the next pass.
  void prefetch_next_strip(const Patch& patch, const Reg& step) {
    const Reg next_row = patch.first_row + patch.height;
    const Reg wraps = (next_row >= extents_[row_axis_]) & ~is_last_pass_;
    OperandBlock rows =
        operand_block({wraps.choose(code_.index(0), next_row), code_.index(patch.height)}, patch.height);
    rows.first_word = wraps.choose(depth_.start + blocking_.block_depth, depth_.start);
    const OperandReader next(context_, op_, row_operand(), rows);
    prefetch_share(next, step * kTileSide, kTileSide, patch.columns.start.quotient(blocking_.columns()),
                   ceil_div(max_columns(), blocking_.columns()), Cache::l2);
  }

  void finish(const Regs& waiting, const Reg& end) {
    const Patch patch{
        waiting[kFirstRow], blocking_.rows, {waiting[kFirstColumn].aligned_to(blocking_.columns()), waiting[kColumns]}};
    const Stepping stepping{patch.columns.count, blocking_.columns(), blocking_.lanes,
                            std::min(unroll_for(epilogue_.cost), blocking_.vectors)};
    code_.loop(waiting[kNext], end, 1, [&](const Reg& row) {
      for_each_wide_vector(code_, stepping, [&](const Span& span, int lanes) {
        const Position place = position(patch, row, span, lanes);
        Reg sums = code_.load(vector_of(sum_, lanes), advance(waiting_sums_, row * blocking_.columns() + span.start));
        if (op_.operands.size() > 2) sums = sums + read(context_, op_.operands[2], place);
        context_.store(epilogue_.destination, place, epilogue_.result(place, sums));
      });
    });
  }

  TileUnit tiles_;
  Reg waiting_sums_;
  Reg steps_;  // of this pass, each as deep as a tile
};

}  // namespace

void emit_tile_matmul(Context& context, const ir::Op& op, const Epilogue& epilogue) {
  TileMatmul(context, op, epilogue).emit();
}

}  // namespace kw::cpu
