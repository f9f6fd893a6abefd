#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "ir/scanner.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace kw::ir {
namespace {

class Parser {
 public:
  Parser(Scanner& in, bool any_stage) : in_(in), any_stage_(any_stage), file_(in.location().file) {}

  Kernel run() {
    const Location start = in_.location();
    kernel_.lowered = in_.accept("lowered");
    if (kernel_.lowered && !any_stage_)
      fail_at(start,
              "this kernel is lowered, so its accesses are unchecked and it cannot be run. Use the text that "
              "`--emit ir` gives; `kernwright opt` reads this one");
    in_.expect("kernel");
    in_.expect("@");
    kernel_.name = in_.word("the kernel's name");
    kernel_.location = location(start);
    in_.expect("{");
    while (declaration()) {
    }
    operations(kernel_.body, 0);
    if (!kernel_.body.yields.empty()) fail_at(in_.location(), "a kernel yields nothing; store to an output instead");
    if (!any_stage_ && !in_.at_end()) in_.expected("the end of the text");
    if (!awaited_.empty()) fail_at(start, "the extent %{} is not defined", awaited_.begin()->first);
    verify(kernel_);
    return std::move(kernel_);
  }

 private:
  /// An `at` clause, or else the place in the text itself.
  Location location(const Location& in_text) {
    if (!in_.accept("at")) return in_text;
    if (in_.peek() == '"') {
      file_ = in_.string();
      in_.expect(":");
    }
    return {file_, small_integer()};
  }

  int small_integer() {
    const int64_t value = in_.integer();
    if (!std::in_range<int>(value)) fail_at(in_.location(), "{} is too large", value);
    return static_cast<int>(value);
  }

  template <typename Read>
  auto list(const Read& read) {
    std::vector items{read()};
    while (in_.accept(",")) {
      if (items.size() == kMaxValues) fail_at(in_.location(), "a list has at most {} items", kMaxValues);
      items.push_back(read());
    }
    return items;
  }

  template <typename Read>
  auto bracketed(const Read& read) {
    in_.expect("[");
    auto items = in_.peek() == ']' ? std::vector<decltype(read())>() : list(read);
    in_.expect("]");
    return items;
  }

  DType dtype() {
    const std::optional<DType> dtype = dtype_named(in_.peek_word());
    if (!dtype) in_.expected("a type such as float32");
    in_.word("a type");
    return *dtype;
  }

  Type type() {
    Type type{dtype()};
    if (!in_.accept("<")) return type;
    const std::string_view sizes = in_.peek_word();
    for (const char* next = sizes.begin();; ++next) {
      const auto [end, error] = std::from_chars(next, sizes.end(), type.shape.emplace_back());
      if (error != std::errc() || (end != sizes.end() && *end != 'x')) in_.expected("capacities such as 8x64");
      if (end == sizes.end()) break;
      next = end;
    }
    in_.word("capacities");
    in_.expect(">");
    return type;
  }

  std::string value_name() {
    in_.expect("%");
    return std::string(in_.word("a value's name"));
  }

  Value define(const std::string& name, const Type& type, const Location& place) {
    if (kernel_.values.size() > kMaxValues) fail_at(place, "a kernel has at most {} values", kMaxValues);
    const auto awaited = awaited_.extract(name);
    const Value value = awaited ? awaited.mapped() : kernel_.add_value({});
    kernel_[value].type = type;
    // The printer numbers the values that have no name.
    if (any_stage_ && std::isdigit(static_cast<unsigned char>(name[0])) == 0) kernel_[value].name = name;
    if (!values_.try_emplace(name, value).second) fail_at(place, "%{} is defined twice", name);
    return value;
  }

  Value value() {
    if (in_.peek() == '%') {
      const Location place = in_.location();
      const std::string name = value_name();
      if (!values_.contains(name)) fail_at(place, "%{} is not defined", name);
      return values_[name];
    }
    if (in_.accept("true")) return kernel_.constant(boolean, Number::of_integer(1));
    if (in_.accept("false")) return kernel_.constant(boolean, Number::of_integer(0));
    if (!dtype_named(in_.peek_word())) return kernel_.constant(in_.integer());
    const DType type = dtype();
    in_.expect("(");
    const Number number = is_float(type) ? real_of(type) : integer_of(type);
    in_.expect(")");
    return kernel_.constant(type, number);
  }

