// Turns a gather, a scatter or an atomic into loops over its indices, with a load or a store of one window in them.
// That keeps the order of a scatter's writes, and touches nothing that is masked off or beyond an extent.
//
//   scatter add %t to @y[%rows, 0]     ->    for %i in 0 to %count step 1 {
//                                              %row = %rows[%i]
//                                              store add (load @y[%row, 0] [64]), %t[%i, :] to @y[%row, 0]
//                                            }
//
// It stands after `raise_accesses`, which leaves only those that need it, and after `make_stages`.
#include "passes/spiller.h"

namespace kw::passes {
namespace {

class IndexLoops {
 public:
  IndexLoops(Builder& out, Spiller& spiller, const Op& op)
      : out_(out),
        kernel_(out.kernel()),
        spiller_(spiller),
        op_(op),
        leading_(kernel_.index_rank(op)),
        whole_(Window::of(kernel_, Kernel::accessed(op))),
        place_(whole_.offsets),
        results_(op.results.empty() ? -1 : spiller.local(op.result(), whole_.capacities)) {}

  Values write() {
    loop(0);
    return results_ < 0 ? Values{} : Values{load_window(out_, results_, whole_)};
  }

 private:
  void loop(int axis) {
    if (axis == leading_) return body();
    const Builder::Range range{kernel_.constant(0), whole_.extents[axis], kernel_.constant(1)};
    out_.loop(range, {}, [&](Value index, const Values& /*carried*/) {
      place_[axis] = index;
      loop(axis + 1);
      return Values{};
    });
  }

  /// A tile at the place in hand on its first `axes` axes, without those.
  Value here(Value tile, int axes) {
    if (axes == 0) return tile;
    Window part = Window::of(kernel_, tile);
    for (int axis = 0; axis < axes; ++axis) {
      if (part.capacities[axis] > 1) part.offsets[axis] = place_[axis + leading_ - axes];
      part.capacities[axis] = 1;
      part.extents[axis] = kernel_.constant(1);
    }
    const Type rest{kernel_.type(tile).dtype, {part.capacities.begin() + axes, part.capacities.end()}};
    return out_.tile({Opcode::reshape, {spiller_.window(out_, tile, part)}}, rest,
                     {part.extents.begin() + axes, part.extents.end()});
  }
  Value scalar_here(Value index) { return here(index, kernel_.type(index).rank()); }

  Window window_at(Values offsets) const {
    return {std::move(offsets),
            {whole_.capacities.begin() + leading_, whole_.capacities.end()},
            {whole_.extents.begin() + leading_, whole_.extents.end()}};
  }

  void body() {
    const std::optional<Value> mask = kernel_.operand(op_, Group::mask);
    if (!mask) return access();
    const auto arm = [&](void (IndexLoops::*write)()) {
      return [this, write] {
        (this->*write)();
        return Values{};
      };
    };
    out_.branch(scalar_here(*mask), arm(&IndexLoops::access), arm(&IndexLoops::fill));
  }

  void fill() {
    if (results_ < 0) return;
    const DType dtype = kernel_.tensors[op_.tensor].dtype;
    const Window window = window_at({});
    Op broadcast{Opcode::broadcast,
                 {scalar_here(kernel_.operand(op_, Group::fill).value_or(kernel_.constant(dtype, {})))}};
    std::ranges::copy(window.extents, std::back_inserter(broadcast.operands));
    store_window(out_, results_, out_.tile(std::move(broadcast), {dtype, window.capacities}, window.extents), place_);
  }

  void access() {
    Values offsets;
    for (const Value offset : kernel_.offsets(op_)) offsets.push_back(out_.cast(scalar_here(offset), i64));
    const Window window = window_at(offsets);
    if (op_.code == Opcode::gather) return store_window(out_, results_, load_window(out_, op_.tensor, window), place_);
    Value tile = here(op_.operands[0], leading_);
    if (op_.code == Opcode::atomic) {
      Op atomic{.code = Opcode::atomic, .operands = {tile}, .tensor = op_.tensor, .combiner = op_.combiner};
      for (const Value expected : kernel_.operands(op_, Group::expected))
        atomic.operands.push_back(scalar_here(expected));
      std::ranges::copy(offsets, std::back_inserter(atomic.operands));
      return store_window(out_, results_, out_.tile(std::move(atomic), {}, window.extents), place_);
    }
    if (op_.combiner != Opcode::store)
      tile = out_.tile({op_.combiner, {load_window(out_, op_.tensor, window), tile}}, {}, window.extents);
    store_window(out_, op_.tensor, tile, offsets);
  }

  Builder& out_;
  Kernel& kernel_;
  Spiller& spiller_;
  const Op& op_;
  int leading_;
  Window whole_;
  Values place_;
  int results_;  // the local tensor that collects them, if it has any
};

}  // namespace

void loop_over_indices(Kernel& kernel, const std::function<bool(const Op&, bool)>& stays) {
  for_outermost_parallel(kernel, kernel.body, [&](Op& stage, Builder /*before*/) {
    Spiller spiller(kernel, stage.blocks[0]);
    spiller.replace([&](const Op& op, Builder& out) -> std::optional<Values> {
      if (!is_indexed(op.code) || stays(op, stage.independent)) return std::nullopt;
      return IndexLoops(out, spiller, op).write();
    });
  });
  simplify(kernel);
}

}  // namespace kw::passes
