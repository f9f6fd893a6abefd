// What tracing a FUNCTION collects. Whether a Tensor object can be a tile or must be memory depends on what is done to
// it later, so the calls are first recorded as steps, and the Emitter replays those into a kw::Builder at the end.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "frontend/assignment_log.h"
#include "ir/ir.h"
#include "kernwright/language.h"
#include "tilefwk/tilefwk.h"

namespace npu::tile_fwk::detail {

class Emitter;
using kw::Shape;
inline constexpr int64_t kDynamic = -1;

template <typename... Args>
[[noreturn]] void fail_at(Place place, fmt::format_string<Args...> format, Args&&... args) {
  kw::fail("{}:{}: {}", place.file, place.line, fmt::format(format, std::forward<Args>(args)...));
}

/// What `make` gives for 0, 1, ... up to `count`, in that order.
template <typename Item, typename Make>
std::vector<Item> tabulate(size_t count, const Make& make) {
  std::vector<Item> items;
  items.reserve(count);
  while (items.size() < count) items.emplace_back(make(static_cast<int>(items.size())));
  return items;
}

/// Of an axis that may count from the end.
inline int resolve_axis(const char* operation, int axis, int rank, Place place) {
  if (axis < -rank || axis >= rank) fail_at(place, "{}: there is no axis {} among {} axes", operation, axis, rank);
  return axis < 0 ? axis + rank : axis;
}

struct Step {
  Place place;
  std::function<void(Emitter&)> emit;
};
using Steps = std::vector<Step>;

/// The body of a FUNCTION or a LOOP, or one arm of an IF.
struct Scope {
  enum class Kind : uint8_t { function, loop, arm };
  Kind kind;
  size_t depth;
  Place place;
  bool open = true;
};
using ScopePtr = std::shared_ptr<Scope>;

/// An expression: a constant, an operation, or a leaf whose value a step binds.
struct Node {
  std::optional<int64_t> constant{};
  kw::ir::Opcode code{};  ///< As in C++, `div` and `mod` round toward zero, and `and` and `or` are logical.
  std::vector<std::shared_ptr<const Node>> operands{};
  /// It has a value only while this is open. Null for a constant.
  ScopePtr scope{};
  int height = 0;
};
using NodePtr = std::shared_ptr<const Node>;
using Nodes = std::vector<NodePtr>;

struct Type {
  DataType dtype = DT_BOTTOM;
  Shape shape{};
  TileOpFormat format = TileOpFormat::TILEOP_ND;

  int rank() const { return static_cast<int>(shape.size()); }
  bool is_dynamic() const { return std::ranges::count(shape, kDynamic) > 0; }
  /// The format changes only a parameter's bytes.
  bool operator==(const Type& other) const { return dtype == other.dtype && shape == other.shape; }
};

/// What a Tensor object holds for as long as it keeps its type.
struct Variable {
  /// How it came from `source`.
  enum class Link : uint8_t {
    none,
    value,     ///< By assignment or Reshape.
    copy,      ///< By copy construction, so writes in place may show through.
    handle,    ///< It is what the object of an input starts with.
    alias,     ///< It is the same memory ...
    reshaped,  ///< ... or that under another shape.
  };

  Type type;
  std::string name{};
  Place place{};
  ScopePtr scope{};  ///< Null outside a FUNCTION.
  Nodes sizes{};     ///< Of a declared tensor.
  std::shared_ptr<Variable> source{};
  Link link = Link::none;

  bool is_parameter = false;
  bool is_blank = false;    ///< Declared, and not yet written.
  bool is_full = true;      ///< Known to be valid everywhere.
  bool is_carried = false;  ///< Assigned in a loop or arm within its scope.
  bool in_memory = false;   ///< It cannot be a tile.
  /// The variable that this is an exact Cast of, and when that was.
  const Variable* widened_from = nullptr;
  int64_t widened_at = 0;

  // By the recording's clock, or 0 for never.
  int64_t last_read = 0;
  int64_t last_write = 0;  ///< In place, or by assignment.
  int64_t last_assignment = 0;

  bool is_alias() const { return link == Link::alias || link == Link::reshaped; }
  const Variable& owner() const { return is_alias() ? source->owner() : *this; }
};
using VariablePtr = std::shared_ptr<Variable>;

/// The part of a Tensor object that can differ from one arm of an IF to the other.
struct Binding {
  VariablePtr variable{};  ///< Null if it is empty.
  /// An earlier variable of its own that still holds the same numbers.
  const Variable* mirrors = nullptr;
  /// The IF whose arms left it with different types.
  std::optional<Place> torn_by{};
};

/// The state behind a Tensor object.
struct Object : Binding {
  enum class Role : uint8_t { local, output, undirected };