  /// A tile that crosses a block's edge may be named before its extents are.
  Value extent() {
    if (in_.peek() != '%') return value();
    const std::string name = value_name();
    if (values_.contains(name)) return values_[name];
    if (!awaited_.contains(name)) awaited_[name] = kernel_.add_value({});
    return awaited_[name];
  }

  Values stated_extents() {
    return kernel_.lowered && in_.peek() == '[' ? bracketed([&] { return extent(); }) : Values();
  }

  /// A result or a block's argument. Once lowered, a tile whose extents are not stated is full.
  Value define(const std::string& name, ValueInfo info, const Location& place) {
    if (kernel_.lowered && info.extents.empty())
      for (const int64_t capacity : info.type.shape) info.extents.push_back(kernel_.constant(capacity));
    const Value value = define(name, info.type, place);
    kernel_[value].extents = std::move(info.extents);
    return value;
  }

  Number real_of(DType dtype) {
    const double real = in_.real();
    if (overflows(real, dtype)) fail_at(in_.location(), "{} does not fit {}", real, name_of(dtype));
    return number_from_real(real, dtype);
  }

  Number integer_of(DType dtype) {
    const Int128 integer = in_.peek() == '-' ? Int128{in_.integer()} : in_.unsigned_integer();
    if (!holds_integer(dtype, integer)) fail_at(in_.location(), "{} does not fit {}", integer, name_of(dtype));
    return number_from_integer(integer, dtype);
  }

  Values values() {
    return list([&] { return value(); });
  }
  Values bracketed_values() {
    return bracketed([&] { return value(); });
  }

  /// Reads `@name : dtype[sizes]`, and gives the sizes.
  Values declare_tensor(Role role) {
    TensorInfo tensor{.name = "", .role = role, .location = in_.location()};
    in_.expect("@");
    tensor.name = in_.word("a tensor's name");
    in_.expect(":");
    tensor.dtype = dtype();
    Values shape = bracketed_values();
    tensor.rank = static_cast<int>(shape.size());
    tensors_[tensor.name] = static_cast<int>(kernel_.tensors.size());
    kernel_.tensors.push_back(std::move(tensor));
    return shape;
  }

  int tensor() {
    in_.expect("@");
    const std::string name(in_.word("a tensor's name"));
    if (!tensors_.contains(name)) fail_at(in_.location(), "@{} is not declared", name);
    return tensors_[name];
  }

  void layout(int index) {
    if (!any_stage_) return;
    TensorInfo& info = kernel_.tensors[index];
    info.memory = info.source < 0 ? index : kernel_.tensors[info.source].memory;
    if (in_.accept("unit_axis")) info.unit_axis = small_integer();
    if (in_.accept("block")) info.block = in_.integer();
    if (in_.accept("overlaps")) info.memory = kernel_.tensors[tensor()].memory;
    if (in_.accept("twin")) info.twin = tensor();
  }

  bool declaration() {
    for (const Role role : {Role::input, Role::output, Role::inout, Role::list}) {
      if (!in_.accept(name_of(role))) continue;
      kernel_.parameters.push_back({.tensor = static_cast<int>(kernel_.tensors.size())});
      Values shape = declare_tensor(role);
      TensorInfo& tensor = kernel_.tensors.back();
      tensor.shape = std::move(shape);
      if (role == Role::list) {
        if (tensor.rank != 1) fail_at(tensor.location, "the list `{}` needs one size, its length", tensor.name);
        in_.expect("rank");
        tensor.rank = small_integer();
      }
      layout(kernel_.parameters.back().tensor);
      tensor.location = location(tensor.location);
      return true;
    }
    const bool is_size = in_.accept("size");
    if (!is_size && !in_.accept("scalar")) return false;
    const Location place = in_.location();
    const std::string name = value_name();
    if (!is_size) in_.expect(":");
    const Value value = define(name, Type{is_size ? i64 : dtype()}, place);
    kernel_[value].name = name;
    if (is_size)
      kernel_.sizes.push_back(value);
    else
      kernel_.parameters.push_back({.scalar = value});
    return true;
  }

