#include "backend/cpu/matmul_operand.h"

#include <bit>

#include "backend/cpu/casts.h"
#include "backend/cpu/elements.h"

namespace kw::cpu {
namespace {

/// Two bfloat16 in a word, whose sum is exactly a float16's value. Unless that is zero, both are nonzero and have its
/// sign, so that the four products of two such sums make NaN of an infinity only where the one product would.
Reg in_halves(Code& code, const Reg& value) {
  const Reg bits = as_bits(code, value);
  const Reg high = value.equals(0.0).choose(bits, bits - 1) & ~0xFFFF;
  return high | as_bits(code, value - as_float(code, high)).logical_shift(16);
}

/// Interleaves four rows of bytes for AVX-512, with one permute of words and one shuffle of bytes for each register.
Reg in_quads(Code& code, const Regs& rows) {
  const int length = std::min(rows[0].lanes(), 32);
  Regs quads;
  for (int first = 0; first < rows[0].lanes(); first += length) {
    Regs parts;
    for (const Reg& row : rows) parts.push_back(some_lanes(row, first, length));
    const Reg words = joined(parts).reinterpret(code.int_type(32), length);
    for (int done = 0; done < length; done += 16) {
      // It is pinned, or LLVM would merge the two, and make a dozen instructions of them.
      const Reg squares =
          code.pin(words.shuffle(words, 16, [&](int i) { return i % 4 * length / 4 + (done + i) / 4; }), 'v')
              .reinterpret(code.int_type(8), 64);
      quads.push_back(squares.shuffle(squares, 64, [](int i) { return i / 16 * 16 + i % 4 * 4 + i % 16 / 4; }));
    }
  }
  return joined(quads).reinterpret(code.int_type(32), rows[0].lanes());
}

}  // namespace

LLVMTypeRef word_type(const Code& code, MultiplyAdd instruction) {
  const int bits = 8 * word_bytes(instruction);
  const bool is_real = instruction == MultiplyAdd::float32 || instruction == MultiplyAdd::float64;
  return is_real ? code.float_type(bits) : code.int_type(bits);
}

OperandReader::OperandReader(Context& context, const ir::Op& matmul, int operand, ir::Value tile, OperandBlock block)
    : context_(context),
      code_(context.code),
      blocking_(matmul.schedule.blocking.value()),
      operand_(operand),
      tile_(tile),
      block_(std::move(block)),
      per_word_(blocking_.elements_per_word()),
      line_axis_(context.kernel.type(tile).rank() - 2 + operand),
      k_axis_(context.kernel.type(tile).rank() - 1 - operand),
      k_(per_word_ == 1
             ? block_.words
             : (context.extents(tile)[k_axis_] - block_.first_word * per_word_).min(block_.words * per_word_)) {}

int64_t OperandReader::tensor_block() const {
  const ir::Op* load = context_.nests.fused_load(tile_);
  return load != nullptr ? context_.kernel.tensors[load->tensor].block : 0;
}

int OperandReader::elements_per_cache_line() const {
  const ir::Op* load = context_.nests.fused_load(tile_);
  return static_cast<int>(kCacheLine /
                          size_of(load != nullptr ? context_.kernel.tensors[load->tensor].dtype : dtype()));
}

Shape OperandReader::seams_along_k() const {
  return block_.first_word.known() == 0 ? context_.nests.seams(tile_, k_axis_) : Shape();
}

/// The two bfloat16 in a word become float32 with a shift and a mask, and no shuffle.
bool OperandReader::splits_pairs() const {
  const bool is_streamed = blocking().form == MatmulForm::axpy_gemv && operand_ == blocking().vector_operand;
  return (blocking().form == MatmulForm::dot_gemv || is_streamed) && dtype() == bf16 && per_word_ == 1;
}

int OperandReader::k_per_read() const { return blocking().lanes * (splits_pairs() ? 2 : per_word_); }

Reg OperandReader::words_along_k(const Reg& line, const Span& k, int vector) const {
  const int lanes = blocking().lanes;
  const Reg run = elements(line, k.start, k_axis_, k_per_read(), k.count);
  if (!splits_pairs()) return multiplicand(run).reinterpret(word_type(code_, blocking().instruction), lanes);
  return half_of_pairs(run, vector);
}

Reg OperandReader::alternate_lines(const Span& lines, const Reg& word, int vector) const {
  return half_of_pairs(elements(lines.start, word, line_axis_, 2 * blocking().lanes, lines.count), vector);
}

Reg OperandReader::half_of_pairs(const Reg& run, int vector) const {
  const Reg pairs = run.reinterpret(code_.int_type(32), blocking().lanes);
  return as_float(code_, vector == 0 ? pairs << 16 : pairs & ~0xFFFF);
}

Regs OperandReader::words_along_lines(const std::vector<Span>& lines, const Reg& word, bool may_be_partial) const {
  // Elements that share a word are narrow, and are read a whole register at a time.
  const size_t together = per_word_ > 1 && std::has_single_bit(lines.size()) ? lines.size() : 1;
  Regs vectors;
  for (size_t first = 0; first < lines.size(); first += together) {
    const Reg all =
        interleaved_words(lines[first], static_cast<int>(together) * blocking().lanes, word, may_be_partial);
    for (int lane = 0; lane < all.lanes(); lane += blocking().lanes)
      vectors.push_back(some_lanes(all, lane, blocking().lanes));
  }
  return vectors;
}

Reg OperandReader::interleaved_words(const Span& lines, int lanes, const Reg& word, bool may_be_partial) const {
  const auto at = [&](const Reg& k) { return elements(lines.start, k, line_axis_, lanes, lines.count); };
  if (per_word_ == 1) return multiplicand(at(word));
  const bool is_whole = !may_be_partial || k_.remainder(per_word_).known() == 0;
  Regs parts{at(word * per_word_)};
  for (int part = 1; part < per_word_; ++part) {
    const Reg k = word * per_word_ + part;
    parts.push_back(code_.choose(
        is_whole ? code_.truth(true) : k < k_, [&] { return Regs{at(k)}; }, [&] { return Regs{parts[0].like(0)}; })[0]);
  }
  // Whole lines of a plain tensor stream quicker through LLVM's own sequence, long as that is.
  if (per_word_ == 4 && code_.has_avx512_for(parts[0]) && (lanes < kCacheLine || tensor_block() > 0))
    return in_quads(code_, parts);
  if (per_word_ == 4) parts = {interleaved({parts[0], parts[2]}), interleaved({parts[1], parts[3]})};
  return multiplicand(interleaved({parts[0], parts[1]})).reinterpret(code_.int_type(32), lanes);
}

Reg OperandReader::address(const Reg& line, const Reg& word) const {
  return address_of(context_, tile_, index_of(line, word * per_word_));
}

void OperandReader::prefetch(const Reg& line, const Reg& k, Cache cache) const {
  if (reads_tensor()) cpu::prefetch(context_, tile_, index_of(line, k), cache);
}

std::pair<int64_t, int64_t> OperandReader::cache_line_shape() const {
  const int64_t elements = elements_per_cache_line();
  const int64_t run = tensor_block() > 0 ? std::min(elements, tensor_block()) : elements;
  return lies_along_k() ? std::pair(elements / run, run) : std::pair(run, elements / run);
}

void OperandReader::prefetch_patch(const Reg& first_line, int64_t lines, const Reg& first_k, int64_t k) const {
  const auto [lines_apart, k_apart] = cache_line_shape();
  const int64_t across = ceil_div(lines, lines_apart), deep = ceil_div(k, k_apart);
  // Along each run in turn, so that a gathered one is looked up once.
  for (int64_t i = 0; i < across * deep; ++i) {
    const auto [line, deeper] = lies_along_k() ? std::pair(i / deep, i % deep) : std::pair(i % across, i / across);
    prefetch(first_line + line * lines_apart, first_k + deeper * k_apart);
  }
}

Regs OperandReader::index_of(const Reg& line, const Reg& k) const {
  const Shape& shape = context_.shape(tile_);
  Regs index(block_.batch.end() - (std::ssize(shape) - 2), block_.batch.end());
  for (size_t batch = 0; batch < index.size(); ++batch)
    if (shape[batch] == 1) index[batch] = code_.index(0);
  index.resize(shape.size());
  index[line_axis_] = block_.first_line + line;
  index[k_axis_] = block_.first_word * per_word_ + k;
  return index;
}

Reg OperandReader::value_at(const Position& position) const {
  // The instruction would flush subnormals anyway, so a cast need not look for them.
  const ir::Op* op = context_.nests.fused(tile_);
  if (blocking().instruction == MultiplyAdd::bf16_pairs && dtype() == bf16 && op != nullptr &&
      op->code == ir::Opcode::cast && !op->rounding && context_.dtype(op->operands[0]) == f32)
    return narrow_to_flushed_bf16(code_, read(context_, op->operands[0], position));
  return read(context_, tile_, position);
}

Reg OperandReader::elements(const Reg& line, const Reg& k, int axis, int lanes, const Reg& count) const {
  Reg value = value_at({index_of(line, k), axis, lanes, count});
  // The offset goes to the operand that is not small, since taking it off needs the sums of the other.
  const bool is_large = (operand_ == blocking_.vector_operand) == (blocking_.form != MatmulForm::packed);
  if (blocking_.instruction == MultiplyAdd::offset_quads && is_large) value = value ^ -128;
  return count ? code_.lane_mask(lanes, count).choose(value, value.like(0)) : value;
}

Reg OperandReader::multiplicand(const Reg& elements) const {
  if (blocking().instruction == MultiplyAdd::float32) return cast(code_, elements, dtype(), f32);
  if (blocking().instruction == MultiplyAdd::f16_halves) return in_halves(code_, widen(code_, elements, dtype()));
  if (blocking().instruction == MultiplyAdd::bf16_pairs && dtype() != bf16)  // an 8-bit float, which it holds exactly
    return as_bits(code_, cast(code_, elements, dtype(), f32)).logical_shift(16).resize(16);
  // Integers are extended to their share of a word.
  return is_float(dtype())
             ? elements
             : elements.resize(8 * word_bytes(blocking().instruction) / per_word_, is_signed_integer(dtype()));
}

}  // namespace kw::cpu
