// SSA construction for the front ends whose languages have variables: C++, Python and PyPTO. A variable that a loop
// assigns becomes a carried value, and one that a branch assigns becomes a result of the branch.
//
//   x = 0                           %x = for %i in 0 to %n step 1 carry %old = 0 {
//   for i in range(n):      =>        %new = add %old, %i
//       x = x + i                     yield %new }
#pragma once

#include "frontend/assignment_log.h"
#include "ir/builder.h"

namespace kw::frontend {

/// A value keeps the first name that its author gives it. A constant may stand in many places, so it gets none.
inline void give_label(ir::ValueInfo& value, std::string_view name) {
  if (value.label.empty() && !value.constant) value.label = name;
}

struct Variable {
  ir::Value value;
  size_t depth;  ///< Of the scope that declared it.
  int scope;     ///< That scope's serial number.
};
using VariablePtr = std::shared_ptr<Variable>;

/// A loop or branch that variables cross must be opened and closed through this, and not on the builder itself.
class Variables {
 public:
  explicit Variables(ir::Builder& builder) : builder_(builder) {}

  /// A variable of the open scope at `depth`, where `value` must be visible. The kernel's body is at 0.
  Variable declare(ir::Value value, size_t depth) const { return {value, depth, scopes_[depth].serial}; }
  bool in_scope(const Variable& variable) const;
  ir::Value read(const VariablePtr& variable);
  void assign(const VariablePtr& variable, ir::Value value, const ir::Location& location);

  /// As on the builder, but the operation gets its carried values, yields and results from the variables.
  ir::Values open(ir::Op op);
  void switch_arm();
  void close();
  /// Forgets the innermost loop or branch, and all that it did.
  void discard();

  /// Completes the kernel, after the last operation.
  void finish() { ir::replace_uses(builder_.kernel(), unchanged_); }
  /// Lets go of every variable, for a kernel that will never be finished.
  void abandon() noexcept;

 private:
  struct Scope {
    int serial = 0;
    int other_serial = 0;  ///< Of the arm that is not being recorded.
    size_t tensors_before = 0;
    /// In a loop, `other` is what the variable holds as an iteration begins.
    AssignmentLog<VariablePtr> captured{};
  };

  ir::Builder& builder_;
  std::vector<Scope> scopes_{1};
  int last_serial_ = 0;
  ir::ValueMap<ir::Value> unchanged_;  ///< Block arguments that their loops turned out not to need.
};

}  // namespace kw::frontend