  /// Reads up to and including the closing brace.
  void operations(Block& block, size_t depth) {
    if (depth > kMaxNesting) fail_at(in_.location(), "loops and branches nest more than {} deep", kMaxNesting);
    while (in_.peek() != '}' && in_.peek_word() != "yield") block.ops.push_back(operation(depth));
    if (in_.accept("yield")) block.yields = values();
    in_.expect("}");
  }

  Op operation(size_t depth) {
    const Location start = in_.location();
    if (++operations_ > kMaxValues) fail_at(start, "a kernel has at most {} operations", kMaxValues);
    std::vector<std::string> names;
    if (in_.peek() == '%') {
      names = list([&] { return value_name(); });
      in_.expect("=");
    }
    Op op{opcode()};
    if (kernel_.lowered) op.bounds = Bounds::unchecked;
    operands(op);
    if (declares_tensor(op.code)) layout(op.tensor);
    std::vector<ValueInfo> types;
    if (!names.empty()) {
      in_.expect(":");
      types = list([&] { return ValueInfo{.type = type(), .extents = stated_extents()}; });
    }
    if (types.size() != names.size()) fail_at(start, "{} results need {} types", names.size(), names.size());
    if (names.size() > 1 && !is_control(op.code)) fail_at(start, "{} cannot have several results", name_of(op.code));
    op.location = location(start);
    if (op.code == Opcode::alloc || op.code == Opcode::view) kernel_.tensors[op.tensor].location = op.location;
    for (Block& block : op.blocks) {
      if (&block != op.blocks.data() && !in_.accept("else")) break;
      in_.expect("{");
      operations(block, depth + 1);
    }
    for (size_t i = 0; i < names.size(); ++i) op.results.push_back(define(names[i], types[i], start));
    return op;
  }

  Opcode opcode() {
    const std::optional<Opcode> code = opcode_named(in_.peek_word());
    if (!code) in_.expected("an operation");
    in_.word("an operation");
    return *code;
  }

  void pick(Op& op) {
    const Location place = in_.location();
    in_.expect("@");
    const std::string name(in_.word("a tensor's name"));
    in_.expect("from");
    const int index = tensor();
    const TensorInfo list = kernel_.tensors[index];
    if (list.role != Role::list) fail_at(place, "@{} is not a list", list.name);
    op.operands = bracketed_values();
    op.tensor = tensors_[name] = static_cast<int>(kernel_.tensors.size());
    kernel_.tensors.push_back({name, list.dtype, Role::item, list.rank, {}, place, index});
  }

  /// A tensor that is viewed or printed, with its sizes once the kernel is lowered.
  int source(Op& op) {
    const int index = tensor();
    if (kernel_.lowered) one_for_each_axis(op, kernel_.tensors[index].rank, "sizes");
    return index;
  }

  void one_for_each_axis(Op& op, int rank, std::string_view what) {
    const Values values = bracketed_values();
    if (std::ssize(values) != rank) fail_at(in_.location(), "{} needs {} {} here", name_of(op.code), rank, what);
    op.operands.insert(op.operands.end(), values.begin(), values.end());
  }

  void view(Op& op) {
    op.tensor = static_cast<int>(kernel_.tensors.size());
    op.operands = declare_tensor(Role::view);
    in_.expect("of");
    const int viewed = source(op);
    if (viewed == op.tensor) fail_at(in_.location(), "@{} cannot be a view of itself", kernel_.tensors[viewed].name);
    kernel_.tensors[op.tensor].source = viewed;
  }

  Rounding rounding() {
    const std::optional<Round> mode = round_named(in_.peek_word());
    if (!mode) in_.expected("a rounding mode such as rint");
    in_.word("a rounding mode");
    const bool saturate = in_.accept("saturate");
    if (!saturate && !in_.accept("overflow")) in_.expected("`saturate` or `overflow`");
    return {*mode, saturate};
  }

