// Reads and writes at places that tensors give.
#include "call.h"

namespace npu::tile_fwk {

using namespace detail;
using kw::Value;

namespace {

/// Elements in a row of a block of a "PA_NZ" page.
constexpr int64_t kBlockWidth = 16;

VariablePtr index_operand(Call& call, const Tensor& tensor) {
  VariablePtr indices = call.tile(tensor);
  call.require_type(is_integer(indices->type.dtype), *indices, "integer indices");
  return indices;
}

/// The valid part of the axes of a tensor from `first` on, which must be static.
kw::Dims trailing_dims(Emitter& e, const Variable& tensor, int first) {
  kw::Dims dims;
  for (int axis = first; axis < tensor.type.rank(); ++axis)
    dims.push_back(upto(tensor.type.shape[axis], e.valid(tensor, axis)));
  return dims;
}

Value with_trailing_axes(Value tile, int64_t count) {
  for (; count > 0; --count) tile = with_axis(tile, rank_of(tile));
  return tile;
}

Tensor select(const char* name, const Tensor& tensor, const Tensor& index_tensor, int axis, Place place) {
  Call call(name, place);
  const VariablePtr x = call.any(tensor);
  const VariablePtr indices = index_operand(call, index_tensor);
  axis = call.axis(axis, x->type.rank());
  Shape shape = x->type.shape;
  shape.insert(shape.erase(shape.begin() + axis), indices->type.shape.begin(), indices->type.shape.end());
  return call.compute({x->type.dtype, shape}, [=](Emitter& e) {
    kw::Indices offsets = origin(x->type.shape.size());
    for (int before = 0; before < axis; ++before)
      offsets[before] = with_trailing_axes(e.k.iota(upto(shape[before], e.valid(*x, before))),
                                           axis - before - 1 + indices->type.rank());
    offsets[axis] = e.tile(*indices);
    return e.in_memory(*x).gather(offsets, trailing_dims(e, *x, axis + 1));
  });
}

/// The rows of `source` that `slots`, which is [b, s], has a place for, as [b, s, d].
Value rows_for(Emitter& e, const Value& slots, const Variable& source) {
  const Value rows = e.tile(source);
  const int64_t s = slots.shape()[1];
  const Value needed = where(slots.extent(0) * slots.extent(1) == 0, 0, (slots.extent(0) - 1) * s + slots.extent(1));
  e.k.require(needed <= rows.extent(0), "ScatterUpdate: the slots need {} rows, but {} are valid",
              {needed, rows.extent(0)});
  const Value all = padded(e.k, rows, 0).reshape({slots.shape()[0], s, rows.shape()[1]});
  return narrowed(all, {slots.extent(0), slots.extent(1), rows.extent(1)});
}

/// `rows` is [b, s, d].
void write_blocked_pages(Emitter& e, const kw::TensorRef& cache, const Value& pages, const Value& page_size,
                         const Value& slots, const Value& rows) {
  const Shape shape = rows.shape();
  const int64_t blocks = shape[2] / kBlockWidth;
  const Value slot = with_axis(slots, 2);
  cache.reshape({pages, blocks, page_size, kBlockWidth})
      .scatter({slot / page_size, e.k.iota(blocks), slot % page_size, 0},
               rows.reshape({shape[0], shape[1], blocks, kBlockWidth}));
}

enum class CacheMode : uint8_t { by_head, paged, blocked };

void write_cache(Emitter& e, const Variable& cache, const Variable& index, const Variable& source, CacheMode mode,
                 int64_t chunk_size) {
  const kw::TensorRef memory = *e.memory(cache);
  const Value slots = e.tile(index).to(kw::i64);
  if (cache.type.rank() == 2) {
    const Value rows = rows_for(e, slots, source);
    if (mode != CacheMode::blocked) return memory.scatter({slots, 0}, rows);
    return write_blocked_pages(e, memory, memory.size(0) / chunk_size, e.k.constant(chunk_size), slots, rows);
  }
  const Value rows = mode == CacheMode::by_head ? with_axes_swapped(e.tile(source), 1, 2) : e.tile(source);
  require_same_valid_shape(e.k, "ScatterUpdate", with_trailing_axes(slots, 2), rows);
  if (mode == CacheMode::paged) return memory.scatter({slots / memory.size(1), slots % memory.size(1), 0, 0}, rows);
  if (mode == CacheMode::blocked)
    return write_blocked_pages(e, memory, memory.size(0), memory.size(1), slots, without_axis(rows, 2));
  memory.scatter({with_trailing_axes(e.k.iota(rows.dim(0)), 2), e.k.iota(rows.dim(2)), with_axis(slots, 2), 0}, rows);
}

}  // namespace

SymbolicScalar GetTensorData(const Tensor& tensor, const std::vector<SymbolicScalar>& index, Place place) {
  Call call("GetTensorData", place);
  const VariablePtr x = call.any(tensor);
  call.require_type(is_integer(x->type.dtype), *x, "integers");
  const NodePtr element = new_leaf(place);
  call.record([=, at = call.scalars(index, x->type.rank(), "indices")](Emitter& e) {
    const kw::TensorRef* memory = e.memory(*x);
    const kw::Indices offsets = e.scalars(at);
    const Value stored = memory != nullptr
                             ? memory->load(offsets, {}, kw::Bounds::exact)
                             : e.tile(*x).slice(offsets, kw::Dims(at.size(), 1), kw::Bounds::exact).item();
    e.bind(element, stored.to(kw::i64));
  });
  return Access::scalar(element);
}

void SetTensorData(const SymbolicScalar& value, const std::vector<SymbolicScalar>& index, Tensor& destination,
                   Place place) {
  const Call call("SetTensorData", place);
  const VariablePtr to = write(destination, false, place);
  call.require_type(to->type.dtype == DT_INT32, *to, "DT_INT32");
  call.record([to, node = usable(value, place), at = call.scalars(index, to->type.rank(), "indices")](Emitter& e) {
    const Value element = e.scalar(node).to(kw::i32);
    e.memory(*to)->store(e.scalars(at), element);
  });
}

Tensor Gather(const Tensor& tensor, const Tensor& indices, int axis, Place place) {
  return select("Gather", tensor, indices, axis, place);
}
Tensor TensorIndex(const Tensor& tensor, const Tensor& indices, Place place) {
  return select("TensorIndex", tensor, indices, 0, place);
}

Tensor detail::gather_pages(const char* name, const Tensor& source, const Tensor& tokens, const Tensor& block_table,
                            int block_size, int64_t width, Place place) {
  Call call(name, place);
  const VariablePtr cache = call.any(source);
  const VariablePtr wanted = index_operand(call, tokens);
  const VariablePtr table = call.any(block_table);
  call.require_type(cache->type.rank() == 2, *cache, "a source of [rows, width]");
  call.require_type(wanted->type.rank() == 2 && wanted->type.shape[0] == 1, *wanted, "tokens of [1, n]");
  call.require_type(is_integer(table->type.dtype) && table->type.rank() == 2 && table->type.shape[0] == 1, *table,
                    "a block table of integers, [1, m]");
  call.require(block_size > 0, "the block size must be positive, not {}", block_size);
  return call.rearrange({cache->type.dtype, {wanted->type.shape[1], width}}, [=](Emitter& e) {
    const Value token = without_axis(e.tile(*wanted), 0).to(kw::i64);
    const Value page = e.in_memory(*table).gather({0, token / block_size}).to(kw::i64);
    return e.in_memory(*cache).gather({page * block_size + token % block_size, 0}, {width});
  });
}

Tensor experimental::GatherInUB(const Tensor& source, const Tensor& tokens, const Tensor& block_table, int block_size,
                                int axis, Place place) {
  if (axis != 0 && axis != -2) fail_at(place, "GatherInUB: it gathers rows, so the axis must be 0 or -2, not {}", axis);
  return gather_pages("GatherInUB", source, tokens, block_table, block_size, source.GetShape(-1, place), place);
}

Tensor GatherElements(const Tensor& tensor, const Tensor& indices, int axis, Place place) {
  Call call("GatherElements", place);
  const VariablePtr x = call.tile(tensor);
  const VariablePtr index = index_operand(call, indices);
  call.require_type(index->type.rank() == x->type.rank(), *index, "indices of the tensor's rank");
  axis = call.axis(axis, x->type.rank());
  return call.compute({x->type.dtype, index->type.shape},
                      [=](Emitter& e) { return gather(e.tile(*x), e.tile(*index), axis); });
}

Tensor Scatter(const Tensor& tensor, const Tensor& indices, const Operand& values, int axis, ScatterMode mode,
               Place place) {
  static constexpr std::array kCombines{kw::Combine::replace, kw::Combine::add, kw::Combine::multiply};
  Call call("Scatter", place);
  const Term x(call, tensor);
  const VariablePtr index = index_operand(call, indices);
  const Term updates(call, values);
  const DataType dtype = common_type(call, x, updates);
  const int rank = x.variable()->type.rank();
  call.require_type(index->type.rank() == rank, *index, "indices of the tensor's rank");
  call.require(
      updates.variable() == nullptr || std::ranges::equal(index->type.shape, updates.shape(), std::less_equal<>()),
      "the values {} do not cover the indices {}", kw::to_string(updates.shape()), kw::to_string(index->type.shape));
  axis = call.axis(axis, rank);
  return call.compute({dtype, x.shape()}, [=](Emitter& e) {
    const Value places = e.tile(*index);
    Value put = updates.get(e, dtype);
    if (updates.variable() != nullptr) put = put.slice(origin(rank), dims_of(places), kw::Bounds::exact);
    return scatter(x.get(e, dtype), places, put, axis, kCombines.at(static_cast<size_t>(mode)));
  });
}

void IndexPut_(Tensor& tensor, const std::vector<Tensor>& indices, const Tensor& values, bool accumulate, Place place) {
  Call call("IndexPut_", place);
  const VariablePtr to = write(tensor, true, place);
  const VariablePtr updates = call.tile(values);
  const auto indexed = static_cast<int>(indices.size());
  call.require(indexed >= 1 && indexed <= to->type.rank(), "{} cannot take {} tensors of indices", to_string(to->type),
               indexed);
  std::vector<VariablePtr> places;
  Shape shape;
  for (const Tensor& index : indices)
    shape = call.broadcast(shape, places.emplace_back(index_operand(call, index))->type.shape);
  shape.insert(shape.end(), to->type.shape.begin() + indexed, to->type.shape.end());
  call.require_tile_shape(shape);
  call.require(updates->type.dtype == to->type.dtype && call.broadcast(shape, updates->type.shape) == shape,
               "the values are {}, but must broadcast to {}", to_string(updates->type),
               to_string({to->type.dtype, shape}));
  call.runs_on_vector_core();
  call.record([=](Emitter& e) {
    kw::Indices offsets = origin(to->type.shape.size());
    Value outline = e.k.constant(0);
    for (int axis = 0; axis < indexed; ++axis) {
      const Value index = e.tile(*places[axis]);
      require_same_valid_shape(e.k, "IndexPut_", outline, index);
      outline = outline + index.to(kw::i64);
      offsets[axis] = index;
    }
    kw::Dims dims = dims_of(outline);
    std::ranges::copy(trailing_dims(e, *to, indexed), std::back_inserter(dims));
    e.memory(*to)->scatter(offsets, e.tile(*updates).broadcast(dims),
                           accumulate ? kw::Combine::add : kw::Combine::replace);
  });
}

Tensor ScatterUpdate(const Tensor& destination, const Tensor& slots, const Tensor& source, int axis,
                     const std::string& cache_mode, int chunk_size, Place place) {
  static const std::map<std::string, CacheMode> modes{
      {"PA_BNSD", CacheMode::by_head}, {"PA_BSND", CacheMode::paged}, {"PA_NZ", CacheMode::blocked}};
  Call call("ScatterUpdate", place);
  call.require(modes.contains(cache_mode), "the cache mode is \"{}\", not PA_BSND, PA_NZ or PA_BNSD", cache_mode);
  const CacheMode mode = modes.at(cache_mode);
  const VariablePtr cache = write(destination, true, place);
  const VariablePtr index = index_operand(call, slots);
  const VariablePtr rows = call.tile(source);
  const Shape& shape = cache->type.shape;
  call.require_type(shape.size() == 2 || shape.size() == 4, *cache, "a cache of rank 2 or 4");
  call.require(call.axis(axis, cache->type.rank()) == cache->type.rank() - 2, "only axis -2 is supported");
  call.require_type(index->type.rank() == 2, *index, "slots of [b, s]");
  const int64_t b = index->type.shape[0];
  const int64_t s = index->type.shape[1];
  Type wanted{cache->type.dtype, {b * s, shape.back()}};
  if (shape.size() == 4)
    wanted.shape = mode == CacheMode::by_head ? Shape{b, shape[1], s, shape[3]} : Shape{b, s, shape[2], shape[3]};
  call.require_type(rows->type == wanted, *rows, "a source of " + to_string(wanted));
  if (mode == CacheMode::blocked) {
    call.require_type(
        bytes_of(wanted.dtype) == 2 && shape.back() % kBlockWidth == 0 && (shape.size() == 2 || shape[2] == 1), *cache,
        "for PA_NZ one head of 16-bit values, in a multiple of 16");
    call.require(cache->type.format == TileOpFormat::TILEOP_ND,
                 "PA_NZ lays out each page itself, so declare the cache as TILEOP_ND");
    call.require(chunk_size > 0, "the page size must be positive, not {}", chunk_size);
  }
  call.runs_on_vector_core();
  call.record([=](Emitter& e) { write_cache(e, *cache, *index, *rows, mode, chunk_size); });
  return wrap(new_alias(cache, Variable::Link::alias, cache->type, place));
}

}  // namespace npu::tile_fwk
