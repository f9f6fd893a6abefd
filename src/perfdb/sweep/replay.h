// A row as a call of our operator.
#pragma once

#include "ops/framework/operator.h"
#include "perfdb/rows/meaning.h"

namespace kw::perfdb {

class Replay {
 public:
  /// Throws, with the reason, if the row cannot be run. Caches and tables are cut down to about `most_table_bytes`.
  Replay(const std::string& kernel, const Row& row, double most_table_bytes);

  const ops::Operator& op;
  ops::Settings settings;
  /// How the call differs from the row.
  std::vector<std::string> notes;

  /// Of the tensors, after any have been cut down.
  double bytes() const { return tensors_.bytes() - saved_bytes_; }
  NamedTensors random_inputs() const;
  void note_differences(const NamedTensors& inputs, const NamedTensors& outputs);

 private:
  using Reader = void (Replay::*)();
  /// For the operators whose signatures do not say all that a row means. They are in replay_readers.cpp.
  static const std::map<std::string, Reader>& readers();
  void read_product();
  void read_grouped_product();
  void read_expert_layer();
  void read_routing();
  void read_attention();
  void read_attention_update();
  void read_split_qkv();
  void read_cache_write();
  void read_cache_load();
  void read_result_type();
  void read_fill();
  void read_reduction();
  void read_gather();
  void read_box();
  void read_transpose();
  void read_join();
  void read_block_quant();
  void read_chunk_cat();

  const Slot& input(size_t place, size_t least_rank = 0) const;
  const Slot& output(size_t place, size_t least_rank = 0) const;
  void set(const std::string& name, int64_t value) { settings.set(name, std::to_string(value)); }
  void set(const std::string& name, const Shape& shape);
  void set_type(const std::string& name, const Slot& slot);
  /// Cuts the first axis of those of the inputs that are too large, to no fewer than `needed`. Gives its size.
  int64_t shrink(std::initializer_list<const char*> names, int64_t needed);
  void read_signatures();

  Row row_;
  Tensors tensors_;
  double most_table_bytes_;
  double saved_bytes_ = 0;
  /// The row's inputs by our names. A reader clears the shapes of those that it has accounted for.
  std::map<std::string, Slot> given_;
  std::vector<Shape> list_;
};

}  // namespace kw::perfdb
