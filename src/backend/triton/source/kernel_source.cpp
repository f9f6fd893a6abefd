// A value that is used once becomes part of the expression that uses it, unless its author named it, the line would be
// long, or a tile would then be computed in another order than the footprint model has counted.
#include "backend/triton/source/kernel_source.h"

#include <utility>

#include "backend/triton/source/spelling.h"
#include "passes/spiller.h"
#include "support/ranges.h"

namespace kw::triton {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr size_t kLongestPart = 56;

/// The memories that have been accessed since the last barrier.
struct Traffic {
  std::set<int> read, written;

  void add(const ir::Kernel& code, const Op& op) {
    if (is_access(op.code)) (is_write(op.code) ? written : read).insert(code.tensors[op.tensor].memory);
  }
  void add(const Traffic& other) {
    read.insert(other.read.begin(), other.read.end());
    written.insert(other.written.begin(), other.written.end());
  }
  static Traffic of(const ir::Kernel& code, const ir::Block& block) {
    Traffic traffic;
    ir::walk(block, [&](const Op& op) { traffic.add(code, op); });
    return traffic;
  }
};

class FunctionPrinter {
 public:
  FunctionPrinter(const Program& program, const TargetInfo& target, Shared& shared, bool is_helper = false)
      : program_(program),
        code_(program.code),
        target_(target),
        shared_(shared),
        is_helper_(is_helper),
        updated_(Traffic::of(code_, code_.body).written) {}

  KernelSource kernel(const std::string& name) {
    KernelSource source;
    std::vector<std::string> declared;
    for (size_t i = 0; i < code_.parameters.size(); ++i) {
      source.parameters.push_back(parameter(code_.parameters[i], program_.passing[i].kind));
      const bool is_stride = program_.passing[i].kind == Passing::Kind::stride;
      if (!source.parameters.back().empty())
        declared.push_back(source.parameters.back() + (is_stride ? ": tl.int64" : ""));
    }
    const ir::Block body = with_calls(code_.body);
    plan(body);
    block(body);
    source.text =
        "@triton.jit\n" + call_lines(0, "def " + name, declared, ":") + (text_.empty() ? "    pass\n" : text_);
    return source;
  }

 private:
  // Calls.

  /// The operations of each call give way to one, whose `message` is the name of the function.
  ir::Block with_calls(const ir::Block& block) {
    ir::Block result{block.arguments, {}, block.yields};
    for (const Op& op : block.ops) {
      Op& copy = result.ops.emplace_back(op);
      for (ir::Block& inner : copy.blocks) inner = with_calls(inner);
      const auto found = has_one_result(op.code) ? program_.calls.find(op.result()) : program_.calls.end();
      if (found == program_.calls.end()) continue;
      const Program::Call& call = found->second;
      const auto first = std::ranges::find_if(
          result.ops, [&](const Op& each) { return has_one_result(each.code) && each.result() >= call.first; });
      const ir::Block body{{}, {first, result.ops.end()}, {op.result()}};
      result.ops.erase(first, result.ops.end());
      Op made{Opcode::copy, {}, op.location, op.results};
      for (const Value argument : call.arguments)
        if (!code_[argument].constant && std::ranges::count(made.operands, argument) == 0)
          made.operands.push_back(argument);
      made.message = FunctionPrinter(program_, target_, shared_, true).helper(call.name, made.operands, body);
      result.ops.push_back(std::move(made));
    }
    return result;
  }

  std::string helper(const std::string& name, const ir::Values& arguments, const ir::Block& body) {
    std::vector<std::string> parameters;
    for (const Value argument : arguments)
      bind(argument, parameters.emplace_back(names_.take(parameters.empty() ? "x" : "y")));
    plan(body);
    block(body);
    const std::string rest =
        fmt::format("({}):\n{}    return {}\n", fmt::join(parameters, ", "), text_, strong(body.yields[0]));
    return define(name, rest);
  }

  /// `rest` is what follows the name. Gives the name that the function has in the module.
  std::string define(const std::string& name, const std::string& rest) {
    const auto [entry, is_new] = shared_.helper_names.try_emplace(rest);
    if (is_new) {
      entry->second = "_" + shared_.names.take(name);
      shared_.helpers += fmt::format("@triton.jit\ndef {}{}\n\n", entry->second, rest);
    }
    return entry->second;
  }

