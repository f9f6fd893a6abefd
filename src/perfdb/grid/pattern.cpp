// One entry of a config's `patterns`.
#include <memory>

#include "perfdb/grid/config.h"
#include "perfdb/grid/expression.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::perfdb {
namespace {

constexpr size_t kMostEntries = 256;
constexpr size_t kMostValues = 1 << 16;
constexpr auto kCellKeys =
    std::to_array<std::pair<std::string_view, const char*>>({{"input_dtypes", column::kInputTypes},
                                                             {"input_formats", column::kInputFormats},
                                                             {"output_dtypes", column::kOutputTypes},
                                                             {"output_formats", column::kOutputFormats}});
constexpr std::array<std::string_view, 8> kOtherKeys{
    "iterators", "constants",      "constraints",        "inputs",
    "outputs",   "model_nk_pairs", "fallback_iterators", "generator_function"};

template <typename Items>
Items at_most(size_t most, Items items, const Yaml& yaml) {
  if (items.size() > most) yaml.refuse(fmt::format("it may have at most {} entries", most));
  return items;
}

template <typename Map>
const auto& look_up(const Map& known, const Yaml& name, const char* kind) {
  if (!known.contains(name.text()))
    name.refuse(fmt::format("there is no {} `{}`; there are {}", kind, name.text(), fmt::join(keys_of(known), ", ")));
  return known.at(name.text());
}

class Pattern {
 public:
  Pattern(const Yaml& yaml, const Yaml::Entries& fields, const Models& models) {
    const bool has_pairs = fields.find("model_nk_pairs") != nullptr && fields.find("model_nk_pairs")->flag();
    add_iterators(fields.find("iterators"));
    if (has_pairs && models.empty()) add_iterators(fields.find("fallback_iterators"));
    if (has_pairs && !models.empty()) add_pairs(models);
    if (const Yaml* constants = fields.find("constants"))
      for (const auto& [name, value] : at_most(kMostEntries, constants->entries(), yaml))
        constants_.emplace_back(variable(name), value.integer());
    if (const Yaml* constraints = fields.find("constraints"))
      for (const Yaml& constraint : at_most(kMostEntries, constraints->items(), yaml))
        constraints_.push_back(read(constraint, false));
    inputs_ = read_shapes(yaml, fields, "inputs");
    outputs_ = read_shapes(yaml, fields, "outputs");
    for (const auto& [key, name] : kCellKeys)
      if (const Yaml* list = fields.find(key))
        add_cell(name, *list, key.starts_with("input") ? inputs_.size() : outputs_.size());
    for (const Loop& loop : loops_)
      if (__builtin_mul_overflow(count, std::ssize(loop.values[0]), &count))
        yaml.refuse("it has more than 2^63 points");
  }

  std::optional<Row> at(int64_t point) const {
    Shape values(names_.size());
    for (auto loop = loops_.rbegin(); loop != loops_.rend(); ++loop) {
      const auto [rest, step] = std::div(point, std::ssize(loop->values[0]));
      for (size_t i = 0; i < loop->variables.size(); ++i) values[loop->variables[i]] = loop->values[i][step];
      point = rest;
    }
    for (const auto& [place, value] : constants_) values[place] = value;
    const Formula* current = nullptr;
    const auto shapes = [&](const std::vector<Formula>& formulas) {
      std::vector<Shape> all(formulas.size());
      for (size_t i = 0; i < all.size(); ++i) {
        current = &formulas[i];
        for (const Expression& size : current->parts)
          if (all[i].emplace_back(size.integer(values)) < 0) fail("a size is negative: {}", all[i].back());
        if (Slot{all[i]}.elements() > 0x1p63) fail("the tensor has more than 2^63 elements");
      }
      return all;
    };
    try {
      for (const Formula& constraint : constraints_) {
        current = &constraint;
        if (!constraint.parts[0].holds(values)) return std::nullopt;
      }
      Row row = row_of(shapes(inputs_), shapes(outputs_));
      row.cells.insert(row.cells.end(), cells_.begin(), cells_.end());
      return row;
    } catch (const Error& error) {
      std::string where;
      for (size_t i = 0; i < names_.size(); ++i)
        where += fmt::format("{} {} = {}", i == 0 ? " with" : ",", names_[i], values[i]);
      fail("{}{}: {}", current->place, where, error.what());
    }
  }

