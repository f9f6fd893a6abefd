// Triton's IR as plain data. Both of its syntaxes give the same, with the generic one's names and order of operands.
#pragma once

#include "ir/ir.h"

namespace kw::ttir {

inline constexpr size_t kMaxTextBytes = 64 << 20;
/// In the text, and again once calls are inlined.
inline constexpr size_t kMaxOperations = 250'000;
inline constexpr size_t kMaxBlocks = 1024;  ///< Of one region.

struct Type {
  DType dtype = i32;  ///< Of an element, or of what it points to. Integers have no sign, and are held as signed.
  bool is_pointer = false;
  Shape shape{};
  std::string unsupported{};  ///< The name of a type that we do not have.

  bool operator==(const Type&) const = default;
};

/// As TTIR spells it.
std::string to_string(const Type& type);

struct Attribute {
  std::string name;
  std::string text{};  ///< A number, word, string or symbol, or the one element of a `dense`. Otherwise empty.
  std::vector<int64_t> numbers{};  ///< Of an `array`.
};

/// What a location says.
struct Origin {
  ir::Location location{};  ///< Its line is 0 if that is not known.
  bool is_library = false;  ///< Whether it is in Triton's own Python, and no caller is known.
  std::string variable{};
};

/// Indices into Module::values.
using Ids = std::vector<int>;

struct Successor {
  int block;
  Ids operands{};
};

struct Operation;

/// Its last operation is its terminator.
struct Block {
  Ids arguments;
  std::vector<Operation> operations;
};

/// It has at least one block, and the first is its entry.
using Region = std::vector<Block>;

struct Operation {
  std::string name;
  int line = 0;    ///< In the text.
  int origin = 0;  ///< An index into Module::origins.
  Ids operands{}, results{};
  std::vector<Attribute> attributes{};
  std::vector<Successor> successors{};
  std::vector<Region> regions{};

  const Attribute* find(std::string_view attribute) const;
};

struct ValueInfo {
  Type type;
  std::string name;
  int origin = 0;
  int uses = 0;
};

struct Module {
  std::string file;
  std::vector<Operation> functions;
  std::vector<ValueInfo> values;
  std::vector<Origin> origins;  ///< The first is unknown.
};

/// Checks the syntax, and that each name is defined once and before its uses. `file` names the text in errors.
Module parse(std::string_view text, std::string_view file);

}  // namespace kw::ttir
