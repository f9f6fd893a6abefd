// Runs a loop that only checks data a tile at a time. Each check cuts the tile short at its first failure, and the body
// then runs as it was written for that one index, so the error is the same.
//
//   for %i in 0 to %n step 1 {               for %j in 0 to %n step 1024 {
//     %v = load @x[%i]                ->       %good = the first position at which lt (load @x[%j] [1024]), 9 fails
//     check "..." lt %v, 9                     if there is one { %v = load @x[%j + %good]; check "..." lt %v, 9 }
//   }                                        }
//
// It is for a device whose scalar unit is slow. It stands before `parallelise`, which would share out the iterations.
#include "passes/rewrite.h"

namespace kw::passes {
namespace {

constexpr int64_t kChecksAtOnce = 1024;

class CheckVectoriser {
 public:
  CheckVectoriser(Kernel& kernel, const Op& loop) : kernel_(kernel), loop_(loop), index_(loop.blocks[0].arguments[0]) {}

  bool applies() const {
    const Block& body = loop_.blocks[0];
    const ValueSet varying = defined_in(body);
    const auto can_widen = [&](const Op& op) {
      if (op.code == Opcode::check) return true;
      if (op.code != Opcode::load) return is_map(op.code) && !kernel_.is_tile(op.result());
      return !kernel_.is_tile(op.result()) && std::ranges::count(op.operands, index_) == 1 &&
             std::ranges::count_if(op.operands, [&](Value offset) { return varying.contains(offset); }) == 1;
    };
    return loop_.results.empty() && kernel_.known(loop_.operands[2]) == 1 && contains(body, Opcode::load) &&
           std::ranges::all_of(body.ops, can_widen);
  }

  void write(Builder& out) {
    const Value capacity = kernel_.constant(kChecksAtOnce);
    out.loop({loop_.operands[0], loop_.operands[1], capacity}, {}, [&](Value start, const Values& /*carried*/) {
      const Value count = good_ = out.map(Opcode::min, {out.map(Opcode::sub, {loop_.operands[1], start}), capacity});
      tiles_[index_] = map(out, {Opcode::add, {positions(out, i64), start}}, i64);
      for (const Op& op : loop_.blocks[0].ops) widen(out.at(op.location), op, start);
      const auto nothing = [] { return Values{}; };
      const auto once_more = [&] {
        const Value at = out.map(Opcode::add, {start, good_});
        for (Op op : loop_.blocks[0].ops) {
          std::ranges::replace(op.operands, index_, at);
          out.at(op.location).statement(std::move(op));
        }
        return Values{};
      };
      return out.branch(out.map(Opcode::lt, {good_, count}), once_more, nothing);
    });
  }

 private:
  Value positions(Builder& out, DType dtype) {
    return out.tile({Opcode::iota, {good_}}, {dtype, {kChecksAtOnce}}, {good_});
  }
  Value map(Builder& out, Op op, DType dtype) { return out.tile(std::move(op), {dtype}, {good_}); }
  Value widened(Builder& out, Value value) {
    return tiles_.contains(value) ? cropped(out, tiles_[value], {good_}) : value;
  }

  void widen(Builder& out, const Op& op, Value start) {
    Op wide = op;
    if (op.code == Opcode::check) {
      const Values ends{widened(out, op.operands[0]), kernel_.constant(i32, Number::of_integer(kChecksAtOnce)),
                        positions(out, i32)};
      good_ = out.map(Opcode::min,
                      {good_, out.cast(out.reduce_all(Opcode::min, map(out, {Opcode::select, ends}, i32)), i64)});
    } else if (op.code == Opcode::load) {
      const auto along = std::ranges::find(wide.operands, index_);
      *along = start;
      Shape shape(wide.operands.end() - along, 1);
      Values extents(shape.size(), kernel_.constant(1));
      std::tie(shape[0], extents[0]) = std::pair(kChecksAtOnce, good_);
      std::ranges::copy(extents, std::back_inserter(wide.operands));
      const DType dtype = kernel_.type(op.result()).dtype;
      tiles_[op.result()] = out.tile({Opcode::reshape, {out.tile(std::move(wide), {dtype, shape}, extents)}},
                                     {dtype, {kChecksAtOnce}}, {good_});
    } else {
      for (Value& operand : wide.operands) operand = widened(out, operand);
      tiles_[op.result()] = map(out, std::move(wide), kernel_.type(op.result()).dtype);
    }
  }

  Kernel& kernel_;
  const Op& loop_;
  Value index_;
  Value good_{};  // how many of the chunk's iterations have passed every check so far
  ValueMap<Value> tiles_;
};

}  // namespace

void vectorise_checks(Kernel& kernel) {
  rewrite(kernel, kernel.body, [&](const Op& op, Builder out) {
    if (op.code != Opcode::loop) return true;
    CheckVectoriser vectoriser(kernel, op);
    if (!vectoriser.applies()) return true;
    vectoriser.write(out);
    return false;
  });
}

}  // namespace kw::passes
