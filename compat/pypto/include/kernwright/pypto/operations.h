// The operations of the dialect. docs/pypto.md says what each means.
#pragma once

#include <concepts>
#include <tuple>

#include "kernwright/pypto/hints.h"
#include "kernwright/pypto/tensor.h"

// Each operation's last parameter, which gives errors the caller's line.
#define KW_PYPTO_PLACE detail::Place place = detail::Place()

namespace npu::tile_fwk {

enum CastMode : uint8_t { CAST_NONE, CAST_RINT, CAST_ROUND, CAST_FLOOR, CAST_CEIL, CAST_TRUNC, CAST_ODD };
enum class SaturationMode : uint8_t { OFF, ON };
enum class PrecisionType : uint8_t { INTRINSIC, HIGH_PRECISION };
enum class OpType : uint8_t { EQ, NE, LT, LE, GT, GE };
enum class OutType : uint8_t { BOOL, BIT };
enum class ScatterMode : uint8_t { NONE, ADD, MULTIPLY };

struct AssembleItem {
  Tensor tensor;
  std::vector<SymbolicScalar> offsets;
};

namespace detail {

/// An argument that is a Tensor or an Element.
struct Operand {
  Operand(const Tensor& tensor) : tensor(&tensor) {}
  Operand(const Element& element) : element(&element) {}
  const Tensor* tensor = nullptr;
  const Element* element = nullptr;
};

}  // namespace detail

// Scalars from tensors, and back.
SymbolicScalar GetTensorData(const Tensor& tensor, const std::vector<SymbolicScalar>& index, KW_PYPTO_PLACE);
void SetTensorData(const SymbolicScalar& value, const std::vector<SymbolicScalar>& index, Tensor& destination,
                   KW_PYPTO_PLACE);
SymbolicScalar GetInputShape(const Tensor& tensor, int axis, KW_PYPTO_PLACE);
std::vector<SymbolicScalar> GetInputShape(const Tensor& tensor, KW_PYPTO_PLACE);

// Cutting and joining.
Tensor View(const Tensor& source, const std::vector<int64_t>& shape, const std::vector<int64_t>& offsets,
            KW_PYPTO_PLACE);
Tensor View(const Tensor& source, const std::vector<int64_t>& shape, const std::vector<SymbolicScalar>& offsets,
            KW_PYPTO_PLACE);
Tensor View(const Tensor& source, const std::vector<int64_t>& shape, std::initializer_list<SymbolicScalar> offsets,
            KW_PYPTO_PLACE);
Tensor View(const Tensor& source, const std::vector<int64_t>& shape, const std::vector<SymbolicScalar>& valid_shape,
            const std::vector<SymbolicScalar>& offsets, KW_PYPTO_PLACE);
Tensor View(const Tensor& source, DataType dtype, KW_PYPTO_PLACE);
void Assemble(const Tensor& source, const std::vector<SymbolicScalar>& offsets, Tensor& destination, KW_PYPTO_PLACE);
void Assemble(const std::vector<AssembleItem>& items, Tensor& destination, bool parallel_in_assemble = false,
              KW_PYPTO_PLACE);
Tensor Cat(const std::vector<Tensor>& tensors, int axis, KW_PYPTO_PLACE);

// Shapes.
/// A bool that a valid shape such as {1} cannot be taken for.
struct InPlace {
  InPlace(std::same_as<bool> auto given) : value(given) {}
  bool value;
};
Tensor Reshape(const Tensor& tensor, const std::vector<int64_t>& shape,
               const std::vector<SymbolicScalar>& valid_shape = {}, KW_PYPTO_PLACE);
Tensor Reshape(const Tensor& tensor, std::initializer_list<int64_t> shape,
               std::initializer_list<SymbolicScalar> valid_shape = {}, KW_PYPTO_PLACE);
/// In place, these give the same memory another shape.
Tensor Reshape(const Tensor& tensor, const std::vector<SymbolicScalar>& shape, InPlace in_place, KW_PYPTO_PLACE);
void Reshape(const Tensor& tensor, Tensor& alias, KW_PYPTO_PLACE);
Tensor Transpose(const Tensor& tensor, const std::vector<int>& axes, KW_PYPTO_PLACE);
Tensor Unsqueeze(const Tensor& tensor, int axis, KW_PYPTO_PLACE);
Tensor Expand(const Tensor& tensor, const std::vector<int64_t>& shape,
              const std::vector<SymbolicScalar>& valid_shape = {}, KW_PYPTO_PLACE);
Tensor Assign(const Tensor& tensor, KW_PYPTO_PLACE);
Tensor Full(const Element& value, DataType dtype, const std::vector<int64_t>& shape,
            const std::vector<SymbolicScalar>& valid_shape = {}, KW_PYPTO_PLACE);
Tensor Full(const SymbolicScalar& value, DataType dtype, const std::vector<int64_t>& shape,
            const std::vector<SymbolicScalar>& valid_shape = {}, KW_PYPTO_PLACE);

// Element by element.
Tensor Add(const Tensor& a, const detail::Operand& b, KW_PYPTO_PLACE);
Tensor Sub(const Tensor& a, const detail::Operand& b, KW_PYPTO_PLACE);
Tensor Mul(const Tensor& a, const detail::Operand& b, KW_PYPTO_PLACE);
Tensor Maximum(const Tensor& a, const detail::Operand& b, KW_PYPTO_PLACE);
Tensor Minimum(const Tensor& a, const detail::Operand& b, KW_PYPTO_PLACE);
Tensor Div(const Tensor& a, const detail::Operand& b, PrecisionType precision = PrecisionType::INTRINSIC,
           KW_PYPTO_PLACE);
Tensor Exp(const Tensor& tensor, PrecisionType precision = PrecisionType::INTRINSIC, KW_PYPTO_PLACE);
Tensor Abs(const Tensor& tensor, KW_PYPTO_PLACE);
Tensor Sqrt(const Tensor& tensor, KW_PYPTO_PLACE);
Tensor Reciprocal(const Tensor& tensor, KW_PYPTO_PLACE);
Tensor Cast(const Tensor& tensor, DataType dtype, CastMode mode = CAST_NONE,
            SaturationMode saturation = SaturationMode::OFF, KW_PYPTO_PLACE);
Tensor Compare(const detail::Operand& a, const detail::Operand& b, OpType comparison, OutType out, KW_PYPTO_PLACE);
Tensor Where(const Tensor& condition, const detail::Operand& a, const detail::Operand& b, KW_PYPTO_PLACE);

// Along an axis.
Tensor Amax(const Tensor& tensor, int axis = -1, bool keep_dim = false, KW_PYPTO_PLACE);
Tensor Sum(const Tensor& tensor, int axis = -1, bool keep_dim = false, KW_PYPTO_PLACE);
std::tuple<Tensor, Tensor> TopK(const Tensor& tensor, int k, int axis = -1, bool largest = true, KW_PYPTO_PLACE);
Tensor ArgSort(const Tensor& tensor, int axis = -1, bool descending = false, KW_PYPTO_PLACE);

// Indexing.
Tensor Gather(const Tensor& tensor, const Tensor& indices, int axis, KW_PYPTO_PLACE);
Tensor TensorIndex(const Tensor& tensor, const Tensor& indices, KW_PYPTO_PLACE);
Tensor GatherElements(const Tensor& tensor, const Tensor& indices, int axis, KW_PYPTO_PLACE);
Tensor Scatter(const Tensor& tensor, const Tensor& indices, const detail::Operand& values, int axis,
               ScatterMode mode = ScatterMode::NONE, KW_PYPTO_PLACE);
/// These two write in place.
void IndexPut_(Tensor& tensor, const std::vector<Tensor>& indices, const Tensor& values, bool accumulate = false,
               KW_PYPTO_PLACE);
Tensor ScatterUpdate(const Tensor& destination, const Tensor& slots, const Tensor& source, int axis = -2,
                     const std::string& cache_mode = "PA_BNSD", int chunk_size = 1, KW_PYPTO_PLACE);

// Layers of models. They compute in FP32.
Tensor RmsNorm(const Tensor& x, KW_PYPTO_PLACE);
Tensor RmsNorm(const Tensor& x, const Tensor& gamma, float epsilon = 1e-5F, KW_PYPTO_PLACE);
std::tuple<Tensor, Tensor> Quant(const Tensor& x, bool symmetric = true, bool has_smooth = false,
                                 const Tensor& smooth = Tensor(), KW_PYPTO_PLACE);
/// Leaves `x` cast to FP32.
Tensor Sigmoid(Tensor& x, KW_PYPTO_PLACE);
Tensor SoftmaxNew(const Tensor& x, KW_PYPTO_PLACE);
Tensor RotateHalf(const Tensor& x, KW_PYPTO_PLACE);
void ApplyRotaryPosEmbV2(const Tensor& q, const Tensor& k, const Tensor& cos, const Tensor& sin, Tensor& q_out,
                         Tensor& k_out, int unsqueeze_dim = 2, const RoPETileShapeConfigNew& tiles = {},
                         KW_PYPTO_PLACE);
void ApplyRotaryPosEmb(const Tensor& q, const Tensor& k, const Tensor& cos, const Tensor& sin, const Tensor& positions,
                       Tensor& q_out, Tensor& k_out, int unsqueeze_dim = 1, const RoPETileShapeConfig& tiles = {},
                       KW_PYPTO_PLACE);

namespace detail {
Tensor gather_pages(const char* name, const Tensor& source, const Tensor& tokens, const Tensor& block_table,
                    int block_size, int64_t width, Place place);
}

namespace experimental {

Tensor GatherInUB(const Tensor& source, const Tensor& tokens, const Tensor& block_table, int block_size, int axis,
                  KW_PYPTO_PLACE);
template <bool IsB, bool IsTransposed>
Tensor GatherInL1(const Tensor& source, const Tensor& tokens, const Tensor& block_table, int block_size, int width,
                  KW_PYPTO_PLACE) {
  return detail::gather_pages("GatherInL1", source, tokens, block_table, block_size, width, place);
}

}  // namespace experimental

namespace Matrix {

enum class ReLuType : uint8_t { NoReLu, ReLu };
/// How FP32 operands are rounded to TF32, if at all.
enum class TransMode : uint8_t { CAST_NONE, CAST_RINT, CAST_ROUND };

/// After the product come the bias, ReLU and the scale.
struct MatmulExtendParam {
  Tensor biasTensor{};
  Tensor scaleTensor{};
  float scaleValue = 0;
  ReLuType reluType = ReLuType::NoReLu;
  TransMode transMode = TransMode::CAST_NONE;
};

Tensor Matmul(DataType out, const Tensor& a, const Tensor& b, bool transpose_a = false, bool transpose_b = false,
              bool nz_result = false, KW_PYPTO_PLACE);
Tensor Matmul(DataType out, const Tensor& a, const Tensor& b, const MatmulExtendParam& extra, bool transpose_a = false,
              bool transpose_b = false, bool nz_result = false, KW_PYPTO_PLACE);
Tensor BatchMatmul(DataType out, const Tensor& a, const Tensor& b, bool transpose_a = false, bool transpose_b = false,
                   bool nz_result = false, KW_PYPTO_PLACE);
Tensor BatchMatmul(DataType out, const Tensor& a, const Tensor& b, const MatmulExtendParam& extra,
                   bool transpose_a = false, bool transpose_b = false, bool nz_result = false, KW_PYPTO_PLACE);

}  // namespace Matrix
}  // namespace npu::tile_fwk

#undef KW_PYPTO_PLACE
