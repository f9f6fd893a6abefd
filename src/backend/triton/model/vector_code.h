// The instructions into which Huawei's compiler expands Triton's arithmetic, as far as they take buffers.
#pragma once

#include "backend/triton/model/timeline.h"

namespace kw::triton::model {

/// A value as a vector core holds it. A broadcast is left out until an instruction needs it, and a 16-bit result may
/// still be float32.
struct Held {
  ir::Type type;
  BufferIds buffers{};  ///< None for a scalar. Several for an address that is made of them, or what a branch gives.
  ir::Value scalar{};
  int depth = 0;  ///< Of the loop or branch within which it can change.
  bool is_constant = false;

  bool is_scalar() const { return type.is_scalar(); }
};

/// Rows are padded to this, and an element that lies by itself takes as much.
inline constexpr int64_t kBlockBytes = 32;

int64_t padded_bytes(const ir::Type& type);

class VectorCode {
 public:
  VectorCode(Timeline& timeline, bool splits_rows) : timeline_(timeline), splits_rows_(splits_rows) {}

  /// What the next buffers are named for.
  void at(ir::Value value, const ir::Location& location, std::string what);

  /// An elementwise operation.
  Held map(ir::Opcode code, std::vector<Held> operands, DType from, DType to);
  Held select(const Held& condition, const Held& a, const Held& b, DType dtype);
  Held cast(const Held& source, DType to);
  /// With every element that a tile of `shape` has.
  Held filled(const Held& source, const Shape& shape);
  Held reduce(ir::Opcode combiner, Held source, int axis);

  struct Instruction {
    std::string name{};  ///< Two with the same name, operands and type are one. Without a name, it is never moved.
    std::vector<Held> operands;
    ir::Type type;
    bool in_place = false;
    int64_t temporary = 0;      ///< In bytes.
    bool keeps_layout = false;  ///< Whether the elements of its rows lie apart if those of its operands do.
    bool is_scalar_loop = false;
  };
  Held emit(const Instruction& instruction);

 private:
  Held lanewise(std::string name, std::vector<Held> operands, DType dtype, bool in_place = true, int64_t temporary = 0);
  Held arithmetic(ir::Opcode code, std::vector<Held> operands);
  /// A fill that is made just before the first instruction that needs it, and never moved out of a loop.
  Held spelled_out(const Held& scalar, const Shape& shape);
  Held divide(const Held& a, const Held& b);
  Held compare(ir::Opcode code, Held a, Held b);
  Held drop_nan(ir::Opcode code, const Held& a, const Held& b);
  Held through_temporaries(ir::Opcode code, const std::vector<Held>& operands, int tiles);

  Timeline& timeline_;
  bool splits_rows_;  ///< Between two cores.
  LiveTile source_{};
  std::unordered_map<std::string, Held> known_;
  std::unordered_map<BufferId, Held> denominators_;  ///< Of the reciprocals.
};

}  // namespace kw::triton::model
