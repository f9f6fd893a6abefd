// The tile language. Calling these functions records a kernel; nothing is computed. See docs/language.md.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernwright/dtype.h"
#include "kernwright/kernel.h"

namespace kw {

namespace lang {
class Trace;
struct Variable;
}  // namespace lang

/// A place in the author's source. As a default argument it is the caller's line.
struct Here {
  explicit Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
  const char* file;
  int line;
};

class Value;

/// What an operation accepts: a Value as it is now, or a C++ number.
class Operand {
 public:
  Operand(const Value& value, Here here = Here());
  Operand(std::same_as<bool> auto truth, Here here = Here()) : literal_(truth), here_(here) {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  Operand(Integer number, Here here = Here())
      : literal_(std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>{number}), here_(here) {}
  Operand(std::floating_point auto number, Here here = Here()) : literal_(static_cast<double>(number)), here_(here) {}

 private:
  friend class lang::Trace;
  std::shared_ptr<lang::Variable> snapshot_;
  std::variant<bool, int64_t, uint64_t, double> literal_;
  Here here_;
};

/// One axis of a tile: a static capacity, and the run-time extent that holds data.
class Dim {
 public:
  /// A full axis.
  Dim(std::integral auto capacity) : capacity_(static_cast<int64_t>(capacity)), extent_(capacity_) {}

 private:
  friend class lang::Trace;
  friend Dim upto(int64_t capacity, Operand extent);
  Dim(int64_t capacity, Operand extent) : capacity_(capacity), extent_(std::move(extent)) {}

  int64_t capacity_;
  Operand extent_;
};

/// An axis whose extent is `extent`, held between 0 and `capacity`.
Dim upto(int64_t capacity, Operand extent);

using Indices = std::vector<Operand>;
using Dims = std::vector<Dim>;

/// What happens when a load or a slice reaches past the end. A negative offset is always an error.
enum class Bounds : uint8_t {
  automatic,  ///< Exact if an offset depends on loaded data, otherwise clipped.
  clipped,    ///< The extent stops at the end.
  exact,      ///< It is an error.
};

/// Types that exist only in memory. A view of bytes as one of them gives int8, uint8 or float32. Two 4-bit elements
/// share a byte, and the first is its low half.
enum class Packed : uint8_t { int4, uint4, float4_e2m1fn, float8_e8m0fnu };

/// A tile, or a scalar (a tile without axes). Each Value object is a variable: assigning to it inside a loop or a
/// branch takes effect at run time. A C++ `if` cannot test one: use Builder::when or kw::where.
/// Negative axes count from the last.
class Value {
 public:
  Value(const Value& other, Here here = Here());
  Value& operator=(const Value& other);
  Value& operator=(const Operand& other);
  Value& operator+=(const Operand& other);
  Value& operator-=(const Operand& other);
  Value& operator*=(const Operand& other);
  Value& operator/=(const Operand& other);
  ~Value() = default;

  DType dtype() const;
  /// The capacities.
  Shape shape() const;
  Value extent(int axis, Here here = Here()) const;
  /// Capacity and extent, to make another tile like this one.
  Dim dim(int axis, Here here = Here()) const;

  /// To a float: nearest, ties to even. Float to integer: toward zero, saturating. Integer to integer: wraps.
  Value to(DType dtype, Here here = Here()) const;
  /// From float32 to float32, a mode other than `none` rounds to an integral value.
  Value to(DType dtype, Round mode, Saturation saturation, Here here = Here()) const;
  /// The same bits as another type of the same size.
  Value bitcast(DType dtype, Here here = Here()) const;
  /// The same bytes as a type of any size, in little-endian order. The last axis grows or shrinks to match.
  Value view(DType dtype, Here here = Here()) const;
  Value view(Packed type, Here here = Here()) const;
  /// The scalar in a tile of one element.
  Value item(Here here = Here()) const;
  Value reshape(Shape shape, Here here = Here()) const;
  /// Swaps the last two axes.
  Value transpose(Here here = Here()) const;
  /// Axis i of the result is axis `order[i]` of this tile.
  Value permute(std::vector<int> order, Here here = Here()) const;
  Value broadcast(const Dims& dims, Here here = Here()) const;
  Value slice(const Indices& offsets, const Dims& dims, Bounds bounds = Bounds::automatic, Here here = Here()) const;
  /// Keeps at most the first `extent` elements of an axis.
  Value narrow(int axis, const Operand& extent, Here here = Here()) const;

