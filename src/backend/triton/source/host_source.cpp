#include "backend/triton/source/host_source.h"

#include "backend/triton/hazards.h"
#include "backend/triton/source/spelling.h"
#include "passes/rewrite.h"
#include "passes/spiller.h"
#include "support/ranges.h"

namespace kw::triton {
namespace {

std::string signature_type(DType dtype) {
  if (dtype == bf16) return "bf16";
  return fmt::format("{}{}", is_float(dtype) ? "fp" : "i", bits_of(dtype));
}

class HostPrinter {
 public:
  HostPrinter(ir::Kernel& kernel, const TargetInfo& target, Shared& shared)
      : kernel_(kernel), target_(target), shared_(shared), stage_count_(stages_in(kernel).size()) {}

  HostSource print() {
    source_.function = shared_.names.take("run_" + kernel_.name);
    names_ = shared_.names;
    find_what_the_host_knows(kernel_.body);
    size_launches();
    find_needs(kernel_.body);
    const std::vector<std::string> parameters = prologue();
    block(kernel_.body);
    for (const std::string& statement : write_backs_) line(statement);
    source_.text += call_lines(0, "def " + source_.function, parameters, ":") + "    import torch\n\n" + text_;
    return source_;
  }

 private:
  using Op = ir::Op;
  using Opcode = ir::Opcode;
  using Value = ir::Value;

  // What the host must compute.

  bool knows(Value value) const {
    return kernel_[value].constant || !kernel_[value].name.empty() || known_.contains(value);
  }

  void find_what_the_host_knows(const ir::Block& block) {
    known_.insert(block.arguments.begin(), block.arguments.end());
    for (const Op& op : block.ops) {
      if (op.code == Opcode::parallel) continue;
      for (const ir::Block& inner : op.blocks) find_what_the_host_knows(inner);
      const bool has_operands = std::ranges::all_of(op.operands, [&](Value operand) { return knows(operand); });
      if (!is_map(op.code) || (has_operands && passes::runs_on_host(kernel_, op)))
        known_.insert(op.results.begin(), op.results.end());
    }
  }

  /// Writes, before each stage, the number of its programs and the sizes of their slabs.
  void size_launches() {
    const analysis::ScalarFacts facts(kernel_);
    const auto is_known = [&](Value value) { return kernel_.type(value).dtype == i64 && knows(value); };
    std::vector<Program> programs;
    for (const Op* stage : stages_in(kernel_)) programs.push_back(program_of(kernel_, *stage, target_));
    passes::for_outermost_parallel(kernel_, kernel_.body, [&](const Op& stage, ir::Builder out) {
      Launch& launch = launches_[stage.blocks[0].arguments[0]];
      launch.program = std::move(programs[launches_.size() - 1]);
      const auto fold = [&](Opcode code, Value a, int64_t b) { return out.fold(code, {a, kernel_.constant(b)}); };
      const bool is_counted = std::ranges::all_of(stage.operands, is_known);
      Value tasks = kernel_.constant(is_counted ? 1 : launch.program.count);
      for (const analysis::Range& range :
           is_counted ? analysis::ranges_of(kernel_, stage) : std::vector<analysis::Range>()) {
        const Value length = out.fold(Opcode::sub, {range.end, range.begin});
        const Value rounded = out.fold(Opcode::add, {length, fold(Opcode::sub, range.step, 1)});
        tasks = out.fold(Opcode::mul, {tasks, out.fold(Opcode::div, {rounded, range.step})});
      }
      launch.programs = fold(Opcode::max, fold(Opcode::min, tasks, launch.program.count), 1);
      kernel_[launch.programs].label = "programs";
      ir::walk(stage.blocks[0], [&](const Op& op) {
        if (op.code != Opcode::alloc) return;
        Value count = kernel_.constant(1);
        for (const Value size : op.operands) {
          const std::optional<Value> bound = passes::upper_bound(out, facts, size, is_known);
          if (!bound)
            ir::fail_at(op.location,
                        "the size of `{}` depends on data, and Triton cannot allocate; bound it with minimum()",
                        kernel_.tensors[op.tensor].name);
          count = out.fold(Opcode::mul, {count, fold(Opcode::max, *bound, 0)});
        }
        const int64_t unit = slab_alignment(kernel_.tensors[op.tensor].dtype);
        slabs_[op.tensor] = fold(Opcode::mul, fold(Opcode::div, fold(Opcode::add, count, unit - 1), unit), unit);
      });
    });
  }

