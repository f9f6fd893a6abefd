// Begins and ends the recording of a FUNCTION.
#include <numeric>
#include <utility>

#include "emitter.h"
#include "function.h"
#include "kernwright/pypto.h"
#include "variables.h"

namespace npu::tile_fwk::detail {
namespace {

/// Ends the recording, and turns the tensors from outside back into descriptions.
void discard() noexcept {
  const std::unique_ptr<Recording> trace(std::exchange(current_recording(), nullptr));
  for (const OpenScope& open : trace->scopes) open.scope->open = false;
  for (auto& [object, before] : trace->borrowed) {
    if (before.variable == nullptr) before.variable = object->variable;
    *object = std::move(before);
  }
}

template <typename Action>
void discarding_on_failure(const Action& action) {
  try {
    action();
  } catch (...) {
    discard();
    throw;
  }
}

Recording& begin_recording(const std::string& name, Place place) {
  if (current_recording() != nullptr)
    fail_at(place, "a FUNCTION cannot stand inside another; call a plain C++ function");
  Access::set_last(nullptr);
  current_recording() = new Recording{name};
  current_recording()->open(Scope::Kind::function, place);
  return *current_recording();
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
  if (!trace.lists_parameters) order_unlisted_parameters(trace);
  Emitter e(trace.name, place);
  for (const Parameter& parameter : trace.parameters) {
    if (parameter.variable == nullptr)
      fail_at(place, "an output of the FUNCTION is an empty Tensor, and nothing is assigned to it");
    e.add_parameter(*parameter.variable);
  }
  e.run(trace.scopes[0].steps);
  return std::make_shared<Function>(trace, place, e.k.finish());
}

}  // namespace

FunctionStatement::FunctionStatement(Place place, const std::string& name) : Statement(place) {
  begin_recording(name, place).lists_parameters = false;
}

FunctionStatement::FunctionStatement(Place place, const std::string& name, const Tensors& tensors) : Statement(place) {
  begin_recording(name, place);
  discarding_on_failure([&] {
    for (const Tensor& tensor : tensors) make_parameter(tensor, Object::Role::undirected, place);
  });
}

FunctionStatement::FunctionStatement(Place place, const std::string& name, const Tensors& inputs,
                                     const Tensors& outputs, const std::vector<InPlace>& in_place)
    : Statement(place) {
  Recording& trace = begin_recording(name, place);
  discarding_on_failure([&] {
    for (const Tensor& input : inputs) make_parameter(input, Object::Role::local, place);
    for (const Tensor& output : outputs) {
      const auto pair = std::ranges::find_if(in_place, [&](const InPlace& both) { return &both.output == &output; });
      pair != in_place.end() ? share_buffer(output, pair->input, place)
                             : make_parameter(output, Object::Role::output, place);
    }
    for (const InPlace& pair : in_place) {
      if (std::ranges::any_of(outputs, [&](const Tensor& output) { return &pair.output == &output; })) continue;
      share_buffer(pair.output, pair.input, place);
      ++trace.optional_slots;
    }
  });
}

FunctionStatement::~FunctionStatement() noexcept(false) {
  if (open_) is_unwinding() ? discard() : advance();
}

void FunctionStatement::advance() {
  open_ = false;
  discarding_on_failure([&] { Access::set_last(build(recording(place_), place_)); });
  discard();
  if (const std::string chip = kw::default_context().options().fit; !chip.empty())
    std::cerr << kw::pypto::fit_report(chip).text();
}

}  // namespace npu::tile_fwk::detail
