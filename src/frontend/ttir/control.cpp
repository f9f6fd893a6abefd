// Calls, branches and loops. Calls are inlined, and the jumps of early returns become nested branches:
//
//   cf.cond_br %c, ^a, ^b                    %next = if %c { a; yield 3 } else { b; yield select %d, 3, -1 }
//   ^a: ...; cf.br ^join               ->    if %next == 3 { join }
//   ^b: ...; return if not %d, or ^join
//
// Each block is written once, as soon as every jump to it has been seen.
#include <algorithm>

#include "frontend/ttir/importer.h"

namespace kw::ttir {
namespace {

/// How a datum crosses the edge of a loop or a branch: as one value, or as two if its tensor is chosen at run time.
struct Form {
  const Type* type;
  std::vector<int> tensors;
  bool chooses_by_lane = false;

  bool operator==(const Form&) const = default;

  /// Makes room for `datum` too.
  void widen(const Site& site, const Datum& datum) {
    if (*datum.type != *type) site.error("one value is both {} and {}", to_string(*type), to_string(*datum.type));
    tensors = union_of(tensors, datum.tensors);
    chooses_by_lane |= datum.is_pointer() && site.out.kernel().is_tile(datum.which);
  }

  void pack(Emitter& out, const Datum& datum, Values& values) const {
    values.push_back(out.expand(datum.value, type->shape));
    if (tensors.size() > 1) values.push_back(chooses_by_lane ? out.expand(datum.which, type->shape) : datum.which);
  }

  Datum unpack(Emitter& out, Values::const_iterator& next) const {
    Datum datum(*next++);
    datum.tensors = tensors;
    datum.type = type;
    if (datum.is_pointer()) datum.which = tensors.size() > 1 ? *next++ : out.number(i32, tensors[0]);
    return datum;
  }
};

Value condition_of(Site& site) {
  if (site.type(0) != Type{boolean}) site.error("the condition is {}, not i1", to_string(site.type(0)));
  return site.operand(0);
}

/// Where control has gone from the code written so far, to blocks that are not written yet.
struct Exits {
  struct Jumps {
    Data arguments;
    int count = 1;
  };
  std::map<int, Jumps> targets;
  Value next;  ///< Which of them, as an int32.
};
/// The target of a terminator that leaves the region.
constexpr int kOut = -1;

Exits jump(Emitter& out, int target, Data arguments) {
  return {{{target, {std::move(arguments)}}}, out.number(i32, target)};
}

/// Gives both arms the same targets. Nothing reads the arguments of one that is not taken, so any values will do.
void match_targets(const Site& site, Exits& own, const Exits& other) {
  for (const auto& [target, jumps] : other.targets) {
    const auto [entry, is_new] = own.targets.try_emplace(target, Exits::Jumps{jumps.arguments, 0});
    if (entry->second.arguments.size() != jumps.arguments.size())
      site.error("its arms give different numbers of values");
    if (!is_new) continue;
    for (Datum& unused : entry->second.arguments) {
      unused.value = site.out.number(unused.value, 0);
      if (unused.is_pointer()) unused.which = site.out.number(i32, unused.tensors[0]);
    }
  }
}

/// On lanes both arms run, and each lane selects its own results.
Exits branch(const Site& site, Value condition, const std::function<Exits()>& then,
             const std::function<Exits()>& otherwise) {
  Emitter& out = site.out;
  std::optional<Value>& lanes = site.importer.lanes;
  const std::optional<Value> outer_lanes = lanes;
  out.at(site.location);
  lanes ? void(lanes = out.apply(Opcode::bit_and, {*outer_lanes, condition}))
        : void(out.open({Opcode::branch, {condition}}));
  Exits a = then();
  lanes ? void(lanes = out.apply(Opcode::bit_and, {*outer_lanes, out.apply(Opcode::bit_not, {condition})}))
        : out.switch_arm();
  Exits b = otherwise();
  lanes = outer_lanes;
  out.at(site.location);
  match_targets(site, a, b);
  match_targets(site, b, a);

  std::vector<std::tuple<Form, Datum*, const Datum*>> merged;
  for (auto& [target, jumps] : a.targets) {
    jumps.count += b.targets[target].count;
    for (size_t i = 0; i < jumps.arguments.size(); ++i) {
      Datum& first = jumps.arguments[i];
      const Datum& second = b.targets[target].arguments[i];
      Form form{first.type, {}};
      form.widen(site, first);
      form.widen(site, second);
      merged.emplace_back(form, &first, &second);
    }
  }
  if (lanes) {
    for (const auto& [form, first, second] : merged) first->value = out.select(condition, first->value, second->value);
    a.next = out.select(condition, a.next, b.next);
    return a;
  }
  for (const bool is_first : {false, true}) {
    Values yields;
    for (const auto& [form, first, second] : merged) form.pack(out, is_first ? *first : *second, yields);
    if (a.targets.size() > 1) yields.push_back(is_first ? a.next : b.next);
    out.block().yields = yields;
    out.switch_arm();
  }
  const Values results = out.close();
  auto next = results.begin();
  for (const auto& [form, first, second] : merged) *first = form.unpack(out, next);
  if (a.targets.size() > 1) a.next = *next;
  return a;
}

/// The blocks of one region.
class Flow {
 public:
  Flow(const Site& owner, const Region& region) : owner_(owner), region_(region), jumps_to_(region.size()) {
    // Until a pass has run, there are blocks that nothing reaches. Their jumps must not be waited for.
    for (std::vector<int> unseen{0}; !unseen.empty();) {
      const std::vector<Operation>& operations = region[unseen.back()].operations;
      unseen.pop_back();
      if (operations.empty()) continue;
      for (const Successor& successor : operations.back().successors)
        if (++jumps_to_[successor.block] == 1 && successor.block != 0) unseen.push_back(successor.block);
    }
  }

