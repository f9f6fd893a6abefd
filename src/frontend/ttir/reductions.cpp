// The operations whose region is a function of scalars. Triton's own sums, extremes and argmax are recognised by what
// their regions compute, and become reductions of ours. Any other region is run on whole tiles.
#include "frontend/combiners.h"
#include "frontend/ttir/importer.h"
#include "ir/typing.h"

namespace kw::ttir {
namespace {

using Formulas = std::vector<std::string>;

/// Writes out what a short region without branches computes, such as "arith.addf(a0 b0)".
class Describer {
 public:
  explicit Describer(const Importer& importer) : importer_(importer) {}

  /// Gives nothing for any other region.
  Formulas describe(const Block& block, const Formulas& arguments) {
    if (block.operations.empty() || !name(block.arguments, arguments)) return {};
    for (const Operation& op : block.operations) {
      if (--budget_ < 0 || !is_plain(op)) return {};
      Formulas operands;
      for (const int id : op.operands) operands.push_back(known_.contains(id) ? known_[id] : "?");
      if (&op == &block.operations.back()) return operands;
      if (op.results.empty() || !name(op.results, results(op, std::move(operands)))) return {};
    }
    return {};
  }

 private:
  static bool is_plain(const Operation& op) {
    return (op.name.starts_with("arith.") || op.name == "tt.call" || op.name.ends_with(".return")) &&
           std::ranges::all_of(op.attributes, [](const Attribute& it) {
             return is_hint(it.name) || it.name == "predicate" || it.name == "callee" || it.name == "value";
           });
  }

  bool name(const Ids& ids, const Formulas& formulas) {
    for (size_t i = 0; i < std::min(ids.size(), formulas.size()); ++i) known_[ids[i]] = formulas[i].substr(0, kLongest);
    return ids.size() == formulas.size();
  }

  Formulas results(const Operation& op, Formulas operands) {
    if (const Attribute* callee = op.find("callee")) {
      const Operation* function = importer_.function(callee->text);
      return function == nullptr ? Formulas() : describe(function->regions[0][0], operands);
    }
    if (op.name == "arith.constant")
      return {op.find("value") != nullptr && op.find("value")->text == "false" ? "false" : "?"};
    if (op.name == "arith.ori" && operands.size() == 2 && operands[1] == "false") return {operands[0]};
    const Arithmetic* row = find_arithmetic(op.name);
    if (row != nullptr && info_of(row->code).commutative) std::ranges::sort(operands);
    const std::string_view what = op.find("predicate") == nullptr ? op.name : predicate_of(op);
    return {fmt::format("{}({})", what, fmt::join(operands, " "))};
  }

  static constexpr size_t kLongest = 200;