  // Which values get names.

  void plan(const ir::Block& body) {
    const auto count = [&](const ir::Values& values) {
      for (const Value value : values) ++uses_[value];
    };
    count(body.yields);
    ir::walk(body, [&](const Op& op) {
      count(op.operands);
      for (const ir::Block& inner : op.blocks) count(inner.yields);
      // Triton's IR gives a variable's name to each step toward it.
      for (const Value operand : has_one_result(op.code) ? op.operands : ir::Values())
        if (code_[operand].label == code_[op.result()].label) steps_.insert(operand);
    });
    indices_ = index_values(code_, body);
    plan_block(body);
  }

  void plan_block(const ir::Block& block) {
    analysis::ValueSet next(block.yields.begin(), block.yields.end());  // those that the next statement uses
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      for (const ir::Block& inner : op->blocks) plan_block(inner);
      const bool gives_one = has_one_result(op->code) && !is_write(op->code);
      const bool moves_freely = gives_one && indices_.contains(op->result());
      const bool is_steady = !is_access(op->code) || !updated_.contains(code_.tensors[op->tensor].memory);
      const bool joins =
          gives_one && is_steady && (moves_freely || next.contains(op->result())) && wants_no_name(*op, block);
      if (joins) joined_.insert(op->result());
      if (!joins && !moves_freely) next.clear();
      if (!moves_freely || joins) next.insert(op->operands.begin(), op->operands.end());
    }
  }

  bool wants_no_name(const Op& op, const ir::Block& block) {
    const Value value = op.result();
    const bool is_yielded = std::ranges::count(block.yields, value) > 0;
    return uses_[value] == 1 && (is_yielded || ((label_of(value).empty() || steps_.contains(value)) &&
                                                !is_access(op.code) && op.code != Opcode::matmul));
  }

  std::string label_of(Value value) const {
    // The result of a function has the name that its caller gave it.
    return is_helper_ && program_.calls.contains(value) ? "" : code_[value].label;
  }

  std::string fitting_name(const Op& op) const {
    static const std::map<Opcode, std::string_view> kNouns{
        {Opcode::add, "total"},  {Opcode::sub, "difference"}, {Opcode::mul, "product"},
        {Opcode::div, "ratio"},  {Opcode::quot, "quotient"},  {Opcode::rem, "remainder"},
        {Opcode::min, "least"},  {Opcode::max, "greatest"},   {Opcode::select, "chosen"},
        {Opcode::iota, "lanes"}, {Opcode::matmul, "acc"},     {Opcode::broadcast, "filled"},
        {Opcode::abs, "size"},   {Opcode::sqrt, "root"},      {Opcode::reshape, "total"},
        {Opcode::atomic, "old"}};
    const ir::Type& type = code_.type(op.result());
    if (std::string label = label_of(op.result()); !label.empty()) return label;
    if (op.code == Opcode::gather) return stem_of(code_.tensors[op.tensor]);
    if (type.dtype == boolean) return type.is_scalar() ? "holds" : "mask";
    if (type.dtype == i64 && op.code != Opcode::min && op.code != Opcode::select)
      return type.is_scalar() ? "index" : "offsets";
    if (is_integer(type.dtype) && type.is_scalar()) return "count";
    if (op.code == Opcode::reshape && code_.type(op.operands[0]).rank() < type.rank())
      return type.shape[0] > 1 ? "rows" : "columns";
    if (op.code == Opcode::copy) return op.message;
    if (op.code == Opcode::cast || op.code == Opcode::bitcast || op.code == Opcode::transpose) {
      const std::string& source = expression(op.operands[0]).text;
      const std::string_view suffix = op.code == Opcode::transpose ? "t" : short_name(type.dtype);
      return fmt::format("{}_{}", source.find_first_of("( [") == std::string::npos ? source : "as", suffix);
    }
    return std::string(kNouns.contains(op.code) ? kNouns.at(op.code) : name_of(op.code));
  }

  static std::string_view short_name(DType dtype) {
    return dtype == f32 ? "f32" : dtype == f16 ? "f16" : dtype == bf16 ? "bf16" : name_of(dtype);
  }
  /// Without what marks a pointer, or tells one spilled tile from another.
  static std::string stem_of(const ir::TensorInfo& tensor) {
    const std::string& name = tensor.name;
    return name.ends_with("_ptr") ? name.substr(0, name.size() - 4) : passes::spilled_value(tensor).value_or(name);
  }

