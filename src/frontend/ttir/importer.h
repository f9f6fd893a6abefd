// Walks the operations of a module, and hands each to the rule that has its name.
#pragma once

#include "frontend/ttir/constructs.h"
#include "frontend/ttir/emitter.h"
#include "frontend/ttir/module.h"

namespace kw::ttir {

/// A value of TTIR, in our IR. A pointer is a tensor and an int64 offset, in elements of the type that it points to.
struct Datum {
  Datum() = default;
  Datum(Value value) : value(value) {}  // NOLINT(google-explicit-constructor): most data are just this

  Value value{};  ///< Of a pointer, the offset.
  /// The parameters that a pointer may point into, in order, and as an int32 the one that it does.
  std::vector<int> tensors;
  Value which{};
  const Type* type = nullptr;  ///< Set when it becomes a result or an argument.

  bool is_pointer() const { return !tensors.empty(); }
};
using Data = std::vector<Datum>;

class Site;

using Rule = std::function<Data(Site&)>;
using Rules = std::unordered_map<std::string_view, Rule>;

// The rules, by the file that has them. Those of the first three also work on tiles in place of scalars.
void add_arithmetic(Rules& rules);
void add_libdevice(Rules& rules);
void add_branches(Rules& rules);
void add_loops(Rules& rules);
void add_shapes(Rules& rules);
void add_memory(Rules& rules);
void add_products(Rules& rules);
void add_reductions(Rules& rules);

class Importer {
 public:
  Importer(const Module& module, Emitter& out);

  const Module& module;
  Emitter& out;
  Values program_ids, grid;  ///< As int64, from x to z.
  /// Set while a region that is written for scalars runs on whole tiles. It says which lanes have come this way.
  std::optional<Value> lanes;
  /// The operands of each matmul that has no addend yet, and its depth among loops and branches.
  ir::ValueMap<std::tuple<Value, Value, size_t>> bare_products;
  std::map<std::pair<int, DType>, int> views;
  int open_while_loops = 0;
  Constructs constructs;

  /// Gives its results.
  Values note(const Construct& construct);

  /// Inlines a region, and gives the operands of the terminator that leaves it.
  Data run(const Site& site, const Region& region, const Data& arguments);
  /// Inlines all of a block but its terminator.
  void run_until_terminator(const Site& site, const Block& block, const Data& arguments);
  /// Null if there is none.
  const Operation* function(const std::string& name) const;
  const Datum& operator[](int id) const { return data_[id]; }

 private:
  void bind(const Site& site, const Ids& ids, Data data);

  std::unordered_map<std::string, const Operation*> functions_;
  Data data_;  ///< For each value of the module. No function is inlined into itself, so one of each is enough.
  size_t operations_ = 0;
};

/// An operation that is being imported. It notes what its rule reads, so that nothing is silently dropped.
class Site {
 public:
  /// `outer` is the operation that holds or calls it.
  Site(Importer& importer, const Operation& op, const Site* outer);

  Importer& importer;
  Emitter& out;
  const Operation& op;
  const ir::Location location;
  const int depth;

  template <typename... Args>
  [[noreturn]] void error(fmt::format_string<Args...> format, Args&&... args) const {
    ir::fail_at(location, "{}: {}", op.name, fmt::format(format, std::forward<Args>(args)...));
  }

  const Datum& datum(size_t position);
  Data data(size_t first = 0);
  const Type& type(size_t position) { return *datum(position).type; }
  const Datum& pointer(size_t position);
  /// One that is not a pointer.
  Value operand(size_t position);
  Values operands();
  std::optional<Value> optional_operand(size_t position);
  /// Checks that it is of the right kind, and gives it in a type with that meaning.
  Value operand(size_t position, Reading reading);
  /// With all its elements.
  Value full(size_t position) { return out.expand(operand(position), type(position).shape); }
  /// The type of the first result.
  const Type& result() const;
  const Region& region(size_t position);
  /// Checks that the results, and the operands from `first` on, have one shape.
  void require_one_shape(size_t first = 0);

  bool has(std::string_view name) const { return op.find(name) != nullptr; }
  const Attribute& attribute(std::string_view name);
  int64_t integer(std::string_view name);
  bool flag(std::string_view name, bool if_absent = false);
  /// The attribute `axis`, which a tensor with `rank` must have.
  int axis(size_t rank);
  /// The position of an enumeration's value in `names`. The generic syntax numbers them, from `first`.
  size_t choice(std::string_view name, const std::vector<std::string_view>& names, int first = 0);

  /// Refuses an operand or a region that was not read, and such an attribute unless it is only a hint.
  void check_all_read() const;

 private:
  size_t operands_read_ = 0, regions_read_ = 0;
  std::vector<const Attribute*> attributes_read_;
};

/// Whether every result is still right if the attribute is ignored. Atomics here are as strong as any that can be asked
/// for, and products as precise.
bool is_hint(std::string_view attribute);

/// A row of the table of operations that are one of our maps.
struct Arithmetic {
  std::string_view name;
  Opcode code;
  Reading reading;
};
/// Null if there is none.
const Arithmetic* find_arithmetic(std::string_view name);
/// As the custom syntax names it.
std::string_view predicate_of(const Operation& comparison);

/// The same change to each tile of a datum.
template <typename Change>
Datum changed(Datum datum, const Change& change) {
  datum.value = change(datum.value);
  if (datum.is_pointer()) datum.which = change(datum.which);
  datum.type = nullptr;
  return datum;
}

inline std::vector<int> union_of(const std::vector<int>& a, const std::vector<int>& b) {
  std::vector<int> tensors;
  std::ranges::set_union(a, b, std::back_inserter(tensors));
  return tensors;
}

/// Runs a region that is written for scalars on each element of tiles. Its results have `shape`.
Values run_on_lanes(Site& site, const Values& arguments, const Shape& shape);

}  // namespace kw::ttir
