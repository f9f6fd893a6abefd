// A matmul of block-scaled operands. Each group's products are summed as they are, and then scaled into a float total.
//
// With few rows, each 128-bit part of a vector takes one column along K, straight from its packed bytes. Otherwise a
// panel of columns is decoded into L1, with a column in each lane, and every strip of rows is multiplied with it.
#include "backend/cpu/casts.h"
#include "backend/cpu/loops.h"
#include "backend/cpu/multiply_add.h"
#include "backend/cpu/nests.h"
#include "backend/cpu/scaled_columns.h"

namespace kw::cpu {
namespace {

constexpr int64_t kSumsToHideLatency = 8;

/// Transposes the square of four words that four vectors have in each of their parts.
Regs transposed_parts(const Regs& vectors) {
  const auto zip = [](const Reg& a, const Reg& b, int run, int half) {
    return a.shuffle(b, a.lanes(), [&](int lane) {
      return (lane / run % 2) * a.lanes() + lane / 4 * 4 + 2 * half + (run == 1 ? lane % 4 / 2 : lane % 2);
    });
  };
  Regs result;
  for (const int half : {0, 1}) {
    const Reg upper = zip(vectors[0], vectors[1], 1, half), lower = zip(vectors[2], vectors[3], 1, half);
    for (const int quarter : {0, 1}) result.push_back(zip(upper, lower, 2, quarter));
  }
  return result;
}

class ScaledNest {
 public:
  ScaledNest(Context& context, const ir::Op& matmul)
      : context_(context),
        code_(context.code),
        words_(context, matmul),
        op_(words_.op),
        blocking_(matmul.schedule.blocking.value()),
        layout_(context.kernel, matmul),
        result_(matmul.result()),
        extents_(context.extents(result_)),
        word_(blocking_.instruction == MultiplyAdd::float32 ? code_.float_type() : code_.int_type(32)),
        floats_(vector_of(code_.float_type(), blocking_.lanes)),
        rows_(context.address(matmul.schedule.packed_rows)),
        panel_(context.address(matmul.schedule.packed_columns)),
        totals_(context.address(matmul.schedule.totals)) {}

  void emit() {
    const int lanes = blocking_.lanes;
    const Reg strips = (extents_[0] + (blocking_.rows - 1)).quotient(blocking_.rows);
    code_.repeat(strips * blocking_.rows, [&](const Reg& row) {
      code_.loop(code_.index(0), extents_[1] + (blocking_.block_columns - 1), lanes,
                 [&](const Reg& column) { code_.store(code_.zero(floats_), total_at(row, column)); });
    });
    const Reg blocks = (extents_[1] > 0).choose(context_.extents(op_.codes)[1].quotient(op_.block), code_.index(0));
    for_each_block(code_, blocks, context_.shape(op_.codes)[1] / op_.block, blocking_.block_k,
                   [&](const Reg& first, const Reg& count) {
                     pass_ = {first, count};
                     pack_rows(strips * blocking_.rows);
                     const int64_t width = blocking_.block_columns;
                     const Reg patches = (extents_[1] + (width - 1)).quotient(width);
                     code_.repeat(patches, [&](const Reg& patch) {
                       if (panel_) pack_panel(patch * width);
                       code_.loop(code_.index(0), extents_[0], blocking_.rows, [&](const Reg& row) {
                         if (!panel_) return stream(row, patch, patches);
                         code_.loop(code_.index(0), in_panel_from(patch * width), blocking_.columns(),
                                    [&](const Reg& within) { multiply_panel(row, patch * width, within); });
                       });
                     });
                   });
    code_.repeat(extents_[0], [&](const Reg& row) {
      for_each_vector(code_, {extents_[1], context_.shape(result_)[1], lanes, 2}, [&](const Span& span) {
        context_.store(context_.buffer(result_), along({row, row}, 1, lanes, span),
                       code_.load(floats_, total_at(row, span.start)));
      });
    });
  }

 private:
  Reg after(const Reg& pointer, const Reg& words) { return code_.advance(pointer, word_, words); }
  Reg after(const Reg& pointer, int64_t words) { return after(pointer, code_.index(words)); }
  Reg total_at(const Reg& row, const Reg& column) { return after(totals_, row * layout_.total_stride + column); }
  Reg row_at(const Reg& row) { return after(rows_, row * layout_.row_stride); }
  int64_t groups_in_block() const { return op_.block / op_.group; }
  bool has_float_rows() const { return blocking_.instruction == MultiplyAdd::float32; }
  Reg last_column() const { return extents_[1] - 1; }