  Data run(const Data& arguments) {
    Exits exits = follow(owner_, write(owner_, 0, arguments));
    if (exits.targets.size() != 1 || !exits.targets.contains(kOut)) refuse_cycle();
    owner_.out.at(owner_.location);
    return std::move(exits.targets[kOut].arguments);
  }

 private:
  [[noreturn]] void refuse_cycle() const {
    owner_.error("its jumps make a cycle; only scf.for and scf.while may loop");
  }

  /// Writes every block that only these exits lead to.
  Exits follow(const Site& outer, Exits exits) {
    while (true) {
      const auto ready = std::ranges::find_if(exits.targets, [&](const auto& entry) {
        return entry.first > 0 && entry.second.count == jumps_to_[entry.first];
      });
      if (ready == exits.targets.end()) return exits;
      const int block = ready->first;
      const Data arguments = std::move(ready->second.arguments);
      exits.targets.erase(ready);
      if (exits.targets.empty()) {
        exits = write(outer, block, arguments);
        continue;
      }
      const Site site(owner_.importer, owner_.op, &outer);
      const Value is_next = site.out.apply(Opcode::eq, {exits.next, site.out.number(i32, block)});
      if (exits.targets.size() == 1) exits.next = site.out.number(i32, exits.targets.begin()->first);
      exits = branch(site, is_next, [&] { return follow(site, write(site, block, arguments)); }, [&] { return exits; });
    }
  }

  Exits write(const Site& outer, int block, const Data& arguments) {
    owner_.importer.run_until_terminator(outer, region_[block], arguments);
    Site site(owner_.importer, region_[block].operations.back(), &outer);
    Exits exits = terminate(site);
    site.check_all_read();
    return exits;
  }

  Exits terminate(Site& site) {
    const std::string& name = site.op.name;
    const std::vector<Successor>& successors = site.op.successors;
    const auto jump_to = [&](const Successor& successor) {
      const Operation passed{
          .name = name, .line = site.op.line, .origin = site.op.origin, .operands = successor.operands};
      return jump(site.out, successor.block, Site(site.importer, passed, &site).data());
    };
    if (name == "cf.br" && successors.size() == 1) return jump_to(successors[0]);
    if (name == "cf.cond_br" && successors.size() == 2)
      return branch(
          site, condition_of(site), [&] { return follow(site, jump_to(successors[0])); },
          [&] { return follow(site, jump_to(successors[1])); });
    if (!successors.empty() || name != terminator()) site.error("expected {} at the end of the block", terminator());
    return jump(site.out, kOut, site.data());
  }

  std::string terminator() const {
    const std::string& owner = owner_.op.name;
    if (owner == "scf.while" && &region_ == owner_.op.regions.data()) return "scf.condition";
    if (owner == "tt.func" || owner == "tt.call") return "tt.return";
    return owner.starts_with("scf.") ? "scf.yield" : owner + ".return";
  }

