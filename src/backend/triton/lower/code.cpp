#include "backend/triton/lower/code.h"

#include "ir/evaluate.h"
#include "ir/typing.h"
#include "support/ranges.h"

namespace kw::triton {

DType Term::dtype() const { return code->kernel().type(value).dtype; }
Shape Term::shape() const { return code->kernel().type(value).shape; }
std::optional<Number> Term::constant() const { return code->kernel()[value].constant; }
bool Term::is_too_wide() const { return dtype() == i64 && is_tile() && is_ascend(code->target); }
std::optional<int64_t> Term::known() const { return code->kernel().known(value); }
Term Term::like(Number number, DType from) const { return code->constant(dtype(), cast(number, from, dtype())); }

Term Term::to(DType wanted) const {
  if (wanted == dtype()) return *this;
  if (const ir::Op* widening = code->producer(*this, ir::Opcode::cast))
    if (const Term source = code->term(widening->operands[0]); casts_exactly(source.dtype(), dtype()) &&
                                                               is_float(source.dtype()) == is_float(dtype()) &&
                                                               source.dtype() == wanted)
      return source;
  return code->pure({ir::Opcode::cast, {value}}, {wanted});
}

Term Term::bitcast(DType wanted) const {
  if (wanted == dtype()) return *this;
  const ir::Op* earlier = code->producer(*this, ir::Opcode::bitcast);
  return earlier != nullptr ? code->term(earlier->operands[0]).bitcast(wanted)
                            : code->pure({ir::Opcode::bitcast, {value}}, {wanted});
}

Term Term::reshaped(const Shape& wanted) const {
  return !is_tile() || wanted == shape() ? *this : code->pure({ir::Opcode::reshape, {value}}, {dtype(), wanted});
}

Term Term::broadcast(const Shape& wanted) const {
  if (wanted == shape()) return *this;
  // Triton's interpreter would spread a comparison in the type of what was compared.
  if (dtype() == boolean && !is_tile() && !constant()) return differs(to(i32).broadcast(wanted), 0);
  ir::Op op{ir::Opcode::broadcast, {value}};
  for (const int64_t length : wanted) op.operands.push_back(code->kernel().constant(length));
  return code->pure(std::move(op), {dtype(), wanted});
}

Term Term::named(const std::string& label) const {
  if (ir::ValueInfo& info = code->kernel()[value]; info.label.empty() && !info.constant) info.label = label;
  return *this;
}

Code::Code(Program& program, const TargetInfo& target)
    : target(target), program_(program), builder_(program.code, program.code.body.ops, program.code.location) {}

const ir::Op* Code::producer(Term term, ir::Opcode code) const {
  const auto found = definitions_.find(term.value);
  return !in_function_ && found != definitions_.end() && found->second.code == code ? &found->second : nullptr;
}

Term Code::pure(ir::Op op, const ir::Type& requested) {
  op.location = builder_.location();
  const ir::Type type = ir::result_type(kernel(), op, requested);
  const Key key{op.code, op.operands, type.dtype, type.shape, op.axis, op.combiner, op.order};
  for (const auto& scope : std::span(computed_).last(in_function_ ? 1 : computed_.size()))
    if (const auto found = scope.find(key); found != scope.end()) return term(found->second);
  const size_t count = kernel().values.size();
  const ir::Value result = is_map(op.code) ? builder_.fold(op, type) : builder_.value(op, type);
  op.results = {result};
  if (static_cast<size_t>(result) == count && !in_function_) definitions_.emplace(result, std::move(op));
  computed_.back().emplace(key, result);
  return term(result);
}

Term Code::map(ir::Opcode code, const Terms& operands) {
  const Term a = operands[0], b = operands.back();
  const auto is = [&](auto... codes) { return ((code == codes) || ...); };
  using enum ir::Opcode;
  if (info_of(code).commutative && a.known() && !b.known()) return map(code, {b, a});
  // A constant that decides the result does so for a tile too, which its caller then broadcasts.
  if ((b.known() == 0 && is(bit_and, mul)) || (b.known() == 1 && b.dtype() == boolean && is(bit_or))) return b;
  if ((b.known() == 0 && is(bit_xor, shl, shr)) || (b.known() == -1 && is(bit_and))) return a;
  if (b.known() && b.known() < 0 && b.known() > INT32_MIN && is(add)) return a - -*b.known();
  if (operands.size() == 2 && a.dtype() == boolean && a.is_tile() != b.is_tile() && !a.constant() && !b.constant())
    return a.is_tile() ? map(code, {a, b.broadcast(a.shape())}) : map(code, {b, a});
  return pure({code, mapped(operands, &Term::value)});
}

Term Code::arange(int64_t length) { return pure({ir::Opcode::iota, {kernel().constant(length)}}, {i32, {length}}); }

Term Code::reduce(ir::Opcode combiner, Term tile, int axis) {
  Shape shape = tile.shape();
  shape.erase(shape.begin() + axis);
  const Term kept = pure({.code = ir::Opcode::reduce, .operands = {tile.value}, .axis = axis, .combiner = combiner});
  return pure({ir::Opcode::reshape, {kept.value}}, {tile.dtype(), shape});
}

void Code::check(Term holds, const std::string& message, const Terms& shown) {
  kernel().lowered = true;  // for the indices of a program, which only such a check may show
  builder_.check(holds.value, message, mapped(shown, &Term::value));
  kernel().lowered = false;
}

Terms Code::terms(const ir::Values& values) {
  return mapped(values, [&](ir::Value value) { return term(value); });
}

ir::Values Code::scoped(const std::function<Terms()>& body) {
  computed_.emplace_back();
  const Terms results = body();
  computed_.pop_back();
  return mapped(results, &Term::value);
}

Terms Code::loop(Term begin, Term end, Term step, const Terms& initial, const Body& body, bool is_while) {
  ir::Op op{.code = ir::Opcode::loop, .operands = {begin.value, end.value, step.value}, .is_while = is_while};
  for (const Term value : initial) op.operands.push_back(value.value);
  const Terms arguments = terms(builder_.open(std::move(op)));
  const ir::Values yields = scoped([&] { return body(arguments[0], {arguments.begin() + 1, arguments.end()}); });
  builder_.block().yields = yields;
  return terms(builder_.close());
}

Terms Code::branch(Term condition, const std::function<Terms()>& then, const std::function<Terms()>& otherwise) {
  if (const std::optional<int64_t> known = condition.known()) return *known != 0 ? then() : otherwise();
  return terms(builder_.branch(condition.value, [&] { return scoped(then); }, [&] { return scoped(otherwise); }));
}

Term Code::function(const std::string& name, const Terms& arguments, const std::function<Term()>& body) {
  if (in_function_) return body();
  const Key key{ir::Opcode::copy, mapped(arguments, &Term::value), i64, {name.begin(), name.end()}, 0, {}, {}};
  for (const auto& scope : computed_)
    if (const auto found = scope.find(key); found != scope.end()) return term(found->second);
  const auto first = static_cast<ir::Value>(kernel().values.size());
  in_function_ = true;
  const ir::Value result = scoped([&] { return Terms{body()}; })[0];
  in_function_ = false;
  computed_.back().emplace(key, result);
  if (result >= first && !kernel()[result].constant)
    program_.calls.emplace(result, Program::Call{name, mapped(arguments, &Term::value), first});
  return term(result);
}

}  // namespace kw::triton