 private:
  friend class lang::Trace;
  friend class Operand;
  explicit Value(std::shared_ptr<lang::Variable> variable) : variable_(std::move(variable)) {}

  std::shared_ptr<lang::Variable> variable_;
};

namespace lang {
/// Records an elementwise operation, by its name in the IR's text.
Value arithmetic(std::string_view opcode, const std::vector<Operand>& operands);
}  // namespace lang

inline Value operator+(const Operand& a, const Operand& b) { return lang::arithmetic("add", {a, b}); }
inline Value operator-(const Operand& a, const Operand& b) { return lang::arithmetic("sub", {a, b}); }
inline Value operator*(const Operand& a, const Operand& b) { return lang::arithmetic("mul", {a, b}); }
/// Between integers, rounds down as Python's // does: -7 / 2 is -4.
inline Value operator/(const Operand& a, const Operand& b) { return lang::arithmetic("div", {a, b}); }
/// Takes the sign of the divisor, as in Python: -5 % 3 is 1.
inline Value operator%(const Operand& a, const Operand& b) { return lang::arithmetic("mod", {a, b}); }
inline Value operator&(const Operand& a, const Operand& b) { return lang::arithmetic("and", {a, b}); }
inline Value operator|(const Operand& a, const Operand& b) { return lang::arithmetic("or", {a, b}); }
inline Value operator^(const Operand& a, const Operand& b) { return lang::arithmetic("xor", {a, b}); }
inline Value operator<<(const Operand& a, const Operand& b) { return lang::arithmetic("shl", {a, b}); }
inline Value operator>>(const Operand& a, const Operand& b) { return lang::arithmetic("shr", {a, b}); }
inline Value operator==(const Operand& a, const Operand& b) { return lang::arithmetic("eq", {a, b}); }
inline Value operator!=(const Operand& a, const Operand& b) { return lang::arithmetic("ne", {a, b}); }
inline Value operator<(const Operand& a, const Operand& b) { return lang::arithmetic("lt", {a, b}); }
inline Value operator<=(const Operand& a, const Operand& b) { return lang::arithmetic("le", {a, b}); }
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
/// Both sides are always computed.
Value operator&&(const Operand& a, const Operand& b);
Value operator||(const Operand& a, const Operand& b);
inline Value operator-(const Operand& a) { return lang::arithmetic("neg", {a}); }
Value operator!(const Operand& a);
inline Value operator~(const Operand& a) { return lang::arithmetic("not", {a}); }

inline Value minimum(const Operand& a, const Operand& b) { return lang::arithmetic("min", {a, b}); }
inline Value maximum(const Operand& a, const Operand& b) { return lang::arithmetic("max", {a, b}); }
/// Of floats. These two give NaN only if both are.
inline Value fmin(const Operand& a, const Operand& b) { return lang::arithmetic("fmin", {a, b}); }
inline Value fmax(const Operand& a, const Operand& b) { return lang::arithmetic("fmax", {a, b}); }
Value where(const Operand& condition, const Operand& if_true, const Operand& if_false);
inline Value abs(const Operand& a) { return lang::arithmetic("abs", {a}); }
inline Value floor(const Operand& a) { return lang::arithmetic("floor", {a}); }
inline Value ceil(const Operand& a) { return lang::arithmetic("ceil", {a}); }
/// To the nearest integral value, ties to even.
inline Value rint(const Operand& a) { return lang::arithmetic("rint", {a}); }
inline Value sqrt(const Operand& a) { return lang::arithmetic("sqrt", {a}); }
Value rsqrt(const Operand& a);
inline Value exp(const Operand& a) { return lang::arithmetic("exp", {a}); }
inline Value exp2(const Operand& a) { return lang::arithmetic("exp2", {a}); }
inline Value expm1(const Operand& a) { return lang::arithmetic("expm1", {a}); }
inline Value log(const Operand& a) { return lang::arithmetic("log", {a}); }
inline Value log2(const Operand& a) { return lang::arithmetic("log2", {a}); }
inline Value log1p(const Operand& a) { return lang::arithmetic("log1p", {a}); }
inline Value pow(const Operand& a, const Operand& b) { return lang::arithmetic("pow", {a, b}); }
inline Value sin(const Operand& a) { return lang::arithmetic("sin", {a}); }
inline Value cos(const Operand& a) { return lang::arithmetic("cos", {a}); }
inline Value tanh(const Operand& a) { return lang::arithmetic("tanh", {a}); }
inline Value sigmoid(const Operand& a) { return lang::arithmetic("sigmoid", {a}); }
inline Value erf(const Operand& a) { return lang::arithmetic("erf", {a}); }
/// a * b + c, rounded once.
inline Value fma(const Operand& a, const Operand& b, const Operand& c) { return lang::arithmetic("fma", {a, b, c}); }
/// The high half of the product of two integers, which has twice their width.
inline Value mulhi(const Operand& a, const Operand& b) { return lang::arithmetic("mulhi", {a, b}); }
/// C's / and %, which round toward zero: -7 by 2 gives -3 and -1. By 0 they give 0 and `a`. `rem` takes floats too.
inline Value quot(const Operand& a, const Operand& b) { return lang::arithmetic("quot", {a, b}); }
inline Value rem(const Operand& a, const Operand& b) { return lang::arithmetic("rem", {a, b}); }

/// The uint8 that Value::view would read as `tile`. Integers wrap. FP4 rounds to nearest even, and saturates; NaN gives
/// a zero. E8M0 takes the exponent of the magnitude, and so rounds down.
Value pack(const Operand& tile, Packed type);
/// table[i] for each of `indices`, from a table of up to 16 constants. An index outside it is an error.
Value lookup(DType dtype, const std::vector<Operand>& table, const Operand& indices);

/// Philox 4x32-10: four uint32 words for each element of a counter of four. All broadcast, and the seed has 64 bits.
std::vector<Value> philox(const Operand& seed, const std::array<Operand, 4>& counter);
/// For each offset, the number that Triton's function of this name gives: a uint32, a float32 that is at least 0 and
/// below 1, and a float32 from the standard normal distribution.
Value randint(const Operand& seed, const Operand& offsets);
Value rand(const Operand& seed, const Operand& offsets);
Value randn(const Operand& seed, const Operand& offsets);

/// Reductions keep the axis, with size 1. Narrow floats sum in float32. Bools and narrow integers sum in int32, or in
/// int64 if the axis has room for so many that int32 could wrap.
Value sum(const Operand& tile, int axis);
Value mean(const Operand& tile, int axis);
Value amax(const Operand& tile, int axis);
Value amin(const Operand& tile, int axis);

/// Running totals, each with its own element, in the types of the reductions.
Value cumsum(const Operand& tile, int axis);
Value cummax(const Operand& tile, int axis);
Value cummin(const Operand& tile, int axis);

/// The operations that reductions and scans are quickest with. `add` widens as `sum` does.
enum class Reducer : uint8_t { add, minimum, maximum, fmin, fmax, bit_and, bit_or, bit_xor };
/// A reversed scan starts from the end of the extent.
enum class Direction : uint8_t { forward, reverse };
Value reduce(const Operand& tile, int axis, Reducer reducer);
Value scan(const Operand& tile, int axis, Reducer reducer, Direction direction = Direction::forward);

/// Any other associative operation, on several tiles of one shape at once. It is given two runs' totals, each with a
/// tile of every kind, of which a scan meets `first` first. It works element by element, and gives their types.
using Combiner = std::function<std::vector<Value>(const std::vector<Value>& first, const std::vector<Value>& second)>;
/// The combiner must also commute. An empty axis stays empty.
std::vector<Value> reduce(const std::vector<Operand>& tiles, int axis, const Combiner& combiner, Here here = Here());
std::vector<Value> scan(const std::vector<Operand>& tiles, int axis, const Combiner& combiner,
                        Direction direction = Direction::forward, Here here = Here());

enum class Order : uint8_t { ascending, descending };
struct Sorted {
  Value values;
  Value indices;  ///< int32: where each value was.
};
/// Equal values keep their order. NaN is greater than any number.
Sorted sort(const Operand& tile, int axis, Order order = Order::ascending);
/// The first `k` of a sort, or all if the extent is shorter.
Sorted top_k(const Operand& tile, int64_t k, int axis, Order order = Order::descending);

/// What a scatter does with an element that is already there.
enum class Combine : uint8_t { replace, add, multiply, minimum, maximum };
/// As torch.gather: each element of `indices` says where along `axis` to take that element of the result from.
Value gather(const Operand& tile, const Operand& indices, int axis);
/// As torch.scatter: `tile`, with `values` put where `indices` say along `axis`, in order. `values` broadcast.
Value scatter(const Operand& tile, const Operand& indices, const Operand& values, int axis,
              Combine combine = Combine::replace);

/// [..., M, K] times [..., K, N]. Floats give float32. Integers give int32 if no sum of K products can wrap it, as with
/// int8 up to a capacity of 131,071, and otherwise int64.
Value matmul(const Operand& a, const Operand& b);
/// The same plus `addend`, which has the product's shape, and gives the result its type: float32, int32 or int64.
Value matmul(const Operand& a, const Operand& b, const Operand& addend);
/// Joins tiles by their extents, leaving no gaps.
Value concatenate(const std::vector<Operand>& tiles, int axis, Here here = Here());

/// What an atomic does with the element that is there. The bitwise ones are for integers.
enum class Atomic : uint8_t { add, minimum, maximum, bit_and, bit_or, bit_xor, exchange };

/// A tensor as a kernel sees it. A tile with fewer axes than the tensor covers its last axes.
class TensorRef {
 public:
  DType dtype() const;
  Value size(int axis, Here here = Here()) const;

