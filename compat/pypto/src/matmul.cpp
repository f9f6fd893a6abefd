#include <bit>

#include "call.h"
#include "ops/library/matmul/matmul.h"

namespace npu::tile_fwk::Matrix {

using namespace detail;
using kw::Value;

namespace {

/// TF32 and a scale both keep 10 bits of a float32's 23.
constexpr int kDroppedBits = 13;
constexpr auto kKeptBits = static_cast<int32_t>(kw::ops::kScaleBits);

Value as_tf32(const Value& x, TransMode mode) {
  if (mode == TransMode::CAST_NONE) return x;
  constexpr int kHalf = 1 << (kDroppedBits - 1);
  const Value bits = x.bitcast(kw::i32);
  const Value nudged = mode == TransMode::CAST_ROUND ? bits + kHalf : bits + (kHalf - 1) + ((bits >> kDroppedBits) & 1);
  return where(x != x, x, (nudged & kKeptBits).bitcast(kw::f32));
}

struct Multiplication {
  const char* name;
  VariablePtr a, b;
  bool transpose_a, transpose_b;
  DataType out;
  VariablePtr bias{}, scales{};
  float scale = 0;
  bool relu = false;
  TransMode rounding = TransMode::CAST_NONE;

  Value operator()(Emitter& e) const {
    const auto operand = [&](const Variable& variable, bool transposed) {
      const Value tile = as_tf32(e.tile(variable), rounding);
      return transposed ? tile.transpose() : tile;
    };
    const Value x = operand(*a, transpose_a);
    const Value y = operand(*b, transpose_b);
    e.k.require(x.extent(-1) == y.extent(-2),
                fmt::format("{}: the valid extents of the operands differ on K: {{}} and {{}}", name),
                {x.extent(-1), y.extent(-2)});
    Value result = kw::matmul(x, y);
    const auto for_columns = [&](const Variable& row) { return e.tile(row).narrow(-1, result.extent(-1)); };
    if (bias != nullptr) result = result + for_columns(*bias).to(result.dtype());
    if (relu) result = maximum(result, 0);
    if (scales != nullptr)
      result = result.to(kw::f32) * (for_columns(*scales).to(kw::i32) & kKeptBits).bitcast(kw::f32);
    if (scale != 0) result = result.to(kw::f32) * std::bit_cast<float>(std::bit_cast<int32_t>(scale) & kKeptBits);
    return out == DT_INT8 ? result.to(kw::i8, kw::Round::rint, kw::Saturation::on) : result.to(storage_of(out));
  }
};

Shape matrix_of(const Variable& operand, bool transposed) {
  const Shape& shape = operand.type.shape;
  return {shape.end()[transposed ? -1 : -2], shape.end()[transposed ? -2 : -1]};
}

void add_epilogue(Call& call, const MatmulExtendParam& extra, const Shape& shape, Multiplication& matmul) {
  const DataType input = matmul.a->type.dtype;
  const auto is_row = [&](const Variable& row) {
    return row.type.rank() >= 2 && row.type.shape.end()[-2] == 1 && row.type.shape.back() == shape.back() &&
           call.broadcast(shape, row.type.shape) == shape;
  };
  if (!extra.biasTensor.IsEmpty()) {
    const Variable& bias = *(matmul.bias = call.tile(extra.biasTensor));
    call.require_type(is_row(bias) && (is_float(input) ? is_float(bias.type.dtype) : bias.type.dtype == DT_INT32), bias,
                      fmt::format("a bias of [1, {}], in {}", shape.back(), is_float(input) ? "floats" : "DT_INT32"));
  }
  if (!extra.scaleTensor.IsEmpty()) {
    const Variable& scales = *(matmul.scales = call.tile(extra.scaleTensor));
    call.require_type(is_row(scales) && bytes_of(scales.type.dtype) == 8, scales,
                      fmt::format("scales of [1, {}], in 64-bit integers", shape.back()));
    call.require(extra.scaleValue == 0, "it takes scaleTensor or scaleValue, not both");
  }
  matmul.scale = extra.scaleValue;
  matmul.relu = extra.reluType == ReLuType::ReLu;
  matmul.rounding = extra.transMode;
  call.require(extra.transMode == TransMode::CAST_NONE || input == DT_FP32, "transMode is for DT_FP32 operands");
  const bool needs_scale = matmul.out == DT_INT8 || (input == DT_INT8 && matmul.out == DT_FP16);
  call.require(needs_scale || (is_float(input) ? is_float(matmul.out) : matmul.out == DT_INT32),
               "{} operands cannot give {}", name_of(input), name_of(matmul.out));
  call.require(needs_scale == (matmul.scales != nullptr || matmul.scale != 0), "{} to {} {} scale", name_of(input),
               name_of(matmul.out), needs_scale ? "needs a" : "takes no");
}

Tensor multiply(bool batched, DataType out, const Tensor& a, const Tensor& b, const MatmulExtendParam& extra,
                bool transpose_a, bool transpose_b, bool nz_result, Place place) {
  Call call(batched ? "BatchMatmul" : "Matmul", place);
  Multiplication matmul{call.name, call.tile(a), call.tile(b), transpose_a, transpose_b, out};
  const Type& left = matmul.a->type;
  const Type& right = matmul.b->type;
  const std::string operands = fmt::format("{} and {}", to_string(left), to_string(right));
  call.require(left.rank() == right.rank() && (batched ? left.rank() == 3 || left.rank() == 4 : left.rank() == 2),
               "{} must both have rank {}", operands, batched ? "3, or both 4" : "2");
  call.require(left.dtype == right.dtype && (is_float(left.dtype) || left.dtype == DT_INT8),
               "{} must have one type, a float or DT_INT8", operands);
  const Shape m_k = matrix_of(*matmul.a, transpose_a);
  const Shape k_n = matrix_of(*matmul.b, transpose_b);
  call.require(m_k[1] == k_n[0], "K is {} and {} in {}", m_k[1], k_n[0], operands);
  Shape shape =
      call.broadcast({left.shape.begin(), left.shape.end() - 2}, {right.shape.begin(), right.shape.end() - 2});
  shape.insert(shape.end(), {m_k[0], k_n[1]});
  add_epilogue(call, extra, shape, matmul);
  recording(place).hinted.push_back(
      {call.name, place, {{left.dtype, m_k}, {left.dtype, k_n}}, {}, Access::cube_tile()});
  return call.rearrange({out, shape, nz_result ? TileOpFormat::TILEOP_NZ : TileOpFormat::TILEOP_ND}, matmul);
}

}  // namespace

Tensor Matmul(DataType out, const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b, bool nz_result,
              Place place) {
  return multiply(false, out, a, b, {}, transpose_a, transpose_b, nz_result, place);
}

Tensor Matmul(DataType out, const Tensor& a, const Tensor& b, const MatmulExtendParam& extra, bool transpose_a,
              bool transpose_b, bool nz_result, Place place) {
  return multiply(false, out, a, b, extra, transpose_a, transpose_b, nz_result, place);
}

Tensor BatchMatmul(DataType out, const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b, bool nz_result,
                   Place place) {
  return multiply(true, out, a, b, {}, transpose_a, transpose_b, nz_result, place);
}

Tensor BatchMatmul(DataType out, const Tensor& a, const Tensor& b, const MatmulExtendParam& extra, bool transpose_a,
                   bool transpose_b, bool nz_result, Place place) {
  return multiply(true, out, a, b, extra, transpose_a, transpose_b, nz_result, place);
}

}  // namespace npu::tile_fwk::Matrix