  /// Rows past the end are zeros.
  void pack_rows(const Reg& count) {
    code_.loop(after_rows(extents_[0]), after_rows(count), blocking_.lanes,
               [&](const Reg& word) { code_.store(code_.zero(floats_), after(rows_, word)); });
    code_.repeat(extents_[0], [&](const Reg& row) {
      code_.repeat(pass_.count, [&](const Reg& block) {
        LaneReader reader(context_);
        const Linear line = reader.times(row), start = reader.times(pass_.start + block, op_.block);
        for (int64_t group = 0; group < groups_in_block(); ++group) {
          Lanes lanes;
          for (int64_t i = 0; i < op_.group; ++i) lanes.push_back({line, start + (group * op_.group + i)});
          const Reg elements = reader.read(op_.rows, lanes);
          pack_group(row_at(row), block * groups_in_block() + group, elements, reader.read(op_.row_scales, {lanes[0]}));
        }
      });
    });
  }
  Reg after_rows(const Reg& count) const { return count * layout_.row_stride; }

  void pack_group(const Reg& row, const Reg& group, const Reg& elements, const Reg& scale) {
    code_.store(words_.row_words(code_, elements, is_across_ ? 1 : kWordsInPart),
                after(row, group * layout_.group_words));
    if (!has_float_rows()) code_.store(scale * (1 / words_.factor), after(row, group + layout_.row_scales));
    if (!words_.has_offsets) return;
    const Reg sum = folded_to(has_float_rows() ? elements : elements.resize(16), 1, std::plus()).lane(0);
    code_.store(has_float_rows() ? sum : sum.convert(LLVMSIToFP, code_.float_type()) * scale,
                after(row, group + layout_.row_sums));
  }

  using Words = std::function<Reg(int64_t step, int line)>;

  /// One group's sums as floats, row by row, from `steps` vectors of each row and of each vector of columns.
  Regs group_sums(int64_t steps, const Words& column_words, const Words& row_words) {
    const MultiplyAdd instruction = blocking_.instruction;
    const TargetInfo& target = context_.target;
    const int vectors = blocking_.vectors;
    const bool is_paired = instruction == MultiplyAdd::byte_pairs,
               is_narrow = is_paired && most_byte_pairs(op_) >= steps;
    const int together = is_paired && !is_narrow ? 2 : 1;
    const int64_t count = int64_t{blocking_.rows} * vectors;
    // A multiply-add waits for the one before, so too few sums take turns with a second set.
    const int64_t sets = has_float_rows() && count < kSumsToHideLatency ? 2 : 1;
    Regs sums(sets * count, code_.zero(vector_of(word_, blocking_.lanes)));
    for (int64_t step = 0; step < steps; step += together) {
      std::array<Regs, 2> columns;
      for (int i = 0; i < together * vectors; ++i)
        columns[i / vectors].push_back(column_words(step + i / vectors, i % vectors));
      for (int row = 0; row < blocking_.rows; ++row) {
        const std::span<Reg> own = std::span(sums).subspan(step % sets * count + int64_t{row} * vectors, vectors);
        const Reg first = row_words(step, row), second = together > 1 ? row_words(step + 1, row) : Reg();
        if (!is_paired && instruction != MultiplyAdd::offset_quads) {
          multiply_add(code_, target, instruction, first, columns[0], own);
          continue;
        }
        for (int v = 0; v < vectors; ++v) {
          if (!is_paired) {
            multiply_add(code_, target, instruction, columns[0][v], {first}, own.subspan(v));
            continue;
          }
          Reg pairs = multiply_byte_pairs(code_, target, columns[0][v], first);
          if (second) pairs = pairs + multiply_byte_pairs(code_, target, columns[1][v], second);
          const Reg term = is_narrow ? pairs : add_neighbours(code_, target, pairs);
          own[v] = in_order(code_, target, instruction, step == 0 ? term : own[v] + term);
        }
      }
    }
    for (int64_t i = 0; sets > 1 && i < count; ++i) sums[i] = sums[i] + sums[count + i];
    sums.resize(count);
    for (Reg& sum : sums)
      if (!has_float_rows())
        sum = (is_narrow ? add_neighbours(code_, target, sum) : sum).convert(LLVMSIToFP, code_.float_type());
    return sums;
  }

