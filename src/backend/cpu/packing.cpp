#include "backend/cpu/packing.h"

#include "backend/cpu/casts.h"
#include "backend/cpu/elements.h"
#include "backend/cpu/transpose.h"

namespace kw::cpu {
namespace {

constexpr int kWordsAhead = 4;

class Packer {
 public:
  Packer(Context& context, const passes::MatmulPlan& plan, int operand, ir::Value tile, const OperandBlock& block,
         const Reg& destination)
      : context_(context),
        code_(context.code),
        plan_(plan),
        tile_(tile),
        block_(block),
        destination_(destination),
        layout_(packed_layout(plan, operand, block.max_words)),
        word_(word_type(code_, plan.blocking.instruction)),
        per_word_(plan.blocking.elements_per_word()),
        lanes_(context.lanes()),
        line_axis_(context.kernel.type(tile).rank() - 2 + operand),
        depth_axis_(context.kernel.type(tile).rank() - 1 - operand),
        depth_(per_word_ == 1 ? block.words
                              : (context.extents(tile)[depth_axis_] - block.first_word * 2).min(block.words * 2)) {
    const passes::TilePlan& how = context.schedule.tiles.at(tile);
    cost_ = how.reading_cost();
    read_along_depth_ = how.lane_axis == depth_axis_;
  }

  void emit() {
    if (layout_.width == 1) return plain_rows();
    clear_last_panel();
    read_along_depth_ ? transposed_panels() : panels();
  }

  /// Takes every `parts`th run of contiguous elements, from `part` on.
  void prefetch(const Reg& part, const Reg& parts) {
    const Reg runs = read_along_depth_ ? block_.lines : depth_;
    const auto per_cache_line = static_cast<int>(kCacheLine / size_of(context_.dtype(tile_)));
    const Stepping lines{read_along_depth_ ? depth_ : block_.lines, INT64_MAX, per_cache_line, 8,
                         seams(read_along_depth_ ? depth_axis_ : line_axis_)};
    code_.repeat((runs - part + parts - 1).quotient(parts), [&](const Reg& trip) {
      const Reg run = part + trip * parts;
      for_each_vector(code_, lines, [&](const Span& span) {
        cpu::prefetch(context_, tile_, read_along_depth_ ? index_of(run, span.start) : index_of(span.start, run));
      });
    });
  }

 private:
  Shape seams(int axis) const {
    const bool from_start = (axis == depth_axis_ ? block_.first_word : block_.first_line).known() == 0;
    return from_start ? passes::seams(context_.kernel, context_.schedule, tile_, axis) : Shape();
  }

  /// Panels are read in runs too short for the CPU's own prefetcher.
  void prefetch_ahead(const Reg& line, const Reg& depth) {
    if (passes::reads_tensor(context_.schedule, tile_)) cpu::prefetch(context_, tile_, index_of(line, depth));
  }

  Reg address(const Reg& line, const Reg& word) {
    const Reg panel = code_.advance(destination_, word_, line.quotient(layout_.width) * layout_.panel_stride);
    return code_.advance(panel, word_,
                         word * layout_.width + (layout_.width == 1 ? code_.index(0) : line.remainder(layout_.width)));
  }

  Regs index_of(const Reg& line, const Reg& depth) {
    const Shape& shape = context_.shape(tile_);
    Regs index(block_.batch.end() - (std::ssize(shape) - 2), block_.batch.end());
    for (size_t batch = 0; batch < index.size(); ++batch)
      if (shape[batch] == 1) index[batch] = code_.index(0);
    index.resize(shape.size());
    index[line_axis_] = block_.first_line + line;
    index[depth_axis_] = block_.first_word * per_word_ + depth;
    return index;
  }

  /// Elements in the type that the microkernel multiplies. Lanes beyond `count` are zero.
  Reg elements(const Reg& line, const Reg& depth, int axis, int lanes, const Reg& count) {
    Reg value = read(context_, tile_, {index_of(line, depth), axis, lanes, count});
    if (plan_.blocking.instruction == MultiplyAdd::float32) value = cast(code_, value, context_.dtype(tile_), f32);
    if (plan_.blocking.instruction == MultiplyAdd::int16_pairs) value = value.resize(16);
    return count ? code_.lane_mask(lanes, count).choose(value, value.like(0)) : value;
  }

  Reg words_along_depth(const Reg& line, const Span& depth) {
    return elements(line, depth.start, depth_axis_, lanes_ * per_word_, depth.count).reinterpret(word_, lanes_);
  }

  Reg words_along_lines(const Span& lines, const Reg& word) {
    const auto at = [&](const Reg& depth) { return elements(lines.start, depth, line_axis_, lanes_, lines.count); };
    if (per_word_ == 1) return at(word);
    const Reg low = at(word * 2);
    const Reg has_second = depth_.remainder(2).known() == 0 ? code_.truth(true) : word * 2 + 1 < depth_;
    const Reg high =
        code_.choose(has_second, [&] { return Regs{at(word * 2 + 1)}; }, [&] { return Regs{low.like(0)}; })[0];
    return low.resize(32, false) | (high.resize(32, false) << 16);
  }

