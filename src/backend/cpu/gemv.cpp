// GEMV: a matmul with few rows, which takes as long as reading its columns does. They are read once, from where they
// are, and always asked for ahead. Only the rows are packed.
#include "backend/cpu/matmul_nest.h"
#include "backend/cpu/packing.h"
#include "backend/cpu/transpose.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {
namespace {

constexpr int64_t kCacheLinesAhead = 16;
/// Where runs are shorter than that, this many bytes of them are on their way.
constexpr int64_t kBytesOfShortRunsAhead = 4096;
constexpr int64_t kBlocksInPass = 8;

class Gemv : MatmulNest {
 public:
  Gemv(Context& context, const ir::Op& op, const Epilogue& epilogue)
      : MatmulNest(context, op, epilogue),
        word_(word_type(code_, blocking_.instruction)),
        acc_type_(acc_type(code_, blocking_.instruction)),
        all_rows_(round_up(shape_[row_axis_], blocking_.rows)),
        acc_stride_(gemv_row_stride(blocking_)),
        acc_(context.address(op.schedule.work)) {}

  void emit() {
    for_each_outer(code_, extents_, {row_axis_, column_axis_}, [&](const Regs& index) {
      index_ = index;
      rows_ = packed_block(context_, op_, 1 - blocking_.vector_operand,
                           all_of_k({code_.index(0), extents_[row_axis_]}, all_rows_));
      for_each_block(code_, extents_[column_axis_], shape_[column_axis_], blocking_.block_columns,
                     [&](const Reg& start, const Reg& count) { column_block({start, count}); });
    });
  }

 private:
  bool rounds() const { return is_float(context_.dtype(op_.result())); }

  OperandBlock all_of_k(const Span& lines, int64_t max_lines) const {
    return {
        {index_.begin(), index_.end() - 2}, lines.start, lines.count, max_lines, code_.index(0), words_, max_words_};
  }

  Reg acc_address(const Reg& acc, const Reg& row, const Reg& column) {
    return code_.advance(acc, acc_type_, row * acc_stride_ + column);
  }

  bool has_offset() const { return blocking_.instruction == MultiplyAdd::offset_quads; }

  /// What a row's sums start from: zero, less what they will gain only because the columns are offset.
  Reg first_sums(int row) {
    const Reg zeros = code_.zero(vector_of(acc_type_, blocking_.lanes));
    if (!has_offset()) return zeros;
    const Reg first = code_.advance(rows_.base, word_, code_.index(row * rows_.layout.line_stride()));
    const Regs sums = code_.loop(code_.index(0), words_, blocking_.lanes, {zeros}, [&](const Reg& word, Regs acc) {
      multiply_add(code_, context_.target, blocking_.instruction, zeros.like(kByteOffsets),
                   {code_.load(zeros.type(), code_.advance(first, word_, word))}, acc);
      return acc;
    });
    return zeros - folded_to(sums[0], 1, std::plus()).lane(0);
  }

  void clear(const Reg& acc) {
    for (int row = 0; row < all_rows_; ++row) {
      const Reg sums = first_sums(row);
      code_.loop(code_.index(0), columns_.count + blocking_.lanes, blocking_.lanes,
                 [&](const Reg& column) { code_.store(sums, acc_address(acc, code_.index(row), column)); });
    }
  }

  /// Adds the products of `columns` with a group of rows. `load` reads a row's words from their address.
  void accumulate(const Reg& word, const Regs& columns, Regs& acc, const std::function<Reg(const Reg&)>& load) {
    // Zen 5 streams a tenth to a third faster if each multiply-add loads its column for itself, as long as loads keep
    // up.
    const int64_t depth = max_words_ * per_word_;
    const bool rereads = blocking_.form == MatmulForm::dot_gemv
                             ? blocking_.lanes == 16 && blocking_.rows <= kFewRows && depth > kShallowGemv
                             : is_streamed_axpy(shape_[column_axis_], depth, blocking_.lanes);
    const Reg first = code_.advance(rows_.base, word_, word);
    for (int64_t row = 0; row < blocking_.rows; ++row) {
      const Reg words = load(code_.advance(first, word_, code_.index(row * rows_.layout.line_stride())));
      const std::span sums = std::span(acc).subspan(row * columns.size());
      const auto add = [&](const Reg& a, const Regs& b, size_t first_sum) {
        multiply_add(code_, context_.target, blocking_.instruction, a, b, sums.subspan(first_sum));
      };
      if (has_offset())  // the unsigned bytes come first
        for (size_t i = 0; i < columns.size(); ++i) add(columns[i], {words}, i);
      else if (rereads)
        for (size_t i = 0; i < columns.size(); ++i) add(words, {code_.reloaded(columns[i])}, i);
      else
        add(words, columns, 0);
    }
  }

