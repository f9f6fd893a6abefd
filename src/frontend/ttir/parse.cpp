// Reads operations, blocks and regions. An operation whose name is in quotes has MLIR's generic syntax. Of the custom
// ones, those with blocks have a function each, and the rest differ so little that one reads them all, up to the end of
// the line. So an operation that we do not know is still read, and its error can name the Python line.
#include <algorithm>
#include <utility>

#include "frontend/ttir/syntax.h"

namespace kw::ttir {
namespace {

using Types = std::vector<Type>;

/// The attributes that an operation's custom syntax writes without their names, in order.
std::vector<std::string> unnamed_attributes(std::string_view operation) {
  static const std::unordered_map<std::string_view, std::vector<std::string>> kNames{
      {"arith.cmpf", {"predicate"}},
      {"arith.cmpi", {"predicate"}},
      {"arith.constant", {"value"}},
      {"tt.assert", {"message"}},
      {"tt.atomic_cas", {"sem", "scope"}},
      {"tt.atomic_rmw", {"atomic_rmw_op", "sem", "scope"}},
      {"tt.call", {"callee"}},
      {"tt.get_num_programs", {"axis"}},
      {"tt.get_program_id", {"axis"}},
      {"tt.print", {"prefix"}}};
  const auto found = kNames.find(operation);
  return found == kNames.end() ? std::vector<std::string>() : found->second;
}

std::string generic_name(const std::string& keyword) {
  static const std::unordered_map<std::string, std::string> kNames{{"cacheModifier", "cache"},
                                                                   {"evictionPolicy", "evict"},
                                                                   {"lhs", "a_elem_type"},
                                                                   {"overflow", "overflowFlags"},
                                                                   {"rhs", "b_elem_type"}};
  return kNames.contains(keyword) ? kNames.at(keyword) : keyword;
}

/// The result of an operation that lists types, but has no arrow.
Type implied_result(std::string_view operation, const Types& listed) {
  if (listed.empty()) return {boolean};  // arith.constant true
  Type type = operation == "arith.select" ? listed.back() : listed.front();
  if (operation == "arith.cmpi" || operation == "arith.cmpf") type.dtype = boolean;
  if (operation == "tt.load") type.is_pointer = false;
  if (operation == "tt.unsplat") type.shape.clear();
  return type;
}

class Parser {
 public:
  Parser(std::string_view text, std::string_view file) : in_(text, file) { module_.file = file; }

  Module run() {
    while (!in_.at_end()) {
      if (in_.peek() == '#') {
        in_.alias();
        continue;
      }
      Operation top = operation();
      if (top.name != "builtin.module")
        module_.functions.push_back(std::move(top));
      else
        for (Region& region : top.regions)
          for (Block& block : region) std::ranges::move(block.operations, std::back_inserter(module_.functions));
    }
    module_.origins = in_.origins();
    return std::move(module_);
  }

 private:
  /// `%name` or `%name:count`, before its types are known.
  struct Name {
    std::string_view text;
    int64_t count = 1;
    int first = 0;
  };
  struct Argument {
    std::string_view name;
    Type type{};
    int origin = 0;
  };
  struct Scope {
    Region region;
    std::unordered_map<std::string_view, int> labels{};
    std::vector<std::string_view> names{};
  };

  template <typename... Args>
  [[noreturn]] void error(int line, fmt::format_string<Args...> format, Args&&... args) const {
    ir::fail_at({module_.file, line}, format, std::forward<Args>(args)...);
  }
  int line() const { return in_.location().line; }

  std::string_view value_name() {
    in_.expect("%");
    return in_.word("a value's name");
  }

  /// Names the next values that are added.
  void define(Name name, int line) {
    name.first = static_cast<int>(module_.values.size());
    if (!visible_.emplace(name.text, name).second) error(line, "%{} is defined twice", name.text);
    if (!scopes_.empty()) scopes_.back().names.push_back(name.text);
  }

