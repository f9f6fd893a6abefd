// The layers of models that the dialect has built in.
#include "call.h"

namespace npu::tile_fwk {

using namespace detail;
using kw::Value;

namespace {

constexpr float kDefaultEpsilon = 1e-6F;

Value widened(Emitter& e, const VariablePtr& x) { return e.tile(*x).to(kw::f32); }

/// A layer that has one operand, and gives its type.
Tensor layer(const char* name, const Tensor& tensor, Place place, Value (*function)(const Value&)) {
  Call call(name, place);
  const VariablePtr x = call.floats(tensor);
  return call.compute(x->type, [=](Emitter& e) { return function(widened(e, x)).to(storage_of(x->type.dtype)); });
}

Value normalised(const Value& x, float epsilon) { return x / sqrt(sum(x * x, -1) / x.shape().back() + epsilon); }

Value rotated(kw::Builder& k, const Value& x) {
  const int last = rank_of(x) - 1;
  const int64_t half = x.shape().back() / 2;
  const Value all = padded(k, x, last);
  kw::Dims dims = dims_of(all);
  dims.back() = half;
  kw::Indices upper = origin(dims.size());
  upper.back() = half;
  return kw::concatenate(
      {-all.slice(upper, dims, kw::Bounds::exact), all.slice(origin(dims.size()), dims, kw::Bounds::exact)}, last);
}

Value evens_then_odds(const Value& x) {
  Shape pairs = x.shape();
  pairs.back() /= 2;
  pairs.push_back(2);
  return x.reshape(pairs).transpose().reshape(x.shape());
}

/// `cos` and `sin` already have rank 4.
Tensor embedded(const char* name, const Tensor& tensor, const Tensor& cos, const Tensor& sin, DataType dtype,
                const Shape& hint, Place place) {
  Call call(name, place);
  const VariablePtr x = call.floats(tensor);
  const VariablePtr cosines = call.floats(cos);
  const VariablePtr sines = call.floats(sin);
  const Shape& shape = x->type.shape;
  call.require_type(shape.size() == 4 && shape.back() % 2 == 0, *x, "rank 4 and an even last extent");
  call.require(cosines->type.shape == sines->type.shape && call.broadcast(shape, cosines->type.shape) == shape,
               "cos and sin, as {} and {}, do not fit {}", to_string(cosines->type), to_string(sines->type),
               to_string(x->type));
  const auto make = [=](Emitter& e) {
    const Value reordered = evens_then_odds(padded(e.k, widened(e, x), 3));
    const Value c = widened(e, cosines);
    const Value s = widened(e, sines);
    require_same_valid_shape(e.k, name, reordered, c);
    require_same_valid_shape(e.k, name, reordered, s);
    const Value straight = reordered * c;
    return (straight + rotated(e.k, reordered) * s).to(storage_of(dtype));
  };
  return call.compute({dtype, shape}, make, hint);
}

void embed_both(const char* name, const Tensor& q, const Tensor& k, const Tensor& cos, const Tensor& sin, Tensor& q_out,
                Tensor& k_out, int axis, const std::array<Shape, 2>& hints, Place place) {
  const Call call(name, place);
  call.require(cos.Dim() == 3 && sin.Dim() == 3, "cos and sin must come to [b, s, d]");
  const DataType dtype = q_out.IsEmpty() ? q.GetDataType() : q_out.GetDataType();
  call.require(is_float(dtype), "the results must be floats, not {}", name_of(dtype));
  const Tensor cosines = Unsqueeze(cos, axis, place);
  const Tensor sines = Unsqueeze(sin, axis, place);
  const Tensor queries = embedded(name, q, cosines, sines, dtype, hints[0], place);
  k_out = embedded(name, k, cosines, sines, dtype, hints[1], place);
  q_out = queries;
}

}  // namespace

Tensor RmsNorm(const Tensor& x, Place place) {
  return layer("RmsNorm", x, place, [](const Value& v) { return normalised(v, kDefaultEpsilon); });
}

Tensor RmsNorm(const Tensor& x, const Tensor& gamma, float epsilon, Place place) {
  Call call("RmsNorm", place);
  const VariablePtr in = call.floats(x);
  const VariablePtr weights = call.floats(gamma);
  call.require_type(weights->type.shape == Shape{in->type.shape.back()}, *weights,
                    fmt::format("a gamma of [{}]", in->type.shape.back()));
  return call.compute(in->type, [=](Emitter& e) {
    const Value unit = normalised(widened(e, in), epsilon);
    const Value factors = widened(e, weights).narrow(0, unit.extent(-1));
    require_same_valid_shape(e.k, "RmsNorm", unit, factors);
    return (unit * factors).to(storage_of(in->type.dtype));
  });
}

std::tuple<Tensor, Tensor> Quant(const Tensor& x, bool symmetric, bool has_smooth, const Tensor& smooth, Place place) {
  Call call("Quant", place);
  call.require(symmetric, "asymmetric quantisation is not supported");
  const VariablePtr in = call.floats(x);
  const VariablePtr factors = has_smooth ? call.floats(smooth) : nullptr;
  Shape shape = in->type.shape;
  if (has_smooth)
    call.require_type(call.broadcast(shape, factors->type.shape) == shape, *factors,
                      "smoothing factors that broadcast to the operand");
  const VariablePtr values = call.result({DT_INT8, shape});
  shape.back() = 1;
  const VariablePtr scales = call.result({DT_FP32, shape});
  call.runs_on_vector_core();
  call.record([=](Emitter& e) {
    Value v = widened(e, in);
    if (has_smooth) {
      const Value by = widened(e, factors);
      require_same_valid_shape(e.k, "Quant", v, by);
      v = v * by;
    }
    require_something_to_reduce(e.k, "Quant", v, in->type.rank() - 1);
    const Value factor = 127 / amax(abs(v), -1);
    e.define(*values, (v * factor).to(kw::i8, kw::Round::rint, kw::Saturation::on));
    e.define(*scales, 1 / factor);
  });
  return {wrap(values), wrap(scales)};
}

Tensor Sigmoid(Tensor& x, Place place) {
  Tensor result = layer("Sigmoid", x, place, [](const Value& v) { return sigmoid(v); });
  if (x.GetDataType() != DT_FP32 && Access::object(x)->role != Object::Role::output)
    x = Cast(x, DT_FP32, CAST_NONE, SaturationMode::OFF, place);
  return result;
}

Tensor SoftmaxNew(const Tensor& x, Place place) {
  return layer("SoftmaxNew", x, place, [](const Value& v) {
    const Value weights = exp(v - amax(v, -1));
    return weights / sum(weights, -1);
  });
}

Tensor RotateHalf(const Tensor& x, Place place) {
  Call call("RotateHalf", place);
  const VariablePtr in = call.tile(x);
  call.require_type(in->type.dtype != DT_BOOL && in->type.shape.back() % 2 == 0, *in,
                    "numbers, and an even last extent");
  return call.compute(in->type, [=](Emitter& e) { return rotated(e.k, e.tile(*in)); });
}

void ApplyRotaryPosEmbV2(const Tensor& q, const Tensor& k, const Tensor& cos, const Tensor& sin, Tensor& q_out,
                         Tensor& k_out, int unsqueeze_dim, const RoPETileShapeConfigNew& tiles, Place place) {
  embed_both("ApplyRotaryPosEmbV2", q, k, cos, sin, q_out, k_out, unsqueeze_dim,
             {tiles.fourDimsTileShapeQ, tiles.fourDimsTileShapeK}, place);
}

void ApplyRotaryPosEmb(const Tensor& q, const Tensor& k, const Tensor& cos, const Tensor& sin, const Tensor& positions,
                       Tensor& q_out, Tensor& k_out, int unsqueeze_dim, const RoPETileShapeConfig& tiles, Place place) {
  const Tensor cosines = TensorIndex(cos, positions, place);
  const Tensor sines = TensorIndex(sin, positions, place);
  embed_both("ApplyRotaryPosEmb", q, k, cosines, sines, q_out, k_out, unsqueeze_dim,
             {tiles.fourDimsTileShape, tiles.fourDimsTileShape}, place);
}

}  // namespace npu::tile_fwk