  const Site& owner_;
  const Region& region_;
  std::vector<int> jumps_to_;
};

Data call(Site& site) {
  const std::string& name = site.attribute("callee").text;
  const Operation* callee = site.importer.function(name);
  if (callee == nullptr) site.error("there is no function @{}", name);
  const Data arguments = site.data();
  Data results = site.importer.run(site, callee->regions[0], arguments);
  for (const auto& [function, kind] : {std::pair("sort__", Construct::Kind::sort),
                                       {"topk__", Construct::Kind::sort},
                                       {"flip__", Construct::Kind::flip}})
    if (name.starts_with(fmt::format("triton.language.standard.{}", function)) && !arguments.empty() &&
        results.size() == 1)
      site.importer.note({kind, {arguments[0].value}, {results[0].value}});
  return results;
}

Data scf_if(Site& site) {
  const auto arm = [&](size_t i) { return jump(site.out, kOut, site.importer.run(site, site.region(i), {})); };
  return branch(site, condition_of(site), [&] { return arm(0); }, [&] { return arm(1); }).targets[kOut].arguments;
}

Data assertion(Site& site) {
  Emitter& out = site.out;
  Value holds = site.operand(0);
  if (site.importer.lanes)
    holds = out.apply(Opcode::bit_or, {holds, out.apply(Opcode::bit_not, {*site.importer.lanes})});
  holds = out.all(holds);
  site.importer.constructs.emplace(holds, Construct{Construct::Kind::assertion});
  out.check(holds, "assertion failed: " + site.attribute("message").text, {});
  return {};
}

/// `op` has its range. Only the body shows which tensors a carried pointer can reach, so if those are more than it
/// started with, the loop is written again.
Data loop(const Site& site, const ir::Op& op, const Data& initial,
          const std::function<Data(Value, const Data&)>& body) {
  Emitter& out = site.out;
  std::vector<Form> forms;
  for (const Datum& datum : initial) forms.emplace_back(Form{datum.type, {}}).widen(site, datum);
  const auto packed = [&](const Data& data, Values values) {
    for (size_t i = 0; i < data.size(); ++i) forms[i].pack(out, data[i], values);
    return values;
  };
  const auto unpacked = [&](Values::const_iterator next) {
    Data data;
    for (const Form& form : forms) data.push_back(form.unpack(out, next));
    return data;
  };
  while (true) {
    ir::Op attempt = op;
    attempt.operands = packed(initial, op.operands);
    const Values arguments = out.open(std::move(attempt));
    const Data next = body(arguments[0], unpacked(arguments.begin() + 1));
    if (next.size() != initial.size()) site.error("it carries {} values, but yields {}", initial.size(), next.size());
    const std::vector<Form> before = forms;
    for (size_t i = 0; i < next.size(); ++i) forms[i].widen(site, next[i]);
    if (forms == before) {
      out.block().yields = packed(next, {});
      const Values results = out.close();
      return unpacked(results.begin());
    }
    out.take();
  }
}

Data scf_for(Site& site) {
  Emitter& out = site.out;
  const DType dtype = site.type(0).dtype;
  ir::Op op{Opcode::loop};
  for (size_t i = 0; i < ir::kRangeOperands; ++i)
    op.operands.push_back(out.convert(site.operand(i, Reading::with_sign), i64));
  // Triton turns a constant negative step into a positive one. Any other runs no iteration, or else never ends.
  if (Value& step = op.operands[2]; out.kernel().known(step).value_or(0) < 1) {
    const Value is_empty = out.apply(Opcode::le, {op.operands[1], op.operands[0]});
    out.check(out.apply(Opcode::bit_or, {is_empty, out.apply(Opcode::lt, {out.number(i64, 0), step})}),
              "the step is {}, but one that is not a constant must be positive", {step});
    step = out.apply(Opcode::max, {step, out.number(i64, 1)});
  }
  return loop(site, op, site.data(ir::kRangeOperands), [&](Value index, Data arguments) {
    arguments.insert(arguments.begin(), out.wrap(index, dtype));
    return site.importer.run(site, site.region(0), arguments);
  });
}

/// Our loop tests a flag that it carries, so the condition is written twice: before the loop, and after its body.
Data scf_while(Site& site) {
  Importer& importer = site.importer;
  const auto test = [&](const Data& arguments) {
    Data data = importer.run(site, site.region(0), arguments);
    if (data.empty() || *data[0].type != Type{boolean}) site.error("its condition must be an i1");
    return data;
  };
  ++importer.open_while_loops;
  const ir::Op op{.code = Opcode::loop, .operands = site.out.constants({0, INT64_MAX, 1}), .is_while = true};
  Data results = loop(site, op, test(site.data()), [&](Value, const Data& carried) {
    return test(importer.run(site, site.region(1), {carried.begin() + 1, carried.end()}));
  });
  --importer.open_while_loops;
  results.erase(results.begin());
  return results;
}

}  // namespace

Data Importer::run(const Site& site, const Region& region, const Data& arguments) {
  return Flow(site, region).run(arguments);
}

Values run_on_lanes(Site& site, const Values& arguments, const Shape& shape) {
  site.importer.lanes = site.out.number(boolean, 1);
  const Data results = site.importer.run(site, site.region(0), {arguments.begin(), arguments.end()});
  site.importer.lanes.reset();
  Values values;
  for (const Datum& result : results) {
    if (result.is_pointer() || !result.type->shape.empty()) site.error("its region gives {}", to_string(*result.type));
    values.push_back(site.out.expand(result.value, shape));
  }
  return values;
}

void add_branches(Rules& rules) { rules.insert({{"tt.call", call}, {"scf.if", scf_if}, {"tt.assert", assertion}}); }

void add_loops(Rules& rules) {
  rules.insert({{"scf.for", scf_for}, {"scf.while", scf_while}});
  for (const auto& [name, values] :
       {std::pair("tt.get_program_id", &Importer::program_ids), {"tt.get_num_programs", &Importer::grid}})
    rules[name] = [member = values](Site& site) -> Data {
      return {site.out.convert((site.importer.*member)[site.choice("axis", {"x", "y", "z"})], i32)};
    };
}

}  // namespace kw::ttir
