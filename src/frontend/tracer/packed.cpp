// Views of packed bytes, types narrower than a byte, and constant tables. They are written in the language itself, so
// every back end has them.
#include <cmath>

#include "frontend/tracer/arguments.h"
#include "ir/scaled_matmul.h"

namespace kw {

using lang::OnBehalfOf;
using lang::Trace;

namespace {

constexpr std::array kFloat4{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

DType unsigned_type(DType like) { return integer_type(bits_of(like), TypeKind::unsigned_integer); }

void require_packable(const OnBehalfOf& caller, const Value& tile) {
  if (tile.shape().empty() || tile.dtype() == boolean)
    ir::fail_at(caller.place(), "a view of another size needs a tile of numbers, not {}",
                to_string(ir::Type{tile.dtype(), tile.shape()}));
}

/// The elements of the last axis in turn.
Value interleave(const std::vector<Value>& parts) {
  Shape shape = parts[0].shape();
  shape.push_back(1);
  std::vector<Operand> columns;
  columns.reserve(parts.size());
  for (const Value& part : parts) columns.emplace_back(part.reshape(shape));
  shape.pop_back();
  shape.back() *= std::ssize(parts);
  return concatenate(columns, -1).reshape(shape);
}

/// Each `count` neighbours as one unsigned integer, in which the first has the lowest `bits`.
Value join(const OnBehalfOf& caller, const Value& fields, int64_t count, int bits, DType whole) {
  Shape shape = fields.shape();
  if (shape.back() % count != 0)
    ir::fail_at(caller.place(), "the last axis must be a multiple of {} long, but is {}", count, shape.back());
  const Value length = fields.extent(-1);
  caller.trace().builder(Here()).check(caller.trace().read(length % count == 0),
                                       fmt::format("the last axis must be a multiple of {} long, but is {{}}", count),
                                       {caller.trace().read(length)});
  shape.back() /= count;
  Shape split = shape;
  split.push_back(count);
  const Value grouped = fields.reshape(split);
  Dims dims = lang::dims_of(grouped);
  dims.back() = 1;
  const auto field = [&](int64_t place) {
    Indices offsets(dims.size(), 0);
    offsets.back() = place;
    return grouped.slice(offsets, dims, Bounds::clipped).to(whole);
  };
  const std::function<Value(int64_t)> up_to = [&](int64_t last) {
    return last == 0 ? field(0) : up_to(last - 1) | field(last) << last * bits;
  };
  return up_to(count - 1).reshape(shape);
}

}  // namespace

Value Value::view(DType dtype, Here here) const {
  const int64_t from = size_of(this->dtype()), to = size_of(dtype);
  if (from == to || dtype == boolean) return bitcast(dtype, here);
  const OnBehalfOf caller({*this, here});
  require_packable(caller, *this);
  const Value bits = bitcast(unsigned_type(this->dtype()));
  if (from < to) return join(caller, bits, to / from, bits_of(bits.dtype()), unsigned_type(dtype)).bitcast(dtype);
  std::vector<Value> parts;
  for (int64_t byte = 0; byte < from; byte += to) parts.push_back((bits >> 8 * byte).to(unsigned_type(dtype)));
  return interleave(parts).bitcast(dtype);
}

Value Value::view(Packed type, Here here) const {
  const OnBehalfOf caller({*this, here});
  const Value bytes = view(u8);
  if (type == Packed::float8_e8m0fnu) {
    // 2^-127 is a subnormal float32, and the bit that makes it turns an infinity into NaN.
    const Value field = bytes.to(i32);
    return (field << 23 | where(field == 0 || field == 255, 1 << 22, 0).to(i32)).bitcast(f32);
  }
  require_packable(caller, bytes);
  Value codes = interleave({bytes & 15, bytes >> 4});
  if (type == Packed::uint4) return codes;
  if (type == Packed::int4) return (codes ^ 8).to(i8) - 8;
  std::vector<Operand> table(kFloat4.begin(), kFloat4.end());
  for (const double magnitude : kFloat4) table.emplace_back(-magnitude);
  return lookup(f32, table, codes);
}

Value pack(const Operand& tile, Packed type) {
  const OnBehalfOf caller(tile);
  const Value values = lang::as_value(tile);
  const bool is_real = type == Packed::float4_e2m1fn || type == Packed::float8_e8m0fnu;
  if (is_real ? !is_float(values.dtype()) || values.dtype() == f64 : !is_integer(values.dtype()))
    ir::fail_at(caller.place(), "that type is packed from {}, not {}; convert the tile first",
                is_real ? "floats of up to 32 bits" : "integers", name_of(values.dtype()));
  if (type == Packed::float8_e8m0fnu) return (values.to(f32).bitcast(u32) >> 23).to(u8);
  require_packable(caller, values);
  if (!is_real) return join(caller, values.to(u8) & 15, 2, 4, u8);
  const Value size = abs(values.to(f32));
  Value codes = (values.to(f32).bitcast(u32) >> 28).to(u8) & 8;
  for (size_t code = 1; code < kFloat4.size(); ++code) {
    const double tie = (kFloat4[code - 1] + kFloat4[code]) / 2;
    codes = codes + (code % 2 == 0 ? size >= tie : size > tie).to(u8);
  }
  return join(caller, codes, 2, 4, u8);
}

Value lookup(DType dtype, const std::vector<Operand>& table, const Operand& indices) {
  const OnBehalfOf caller(indices);
  Trace& trace = caller.trace();
  const Value places = lang::as_value(indices);
  if (table.empty() || std::ssize(table) > ir::kLookupEntries)
    ir::fail_at(caller.place(), "a constant table has 1 to {} entries, not {}; gather from a tensor instead",
                ir::kLookupEntries, table.size());
  if (!is_integer(places.dtype()) || places.dtype() == u64)
    ir::fail_at(caller.place(), "the indices of a table must be integers that int64 holds, not {}",
                name_of(places.dtype()));
  ir::Builder& out = trace.builder(Here());
  for (const ir::Opcode extreme : {ir::Opcode::min, ir::Opcode::max}) {
    const Value index = trace.wrap(out.cast(out.reduce_all(extreme, trace.read(places)), i64), Here());
    out.check(trace.read(extreme == ir::Opcode::min ? index >= 0 : index < std::ssize(table)),
              fmt::format("an index is {{}}, but the table has {} entries", table.size()), {trace.read(index)});
  }
  const Value code = places.to(u8) & 15;
  const std::function<Value(size_t)> from = [&](size_t i) {
    Value entry = trace.wrap(trace.read(table[i], dtype), Here()).to(dtype);
    return i + 1 < table.size() ? where(code == i, entry, from(i + 1)) : entry;
  };
  return from(0).broadcast(lang::dims_of(code));
}

}  // namespace kw