  // Statements.

  void line(const std::string& statement) { text_ += std::string(indent_, ' ') + statement + "\n"; }
  void bind(Value value, const std::string& name) { expressions_[value] = {name}; }
  Expression expression(Value value) const {
    const ir::ValueInfo& info = code_[value];
    return info.constant ? constant_expression(*info.constant, info.type.dtype) : expressions_.at(value);
  }
  std::string strong(Value value) const { return typed(expression(value), code_.type(value).dtype).text; }
  std::vector<Expression> operands_of(const Op& op) const {
    return mapped(op.operands, [&](Value value) { return expression(value); });
  }

  /// Triton would make an int32 or a constant of an integer, and its interpreter a double of a float.
  std::string parameter(const ir::Parameter& parameter, Passing::Kind kind) {
    if (parameter.is_tensor()) {
      const ir::TensorInfo& tensor = code_.tensors[parameter.tensor];
      if (kind == Passing::Kind::errors) return errors_ = names_.take("errors_ptr");
      const bool is_spilled = passes::spilled_value(tensor).has_value();
      return pointers_[parameter.tensor] = names_.take(stem_of(tensor) + (is_spilled ? "_scratch" : "_ptr"));
    }
    std::string name = names_.take(code_[parameter.scalar].name);
    expressions_[parameter.scalar] = {.text = name, .is_plain = kind == Passing::Kind::stride};
    if (kind == Passing::Kind::stride) return name;
    const bool is_asked = kind == Passing::Kind::program_id || kind == Passing::Kind::program_count;
    line(is_asked ? fmt::format("{} = tl.{}(0).to(tl.int64)", name,
                                kind == Passing::Kind::program_id ? "program_id" : "num_programs")
                  : fmt::format("{0} = tl.cast({0}, {1})", name, triton_dtype(code_.type(parameter.scalar).dtype)));
    return is_asked ? "" : name;
  }

  /// The threads of a GPU's program do not otherwise wait for one another, nor an Ascend core's loads for its stores.
  void wait_for_traffic(const Traffic& next) {
    const auto meet = [](const std::set<int>& a, const std::set<int>& b) {
      return std::ranges::find_first_of(a, b) != a.end();
    };
    if (!meet(traffic_.written, next.read) && !meet(traffic_.read, next.written) &&
        (is_ascend(target_) || !meet(traffic_.written, next.written)))
      return;
    line("tl.debug_barrier()");
    traffic_ = {};
  }
  void order(const Op& access) {
    Traffic own;
    own.add(code_, access);
    wait_for_traffic(own);
    traffic_.add(own);
  }

  void value(const Op& op) {
    const std::string pointer = op.tensor >= 0 ? pointers_.at(op.tensor) : "";
    Expression made;
    if (op.code == Opcode::copy)
      made = {fmt::format("{}({})", op.message,
                          fmt::join(mapped(op.operands, [&](Value each) { return strong(each); }), ", "))};
    else
      made = spelled(code_, op, operands_of(op), pointer, target_);
    const bool is_alias = !op.operands.empty() && made.text == expression(op.operands[0]).text;
    const bool is_named = made.binds == Binds::atom && made.text.find('(') == std::string::npos;
    const bool is_short = made.text.size() <= kLongestPart || op.code == Opcode::reduce;
    if ((is_named && (is_alias || (op.code == Opcode::reshape && label_of(op.result()).empty()))) ||
        (joined_.contains(op.result()) && (is_short || ends_block_.contains(op.result())))) {
      expressions_[op.result()] = made;
      return;
    }
    const std::string name = names_.take(fitting_name(op));
    if (is_access(op.code)) {
      const auto [function, arguments] = access_call(code_, op, operands_of(op), pointer);
      text_ += call_lines(indent_, fmt::format("{} = {}", name, function), arguments);
    } else {
      line(fmt::format("{} = {}", name, made.text));
    }
    expressions_[op.result()] = {name, Binds::atom, made.is_weak, false, made.is_index};
  }