  int add_value(ValueInfo value) {
    if (module_.values.size() >= ir::kMaxValues) error(line(), "there are more than {} values", ir::kMaxValues);
    module_.values.push_back(std::move(value));
    return static_cast<int>(module_.values.size()) - 1;
  }

  int use() {
    const int at = line();
    const std::string_view name = value_name();
    const int64_t index = in_.accept("#") ? in_.integer() : 0;
    const auto found = visible_.find(name);
    if (found == visible_.end()) error(at, "%{} is not defined before this use", name);
    if (index < 0 || index >= found->second.count) error(at, "%{} has no result {}", name, index);
    const int id = found->second.first + static_cast<int>(index);
    ++module_.values[id].uses;
    return id;
  }

  void uses(Ids& ids) {
    if (in_.peek() != '%') return;
    do ids.push_back(use());
    while (in_.accept(","));
  }

  /// With commas between them, or the * of a product.
  Types listed_types() {
    Types types;
    do std::ranges::move(in_.types(), std::back_inserter(types));
    while (in_.accept(",") || in_.accept("*"));
    return types;
  }

  /// `%a, %b : i32, f32`, or nothing.
  void typed_uses(Ids& ids) {
    if (in_.peek() != '%') return;
    uses(ids);
    in_.expect(":");
    listed_types();
  }

  /// `(%a: i32 {hints} loc(...), ...)`, if it comes next.
  std::vector<Argument> arguments() {
    std::vector<Argument> all;
    if (!in_.accept("(")) return all;
    in_.list(")", [&] {
      Argument& argument = all.emplace_back(Argument{value_name()});
      in_.expect(":");
      argument.type = in_.type();
      std::vector<Attribute> hints;
      in_.attributes(hints);
      argument.origin = in_.origin();
    });
    return all;
  }

  /// `(%argument = %initial, ...)`, if it comes next.
  void carried(Operation& op, std::vector<Argument>& all) {
    if (!in_.accept("(")) return;
    in_.list(")", [&] {
      const std::string_view name = value_name();
      in_.expect("=");
      all.push_back({name, module_.values[op.operands.emplace_back(use())].type});
    });
  }

  /// The first mention of a label makes its block.
  int label() {
    in_.expect("^");
    Scope& scope = scopes_.back();
    const auto [entry, is_new] = scope.labels.try_emplace(in_.word("a label"), std::ssize(scope.region));
    if (is_new) scope.region.emplace_back();
    if (scope.region.size() > kMaxBlocks) error(line(), "a region has more than {} blocks", kMaxBlocks);
    return entry->second;
  }

  /// `entry` are the arguments, where the operation's own syntax has named them.
  Region region(const std::vector<Argument>& entry = {}) {
    if (scopes_.size() > ir::kMaxNesting) error(line(), "regions nest more than {} deep", ir::kMaxNesting);
    in_.expect("{");
    scopes_.emplace_back();
    int current = 0;
    const auto block = [&]() -> Block& { return scopes_.back().region[current]; };
    const auto start = [&](const std::vector<Argument>& all) {
      if (!block().arguments.empty() || !block().operations.empty()) error(line(), "a block is defined twice");
      for (const auto& [name, type, origin] : all) {
        define({name}, line());
        block().arguments.push_back(add_value({type, std::string(name), origin}));
      }
    };
    if (in_.peek() != '^' || !entry.empty()) {
      scopes_.back().region.emplace_back();
      start(entry);
    }
    while (!in_.accept("}")) {
      if (in_.peek() == '^') {
        current = label();
        start(arguments());
        in_.expect(":");
      } else {
        Operation op = operation();
        block().operations.push_back(std::move(op));
      }
    }
    Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const std::string_view name : scope.names) visible_.erase(name);
    return std::move(scope.region);
  }