  /// Backwards, so that each value's uses are counted before its own operands are.
  void find_needs(const ir::Block& block) {
    const auto need = [&](const ir::Values& values, int times) {
      for (const Value value : values) uses_[value] += times;
    };
    need(block.yields, 2);
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      if (op->code == Opcode::parallel) {
        const Launch& launch = launches_.at(op->blocks[0].arguments[0]);
        need({launch.programs}, 2);
        for (const Passing& passing : launch.program.passing) {
          if (passing.kind == Passing::Kind::scalar) need({passing.value}, 2);
          const bool has_slab = passing.kind == Passing::Kind::slab || passing.kind == Passing::Kind::pointer;
          if (has_slab && slabs_.contains(passing.tensor)) need({slabs_[passing.tensor]}, 1);
        }
        continue;
      }
      for (const ir::Block& inner : op->blocks) find_needs(inner);
      const bool is_for_stages = op->code == Opcode::view || op->code == Opcode::strided;
      if (!is_for_stages && (!is_map(op->code) || uses_[op->result()] > 0))
        need(op->operands, op->code == Opcode::div || op->code == Opcode::mod ? 2 : 1);
    }
  }

  // Statements.

  void line(const std::string& statement) { text_ += std::string(indent_, ' ') + statement + "\n"; }

  Expression expression(Value value) const {
    if (const std::optional<Number>& constant = kernel_[value].constant)
      return {literal(*constant, kernel_.type(value).dtype), Binds::unary};
    return expressions_.at(value);
  }
  std::string text(Value value) const { return expression(value).text; }
  std::vector<std::string> texts(std::span<const Value> values) const {
    return mapped(values, [&](Value value) { return text(value); });
  }
  std::string name(Value value, std::string_view otherwise) {
    const std::string& label = kernel_[value].label;
    return (expressions_[value] = {names_.take(label.empty() ? otherwise : label)}).text;
  }

  std::vector<std::string> prologue() {
    std::vector<std::string> parameters, all_tensors;
    for (const ir::Parameter& parameter : kernel_.parameters) {
      parameters.push_back(
          names_.take(parameter.is_tensor() ? kernel_.tensors[parameter.tensor].name : kernel_[parameter.scalar].name));
      if (!parameter.is_tensor()) expressions_[parameter.scalar] = {parameters.back()};
      if (parameter.is_tensor()) tensors_[parameter.tensor] = parameters.back();
    }
    ir::ValueMap<std::string> sizes;
    for (const auto& [tensor, variable] : tensors_) {
      for (const std::string& statement : take_sizes(kernel_, kernel_.tensors[tensor], variable, names_, sizes))
        line(statement);
      all_tensors.push_back((kernel_.tensors[tensor].role == ir::Role::list ? "*" : "") + variable);
    }
    for (const auto& [size, variable] : sizes) expressions_[size] = {variable};
    device_ = names_.take("device");
    if (all_tensors.empty())
      line(device_ + " = None");
    else
      text_ += call_lines(indent_, device_ + " = _device_of", all_tensors);
    for (auto& [tensor, variable] : tensors_) lay_out(tensor, variable);
    return parameters;
  }

  void lay_out(int tensor, std::string& variable) {
    const ir::TensorInfo& info = kernel_.tensors[tensor];
    if (info.role == ir::Role::list) {
      lists_[tensor] = {variable, names_.take(variable + "_table")};
      variable = names_.take(variable + "_joined");
      return line(fmt::format("{}, {} = _joined({}, {}, {}, {}, {})", variable, lists_[tensor].second,
                              string_literal(info.name), lists_[tensor].first, torch_dtype(info.dtype), info.rank,
                              device_));
    }
    const bool is_viewed = std::ranges::any_of(kernel_.tensors, [&](const ir::TensorInfo& other) {
      return other.role == ir::Role::view && other.source == tensor;
    });
    if (!is_viewed && info.unit_axis < 0) return;
    const std::string laid_out =
        fmt::format("_laid_out({}, {})", variable, is_viewed ? "None" : std::to_string(info.unit_axis));
    if (is_read_only(info.role)) return line(fmt::format("{} = {}", variable, laid_out));
    const std::string given = names_.take("given_" + variable);
    line(fmt::format("{0}, {1} = {1}, {2}", given, variable, laid_out));
    write_backs_.push_back(fmt::format("_write_back({}, {})", given, variable));
  }