  void for_each_acc(int cost, const std::function<void(const Position&, const Reg& address)>& body) {
    code_.repeat(extents_[row_axis_], [&](const Reg& row) {
      Regs index = index_;
      index[row_axis_] = row;
      const Stepping stepping{columns_.count, blocking_.block_columns, blocking_.lanes, cost <= 2 ? 2 : 1};
      for_each_vector(code_, stepping, [&](const Span& span) {
        body(along(index, column_axis_, blocking_.lanes, {columns_.start + span.start, span.count}),
             acc_address(acc_, row, span.start));
      });
    });
  }

  void column_block(const Span& columns) {
    columns_ = columns;
    clear(acc_);
    const OperandReader source(context_, op_, blocking_.vector_operand, all_of_k(columns, blocking_.block_columns));
    blocking_.form == MatmulForm::dot_gemv ? dot_gemv(source) : axpy_gemv(source);
    const bool has_addend = op_.operands.size() > 2;
    const int cost = epilogue_.cost + (has_addend ? context_.schedule(op_.operands[2]).reading_cost() : 0);
    for_each_acc(cost, [&](const Position& place, const Reg& address) {
      Reg acc = code_.load(vector_of(acc_type_, blocking_.lanes), address);
      if (has_addend) acc = acc + read(context_, op_.operands[2], place);
      context_.store(epilogue_.destination, place, epilogue_.result(place, acc));
    });
  }

  /// Where a stream will be a little later: further along its run, or else in the run that follows it.
  struct Ahead {
    Reg runs;  ///< How many further on.
    Reg along;
  };

  /// How many runs of up to `longest` elements to look ahead, where `together` are read side by side.
  static int64_t runs_ahead(const OperandReader& source, int64_t longest, int64_t together) {
    const int64_t lines = ceil_div(longest, source.elements_per_cache_line());
    return std::max(together, std::min<int64_t>(kBytesOfShortRunsAhead / kCacheLine / lines, 32));
  }

  /// The stream is at `along` in a run of `length`, and its next run is `jump` further on.
  Ahead ahead_of(const OperandReader& source, const Reg& along, const Reg& length, int64_t longest, int64_t jump) {
    const int64_t elements = kCacheLinesAhead * source.elements_per_cache_line();
    // In NZ it is the next runs that lie next.
    if (source.tensor_block() > 0) return {code_.index(elements / source.tensor_block() + jump), along};
    if (longest <= elements) return {code_.index(runs_ahead(source, longest, jump)), along};
    const Reg further = along + length.min(elements);
    const Reg wraps = further >= length;
    return {wraps.choose(code_.index(jump), code_.index(0)), wraps.choose(further - length, further)};
  }

  /// Whether to take columns that are far apart, so that each is a long stream of its own. Memory delivers several of
  /// those quicker than neighbours. With one group of rows, streaming is all that there is to wait for.
  bool spreads(const OperandReader& source) const {
    constexpr int64_t kLeastSpreadElements = 1 << 18;
    const ir::Op* load = context_.nests.fused_load(op_.operands[blocking_.vector_operand]);
    return load != nullptr && load->code == ir::Opcode::load && source.tensor_block() == 0 &&
           all_rows_ == blocking_.rows && blocking_.block_columns * max_words_ * per_word_ >= kLeastSpreadElements;
  }

  /// NZ blocks lie across K, so there a pass takes only a few of them.
  void dot_gemv(const OperandReader& whole) {
    const int64_t deepest = rounds() ? kMostGemvTerms * blocking_.lanes : max_words_;
    const int64_t k =
        whole.tensor_block() > 0 ? std::max(kBlocksInPass * whole.tensor_block(), kCacheLine) / per_word_ : deepest;
    for_each_block(code_, words_, max_words_, k, [&](const Reg& start, const Reg& count) {
      OperandBlock part = whole.block();
      part.first_word = start;
      part.words = count;
      const OperandReader source(context_, op_, blocking_.vector_operand, part);
      const Reg groups = (extents_[row_axis_] + (blocking_.rows - 1)).quotient(blocking_.rows);
      // An odd distance, so that the streams are in different cache sets.
      const Reg apart =
          spreads(source) ? (columns_.count + (blocking_.vectors - 1)).quotient(blocking_.vectors) | 1 : Reg();
      code_.loop(code_.index(0), apart ? apart : columns_.count, apart ? 1 : blocking_.vectors, [&](const Reg& column) {
        if (all_rows_ == blocking_.rows) return dot_group(source, column, apart, code_.index(0));
        code_.repeat(groups, [&](const Reg& group) { dot_group(source, column, apart, group); });
      });
    });
  }

