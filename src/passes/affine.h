// Reads tiles of indices as affine functions of the position in an access, and masks as boxes. Unlike the analyses, it
// writes the scalar code that gives what it finds. What nothing comes to use is dead code.
#pragma once

#include "passes/rewrite.h"

namespace kw::passes {

/// base + the sum of strides[axis] * position[axis] + rest, wrapping as the tile's type does.
struct Affine {
  Value base;
  Values strides;
  std::optional<Value> rest{};  ///< A tile with the access's axes, which is 1 along those that it does not depend on.
  bool is_natural = false;      ///< Whether only an overflow could make the base negative.
  std::set<size_t> widened{};   ///< Its int32 parts. It holds only if none of them overflows within the box.
  Values guards{};              ///< It holds only if these do.
};

/// A comparison holds from `begin` up to `end` on one axis.
struct Run {
  int axis;
  std::optional<Value> begin{}, end{};
};

/// What the kernel has shown before the operation in hand.
struct IndexFacts {
  Definitions definitions;
  ValueSet naturals;   ///< Scalars that only an overflow could make negative.
  ValueMap<Run> runs;  ///< For the comparisons that make up masks.
};

/// The axis of another tile that each axis of a tile is, or kAnyAxis for one of capacity 1.
using AxisMap = std::vector<int>;
/// The same elements as a tile of `rank`.
Value arranged(Builder& out, Value tile, const AxisMap& axes, int rank);

/// The positions of one access at which its mask may hold. Positions count from the start of this box.
class AccessBox {
 public:
  /// `leading` axes are those that offsets and the mask broadcast to.
  AccessBox(Builder& out, const IndexFacts& facts, Shape capacities, Values extents, int leading,
            std::optional<Value> mask);

  const Shape& capacities() const { return capacities_; }
  const Values& starts() const { return starts_; }
  const Values& extents() const { return extents_; }
  /// What is left of the mask within the box.
  std::optional<Value> mask() const { return mask_; }
  /// False if nothing that it gave may be used.
  bool is_sound() const { return is_sound_; }

  /// From now on, `i % n` and `i / n` are affine, under the guard that the box lies between two multiples of n.
  void assume_one_period();

  /// In int64. Strides along the axes on which the rest or the mask depends are moved into the rest.
  Affine offsets(Value tile);
  /// Whether the form is affine along an axis that the mask does not depend on.
  bool is_free(const Affine& form, int axis) const;
  /// Its values, without the part that comes from one axis.
  Value values_without(Affine form, int axis);
  /// As the operation `extreme` gives it.
  Value extreme(Opcode combiner, const Affine& form);
  /// Writes the checks on which a form depends.
  void check(const Affine& form);

  /// For a box that is the whole of this comparison. It writes the checks that it needs.
  std::optional<Run> run_of(const Op& comparison);

 private:
  /// Where an axis of some tile is read: at `offset`, plus the position along an axis of the access if it has one.
  struct Coordinate {
    int axis;
    Value offset;

    auto operator<=>(const Coordinate&) const = default;
  };
  using Place = std::vector<Coordinate>;
  struct Term {
    Value tile;
    Place place;
    bool is_negated;

    bool operator==(const Term&) const = default;
  };
  struct Span {
    Value least, greatest, is_empty;
  };

  Value constant(int64_t number, DType dtype = i64) const;
  Value apply(Opcode code, Values operands);
  Value convert(Value source, DType dtype);
  Value clamped(Value value, int64_t limit);
  bool is_zero(Value value) const { return kernel_.known(value) == 0; }
  bool is_uniform(const Affine& form) const;
  bool depends_on(std::optional<Value> tile, int axis) const;

  Place place_of(Value operand) const;
  Place place_of(const Op& op, size_t position, const Place& result);
  Value start_of(const Coordinate& coordinate);

  void split_mask(const Term& term, std::vector<Term>& terms, int depth);
  void apply_mask(Value mask);

  Affine uniform(Value scalar, bool is_natural = false) const;
  Affine opaque(Value tile, const Place& place);
  Affine read(Value value, const Place& place, int depth = 0);
  std::optional<Affine> read_map(const Op& op, const std::vector<Affine>& operands);
  Affine sum(Affine a, const Affine& b);
  Affine scaled(Affine form, const Affine& factor);
  Affine converted(Affine form, DType dtype);
  std::optional<Affine> within_a_period(const Op& op, Affine form, const Affine& divisor);
  void move_into_rest(Affine& form, int axis);
  void settle(Affine& form);
  Span span_of(Affine form);
  void check_fits(const Affine& form, int64_t limit);

  Builder& out_;
  Kernel& kernel_;
  const IndexFacts& facts_;
  Shape capacities_;
  Values starts_, extents_;
  int leading_;
  std::optional<Value> mask_;
  bool is_sound_ = true;
  bool assumes_one_period_ = false;
  std::vector<Affine> widened_;
  std::map<std::pair<Value, Place>, Affine> known_;
};

}  // namespace kw::passes
