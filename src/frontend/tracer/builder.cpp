// Declarations, constants and control flow.
#include <utility>

#include "frontend/tracer/arguments.h"

namespace kw {

using ir::Opcode;
using lang::Trace;

Builder::Builder(const std::string& name, Here here) : trace_(std::make_shared<Trace>(name, here)) {}

Value Builder::size(const std::string& name, Here here) {
  trace_->require_top_level(here);
  return trace_->wrap(trace_->builder(here).size(name), here);
}

Value Builder::scalar(const std::string& name, DType dtype, Here here) {
  trace_->require_top_level(here);
  return trace_->wrap(trace_->builder(here).scalar(name, dtype), here);
}

TensorRef Builder::input(const std::string& name, DType dtype, const Indices& shape, Here here) {
  return trace_->declare_tensor({name, dtype, ir::Role::input}, shape, here);
}

TensorList Builder::input_list(const std::string& name, DType dtype, int rank, Here here) {
  const Value count = size(name + ".count", here);
  return {trace_, Trace::index_of(trace_->declare_tensor({name, dtype, ir::Role::list, rank}, {count}, here))};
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
  return trace_->record({Opcode::iota}, here, dtype, {dim});
}

Loop Builder::range(const Operand& end, Here here) { return range(0, end, 1, here); }
Loop Builder::range(const Operand& begin, const Operand& end, const Operand& step, Here here) {
  return {trace_, Loop::Kind::serial, {begin, end, step}, here};
}

Loop Builder::parallel(const Operand& end, Here here) { return parallel(0, end, 1, here); }
Loop Builder::parallel(const Operand& begin, const Operand& end, const Operand& step, Here here) {
  return {trace_, Loop::Kind::parallel, {begin, end, step}, here};
}

Loop Builder::independent(const Operand& end, Here here) { return independent(0, end, 1, here); }
Loop Builder::independent(const Operand& begin, const Operand& end, const Operand& step, Here here) {
  return {trace_, Loop::Kind::independent, {begin, end, step}, here};
}

void Builder::while_loop(const std::function<Operand()>& condition, const std::function<void()>& body, Here here) {
  trace_->open_while({0, INT64_MAX, 1}, condition(), here);
  try {
    if (body) body();
    trace_->go_on_if(condition(), here);
  } catch (...) {
    trace_->abandon(here);
    throw;
  }
  trace_->variables(here).close();
}

void Builder::when(const Operand& condition, const std::function<void()>& then, const std::function<void()>& otherwise,
                   Here here) {
  trace_->variables(here).open({Opcode::branch, {trace_->read(condition)}});
  try {
    if (then) then();
    trace_->variables(here).switch_arm();
    if (otherwise) otherwise();
  } catch (...) {
    trace_->abandon(here);
    throw;
  }
  trace_->variables(here).close();
}

void Builder::require(const Operand& condition, const std::string& message, const Indices& values, Here here) {
  ir::Values shown = trace_->indices(values);
  trace_->builder(here).check(trace_->read(condition), message, std::move(shown));
}

void Builder::print(const std::string& label, const Operand& tile, Here here) {
  const TensorRef memory = lang::spill("printed", constant(tile), here);
  trace_->builder(here).statement({.code = Opcode::print, .tensor = Trace::index_of(memory), .message = label});
}

void Builder::record_at(const std::string& file, int line) { trace_->record_at(ir::Location{file, line}); }

Kernel Builder::finish(Here here) { return KernelAccess::wrap(trace_->finish(here)); }

Loop::Loop(std::shared_ptr<Trace> trace, Kind kind, Indices range, Here here)
    : trace_(std::move(trace)), kind_(kind), range_(std::move(range)), here_(here) {}

Loop::~Loop() {
  if (open_) trace_->abandon(here_);
}

Loop::Iterator Loop::begin() {
  trace_->open_loop(
      {.code = kind_ == Kind::serial ? Opcode::loop : Opcode::parallel, .independent = kind_ == Kind::independent},
      range_, here_);
  open_ = true;
  return {this};
}

Value Loop::Iterator::operator*() const {
  return loop->trace_->wrap(loop->trace_->builder(loop->here_).block().arguments[0], loop->here_);
}

void Loop::Iterator::operator++() {
  loop->trace_->variables(loop->here_).close();
  loop->open_ = false;
}

}  // namespace kw
