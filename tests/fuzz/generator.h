// The state of random_kernel. Expressions are grown from the root: each is asked for with the axes and type it must
// have.
#pragma once

#include <deque>

#include "fuzz/random_kernel.h"
#include "ir/opcode.h"
#include "kernwright/language.h"
#include "numeric/dtype.h"
#include "support/random.h"

namespace kw::fuzz {

struct Axis {
  int64_t capacity;
  Value extent;
  bool full;

  Dim dim() const { return full ? Dim(capacity) : upto(capacity, extent); }
};
using AxisRef = std::shared_ptr<const Axis>;
using Frame = std::vector<AxisRef>;

struct Want {
  Frame frame;
  DType dtype;
  int depth;
  bool tame = false;  ///< Integers so small that every type holds them, and their sums are exact.

  Want below() const { return {frame, dtype, depth - 1, tame}; }
  Want below(Frame other) const { return {std::move(other), dtype, depth - 1, tame}; }
  Want below(DType other) const { return {frame, other, depth - 1, tame}; }
};

class Generator {
 public:
  explicit Generator(uint64_t seed);
  RandomKernel finish();

 private:
  struct Known {
    Want want;
    std::shared_ptr<Value> variable;
  };
  struct Result {
    TensorRef tensor;
    TensorRef alias;
    size_t spec;
    int stage = -1;  ///< That writes it.
  };

  // Statements: random_kernel.cpp.
  void declare();
  void stage(int loops, const Value& slab, int64_t slabs);
  void statement(int depth);
  void store(int depth);
  void check_or_print();
  /// Runs `body`, and then forgets what it made.
  void scoped(const std::function<void()>& body);
  void control_flow(int depth, const std::function<void()>& body);
  Value carried(const Want& want);
  std::optional<Value> read_back(const Want& want);

  // Axes and scalars: random_kernel.cpp.
  AxisRef full_axis(int64_t capacity);
  AxisRef new_axis(int64_t capacity);
  /// One that keeps a frame with `others` small enough to interpret.
  AxisRef some_axis(const Frame& others);
  Frame some_frame();
  /// From 0 to `limit`, known only at run time.
  Value small_integer(int64_t limit);
  DType some_dtype() { return random_.chance(0.3) ? f32 : random_.pick(kAllDTypes); }
  DType some_dtype(bool (*suits)(DType)) {
    const DType dtype = random_.pick(kAllDTypes);
    return suits(dtype) ? dtype : some_dtype(suits);
  }

  // Expressions: random_tiles.cpp.
  Value tile(const Want& want);
  Value fresh_tile(const Want& want);
  Value converted(const Want& want);
  Value leaf(const Want& want);
  Value load(const Want& want);
  Value load_from(const TensorRef& source, const Frame& frame);
  Value broadcast_operand(const Want& want);
  Value applied(const ir::OpcodeInfo& info, const Want& operand);
  Value arithmetic(const Want& want);
  Value predicate(const Want& want);
  Value transposed(const Want& want);
  Value sliced(const Want& want);
  Value joined(const Want& want);
  Value merged(const Want& want);
  Value reshaped(const Want& want);
  Reducer some_reducer(DType dtype);
  Value reduced(const Want& want);
  Value multiplied(const Want& want);
  Value through_local(const Want& want);

  // Indexing, ordering and assembling: random_indexing.cpp.
  /// Integers from 0 up to `limit`, in a tile that broadcasts to `frame`, or has just its axes.
  Value indices(const Frame& frame, int64_t limit, int depth, bool exact = true);
  Value gathered(const Want& want);
  Value scattered(const Want& want);
  Value scanned(const Want& want);
  Value sorted(const Want& want);
  Value assembled(const Want& want);
  /// A loop whose stores may or may not overlap from one iteration to the next.
  void strided_loop(const TensorRef& shared);

  // Offsets and masks: random_addressing.cpp.
  /// 0, 1, 2, ... along one axis of `frame`.
  Value ramp(const Frame& frame, size_t axis, DType dtype);
  Value prefix(const Frame& frame, size_t axis);
  Value mask_term(const Frame& frame, size_t axis);
  Value some_mask(const Frame& frame);
  Indices affine_offsets(const Frame& frame, size_t rank, int64_t room);
  Value addressed(const Want& want);
  Value written_by_address(const Want& want);
  Value repeated_while(const Want& want);
  Value multiplied_in_steps(const Want& want);

  // Loops and runs of stores: random_loops.cpp.
  Value accumulated(const Want& want);
  Value scalar_expression(const Value& index, DType dtype, int depth);
  Value made_by_scalars(const Want& want);
  Value stored_together(const Want& want);
  Value interleaved(const Want& want);

  uint64_t seed_;
  Random random_;
  bool is_like_triton_ = random_.chance(0.35);  ///< Then most tiles are full, and most accesses have masks.
  Builder k_{"random"};
  std::vector<TensorSpec> specs_;
  std::map<std::string, int64_t> integers_;
  std::optional<TensorList> list_;
  std::vector<TensorRef> sources_;  ///< Tame and wild, for each type.
  std::vector<Result> results_;
  int stage_ = 0;
  std::optional<Value> slab_;  ///< The part of each result that the current parallel iteration owns.
  int64_t slabs_ = 1;
  int budget_ = 0;  ///< Operations left before everything becomes a leaf.
  // In scope. A deque never moves its elements, and moving a Value would redeclare it.
  std::deque<Value> scalars_;
  std::vector<AxisRef> axes_;
  std::vector<Known> known_;
};

Dims dims_of(const Frame& frame);
Shape capacities_of(const Frame& frame);
Frame with_axis(Frame frame, size_t position, AxisRef axis);

inline constexpr int64_t kListLength = 3;
/// How often a kernel is given a mistake, to see that every back end reports it alike.
inline constexpr double kMistakeRate = 0.004;

}  // namespace kw::fuzz
