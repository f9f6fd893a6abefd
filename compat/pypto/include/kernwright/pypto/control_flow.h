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

SymbolicScalar IsLoopBegin(const SymbolicScalar& index, const SymbolicScalar& begin);
/// Whether this is the last iteration. `end` is the loop's own, which is excluded.
SymbolicScalar IsLoopEnd(const SymbolicScalar& index, const SymbolicScalar& end, detail::Place place = detail::Place());

namespace detail {

/// One statement with bodies, for a range-based `for` that visits each body.
class Statement {
 public:
  struct End {};
  struct Iterator {
    Statement& operator*() const { return *statement; }
    void operator++() const { statement->advance(); }
    bool operator!=(End /*end*/) const { return statement->open_; }
    Statement* statement;
  };

  Statement(const Statement&) = delete;
  Statement& operator=(const Statement&) = delete;
  Iterator begin() { return {this}; }
  End end() const { return {}; }

 protected:
  explicit Statement(Place place) : place_(place) {}
  ~Statement() = default;
  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_; }

 private:
  friend class FunctionStatement;
  friend class LoopStatement;
  friend class IfStatement;
  virtual void advance() = 0;

  Place place_;
  int exceptions_ = std::uncaught_exceptions();
  bool open_ = true;
};

class FunctionStatement final : public Statement {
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

 private:
  void advance() override;
};

class LoopStatement final : public Statement {
 public:
  LoopStatement(Place place, const std::string& name, FunctionType type, const LoopRange& range,
                const std::set<int>& unroll_list = {}, bool submit_before_loop = false, bool parallel = false);
  ~LoopStatement();

  struct Iterator : Statement::Iterator {
    SymbolicScalar& operator*() const { return static_cast<LoopStatement*>(statement)->index_; }
  };
  Iterator begin() { return {{this}}; }

 private:
  void advance() override;

  SymbolicScalar index_;
};

class IfStatement final : public Statement {
 public:
  IfStatement(Place place, const SymbolicScalar& condition);
  ~IfStatement();

  struct Iterator : Statement::Iterator {
    bool operator*() const { return static_cast<IfStatement*>(statement)->in_first_arm_; }
  };
  Iterator begin() { return {{this}}; }

 private:
  void advance() override;

  bool is_constant_;
  bool in_first_arm_;
};

/// Only the body for one iteration is recorded.
bool is_recorded_unroll(int factor, Place place = Place());

}  // namespace detail
}  // namespace npu::tile_fwk

#define KW_PYPTO_PASTE(a, b) a##b
#define KW_PYPTO_NAME(prefix, number) KW_PYPTO_PASTE(prefix, number)
#define KW_PYPTO_STATEMENT(kind, ...) ::npu::tile_fwk::detail::kind(::npu::tile_fwk::detail::Place(), __VA_ARGS__)
#define KW_PYPTO_IF(arm, ...)                                         \
  for (const bool arm : KW_PYPTO_STATEMENT(IfStatement, __VA_ARGS__)) \
    if (arm)

// NOLINTBEGIN(bugprone-macro-parentheses): `index` is declared
#define FUNCTION(...) for ([[maybe_unused]] auto& kw_function : KW_PYPTO_STATEMENT(FunctionStatement, __VA_ARGS__))
#define LOOP(name, type, index, ...)                              \
  for ([[maybe_unused]] ::npu::tile_fwk::SymbolicScalar & index : \
       KW_PYPTO_STATEMENT(LoopStatement, name, type, __VA_ARGS__))
// NOLINTEND(bugprone-macro-parentheses)
#define IF(...) KW_PYPTO_IF(KW_PYPTO_NAME(kw_first_arm_, __COUNTER__), __VA_ARGS__)
#define ELSE else
#define UNROLL(factor) if (::npu::tile_fwk::detail::is_recorded_unroll(factor))
#define UNROLL_DEFAULT UNROLL(1)
