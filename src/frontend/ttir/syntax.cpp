#include "frontend/ttir/syntax.h"

#include <charconv>
#include <utility>

namespace kw::ttir {
namespace {

constexpr size_t kMaxTensorRank = 32;
constexpr int kMaxLocationDepth = 500;

constexpr auto kElementTypes = std::to_array<std::pair<std::string_view, DType>>({{"i1", boolean},
                                                                                  {"i8", i8},
                                                                                  {"i16", i16},
                                                                                  {"i32", i32},
                                                                                  {"i64", i64},
                                                                                  {"f8E4M3FN", f8e4m3},
                                                                                  {"f8E5M2", f8e5m2},
                                                                                  {"f16", f16},
                                                                                  {"bf16", bf16},
                                                                                  {"f32", f32},
                                                                                  {"f64", f64}});

std::string unescaped(std::string_view raw) {
  std::string text;
  for (size_t i = 0; i < raw.size(); ++i) {
    const std::string_view escape = raw.substr(i + 1, 2);
    uint8_t byte = 0;
    if (raw[i] != '\\' || escape.empty()) {
      text += raw[i];
    } else if (std::from_chars(escape.begin(), escape.end(), byte, 16).ptr - escape.begin() == 2) {
      text += static_cast<char>(byte);
      i += 2;
    } else {
      text += escape[0] == 'n' ? '\n' : escape[0] == 't' ? '\t' : escape[0];
      ++i;
    }
  }
  return text;
}

}  // namespace

std::string to_string(const Type& type) {
  if (!type.unsupported.empty()) return type.unsupported;
  const auto* const row = std::ranges::find(kElementTypes, type.dtype, &std::pair<std::string_view, DType>::second);
  const std::string element = type.is_pointer ? fmt::format("!tt.ptr<{}>", row->first) : std::string(row->first);
  return type.shape.empty() ? element : fmt::format("tensor<{}x{}>", fmt::join(type.shape, "x"), element);
}

bool Syntax::accept_arrow() {
  if (!accept("-")) return false;
  expect(">");
  return true;
}

std::string Syntax::name(std::string_view what) {
  return peek() == '"' ? unescaped(raw_string()) : std::string(word(what));
}

void Syntax::skip() {
  int open = 0;
  do {
    const char next = peek();
    if (at_end()) expected("a closing bracket");
    if (accept_arrow()) continue;
    if (next == '"' || !peek_word().empty()) {
      name("");
      continue;
    }
    open += std::string_view("<([{").find(next) != std::string_view::npos ? 1 : 0;
    open -= std::string_view(">)]}").find(next) != std::string_view::npos ? 1 : 0;
    if (open < 0) expected("a value");
    accept({&next, 1});
  } while (open > 0);
}

/// `name` has been read, unless the type starts with a mark.
void Syntax::element(std::string_view name, Type& type) {
  if (name.empty() && accept("!")) name = word("a type");
  if (name == "tt.ptr" && !type.is_pointer) {
    type.is_pointer = true;
    expect("<");
    element(peek() == '!' ? "" : word("a type"), type);
    if (accept(",")) integer();  // the address space
    return expect(">");
  }
  if (name.empty() && peek() != '<') expected("a type");
  const auto* const row = std::ranges::find(kElementTypes, name, &std::pair<std::string_view, DType>::first);
  if (row != kElementTypes.end())
    type.dtype = row->second;
  else
    type.unsupported = name.empty() || name == "tensor" ? "block pointer" : name;
  if (row == kElementTypes.end() && peek() == '<') skip();
}

Type Syntax::type() {
  Type type;
  if (!accept("tensor")) {
    element(peek_word().empty() ? "" : word(""), type);
    return type;
  }
  expect("<");
  std::string_view rest = word("a shape");
  for (int64_t size = 0;;) {
    const char* const end = std::from_chars(rest.begin(), rest.end(), size).ptr;
    if (end == rest.begin() || end == rest.end() || *end != 'x') break;
    type.shape.push_back(std::exchange(size, 0));
    rest = {end + 1, rest.end()};
  }
  if (type.shape.empty() || type.shape.size() > kMaxTensorRank || std::ranges::min(type.shape) < 1 ||
      checked_byte_count(i8, type.shape).value_or(INT64_MAX) > ir::kMaxTileElements)
    ir::fail_at(location(), "a tensor must have from 1 to {} axes, and from 1 to 2^28 elements", kMaxTensorRank);
  element(rest, type);
  if (accept(",")) {
    type.unsupported = "tensor with a GPU's layout";
    while (peek() != '>') skip();
  }
  expect(">");
  return type;
}

std::vector<Type> Syntax::types() {
  if (!accept("(")) return {type()};
  std::vector<Type> all;
  list(")", [&] { all.push_back(type()); });
  return all;
}

Attribute Syntax::attribute(std::string name) {
  Attribute value{std::move(name)};
  if (accept("array")) {
    expect("<");
    type();
    accept(":");
    list(">", [&] { value.numbers.push_back(integer()); });
  } else if (accept("dense")) {
    expect("<");
    peek_word().empty() ? skip() : void(value.text = word(""));
    expect(">");
  } else if (accept("#")) {
    word("an attribute");
    if (peek() == '<') skip();
  } else if (accept("@") || peek() == '"' || !peek_word().empty()) {
    value.text = this->name("a name");
  } else {
    skip();
    if (accept_arrow()) types();
  }
  return value;
}

void Syntax::attributes(std::vector<Attribute>& all) {
  if (!accept("{")) return;
  list("}", [&] {
    std::string key = name("an attribute's name");
    all.push_back(accept("=") ? attribute(std::move(key)) : Attribute{std::move(key), "true"});
    if (accept(":")) type();
  });
}

int Syntax::node_named(std::string_view alias) {
  const auto [entry, is_new] = aliases_.try_emplace(alias, std::ssize(nodes_));
  if (is_new) nodes_.emplace_back();
  return entry->second;
}

int Syntax::node(int depth) {
  if (depth > kMaxLocationDepth) ir::fail_at(location(), "locations nest more than {} deep", kMaxLocationDepth);
  if (accept("#")) return node_named(word("an alias"));
  if (accept("unknown")) return 0;
  Node made;
  if (accept("callsite")) {
    expect("(");
    made.inner = node(depth + 1);
    expect("at");
    made.caller = node(depth + 1);
    expect(")");
  } else if (accept("fused")) {
    if (peek() == '<') skip();
    expect("[");
    list("]", [&] { (made.inner == 0 ? made.inner : made.caller) = node(depth + 1); });
  } else {
    if (peek() != '"') expected("a location");
    std::string text = name("");
    if (accept(":")) {
      made.origin.is_library = text.find("/triton/language/") != std::string::npos;
      made.origin.location = {std::move(text), static_cast<int>(std::clamp<int64_t>(integer(), 0, INT32_MAX))};
      while (peek() == ':' || !(peek_word().empty() || peek_word() == "at")) skip();  // columns, and a range's end
    } else {
      made.origin.variable = std::move(text);
      if (accept("(")) list(")", [&] { made.inner = node(depth + 1); });
    }
  }
  nodes_.push_back(std::move(made));
  return static_cast<int>(nodes_.size()) - 1;
}

int Syntax::origin() {
  if (!accept("loc")) return 0;
  expect("(");
  const int index = node(0);
  expect(")");
  return index;
}

void Syntax::alias() {
  const int line = location().line;
  expect("#");
  const int named = node_named(word("an alias"));
  expect("=");
  const int inner = origin();
  nodes_[named].inner = inner;
  while (inner == 0 && is_on(line)) skip();
}

const Origin& Syntax::resolve(int node, int depth) {
  Node& it = nodes_[node];
  if (it.is_resolved || it.origin.location.line > 0) return it.origin;
  if (depth > kMaxLocationDepth)
    fail("{}: locations refer to themselves, or nest more than {} deep", location().file, kMaxLocationDepth);
  const Origin& inner = resolve(it.inner, depth + 1);
  const Origin& caller = resolve(it.caller, depth + 1);
  const Origin& best = caller.location.line > 0 && (inner.is_library || inner.location.line == 0) ? caller : inner;
  // The innermost name is the first that the value had.
  it.origin = {best.location, best.is_library, inner.variable.empty() ? it.origin.variable : inner.variable};
  it.is_resolved = true;
  return it.origin;
}

std::vector<Origin> Syntax::origins() {
  std::vector<Origin> all;
  all.reserve(nodes_.size());
  for (int node = 0; node < std::ssize(nodes_); ++node) all.push_back(resolve(node, 0));
  return all;
}

}  // namespace kw::ttir
