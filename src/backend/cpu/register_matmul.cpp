// A packed matmul whose accumulators are in vector registers.
#include <bit>

#include "backend/cpu/packed_nest.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {
namespace {

/// An addend or an epilogue up to this cost is written out for each accumulator; a larger one runs in a loop.
constexpr int kMaxUnrolledCost = 12;
/// More misses than this would wait for each other.
constexpr int64_t kMostPrefetchesAtOnce = 16;
constexpr int64_t kWordsAheadInRow = 256, kWayBytes = 4096;

class RegisterMatmul : public PackedNest {
 public:
  RegisterMatmul(Context& context, const ir::Op& op, const Epilogue& epilogue)
      : PackedNest(context, op, epilogue), acc_vector_(vector_of(acc_type_, blocking_.lanes)) {}

  void emit() {
    offsets_ = context_.address(op_.schedule.totals);
    for_each_pass();
  }

 private:
  /// A range of K, from the start of the pass, over which each of a microkernel's rows is one run.
  struct Piece {
    Span words;
    MicrokernelRows rows;
    Reg ahead{};  ///< For rows in a tensor, a table of where they start, and then where the next ones do.
  };

  /// Asks for a microkernel's share of the next strip: at once if that is a few lines, and else as it goes. Gives what
  /// each trip of its loop has to do.
  std::function<void(const Reg&)> prefetch_next_strip(const Patch& patch) {
    const int64_t height = strip_height(blocking_), down = height / blocking_.rows;
    const int64_t turns = down * ceil_div(max_columns(), blocking_.columns()), words = blocking_.block_k;
    const Reg turn = patch.columns.start.quotient(blocking_.columns()) * down +
                     (patch.first_row - strip_start_).quotient(blocking_.rows);
    const OperandReader next(context_, op_, row_operand(),
                             operand_block({strip_start_ + height, code_.index(height)}, height));
    const int64_t lines = height * ceil_div(words * per_word_, next.elements_per_cache_line());
    if (!packs_rows_once_ && lines <= kMostPrefetchesAtOnce * turns)
      prefetch_share(next, code_.index(0), words, turn, turns, Cache::l1);
    if (packs_rows_once_ || lines <= kMostPrefetchesAtOnce * turns) return [](const Reg& /*word*/) {};
    const int64_t trips = ceil_div(words, kWordsPerTrip);
    return [=, this](const Reg& word) {
      prefetch_share(next, code_.index(0), words, turn * trips + word.quotient(kWordsPerTrip), turns * trips,
                     Cache::l1);
    };
  }

  /// The same for rows that are read in place. Each trip asks for some of the next rows, as far along as it is itself.
  /// Long rows that are read only once are asked for a little further along instead, until that is past their end.
  std::function<void(const Reg&)> prefetch_rows_in_place(const Patch& patch, const Piece& piece) {
    if (!piece.ahead) return [](const Reg& /*word*/) {};
    constexpr int64_t kTripsInLine = kCacheLine / 4 / kWordsPerTrip;
    const int64_t panels = ceil_div(max_columns(), blocking_.columns());
    const int64_t share = ceil_div(patch.height, kTripsInLine * panels);
    const Reg turn = patch.columns.start.quotient(blocking_.columns());
    const bool looks_along = panels == 1 && blocking_.block_k >= 2 * kWordsAheadInRow;
    // The rows may share a few sets of L1. Unless it has 12 ways, the next ones would push them out.
    const Cache cache = looks_along || context_.target.memory("l1").bytes >= 12 * kWayBytes ? Cache::l1 : Cache::l2;
    return [=, this](const Reg& word) {
      const Reg first = (turn * kTripsInLine + word.quotient(kWordsPerTrip).remainder(kTripsInLine)) * share;
      const Reg further = word + piece.words.count.min(kWordsAheadInRow);
      const Reg wraps = looks_along ? further >= piece.words.count : code_.truth(true);
      const Reg along = looks_along ? wraps.choose(further - piece.words.count, further) : word;
      for (int64_t i = 0; i < share; ++i) {
        const Reg row = (first + i).min(patch.height - 1) + wraps.choose(code_.index(patch.height), code_.index(0));
        const Reg start = code_.load(code_.pointer_type(), code_.advance(piece.ahead, code_.pointer_type(), row));
        code_.prefetch(advance(start, along), cache);
      }
    };
  }