  /// `apart` is null where the columns are neighbours.
  void dot_group(const OperandReader& source, const Reg& column, const Reg& apart, const Reg& group) {
    const int width = blocking_.vectors;
    // Columns past the end repeat the last. They are pinned, or LLVM would work them out again in every trip.
    Regs lines;
    for (int i = 0; i < width; ++i)
      lines.push_back(code_.pin((apart ? column + apart * i : column + i).min(columns_.count - 1)));
    const int reads_per_line = std::max(1, source.elements_per_cache_line() / source.k_per_read());
    const Stepping stepping{source.k(), max_words_ * per_word_, source.k_per_read(),
                            unroll_for(source.cost()) > 2 ? reads_per_line : 1, source.seams_along_k()};
    const Regs zeros(int64_t{blocking_.rows} * width, code_.zero(vector_of(acc_type_, blocking_.lanes)));
    const Regs acc = for_each_group(code_, stepping, zeros, [&](const std::vector<Span>& spans, Regs next) {
      // Later groups of rows find the columns in the cache, so each asks for its share of the next columns.
      const int64_t groups = all_rows_ / blocking_.rows;
      const int64_t length = std::ssize(spans) * stepping.lanes;
      if (apart) {
        const int lines_ahead = blocking_.lanes < 16 ? 8 : 24;  // the best on Zen 3, and on Zen 5
        for (const Reg& line : lines)
          source.prefetch_patch(line, 1, spans[0].start + lines_ahead * source.elements_per_cache_line(), length);
      } else {
        const Ahead ahead = groups == 1 ? ahead_of(source, spans[0].start, source.k(), stepping.capacity, width)
                                        : Ahead{code_.index(runs_ahead(source, stepping.capacity, width)),
                                                (group * source.k() + spans[0].start).quotient(groups)};
        source.prefetch_patch(column + ahead.runs, width, ahead.along, length);
      }
      for (const Span& span : spans) dot_step(source, lines, group, span, next);
      return next;
    });
    const int per_row = lanes_for(width, blocking_.lanes);
    const int64_t rows_at_once = std::min(blocking_.lanes / per_row, blocking_.rows > 2 ? 4 : blocking_.rows);
    Reg sums_of_rows;
    for (int64_t row = 0; row < blocking_.rows; ++row) {
      if (row % rows_at_once == 0) {
        Regs vectors(rows_at_once * per_row, zeros[0]);
        for (int64_t i = 0; i < std::min(rows_at_once, blocking_.rows - row) * width; ++i)
          vectors[i / width * per_row + i % width] = acc[row * width + i];
        sums_of_rows = each_folded(vectors, std::plus());
      }
      const Reg totals = some_lanes(sums_of_rows, static_cast<int>(row % rows_at_once) * per_row, per_row);
      const auto add = [&](const Reg& place, const Reg& sums) {
        const Reg address = acc_address(acc_, group * blocking_.rows + row, place);
        code_.store(code_.load(sums.type(), address) + sums, address);
      };
      if (!apart) add(column, totals);
      for (int i = 0; apart && i < width; ++i) add(column + apart * i, totals.lane(i));
    }
  }

  void dot_step(const OperandReader& source, const Regs& lines, const Reg& group, const Span& k, Regs& acc) {
    const Reg first_word = group * (blocking_.rows * rows_.layout.line_stride()) + source.block().first_word;
    for (int part = 0; part < source.vectors_per_read(); ++part) {
      Regs columns;
      for (const Reg& line : lines) columns.push_back(source.words_along_k(line, k, part));
      accumulate(first_word + k.start.quotient(per_word_) + part * blocking_.lanes, columns, acc,
                 [&](const Reg& address) { return code_.load(vector_of(word_, blocking_.lanes), address); });
    }
  }

  void axpy_gemv(const OperandReader& source) {
    const Reg whole_words = source.k().quotient(per_word_);
    if (const Reg recent = context_.address(op_.schedule.totals)) {
      for_each_block(code_, whole_words, max_words_, kMostGemvTerms, [&](const Reg& start, const Reg& count) {
        clear(recent);
        axpy_run(source, recent, {start, count}, kMostGemvTerms);
        add_to_acc(recent);
      });
    } else {
      axpy_run(source, acc_, {code_.index(0), whole_words}, max_words_);
    }
    code_.when(whole_words < words_, [&] { axpy(source, acc_, {whole_words, code_.index(1)}, true); });
    if (source.vectors_per_read() > 1) restore_order();
  }

