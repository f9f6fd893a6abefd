// What a module of TTIR had, where our IR says it in another way. Another compiler of Triton goes by the original.
#pragma once

#include "ir/ir.h"

namespace kw::ttir {

struct Construct {
  enum class Kind : uint8_t {
    // These are one operation here too.
    mirrored,        ///< A comparison with `>` or `>=`, whose operands were swapped.
    unmirrored,      ///< One with `<` or `<=`.
    assertion,       ///< The condition of a check that only we make.
    chosen_pointer,  ///< The test of which tensor an access goes to.
    // These are expanded.
    product,        ///< A reduction that multiplies.
    custom_reduce,  ///< One with the author's own function.
    custom_scan,
    arg_reduce,  ///< tl.argmax or tl.argmin.
    gather,      ///< tl.gather, of the first operand at the second.
    slice,       ///< The same, at indices that count up by one.
    histogram,
    sort,  ///< tl.sort or tl.topk, unless Triton has inlined the call.
    flip,  ///< Likewise.
  };

  Kind kind;
  ir::Values operands{}, results{};
  int axis = 0;

  bool is_expanded() const { return kind > Kind::chosen_pointer; }
};

/// By each of their results.
using Constructs = ir::ValueMap<Construct>;

/// As kw::import_ttir, and adds to `constructs`.
Kernel import_module(std::string_view text, std::string_view file, Constructs& constructs);

}  // namespace kw::ttir