  /// From the last check to the first, each that has failed replaces what is to be reported.
  void report(const std::vector<const Op*>& checks) {
    size_t count = 0;
    for (const Op* check : checks) count = std::max(count, check->operands.size());
    const auto failure = [&](const Op* check) {
      std::vector<std::string> words = mapped(operands_of(*check), &Expression::text);
      words[0] = std::to_string(shared_.number_of(*check));
      words.resize(count, "0");
      return words;
    };
    for (const Op* check : checks) shared_.number_of(*check);
    std::vector<std::string> words = failure(checks.back());
    for (size_t i = checks.size() - 1; i-- > 0;) {
      std::vector<std::string> arguments = failure(checks[i]);
      arguments.insert(arguments.begin(), expression(checks[i]->operands[0]).text);
      arguments.insert(arguments.end(), words.begin(), words.end());
      for (size_t word = 0; word < count && i + 2 == checks.size(); ++word)
        words[word] = names_.take(word == 0 ? "check" : "shown");
      text_ += call_lines(indent_, fmt::format("{} = {}", fmt::join(words, ", "), chooser(count)), arguments);
    }
    words.insert(words.begin(), errors_);
    text_ += call_lines(indent_, "_report", words);
  }

  /// A function that gives the first so many of its values if a check has failed, and otherwise the rest.
  std::string chooser(size_t count) {
    std::vector<std::string> own, later, chosen;
    for (size_t word = 0; word < count; ++word) {
      own.push_back(word == 0 ? "check" : std::string(1, static_cast<char>('a' + word - 1)));
      later.push_back("later_" + own.back());
      chosen.push_back(fmt::format("tl.where(holds, {}, {})", later.back(), own.back()));
    }
    return define("unless", fmt::format("(holds, {}, {}):\n    return {}\n", fmt::join(own, ", "),
                                        fmt::join(later, ", "), fmt::join(chosen, ", ")));
  }