  int64_t count = 1;

 private:
  /// It sets one variable, or N and K together.
  struct Loop {
    std::vector<size_t> variables;
    std::vector<Shape> values;
  };
  struct Formula {
    std::string place;
    std::vector<Expression> parts;
  };

  size_t variable(const std::string& name) {
    const size_t place = std::ranges::find(names_, name) - names_.begin();
    if (place == names_.size()) names_.push_back(name);
    return place;
  }

  void add_iterators(const Yaml* iterators) {
    if (iterators == nullptr) return;
    for (const auto& [name, yaml] : at_most(kMostEntries, iterators->entries(), *iterators)) {
      Loop loop{{variable(name)},
                {yaml.is_text() ? look_up(named_grids(), yaml, "named grid")
                                : mapped(at_most(kMostValues, yaml.items(), yaml), &Yaml::integer)}};
      const auto earlier = std::ranges::find(loops_, loop.variables, &Loop::variables);
      (earlier == loops_.end() ? loops_.emplace_back() : *earlier) = std::move(loop);
    }
  }

  void add_pairs(const Models& models) {
    Loop pairs{{variable("N"), variable("K")}, {{}, {}}};
    std::erase_if(loops_, [&](const Loop& loop) { return std::ranges::count(pairs.variables, loop.variables[0]) > 0; });
    for (const auto& [n, k] : weight_pairs(models)) {
      pairs.values[0].push_back(n);
      pairs.values[1].push_back(k);
    }
    loops_.push_back(std::move(pairs));
  }

  Formula read(const Yaml& yaml, bool is_a_shape) const {
    const std::string text = yaml.text(), place = fmt::format("{}: in `{:.80}`", yaml.place(), text);
    return {place, reading(place, [&] {
              return is_a_shape ? Expression::parse_shape(text, names_) : std::vector{Expression::parse(text, names_)};
            })};
  }

  std::vector<Formula> read_shapes(const Yaml& pattern, const Yaml::Entries& fields, const char* key) const {
    if (fields.find(key) == nullptr) pattern.refuse(fmt::format("the pattern has no `{}`", key));
    return mapped(at_most(kMostEntries, fields.find(key)->items(), pattern),
                  [&](const Yaml& shape) { return read(shape, true); });
  }

  void add_cell(const char* name, const Yaml& list, size_t slots) {
    // YAML takes the format NULL for nothing.
    const auto fields = mapped(list.items(), [](const Yaml& item) { return item.is_text() ? item.text() : "NULL"; });
    if (std::string_view(name).ends_with("Types"))
      reading(list.place(), [&] { std::ranges::for_each(fields, check_type); });
    if (fields.size() < slots)
      list.refuse(fmt::format("it has {} entries, but there are {} tensors", fields.size(), slots));
    cells_.emplace_back(name, fmt::to_string(fmt::join(fields, ";")));
  }

  std::vector<std::string> names_;
  std::vector<Loop> loops_;
  std::vector<std::pair<size_t, int64_t>> constants_;
  std::vector<Formula> constraints_, inputs_, outputs_;
  std::vector<Row::Cell> cells_;
};

}  // namespace

Points read_pattern(const Yaml& yaml, const Models& models) {
  const Yaml::Entries fields = yaml.entries();
  for (const auto& [key, value] : fields)
    if (std::ranges::count(kOtherKeys, key) + std::ranges::count(keys_of(kCellKeys), key) == 0)
      value.refuse(fmt::format("a pattern has no key `{}`", key));
  if (const Yaml* name = fields.find("generator_function"))
    return Points::of(look_up(generator_functions(), *name, "function")(models.empty() ? built_in_models() : models));
  const auto pattern = std::make_shared<const Pattern>(yaml, fields, models);
  return {yaml.place(), pattern->count, [pattern](int64_t point) { return pattern->at(point); }};
}

}  // namespace kw::perfdb