  /// What this pass will add to each column only because the rows are offset.
  void sum_offsets() {
    code_.loop(code_.index(0), columns_.count, blocking_.columns(), [&](const Reg& column) {
      const Reg panel = panel_at(column).base;
      const Regs zeros(blocking_.vectors, code_.zero(acc_vector_));
      const auto add_word = [&](const Reg& word, Regs acc) {
        Regs words;
        for (int v = 0; v < blocking_.vectors; ++v)
          words.push_back(code_.load(acc_vector_, slot(advance(panel, word * blocking_.columns()), v)));
        multiply_add(code_, context_.target, blocking_.instruction, zeros[0].like(kByteOffsets), words, acc);
        return acc;
      };
      save(code_.loop(code_.index(0), k_.count, 1, zeros, add_word), advance(offsets_, column));
    });
  }

  void multiply_strips() override {
    if (offsets_) sum_offsets();
    const Reg& rows = extents_[row_axis_];
    if (packs_rows_once_) {
      code_.when(columns_.start.equals(0), [&] { packed(row_operand(), {code_.index(0), rows}, shape_[row_axis_]); });
    }
    const int64_t strip = strip_height(blocking_), extra = tallest_strip(blocking_) - strip;
    const Reg end =
        extra == 0 ? rows : (rows.remainder(strip).equals(extra) & (rows > strip)).choose(rows - extra, rows);
    for_each_block(code_, end, shape_[row_axis_], strip, [&](const Reg& start, Reg count) {
      if (extra > 0) count = (start + strip < end).choose(count, rows - start);
      strip_start_ = start;
      if (packs_rows_once_) {
        const PackedLayout layout = blocking_.packed_layout(row_operand(), blocking_.block_k);
        strip_ = {
            advance(context_.address(op_.schedule.packed_rows), start.quotient(layout.width) * layout.panel_stride),
            layout};
      } else if (!blocking_.rows_in_place) {
        strip_ = packed(row_operand(), {start, count}, std::min(strip + extra, shape_[row_axis_]));
      }
      multiply_strip({start, count});
    });
  }

  /// `first` counts from the start of the strip.
  std::vector<Piece> rows_at(const Reg& first, int height) {
    if (!blocking_.rows_in_place) {
      const PackedLayout& layout = strip_.layout;
      const Reg base = advance(strip_.base, first * layout.line_stride());
      Regs starts;
      for (int row = 0; row < height; ++row) starts.push_back(advance(base, code_.index(row * layout.line_stride())));
      return {{{code_.index(0), k_.count}, {starts, strip_.layout.width, code_.index(0)}}};
    }
    const OperandReader source(context_, op_, row_operand(),
                               operand_block({strip_start_ + first, code_.index(height)}, height));
    const Reg k = context_.extents(op_.operands[0]).back(), rest = k.remainder(per_word_);
    std::vector<Piece> pieces;
    Reg begin = code_.index(0);
    const auto add = [&](const Reg& end, const Reg& last_elements) {
      Piece& piece = pieces.emplace_back(Piece{{begin, end - begin}, {{}, 1, last_elements}});
      for (int row = 0; row < height; ++row) piece.rows.starts.push_back(source.address(code_.index(row), begin));
      if (source.reads_tensor()) piece.ahead = table_of_rows(source, piece);
      begin = end;
    };
    for (const int64_t seam : source.seams_along_k())
      if (seam != k.known()) add(code_.index(seam / per_word_), code_.index(0));
    add(k_.count, rest.known() == 0 ? rest : is_last_pass_.choose(rest, code_.index(0)));
    return pieces;
  }

  Reg table_of_rows(const OperandReader& source, const Piece& piece) {
    const int64_t height = std::ssize(piece.rows.starts);
    const Reg table = code_.stack(2 * height * int64_t{sizeof(void*)});
    const Reg last = extents_[row_axis_] - 1 - source.block().first_line;  // a gather has no offsets beyond it
    for (int64_t row = 0; row < 2 * height; ++row)
      code_.store(row < height ? piece.rows.starts[row] : source.address(last.min(row), piece.words.start),
                  code_.advance(table, code_.pointer_type(), code_.index(row)));
    return table;
  }