  void window(Op& op) {
    const int rank = op.tensor >= 0 ? kernel_.tensors[op.tensor].rank : kernel_.type(op.operands[0]).rank();
    one_for_each_axis(op, rank, "offsets");
    if (is_write(op.code)) return;
    for (const Value extent : bracketed_values()) op.operands.push_back(extent);
    if (kernel_.lowered) return in_.expect("unchecked");
    if (op.code == Opcode::gather) return;
    if (in_.accept("clipped"))
      op.bounds = Bounds::clipped;
    else if (!in_.accept("exact"))
      in_.expected("`clipped` or `exact`");
  }

  void ranges(Op& op) {
    std::vector<std::pair<std::string, ValueInfo>> arguments;
    do {
      arguments.emplace_back(value_name(), ValueInfo{});
      for (const char* keyword : {"in", "to", "step"}) {
        in_.expect(keyword);
        op.operands.push_back(value());
      }
    } while (op.code == Opcode::parallel && in_.accept(","));
    for (bool more = op.code == Opcode::loop && in_.accept("carry"); more; more = in_.accept(",")) {
      std::string name = value_name();
      Values extents = stated_extents();
      in_.expect("=");
      op.operands.push_back(value());
      arguments.emplace_back(std::move(name),
                             ValueInfo{.type = kernel_.type(op.operands.back()), .extents = std::move(extents)});
    }
    Block& body = op.blocks.emplace_back();
    for (const auto& [name, type] : arguments) body.arguments.push_back(define(name, type, in_.location()));
  }

  void operands(Op& op) {
    switch (op.code) {
      case Opcode::alloc:
        op.tensor = static_cast<int>(kernel_.tensors.size());
        op.operands = declare_tensor(Role::local);
        return;
      case Opcode::view: return view(op);
      case Opcode::print:
        op.message = in_.string();
        op.tensor = source(op);
        return;
      case Opcode::pick: return pick(op);
      case Opcode::size:
        op.tensor = tensor();
        in_.expect("axis");
        op.axis = small_integer();
        return;
      case Opcode::gather:
      case Opcode::load: op.tensor = tensor(); return window(op);
      case Opcode::slice: op.operands = {value()}; return window(op);
      case Opcode::scatter: op.combiner = opcode_named(in_.peek_word()) ? opcode() : Opcode::store; [[fallthrough]];
      case Opcode::store:
        op.operands = {value()};
        in_.expect("to");
        op.tensor = tensor();
        return window(op);
      case Opcode::loop:
      case Opcode::parallel: return ranges(op);
      case Opcode::branch: op.blocks.resize(2); break;
      case Opcode::scan:
      case Opcode::reduce: op.combiner = opcode(); break;
      case Opcode::check: op.message = in_.string(); break;
      default: break;
    }
    op.operands = values();
    if (works_along_axis(op.code) || op.code == Opcode::concat || op.code == Opcode::extent) {
      in_.expect("axis");
      op.axis = small_integer();
    }
    if (op.code == Opcode::cast && !in_.peek_word().empty()) op.rounding = rounding();
    if (op.code == Opcode::transpose) op.order = bracketed([&] { return small_integer(); });
  }

  Scanner& in_;
  bool any_stage_;
  std::string file_;  // of the last `at` clause
  Kernel kernel_;
  size_t operations_ = 0;
  std::unordered_map<std::string, Value> values_;
  std::map<std::string, Value> awaited_;  // extents that are used, and not yet defined
  std::unordered_map<std::string, int> tensors_;
};

}  // namespace

Kernel parse(std::string_view text, std::string_view file) {
  Scanner in(text, file);
  return Parser(in, false).run();
}

std::vector<Kernel> parse_any_stage(std::string_view text, std::string_view file) {
  Scanner in(text, file);
  std::vector<Kernel> kernels{Parser(in, true).run()};
  while (!in.at_end()) kernels.push_back(Parser(in, true).run());
  return kernels;
}

}  // namespace kw::ir

kw::Kernel kw::Kernel::parse(std::string_view text, std::string_view file) {
  return KernelAccess::wrap(ir::parse(text, file));
}