  void plain_rows() {
    const Stepping stepping{depth_, block_.max_words * per_word_, lanes_ * per_word_, unroll_for(cost_),
                            seams(depth_axis_)};
    code_.repeat(block_.lines, [&](const Reg& line) {
      for_each_vector(code_, stepping, [&](const Span& span) {
        code_.store(words_along_depth(line, span), address(line, span.start.quotient(per_word_)));
      });
    });
  }

  /// Stale scratch in unused lanes would not change a result, but subnormals slow some CPUs a hundredfold.
  void clear_last_panel() {
    const Reg used = block_.lines.remainder(layout_.width);
    code_.when(used > 0, [&] {
      const Reg panel = address(block_.lines - used, code_.index(0));
      code_.loop(code_.index(0), block_.words * layout_.width, lanes_, [&](const Reg& offset) {
        code_.store(code_.zero(vector_of(word_, lanes_)), code_.advance(panel, word_, offset));
      });
    });
  }

  void panels() {
    const int vectors = static_cast<int>(layout_.width / lanes_);
    const Stepping stepping{block_.lines, block_.max_lines, lanes_, unroll_for(cost_) > 1 ? vectors : 1};
    code_.repeat(block_.words, [&](const Reg& word) {
      for_each_group(code_, stepping, {}, [&](const std::vector<Span>& spans, const Regs& none) {
        prefetch_ahead(spans[0].start, (word + kWordsAhead) * per_word_);
        // A group never crosses from one panel to the next.
        const Reg first = address(spans[0].start, word);

        for (int64_t i = 0; i < std::ssize(spans); ++i)
          code_.store(words_along_lines(spans[i], word), code_.advance(first, word_, code_.index(i * lanes_)));
        return none;
      });
    });
  }

  void transposed_panels() {
    emit_transposition(code_, {.rows = block_.lines,
                               .columns = depth_,
                               .lanes = lanes_,
                               .word = word_,
                               .columns_per_word = per_word_,
                               .cost = cost_,
                               .read =
                                   [&](const Reg& line, const Span& depth) {
                                     if (!depth.count) prefetch_ahead(line + lanes_, depth.start);
                                     return words_along_depth(line, depth);
                                   },
                               .write = [&](const Reg& word, const Span& lines,
                                            const Reg& words) { code_.store(words, address(lines.start, word)); }});
  }

  Context& context_;
  Code& code_;
  const passes::MatmulPlan& plan_;
  ir::Value tile_;
  const OperandBlock& block_;
  Reg destination_;
  PackedLayout layout_;
  LLVMTypeRef word_;
  int per_word_;
  int lanes_;
  int line_axis_;
  int depth_axis_;
  Reg depth_;  // in elements
  int cost_;
  bool read_along_depth_;
};

}  // namespace

LLVMTypeRef word_type(const Code& code, MultiplyAdd instruction) {
  if (instruction == MultiplyAdd::float32) return code.float_type();
  return code.int_type(instruction == MultiplyAdd::int64 ? 64 : 32);
}

void pack_block(Context& context, const ir::Op& matmul, int operand, const OperandBlock& block,
                const Reg& destination) {
  Packer(context, context.schedule.matmuls.at(&matmul), operand, matmul.operands[operand], block, destination).emit();
}

void prefetch_block(Context& context, const ir::Op& matmul, int operand, const OperandBlock& block, const Reg& part,
                    const Reg& parts) {
  Packer(context, context.schedule.matmuls.at(&matmul), operand, matmul.operands[operand], block, {})
      .prefetch(part, parts);
}

void emit_pack(Context& context, const ir::Op& pack) {
  const ir::Op& matmul = *context.schedule.packed_for.at(pack.result());
  const passes::MatmulPlan& plan = context.schedule.matmuls.at(&matmul);
  const int operand = matmul.operands[0] == pack.result() ? 0 : 1;
  const ir::Value tile = pack.operands[0];
  const Shape& shape = context.shape(tile);
  const Regs extents = context.extents(tile);
  const int per_word = plan.blocking.elements_per_word();
  const OperandBlock whole{.batch = {},
                           .first_line = context.code.index(0),
                           .lines = extents[operand],
                           .max_lines = shape[operand],
                           .first_word = context.code.index(0),
                           .words = (extents[1 - operand] + (per_word - 1)).quotient(per_word),
                           .max_words = ceil_div(shape[1 - operand], per_word)};
  Packer(context, plan, operand, tile, whole, context.buffer(pack.result()).base).emit();
}

}  // namespace kw::cpu