  Operation operation() {
    Operation op{.name = {}, .line = line()};
    if (++operations_ > kMaxOperations) error(op.line, "there are more than {} operations", kMaxOperations);
    std::vector<Name> names;
    if (in_.peek() == '%') in_.list("=", [&] { names.push_back({value_name(), in_.accept(":") ? in_.integer() : 1}); });
    const bool is_generic = in_.peek() == '"';
    op.name = in_.name("an operation");
    const Types types = is_generic ? generic(op) : custom(op, !names.empty());
    if (op.name.starts_with("scf.")) add_implicit_yields(op);
    op.origin = in_.origin();
    const auto miscounted = [&] {
      error(op.line, "{} has {} results, which must all be named", op.name, types.size());
    };
    for (const Name& name : names) {
      if (name.count < 1 || std::cmp_greater(name.count, types.size() - op.results.size())) miscounted();
      define(name, op.line);
      for (int64_t i = 0; i < name.count; ++i)
        op.results.push_back(add_value({types[op.results.size()], std::string(name.text)}));
    }
    if (op.results.size() != types.size()) miscounted();
    return op;
  }

  static void add_implicit_yields(Operation& op) {
    if (op.name == "scf.if" && op.regions.size() == 1) op.regions.emplace_back(1);
    for (Region& region : op.regions) {
      std::vector<Operation>& all = region[0].operations;
      if (all.empty() || (all.back().name != "scf.yield" && all.back().name != "scf.condition"))
        all.push_back({"scf.yield", op.line});
    }
  }

  // Each of these reads what follows an operation's name, and gives the types of its results.

  Types generic(Operation& op) {
    in_.expect("(");
    uses(op.operands);
    in_.expect(")");
    if (!scopes_.empty() && in_.accept("[")) in_.list("]", [&] { op.successors.push_back({label()}); });
    if (in_.accept("<")) in_.list(">", [&] { in_.attributes(op.attributes); });
    if (in_.accept("(")) in_.list(")", [&] { op.regions.push_back(region()); });
    in_.attributes(op.attributes);
    in_.expect(":");
    if (!std::ranges::equal(in_.types(), op.operands, {}, {}, [&](int id) { return module_.values[id].type; }))
      error(op.line, "the operands of {} do not have the types that it lists", op.name);
    if (!in_.accept_arrow()) in_.expected("`->`");
    share_with_successors(op);
    return in_.types();
  }

  void share_with_successors(Operation& op) const {
    if (op.successors.size() == 1) op.successors[0].operands = std::exchange(op.operands, {});
    if (op.successors.size() != 2) return;
    const Attribute* sizes = op.find("operandSegmentSizes");
    if (sizes == nullptr || sizes->numbers.size() != 3 || sizes->numbers[1] < 0 ||
        sizes->numbers[1] >= std::ssize(op.operands))
      error(op.line, "the operandSegmentSizes of {} do not fit its operands", op.name);
    const auto split = op.operands.begin() + 1 + sizes->numbers[1];
    op.successors[0].operands.assign(op.operands.begin() + 1, split);
    op.successors[1].operands.assign(split, op.operands.end());
    op.operands.resize(1);
  }

  Types custom(Operation& op, bool has_results) {
    if (op.name == "module" || op.name == "tt.func") return symbol(op);
    if (op.name == "scf.for") return for_loop(op);
    if (op.name == "scf.while") return while_loop(op);
    if (op.name == "scf.if") return branch(op);
    operands_and_attributes(op);
    Types types = has_more(op) ? listed_types() : Types();
    if (in_.accept_arrow() || in_.accept("to"))
      types = listed_types();
    else if (has_results)
      types = {implied_result(op.name, types)};
    if (op.name == "tt.split" && !types.empty()) types.push_back(types.back());
    return has_results ? types : Types();
  }

  /// Whether anything but its results' types and its location is left.
  bool has_more(const Operation& op) const {
    return in_.is_on(op.line) && in_.peek() != '}' && in_.peek_word() != "loc" && in_.peek_word() != "-";
  }

