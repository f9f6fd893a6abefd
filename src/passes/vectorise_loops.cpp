// Runs a loop over scalars a tile at a time. Each check cuts the tile short at its first failure, and the body then
// runs as it was written for that one index, so the error is the same. Stores wait until every check has been made.
// Both arms of a branch run, under masks.
//
//   for %i in 0 to %n step 1 {               for %j in 0 to %n step 1024 {
//     %v = load @x[%i]                         %v = load @x[%j] [1024]
//     check "..." lt %v, 9            ->       %good = the first position at which lt %v, 9 fails
//     store exp %v to @y[%i]                   store (slice (exp %v) [%good]) to @y[%j]
//   }                                          if there is one { the old body, for %j + %good }
//                                            }
//
// `vectorise_loops` stands after `parallelise`, which could not see through the tiles, and before `raise_accesses`.
// `vectorise_checks` takes only loops that check a run of data, for a device whose gathers are slow. It stands before
// `parallelise`, which would share out their iterations.
#include "analysis/dependence.h"
#include "passes/spiller.h"

namespace kw::passes {
namespace {

/// A body with a loop of its own may be long, so it gets tiles that leave threads something to share.
constexpr int64_t kLongestTile = 1024, kTileAroundLoop = 64;
constexpr int64_t kFewestTrips = 8;
/// With steps and slopes up to this, nothing within a tile moves by more than an int64 holds.
constexpr int64_t kSteepest = 1 << 20;

class Vectoriser {
 public:
  /// It works along the loop's last index.
  Vectoriser(Kernel& kernel, const Op& loop)
      : kernel_(kernel), loop_(loop), body_(loop.blocks[0]), range_(ranges_of(kernel, loop).back()) {}

  bool only_checks_a_run() const {
    const ValueSet varying = defined_in(body_);
    const auto can_widen = [&](const Op& op) {
      if (op.code == Opcode::check) return true;
      if (op.code != Opcode::load) return is_map(op.code) && !kernel_.is_tile(op.result());
      return !kernel_.is_tile(op.result()) && std::ranges::count(op.operands, range_.index) == 1 &&
             std::ranges::count_if(op.operands, [&](Value offset) { return varying.contains(offset); }) == 1;
    };
    return loop_.results.empty() && kernel_.known(range_.step) == 1 && contains(body_, Opcode::load) &&
           std::ranges::all_of(body_.ops, can_widen);
  }

  /// Apart from whether its iterations are independent.
  bool has_work_for_vectors() const {
    const int64_t step = kernel_.known(range_.step).value_or(0);
    ValueSet varying{range_.index};
    std::set<int> written;
    return loop_.results.empty() && !loop_.independent && step > 0 && step <= kSteepest &&
           most_trips() >= kFewestTrips && can_widen(body_, Opcode::parallel, varying, written) && !written.empty();
  }

  void write(Builder& out) {
    step_ = kernel_.known(range_.step).value();
    writes_ = !memories_written(kernel_, body_).empty();
    capacity_ = !writes_ ? kLongestTile
                         : std::min(most_trips(), contains(body_, Opcode::loop) ? kTileAroundLoop : kLongestTile);
    Op chunks{loop_.code, loop_.operands};
    chunks.operands.back() = kernel_.constant(capacity_ * step_);
    chunks.blocks.push_back({body_.arguments, {}, {}});
    const Value start = chunks.blocks[0].arguments.back() = kernel_.add_value({i64});
    out.open(std::move(chunks));
    Value left = out.map(Opcode::sub, {range_.end, start});
    if (step_ > 1) left = plus(out, out.map(Opcode::div, {plus(out, left, -1), range_.step}), 1);
    const Value count = good_ = out.map(Opcode::min, {left, kernel_.constant(capacity_)});
    const Value steps =
        step_ > 1 ? map(out, {Opcode::mul, {positions(out, i64), range_.step}}, i64) : positions(out, i64);
    tiles_[range_.index] = map(out, {Opcode::add, {steps, start}}, i64);
    ramps_[range_.index] = {start, step_};
    Scope scope{{}, truth(true)};
    widen(out, body_, scope);
    for (const Store& store : scope.stores) write_store(out.at(store.op->location), store);

    const auto once_more = [&] {
      const Value at = out.map(Opcode::add, {start, out.fold(Opcode::mul, {good_, range_.step})});
      for (Op op : body_.ops) {
        walk_values(op, [&](Values& values) { std::ranges::replace(values, range_.index, at); });
        out.at(op.location).statement(std::move(op));
      }
      return Values{};
    };
    out.branch(out.map(Opcode::lt, {good_, count}), once_more, [] { return Values{}; });
    out.close();
  }