  /// Covers the pass with steps of several blocks, and then single ones. `body` gets the first, and the elements.
  Regs for_each_step(const Regs& carried, const std::function<Regs(const Reg&, int64_t, const Regs&)>& body) {
    const auto cover = [&](const Reg& begin, const Reg& end, int64_t blocks, const Regs& initial) {
      return code_.loop(begin, end, blocks, initial,
                        [&](const Reg& block, const Regs& now) { return body(block, blocks * op_.block, now); });
    };
    const Reg whole = pass_.count.round_down(blocks_in_step(op_));
    const Regs most = cover(code_.index(0), whole, blocks_in_step(op_), carried);
    return blocks_in_step(op_) == 1 ? most : cover(whole, pass_.count, 1, most);
  }

  /// The columns for each part of a vector, `apart`. Those past the end repeat the last.
  Regs columns_from(const Reg& first, const Reg& apart, bool may_pass_end = false) {
    Regs columns;
    for (int part = 0; part < blocking_.lanes / kWordsInPart; ++part)
      columns.push_back(code_.pin(may_pass_end ? first + apart * part : (first + apart * part).min(last_column())));
    return columns;
  }

  /// The same four words in each part.
  Reg in_each_part(const Reg& address, LLVMTypeRef element, int64_t count = kWordsInPart) {
    const Reg four = code_.load(vector_of(element, kWordsInPart), address);
    return four.shuffle(four.like(0), blocking_.lanes, [&](int lane) {
      return lane % kWordsInPart + (lane % kWordsInPart < count ? 0 : kWordsInPart);
    });
  }

  /// The columns are far `apart`, so each is a long stream of its own. Memory delivers several of those quickest.
  void stream(const Reg& first_row, const Reg& column, const Reg& apart) {
    constexpr int64_t kElementsAhead = 1024;
    const int parts = blocking_.lanes / kWordsInPart, vectors = blocking_.vectors;
    std::vector<Regs> columns(vectors);
    for (int v = 0; v < vectors; ++v) columns[v] = columns_from(column + apart * (v * parts), apart);
    const Regs zeros(int64_t{blocking_.rows} * vectors, code_.zero(floats_));
    const Regs totals = for_each_step(zeros, [&](const Reg& block, int64_t count, const Regs& earlier) {
      std::vector<ColumnReader> readers;
      for (const Regs& own : columns) {
        ColumnReader::along(context_, words_, own, pass_.start + block, Cache::l1)
            .touch(count, round_up(kElementsAhead, op_.block));
        readers.push_back(ColumnReader::along(context_, words_, own, pass_.start + block));
      }
      return stream_step(readers, row_at(first_row), block * groups_in_block(), count, earlier);
    });
    for (int i = 0; i < std::ssize(totals); ++i) {
      const auto every = [&](const Reg& vector, int first) {
        return vector.shuffle(vector, vector.lanes() / 2, [&](int lane) { return 2 * lane + first; });
      };
      const Reg halves = every(totals[i], 0) + every(totals[i], 1), sums = every(halves, 0) + every(halves, 1);
      for (int part = 0; part < parts; ++part) {
        const Reg address = total_at(first_row + i / vectors, column + apart * (i % vectors * parts + part));
        code_.store(code_.load(sums.element_type(), address) + sums.lane(part), address);
      }
    }
  }

