// Tensor objects as run-time variables, while recording.
#pragma once

#include "types.h"

namespace npu::tile_fwk::detail {

/// The object, made part of this FUNCTION if it comes from outside.
Object& adopt(const Tensor& tensor, Place place);
/// Gives an object from outside a variable that the host binds.
void make_parameter(const Tensor& tensor, Object::Role role, Place place);
/// Lets an output share the buffer of an input.
void share_buffer(const Tensor& output, const Tensor& input, Place place);

/// What a tensor holds now. Throws if it is empty or out of scope.
VariablePtr read(const Tensor& tensor, Place place);
/// The same, for a write in place. Through a copy of an input, only `reaches_inputs` changes the caller's buffer.
VariablePtr write(const Tensor& tensor, bool reaches_inputs, Place place);
/// Whether it is valid everywhere, on every trip of the loops that are open.
bool is_surely_full(const Variable& variable, Place place);

/// A variable of the current scope, which a step must define.
VariablePtr new_variable(Type type, Place place);
VariablePtr new_alias(const VariablePtr& source, Variable::Link link, Type type, Place place);
/// One that holds what `source` holds now.
VariablePtr duplicate(const VariablePtr& source, Variable::Link link, Place place);
/// Only the type and the name, for use outside a FUNCTION.
VariablePtr describe(const Variable& variable);
/// Defines a variable that has no contents.
void declare(const VariablePtr& variable);
Tensor wrap(VariablePtr variable);

void assign(const ObjectPtr& object, const Tensor& source, Place place);

/// These finish the assignments to outer tensors that a scope has seen.
void check_carried_types(const OpenScope& loop);
void merge_arms(const OpenScope& branch);

}  // namespace npu::tile_fwk::detail
