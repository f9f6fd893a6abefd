// Begins and ends the recording of a FUNCTION.
#include <atomic>
#include <numeric>
#include <utility>

#include "emitter.h"
#include "kernwright/pypto.h"
#include "variables.h"

namespace npu::tile_fwk::detail {
namespace {

/// Ends the recording, and turns the tensors from outside back into descriptions.
void end_recording(Recording* ended) {
  const std::unique_ptr<Recording> trace(ended);
  current_recording() = nullptr;
  for (const OpenScope& open : trace->scopes) open.scope->open = false;
  for (auto& [object, before] : trace->borrowed) {
    if (before.variable == nullptr) before.variable = object->variable;
    *object = std::move(before);
  }
}

std::shared_ptr<Recording> begin_recording(const std::string& name, Place place) {
  if (current_recording() != nullptr)
    fail_at(place, "a FUNCTION cannot stand inside another; call a plain C++ function");
  Access::set_last(nullptr);
  std::shared_ptr<Recording> trace(current_recording() = new Recording{{name, place}}, end_recording);
  trace->open(Scope::Kind::function, place);
  return trace;
}

/// What is only read comes first, and each kind in the order of its declarations.
void order_unlisted_parameters(Recording& trace) {
  std::erase_if(trace.parameters, [](const Parameter& parameter) { return parameter.variable == nullptr; });
  std::ranges::sort(trace.parameters, {}, [](const Parameter& parameter) {
    return std::pair(parameter.variable->last_write > 0, parameter.object->serial);
  });
  trace.slots.resize(trace.parameters.size());
  std::iota(trace.slots.begin(), trace.slots.end(), 0);
}

std::shared_ptr<Function> build(Recording& trace, Place place) {
  static std::atomic<int64_t> traced = 0;
  if (!trace.lists_parameters) order_unlisted_parameters(trace);
  Emitter e(trace.name, place);
  for (const Parameter& parameter : trace.parameters) {
    if (parameter.variable == nullptr)
      fail_at(place, "an output of the FUNCTION is an empty Tensor, and nothing is assigned to it");
    e.add_parameter(*parameter.variable);
  }
  e.run(trace.scopes[0].steps);
  trace.kernel = e.k.finish();
  trace.key = fmt::format("pypto {}", ++traced);
  return std::make_shared<Function>(static_cast<Function&&>(trace));
}

}  // namespace

FunctionStatement::FunctionStatement(Place place, const std::string& name) : FunctionStatement(place, name, {}) {
  recording_->lists_parameters = false;
}

FunctionStatement::FunctionStatement(Place place, const std::string& name, const Tensors& tensors)
    : Statement(place), recording_(begin_recording(name, place)) {
  for (const Tensor& tensor : tensors) make_parameter(tensor, Object::Role::undirected, place);
}

FunctionStatement::FunctionStatement(Place place, const std::string& name, const Tensors& inputs,
                                     const Tensors& outputs, const std::vector<InPlace>& in_place)
    : FunctionStatement(place, name, {}) {
  for (const Tensor& input : inputs) make_parameter(input, Object::Role::local, place);
  for (const Tensor& output : outputs) {
    const auto pair = std::ranges::find_if(in_place, [&](const InPlace& both) { return &both.output == &output; });
    pair != in_place.end() ? share_buffer(output, pair->input, place)
                           : make_parameter(output, Object::Role::output, place);
  }
  for (const InPlace& pair : in_place) {
    if (std::ranges::any_of(outputs, [&](const Tensor& output) { return &pair.output == &output; })) continue;
    share_buffer(pair.output, pair.input, place);
    ++recording_->optional_slots;
  }
}

FunctionStatement::~FunctionStatement() noexcept(false) {
  if (open_ && std::uncaught_exceptions() == exceptions_) advance();
}

void FunctionStatement::advance() {
  open_ = false;
  Access::set_last(build(recording(place_), place_));
  recording_.reset();
  if (const std::string chip = kw::default_context().options().fit; !chip.empty())
    std::cerr << kw::pypto::fit_report(chip).text();
}

}  // namespace npu::tile_fwk::detail
