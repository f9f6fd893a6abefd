#include "variables.h"

#include <atomic>
#include <utility>

#include "emitter.h"

namespace npu::tile_fwk::detail {
namespace {

using Link = Variable::Link;

bool is_from_outside(const Object& object) { return object.function != open_scopes().front().scope; }

/// Puts it back as it was when the FUNCTION ends.
VariablePtr borrow(const ObjectPtr& object, Recording& trace) {
  trace.borrowed.emplace_back(object, *object);
  const ScopePtr& top = trace.scopes[0].scope;
  const VariablePtr described = object->variable;
  *object = {{}, object->serial, top, top};
  if (described == nullptr) return nullptr;
  VariablePtr variable = describe(*described);
  variable->scope = top;
  return variable;
}

void mark_written(Variable& variable, Recording& trace) {
  variable.last_write = ++trace.clock;
  variable.is_blank = false;
  if (variable.is_alias()) mark_written(*variable.source, trace);
}

/// The variable that this is another name for, with the same shape.
const Variable& unaliased(const Variable& variable) {
  const Variable* found = &variable;
  while (found->link == Link::alias) found = found->source.get();
  return *found;
}

void store(const VariablePtr& target, const VariablePtr& source, Place place) {
  Recording& trace = recording(place);
  target->is_full = target->is_full && is_surely_full(*source, place);
  mark_written(*target, trace);
  for (Variable* changed = target.get(); changed != nullptr;
       changed = changed->is_alias() ? changed->source.get() : nullptr)
    changed->last_assignment = trace.clock;
  trace.record(place, [target, source](Emitter& e) { e.assign(*target, *source); });
}

bool can_hold(const Type& buffer, const Type& value) {
  return buffer.dtype == value.dtype && std::ranges::equal(buffer.shape, value.shape, [](int64_t a, int64_t b) {
           return a == b || a == kDynamic || b == kDynamic;
         });
}

/// Gives false if the object is to become an ordinary variable instead.
bool write_to_buffer(const ObjectPtr& object, const VariablePtr& source, Place place) {
  Recording& trace = recording(place);
  if (object->variable == nullptr) {
    if (source->type.is_dynamic())
      fail_at(place, "an output that takes a tensor of dynamic shape must be declared with a shape");
    object->variable = std::make_shared<Variable>(Variable{.type = {source->type.dtype, source->type.shape},
                                                           .place = place,
                                                           .scope = object->scope,
                                                           .is_parameter = true});
    std::ranges::find(trace.parameters, object, &Parameter::object)->variable = object->variable;
  }
  const VariablePtr& buffer = object->variable;
  if (&buffer->owner() == &source->owner()) return true;  // it was updated in place
  if (can_hold(buffer->type, source->type)) {
    store(buffer, source, place);
    return true;
  }
  if (object->role == Object::Role::output)
    fail_at(place, "the output `{}` is {}, but is assigned {}", buffer->name, to_string(buffer->type),
            to_string(source->type));
  object->role = Object::Role::local;
  return false;
}

/// An assignment within a loop or arm, to an object from outside it.
void carry(const ObjectPtr& object, const VariablePtr& source, Place place) {
  Recording& trace = recording(place);
  if (source->type.is_dynamic() &&
      (object->variable == nullptr || object->variable->type != source->type || source->is_alias()))
    fail_at(place,
            "a tensor of dynamic shape cannot leave a LOOP or IF by assignment; make it before, or in a LOOP of one "
            "iteration");
  for (OpenScope& open : std::span(trace.scopes).subspan(object->scope->depth + 1)) open.tensors.note(object);
  if (object->carried.empty() && object->variable != nullptr) object->carried.push_back(object->variable);

  const auto found = std::ranges::find(object->carried, source->type, &Variable::type);
  VariablePtr target = found != object->carried.end() ? *found : nullptr;
  if (target == nullptr) {
    target = new_variable(source->type, place);
    target->name = object->variable != nullptr ? object->variable->name : "";
    target->scope = object->scope;
    declare(target);
    object->carried.push_back(target);
  }
  if (target->is_alias() || target->is_parameter)
    fail_at(place, "this tensor names the memory of another, so inside a LOOP or IF write to it with Assemble");
  target->is_carried = true;
  const Variable* before = object->variable.get();
  const bool only_widens = before != nullptr && source->widened_from == before && source->last_write == 0 &&
                           before->last_write < source->widened_at;
  object->mirrors = only_widens ? before : nullptr;
  store(target, source, place);
  object->variable = target;
}

}  // namespace

VariablePtr new_variable(Type type, Place place) {
  require_supported(type.dtype, place);
  return std::make_shared<Variable>(
      Variable{.type = std::move(type), .place = place, .scope = recording(place).scope()});
}

void declare(const VariablePtr& variable) {
  require_supported(variable->type.dtype, variable->place);
  variable->is_blank = true;
  recording(variable->place).record_in(*variable->scope, variable->place, [variable](Emitter& e) {
    e.declare(*variable);
  });
}

VariablePtr duplicate(const VariablePtr& source, Link link, Place place) {
  Recording& trace = recording(place);
  if (source->is_alias()) return new_alias(source, Link::alias, source->type, place);
  VariablePtr copy = new_variable(source->type, place);
  copy->name = source->name;
  if (source->is_blank && source->scope == trace.scope()) {
    copy->sizes = source->sizes;
    declare(copy);
    return copy;
  }
  copy->source = source;
  copy->link = link;
  copy->widened_from = source->last_write == 0 ? source->widened_from : nullptr;
  copy->widened_at = source->widened_at;
  copy->is_full = is_surely_full(*source, place);
  trace.record(place, [copy, now = trace.clock](Emitter& e) { e.define_from_source(*copy, now); });
  return copy;
}

VariablePtr describe(const Variable& variable) {
  return std::make_shared<Variable>(Variable{variable.type, variable.name, variable.place, nullptr, variable.sizes});
}

VariablePtr new_alias(const VariablePtr& source, Link link, Type type, Place place) {
  VariablePtr alias = new_variable(std::move(type), place);
  alias->name = source->name;
  alias->source = source;
  alias->link = link;
  alias->is_full = link == Link::reshaped || is_surely_full(*source, place);
  source->in_memory = true;
  source->is_blank = false;
  if (link == Link::alias) recording(place).record(place, [alias](Emitter& e) { e.define_from_source(*alias, 0); });
  return alias;
}

Tensor wrap(VariablePtr variable) {
  static std::atomic<int64_t> serial = 0;
  const std::span<OpenScope> scopes = open_scopes();
  Object object{{std::move(variable)}, ++serial};
  if (!scopes.empty()) {
    object.scope = scopes.back().scope;
    object.function = scopes.front().scope;
  }
  return Access::tensor(std::make_shared<Object>(std::move(object)));
}

void make_parameter(const Tensor& tensor, Object::Role role, Place place) {
  Recording& trace = recording(place);
  const ObjectPtr& object = Access::object(tensor);
  const auto known = std::ranges::find(trace.parameters, object, &Parameter::object);
  trace.slots.push_back(known - trace.parameters.begin());
  const VariablePtr buffer = known != trace.parameters.end() ? known->variable : borrow(object, trace);
  if (known == trace.parameters.end()) trace.parameters.push_back({object, buffer});
  if (buffer == nullptr && role == Object::Role::local)
    fail_at(place, "input {} of the FUNCTION is an empty Tensor", trace.slots.size() - 1);
  object->role = role;
  object->variable = buffer;
  if (buffer == nullptr) return;
  require_supported(buffer->type.dtype, buffer->place);
  buffer->is_parameter = true;
  if (role == Object::Role::output) buffer->last_write = ++trace.clock;
  // Assigning to an input must leave the caller's buffer alone.
  if (role == Object::Role::local) object->variable = duplicate(buffer, Link::handle, place);
}

void share_buffer(const Tensor& output, const Tensor& input, Place place) {
  Recording& trace = recording(place);
  const auto shared = std::ranges::find(trace.parameters, Access::object(input), &Parameter::object);
  if (shared == trace.parameters.end())
    fail_at(place, "the second tensor of an in-place pair must be one of the inputs");
  trace.slots.push_back(shared - trace.parameters.begin());
  const VariablePtr buffer = write(input, true, place);
  const ObjectPtr& object = Access::object(output);
  const VariablePtr declared = is_from_outside(*object) ? borrow(object, trace) : object->variable;
  const Type type = declared != nullptr ? declared->type : buffer->type;
  if (type != buffer->type && (type.dtype != buffer->type.dtype || type.is_dynamic()))
    fail_at(place, "{} cannot share the buffer of {}", to_string(type), to_string(buffer->type));
  const VariablePtr alias = new_alias(buffer, type == buffer->type ? Link::alias : Link::reshaped, type, place);
  if (alias->link == Link::reshaped) {
    alias->sizes = usable({type.shape.begin(), type.shape.end()}, place);
    trace.record(place, [alias](Emitter& e) { e.define_from_source(*alias, 0); });
  }
  object->role = Object::Role::output;
  object->variable = alias;
}

Object& adopt(const Tensor& tensor, Place place) {
  Recording& trace = recording(place);
  const ObjectPtr& object = Access::object(tensor);
  if (!is_from_outside(*object)) return *object;
  if (!trace.lists_parameters) {
    make_parameter(tensor, Object::Role::undirected, place);
  } else if (object->variable = borrow(object, trace); object->variable) {
    declare(object->variable);
  }
  return *object;
}

VariablePtr read(const Tensor& tensor, Place place) {
  const Object& object = adopt(tensor, place);
  if (!object.scope->open)
    fail_at(place, "this Tensor belongs to the body at line {}, which has ended; declare it before that",
            object.scope->place.line);
  if (object.torn_by)
    fail_at(place, "this Tensor has a different shape or type after each arm of the IF at line {}",
            object.torn_by->line);
  if (object.variable == nullptr) fail_at(place, "this Tensor is empty");
  object.variable->last_read = ++recording(place).clock;
  return object.variable;
}

VariablePtr write(const Tensor& tensor, bool reaches_inputs, Place place) {
  VariablePtr variable = read(tensor, place);
  Access::object(tensor)->mirrors = nullptr;
  Variable* end = variable.get();
  while (end->is_alias()) end = end->source.get();
  // A parameter that is passed by value is still meant to be written.
  std::vector<Variable*> copies;
  const Variable* origin = end;
  for (Variable* next = end; next->link == Link::copy || next->link == Link::handle || next->link == Link::alias;
       origin = next = next->source.get())
    copies.push_back(next);
  const bool is_reassigned = std::ranges::any_of(copies, &Variable::is_carried);
  if (end->link == Link::handle && is_reassigned)
    fail_at(place, "the input `{}` is both assigned in a LOOP or IF and written in place; copy it with Assign first",
            end->name);
  if (origin->is_parameter && !is_reassigned && (reaches_inputs || end->link == Link::handle || origin->last_write > 0))
    for (Variable* copy : copies) copy->link = Link::alias;
  variable->in_memory = true;
  mark_written(*variable, recording(place));
  return variable;
}

bool is_surely_full(const Variable& variable, Place place) {
  const auto within = std::span(recording(place).scopes).subspan(variable.scope->depth + 1);
  return variable.is_full &&
         std::ranges::none_of(within, [](const OpenScope& open) { return open.scope->kind == Scope::Kind::loop; });
}

void assign(const ObjectPtr& object, const Tensor& source, Place place) {
  Recording& trace = recording(place);
  if (!object->scope->open) *object = {{}, object->serial, trace.scope(), object->function};
  const bool is_own_scope = object->scope == trace.scope() && object->role == Object::Role::local;
  const VariablePtr value = is_own_scope && source.IsEmpty() ? nullptr : read(source, place);
  if (value != nullptr && object->variable != nullptr && &unaliased(*value) == &unaliased(*object->variable)) return;
  if (object->role != Object::Role::local && write_to_buffer(object, value, place)) return;
  if (object->scope == trace.scope()) {
    object->variable = value != nullptr ? duplicate(value, Link::value, place) : nullptr;
    object->carried.clear();
    object->mirrors = nullptr;
  } else {
    carry(object, value, place);
  }
  object->torn_by.reset();
}

void check_carried_types(const OpenScope& loop) {
  for (const auto& [object, before, unused] : loop.tensors.entries) {
    const Variable* first = before.variable.get();
    if (first == nullptr || first->last_read < loop.opened_at || object->mirrors == first) continue;
    if (object->variable.get() != first || object->torn_by)
      fail_at(loop.scope->place,
              "this LOOP reads a tensor as {}, but leaves it as {} for the next iteration; give the new value a Tensor "
              "of its own",
              to_string(first->type), object->torn_by ? "either of two types" : to_string(object->variable->type));
  }
}

void merge_arms(const OpenScope& branch) {
  for (const auto& [object, before, first] : branch.tensors.entries) {
    const auto gives_way = [](const Binding& a, const Binding& b) {
      return a.variable == nullptr || a.variable->is_blank || (a.mirrors != nullptr && a.mirrors == b.variable.get());
    };
    if (first.torn_by) object->torn_by = first.torn_by;
    if (first.variable != object->variable && !gives_way(first, *object)) {
      if (!gives_way(*object, first)) object->torn_by = branch.scope->place;
      object->variable = first.variable;
    }
    if (object->mirrors != first.mirrors) object->mirrors = nullptr;
  }
}

}  // namespace npu::tile_fwk::detail
