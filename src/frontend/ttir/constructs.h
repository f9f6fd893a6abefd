// What a module of TTIR had, where our IR says it in another way. Another compiler of Triton goes by the original.
#pragma once

#include "ir/ir.h"

namespace kw::ttir {

struct Construct {
  enum class Kind : uint8_t {
    mirrored,       ///< A comparison with `>` or `>=`, whose operands were swapped.
    unmirrored,     ///< One with `<` or `<=`.
    custom_reduce,  ///< With the author's own function.
    custom_scan,
    arg_reduce,  ///< tl.argmax or tl.argmin.
    gather,      ///< tl.gather, of the first operand at the second.
    slice,       ///< The same, at indices that count up by one.
    histogram,
  };

  Kind kind;
  ir::Values operands{}, results{};
  int axis = 0;
};

/// By each of their results.
using Constructs = ir::ValueMap<Construct>;

/// As kw::import_ttir, and adds to `constructs`.
Kernel import_module(std::string_view text, std::string_view file, Constructs& constructs);

}  // namespace kw::ttir
