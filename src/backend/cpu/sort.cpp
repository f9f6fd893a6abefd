// Sorts each line of integer keys in scratch memory, with a bitonic network over whole vectors. Every exchange puts
// the lesser key first, so partners past the end can be skipped, and the length need not be a power of two.
#include <bit>

#include "backend/cpu/casts.h"
#include "backend/cpu/loops.h"
#include "backend/cpu/nests.h"

namespace kw::cpu {
namespace {

class Sort {
 public:
  Sort(Context& context, const ir::Op& op)
      : context_(context),
        code_(context.code),
        op_(op),
        source_(op.operands[0]),
        lanes_(context.lanes()),
        key_(register_type(code_, context.dtype(source_))),
        greatest_(code_.zero(key_).like(greatest_integer(context.dtype(source_)))),
        kept_(context.shape(op.result())[op.axis]),
        room_(keys_at_once(context.kernel, op, lanes_)),
        stepping_{context.extents(source_)[op.axis], context.shape(source_)[op.axis], lanes_, 1} {}

  void emit() {
    const bool filters = room_ < stepping_.capacity;
    keys_ = context_.address(op_.schedule.work);
    const Regs extents = context_.extents(op_.result());
    for_each_outer(code_, extents, {op_.axis}, [&](const Regs& index) {
      sort(filters ? collect_candidates(index) : collect_all(index));
      for_each_vector(code_, {extents[op_.axis], kept_, lanes_, 1}, [&](const Span& span) {
        context_.store(context_.buffer(op_.result()), along(index, op_.axis, lanes_, span), load(span.start));
      });
    });
  }

 private:
  Reg address(const Reg& place) { return code_.advance(keys_, key_, place); }
  Reg load(const Reg& place) { return code_.load(vector_of(key_, lanes_), address(place)); }
  void store(const Reg& keys, const Reg& place) { code_.store(keys, address(place)); }
  Reg read_keys(const Regs& index, const Span& span) {
    return read(context_, source_, along(index, op_.axis, lanes_, span));
  }

  /// These give how many keys there are to sort.
  Reg collect_all(const Regs& index) {
    for_each_vector(code_, stepping_, [&](const Span& span) { store(read_keys(index, span), span.start); });
    return stepping_.extent;
  }

  /// Most vectors of a long line hold nothing under the last key that is kept so far, and cost one comparison.
  Reg collect_candidates(const Regs& index) {
    const auto visit = [&](const std::vector<Span>& spans, const Regs& state) {
      const Reg keys = read_keys(index, spans[0]);
      Reg passes = keys <= state[1];
      if (spans[0].count) passes = passes & code_.lane_mask(lanes_, spans[0].count);
      const Reg any = code_.intrinsic("llvm.vector.reduce.or", {passes.type()}, {passes});
      return code_.choose(any, [&] { return append(keys, passes, state[0], state[1]); }, [&] { return state; });
    };
    return for_each_group(code_, stepping_, {code_.index(0), greatest_}, visit)[0];
  }

  /// Gives the new count and the new limit.
  Regs append(const Reg& keys, const Reg& passes, Reg count, const Reg& limit) {
    for (int lane = 0; lane < lanes_; ++lane) {
      store(keys.lane(lane), count);
      count = count + passes.lane(lane).resize(64, false);
    }
    const auto keep_the_least = [&] {
      sort(count);
      return Regs{code_.index(kept_), code_.load(key_, address(code_.index(kept_ - 1)))};
    };
    return code_.choose(count >= room_, keep_the_least, [&] { return Regs{count, limit}; });
  }

  /// Lane i takes the place of lane i ^ `mask`.
  Reg swapped(const Reg& keys, int mask) const {
    return keys.shuffle(keys, lanes_, [&](int lane) { return lane ^ mask; });
  }

  Reg exchange_lanes(const Reg& keys, int mask) const {
    const Reg partners = swapped(keys, mask);
    const Reg is_second = (code_.lane_numbers(lanes_) & std::bit_floor(static_cast<unsigned>(mask))).differs(0);
    return ((partners < keys) ^ is_second).choose(partners, keys);
  }

  /// Finishes merging runs of `length` lanes, whose halves are already apart.
  Reg settle_lanes(Reg keys, int length) const {
    for (int distance = length / 2; distance > 0; distance /= 2) keys = exchange_lanes(keys, distance);
    return keys;
  }

  Reg sort_lanes(Reg keys) const {
    for (int length = 1; length < lanes_; length *= 2)
      keys = settle_lanes(exchange_lanes(keys, 2 * length - 1), length);
    return keys;
  }

  /// In each block of twice `half` keys, the halves are compared in the same order or as mirror images.
  void exchange_vectors(const Reg& padded, const Reg& half, bool mirrored) {
    const Reg pairs = (padded & -(half * 2)).quotient(2) + (padded & (half * 2 - 1)).min(half);
    code_.loop(code_.index(0), pairs, lanes_, [&](const Reg& pair) {
      const Reg first = pair + (pair & -half);
      const Reg second = first ^ (mirrored ? half * 2 - lanes_ : half);
      code_.when(second < padded, [&] {
        const int mask = mirrored ? lanes_ - 1 : 0;
        const Reg a = load(first);
        const Reg b = swapped(load(second), mask);
        const Reg in_order = a < b;
        store(in_order.choose(a, b), first);
        store(swapped(in_order.choose(b, a), mask), second);
      });
    });
  }

  void sort(const Reg& count) {
    store(greatest_.splat(lanes_), count);
    const Reg padded = (count + (lanes_ - 1)).round_down(lanes_);
    const auto rewrite_each = [&](const std::function<Reg(const Reg&)>& rewrite) {
      code_.loop(code_.index(0), padded, lanes_, [&](const Reg& place) { store(rewrite(load(place)), place); });
    };
    rewrite_each([&](const Reg& keys) { return sort_lanes(keys); });
    const Reg last = (padded.quotient(lanes_) - 1).max(0);
    const Reg levels = code_.index(64) - code_.intrinsic("llvm.ctlz", {last.type()}, {last, code_.truth(false)});
    code_.repeat(levels, [&](const Reg& level) {
      const Reg run = code_.index(lanes_) << level;
      exchange_vectors(padded, run, true);
      code_.repeat(level, [&](const Reg& step) { exchange_vectors(padded, run >> (step + 1), false); });
      rewrite_each([&](const Reg& keys) { return settle_lanes(keys, lanes_); });
    });
  }

  Context& context_;
  Code& code_;
  const ir::Op& op_;
  ir::Value source_;
  int lanes_;
  LLVMTypeRef key_;
  Reg greatest_;
  int64_t kept_;
  int64_t room_;
  Stepping stepping_;
  Reg keys_;
};

}  // namespace

void emit_sort(Context& context, const ir::Op& op) { Sort(context, op).emit(); }

}  // namespace kw::cpu
