#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "ir/builder.h"
#include "ir/scanner.h"
#include "ir/schedule_text.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace kw::ir {
namespace {

class Parser {
 public:
  Parser(Scanner& in, bool any_stage) : in_(in), any_stage_(any_stage), file_(in.location().file) {}

  Kernel run() {
    const Location start = in_.location();
    kernel_.scheduled = in_.accept("scheduled");
    kernel_.lowered = kernel_.scheduled || in_.accept("lowered");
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
    while (kernel_.scheduled && in_.accept("buffer")) buffer();
    if (!operations().empty()) fail_at(in_.location(), "a kernel yields nothing; store to an output instead");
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
    if (std::isdigit(static_cast<unsigned char>(name[0])) == 0) {
      kernel_[value].label = name;
      if (any_stage_) kernel_[value].name = name;
    }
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
    kernel_[value].schedule = info.schedule;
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

  std::string tensor_name() {
    in_.expect("@");
    return std::string(in_.word("a tensor's name"));
  }

  /// Reads what follows the keyword that declares a tensor.
  void declare_tensor(Role role, const Location& start) {
    const std::string name = tensor_name();
    TensorInfo info{.name = name, .role = role};
    Op op;
    if (role == Role::item) {
      in_.expect("from");
      const TensorInfo& list = kernel_.tensors[info.source = tensor()];
      if (list.role != Role::list) fail_at(start, "@{} is not a list", list.name);
      info.dtype = list.dtype;
      info.rank = list.rank;
      op.operands = bracketed_values();
    } else if (role == Role::strided) {
      op.code = Opcode::strided;
      in_.expect("of");
      const TensorInfo& viewed = kernel_.tensors[info.source = tensor()];
      info.name = viewed.name;
      info.dtype = viewed.dtype;
      one_for_each_axis(op, viewed.rank, "offsets");
      for (; in_.accept("step"); ++info.rank) one_for_each_axis(op, viewed.rank, "steps");
    } else {
      in_.expect(":");
      info.dtype = dtype();
      op.operands = bracketed_values();
      info.rank = static_cast<int>(op.operands.size());
    }
    if (role == Role::view) {
      op.code = Opcode::view;
      in_.expect("of");
      info.source = source(op);
    } else if (role == Role::list) {
      if (info.rank != 1) fail_at(start, "the list `{}` needs one size, its length", info.name);
      in_.expect("rank");
      info.rank = small_integer();
    }
    if (any_stage_) layout(info);
    tensors_[name] = out_.at(location(start)).declare(info, std::move(op.operands));
  }

  int tensor() {
    const std::string name = tensor_name();
    if (!tensors_.contains(name)) fail_at(in_.location(), "@{} is not declared", name);
    return tensors_[name];
  }

  void layout(TensorInfo& info) {
    info.memory = info.source < 0 ? static_cast<int>(kernel_.tensors.size()) : kernel_.tensors[info.source].memory;
    if (in_.accept("unit_axis")) info.unit_axis = small_integer();
    if (in_.accept("block")) info.block = in_.integer();
    if (in_.accept("overlaps")) info.memory = kernel_.tensors[tensor()].memory;
    if (in_.accept("twin")) info.twin = tensor();
  }

  bool declaration() {
    const Location start = in_.location();
    for (const Role role : {Role::input, Role::output, Role::inout, Role::list}) {
      if (!in_.accept(name_of(role))) continue;
      declare_tensor(role, start);
      return true;
    }
    const bool is_size = in_.accept("size");
    if (!is_size && !in_.accept("scalar")) return false;
    const std::string name = value_name();
    if (!is_size) in_.expect(":");
    if (values_.contains(name)) fail_at(start, "%{} is defined twice", name);
    if (values_.size() > kMaxValues) fail_at(start, "a kernel has at most {} values", kMaxValues);
    values_[name] = is_size ? out_.at(start).size(name) : out_.at(start).scalar(name, dtype());
    return true;
  }

  template <typename Schedule>
  Schedule clauses() {
    return kernel_.scheduled ? parse_clauses<Schedule>(in_) : Schedule();
  }

  void buffer() {
    in_.expect("#");
    in_.expect(std::to_string(kernel_.buffers.size()));
    in_.expect(":");
    const DType type = dtype();
    kernel_.buffers.emplace_back(clauses<Buffer>()).dtype = type;
  }

  /// Reads up to and including the closing brace, and gives what the block yields.
  Values operations() {
    while (in_.peek() != '}' && in_.peek_word() != "yield") operation();
    Values yields = in_.accept("yield") ? values() : Values();
    in_.expect("}");
    return yields;
  }

  void operation() {
    const Location start = in_.location();
    if (++operations_ > kMaxValues) fail_at(start, "a kernel has at most {} operations", kMaxValues);
    std::vector<std::string> names;
    if (in_.peek() == '%') {
      names = list([&] { return value_name(); });
      in_.expect("=");
    }
    Op op{opcode()};
    if (!names.empty() && info_of(op.code).gives == Gives::nothing)
      fail_at(start, "{}: it has no result", name_of(op.code));
    for (const auto& [role, code] : kDeclarations)
      if (code == op.code) return declare_tensor(role, start);
    if (kernel_.lowered) op.bounds = Bounds::unchecked;
    operands(op);
    std::vector<ValueInfo> types;
    if (!names.empty()) {
      in_.expect(":");
      types = list(
          [&] { return ValueInfo{.type = type(), .extents = stated_extents(), .schedule = clauses<TileSchedule>()}; });
    }
    if (types.size() != names.size()) fail_at(start, "{} results need {} types", names.size(), names.size());
    if (names.size() > 1 && !is_control(op.code)) fail_at(start, "{} cannot have several results", name_of(op.code));
    op.schedule = clauses<OpSchedule>();
    const Location place = location(start);
    if (is_control(op.code)) {
      const bool is_branch = op.code == Opcode::branch;
      out_.at(place).open(std::move(op));
      block();
      if (is_branch && in_.accept("else")) {
        out_.switch_arm();
        block();
      }
      op = out_.take();
    }
    // A carried tile is where the loop's result is.
    for (size_t i = 0; op.code == Opcode::loop && i < std::min(types.size(), op.blocks[0].arguments.size() - 1); ++i)
      kernel_[op.blocks[0].arguments[1 + i]].schedule = types[i].schedule;
    for (size_t i = 0; i < names.size(); ++i) op.results.push_back(define(names[i], types[i], start));
    out_.at(place).statement(std::move(op));
  }

  void block() {
    in_.expect("{");
    out_.block().yields = operations();
  }

  Opcode opcode() {
    const std::optional<Opcode> code = opcode_named(in_.peek_word());
    if (!code) in_.expected("an operation");
    in_.word("an operation");
    return *code;
  }

  Opcode atomic_combiner() {
    for (const auto& [combiner, name] : kAtomics)
      if (in_.accept(name)) return combiner;
    in_.expected("add, min, max, and, or, xor, exchange or cas");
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
    if (!is_write(op.code)) extents(op);
    if (op.code == Opcode::pad && in_.accept("fill")) op.operands.push_back(value());
    if (!is_indexed(op.code) || !in_.accept("mask")) return;
    op.operands.push_back(value());
    if (const Type& mask = kernel_.type(op.operands.back()); mask.dtype != boolean)
      fail_at(in_.location(), "the mask must be bool, but is {}", to_string(mask));
    if (op.code == Opcode::gather && in_.accept("fill")) op.operands.push_back(value());
  }

  void extents(Op& op) {
    for (const Value extent : bracketed_values()) {
      if (kernel_.type(extent).dtype == boolean) fail_at(in_.location(), "an extent must be an integer, not a bool");
      op.operands.push_back(extent);
    }
    if (kernel_.lowered) return in_.expect("unchecked");
    if (op.code == Opcode::gather) return;
    if (in_.accept("clipped"))
      op.bounds = Bounds::clipped;
    else if (!in_.accept("exact"))
      in_.expected("`clipped` or `exact`");
  }

  void ranges(Op& op) {
    std::vector<std::pair<std::string, ValueInfo>> arguments;
    op.independent = op.code == Opcode::parallel && in_.accept("independent");
    do {
      arguments.emplace_back(value_name(), ValueInfo{});
      for (const char* keyword : {"in", "to", "step"}) {
        in_.expect(keyword);
        op.operands.push_back(value());
      }
    } while (op.code == Opcode::parallel && in_.accept(","));
    op.is_while = op.code == Opcode::loop && in_.accept("while");
    for (bool more = op.is_while || (op.code == Opcode::loop && in_.accept("carry")); more; more = in_.accept(",")) {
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
    const bool is_scatter = op.code == Opcode::scatter;
    if (op.code == Opcode::check || op.code == Opcode::print) op.message = in_.string();
    if (is_scatter) op.combiner = Opcode::store;
    if (op.code == Opcode::reduce || op.code == Opcode::scan || op.code == Opcode::extreme ||
        (is_scatter && opcode_named(in_.peek_word())))
      op.combiner = opcode();
    if (op.code == Opcode::atomic) op.combiner = atomic_combiner();
    if (has_group(op.code, Group::ranges)) return ranges(op);
    if (has_group(op.code, Group::offsets)) {
      if (has_group(op.code, Group::inputs)) op.operands = {value()};
      if (op.code == Opcode::atomic && op.combiner == Opcode::eq) {
        in_.expect(",");
        op.operands.push_back(value());
      }
      if (is_write(op.code)) in_.expect("to");
      if (is_access(op.code)) op.tensor = tensor();
      return window(op);
    }
    if (op.code == Opcode::print)
      op.tensor = source(op);
    else if (op.code == Opcode::size)
      op.tensor = tensor();
    else
      op.operands = values();
    if (has_axis(op.code)) {
      in_.expect("axis");
      op.axis = small_integer();
    }
    if (op.code == Opcode::scan) op.reverse = in_.accept("reverse");
    if (op.code == Opcode::cast && !in_.peek_word().empty()) op.rounding = rounding();
    if (op.code == Opcode::transpose) op.order = bracketed([&] { return small_integer(); });
  }

  Scanner& in_;
  bool any_stage_;
  std::string file_;  // of the last `at` clause
  Kernel kernel_;
  Builder out_{kernel_, kernel_.body.ops, {}};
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