  const Importer& importer_;
  std::unordered_map<int, std::string> known_;
  int budget_ = 64;
};

/// The operands, as tiles with all their elements, and the axis of those to work along.
struct Tiles {
  Values values;
  Shape shape;
  int axis;
};

Tiles tiles_of(Site& site) {
  const Shape& shape = site.type(0).shape;
  const int axis = site.axis(shape.size());
  Tiles tiles = shape.size() > kMaxRank ? Tiles{{}, around_axis(shape, axis), 1} : Tiles{{}, shape, axis};
  for (size_t i = 0; i < site.op.operands.size(); ++i) {
    if (site.type(i).shape != shape) site.error("its operands must have one shape");
    tiles.values.push_back(site.out.expand(site.out.reshape(site.operand(i), shape, tiles.shape), tiles.shape));
  }
  return tiles;
}

Formulas formulas_of(Site& site) {
  Formulas arguments;
  for (const char side : {'a', 'b'})
    for (size_t i = 0; i < site.op.operands.size(); ++i) arguments.push_back(fmt::format("{}{}", side, i));
  return Describer(site.importer).describe(site.region(0)[0], arguments);
}

/// `op` on each operand, if the region combines each by itself with one of our own combiners.
Values by_our_own(Site& site, ir::Op op, const Tiles& tiles, const Formulas& formulas) {
  Emitter& out = site.out;
  if (formulas.size() != tiles.values.size()) return {};
  std::vector<Arithmetic> rows;
  for (size_t i = 0; i < formulas.size(); ++i) {
    const Arithmetic* found = find_arithmetic(formulas[i].substr(0, formulas[i].find('(')));
    if (found == nullptr || formulas[i] != fmt::format("{0}(a{1} b{1})", found->name, i)) return {};
    if (std::ranges::count(ir::kAxisCombiners, rows.emplace_back(*found).code) == 0) return {};
  }
  Values results;
  for (size_t i = 0; i < rows.size(); ++i) {
    Value tile = out.read(tiles.values[i], rows[i].reading);
    if (rows[i].code == Opcode::add) tile = out.convert(tile, ir::accumulator_type(out.dtype(tile)));
    op.operands = {tile};
    op.combiner = rows[i].code;
    results.push_back(out.wrap(out.value(op), out.dtype(tiles.values[i])));
  }
  return results;
}

/// If the region is that of argmax or argmin: the best value, and the least index that has it.
Values by_best(Site& site, const Tiles& tiles, const Formulas& formulas) {
  struct Order {
    std::string_view better, equal;
    Opcode best;
    Reading reading;
  };
  constexpr auto kOrders = std::to_array<Order>({{"ogt", "oeq", Opcode::fmax, Reading::floats},
                                                 {"olt", "oeq", Opcode::fmin, Reading::floats},
                                                 {"sgt", "eq", Opcode::max, Reading::with_sign},
                                                 {"slt", "eq", Opcode::min, Reading::with_sign},
                                                 {"ugt", "eq", Opcode::max, Reading::without_sign},
                                                 {"ult", "eq", Opcode::min, Reading::without_sign}});
  Emitter& out = site.out;
  for (const auto& [better, equal, best, reading] : kOrders) {
    const std::string wins = fmt::format("{}(a0 b0)", better);
    const auto keeps = [&](const std::string& condition) {
      return formulas == Formulas{fmt::format("arith.select({} a0 b0)", condition),
                                  fmt::format("arith.select({} a1 b1)", condition)};
    };
    if (!keeps(wins) && !keeps(fmt::format("arith.ori(arith.andi({}(a0 b0) slt(a1 b1)) {})", equal, wins))) continue;
    const Value values = out.read(tiles.values[0], reading), indices = tiles.values[1];
    if (!is_integer(out.dtype(indices))) return {};
    const Value found = out.reduce(best, values, tiles.axis);
    const Value last = out.kernel().constant(out.dtype(indices), greatest_number(out.dtype(indices)));
    Value index =
        out.reduce(Opcode::min, out.select(out.apply(Opcode::eq, {values, found}), indices, last), tiles.axis);
    if (reading == Reading::floats)  // where all are NaN, none is equal
      index = out.select(out.apply(Opcode::ne, {found, found}), out.window(indices, tiles.axis, out.number(i64, 0), 1),
                         index);
    return {out.wrap(found, out.dtype(tiles.values[0])), index};
  }
  return {};
}

ir::Combiner combiner_of(Site& site) {
  return [&site](const Values& a, const Values& b) {
    Values both = a;
    both.insert(both.end(), b.begin(), b.end());
    Values results = run_on_lanes(site, both, site.out.shape(a[0]));
    const auto dtype = [&](Value value) { return site.out.dtype(value); };
    if (!std::ranges::equal(results, a, {}, dtype, dtype)) site.error("its region must give the types of its operands");
    return results;
  };
}

Data reshaped_results(Site& site, const Values& results, const Shape& shape) {
  if (site.result().shape != shape)
    site.error("it gives the shape {}, not {}", kw::to_string(shape), to_string(site.result()));
  Data data;
  for (const Value tile : results) data.emplace_back(site.out.reshape(tile, site.out.shape(tile), shape));
  return data;
}

Data reduce(Site& site) {
  const Tiles tiles = tiles_of(site);
  const Formulas formulas = formulas_of(site);
  Values results = by_our_own(site, {.code = Opcode::reduce, .axis = tiles.axis}, tiles, formulas);
  const auto noted = [&](Construct::Kind kind, Values expanded) {
    return site.importer.note({kind, tiles.values, std::move(expanded), tiles.axis});
  };
  if (results.empty()) results = noted(Construct::Kind::arg_reduce, by_best(site, tiles, formulas));
  const bool multiplies = formulas == Formulas{"arith.mulf(a0 b0)"} || formulas == Formulas{"arith.muli(a0 b0)"};
  if (results.empty())
    results = noted(multiplies ? Construct::Kind::product : Construct::Kind::custom_reduce,
                    ir::reduce_with(site.out, tiles.values, tiles.axis, combiner_of(site)));
  Shape shape = site.type(0).shape;
  shape.erase(shape.begin() + site.axis(shape.size()));
  return reshaped_results(site, results, shape);
}

Data scan(Site& site) {
  const Tiles tiles = tiles_of(site);
  const bool reverse = site.flag("reverse");
  Values results =
      by_our_own(site, {.code = Opcode::scan, .axis = tiles.axis, .reverse = reverse}, tiles, formulas_of(site));
  if (results.empty()) {
    results = ir::scan_with(site.out, tiles.values, tiles.axis, combiner_of(site), reverse);
    site.importer.note({Construct::Kind::custom_scan, tiles.values, results, tiles.axis});
  }
  return reshaped_results(site, results, site.type(0).shape);
}

Data map_elementwise(Site& site) {
  site.require_one_shape();
  if (site.integer("pack") != 1) site.error("it cannot be imported with a `pack` other than 1");
  const Values results = run_on_lanes(site, site.operands(), site.type(0).shape);
  return {results.begin(), results.end()};
}

}  // namespace

void add_reductions(Rules& rules) {
  rules.insert({{"tt.reduce", reduce}, {"tt.scan", scan}, {"tt.map_elementwise", map_elementwise}});
}

}  // namespace kw::ttir