  Regs stream_step(std::vector<ColumnReader>& readers, const Reg& rows, const Reg& first_group, int64_t count,
                   Regs totals) {
    const int vectors = blocking_.vectors;
    const int64_t steps = layout_.group_words / kWordsInPart, read_at_once = 2 * ir::kLeastScaledGroup;
    const Reg row_words = after(rows, first_group * layout_.group_words), of_groups = after(rows, first_group);
    Regs scales(totals.size());
    std::vector<Regs> words(vectors);
    for (int64_t k = 0, group = 0; k < count; k += op_.group, ++group) {
      for (int i = 0; group % kWordsInPart == 0 && i < std::ssize(totals); ++i) {
        const auto [scale, offset] = readers[i % vectors].scales(k, count);
        const auto of_row = [&](int64_t start) {
          return in_each_part(after(of_groups, i / vectors * layout_.row_stride + start + group), code_.float_type(),
                              (count - k) / op_.group);
        };
        scales[i] = has_float_rows() ? scale : scale * of_row(layout_.row_scales);
        if (words_.has_offsets) totals[i] = code_.multiply_add(offset, of_row(layout_.row_sums), totals[i]);
      }
      for (int v = 0; k % read_at_once == 0 && v < vectors; ++v)
        words[v] = readers[v].words(k, std::min(read_at_once, count - k));
      const Regs sums = group_sums(
          steps, [&](int64_t step, int v) { return words[v][k % read_at_once / op_.group * steps + step]; },
          [&](int64_t step, int row) {
            return in_each_part(after(row_words, row * layout_.row_stride + (group * steps + step) * kWordsInPart),
                                word_);
          });
      for (size_t i = 0; i < totals.size(); ++i) {
        const Reg scale = scales[i].shuffle(scales[i], blocking_.lanes, [&](int lane) {
          return lane - lane % kWordsInPart + static_cast<int>(group % kWordsInPart);
        });
        totals[i] =
            in_order(code_, context_.target, MultiplyAdd::float32, code_.multiply_add(sums[i], scale, totals[i]));
      }
    }
    return totals;
  }

  /// `place` counts the words of a group, and then its scale and its offset.
  Reg in_panel(const Reg& start, int64_t group, int64_t place) {
    return after(start, group * layout_.panel_stride + place * blocking_.block_columns);
  }

  void store_words(const Reg& start, int64_t k, const Regs& vectors) {
    for (int64_t word = k / blocking_.elements_per_word(); const Reg& vector : vectors) {
      code_.store(vector, in_panel(start, word / layout_.group_words, word % layout_.group_words));
      ++word;
    }
  }

  void store_scales(const Reg& start, int64_t group, const Reg& scales, const Reg& offsets) {
    code_.store(scales, in_panel(start, group, layout_.group_words));
    if (words_.has_offsets) code_.store(offsets, in_panel(start, group, layout_.group_words + 1));
  }

  /// How many columns of the panel that starts at `column` are multiplied.
  Reg in_panel_from(const Reg& column) const {
    if (blocking_.block_columns == blocking_.columns()) return code_.index(blocking_.columns());
    return (extents_[1] - column + (blocking_.columns() - 1))
        .round_down(blocking_.columns())
        .min(blocking_.block_columns);
  }

  void pack_panel(const Reg& column) {
    if (is_across_) return pack_across(column);
    code_.loop(code_.index(0), in_panel_from(column), blocking_.lanes,
               [&](const Reg& within) { pack_along(after(panel_, within), column + within); });
  }

  void pack_along(const Reg& panel, const Reg& column) {
    std::vector<Regs> columns, later;
    for (int i = 0; i < kWordsInPart; ++i) {
      columns.push_back(columns_from(column + i, code_.index(kWordsInPart)));
      later.push_back(columns_from(column + blocking_.block_columns + i, code_.index(kWordsInPart), true));
    }
    for_each_step({}, [&](const Reg& block, int64_t count, const Regs& none) {
      const Reg start = after(panel, block * (groups_in_block() * layout_.panel_stride));
      std::vector<ColumnReader> readers;
      for (int i = 0; i < kWordsInPart; ++i) {
        ColumnReader::along(context_, words_, later[i], pass_.start + block, Cache::l2).touch(count);
        readers.push_back(ColumnReader::along(context_, words_, columns[i], pass_.start + block));
      }
      for (int64_t k = 0; k < count; k += 2 * ir::kLeastScaledGroup) {
        std::array<Regs, kWordsInPart> words;
        for (int i = 0; i < kWordsInPart; ++i)
          words[i] = readers[i].words(k, std::min(2 * ir::kLeastScaledGroup, count - k));
        Regs by_word;
        for (size_t i = 0; i < words[0].size(); ++i)
          std::ranges::copy(transposed_parts({words[0][i], words[1][i], words[2][i], words[3][i]}),
                            std::back_inserter(by_word));
        store_words(start, k, by_word);
      }
      for (int64_t k = 0; k < count; k += kWordsInPart * op_.group) {
        Regs scales(kWordsInPart), offsets(kWordsInPart);
        for (int i = 0; i < kWordsInPart; ++i) std::tie(scales[i], offsets[i]) = readers[i].scales(k, count);
        scales = transposed_parts(scales);
        offsets = transposed_parts(offsets);
        for (int i = 0; i < kWordsInPart && k + i * op_.group < count; ++i)
          store_scales(start, k / op_.group + i, scales[i], offsets[i]);
      }
      return none;
    });
  }