 private:
  /// An int64 that grows by a constant from lane to lane.
  struct Ramp {
    Value first;
    int64_t slope;
  };
  struct Store {
    const Op* op;
    Value value;
    std::optional<Value> mask;
  };
  struct Scope {
    std::optional<Value> mask;
    Value is_sound;  // whether every check that is the same in all lanes has held
    std::map<std::pair<int, Values>, Value> loaded{};
    std::vector<Store> stores{};
  };

  int64_t most_trips() const {
    const std::optional<int64_t> begin = kernel_.known(range_.begin), end = kernel_.known(range_.end);
    if (!begin || !end || *begin < 0) return INT64_MAX;
    return *end <= *begin ? 0 : (*end - *begin - 1) / kernel_.known(range_.step).value() + 1;
  }

  /// `owner` is `loop` anywhere inside an inner loop, and `branch` elsewhere inside a branch.
  bool can_widen(const Block& block, Opcode owner, ValueSet& varying, std::set<int>& written) const {
    const auto varies = [&](Value value) { return varying.contains(value); };
    const auto is_tile = [&](Value value) { return kernel_.is_tile(value); };
    return std::ranges::all_of(block.ops, [&](const Op& op) {
      if (std::ranges::any_of(op.operands, is_tile) || std::ranges::any_of(op.results, is_tile)) return false;
      if (is_control(op.code) || std::ranges::any_of(op.operands, varies))
        varying.insert(op.results.begin(), op.results.end());
      if (op.code == Opcode::load) return !written.contains(kernel_.tensors[op.tensor].memory);
      if (op.code == Opcode::store) {
        written.insert(kernel_.tensors[op.tensor].memory);
        return owner != Opcode::loop && std::ranges::any_of(kernel_.offsets(op), varies);
      }
      if (op.code == Opcode::branch) {
        std::set<int> in_other_arm = written;
        const Opcode inner = owner == Opcode::loop ? owner : op.code;
        const bool can = !any_op(op, [](const Op& each) { return each.code == Opcode::loop; }) &&
                         can_widen(op.blocks[0], inner, varying, written) &&
                         can_widen(op.blocks[1], inner, varying, in_other_arm);
        written.merge(in_other_arm);
        return can;
      }
      if (op.code != Opcode::loop) return is_map(op.code) || op.code == Opcode::check;
      varying.insert(op.blocks[0].arguments.begin() + 1, op.blocks[0].arguments.end());
      return !op.is_while && std::ranges::none_of(kernel_.operands(op, Group::ranges), varies) &&
             can_widen(op.blocks[0], Opcode::loop, varying, written);
    });
  }

