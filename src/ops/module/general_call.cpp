// A dispatch is C++ on concrete sizes, so its dependence on them is found by running it again. Formulas are fitted to
// a few runs, and then tested on many. Wherever a run is refused, needs other kernels or disagrees with a formula, the
// range of a size shrinks towards the value that the module is compiled for, and the search starts again.
#include "ops/module/general_call.h"

#include <numeric>
#include <set>

#include "numeric/dtype.h"
#include "ops/framework/placeholder.h"
#include "support/fail.h"
#include "support/ranges.h"

namespace kw::ops {
namespace {

constexpr int kRandomTests = 400;
/// A size that still fails after so many cuts has holes in its range, and then keeps to one side of its own value.
constexpr int kMostCuts = 4;
constexpr int64_t kLongestStep = 4096;
constexpr int64_t kEveryDivisorUpTo = 256, kLargestDivisor = int64_t{1} << 20;
constexpr size_t kMostFactors = 10;

/// Values of all the variables.
using Point = Shape;

struct Probe {
  enum class Outcome : uint8_t { covered, too_large, failed };

  Outcome outcome;
  Shape integers{};
  std::vector<bool> matters{};
};

/// The runs along one variable, from a point that they share.
using Line = std::vector<std::pair<int64_t, const Probe*>>;

/// Whether an integer is a multiple of the factor plus a constant, all along a line.
bool is_linear_in(const Factor& factor, const Line& line, Slot slot) {
  std::optional<int64_t> slope;
  return std::ranges::all_of(line, [&](const auto& sample) {
    const int64_t run = factor.of(sample.first) - factor.of(line[0].first);
    const int64_t rise = sample.second->integers[slot] - line[0].second->integers[slot];
    if (run == 0) return rise == 0;
    if (!slope) slope = rise / run;
    return rise % run == 0 && rise / run == *slope;
  });
}

std::optional<Factor> find_factor(size_t variable, const Line& line, Slot slot) {
  for (int64_t divisor = 1; divisor <= kLargestDivisor; divisor += divisor < kEveryDivisorUpTo ? 1 : divisor)
    for (const bool rounds_up : {false, true})
      if (const Factor factor{variable, divisor, rounds_up}; is_linear_in(factor, line, slot)) return factor;
  return std::nullopt;
}

class Search {
 public:
  Search(const Dispatcher& dispatcher, const SizeVariables& variables, GeneralCall& call)
      : dispatcher_(dispatcher), variables_(variables), own_(variables.own_values), call_(call), cuts_(own_.size()) {
    for (size_t variable = 0; variable < own_.size(); ++variable) call_.ranges.push_back(first_range(variable));
  }

  /// False if it has had to shrink a range.
  bool settle() { return fit() && test() && find_sources(); }

 private:
  const Probe& probe(const Point& point) {
    if (const auto known = probes_.find(point); known != probes_.end()) return known->second;
    Probe found{Probe::Outcome::failed};
    try {
      DryRun run = dispatcher_.run(variables_.inputs_at(point));
      if (call_.own.covers(run)) found = {Probe::Outcome::covered, std::move(run.integers), std::move(run.matters)};
    } catch (const TooLarge&) {
      found.outcome = Probe::Outcome::too_large;
    } catch (const Error&) {
      found.outcome = Probe::Outcome::failed;
    }
    return probes_.emplace(point, std::move(found)).first->second;
  }

  /// By the formulas too, once there are any.
  bool holds(const Point& point) {
    const Probe& found = probe(point);
    if (found.outcome != Probe::Outcome::covered) return found.outcome == Probe::Outcome::too_large;
    for (Slot slot = 0; slot < call_.formulas.size(); ++slot)
      if (found.matters[slot] && call_.formulas[slot].evaluate(point) != found.integers[slot]) return false;
    return true;
  }

  static Point moved(Point point, size_t variable, int64_t value) {
    point[variable] = value;
    return point;
  }

  SizeRange first_range(size_t variable) {
    const int64_t value = own_[variable];
    for (int64_t step = 1; step <= std::min(value, kLongestStep); ++step) {
      const auto reaches = [&](int64_t other) { return other > 0 && holds(moved(own_, variable, other)); };
      if (value % step == 0 && (reaches(value + step) || reaches(value - step))) return {.step = step};
    }
    return {value, value};
  }

  void fix(size_t variable) { call_.ranges[variable] = {own_[variable], own_[variable]}; }

  /// The value of a variable's range that is next below `value`, or else its least.
  int64_t nearest(size_t variable, int64_t value) const {
    const SizeRange& range = call_.ranges[variable];
    return std::clamp(value, range.least, range.most) / range.step * range.step;
  }

