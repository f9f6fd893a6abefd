// Declarations, constants and control flow.
#include <utility>

#include "frontend/tracer/trace.h"
#include "ir/typing.h"

namespace kw {

using ir::Opcode;
using lang::Trace;

namespace {

ir::Value declare_scalar(Trace& trace, const std::string& name, DType dtype, Here here) {
  trace.require_top_level(here);
  ir::check_name(name, Trace::locate(here));
  const ir::Value value = trace.kernel().add_value({dtype});
  trace.kernel()[value].name = name;
  return value;
}

}  // namespace

Builder::Builder(const std::string& name, Here here) : trace_(std::make_shared<Trace>(name, here)) {}

Value Builder::size(const std::string& name, Here here) {
  const ir::Value size = declare_scalar(*trace_, name, i64, here);
  trace_->kernel().sizes.push_back(size);
  return trace_->wrap(size, here);
}

Value Builder::scalar(const std::string& name, DType dtype, Here here) {
  const ir::Value scalar = declare_scalar(*trace_, name, dtype, here);
  trace_->kernel().parameters.push_back({.scalar = scalar});
  return trace_->wrap(scalar, here);
}

TensorRef Builder::input(const std::string& name, DType dtype, const Indices& shape, Here here) {
  return trace_->declare_tensor({name, dtype, ir::Role::input}, shape, here);
}

TensorList Builder::input_list(const std::string& name, DType dtype, int rank, Here here) {
  trace_->declare_tensor({name, dtype, ir::Role::list}, {size(name + ".count", here)}, here);
  if (rank < 0 || std::cmp_greater(rank, kMaxRank))
    ir::fail_at(Trace::locate(here), "`{}` has {} axes; the most is {}", name, rank, kMaxRank);
  trace_->kernel().tensors.back().rank = rank;
  return {trace_, static_cast<int>(trace_->kernel().tensors.size()) - 1};
}

TensorRef Builder::output(const std::string& name, DType dtype, const Indices& shape, Here here) {
  return trace_->declare_tensor({name, dtype, ir::Role::output}, shape, here);
}

TensorRef Builder::inout(const std::string& name, DType dtype, const Indices& shape, Here here) {
  return trace_->declare_tensor({name, dtype, ir::Role::inout}, shape, here);
}

TensorRef Builder::local(const std::string& name, DType dtype, const Indices& shape, Here here) {
  return trace_->declare_tensor({name, dtype, ir::Role::local}, shape, here);
}

Value Builder::constant(const Operand& number) { return trace_->wrap(trace_->read(number), Trace::here(number)); }

Value Builder::full(DType dtype, const Dims& dims, const Operand& fill, Here here) {
  return trace_->wrap(trace_->read(fill, dtype), here).to(dtype, here).broadcast(dims, here);
}

Value Builder::zeros(DType dtype, const Dims& dims, Here here) { return full(dtype, dims, 0, here); }

Value Builder::iota(const Dim& dim, DType dtype, Here here) {
  ir::Op op{Opcode::iota};
  const Shape capacities = trace_->append_dims(op.operands, {dim});
  return trace_->wrap(trace_->writer(here).value(std::move(op), {dtype, capacities}), here);
}

Loop Builder::range(const Operand& end, Here here) { return range(0, end, 1, here); }
Loop Builder::range(const Operand& begin, const Operand& end, const Operand& step, Here here) {
  return {trace_, false, {begin, end, step}, here};
}

Loop Builder::parallel(const Operand& end, Here here) { return parallel(0, end, 1, here); }
Loop Builder::parallel(const Operand& begin, const Operand& end, const Operand& step, Here here) {
  return {trace_, true, {begin, end, step}, here};
}

void Builder::when(const Operand& condition, const std::function<void()>& then, const std::function<void()>& otherwise,
                   Here here) {
  trace_->open({Opcode::branch, {trace_->read(condition)}}, here);
  try {
    if (then) then();
    trace_->begin_else();
    if (otherwise) otherwise();
  } catch (...) {
    trace_->abandon(here);
    throw;
  }
  trace_->close();
}

void Builder::require(const Operand& condition, const std::string& message, const Indices& values, Here here) {
  ir::Values shown;
  trace_->append_indices(shown, values);
  trace_->writer(here).check(trace_->read(condition), message, std::move(shown));
}

void Builder::print(const std::string& label, const Operand& tile, Here here) {
  const Value shown = constant(tile);
  Indices extents;
  for (int axis = 0; axis < std::ssize(shown.shape()); ++axis) extents.emplace_back(shown.extent(axis, here));
  local("printed", shown.dtype(), extents, here).store(Indices(extents.size(), 0), shown, here);
  const int tensor = static_cast<int>(trace_->kernel().tensors.size()) - 1;
  trace_->writer(here).statement({.code = Opcode::print, .tensor = tensor, .message = label});
}

void Builder::record_at(const std::string& file, int line) { trace_->record_at(ir::Location{file, line}); }

Kernel Builder::finish(Here here) { return KernelAccess::wrap(trace_->finish(here)); }

Loop::Loop(std::shared_ptr<Trace> trace, bool parallel, Indices range, Here here)
    : trace_(std::move(trace)), parallel_(parallel), range_(std::move(range)), here_(here) {}

Loop::~Loop() {
  if (open_) trace_->abandon(here_);
}

Loop::Iterator Loop::begin() {
  ir::Op op{parallel_ ? Opcode::parallel : Opcode::loop};
  trace_->append_indices(op.operands, range_);
  trace_->open(std::move(op), here_);
  open_ = true;
  return {this};
}

Value Loop::Iterator::operator*() const { return loop->trace_->wrap(loop->trace_->loop_index(), loop->here_); }

void Loop::Iterator::operator++() {
  loop->trace_->close();
  loop->open_ = false;
}

}  // namespace kw