  Value truth(bool holds) const { return kernel_.constant(boolean, Number::of_integer(holds ? 1 : 0)); }
  Value plus(Builder& out, Value value, int64_t more) const {
    return out.map(Opcode::add, {value, kernel_.constant(more)});
  }
  Value positions(Builder& out, DType dtype) {
    return out.tile({Opcode::iota, {good_}}, {dtype, {capacity_}}, {good_});
  }
  Value map(Builder& out, Op op, DType dtype) {
    for (Value& operand : op.operands) operand = current(out, operand);
    const bool is_wide = std::ranges::any_of(op.operands, [&](Value operand) { return kernel_.is_tile(operand); });
    return is_wide ? out.tile(std::move(op), {dtype}, {good_}) : out.value(std::move(op), {dtype});
  }
  /// A value of the body or of the new code, as a scalar or for the lanes that are still good.
  Value current(Builder& out, Value value) {
    if (tiles_.contains(value)) value = tiles_[value];
    return kernel_.is_tile(value) ? cropped(out, value, {good_}) : value;
  }
  Value as_tile(Builder& out, Value value) {
    value = current(out, value);
    if (kernel_.is_tile(value)) return value;
    return out.tile({Opcode::broadcast, {value, good_}}, {kernel_.type(value).dtype, {capacity_}}, {good_});
  }

  std::optional<Ramp> ramp_of(Value value) const {
    if (ramps_.contains(value)) return ramps_.at(value);
    if (tiles_.contains(value)) value = tiles_.at(value);
    return kernel_.type(value) == Type{i64} ? std::optional(Ramp{value, 0}) : std::nullopt;
  }

  void follow_ramp(Builder& out, const Op& op) {
    if (op.code != Opcode::add && op.code != Opcode::sub && op.code != Opcode::mul) return;
    const std::optional<Ramp> a = ramp_of(op.operands[0]), b = ramp_of(op.operands[1]);
    if (!a || !b || (a->slope == 0 && b->slope == 0)) return;
    int64_t slope = op.code == Opcode::add ? a->slope + b->slope : a->slope - b->slope;
    if (op.code == Opcode::mul) {
      const std::optional<int64_t> factor = kernel_.known(op.operands[a->slope == 0 ? 0 : 1]);
      if (!factor || *factor < -kSteepest || *factor > kSteepest) return;
      slope = (a->slope + b->slope) * *factor;
    }
    if (std::abs(slope) <= kSteepest) ramps_[op.result()] = {out.map(op.code, {a->first, b->first}), slope};
  }

  /// A scalar that is true only if the condition holds in every lane, from the lanes at the two ends.
  std::optional<Value> holds_at_ends(Builder& out, Value condition) {
    const Op* op = definitions_[condition];
    if (op != nullptr && op->code == Opcode::bit_and) {
      const std::optional<Value> a = holds_at_ends(out, op->operands[0]), b = holds_at_ends(out, op->operands[1]);
      return a && b ? std::optional(out.map(Opcode::bit_and, {*a, *b})) : std::nullopt;
    }
    if (const Value wide = current(out, condition); !kernel_.is_tile(wide)) return wide;
    if (op == nullptr || (op->code != Opcode::lt && op->code != Opcode::le)) return std::nullopt;
    const std::optional<Ramp> a = ramp_of(op->operands[0]), b = ramp_of(op->operands[1]);
    if (!a || !b) return std::nullopt;
    Value holds = out.map(op->code, {a->first, b->first});
    const auto last = [&](const Ramp& ramp) {
      const Value rise = out.map(Opcode::mul, {plus(out, good_, -1), kernel_.constant(ramp.slope)});
      const Value end = out.map(Opcode::add, {ramp.first, rise});
      const Value did_not_wrap =
          out.map(Opcode::le, ramp.slope < 0 ? Values{end, ramp.first} : Values{ramp.first, end});
      holds = out.map(Opcode::bit_and, {holds, did_not_wrap});
      return end;
    };
    const Value at_last = out.map(op->code, {last(*a), last(*b)});
    return out.map(Opcode::bit_and, {holds, at_last});
  }

  void check(Builder& out, Value condition, Scope& scope) {
    if (const Value wide = current(out, condition); !kernel_.is_tile(wide))
      scope.is_sound = out.fold(Opcode::bit_and, {scope.is_sound, wide});
    const auto first_failure = [&] {
      const Value passes =
          scope.mask ? map(out, {Opcode::select, {*scope.mask, condition, truth(true)}}, boolean) : condition;
      const Values ends{current(out, passes), kernel_.constant(i32, Number::of_integer(capacity_)),
                        positions(out, i32)};
      const Value first = out.cast(out.reduce_all(Opcode::min, map(out, {Opcode::select, ends}, i32)), i64);
      return Values{out.map(Opcode::min, {good_, first})};
    };
    const std::optional<Value> holds = writes_ ? holds_at_ends(out, condition) : std::nullopt;
    good_ = (holds ? out.branch(*holds, [&] { return Values{good_}; }, first_failure) : first_failure())[0];
  }