  void multiply_strip(const Span& rows) {
    const auto across_columns = [&](const Reg& row, int height) {
      const std::vector<Piece> pieces = rows_at(row, height);
      for_each_block(
          code_, columns_.count, max_columns(), blocking_.columns(),
          [&](const Reg& start, const Reg& count) { multiply(pieces, {rows.start + row, height, {start, count}}); });
    };
    // Lower microkernels take what is left. Two tall ones beat a full one and a low one, whose latency shows.
    const int full = blocking_.rows;
    const auto lower = static_cast<int>(std::bit_floor(full - 1U));
    const Reg left = rows.count.remainder(full);
    const Reg rebalance =
        is_tall(blocking_, lower) ? (left + full).equals(2 * lower) & (rows.count > full) : code_.truth(false);
    Reg done = rows.count - rebalance.choose(left + full, left);
    code_.loop(code_.index(0), done, full, [&](const Reg& row) { across_columns(row, full); });
    const std::optional<int64_t> all_rows = extents_[row_axis_].known();
    for (int height = lower; height > 0; height /= 2) {
      // With a constant extent, only the heights that can occur are worth their code.
      if (all_rows && (*all_rows % full & height) == 0 && (height != lower || *all_rows % full + full != 2 * lower))
        continue;
      const Reg end = rows.count - (rows.count - done).remainder(height);
      code_.loop(done, end, height, [&](const Reg& row) { across_columns(row, height); });
      done = end;
    }
  }

  /// `acc` has `vectors` for each row, which are the first of the panel's.
  Regs add_products(const std::vector<Piece>& pieces, const Patch& patch, int vectors, Regs acc) {
    const PackedOperand panel = panel_at(patch.columns.start);
    MatmulBlocking blocking = blocking_;
    blocking.vectors = vectors;
    for (const Piece& piece : pieces) {
      const Reg whole_words = (piece.rows.last_elements > 0).choose(piece.words.count - 1, piece.words.count);
      const PackedOperand part{advance(panel.base, piece.words.start * panel.layout.width), panel.layout};
      acc =
          emit_microkernel(code_, context_.target, blocking, piece.rows, part, acc, whole_words,
                           blocking_.rows_in_place ? prefetch_rows_in_place(patch, piece) : prefetch_next_strip(patch));
    }
    return acc;
  }

  /// A last panel that is half empty takes half as long, and each sum has the same order.
  Regs add_products(const std::vector<Piece>& pieces, const Patch& patch, const Regs& acc) {
    const auto whole = [&] { return add_products(pieces, patch, blocking_.vectors, acc); };
    if (blocking_.vectors != 4 || !is_tall(blocking_, patch.height) ||
        extents_[column_axis_].remainder(blocking_.columns()).known() == 0)
      return whole();
    const auto half = [&] {
      Regs left, all = acc;
      for (size_t i = 0; i < acc.size(); ++i)
        if (i % 4 < 2) left.push_back(acc[i]);
      left = add_products(pieces, patch, 2, left);
      for (size_t i = 0; i < left.size(); ++i) all[i / 2 * 4 + i % 2] = left[i];
      return all;
    };
    return code_.choose(patch.columns.count > 2 * blocking_.lanes, whole, half, true);
  }

  void multiply(const std::vector<Piece>& pieces, const Patch& patch) {
    const auto run = [&](Regs acc) {
      for (int64_t i = 0; offsets_ && i < std::ssize(acc); ++i)
        acc[i] = acc[i] - code_.load(acc_vector_, slot(advance(offsets_, patch.columns.start), i % blocking_.vectors));
      return add_products(pieces, patch, acc);
    };
    // Floats start from zero in each pass, so that a small product is never rounded at the size of the whole sum.
    const Regs zeros(vectors_in(patch), code_.zero(acc_vector_));
    const Regs acc = zeros[0].is_float() ? plus_earlier(patch, run(zeros)) : run(plus_earlier(patch, zeros));
    if (!partial_acc_) return finish(patch, acc);
    code_.when(is_last_pass_, [&] { finish(patch, acc); }, [&] { save(acc, saved_acc(patch)); });
  }

  /// Adds the accumulators of the passes before, or in the first the addend.
  Regs plus_earlier(const Patch& patch, const Regs& acc) {
    if (!partial_acc_) return plus_addend(patch, acc);
    const auto plus_saved = [&] {
      const Reg saved = saved_acc(patch);
      Regs totals;
      for (int64_t i = 0; i < std::ssize(acc); ++i) totals.push_back(acc[i] + code_.load(acc_vector_, slot(saved, i)));
      return totals;
    };
    return code_.choose(k_.start > 0, plus_saved, [&] { return plus_addend(patch, acc); });
  }

