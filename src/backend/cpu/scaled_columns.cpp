#include "backend/cpu/scaled_columns.h"

#include "backend/cpu/casts.h"

namespace kw::cpu {

CodeWords::CodeWords(const Context& context, const ir::Op& matmul)
    : op(context.kernel, matmul),
      instruction(matmul.schedule.blocking.value().instruction),
      masks(instruction == MultiplyAdd::float32 && context.dtype(op.codes) != f32 &&
            op.greatest - op.least <= INT8_MAX) {
  if (masks || instruction == MultiplyAdd::byte_pairs || (instruction == MultiplyAdd::offset_quads && op.least < 0))
    bias = op.least;
  else if (op.least < 0)
    factor = power_of_two(32 / elements_per_word(instruction) - 8);
  has_offsets = bias != 0 || context.kernel[op.offsets].constant != Number();
}

Reg CodeWords::row_words(const Code& code, const Reg& elements, int width) const {
  if (instruction != MultiplyAdd::float32) return elements.resize(32 / elements_per_word(instruction));
  if (!masks) return elements * (1 / factor);
  const auto byte_of = [&](int lane) { return lane / width % 4; };
  Reg undoing = code.zero(elements.type());
  for (int lane = 0; lane < elements.lanes(); ++lane)
    undoing = undoing.with_lane(lane, code.zero(code.float_type()).like(power_of_two(-8 * byte_of(lane))));
  return undoing * elements.shuffle(elements, elements.lanes(), [&](int lane) {
    return lane - lane % (4 * width) + lane % width * 4 + byte_of(lane);
  });
}

ColumnReader ColumnReader::along(Context& context, const CodeWords& words, const Regs& columns, const Reg& block,
                                 std::optional<Cache> prefetching) {
  ColumnReader reader(context, words, kWordsInPart, prefetching);
  for (const Reg& column : columns) reader.columns_.push_back(reader.reader_.times(column));
  reader.k_ = reader.reader_.times(block, words.op.block);
  return reader;
}

ColumnReader ColumnReader::across(Context& context, const CodeWords& words, const Reg& vector, const Reg& block,
                                  std::optional<Cache> prefetching) {
  ColumnReader reader(context, words, 1, prefetching);
  for (int lane = 0; lane < (prefetching ? 1 : context.lanes()); ++lane)
    reader.columns_.push_back(reader.reader_.times(vector, context.lanes()) + lane);
  reader.k_ = reader.reader_.times(block, words.op.block);
  return reader;
}

ColumnReader ColumnReader::at_edge(Context& context, const CodeWords& words, const Reg& vector, const Reg& k) {
  ColumnReader reader(context, words, 1, {});
  reader.edge_column_ = vector * context.lanes();
  reader.edge_k_ = k;
  return reader;
}

Reg ColumnReader::read(ir::Value tile, const Shape& places, int run) {
  if (edge_k_) {
    // Here the places are always consecutive.
    const int columns = context_.lanes(), count = columns * static_cast<int>(places.size());
    const View staged{code_.stack(int64_t{4} * count), {code_.index(1)}, context_.dtype(tile)};
    const Reg last = context_.extents(words_.op.codes)[0] - 1;
    code_.repeat(code_.index(count), [&](const Reg& i) {
      LaneReader one(context_);
      const Linear column = one.times((edge_column_ + i.quotient(run).remainder(columns)).min(last));
      const Linear k = one.times(edge_k_ + places[0] + i.quotient(run * columns) * run + i.remainder(run));
      context_.store(staged, {{i}}, one.read(tile, {{column, k}}));
    });
    return context_.load(staged, {{code_.index(0)}, 0, count});
  }
  Lanes lanes;
  for (size_t first = 0; first < places.size(); first += run)
    for (const Linear& column : columns_)
      for (int i = 0; i < run; ++i) lanes.push_back({column, k_ + places[first + i]});
  return reader_.read(tile, lanes);
}

/// Each column's share of `bytes` is cut into as many parts as a word has room for bytes to spare.
Reg ColumnReader::widened(const Reg& bytes, int part) const {
  if (words_.masks)
    return (bytes.reinterpret(code_.int_type(32), context_.lanes()) & (int64_t{255} << 8 * part))
        .convert(LLVMSIToFP, code_.float_type());
  const int per_word = elements_per_word(words_.instruction), size = 4 / per_word, share = 4 * width_;
  const int kept = words_.factor > 1 ? size - 1 : 0;
  const Reg words = bytes
                        .shuffle(bytes.like(0), bytes.lanes(),
                                 [&](int byte) {
                                   return byte % size != kept
                                              ? bytes.lanes() + byte
                                              : byte / share * share + (part * share + byte % share) / size;
                                 })
                        .reinterpret(code_.int_type(32), context_.lanes());
  return words_.instruction == MultiplyAdd::float32 ? words.convert(LLVMSIToFP, code_.float_type()) : words;
}

Regs ColumnReader::words(int64_t k, int64_t count) {
  const int lanes = context_.lanes();
  const bool are_floats = context_.dtype(words_.op.codes) == f32;
  Regs all;
  // Two vectors of bytes at a time, since they may come from the two halves of the same ones.
  for (int64_t done = 0; done < count; done += int64_t{8} * width_) {
    Shape places(edge_k_ ? count : std::min<int64_t>(int64_t{8} * width_, count - done));
    std::iota(places.begin(), places.end(), k + done);
    const Reg codes = read(words_.op.codes, places, are_floats ? width_ : 4 * width_);
    for (int first = 0; are_floats && first < codes.lanes(); first += lanes)
      all.push_back(some_lanes(codes, first, lanes));
    for (int first = 0; !are_floats && first < codes.lanes(); first += 4 * lanes)
      for (int part = 0; part < 4 / elements_per_word(words_.instruction); ++part)
        all.push_back(widened(some_lanes(codes - words_.bias, first, 4 * lanes), part));
    if (edge_k_) break;
  }
  return all;
}

std::pair<Reg, Reg> ColumnReader::scales(int64_t k, int64_t end) {
  const ir::ScaledMatmul& op = words_.op;
  Shape places;
  for (int i = 0; i < width_; ++i) places.push_back(std::min(k + i * op.group, end - op.group));
  const Reg scale = read(op.scales, places, width_), offset = read(op.offsets, places, width_);
  if (words_.bias == 0) return {scale, offset};
  const Reg of_bias = scale * static_cast<double>(words_.bias);
  return {scale, context_.kernel[op.offsets].constant == Number() ? of_bias : offset + of_bias};
}

void ColumnReader::touch(int64_t count, int64_t first, int64_t width) {
  const ir::ScaledMatmul& op = words_.op;
  const auto tensor_of = [&](ir::Value tile) {
    const ir::Op* load = context_.nests.fused_load(tile);
    return load != nullptr ? load->tensor : -1;
  };
  for (const ir::Value tile : {op.codes, op.scales, op.offsets}) {
    if (tile != op.codes && tensor_of(tile) == tensor_of(op.codes)) continue;  // they lie between the codes
    const int64_t step = tile != op.codes ? op.group : width_ == 1 ? 1 : ir::kLeastScaledGroup;
    for (const Linear& column : columns_)
      for (int64_t k = round_up(first, step); k < first + count; k += step)
        for (int64_t i = 0; i < width; i += kCacheLine / 4) reader_.read(tile, {{column + i, k_ + k}});
  }
}

}  // namespace kw::cpu
