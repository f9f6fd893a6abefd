#pragma once

#include "perfdb/rows/slots.h"

namespace kw::perfdb {

/// Gives each slot that lacks a type or a format the one that our operator usually has there, or else DT_BF16 and ND.
/// A float type follows that of the first input, or `floats`.
void give_usual_types(const std::string& kernel, Tensors& tensors, DType floats = bf16);
void give_usual_types(const std::string& kernel, Row& row, DType floats = bf16);

}  // namespace kw::perfdb