  Value load(const Indices& offsets, const Dims& dims, Bounds bounds = Bounds::automatic, Here here = Here()) const;
  /// The whole of a tensor whose sizes are constants.
  Value load(Here here = Here()) const;
  /// One element, as an int64, float32 or bool scalar.
  Value at(const Indices& indices, Here here = Here()) const;
  /// Writes the tile's extent, all of which must lie inside the tensor.
  void store(const Indices& offsets, const Operand& tile, Here here = Here()) const;

  /// Many exact loads at once. Offsets may be tiles of integers, which broadcast together; the result has their axes,
  /// and then those of `dims`. Rows of a matrix are `gather({rows, 0}, {width})`.
  Value gather(const Indices& offsets, const Dims& dims = {}, Here here = Here()) const;
  /// Many stores, in the row-major order of the offsets. `tile` has the axes that `gather` would give.
  void scatter(const Indices& offsets, const Operand& tile, Combine combine = Combine::replace,
               Here here = Here()) const;

  // A mask is of bools, and broadcasts to the tile. Where it is false, nothing is accessed and no offset is checked.
  // The offsets of these may be scalars too, which makes them masked loads and stores.
  Value gather(const Indices& offsets, const Dims& dims, const Operand& mask, const Operand& fill = 0,
               Here here = Here()) const;
  void scatter(const Indices& offsets, const Operand& tile, const Operand& mask, Combine combine = Combine::replace,
               Here here = Here()) const;