  int64_t vectors_in(const Patch& patch) const { return int64_t{patch.height} * blocking_.vectors; }
  Reg slot(const Reg& base, int64_t index) { return code_.advance(base, acc_vector_, code_.index(index)); }

  void save(const Regs& acc, const Reg& base) {
    for (int64_t i = 0; i < std::ssize(acc); ++i) code_.store(acc[i], slot(base, i));
  }

  Regs restore(const Patch& patch, const Reg& base) {
    Regs acc;
    for (int64_t i = 0; i < vectors_in(patch); ++i) acc.push_back(code_.load(acc_vector_, slot(base, i)));
    return acc;
  }

  Position position_of_acc(const Patch& patch, int64_t sum) const {
    return position(patch, code_.index(sum / blocking_.vectors),
                    {code_.index(sum % blocking_.vectors * blocking_.lanes)}, blocking_.lanes);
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
    code_.repeat(code_.index(patch.height), [&](const Reg& row) {
      for_each_vector(code_, {patch.columns.count, blocking_.columns(), blocking_.lanes, 1}, [&](const Span& span) {
        body(position(patch, row, span, blocking_.lanes), advance(area, row * blocking_.columns() + span.start));
      });
    });
  }

  void add_to_spilled(const Patch& patch, const Reg& area) {
    for_each_spilled(patch, area, [&](const Position& place, const Reg& address) {
      code_.store(code_.load(acc_vector_, address) + read(context_, op_.operands[2], place), address);
    });
  }

  void finish_spilled(const Patch& patch, const Reg& area) {
    for_each_spilled(patch, area, [&](const Position& place, const Reg& address) {
      context_.store(epilogue_.destination, place, epilogue_.result(place, code_.load(acc_vector_, address)));
    });
  }

  /// An addend that cannot stay in L2 beside the packed columns is asked for a patch ahead.
  void prefetch_next_addend(const Patch& patch) {
    const ir::Value addend = op_.operands[2];
    if (context_.kernel.type(addend).bytes() <= context_.target.memory("l2").bytes / 2) return;
    for (int row = 0; row < patch.height; ++row)
      for (int64_t column = 0; column < blocking_.columns(); column += kCacheLine / blocking_.word_bytes())
        prefetch(context_, addend, position(patch, code_.index(patch.height + row), {code_.index(column)}, 0).index);
  }

  Regs plus_addend(const Patch& patch, const Regs& acc) {
    if (op_.operands.size() == 2) return acc;
    const ir::Value addend = op_.operands[2];
    const auto directly = [&] {
      prefetch_next_addend(patch);
      Regs totals;
      for (int64_t i = 0; i < std::ssize(acc); ++i)
        totals.push_back(acc[i] + read(context_, addend, position_of_acc(patch, i)));
      return totals;
    };
    const auto through_memory = [&] {
      const Reg area = spill_area(patch);
      save(acc, area);
      add_to_spilled(patch, area);
      return restore(patch, area);
    };
    return code_.choose(stays_in_registers(patch, context_.schedule(addend).reading_cost()), directly, through_memory);
  }

  void finish(const Patch& patch, const Regs& acc) {
    const auto directly = [&] {
      // Every load comes before any store, or LLVM would have to repeat those that a row or a column shares.
      Regs results;
      for (int64_t i = 0; i < std::ssize(acc); ++i)
        results.push_back(epilogue_.result(position_of_acc(patch, i), acc[i]));
      for (int64_t i = 0; i < std::ssize(acc); ++i)
        context_.store(epilogue_.destination, position_of_acc(patch, i), results[i]);
    };
    const auto through_memory = [&] {
      const Reg area = spill_area(patch);
      save(acc, area);
      finish_spilled(patch, area);
    };
    code_.when(stays_in_registers(patch, epilogue_.cost), directly, through_memory);
  }

  LLVMTypeRef acc_vector_;
  bool packs_rows_once_ = op_.schedule.packed_rows != ir::kNoBuffer &&
                          packs_rows_once(blocking_, shape_[row_axis_], shape_[column_axis_], max_words_);
  Reg offsets_;  // null unless the rows are offset
  Reg strip_start_;
  PackedOperand strip_{};
};

}  // namespace

void emit_register_matmul(Context& context, const ir::Op& op, const Epilogue& epilogue) {
  RegisterMatmul(context, op, epilogue).emit();
}

}  // namespace kw::cpu
