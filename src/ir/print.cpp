#include <algorithm>
#include <iomanip>
#include <sstream>

#include "ir/schedule_text.h"
#include "ir/text.h"

namespace kw::ir {
namespace {

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel) {}

  std::string run() {
    out_ << (kernel_.scheduled ? "scheduled "
             : kernel_.lowered ? "lowered "
                               : "")
         << "kernel @" << kernel_.name << at(kernel_.location) << " {\n";
    for (const Value size : kernel_.sizes) out_ << "  size " << name(size) << '\n';
    for (const Parameter& parameter : kernel_.parameters) {
      if (parameter.is_tensor()) {
        const TensorInfo& tensor = kernel_.tensors[parameter.tensor];
        out_ << "  " << name_of(tensor.role) << declaration(tensor, tensor.shape)
             << (tensor.role == Role::list ? fmt::format(" rank {}", tensor.rank) : "") << layout(parameter.tensor)
             << at(tensor.location) << '\n';
      } else {
        out_ << "  scalar " << name(parameter.scalar) << " : " << type(parameter.scalar) << '\n';
      }
    }
    for (size_t i = 0; i < kernel_.buffers.size(); ++i)
      out_ << "  buffer #" << i << " : " << name_of(kernel_.buffers[i].dtype) << print_clauses(kernel_.buffers[i])
           << '\n';
    block(kernel_.body, 0);
    out_ << '\n';
    return out_.str();
  }

 private:
  static std::string quote(const std::string& text) { return (std::ostringstream() << std::quoted(text)).str(); }

  /// The file is written only where it changes.
  std::string at(const Location& location) {
    const bool same_file = file_ == location.file;
    file_ = location.file;
    return fmt::format("  at {}{}", same_file ? "" : quote(location.file) + ":", location.line);
  }

  std::string name(Value value) {
    const ValueInfo& info = kernel_[value];
    if (!info.name.empty()) return "%" + info.name;
    if (!info.constant) return fmt::format("%{}", numbers_.try_emplace(value, numbers_.size()).first->second);
    const DType dtype = info.type.dtype;
    if (dtype == boolean) return info.constant->integer() != 0 ? "true" : "false";
    if (dtype == i64) return std::to_string(info.constant->integer());
    if (is_integer(dtype)) return fmt::format("{}({})", name_of(dtype), integer_value(*info.constant, dtype));
    return fmt::format("{}({:.{}g})", name_of(dtype), info.constant->real(), dtype == f64 ? 17 : 9);
  }

  /// Strided views are numbered, like values.
  std::string name(int tensor) {
    if (kernel_.tensors[tensor].role != Role::strided) return kernel_.tensors[tensor].name;
    return std::to_string(views_.try_emplace(tensor, views_.size()).first->second);
  }

  std::string names(std::span<const Value> values) {
    std::vector<std::string> items;
    for (const Value value : values) items.push_back(name(value));
    return fmt::to_string(fmt::join(items, ", "));
  }

  /// Nothing for a tile that is always full.
  std::string extents(Value value) {
    const ValueInfo& info = kernel_[value];
    const auto is_full = [&](Value extent, int64_t capacity) { return kernel_.known(extent) == capacity; };
    if (info.extents.empty() || std::ranges::equal(info.extents, info.type.shape, is_full)) return "";
    return "[" + names(info.extents) + "]";
  }

  std::string type(Value value) {
    return to_string(kernel_.type(value)) + extents(value) + print_clauses(kernel_[value].schedule);
  }

  std::string layout(int index) const {
    const TensorInfo& tensor = kernel_.tensors[index];
    std::string text;
    if (tensor.unit_axis >= 0) text += fmt::format(" unit_axis {}", tensor.unit_axis);
    if (tensor.block > 0) text += fmt::format(" block {}", tensor.block);
    if (tensor.source < 0 && tensor.memory >= 0 && tensor.memory != index)
      text += " overlaps @" + kernel_.tensors[tensor.memory].name;
    if (tensor.twin >= 0) text += " twin @" + kernel_.tensors[tensor.twin].name;
    return text;
  }

  std::string declaration(const TensorInfo& tensor, const Values& shape) {
    return fmt::format(" @{} : {}[{}]", tensor.name, name_of(tensor.dtype), names(shape));
  }

  void block(const Block& block, int level) {
    const std::string indent(2 * static_cast<size_t>(level), ' ');
    for (const Op& op : block.ops) {
      out_ << indent << "  ";
      operation(op, level + 1);
      out_ << '\n';
    }
    if (!block.yields.empty()) out_ << indent << "  yield " << names(block.yields) << '\n';
    out_ << indent << '}';
  }

  void operation(const Op& op, int level) {
    if (!op.results.empty()) out_ << names(op.results) << " = ";
    out_ << name_of(op.code);
    operands(op);
    if (declares_tensor(op.code)) out_ << layout(op.tensor);
    for (size_t i = 0; i < op.results.size(); ++i) out_ << (i == 0 ? " : " : ", ") << type(op.results[i]);
    out_ << print_clauses(op.schedule) << at(op.location);
    for (const Block& inner : op.blocks) {
      out_ << (&inner == op.blocks.data() ? " {\n" : " else {\n");
      block(inner, level);
    }
  }