  void add_to_acc(const Reg& recent) {
    LLVMTypeRef vector = vector_of(acc_type_, blocking_.lanes);
    code_.repeat(extents_[row_axis_], [&](const Reg& row) {
      code_.loop(code_.index(0), columns_.count + blocking_.lanes, blocking_.lanes, [&](const Reg& column) {
        const Reg total = acc_address(acc_, row, column);
        code_.store(code_.load(vector, total) + code_.load(vector, acc_address(recent, row, column)), total);
      });
    });
  }

  /// Each axpy adds a few words of K to all the accumulators. An NZ block lies along K, so there one does it all.
  void axpy_run(const OperandReader& source, const Reg& into, const Span& words, int64_t max_words) {
    for_each_block(
        code_, words.count, max_words, source.tensor_block() > 0 ? max_words : blocking_.block_k,
        [&](const Reg& start, const Reg& count) { axpy(source, into, {words.start + start, count}, false); });
  }

  /// `is_partial` is for a last word that K does not fill.
  void axpy(const OperandReader& source, const Reg& into, const Span& words, bool is_partial) {
    const int lanes = blocking_.lanes, parts = source.vectors_per_read();
    const Stepping stepping{columns_.count, blocking_.block_columns, lanes * parts,
                            is_partial || unroll_for(source.cost()) <= 2 ? 1 : std::max(1, blocking_.vectors / parts)};
    const auto add_patch = [&](const std::vector<Span>& spans, const Reg& first_row) {
      Regs addresses;
      for (int row = 0; row < blocking_.rows; ++row)
        for (const Span& span : spans)
          for (int part = 0; part < parts; ++part)
            addresses.push_back(acc_address(into, first_row + row, span.start + part * lanes));
      Regs acc;
      for (const Reg& address : addresses) acc.push_back(code_.load(vector_of(acc_type_, lanes), address));
      const Ahead ahead = ahead_of(source, spans[0].start, columns_.count,
                                   std::min(shape_[column_axis_], stepping.capacity), blocking_.block_k * per_word_);
      const auto add_word = [&](const Reg& word, Regs next) {
        source.prefetch_patch(ahead.along, std::ssize(spans) * stepping.lanes, word * per_word_ + ahead.runs,
                              per_word_);
        Regs columns;
        if (parts == 1) columns = source.words_along_lines(spans, word, is_partial);
        for (const Span& span : spans)
          for (int part = 0; parts > 1 && part < parts; ++part)
            columns.push_back(source.alternate_lines(span, word, part));
        accumulate(first_row * rows_.layout.line_stride() + word, columns, next,
                   [&](const Reg& address) { return code_.load(word_, address).splat(lanes); });
        return next;
      };
      acc = code_.loop(words.start, words.start + words.count, 1, acc, add_word);
      for (size_t i = 0; i < acc.size(); ++i) code_.store(acc[i], addresses[i]);
    };
    // Later groups of rows find the columns in L1.
    for_each_group(code_, stepping, [&](const std::vector<Span>& spans) {
      if (all_rows_ == blocking_.rows) return add_patch(spans, code_.index(0));
      code_.loop(code_.index(0), extents_[row_axis_], blocking_.rows, [&](const Reg& row) { add_patch(spans, row); });
    });
  }

  /// The accumulators of even columns have had a vector of their own, and those of odd ones the next.
  void restore_order() {
    LLVMTypeRef vector = vector_of(acc_type_, blocking_.lanes);
    code_.repeat(extents_[row_axis_], [&](const Reg& row) {
      code_.loop(code_.index(0), columns_.count, int64_t{2} * blocking_.lanes, [&](const Reg& column) {
        const Reg even = acc_address(acc_, row, column), odd = acc_address(acc_, row, column + blocking_.lanes);
        code_.store(interleaved({code_.load(vector, even), code_.load(vector, odd)}), even);
      });
    });
  }

  LLVMTypeRef word_;
  LLVMTypeRef acc_type_;
  int64_t all_rows_;
  int64_t acc_stride_;
  Reg acc_;
  PackedOperand rows_{};
};

}  // namespace

void emit_gemv(Context& context, const ir::Op& op, const Epilogue& epilogue) { Gemv(context, op, epilogue).emit(); }

}  // namespace kw::cpu