  int64_t serial = 0;
  ScopePtr scope{};  ///< Null outside a FUNCTION.
  ScopePtr function{};
  Role role = Role::local;
  /// The variables, one for each type, that loops and arms within its scope have assigned to.
  std::vector<VariablePtr> carried{};
};
using ObjectPtr = std::shared_ptr<Object>;

/// An operation with the hints that were in force.
struct HintedOperation {
  std::string name;
  Place place;
  std::vector<Type> tensors;  ///< Operands and results. For a matmul they are [M, K] and [K, N].
  std::vector<int64_t> vector_tile;
  std::optional<TileShape::Cube> cube_tile;
};

struct OpenScope {
  ScopePtr scope;
  int64_t opened_at;
  Steps steps{};
  /// The objects from outside that have been assigned to. Scalars count only in an arm.
  kw::frontend::AssignmentLog<std::shared_ptr<Binding>> tensors{};
  kw::frontend::AssignmentLog<NodePtr*> scalars{};
  NodePtr condition{};
  Steps first_arm{};
};

struct OpenLoop {
  NodePtr index, begin, end, step;
  bool is_inlined;  ///< It runs exactly once, so it needs no scope.
  bool has_unrolled_body = false;
  bool has_body_for_one = false;
};

struct Parameter {
  ObjectPtr object;
  VariablePtr variable;  ///< Null while it is an empty output.
};

struct Function {
  std::string name;
  Place place;
  std::vector<Parameter> parameters{};
  /// For each buffer that the host passes, its parameter. The last `optional_slots` may be left out.
  std::vector<size_t> slots{};
  size_t optional_slots = 0;
  std::vector<HintedOperation> hinted{};
  std::optional<kw::Kernel> kernel{};  ///< Once it is traced.
  std::string key{};                   ///< Of its programs in a context.
};

/// `function`, or for null the last one. Throws if there is none.
const Function& or_last(const Function* function);

/// The FUNCTION that this thread is tracing.
struct Recording : Function {
  std::vector<OpenScope> scopes{};
  std::vector<OpenLoop> loops{};
  int64_t clock = 0;
  bool lists_parameters = true;
  /// The objects from outside, as they were.
  std::vector<std::pair<ObjectPtr, Object>> borrowed{};
  /// A loop or IF that C++ left early.
  std::optional<Place> abandoned{};
  /// The line of the last `continue` within an IF, and the clock then.
  std::pair<int, int64_t> continued{};

  const ScopePtr& scope() const { return scopes.back().scope; }
  void open(Scope::Kind kind, Place place);
  OpenScope close();
  void record(Place place, std::function<void(Emitter&)> emit) { record_in(*scope(), place, std::move(emit)); }
  /// Ahead of the loop or IF that is open within `outer`.
  void record_in(const Scope& outer, Place place, std::function<void(Emitter&)> emit);
};

/// Null outside a FUNCTION. A plain pointer, because static objects ask for it as they are destroyed.
Recording*& current_recording();
inline std::span<OpenScope> open_scopes() {
  return current_recording() != nullptr ? current_recording()->scopes : std::span<OpenScope>();
}
/// Throws outside a FUNCTION.
Recording& recording(Place place);

/// The private parts of the public classes.
struct Access {
  static NodePtr node(const SymbolicScalar& scalar);
  static NodePtr& raw_node(SymbolicScalar& scalar) { return scalar.node_; }
  static SymbolicScalar scalar(NodePtr node);
  static const ObjectPtr& object(const Tensor& tensor) { return tensor.object_; }
  static Tensor tensor(ObjectPtr object) { return Tensor(std::move(object)); }
  static const std::variant<int64_t, double>& value(const Element& element) { return element.value_; }
  static const std::vector<int64_t>& vector_tile() { return TileShape::Current().vector_; }
  static const TileShape::Cube& cube_tile() { return TileShape::Current().cube_; }
  static void set_last(std::shared_ptr<Function> function);
};

/// Throws unless the scalar has a value here.
NodePtr usable(const SymbolicScalar& scalar, Place place);
inline Nodes usable(const std::vector<SymbolicScalar>& scalars, Place place) {
  return tabulate<NodePtr>(scalars.size(), [&](int i) { return usable(scalars[i], place); });
}
inline bool has_value(const NodePtr& node) { return node != nullptr && (node->scope == nullptr || node->scope->open); }
/// A scalar that a step of the current scope will bind.
NodePtr new_leaf(Place place);

}  // namespace npu::tile_fwk::detail
