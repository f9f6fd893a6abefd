// Constants, and the operations that work on each element by itself.
#include <charconv>
#include <utility>

#include "frontend/ttir/importer.h"

namespace kw::ttir {
namespace {

constexpr auto kArithmetic = [] {
  using enum Opcode;
  using enum Reading;
  return std::to_array<Arithmetic>({
      {"arith.addf", add, floats},         {"arith.addi", add, with_sign},      {"arith.subf", sub, floats},
      {"arith.subi", sub, with_sign},      {"arith.mulf", mul, floats},         {"arith.muli", mul, with_sign},
      {"arith.divf", div, floats},         {"tt.precise_divf", div, floats},    {"arith.divsi", quot, with_sign},
      {"arith.divui", quot, without_sign}, {"arith.remsi", rem, with_sign},     {"arith.remui", rem, without_sign},
      {"arith.remf", rem, floats},         {"tt.mulhiui", mulhi, without_sign}, {"arith.minsi", min, with_sign},
      {"arith.maxsi", max, with_sign},     {"arith.minui", min, without_sign},  {"arith.maxui", max, without_sign},
      {"arith.minimumf", min, floats},     {"arith.maximumf", max, floats},     {"arith.minnumf", fmin, floats},
      {"arith.maxnumf", fmax, floats},     {"arith.andi", bit_and, bits},       {"arith.ori", bit_or, bits},
      {"arith.xori", bit_xor, bits},       {"arith.shli", shl, with_sign},      {"arith.shrsi", shr, with_sign},
      {"arith.shrui", shr, without_sign},  {"arith.negf", neg, floats},         {"math.fma", fma, floats},
      {"math.absf", abs, floats},          {"math.absi", abs, with_sign},       {"math.floor", floor, floats},
      {"math.ceil", ceil, floats},         {"math.sqrt", sqrt, floats},         {"tt.precise_sqrt", sqrt, floats},
      {"math.exp", exp, floats},           {"math.exp2", exp2, floats},         {"math.log", log, floats},
      {"math.log2", log2, floats},         {"math.sin", sin, floats},           {"math.cos", cos, floats},
      {"math.erf", erf, floats},           {"math.tanh", tanh, floats},
  });
}();

// In the order of their numbers.
const std::vector<std::string_view>& predicates(bool of_floats) {
  static const std::vector<std::string_view> kOfIntegers{"eq",  "ne",  "slt", "sle", "sgt",
                                                         "sge", "ult", "ule", "ugt", "uge"};
  static const std::vector<std::string_view> kOfFloats{"false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord",
                                                       "ueq",   "ugt", "uge", "ult", "ule", "une", "uno", "true"};
  return of_floats ? kOfFloats : kOfIntegers;
}

/// `sum + dot(a, b)` as one matmul, where nothing else needs the product. The first matmul is then dead.
std::optional<Value> accumulated(Site& site) {
  for (const size_t i : {0, 1}) {
    const auto found = site.importer.bare_products.find(site.operand(i));
    if (found == site.importer.bare_products.end() || site.importer.module.values[site.op.operands[i]].uses > 1)
      continue;
    if (const auto [a, b, depth] = found->second;
        depth == site.out.depth() && site.out.shape(found->first) == site.result().shape)
      return site.out.value({Opcode::matmul, {a, b, site.full(1 - i)}});
  }
  return std::nullopt;
}

Data arithmetic(Site& site, const Arithmetic& row) {
  Values operands;
  while (std::ssize(operands) < info_of(row.code).arity) operands.push_back(site.operand(operands.size(), row.reading));
  if (const std::optional<Value> sum =
          row.code == Opcode::add && !site.importer.lanes ? accumulated(site) : std::nullopt)
    return {*sum};
  return {site.out.wrap(site.out.apply(row.code, operands), site.type(0).dtype)};
}

Data constant(Site& site) {
  const DType dtype = site.result().dtype;
  if (dtype == boolean) return {site.out.number(boolean, site.flag("value") ? 1 : 0)};
  const std::string_view text = site.attribute("value").text;
  const auto require = [&](std::from_chars_result parsed) {
    if (parsed.ec != std::errc() || parsed.ptr != text.end())
      site.error("expected one {} for all elements, but found `{}`", name_of(dtype), text);
  };
  Number number;
  if (uint64_t bits = 0; text.starts_with("0x")) {
    require(std::from_chars(text.begin() + 2, text.end(), bits, 16));
    if (std::cmp_greater(std::bit_width(bits), bits_of(dtype)))
      site.error("{} does not fit in {}", text, name_of(dtype));
    number = from_bits(bits, dtype);
  } else if (double real = 0; is_float(dtype)) {
    require(std::from_chars(text.begin(), text.end(), real));
    number = number_from_real(real, dtype);
  } else {
    const int64_t integer = site.integer("value");
    if (!holds_integer(dtype, integer) &&
        !holds_integer(integer_type(bits_of(dtype), TypeKind::unsigned_integer), integer))
      site.error("{} does not fit in {}", text, name_of(dtype));
    number = number_from_integer(integer, dtype);
  }
  return {site.out.kernel().constant(dtype, number)};
}

/// A value that nothing depends on.
Data poison(Site& site) {
  if (site.has("value")) site.attribute("value");
  return {site.out.number(site.result().dtype, 0)};
}

Data compare_integers(Site& site) {
  const size_t predicate = site.choice("predicate", predicates(false));
  const Reading reading = predicate < 2 ? Reading::bits : predicate < 6 ? Reading::with_sign : Reading::without_sign;
  Values operands{site.operand(0, reading), site.operand(1, reading)};
  if (predicate < 2) return {site.out.apply(predicate == 0 ? Opcode::eq : Opcode::ne, operands)};
  const bool is_mirrored = predicate % 4 < 2;
  if (is_mirrored) std::swap(operands[0], operands[1]);
  const Value result = site.out.apply(predicate % 2 == 0 ? Opcode::lt : Opcode::le, operands);
  site.importer.note({is_mirrored ? Construct::Kind::mirrored : Construct::Kind::unmirrored, operands, {result}});
  return {result};
}

Data compare_floats(Site& site) {
  enum Predicate : uint8_t { never, oeq, ogt, oge, olt, ole, one, ord, ueq, ugt, uge, ult, ule, une, uno, always };
  Emitter& out = site.out;
  const Value a = site.operand(0, Reading::floats), b = site.operand(1, Reading::floats);
  const auto ordered = [&](size_t predicate) {
    switch (predicate) {
      case oeq: return out.apply(Opcode::eq, {a, b});
      case ogt: return out.apply(Opcode::lt, {b, a});
      case oge: return out.apply(Opcode::le, {b, a});
      case olt: return out.apply(Opcode::lt, {a, b});
      case ole: return out.apply(Opcode::le, {a, b});
      case one: return out.apply(Opcode::bit_or, {out.apply(Opcode::lt, {a, b}), out.apply(Opcode::lt, {b, a})});
      case ord: return out.apply(Opcode::bit_and, {out.apply(Opcode::eq, {a, a}), out.apply(Opcode::eq, {b, b})});
      default: return out.number(boolean, 0);
    }
  };
  const size_t predicate = site.choice("predicate", predicates(true));
  if (predicate <= ord) return {ordered(predicate)};
  if (predicate == une) return {out.apply(Opcode::ne, {a, b})};
  // Each one that holds for a NaN is the opposite of one that does not.
  constexpr std::array kOpposites{one, ole, olt, oge, ogt, oeq, ord, never};
  return {out.apply(Opcode::bit_not, {ordered(kOpposites[predicate - ueq])})};
}

Data choose(Site& site) {
  site.require_one_shape(site.type(0).shape.empty() ? 1 : 0);
  if (site.type(0).dtype != boolean || site.type(1) != site.type(2) || site.type(1) != site.result())
    site.error("it takes an i1, and two values of its result's type");
  const Datum &a = site.datum(1), &b = site.datum(2);
  Datum chosen(site.out.select(site.operand(0), a.value, b.value));
  chosen.tensors = union_of(a.tensors, b.tensors);
  if (chosen.is_pointer()) chosen.which = site.out.select(site.operand(0), a.which, b.which);
  return {chosen};
}

Data clamp(Site& site) {
  const bool keeps_nan = site.has("propagateNan") && (site.attribute("propagateNan").text == "65535" ||
                                                      site.choice("propagateNan", {"none", "all"}) == 1);
  const Value raised =
      site.out.apply(keeps_nan ? Opcode::max : Opcode::fmax, {site.operand(0, Reading::floats), site.operand(1)});
  return {site.out.apply(keeps_nan ? Opcode::min : Opcode::fmin, {raised, site.operand(2)})};
}

Data convert_float(Site& site) {
  Emitter& out = site.out;
  Value source = site.operand(0, Reading::floats);
  const DType from = out.dtype(source), to = site.result().dtype;
  const bool toward_zero = site.has("rounding") && site.choice("rounding", {"rtz", "rtne"}) == 0;
  if (!is_float(to)) site.error("it gives floats, not {}", to_string(site.result()));
  if (casts_exactly(from, to)) return {out.convert(source, to)};
  if (is_float8(to)) {
    // A GPU saturates and keeps NaN, where a saturating cast of ours would give 0.
    const double largest = cast(Number::of_real(1e30), f64, to, {Round::rint, true}).real();
    source = out.convert(source, compute_type(from));
    source = out.apply(Opcode::min,
                       {out.apply(Opcode::max, {source, out.number(source, -largest)}), out.number(source, largest)});
  }
  return {toward_zero ? out.convert(source, to, Round::trunc) : out.convert(source, to)};
}

/// A conversion from or to integers. `as` is the meaning of the result's bits.
Rule conversion(Reading from, Reading as) {
  return [=](Site& site) -> Data {
    const DType to = site.result().dtype;
    if (is_float(to) != (as == Reading::floats)) site.error("it cannot give {}", to_string(site.result()));
    const Value source = site.operand(0, from);
    if (from != Reading::floats) return {site.out.wrap(source, to)};
    const TypeKind kind = as == Reading::with_sign ? TypeKind::signed_integer : TypeKind::unsigned_integer;
    return {site.out.wrap(site.out.convert(source, integer_type(bits_of(to), kind)), to)};
  };
}

Data bitcast(Site& site) {
  Emitter& out = site.out;
  if (!site.result().is_pointer) return {out.bitcast(site.operand(0), site.result().dtype)};
  Datum pointer = site.pointer(0);
  const int64_t from = size_of(pointer.type->dtype), to = size_of(site.result().dtype);
  if (from < to) {
    const Value ratio = out.kernel().constant(to / from), zero = out.kernel().constant(0);
    const Value is_aligned = out.all(out.apply(Opcode::eq, {out.apply(Opcode::mod, {pointer.value, ratio}), zero}));
    site.importer.constructs.emplace(is_aligned, Construct{Construct::Kind::assertion});
    out.check(is_aligned,
              fmt::format("a pointer is cast to {}, but is not aligned to {} bytes", name_of(site.result().dtype), to),
              {});
    pointer.value = out.apply(Opcode::div, {pointer.value, ratio});
  } else {
    pointer.value = out.apply(Opcode::mul, {pointer.value, out.kernel().constant(from / to)});
  }
  pointer.type = nullptr;
  return {pointer};
}

Data reciprocal_root(Site& site) {
  const Value x = site.operand(0, Reading::floats);
  return {site.out.apply(Opcode::div, {site.out.number(x, 1), site.out.apply(Opcode::sqrt, {x})})};
}

/// A promise to the compiler, or a barrier among a program's threads, of which there is one here.
Data ignore(Site& site) {
  site.data();
  for (const Attribute& attribute : site.op.attributes) site.attribute(attribute.name);
  return {};
}

}  // namespace

const Arithmetic* find_arithmetic(std::string_view name) {
  const auto* const found = std::ranges::find(kArithmetic, name, &Arithmetic::name);
  return found == kArithmetic.end() ? nullptr : found;
}

std::string_view predicate_of(const Operation& comparison) {
  const std::vector<std::string_view>& names = predicates(comparison.name == "arith.cmpf");
  const std::string& text = comparison.find("predicate")->text;
  for (size_t number = 0; number < names.size(); ++number)
    if (text == std::to_string(number)) return names[number];
  return text;
}

void add_arithmetic(Rules& rules) {
  using enum Reading;
  Rules same_shape{{"arith.cmpi", compare_integers},
                   {"arith.cmpf", compare_floats},
                   {"tt.clampf", clamp},
                   {"math.rsqrt", reciprocal_root},
                   {"arith.extf", convert_float},
                   {"arith.truncf", convert_float},
                   {"tt.fp_to_fp", convert_float},
                   {"arith.extsi", conversion(with_sign, bits)},
                   {"arith.extui", conversion(without_sign, bits)},
                   {"arith.trunci", conversion(bits, bits)},
                   {"arith.sitofp", conversion(with_sign, floats)},
                   {"arith.uitofp", conversion(without_sign, floats)},
                   {"arith.fptosi", conversion(floats, with_sign)},
                   {"arith.fptoui", conversion(floats, without_sign)},
                   {"arith.bitcast", bitcast},
                   {"tt.bitcast", bitcast}};
  for (const Arithmetic& row : kArithmetic) same_shape[row.name] = [&row](Site& site) { return arithmetic(site, row); };
  for (const auto& [name, rule] : same_shape)
    rules[name] = [checked = rule](Site& site) {
      site.require_one_shape();
      return checked(site);
    };
  rules.insert({{"arith.constant", constant},
                {"ub.poison", poison},
                {"arith.select", choose},
                {"llvm.intr.assume", ignore},
                {"gpu.barrier", ignore},
                {"ttg.barrier", ignore},
                {"ttg.local_barrier", ignore}});
}

}  // namespace kw::ttir
