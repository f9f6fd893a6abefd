// LOOP, IF and UNROLL.
#include <utility>

#include "emitter.h"
#include "variables.h"

namespace npu::tile_fwk {

using namespace detail;

SymbolicScalar IsLoopEnd(const SymbolicScalar& index, const SymbolicScalar& end, Place place) {
  const std::vector<OpenLoop>& loops = recording(place).loops;
  if (loops.empty()) fail_at(place, "IsLoopEnd must stand inside a LOOP");
  const auto own = std::ranges::find(loops, usable(index, place), &OpenLoop::index);
  return index + Access::scalar((own != loops.end() ? *own : loops.back()).step) >= end;
}

namespace detail {
namespace {

/// A scalar that has no value as its arm ends is unassigned on that path.
void drop_if_ended(NodePtr& node) {
  if (!has_value(node)) node = nullptr;
}

void end_first_arm(OpenScope& branch) {
  for (const auto& entry : branch.scalars.entries) drop_if_ended(*entry.variable);
  branch.scalars.switch_arm();
  branch.tensors.switch_arm();
  branch.first_arm = std::exchange(branch.steps, {});
  const ScopePtr first = std::exchange(branch.scope, std::make_shared<Scope>(*branch.scope));
  first->open = false;
}

void end_second_arm(Recording& trace, Place place) {
  for (auto& [scalar, before, after_first_arm] : trace.scopes.back().scalars.entries) {
    drop_if_ended(*scalar);
    if (after_first_arm == before) drop_if_ended(after_first_arm);
  }
  OpenScope branch = trace.close();
  merge_arms(branch);
  for (const auto& entry : branch.scalars.entries) {
    const NodePtr first = entry.other, second = *entry.variable;
    if (first == second) continue;
    const NodePtr merged = *entry.variable = new_leaf(place);
    trace.record(place, [merged](Emitter& e) { e.declare_merged(merged); });
    branch.first_arm.push_back({place, [merged, first](Emitter& e) { e.set_merged(merged, first); }});
    branch.steps.push_back({place, [merged, second](Emitter& e) { e.set_merged(merged, second); }});
  }
  trace.record(place,
               [condition = branch.condition, first = std::move(branch.first_arm), second = std::move(branch.steps)](
                   Emitter& e) { e.k.when(e.scalar(condition) != 0, [&] { e.run(first); }, [&] { e.run(second); }); });
}

}  // namespace

Statement::~Statement() {
  Recording* trace = current_recording();
  if (open_ && trace != nullptr && !trace->abandoned) trace->abandoned = place_;
}

LoopStatement::LoopStatement(Place place, const std::string& /*name*/, FunctionType /*type*/, const LoopRange& range,
                             const std::set<int>& /*unroll_list*/, bool /*submit_before_loop*/, bool /*parallel*/)
    : Statement(place) {
  Recording& trace = recording(place);
  OpenLoop loop{nullptr, usable(range.Begin(), place), usable(range.End(), place), usable(range.Step(), place), false};
  if (loop.step->constant.value_or(1) < 1)
    fail_at(place, "the step of a LOOP must be positive, not {}", loop.step->constant.value_or(1));
  const SymbolicScalar runs_once = range.Begin() < range.End() && range.End() - range.Begin() <= range.Step();
  loop.is_inlined = runs_once.ConcreteValid() && runs_once.Concrete() != 0;
  if (!loop.is_inlined) trace.open(Scope::Kind::loop, place);
  loop.index = Access::raw_node(index_) = new_leaf(place);
  if (loop.is_inlined) trace.record(place, [loop](Emitter& e) { e.bind(loop.index, e.scalar(loop.begin)); });
  trace.loops.push_back(std::move(loop));
}

void LoopStatement::advance() {
  Recording& trace = recording(place_);
  const OpenLoop loop = trace.loops.back();
  trace.loops.pop_back();
  trace.continued = {};  // it belonged to this LOOP
  if (loop.has_unrolled_body && !loop.has_body_for_one)
    fail_at(place_, "this LOOP has UNROLL blocks, so it needs one for 1");
  if (!loop.is_inlined) {
    OpenScope body = trace.close();
    check_carried_types(body);
    trace.record(place_, [loop, steps = std::move(body.steps)](Emitter& e) {
      const kw::Indices range = e.scalars({loop.begin, loop.end, loop.step});
      for (const kw::Value index : e.k.range(range[0], range[1], range[2])) {
        e.bind(loop.index, index);
        e.run(steps);
      }
    });
  }
  open_ = false;
}

IfStatement::IfStatement(Place place, const SymbolicScalar& condition)
    : Statement(place),
      is_constant_(condition.ConcreteValid()),
      in_first_arm_(!is_constant_ || condition.Concrete() != 0) {
  if (is_constant_) return;
  Recording& trace = recording(place);
  const NodePtr node = usable(condition, place);
  trace.open(Scope::Kind::arm, place);
  trace.scopes.back().condition = node;
}

void IfStatement::advance() {
  if (Recording* trace = current_recording(); trace != nullptr && trace->continued.second == trace->clock)
    fail_at(Place({}, place_.file, trace->continued.first),
            "`continue` cannot leave an IF, nor be the last thing that it does; put the rest of the body under ELSE, "
            "or under a plain `if`");
  if (!is_constant_ && std::exchange(in_first_arm_, false)) return end_first_arm(recording(place_).scopes.back());
  if (!is_constant_) end_second_arm(recording(place_), place_);
  open_ = false;
}

void note_continue(int line) {
  if (Recording* trace = current_recording()) trace->continued = {line, trace->clock};
}

bool is_recorded_unroll(int factor, Place place) {
  std::vector<OpenLoop>& loops = recording(place).loops;
  if (loops.empty()) fail_at(place, "UNROLL must stand inside a LOOP");
  loops.back().has_unrolled_body = true;
  return factor == 1 && !std::exchange(loops.back().has_body_for_one, true);
}

}  // namespace detail
}  // namespace npu::tile_fwk
