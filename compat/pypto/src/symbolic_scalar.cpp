#include <utility>

#include "ir/evaluate.h"
#include "recording.h"

namespace npu::tile_fwk {
namespace detail {
namespace {

using kw::ir::Opcode;

/// An expression is walked by recursion.
constexpr int kMaxHeight = 4096;

ScopePtr innermost_arm() {
  const std::span<OpenScope> scopes = open_scopes();
  for (auto open = scopes.rbegin(); open != scopes.rend(); ++open)
    if (open->scope->kind == Scope::Kind::arm) return open->scope;
  return nullptr;
}

/// Nothing for a division by zero, which is left for run time, where it may never happen.
std::optional<int64_t> fold(Opcode code, int64_t a, int64_t b) {
  if (code == Opcode::bit_and || code == Opcode::bit_or)
    return code == Opcode::bit_and ? a != 0 && b != 0 : a != 0 || b != 0;
  if (code != Opcode::div && code != Opcode::mod)
    return evaluate(code, kw::i64, kw::Number::of_integer(a), kw::Number::of_integer(b)).integer();
  if (b == 0) return std::nullopt;
  return static_cast<int64_t>(code == Opcode::div ? kw::Int128{a} / b : kw::Int128{a} % b);
}

}  // namespace

NodePtr Access::node(const SymbolicScalar& scalar) {
  // An object that outlives the arm that made it would hold that arm's value on every path.
  if (scalar.arm_ != nullptr && !scalar.arm_->open) return std::make_shared<Node>(Node{.scope = scalar.arm_});
  return scalar.node_;
}

SymbolicScalar Access::scalar(NodePtr node) {
  SymbolicScalar scalar;
  scalar.node_ = std::move(node);
  return scalar;
}

SymbolicScalar apply(std::string_view opcode, const SymbolicScalar& a, const SymbolicScalar& b) {
  const Opcode code = kw::ir::opcode_named(opcode).value();
  const NodePtr left = Access::node(a);
  const NodePtr right = Access::node(b);
  // The operator has no line to name, so whatever uses the result reports it.
  for (const NodePtr& operand : {left, right})
    if (!has_value(operand)) return Access::scalar(operand);
  if (left->constant && right->constant)
    if (const std::optional<int64_t> folded = fold(code, *left->constant, *right->constant)) return *folded;
  const int height = std::max(left->height, right->height) + 1;
  if (height > kMaxHeight)
    kw::fail("a SymbolicScalar is more than {} operations deep; use LOOP in place of a C++ loop", kMaxHeight);
  const bool right_is_deeper =
      left->scope == nullptr || (right->scope != nullptr && right->scope->depth > left->scope->depth);
  return Access::scalar(
      std::make_shared<Node>(Node{{}, code, {left, right}, (right_is_deeper ? right : left)->scope, height}));
}

NodePtr usable(const SymbolicScalar& scalar, Place place) {
  NodePtr node = Access::node(scalar);
  if (node == nullptr) fail_at(place, "a SymbolicScalar is used before anything is assigned to it");
  if (!has_value(node))
    fail_at(place,
            "a SymbolicScalar belongs to the body at line {}, which has ended; scalars are not carried out of a LOOP, "
            "and one that leaves an IF must be declared before it",
            node->scope->place.line);
  return node;
}

NodePtr new_leaf(Place place) { return std::make_shared<Node>(Node{.scope = recording(place).scope()}); }

}  // namespace detail

using namespace detail;

SymbolicScalar::SymbolicScalar() : arm_(innermost_arm()) {}
SymbolicScalar::SymbolicScalar(int64_t value) : node_(std::make_shared<Node>(Node{value})), arm_(innermost_arm()) {}
SymbolicScalar::SymbolicScalar(const SymbolicScalar& other) : node_(Access::node(other)), arm_(innermost_arm()) {}

SymbolicScalar& SymbolicScalar::operator=(const SymbolicScalar& other) {
  if (this == &other) return *this;
  if (arm_ != nullptr && !arm_->open) arm_ = innermost_arm();
  const std::span<OpenScope> scopes = open_scopes();
  for (size_t depth = arm_ != nullptr ? arm_->depth + 1 : 0; depth < scopes.size(); ++depth)
    if (scopes[depth].scope->kind == Scope::Kind::arm) scopes[depth].scalars.note(&node_);
  node_ = Access::node(other);
  return *this;
}

SymbolicScalar::~SymbolicScalar() {
  for (OpenScope& open : open_scopes()) open.scalars.forget(&node_);
}

bool SymbolicScalar::ConcreteValid() const {
  const NodePtr node = Access::node(*this);
  return node != nullptr && node->constant;
}

int64_t SymbolicScalar::Concrete(Place place) const {
  const std::optional<int64_t> constant = usable(*this, place)->constant;
  if (!constant)
    fail_at(place, "this SymbolicScalar is known only at run time, so C++ cannot use its value; to test it, use IF");
  return *constant;
}

SymbolicScalar::operator int() const {
  if (!ConcreteValid()) {
    // A conversion cannot learn its caller's line, so the nearest one that is known stands in.
    const std::span<OpenScope> scopes = open_scopes();
    const std::string where = scopes.empty() ? ""
                                             : fmt::format("{}:{}: in this body, ", scopes.back().scope->place.file,
                                                           scopes.back().scope->place.line);
    kw::fail("{}a SymbolicScalar that is not a constant is converted to a C++ number; to test it, use IF", where);
  }
  if (!std::in_range<int>(Concrete()))
    kw::fail("the SymbolicScalar {} does not fit an int; use Concrete()", Concrete());
  return static_cast<int>(Concrete());
}

SymbolicScalar SymbolicScalar::Min(const SymbolicScalar& other) const { return apply("min", *this, other); }
SymbolicScalar SymbolicScalar::Max(const SymbolicScalar& other) const { return apply("max", *this, other); }
SymbolicScalar SymbolicScalar::operator-() const { return 0 - *this; }
SymbolicScalar SymbolicScalar::operator!() const { return *this == 0; }

}  // namespace npu::tile_fwk