  /// Reads up to the types, if there are any.
  void operands_and_attributes(Operation& op) {
    const std::vector<std::string> unnamed = unnamed_attributes(op.name);
    size_t position = 0;
    Ids scales;
    Shape segments{1, 1, 1, 0, 0};
    while (has_more(op)) {
      const char next = in_.peek();
      if (in_.accept(":")) {
        if (in_.peek() != '%') break;  // the operands of tt.print come after a colon
      } else if (next == '%') {
        op.operands.push_back(use());
      } else if (next == '{') {
        in_.attributes(op.attributes);
      } else if (next == '^' && !scopes_.empty()) {
        Successor& successor = op.successors.emplace_back(Successor{label()});
        if (in_.accept("(")) in_.list(")", [&] { typed_uses(successor.operands); });
      } else if (std::string_view(",()[]|").find(next) != std::string_view::npos) {
        in_.accept({&next, 1});
      } else if (position < unnamed.size()) {
        op.attributes.push_back(in_.attribute(unnamed[position++]));
      } else if (op.name == "tt.dot_scaled" && in_.accept("scale")) {
        ++segments[op.operands.size() == 1 ? 3 : 4];
        scales.push_back(use());
      } else {
        const std::string name = generic_name(in_.name("an operand or an attribute"));
        op.attributes.push_back(in_.accept("=") || in_.peek() == '<' ? in_.attribute(name) : Attribute{name, "true"});
      }
    }
    op.operands.insert(op.operands.end(), scales.begin(), scales.end());
    if (op.name == "tt.dot_scaled") op.attributes.push_back({"operandSegmentSizes", "", segments});
  }

  /// A module or a function.
  Types symbol(Operation& op) {
    if (op.name == "module") op.name = "builtin.module";
    if (in_.peek_word() == "public" || in_.peek_word() == "private")
      op.attributes.push_back(in_.attribute("sym_visibility"));
    if (in_.peek() == '@') op.attributes.push_back(in_.attribute("sym_name"));
    const std::vector<Argument> entry = arguments();
    if (in_.accept_arrow()) in_.types();
    if (in_.accept("attributes")) in_.attributes(op.attributes);
    op.regions.push_back(region(entry));
    return {};
  }

  Types for_loop(Operation& op) {
    if (in_.accept("unsigned")) op.attributes.push_back({"unsignedCmp"});
    const std::string_view index = value_name();
    for (const std::string_view before : {"=", "to", "step"}) {
      in_.expect(before);
      op.operands.push_back(use());
    }
    std::vector<Argument> entry{{index, module_.values[op.operands[0]].type}};
    if (in_.accept("iter_args")) carried(op, entry);
    Types types = in_.accept_arrow() ? in_.types() : Types();
    if (in_.accept(":")) in_.type();
    op.regions.push_back(region(entry));
    in_.attributes(op.attributes);
    return types;
  }

  Types while_loop(Operation& op) {
    std::vector<Argument> entry;
    carried(op, entry);
    in_.expect(":");
    in_.types();
    if (!in_.accept_arrow()) in_.expected("`->`");
    Types types = in_.types();
    op.regions.push_back(region(entry));
    in_.expect("do");
    op.regions.push_back(region());
    if (in_.accept("attributes")) in_.attributes(op.attributes);
    return types;
  }

  Types branch(Operation& op) {
    op.operands.push_back(use());
    Types types = in_.accept_arrow() ? in_.types() : Types();
    op.regions.push_back(region());
    if (in_.accept("else")) op.regions.push_back(region());
    in_.attributes(op.attributes);
    return types;
  }

  Syntax in_;
  Module module_;
  std::vector<Scope> scopes_;
  std::unordered_map<std::string_view, Name> visible_;
  size_t operations_ = 0;
};

}  // namespace

const Attribute* Operation::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

Module parse(std::string_view text, std::string_view file) {
  if (text.size() > kMaxTextBytes) fail("{}: TTIR text may have at most {} MiB", file, kMaxTextBytes >> 20);
  return Parser(text, file).run();
}

}  // namespace kw::ttir