  /// A few places along K at a time, across the whole panel, so that each cache line is used up at once.
  void pack_across(const Reg& column) {
    constexpr int64_t kTogether = 8;
    const int lanes = blocking_.lanes;
    const Reg first = column.quotient(lanes), all = in_panel_from(column).quotient(lanes);
    const Reg whole = (extents_[1] - column).quotient(lanes).min(all);
    code_.repeat(pass_.count, [&](const Reg& block) {
      const Reg start = after(panel_, block * (groups_in_block() * layout_.panel_stride)), here = pass_.start + block;
      for (int64_t k = 0; k < op_.block; k += kTogether) {
        ColumnReader::across(context_, words_, first, here + blocking_.block_k, Cache::l2)
            .touch(kTogether, k, blocking_.block_columns);
        code_.repeat(whole, [&](const Reg& vector) {
          ColumnReader reader = ColumnReader::across(context_, words_, first + vector, here);
          store_words(after(start, vector * lanes), k, reader.words(k, kTogether));
          if (k % op_.group != 0) return;
          const auto [scales, offsets] = reader.scales(k, k + op_.group);
          store_scales(after(start, vector * lanes), k / op_.group, scales, offsets);
        });
      }
    });
    code_.loop(whole, all, 1, [&](const Reg& vector) {
      code_.repeat(pass_.count * groups_in_block(), [&](const Reg& group) {
        ColumnReader reader =
            ColumnReader::at_edge(context_, words_, first + vector, pass_.start * op_.block + group * op_.group);
        const Reg start = after(panel_, group * layout_.panel_stride + vector * lanes);
        store_words(start, 0, reader.words(0, op_.group));
        const auto [scales, offsets] = reader.scales(0, op_.group);
        store_scales(start, 0, scales, offsets);
      });
    });
  }

  /// The totals stay in memory, which leaves the registers to the groups' sums.
  void multiply_panel(const Reg& first_row, const Reg& column, const Reg& within) {
    const int lanes = blocking_.lanes, vectors = blocking_.vectors;
    const Reg rows = row_at(first_row), totals = total_at(first_row, column + within);
    code_.repeat(pass_.count * groups_in_block(), [&](const Reg& group) {
      const Reg panel = after(panel_, group * layout_.panel_stride + within),
                words = after(rows, group * layout_.group_words);
      const auto of_columns = [&](int64_t place, int v, LLVMTypeRef element) {
        return code_.load(vector_of(element, lanes), after(in_panel(panel, 0, place), int64_t{v} * lanes));
      };
      const auto of_row = [&](const Reg& start, int row, int64_t place, LLVMTypeRef element) {
        return code_.load(element, after(start, row * layout_.row_stride + place)).splat(lanes);
      };
      const Regs sums = group_sums(
          layout_.group_words, [&](int64_t word, int v) { return of_columns(word, v, word_); },
          [&](int64_t word, int row) { return of_row(words, row, word, word_); });
      LLVMTypeRef real = code_.float_type();
      for (int i = 0; i < std::ssize(sums); ++i) {
        const int row = i / vectors, v = i % vectors;
        const Reg address = after(totals, row * layout_.total_stride + int64_t{v} * lanes);
        Reg scale = of_columns(layout_.group_words, v, real);
        if (!has_float_rows()) scale = scale * of_row(after(rows, group), row, layout_.row_scales, real);
        Reg total = code_.multiply_add(sums[i], scale, code_.load(floats_, address));
        if (words_.has_offsets)
          total = code_.multiply_add(of_columns(layout_.group_words + 1, v, real),
                                     of_row(after(rows, group), row, layout_.row_sums, real), total);
        code_.store(total, address);
      }
    });
  }

  Context& context_;
  Code& code_;
  const CodeWords words_;
  const ir::ScaledMatmul& op_;
  const MatmulBlocking& blocking_;
  const ScaledLayout layout_;
  ir::Value result_;
  Regs extents_;
  LLVMTypeRef word_, floats_;
  Reg rows_, panel_, totals_;
  bool is_across_ = lies_across_k(context_.kernel, context_.nests, op_.codes);
  Span pass_;  // in blocks
};

}  // namespace

void emit_scaled_matmul(Context& context, const ir::Op& op) { ScaledNest(context, op).emit(); }

}  // namespace kw::cpu
