// The parts of MLIR's syntax that are the same in every operation: types, attributes and locations.
#pragma once

#include "frontend/ttir/module.h"
#include "ir/scanner.h"

namespace kw::ttir {

class Syntax : public ir::Scanner {
 public:
  using Scanner::Scanner;

  bool is_on(int line) const { return !at_end() && location().line == line; }
  bool accept_arrow();
  /// Reads `item`, any number of times with commas between, and then `close`.
  template <typename Item>
  void list(std::string_view close, const Item& item) {
    if (accept(close)) return;
    do item();
    while (accept(","));
    expect(close);
  }
  /// A word, or a string with MLIR's escapes.
  std::string name(std::string_view what);

  Type type();
  /// One type, or any number in parentheses.
  std::vector<Type> types();

  /// The value of an attribute, without the type that may follow it.
  Attribute attribute(std::string name);
  /// Reads `{name = value, ...}` if it comes next.
  void attributes(std::vector<Attribute>& all);

  /// Reads `loc(...)` if it comes next. Gives an index into `origins()`.
  int origin();
  /// Reads `#name = ...`.
  void alias();
  /// Once the whole text is read, since an alias may be defined after its uses.
  std::vector<Origin> origins();

 private:
  /// A location, which may be made of others.
  struct Node {
    Origin origin{};
    int inner = 0, caller = 0;
    bool is_resolved = false;
  };

  /// Passes over one token, or a pair of brackets with all between them.
  void skip();
  void element(std::string_view name, Type& type);
  int node(int depth);
  int node_named(std::string_view alias);
  const Origin& resolve(int node, int depth);

  std::vector<Node> nodes_{{.is_resolved = true}};
  std::unordered_map<std::string_view, int> aliases_;
};

}  // namespace kw::ttir
