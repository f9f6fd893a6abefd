// Pointers, and what reads or writes through them. Every access is indexed; a later pass finds those that are windows.
#include "frontend/ttir/importer.h"

namespace kw::ttir {
namespace {

/// Each is a branch within the last.
constexpr size_t kMaxChoices = 32;

using Mask = std::optional<Value>;
using Access = std::function<Values(int tensor, Mask)>;

/// A parameter, or a view of its storage as another type. Views are declared once, outside all the programs.
int storage_as(Site& site, int parameter, DType dtype) {
  ir::Kernel& kernel = site.out.kernel();
  const ir::TensorInfo whole = kernel.tensors[parameter];
  if (whole.dtype == dtype) return parameter;
  const auto [entry, is_new] = site.importer.views.try_emplace({parameter, dtype});
  if (!is_new) return entry->second;
  Emitter top(kernel, kernel.body.ops, site.location);
  Value size = whole.shape[0];
  const int64_t from = size_of(whole.dtype), to = size_of(dtype);
  if (from != to)
    size = top.apply(from > to ? Opcode::mul : Opcode::div, {size, kernel.constant(std::max(from / to, to / from))});
  const std::string name = fmt::format("{}.as_{}", whole.name, name_of(dtype));
  return entry->second = top.declare(
             {.name = name, .dtype = dtype, .role = ir::Role::view, .rank = 1, .source = parameter}, {size});
}

/// Makes an access for each of `tensors`, which the pointer in operand 0 chooses among.
Values through_pointer(Site& site, std::span<const int> tensors, DType dtype, Mask mask, const Access& access) {
  Emitter& out = site.out;
  const auto first = [&](Mask own) { return access(storage_as(site, tensors[0], dtype), own); };
  if (tensors.size() == 1) return first(mask);
  const auto rest = [&](Mask own) { return through_pointer(site, tensors.subspan(1), dtype, own, access); };
  const Value is_first = out.apply(Opcode::eq, {site.pointer(0).which, out.number(i32, tensors[0])});
  site.importer.constructs.emplace(is_first, Construct{Construct::Kind::chosen_pointer});
  if (!out.kernel().is_tile(is_first))
    return out.branch(is_first, [&] { return first(mask); }, [&] { return rest(mask); });
  const auto also = [&](Value condition) { return mask ? out.apply(Opcode::bit_and, {*mask, condition}) : condition; };
  const Values a = first(also(is_first)), b = rest(also(out.apply(Opcode::bit_not, {is_first})));
  return a.empty() ? a : Values{out.select(is_first, a[0], b[0])};
}

/// The same for an access that writes.
Values write(Site& site, DType dtype, Mask mask, const Access& access) {
  for (const int tensor : site.pointer(0).tensors) site.out.kernel().tensors[tensor].role = ir::Role::inout;
  return through_pointer(site, site.pointer(0).tensors, dtype, mask, access);
}

/// Checks the operands' shapes, and gives the type that the first one points to.
DType pointee(Site& site) {
  site.require_one_shape();
  if (site.pointer(0).tensors.size() > kMaxChoices)
    site.error("a pointer may choose among at most {} tensors", kMaxChoices);
  return site.type(0).dtype;
}

/// The offsets of an access that writes. With a scalar, the tile would be a window.
Value offsets_to_write(Site& site) {
  const Value offsets = site.pointer(0).value;
  return site.out.kernel().is_tile(offsets) ? offsets : site.out.expand(offsets, site.type(0).shape);
}

/// Gives the old values. `inputs` have the type as which the tensor is accessed.
Value atomically(Site& site, Opcode combiner, Values inputs, Mask mask) {
  Emitter& out = site.out;
  const DType dtype = out.dtype(inputs[0]);
  for (Value& input : inputs) input = out.expand(input, site.type(0).shape);
  inputs.push_back(offsets_to_write(site));
  return write(site, dtype, mask, [&](int tensor, Mask own) {
    return Values{out.value(
        out.masked({.code = Opcode::atomic, .operands = inputs, .tensor = tensor, .combiner = combiner}, own))};
  })[0];
}

Data add_to_pointer(Site& site) {
  site.require_one_shape();
  Datum pointer = site.pointer(0);
  pointer.value =
      site.out.apply(Opcode::add, {pointer.value, site.out.convert(site.operand(1, Reading::with_sign), i64)});
  return {pointer};
}

Data load(Site& site) {
  Emitter& out = site.out;
  const DType dtype = pointee(site);
  const Mask mask = site.optional_operand(1), fill = site.optional_operand(2);
  if (site.flag("isVolatile") && site.importer.open_while_loops > 0) {
    // The loop may be waiting for another program, so each iteration must really read.
    const Value bits = atomically(site, Opcode::bit_or, {out.number(integer_type(bits_of(dtype)), 0)}, mask);
    return {fill ? out.select(mask.value(), out.bitcast(bits, dtype), *fill) : out.bitcast(bits, dtype)};
  }
  const Datum& pointer = site.pointer(0);
  return {through_pointer(site, pointer.tensors, dtype, mask, [&](int tensor, Mask own) {
    return Values{out.gather(tensor, {pointer.value}, own, fill)};
  })[0]};
}

Data store(Site& site) {
  Emitter& out = site.out;
  const DType dtype = pointee(site);
  const Values operands{site.full(1), offsets_to_write(site)};
  write(site, dtype, site.optional_operand(2), [&](int tensor, Mask own) {
    out.statement(
        out.masked({.code = Opcode::scatter, .operands = operands, .tensor = tensor, .combiner = Opcode::store}, own));
    return Values{};
  });
  return {};
}

Data read_modify_write(Site& site) {
  using enum Opcode;
  const DType dtype = pointee(site);
  constexpr std::array kCombiners{bit_and, bit_or, bit_xor, add, add, max, min, max, min, store};
  const size_t kind =
      site.choice("atomic_rmw_op", {"and", "or", "xor", "add", "fadd", "max", "min", "umax", "umin", "exch"}, 1);
  const bool is_unsigned = kind == 7 || kind == 8;
  const Value operand = is_unsigned ? site.operand(1, Reading::without_sign) : site.operand(1);
  return {site.out.convert(atomically(site, kCombiners[kind], {operand}, site.optional_operand(2)), dtype)};
}

/// It compares bits, of floats too.
Data compare_and_swap(Site& site) {
  const DType dtype = pointee(site), bits = integer_type(bits_of(dtype));
  const Values inputs{site.out.bitcast(site.operand(2), bits), site.out.bitcast(site.operand(1), bits)};
  return {site.out.bitcast(atomically(site, Opcode::eq, inputs, {}), dtype)};
}

/// Shows each operand, or without any the program's ids.
Data print(Site& site) {
  Emitter& out = site.out;
  if (site.flag("hex")) site.error("it cannot print in hexadecimal");
  std::string label = site.attribute("prefix").text;
  label.erase(label.find_last_not_of(": ") + 1).erase(0, label.find_first_not_of(' '));
  const Shape& has_sign = site.attribute("isSigned").numbers;
  Values shown;
  for (size_t i = 0; i < site.op.operands.size(); ++i) {
    const bool is_unsigned = is_integer(site.type(i).dtype) && i < has_sign.size() && has_sign[i] == 0;
    shown.push_back(out.read(site.full(i), is_unsigned ? Reading::without_sign : Reading::bits));
  }
  if (shown.empty()) {
    Values ids;
    for (const Value id : site.importer.program_ids) ids.push_back(out.expand(id, {1}));
    shown = {out.value({Opcode::concat, ids})};
  }
  for (const Value tile : shown) out.statement({.code = Opcode::print, .tensor = out.spill(tile), .message = label});
  return {};
}

}  // namespace

void add_memory(Rules& rules) {
  rules.insert({{"tt.addptr", add_to_pointer},
                {"tt.load", load},
                {"tt.store", store},
                {"tt.atomic_rmw", read_modify_write},
                {"tt.atomic_cas", compare_and_swap},
                {"tt.print", print}});
}

}  // namespace kw::ttir
