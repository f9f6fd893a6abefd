// What the nests of every form of matmul know.
#pragma once

#include "backend/cpu/loops.h"
#include "backend/cpu/nests.h"

namespace kw::cpu {

class MatmulNest {
 protected:
  MatmulNest(Context& context, const ir::Op& op, const Epilogue& epilogue)
      : context_(context),
        code_(context.code),
        op_(op),
        epilogue_(epilogue),
        blocking_(op.schedule.blocking.value()),
        shape_(context.shape(op.result())),
        extents_(context.extents(op.result())),
        column_axis_(static_cast<int>(shape_.size()) - 2 + blocking_.vector_operand),
        row_axis_(static_cast<int>(shape_.size()) - 1 - blocking_.vector_operand),
        per_word_(blocking_.elements_per_word()),
        max_words_(ceil_div(context.shape(op.operands[0]).back(), per_word_)),
        words_((context.extents(op.operands[0]).back() + (per_word_ - 1)).quotient(per_word_)) {}

  Context& context_;
  Code& code_;
  const ir::Op& op_;
  const Epilogue& epilogue_;
  const MatmulBlocking& blocking_;
  const Shape& shape_;
  Regs extents_;
  int column_axis_;
  int row_axis_;
  int per_word_;
  int64_t max_words_;
  Reg words_;

  // Where the loops stand.
  Regs index_;
  Span columns_;
};

}  // namespace kw::cpu