  /// Cuts one range so that a point that fails lies outside it.
  void exclude(Point point) {
    for (size_t variable = 0; variable < own_.size(); ++variable)
      if (const Point nearer = moved(point, variable, own_[variable]); !holds(nearer)) point = nearer;
    std::optional<size_t> culprit;
    for (size_t variable = 0; variable < own_.size(); ++variable)
      if (point[variable] != own_[variable] && (!culprit || point[*culprit] > std::min<int64_t>(point[variable], 1)))
        culprit = variable;
    if (!culprit) {  // Formulas that were fitted above 1 do not hold for a size that is 1.
      const Point base = base_point();
      const auto differs = std::ranges::mismatch(own_, base).in1;
      if (differs == own_.end()) internal_error("formulas disagree with the run that they were fitted to");
      return fix(differs - own_.begin());
    }
    SizeRange& range = call_.ranges[*culprit];
    int64_t good = own_[*culprit], bad = point[*culprit];
    const bool bisects = ++cuts_[*culprit] <= kMostCuts;
    while (bisects && std::abs(bad - good) > range.step) {
      const int64_t middle = std::midpoint(good / range.step, bad / range.step) * range.step;
      (holds(moved(point, *culprit, middle)) ? good : bad) = middle;
    }
    (bad > good ? range.most : range.least) = good;
  }

  /// Sizes of 1 would hide what depends on them.
  Point base_point() const {
    Point base = own_;
    for (size_t variable = 0; variable < base.size(); ++variable)
      if (base[variable] == 1) base[variable] = nearest(variable, 2);
    return base;
  }

  /// Both ends, the neighbours of `value`, and those of each power of two.
  std::set<int64_t> landmarks(size_t variable, int64_t value) const {
    const int64_t step = call_.ranges[variable].step;
    std::set<int64_t> values{nearest(variable, 0)};
    const auto add_around = [&](int64_t middle) {
      for (const int64_t near : {middle - step, middle, middle + step}) values.insert(nearest(variable, near));
    };
    add_around(value);
    for (int64_t power = 2; power <= SizeRange::kUnlimited; power *= 2) add_around(power);
    return values;
  }

  std::optional<Line> line_along(size_t variable, const Point& base) {
    Line line{{base[variable], &probe(base)}};
    for (const int64_t value : landmarks(variable, base[variable])) {
      const Point point = moved(base, variable, value);
      if (!holds(point)) return exclude(point), std::nullopt;
      // The least sizes often have arrangements of their own, which the tests then find.
      if (value > call_.ranges[variable].step && probe(point).outcome == Probe::Outcome::covered)
        line.emplace_back(value, &probe(point));
    }
    return line;
  }

  bool fit() {
    call_.formulas.clear();
    const Point base = base_point();
    if (!holds(base)) return exclude(base), false;
    std::vector<Line> lines;
    for (size_t variable = 0; variable < own_.size(); ++variable) {
      std::optional<Line> line = line_along(variable, base);
      if (!line) return false;
      lines.push_back(std::move(*line));
    }
    std::vector<Polynomial> formulas;
    for (Slot slot = 0; slot < call_.own.integers.size(); ++slot) {
      const bool is_advice = std::ranges::count(call_.own.advice, slot) > 0;
      std::optional<Polynomial> formula = is_advice ? call_.own.integers[slot] : fit(slot, base, lines);
      if (!formula) return false;
      formulas.push_back(std::move(*formula));
    }
    call_.formulas = std::move(formulas);
    return true;
  }

  std::optional<Polynomial> fit(Slot slot, const Point& base, const std::vector<Line>& lines) {
    Polynomial::Product factors;
    Shape from, to, far;
    for (size_t variable = 0; variable < lines.size(); ++variable) {
      const Line& line = lines[variable];
      const auto changed = std::ranges::find_if(
          line, [&](const auto& sample) { return sample.second->integers[slot] != line[0].second->integers[slot]; });
      if (changed == line.end()) continue;
      const std::optional<Factor> factor = find_factor(variable, line, slot);
      if (!factor || factors.size() == kMostFactors) return fix(variable), std::nullopt;
      factors.push_back(*factor);
      from.push_back(factor->of(base[variable]));
      to.push_back(factor->of(far.emplace_back(changed->first)));
    }
    Shape corners(size_t{1} << factors.size());
    for (size_t corner = 0; corner < corners.size(); ++corner) {
      Point point = base;
      for (size_t i = 0; i < factors.size(); ++i)
        if ((corner >> i & 1) != 0) point[factors[i].variable] = far[i];
      if (!holds(point)) return exclude(point), std::nullopt;
      if (probe(point).outcome == Probe::Outcome::too_large) return fix(factors.back().variable), std::nullopt;
      corners[corner] = probe(point).integers[slot];
    }
    return Polynomial::through(factors, from, to, std::move(corners));
  }

