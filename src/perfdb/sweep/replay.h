// A row as a call of our operator.
#pragma once

#include "ops/framework/operator.h"
#include "perfdb/rows/meaning.h"

namespace kw::perfdb {

struct Replay {
  /// Throws, with the reason, if the row cannot be run. Caches and tables are cut down to about `most_table_bytes`.
  Replay(const std::string& kernel, const Row& row, double most_table_bytes);

  const ops::Operator& op;
  ops::Settings settings;
  /// How the call differs from the row.
  std::vector<std::string> notes;

  /// Of the tensors, after any have been cut down.
  double bytes() const { return tensors.bytes() - saved_bytes; }
  NamedTensors random_inputs() const;
  void note_differences(const NamedTensors& inputs, const NamedTensors& outputs);

  // The rest is for the readers of replay_readers.cpp.
  static const Slot& slot_at(const Slots& slots, size_t place, size_t least_rank, const char* side);
  const Slot& input(size_t place, size_t rank = 0) const { return slot_at(tensors.inputs, place, rank, "input"); }
  const Slot& output(size_t place, size_t rank = 0) const { return slot_at(tensors.outputs, place, rank, "output"); }
  void set(const std::string& name, int64_t value) { settings.set(name, std::to_string(value)); }
  void set(const std::string& name, const Shape& shape);
  void set_type(const std::string& name, const Slot& slot);
  /// Cuts the first axis of those of the inputs that are too large, to no fewer than `needed`.
  void shrink(std::initializer_list<const char*> names, int64_t needed);
  void read_attributes();
  void read_signatures();

  Row row;
  Tensors tensors;
  double most_table_bytes;
  double saved_bytes = 0;
  /// The row's inputs by our names. A reader clears the shapes of those that it has accounted for.
  std::map<std::string, Slot> given;
  std::vector<Shape> list;
};

}  // namespace kw::perfdb