  Expression arithmetic(const Op& op) const {
    static const std::map<Opcode, std::pair<std::string_view, Binds>> kSigns{
        {Opcode::add, {"+", Binds::sum}},        {Opcode::sub, {"-", Binds::sum}},
        {Opcode::mul, {"*", Binds::product}},    {Opcode::div, {"//", Binds::product}},
        {Opcode::mod, {"%", Binds::product}},    {Opcode::eq, {"==", Binds::comparison}},
        {Opcode::ne, {"!=", Binds::comparison}}, {Opcode::lt, {"<", Binds::comparison}},
        {Opcode::le, {"<=", Binds::comparison}}, {Opcode::bit_and, {"&", Binds::bit_and}},
        {Opcode::bit_or, {"|", Binds::bit_or}}};
    const Expression a = expression(op.operands[0]), b = expression(op.operands.back());
    if (op.code == Opcode::neg) return {"-" + a.within(Binds::atom), Binds::unary};
    if (op.code == Opcode::select) return {fmt::format("({} if {} else {})", text(op.operands[1]), a.text, b.text)};
    if (!kSigns.contains(op.code)) return {fmt::format("{}({}, {})", name_of(op.code), a.text, b.text)};
    const auto [sign, binds] = kSigns.at(op.code);
    const Expression result = infix(a, sign, b, binds);
    // The check of a divisor may come after the division.
    const bool may_divide_by_zero =
        binds == Binds::product && op.code != Opcode::mul && kernel_.known(op.operands[1]).value_or(0) == 0;
    return may_divide_by_zero ? Expression{fmt::format("({} if {} else 0)", result.text, b.text)} : result;
  }

  void compute(const Op& op) {
    constexpr size_t kLongestPart = 48;
    if (uses_[op.result()] == 0) return;
    const Expression made = arithmetic(op);
    if (uses_[op.result()] == 1 && made.text.size() <= kLongestPart)
      expressions_[op.result()] = made;
    else
      line(fmt::format("{} = {}", name(op.result(), kernel_.type(op.result()).dtype == boolean ? "holds" : "count"),
                       made.text));
  }

  std::string allocate(int tensor, const std::string& sizes) {
    const ir::TensorInfo& info = kernel_.tensors[tensor];
    const std::optional<std::string> spilled = passes::spilled_value(info);
    tensors_[tensor] = names_.take(spilled ? *spilled + "_scratch" : info.name);
    line(fmt::format("{} = torch.empty({}, dtype={}, device={})", tensors_[tensor], sizes, torch_dtype(info.dtype),
                     device_));
    return tensors_[tensor];
  }

  std::string argument(const Program& program, size_t position, const std::string& programs,
                       const std::string& errors) {
    const auto [kind, tensor, axis, value] = program.passing[position];
    if (kind == Passing::Kind::errors) return errors;
    if (kind == Passing::Kind::two) return "2";
    if (kind == Passing::Kind::table) return lists_.at(tensor).second;
    if (kind == Passing::Kind::stride) return fmt::format("{}.stride({})", tensors_.at(tensor), axis);
    if (kind == Passing::Kind::slab) return text(slabs_.at(tensor));
    if (kind == Passing::Kind::scalar) {
      const DType dtype = kernel_.type(value).dtype;
      if (dtype == i64) return text(value);
      return fmt::format("{}({})",
                         dtype == f32   ? "float"
                         : dtype == f64 ? "_bits"
                         : dtype == u64 ? "_signed"
                                        : "int",
                         text(value));
    }
    if (!tensors_.contains(tensor))
      allocate(tensor, fmt::format("{} * {}", programs, expression(slabs_.at(tensor)).within(Binds::product)));
    const int pointer = program.code.parameters[position].tensor;
    const DType dtype = program.code.tensors[pointer].dtype;
    const bool is_as_it_is = dtype == kernel_.tensors[tensor].dtype && !program.gathered.contains(pointer);
    return is_as_it_is ? tensors_.at(tensor) : fmt::format("_memory({}, {})", tensors_.at(tensor), torch_dtype(dtype));
  }