  /// The window that an access covers, if just one of its offsets varies, and does so by 1.
  std::optional<Window> window_of(const Op& access) const {
    Window window;
    for (const Value offset : kernel_.offsets(access)) {
      const std::optional<Ramp> ramp = ramp_of(offset);
      if (!ramp || (ramp->slope != 0 && (ramp->slope != 1 || !window.extents.empty()))) return std::nullopt;
      window.offsets.push_back(ramp->first);
      if (ramp->slope == 0 && window.extents.empty()) continue;
      window.capacities.push_back(ramp->slope == 1 ? capacity_ : 1);
      window.extents.push_back(ramp->slope == 1 ? good_ : kernel_.constant(1));
    }
    return window.extents.empty() ? std::nullopt : std::optional(window);
  }

  Value load(Builder& out, Op op, const Scope& scope) {
    const DType dtype = kernel_.type(op.result()).dtype;
    if (const std::optional<Window> window = scope.mask ? std::nullopt : window_of(op))
      return out.tile({Opcode::reshape, {load_window(out, op.tensor, *window)}}, {dtype, {capacity_}}, {good_});
    for (Value& offset : op.operands) offset = current(out, offset);
    if (std::ranges::none_of(op.operands, [&](Value offset) { return kernel_.is_tile(offset); }))
      return out.branch(
          scope.is_sound, [&] { return Values{out.tile(op, {dtype}, {})}; },
          [&] { return Values{kernel_.constant(dtype, Number())}; })[0];
    op.code = Opcode::gather;
    if (scope.mask) op.operands.push_back(as_tile(out, *scope.mask));
    return out.tile(std::move(op), {dtype}, {good_});
  }

  void write_store(Builder& out, const Store& store) {
    const Value tile = as_tile(out, store.value);
    if (const std::optional<Window> window = store.mask ? std::nullopt : window_of(*store.op)) {
      const Type type{kernel_.type(tile).dtype, window->capacities};
      return store_window(out, store.op->tensor, out.tile({Opcode::reshape, {tile}}, type, window->extents),
                          window->offsets);
    }
    Op scatter{.code = Opcode::scatter, .operands = {tile}, .tensor = store.op->tensor, .bounds = Bounds::unchecked};
    scatter.combiner = Opcode::store;
    for (const Value offset : kernel_.offsets(*store.op)) scatter.operands.push_back(current(out, offset));
    if (store.mask) scatter.operands.push_back(as_tile(out, *store.mask));
    out.statement(std::move(scatter));
  }

  void branch(Builder& out, const Op& op, Scope& scope) {
    std::vector<Scope> arms;
    for (const Value taken : {op.operands[0], map(out, {Opcode::bit_not, {op.operands[0]}}, boolean)}) {
      const Value mask = scope.mask ? map(out, {Opcode::bit_and, {*scope.mask, taken}}, boolean) : taken;
      arms.push_back({mask, scope.is_sound, scope.loaded});
      widen(out, op.blocks[arms.size() - 1], arms.back());
    }
    const auto chosen = [&](Value a, Value b) {
      return map(out, {Opcode::select, {as_tile(out, op.operands[0]), a, b}}, kernel_.type(a).dtype);
    };
    for (size_t i = 0; i < op.results.size(); ++i)
      tiles_[op.results[i]] = chosen(op.blocks[0].yields[i], op.blocks[1].yields[i]);
    const auto have_one_place = [&](const Store& a, const Store& b) {
      return a.mask == arms[0].mask && b.mask == arms[1].mask && a.op->tensor == b.op->tensor &&
             std::ranges::equal(kernel_.offsets(*a.op), kernel_.offsets(*b.op));
    };
    if (!std::ranges::equal(arms[0].stores, arms[1].stores, have_one_place)) {
      for (const Scope& arm : arms) std::ranges::copy(arm.stores, std::back_inserter(scope.stores));
      return;
    }
    for (size_t i = 0; i < arms[0].stores.size(); ++i)
      scope.stores.push_back(
          {arms[0].stores[i].op, chosen(arms[0].stores[i].value, arms[1].stores[i].value), scope.mask});
  }