  /// A load that may reach past either end of the tile's axes, and has `fill` there.
  Value load_padded(const Indices& offsets, const Dims& dims, const Operand& fill = 0, Here here = Here()) const;
  /// A store whose elements lie `steps` apart, with a step for each axis of the tile.
  void store_strided(const Indices& offsets, const Indices& steps, const Operand& tile, Here here = Here()) const;

  /// A scatter that no other thread can come between, element by element. Gives the old values, with 0 where the mask
  /// is false. A scalar `tile` is repeated for each offset.
  Value atomic(Atomic kind, const Indices& offsets, const Operand& tile, const Operand& mask = true,
               Here here = Here()) const;
  /// The same for integers that are replaced only where they equal `expected`.
  Value atomic_cas(const Indices& offsets, const Operand& expected, const Operand& tile, const Operand& mask = true,
                   Here here = Here()) const;

  /// The same memory under another shape, until the enclosing body ends. It must be row-major, without gaps.
  TensorRef reshape(const Indices& shape, Here here = Here()) const;
  /// The same with another type too. The shape must hold as many whole elements as the bytes do.
  TensorRef reinterpret(DType dtype, const Indices& shape, Here here = Here()) const;

 private:
  friend class lang::Trace;
  TensorRef(std::shared_ptr<lang::Trace> trace, int index) : trace_(std::move(trace)), index_(index) {}