  void launch(const Op& stage) {
    const auto& [program, count] = launches_.at(stage.blocks[0].arguments[0]);
    const std::string suffix = stage_count_ > 1 ? fmt::format("_stage{}", ++stages_so_far_) : "";
    const std::string function =
        shared_.names.take(kernel_.name + suffix + (kernel_.name.ends_with("kernel") ? "" : "_kernel"));
    for (const Hazard& hazard : hazards(program.code, target_))
      if (hazard.kind != Hazard::Kind::scalar_loop) internal_error("the Triton for " + to_string(hazard));
    const KernelSource printed = kernel_source(program, function, target_, shared_);
    source_.text += printed.text + "\n\n";

    std::string errors;
    if (std::ranges::count(program.passing, Passing::Kind::errors, &Passing::kind) > 0)
      line(fmt::format("{} = torch.zeros(({}, {}), dtype=torch.int64, device={})", errors = names_.take("errors"),
                       text(count), kErrorWords, device_));
    std::vector<std::string> arguments, signature;
    for (size_t i = 0; i < program.passing.size(); ++i) {
      if (printed.parameters[i].empty()) continue;
      arguments.push_back(argument(program, i, text(count), errors));
      const ir::Parameter& parameter = program.code.parameters[i];
      const std::string type = parameter.is_tensor()
                                   ? "*" + signature_type(program.code.tensors[parameter.tensor].dtype)
                                   : signature_type(program.code.type(parameter.scalar).dtype);
      signature.push_back(fmt::format("{}={}", printed.parameters[i], string_literal(type)));
    }
    // A product that is rounded before it is added gives the same bits on every device.
    if (!is_ascend(target_)) arguments.insert(arguments.end(), {"num_warps=8", "enable_fp_fusion=False"});
    text_ += call_lines(indent_, fmt::format("{}[({},)]", function, text(count)), arguments);
    if (!errors.empty()) line(fmt::format("_raise_first({})", errors));
    source_.entries += fmt::format("    {{\n        \"fn\": {},\n{}        \"constants\": {{}},\n    }},\n", function,
                                   call_lines(8, "\"signature\": dict", signature, ","));
  }

  void check(const Op& op) {
    std::vector<std::string> arguments = texts(op.operands);
    arguments[0] = std::to_string(shared_.number_of(op));
    line(fmt::format("if not {}:", text(op.operands[0])));
    text_ += call_lines(indent_ + 4, "_fail", arguments);
  }

  void suite(const std::string& head, const ir::Block& body, const std::vector<std::string>& results,
             const std::string& first = "") {
    line(head);
    const size_t length = text_.size();
    indent_ += 4;
    if (!first.empty()) line(first);
    block(body);
    if (!results.empty()) line(fmt::format("{} = {}", fmt::join(results, ", "), fmt::join(texts(body.yields), ", ")));
    if (text_.size() == length) line("pass");
    indent_ -= 4;
  }

  void control(const Op& op) {
    const std::vector<std::string> results = mapped(op.results, [&](Value result) { return name(result, "value"); });
    if (op.code == Opcode::branch) {
      suite(fmt::format("if {}:", text(op.operands[0])), op.blocks[0], results);
      if (!results.empty() || !op.blocks[1].ops.empty()) suite("else:", op.blocks[1], results);
      return;
    }
    const ir::Block& body = op.blocks[0];
    for (size_t i = 0; i < results.size(); ++i) {
      line(fmt::format("{} = {}", results[i], text(op.operands[ir::kRangeOperands + i])));
      expressions_[body.arguments[1 + i]] = {results[i]};
    }
    const std::string range = fmt::to_string(fmt::join(texts(kernel_.operands(op, ir::Group::ranges)), ", "));
    suite(fmt::format("for {} in range({}):", name(body.arguments[0], "i"), range), body, results,
          op.is_while ? fmt::format("if not {}:\n{}break", results[0], std::string(indent_ + 8, ' ')) : "");
  }