  /// It carries the count of good lanes, which is the extent of all else that it carries.
  void loop(Builder& out, const Op& op, const Scope& scope) {
    const Block& body = op.blocks[0];
    const auto carried = [&](std::span<const Value> values) {
      Values all{good_};
      for (const Value value : values) all.push_back(as_tile(out, value));
      return all;
    };
    const auto receive = [&](std::span<const Value> old, const Values& all) {
      good_ = all[0];
      for (size_t i = 0; i < old.size(); ++i) kernel_[tiles_[old[i]] = all[1 + i]].extents = {good_};
    };
    const Builder::Range range{current(out, op.operands[0]), current(out, op.operands[1]),
                               current(out, op.operands[2])};
    receive(op.results,
            out.loop(range, carried(kernel_.operands(op, Group::initial)), [&](Value index, const Values& all) {
              tiles_[body.arguments[0]] = index;
              receive(std::span(body.arguments).subspan(1), all);
              Scope inner = scope;
              widen(out, body, inner);
              return carried(body.yields);
            }));
  }

  void widen(Builder& out, const Block& block, Scope& scope) {
    for (const Op& op : block.ops) {
      out.at(op.location);
      definitions_.add(op);
      if (op.code == Opcode::check) {
        check(out, op.operands[0], scope);
      } else if (op.code == Opcode::load) {
        const std::pair place(op.tensor, op.operands);
        if (!scope.loaded.contains(place)) scope.loaded.emplace(place, load(out, op, scope));
        tiles_[op.result()] = scope.loaded.at(place);
      } else if (op.code == Opcode::store) {
        scope.stores.push_back({&op, op.operands[0], scope.mask});
      } else if (is_control(op.code)) {
        op.code == Opcode::branch ? branch(out, op, scope) : loop(out, op, scope);
      } else {
        follow_ramp(out, op);
        tiles_[op.result()] = map(out, op, kernel_.type(op.result()).dtype);
      }
    }
  }

  Kernel& kernel_;
  const Op& loop_;
  const Block& body_;
  analysis::Range range_;
  int64_t step_ = 1, capacity_ = 1;
  bool writes_ = false;
  Value good_{};           // how many of the chunk's iterations have passed every check so far
  ValueMap<Value> tiles_;  // or new scalars, for what is the same in every lane
  ValueMap<Ramp> ramps_;
  Definitions definitions_;
};

}  // namespace

void vectorise_checks(Kernel& kernel) {
  rewrite(kernel, kernel.body, [&](const Op& op, Builder out) {
    if (op.code != Opcode::loop) return true;
    Vectoriser vectoriser(kernel, op);
    if (!vectoriser.only_checks_a_run()) return true;
    vectoriser.write(out);
    return false;
  });
}

void vectorise_loops(Kernel& kernel) {
  const ScalarFacts facts(kernel);
  bool changed = false;
  rewrite(kernel, kernel.body, [&](const Op& op, Builder out) {
    if (op.code != Opcode::loop && op.code != Opcode::parallel) return true;
    Vectoriser vectoriser(kernel, op);
    if (!vectoriser.has_work_for_vectors() || (op.code == Opcode::loop && find_dependence(kernel, facts, op)))
      return true;
    vectoriser.write(out);
    changed = true;
    return false;
  });
  if (changed) simplify(kernel);
}

}  // namespace kw::passes
