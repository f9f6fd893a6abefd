// FUNCTION, LOOP, IF and UNROLL. C++ runs each body once, to record it.
#pragma once

#include <exception>
#include <functional>
#include <set>

#include "kernwright/pypto/tensor.h"

namespace npu::tile_fwk {

enum class FunctionType : uint8_t { STATIC, DYNAMIC, DYNAMIC_LOOP };

class LoopRange {
 public:
  explicit LoopRange(const SymbolicScalar& end) : LoopRange(0, end) {}
  LoopRange(const SymbolicScalar& begin, const SymbolicScalar& end, const SymbolicScalar& step = 1)
      : begin_(begin), end_(end), step_(step) {}

  const SymbolicScalar& Begin() const { return begin_; }
  const SymbolicScalar& End() const { return end_; }
  const SymbolicScalar& Step() const { return step_; }

 private:
  SymbolicScalar begin_;
  SymbolicScalar end_;
  SymbolicScalar step_;
};

inline SymbolicScalar IsLoopBegin(const SymbolicScalar& index, const SymbolicScalar& begin) { return index == begin; }
/// Whether this is the last iteration. `end` is the loop's own, which is excluded.
SymbolicScalar IsLoopEnd(const SymbolicScalar& index, const SymbolicScalar& end, detail::Place place = detail::Place());

namespace detail {

struct Recording;

/// One statement with bodies, for a range-based `for` that visits each body.
class Statement {
 public:
  template <typename Derived>
  struct Iterator {
    decltype(auto) operator*() const { return statement->current(); }
    void operator++() const { statement->advance(); }
    bool operator!=(std::nullptr_t /*end*/) const { return statement->open_; }
    Derived* statement;
  };

  Statement(const Statement&) = delete;
  Statement& operator=(const Statement&) = delete;
  std::nullptr_t end() const { return nullptr; }

 protected:
  explicit Statement(Place place) : place_(place) {}
  /// Notes a statement that C++ has left early.
  ~Statement();

  template <typename Derived>
  Iterator<Derived> enter(Derived* self) {
    open_ = true;
    return {self};
  }

  Place place_;
  bool open_ = false;
};

class FunctionStatement : public Statement {
 public:
  using Tensors = std::vector<std::reference_wrapper<const Tensor>>;
  struct InPlace {
    const Tensor& output;
    const Tensor& input;
  };

  FunctionStatement(Place place, const std::string& name);
  FunctionStatement(Place place, const std::string& name, const Tensors& tensors);
  FunctionStatement(Place place, const std::string& name, const Tensors& inputs, const Tensors& outputs,
                    const std::vector<InPlace>& in_place = {});
  /// A `return` from the body ends the function there.
  ~FunctionStatement() noexcept(false);

  Iterator<FunctionStatement> begin() { return enter(this); }
  Statement& current() { return *this; }
  void advance();

 private:
  std::shared_ptr<Recording> recording_;
  int exceptions_ = std::uncaught_exceptions();
};

class LoopStatement : public Statement {
 public:
  LoopStatement(Place place, const std::string& name, FunctionType type, const LoopRange& range,
                const std::set<int>& unroll_list = {}, bool submit_before_loop = false, bool parallel = false);

  Iterator<LoopStatement> begin() { return enter(this); }
  SymbolicScalar& current() { return index_; }
  void advance();

 private:
  SymbolicScalar index_;
};

class IfStatement : public Statement {
 public:
  IfStatement(Place place, const SymbolicScalar& condition);

  Iterator<IfStatement> begin() { return enter(this); }
  bool current() const { return in_first_arm_; }
  void advance();

 private:
  bool is_constant_;
  bool in_first_arm_;
};

void note_continue(int line);
constexpr int continuing(bool is_outside_if, int line) {
  if (!is_outside_if) note_continue(line);
  return 0;
}

/// Only the body for one iteration is recorded.
bool is_recorded_unroll(int factor, Place place = Place());

}  // namespace detail
}  // namespace npu::tile_fwk

// Nested IFs hide each other's names, and a keyword is defined below. Neither is worth a warning.
#pragma GCC system_header

#define KW_PYPTO_STATEMENT(kind, ...) ::npu::tile_fwk::detail::kind(::npu::tile_fwk::detail::Place(), __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `index` is declared
#define FUNCTION(...) for ([[maybe_unused]] auto& kw_function : KW_PYPTO_STATEMENT(FunctionStatement, __VA_ARGS__))
#define LOOP(name, type, index, ...)                              \
  for ([[maybe_unused]] ::npu::tile_fwk::SymbolicScalar & index : \
       KW_PYPTO_STATEMENT(LoopStatement, name, type, __VA_ARGS__))
// NOLINTEND(bugprone-macro-parentheses)
#define IF(...)                                                                \
  for (const bool kw_first_arm : KW_PYPTO_STATEMENT(IfStatement, __VA_ARGS__)) \
    if (struct KwPyptoArm; kw_first_arm)
#define ELSE else
#define UNROLL(factor) if (::npu::tile_fwk::detail::is_recorded_unroll(factor))
#define UNROLL_DEFAULT UNROLL(1)

// IF is a loop over its arms, so a `continue` in it would end only the arm, and the rest of the LOOP's body would run.
// Nothing but the keyword itself can tell that from the arm's normal end. Outside an IF, which hides the name
// KwPyptoArm, this compiles to a plain `continue`.
struct KwPyptoArm;
#define continue                                                                                     \
  switch (::npu::tile_fwk::detail::continuing(::std::is_same_v<KwPyptoArm, ::KwPyptoArm>, __LINE__)) \
  default: continue
