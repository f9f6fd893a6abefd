// A library kernel is declared by what is passed to it, and all that it depends on goes into its key by itself.
#pragma once

#include <map>
#include <span>

#include "kernwright/language.h"
#include "ops/framework/call.h"

namespace kw::ops {

/// One named argument. One without a value is left out.
struct Passed {
  /// A number is `advice` if any value that the kernel's own launch gave it suits every other launch too.
  enum class Use : uint8_t { read, written, updated, advice };

  const char* name;
  std::optional<HeldArguments::value_type> value;
  Use use = Use::read;
};

inline Passed reads(const char* name, std::optional<Tensor> tensor) {
  return tensor ? Passed{name, std::move(*tensor)} : Passed{name, std::nullopt};
}
inline Passed writes(const char* name, Tensor tensor) { return {name, std::move(tensor), Passed::Use::written}; }
inline Passed updates(const char* name, Tensor tensor) { return {name, std::move(tensor), Passed::Use::updated}; }

// A kernel that is kept as source cannot be traced again for other sizes. So a constant that only sizes tiles says, by
// its `covers`, which other choices it can stand in for. Any other constant must be the very same.

/// Of a tile that holds a whole row.
struct Capacity {
  Capacity(int64_t value) : value(value) {}
  operator int64_t() const { return value; }
  bool covers(Capacity other) const { return value >= other.value; }

  int64_t value;
};

/// Of a tile that a loop steps along an axis.
struct TileSide : Capacity {
  using Capacity::Capacity;
  static bool covers(TileSide /*other*/) { return true; }
};

/// The arguments, as the kernel sees them. Every axis has a run-time size of its own.
class Parameters {
 public:
  bool has(const std::string& name) const { return tensors_.contains(name) || numbers_.contains(name); }
  const TensorRef& operator[](const std::string& name) const { return tensors_.at(name); }
  const TensorList& list(const std::string& name) const { return lists_.at(name); }
  const Value& number(const std::string& name) const { return numbers_.at(name); }

  /// `constants` holds the bytes of all that `body` depends on besides the arguments' names, types and ranks.
  static Call call(const std::string& kernel_name, std::string constants, std::span<Passed> arguments,
                   std::function<void(Builder&, const Parameters&)> body);

 private:
  std::map<std::string, TensorRef> tensors_;
  std::map<std::string, TensorList> lists_;
  std::map<std::string, Value> numbers_;
};

}  // namespace kw::ops
