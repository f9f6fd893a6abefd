// How types, constants and maps are written, in terms of the files in device/.
#pragma once

#include "backend/cuda/source.h"
#include "ir/nests.h"

namespace kw::cuda {

std::string type_name(DType dtype);
std::string literal(Number number, DType dtype);
std::string cast_of(const std::string& value, DType from, DType to, Rounding rounding);
inline std::string cast_of(const std::string& value, DType from, DType to) {
  return cast_of(value, from, to, default_rounding(from, to));
}
/// A map other than select and the casts, on operands of `dtype`.
std::string arithmetic(ir::Opcode code, DType dtype, Expressions operands);
std::string map_of(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& op, const Expressions& operands);

}  // namespace kw::cuda