  void block(const ir::Block& block) {
    for (const Op& op : block.ops) {
      if (is_map(op.code)) {
        compute(op);
      } else if (op.code == Opcode::parallel) {
        launch(op);
      } else if (is_control(op.code)) {
        control(op);
      } else if (op.code == Opcode::check) {
        check(op);
      } else if (op.code == Opcode::alloc) {
        allocate(op.tensor, fmt::format("[{}]", fmt::join(texts(op.operands), ", ")));
      } else if (op.code == Opcode::pick) {
        tensors_[op.tensor] =
            fmt::format("{}[{}]", lists_.at(kernel_.tensors[op.tensor].source).first, text(op.operands[0]));
      } else if (op.code == Opcode::size) {
        line(fmt::format("{} = {}.shape[{}]", name(op.result(), "size"), tensors_.at(op.tensor), op.axis));
      } else if (op.code == Opcode::load) {
        line(fmt::format("{} = {}.item()", name(op.result(), "value"), tensors_.at(op.tensor)));
      } else if (!declares_tensor(op.code)) {
        ir::fail_at(op.location, "`{}` is left to the host; `make_stages` must run first", name_of(op.code));
      }
    }
  }

  struct Launch {
    Program program;
    Value programs;
  };

  ir::Kernel& kernel_;
  const TargetInfo& target_;
  Shared& shared_;
  size_t stage_count_, stages_so_far_ = 0;
  HostSource source_;
  Names names_;
  std::string device_, text_;
  size_t indent_ = 4;
  analysis::ValueSet known_;
  ir::ValueMap<Launch> launches_;  // by the stage's first index
  std::map<int, Value> slabs_;
  ir::ValueMap<int> uses_;  // at least 2 for one that needs a name
  ir::ValueMap<Expression> expressions_;
  std::map<int, std::string> tensors_;
  std::map<int, std::pair<std::string, std::string>> lists_;  // the list as it was given, and its table
  std::vector<std::string> write_backs_;
};

}  // namespace

std::vector<std::string> take_sizes(const ir::Kernel& kernel, const ir::TensorInfo& tensor, const std::string& variable,
                                    Names& names, ir::ValueMap<std::string>& sizes) {
  std::vector<std::string> wanted, named;
  const ir::ValueMap<std::string> before = sizes;
  for (const ir::Value size : tensor.shape) {
    const std::optional<int64_t> known = kernel.known(size);
    wanted.push_back(known ? std::to_string(*known) : before.contains(size) ? before.at(size) : "None");
    if (wanted.back() != "None") continue;
    if (!sizes.contains(size)) sizes[size] = names.take(kernel[size].name);
    named.push_back(sizes[size]);
  }
  if (tensor.role == ir::Role::list) {
    if (!named.empty()) return {fmt::format("{} = len({})", named[0], variable)};
    return {fmt::format("if len({}) != {}:", variable, wanted[0]),
            fmt::format("    raise ValueError(f\"`{}` must have {{{}}} tensors\")", tensor.name, wanted[0])};
  }
  wanted.insert(wanted.begin(), {string_literal(tensor.name), variable, torch_dtype(tensor.dtype)});
  const std::string left = named.empty()       ? ""
                           : named.size() == 1 ? fmt::format("({},) = ", named[0])
                                               : fmt::format("{} = ", fmt::join(named, ", "));
  std::vector<std::string> statements{fmt::format("{}_sizes({})", left, fmt::join(wanted, ", "))};
  if (named.size() > sizes.size() - before.size())  // it has one size twice
    statements.push_back(take_sizes(kernel, tensor, variable, names, sizes)[0]);
  return statements;
}

HostSource host_source(ir::Kernel kernel, const TargetInfo& target, Shared& shared) {
  return HostPrinter(kernel, target, shared).print();
}

}  // namespace kw::triton