  /// All at once, where one of them reads what another replaces.
  void assign(const std::vector<std::string>& names, const ir::Values& values) {
    std::vector<std::string> left, right;
    bool at_once = false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (strong(values[i]) == names[i]) continue;
      right.push_back(strong(values[i]));
      at_once =
          at_once || std::ranges::any_of(left, [&](const std::string& name) { return mentions(right.back(), name); });
      left.push_back(names[i]);
    }
    if (at_once) return line(fmt::format("{} = {}", fmt::join(left, ", "), fmt::join(right, ", ")));
    for (size_t i = 0; i < left.size(); ++i) line(fmt::format("{} = {}", left[i], right[i]));
  }

  std::vector<std::string> name_results(const Op& op) {
    std::vector<std::string> names;
    for (size_t i = 0; i < op.results.size(); ++i) {
      std::string label = op.code == Opcode::loop ? label_of(op.blocks[0].arguments[1 + i]) : "";
      if (label.empty()) label = label_of(op.results[i]);
      const bool is_sum = code_.is_tile(op.results[i]) && op.code == Opcode::loop;
      bind(op.results[i], names.emplace_back(names_.take(!label.empty() ? label : is_sum ? "acc" : "value")));
    }
    return names;
  }

  void suite(const std::string& head, const ir::Block& body, const std::vector<std::string>& results,
             const std::string& last = "") {
    line(head);
    const size_t length = text_.size();
    indent_ += 4;
    block(body);
    assign(results, body.yields);
    if (!last.empty()) line(last);
    if (text_.size() == length) line("pass");
    indent_ -= 4;
  }

  void loop(const Op& op) {
    const ir::Block& body = op.blocks[0];
    const std::vector<std::string> names = name_results(op);
    assign(names, {op.operands.begin() + ir::kRangeOperands, op.operands.end()});
    for (size_t i = 0; i < names.size(); ++i) bind(body.arguments[1 + i], names[i]);
    const std::string label = label_of(body.arguments[0]);
    const std::string index = names_.take(label.empty() ? std::string(1, "ijk"[std::min<size_t>(depth_, 2)]) : label);

    // A trip follows the one before, but tasks write apart.
    Traffic again = Traffic::of(code_, body);
    wait_for_traffic(again);
    if (depth_ == 0 && program_.loops_over_tasks)
      std::erase_if(again.written, [&](int memory) { return !again.read.contains(memory); });
    const Traffic before = traffic_;
    traffic_.add(again);
    ++depth_;
    const std::vector<Expression> bounds = operands_of(op);
    if (op.is_while) {
      bind(body.arguments[0], index);
      line(fmt::format("{} = {}", index, strong(op.operands[0])));
      suite(fmt::format("while {} & ({} < {}):", names[0], index, bounds[1].within(Binds::sum)), body, names,
            fmt::format("{} += {}", index, bounds[2].text));
    } else {
      // The index is an int32 if the bounds are, and one of Python's integers in Triton's interpreter.
      const bool is_narrow = std::all_of(bounds.begin(), bounds.begin() + 3, std::mem_fn(&Expression::is_weak));
      expressions_[body.arguments[0]] = {index, Binds::atom, true, true, !is_narrow};
      const std::string step = bounds[2].text == "1" ? "" : ", " + bounds[2].text;
      const std::string begin = bounds[0].text == "0" && step.empty() ? "" : bounds[0].text + ", ";
      suite(fmt::format("for {} in range({}{}{}):", index, begin, bounds[1].text, step), body, names);
    }
    --depth_;
    traffic_.add(before);
  }

  /// A load that a branch guards, and nothing else.
  bool guarded_load(const Op& op) {
    const std::vector<Op>& ops = op.blocks[0].ops;
    const auto is_joined = [&](const Op& each) { return has_one_result(each.code) && joined_.contains(each.result()); };
    if (op.results.size() != 1 || ops.empty() || ops.back().code != Opcode::gather ||
        ops.back().results != op.blocks[0].yields || !op.blocks[1].ops.empty() ||
        !std::all_of(ops.begin(), ops.end() - 1, is_joined) || code_.is_tile(op.result()))
      return false;
    for (const Op& each : std::span(ops).first(ops.size() - 1)) value(each);
    order(ops.back());
    const std::string label = label_of(op.result()),
                      name = names_.take(label.empty() ? fitting_name(ops.back()) : label);
    const std::string address =
        access_call(code_, ops.back(), operands_of(ops.back()), pointers_.at(ops.back().tensor)).second[0];
    text_ += call_lines(indent_, name + " = _load_if",
                        {expression(op.operands[0]).text, address, strong(op.blocks[1].yields[0])});
    bind(op.result(), name);
    return true;
  }

  void branch(const Op& op) {
    if (guarded_load(op)) return;
    const std::vector<std::string> names = name_results(op);
    const Traffic before = traffic_;
    suite(fmt::format("if {}:", expression(op.operands[0]).text), op.blocks[0], names);
    const Traffic after = std::exchange(traffic_, before);
    if (!names.empty() || !op.blocks[1].ops.empty()) suite("else:", op.blocks[1], names);
    traffic_.add(after);
  }

  void block(const ir::Block& block) {
    ends_block_.insert(block.yields.begin(), block.yields.end());
    std::vector<const Op*> checks;
    for (const Op& op : block.ops) {
      if (is_access(op.code)) order(op);
      if (op.code == Opcode::loop) {
        loop(op);
      } else if (op.code == Opcode::branch) {
        branch(op);
      } else if (op.code == Opcode::check) {
        checks.push_back(&op);
      } else if (op.code == Opcode::scatter) {
        const auto [function, arguments] = access_call(code_, op, operands_of(op), pointers_.at(op.tensor));
        text_ += call_lines(indent_, function, arguments);
      } else {
        value(op);
      }
    }
    if (!checks.empty()) report(checks);
  }

  const Program& program_;
  const ir::Kernel& code_;
  const TargetInfo& target_;
  Shared& shared_;
  bool is_helper_;
  std::set<int> updated_;  // the memories that the program writes
  Names names_;
  std::string errors_;
  std::map<int, std::string> pointers_;
  ir::ValueMap<Expression> expressions_;
  ir::ValueMap<int> uses_;
  analysis::ValueSet indices_, joined_, ends_block_, steps_;
  Traffic traffic_;
  std::string text_;
  size_t indent_ = 4, depth_ = 0;
};

}  // namespace

size_t Shared::number_of(const ir::Op& check) {
  const std::string message = fmt::format("{}:{}: {}", check.location.file, check.location.line, check.message);
  if (std::ranges::count(errors, message) == 0) errors.push_back(message);
  return std::ranges::find(errors, message) - errors.begin() + 1;
}

KernelSource kernel_source(const Program& program, const std::string& name, const TargetInfo& target, Shared& shared) {
  return FunctionPrinter(program, target, shared).kernel(name);
}

}  // namespace kw::triton
