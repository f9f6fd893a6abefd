// Replays recorded steps into a kw::Builder.
#pragma once

#include <map>

#include "types.h"

namespace npu::tile_fwk::detail {

class Emitter {
 public:
  Emitter(const std::string& name, Place place);

  void run(const Steps& steps);
  void add_parameter(const Variable& variable);

  kw::Value scalar(const NodePtr& node);
  kw::Indices scalars(const Nodes& nodes);
  void bind(const NodePtr& leaf, const kw::Value& value) { scalars_.emplace(leaf.get(), value); }
  /// A scalar that the arms of an IF assign. An arm that has no value for it passes null.
  void declare_merged(const NodePtr& leaf);
  void set_merged(const NodePtr& leaf, const NodePtr& value);

  /// The valid part of a variable of static shape.
  kw::Value tile(const Variable& variable);
  /// Null if the variable is held as a tile.
  const kw::TensorRef* memory(const Variable& variable);
  /// Its own memory, or else a temporary copy of its valid part.
  kw::TensorRef in_memory(const Variable& variable);
  kw::Value valid(const Variable& variable, int axis);

  void declare(const Variable& variable);
  void define(const Variable& variable, const kw::Value& tile);
  /// Shares the memory of `variable.source` unless either changes after the time `now`. It takes a new shape if
  /// `variable.sizes` gives one, and then is valid up to `valid`, or everywhere.
  void define_from_source(const Variable& variable, int64_t now, const std::vector<kw::Value>& valid = {});
  void assign(const Variable& target, const Variable& source);

  kw::Builder k;

 private:
  /// Each kw::Value in it is a variable of the tracker, so loops and branches carry it.
  struct Held {
    std::optional<kw::Value> tile{};
    std::optional<kw::Value> is_written{};  ///< Of a tile that was declared without contents.
    std::optional<kw::TensorRef> memory{};
    std::vector<kw::Value> valid{};  ///< Of memory.
  };

  Held& held(const Variable& variable);
  Held& allocate(const Variable& variable, const kw::Indices& sizes);
  kw::Value load(const Held& held, const Shape& shape);
  void copy(const Held& from, Held& to);
  void store(const kw::Value& tile, Held& to);
  kw::Value compute(const Node& node);
  std::string unique_name(const Variable& variable);

  Place place_;
  std::map<const Variable*, Held> held_;
  std::map<const Node*, kw::Value> scalars_;
  std::map<const Node*, kw::Value> is_assigned_;  // for merged scalars
  std::vector<const Node*> computed_;             // in order, so that each scope can forget its own
  std::set<std::string> names_;
};

}  // namespace npu::tile_fwk::detail