  std::shared_ptr<lang::Trace> trace_;
  int index_;
};

/// Any number of inputs, of one type and rank. Their shapes and strides can differ, and never cause a compilation.
class TensorList {
 public:
  Value count(Here here = Here()) const;
  /// The tensor lasts to the end of the enclosing loop body, branch or kernel.
  TensorRef at(const Operand& index, Here here = Here()) const;

 private:
  friend class Builder;
  TensorList(std::shared_ptr<lang::Trace> trace, int index) : trace_(std::move(trace)), index_(index) {}

  std::shared_ptr<lang::Trace> trace_;
  int index_;
};

/// A run-time loop, for use in a range-based `for`. C++ runs the body once, to record it.
class Loop {
 public:
  struct End {};
  struct Iterator {
    Value operator*() const;
    void operator++();
    bool operator!=(End /*end*/) const { return loop->open_; }
    Loop* loop;
  };

  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();
  Iterator begin();
  End end() const { return {}; }

 private:
  friend class Builder;
  enum class Kind : uint8_t { serial, parallel, independent };
  Loop(std::shared_ptr<lang::Trace> trace, Kind kind, Indices range, Here here);

  std::shared_ptr<lang::Trace> trace_;
  Kind kind_;
  Indices range_;
  Here here_;
  bool open_ = false;
};

/// Records one kernel.
class Builder {
 public:
  explicit Builder(const std::string& name, Here here = Here());

  /// A size that each launch takes from its tensors. One compiled kernel serves all its values.
  Value size(const std::string& name, Here here = Here());
  /// A number that each launch passes: int64, float32, float64 or bool.
  Value scalar(const std::string& name, DType dtype, Here here = Here());
  /// Each entry of `shape` is a constant or comes from `size`.
  TensorRef input(const std::string& name, DType dtype, const Indices& shape, Here here = Here());
  /// A launch passes a std::vector<Tensor> for it.
  TensorList input_list(const std::string& name, DType dtype, int rank, Here here = Here());
  /// A tensor that the kernel writes completely.
  TensorRef output(const std::string& name, DType dtype, const Indices& shape, Here here = Here());
  /// A tensor that the kernel updates in place.
  TensorRef inout(const std::string& name, DType dtype, const Indices& shape, Here here = Here());
  /// Uninitialised memory that lasts to the end of the enclosing loop body, branch or kernel.
  TensorRef local(const std::string& name, DType dtype, const Indices& shape, Here here = Here());

  /// A scalar: int64, float32 or bool, by the C++ type of `number`.
  Value constant(const Operand& number);
  Value full(DType dtype, const Dims& dims, const Operand& fill, Here here = Here());
  Value zeros(DType dtype, const Dims& dims, Here here = Here());
  /// 0, 1, 2, ... along one axis.
  Value iota(const Dim& dim, DType dtype = i64, Here here = Here());

  /// Iterations run in order, and variables carry over.
  Loop range(const Operand& end, Here here = Here());
  Loop range(const Operand& begin, const Operand& end, const Operand& step = 1, Here here = Here());
  /// Iterations run in any order, on any thread. None may touch what another writes, except by scatters that combine.
  Loop parallel(const Operand& end, Here here = Here());
  Loop parallel(const Operand& begin, const Operand& end, const Operand& step = 1, Here here = Here());
  /// A parallel loop whose iterations, called programs, are on trust: it is never made serial. An error names its
  /// program.
  Loop independent(const Operand& end, Here here = Here());
  Loop independent(const Operand& begin, const Operand& end, const Operand& step = 1, Here here = Here());
  /// Runs `body` for as long as `condition` gives true. Variables carry over. C++ calls `condition` twice, to record
  /// it.
  void while_loop(const std::function<Operand()>& condition, const std::function<void()>& body, Here here = Here());
  void when(const Operand& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {},
            Here here = Here());
  /// Ends the launch with an error unless `condition` holds. Each {} in `message` shows one of the integer `values`.
  void require(const Operand& condition, const std::string& message, const Indices& values = {}, Here here = Here());

  /// Shows a tile or scalar on standard output, each time that the kernel gets here.
  void print(const std::string& label, const Operand& tile, Here here = Here());

  /// For front ends of other languages: what follows is recorded at this place, whichever line of C++ asks for it.
  void record_at(const std::string& file, int line);

  Kernel finish(Here here = Here());

 private:
  std::shared_ptr<lang::Trace> trace_;
};

}  // namespace kw