  void window(const Op& op) {
    out_ << '[' << names(kernel_.offsets(op)) << ']';
    if (!is_write(op.code)) bounds(op);
    for (const Value mask : kernel_.operands(op, Group::mask)) out_ << " mask " << name(mask);
    for (const Value fill : kernel_.operands(op, Group::fill)) out_ << " fill " << name(fill);
  }

  void bounds(const Op& op) {
    out_ << " [" << names(kernel_.extents(op)) << ']';
    if (op.bounds == Bounds::unchecked)
      out_ << " unchecked";
    else if (op.code != Opcode::gather)
      out_ << (op.bounds == Bounds::clipped ? " clipped" : " exact");
  }

  /// A tensor that is viewed or printed, with its sizes once the kernel is lowered.
  void source(const Op& op, const TensorInfo& tensor) {
    out_ << " @" << tensor.name;
    if (kernel_.lowered) out_ << '[' << names(std::span(op.operands).last(tensor.rank)) << ']';
  }

  void ranges(const Op& op) {
    const Values& arguments = op.blocks[0].arguments;
    const char* const carry = op.is_while ? " while " : " carry ";
    if (op.independent) out_ << " independent";
    for (size_t i = 0; i < index_count(op); ++i) {
      const Value* range = &op.operands[i * kRangeOperands];
      out_ << (i == 0 ? " " : ", ") << name(arguments[i]) << " in " << name(range[0]) << " to " << name(range[1])
           << " step " << name(range[2]);
    }
    for (size_t i = 0; i < op.results.size(); ++i)
      out_ << (i == 0 ? carry : ", ") << name(arguments[1 + i]) << extents(arguments[1 + i]) << " = "
           << name(op.operands[kRangeOperands + i]);
  }

  void operands(const Op& op) {
    switch (op.code) {
      case Opcode::alloc: out_ << declaration(kernel_.tensors[op.tensor], op.operands); return;
      case Opcode::view: {
        const TensorInfo& view = kernel_.tensors[op.tensor];
        out_ << declaration(view, {op.operands.begin(), op.operands.begin() + view.rank}) << " of";
        return source(op, kernel_.tensors[view.source]);
      }
      case Opcode::strided: {
        const TensorInfo& view = kernel_.tensors[op.tensor];
        const std::span<const Value> offsets = kernel_.offsets(op);
        out_ << " @" << name(op.tensor) << " of @" << name(view.source) << '[' << names(offsets) << ']';
        for (auto steps = kernel_.operands(op, Group::steps); !steps.empty(); steps = steps.subspan(offsets.size()))
          out_ << " step [" << names(steps.first(offsets.size())) << ']';
        return;
      }
      case Opcode::pick: {
        const TensorInfo& item = kernel_.tensors[op.tensor];
        out_ << " @" << item.name << " from @" << kernel_.tensors[item.source].name << '[' << names(op.operands) << ']';
        return;
      }
      case Opcode::print: out_ << ' ' << quote(op.message); return source(op, kernel_.tensors[op.tensor]);
      case Opcode::size: out_ << " @" << name(op.tensor) << " axis " << op.axis; return;
      case Opcode::gather:
      case Opcode::load: out_ << " @" << name(op.tensor); return window(op);
      case Opcode::pad:
      case Opcode::slice: out_ << ' ' << name(op.operands[0]); return window(op);
      case Opcode::atomic:
        for (const auto& [combiner, word] : kAtomics)
          if (combiner == op.combiner) out_ << ' ' << word;
        out_ << ' ' << names(std::span(op.operands).first(op.combiner == Opcode::eq ? 2 : 1)) << " to @"
             << name(op.tensor);
        return window(op);
      case Opcode::scatter:
        if (op.combiner != Opcode::store) out_ << ' ' << name_of(op.combiner);
        [[fallthrough]];
      case Opcode::store: out_ << ' ' << name(op.operands[0]) << " to @" << name(op.tensor); return window(op);
      case Opcode::loop:
      case Opcode::parallel: return ranges(op);
      case Opcode::extreme:
      case Opcode::scan:
      case Opcode::reduce: out_ << ' ' << name_of(op.combiner); break;
      case Opcode::check: out_ << ' ' << quote(op.message); break;
      default: break;
    }
    out_ << ' ' << names(op.operands);
    if (works_along_axis(op.code) || op.code == Opcode::concat || op.code == Opcode::extent)
      out_ << " axis " << op.axis;
    if (op.reverse) out_ << " reverse";
    if (op.rounding) out_ << ' ' << name_of(op.rounding->mode) << (op.rounding->saturate ? " saturate" : " overflow");
    if (op.code == Opcode::transpose) out_ << fmt::format(" [{}]", fmt::join(op.order, ", "));
  }

  const Kernel& kernel_;
  std::ostringstream out_;
  ValueMap<size_t> numbers_;
  std::map<int, size_t> views_;
  std::optional<std::string> file_;
};

}  // namespace

std::string print(const Kernel& kernel) { return Printer(kernel).run(); }

}  // namespace kw::ir

std::string kw::Kernel::text() const { return ir::print(*ir_); }