  int64_t random_value(size_t variable, Random& random) const {
    const SizeRange& range = call_.ranges[variable];
    const int64_t wide = random.integer(1, int64_t{1} << random.integer(1, 20));
    const int64_t last = range.most < SizeRange::kUnlimited ? range.most : wide;
    const int64_t small = random.integer(2, 9) * range.step;
    return nearest(variable, random.pick(Shape{range.least, range.step, last, own_[variable], small, wide, wide}));
  }

  bool test() {
    std::vector<Point> points{own_};
    for (size_t variable = 0; variable < own_.size(); ++variable)
      for (const int64_t value : landmarks(variable, own_[variable])) points.push_back(moved(own_, variable, value));
    Random random(0);
    for (int i = 0; i < kRandomTests && !own_.empty(); ++i) {
      Point& point = points.emplace_back();
      for (size_t variable = 0; variable < own_.size(); ++variable) point.push_back(random_value(variable, random));
      // A dispatch may treat equal sizes apart, as it does a square mask.
      const int64_t shared = random.pick(point);
      for (size_t variable = 0; variable < own_.size() && i % 3 == 0; ++variable)
        if (call_.ranges[variable].contains(shared) && random.chance(0.8)) point[variable] = shared;
    }
    const auto failed = std::ranges::find_if_not(points, [&](const Point& point) { return holds(point); });
    if (failed != points.end()) exclude(*failed);
    return failed == points.end();
  }

  bool is_known(size_t variable) const {
    return call_.ranges[variable].is_fixed() || find_by(call_.sources, &SizeSource::variable, variable) != nullptr;
  }

  /// If an axis has just one variable that is not yet known, in a term of its own.
  std::optional<SizeSource> source_in(size_t memory, size_t axis) const {
    std::optional<SizeSource> source;
    Polynomial rest;
    for (const auto& [product, coefficient] : call_.formulas[call_.own.memories[memory].shape[axis]].terms()) {
      if (std::ranges::all_of(product, [&](const Factor& factor) { return is_known(factor.variable); }))
        rest.add(product, coefficient);
      else if (source || product.size() > 1 || product[0].divisor > 1)
        return std::nullopt;
      else
        source = {product[0].variable, memory, axis, coefficient, {}};
    }
    if (source) source->rest = rest;
    return source;
  }

  bool find_sources() {
    const std::vector<Memory>& memories = call_.own.memories;
    call_.sources.clear();
    // Plain axes first, and then any, as often as one may depend on another.
    for (size_t pass = 0; pass <= own_.size(); ++pass) {
      for (size_t memory = 0; memory < memories.size() && memories[memory].kind == Memory::Kind::input; ++memory) {
        for (size_t axis = 0; axis < memories[memory].shape.size(); ++axis) {
          const std::optional<SizeSource> source = source_in(memory, axis);
          if (source && (pass > 0 || (source->multiple == 1 && source->rest == 0))) call_.sources.push_back(*source);
        }
      }
    }
    for (size_t variable = 0; variable < own_.size(); ++variable)
      if (!is_known(variable)) return fix(variable), false;
    return true;
  }

  const Dispatcher& dispatcher_;
  const SizeVariables& variables_;
  const Point& own_;
  GeneralCall& call_;
  std::vector<int> cuts_;
  std::map<Point, Probe> probes_;
};

/// With one axis for "...".
InputTypes types_of(const Operator& op, const NamedTensors& inputs) {
  InputTypes types;
  for (const auto& [name, tensor] : inputs) {
    if (tensor.c0() > 0) fail("{}: a module takes `{}` as the storage of an NZ tensor", op.name, name);
    Shape shape = tensor.shape();
    const Declaration* declared = find_named(op.inputs, name);
    if (declared != nullptr && declared->has_leading_axes) {
      const auto last = shape.end() - std::ssize(declared->sizes);
      const int64_t rows = element_count(Shape(shape.begin(), last));
      shape.insert(shape.erase(shape.begin(), last), rows);
    }
    types[name] = {tensor.dtype(), shape};
  }
  return types;
}

}  // namespace

GeneralCall generalise(const Dispatcher& dispatcher, const NamedTensors& inputs) {
  dispatcher.op.call(inputs, dispatcher.settings, dispatcher.target);  // so that an error is about the shapes as given
  const InputTypes types = types_of(dispatcher.op, inputs);
  GeneralCall call{dispatcher.run(types), {}};
  const SizeVariables variables(dispatcher, types, call.own);
  call.names = variables.names;
  for (Search search(dispatcher, variables, call); !search.settle();) {
  }
  return call;
}

}  // namespace kw::ops
