// Imported operations have Triton's meaning. The expected values are worked by hand, or by a plain loop.
#include <cmath>

#include "frontend/ttir/modules.h"

namespace kw::test {
namespace {

constexpr double kNan = NAN, kInf = INFINITY;

auto are(const Numbers& expected) { return testing::Pointwise(testing::NanSensitiveDoubleEq(), expected); }

INSTANTIATE_TEST_SUITE_P(On, Ttir, testing::Values(Backend::interp, Backend::cpu),
                         [](const auto& info) { return info.param == Backend::cpu ? "cpu" : "interp"; });

TEST_P(Ttir, DivisionIsTowardZeroAndNeverTraps) {
  const std::vector ints{vector_of(i32, {7, -7, 7, -7, 5, INT32_MIN}), vector_of(i32, {2, 2, -2, -2, 0, -1})};
  EXPECT_THAT(evaluate("%r = arith.divsi %a, %b : [$ i32]", ints, i32), are({3, -3, -3, 3, 0, INT32_MIN}));
  EXPECT_THAT(evaluate("%r = arith.remsi %a, %b : [$ i32]", ints, i32), are({1, -1, 1, -1, 5, 0}));
  EXPECT_THAT(evaluate("%r = arith.remf %a, %b : [$ f32]", {vector_of(f32, {-5, 5.5}), vector_of(f32, {3, -2})}, f32),
              are({-2, 1.5}));
}

TEST_P(Ttir, OperationsHaveSignsAndIntegersDoNot) {
  const std::vector bytes{vector_of(i8, {-2, 100, -128}), vector_of(i8, {3, -1, 1})};  // 254, 100, 128 and 3, 255, 1
  const auto of = [&](const std::string& name) { return evaluate("%r = " + name + " %a, %b : [$ i8]", bytes, i8); };
  EXPECT_THAT(of("arith.divui"), are({84, 0, -128}));
  EXPECT_THAT(of("arith.remui"), are({2, 100, 0}));
  EXPECT_THAT(of("arith.minui"), are({3, 100, 1}));
  EXPECT_THAT(of("arith.minsi"), are({-2, -1, -128}));
  EXPECT_THAT(of("arith.maxui"), are({-2, -1, -128}));
  EXPECT_THAT(of("arith.shrui"), are({31, 0, 64}));
  EXPECT_THAT(of("arith.shrsi"), are({-1, 0, -64}));
  EXPECT_THAT(evaluate("%r = arith.extui %a : [$ i8] to [$ i32]", {bytes[0]}, i32), are({254, 100, 128}));
  EXPECT_THAT(evaluate("%r = arith.uitofp %a : [$ i8] to [$ f64]", {bytes[0]}, f64), are({254, 100, 128}));
  EXPECT_THAT(evaluate("%r = tt.mulhiui %a, %a : [$ i32]", {vector_of(i32, {-1, 1 << 20, 7})}, i32), are({-2, 256, 0}));
}

TEST_P(Ttir, ABitIsTheLowOneAndIsMinusOneWithASign) {
  const std::vector ints{vector_of(i32, {2, 3, 2, 3}), vector_of(i32, {4, 4, 5, 5})};
  const auto of = [&](const std::string& name) {
    return evaluate("%x = arith.trunci %a : [$ i32] to [$ i1]\n%y = arith.trunci %b : [$ i32] to [$ i1]\n%z = " + name +
                        " %x, %y : [$ i1]\n%r = arith.extsi %z : [$ i1] to [$ i32]",
                    ints, i32);
  };
  EXPECT_THAT(of("arith.addi"), are({0, -1, -1, 0}));
  EXPECT_THAT(of("arith.cmpi slt,"), are({0, -1, 0, 0}));
  EXPECT_THAT(of("arith.cmpi ult,"), are({0, 0, -1, 0}));
}

TEST_P(Ttir, EveryPredicate) {
  const auto holds = [](const std::string& comparison, const std::vector<Tensor>& inputs) {
    const Numbers bits = evaluate(comparison + "\n%r = arith.extui %z : [$ i1] to [$ i8]", inputs, i8);
    return fmt::format("{}", fmt::join(bits, ""));
  };
  // Less, equal, greater, and unordered.
  const std::vector floats{vector_of(f32, {1, 2, 3, kNan}), vector_of(f32, {2, 2, 2, 2})};
  int number = 0;
  for (const std::string row :
       {"false 0000", "oeq 0100", "ogt 0010", "oge 0110", "olt 1000", "ole 1100", "one 1010", "ord 1110", "ueq 0101",
        "ugt 0011", "uge 0111", "ult 1001", "ule 1101", "une 1011", "uno 0001", "true 1111"}) {
    const std::string name = row.substr(0, row.size() - 5), expected = row.substr(row.size() - 4);
    EXPECT_EQ(holds("%z = arith.cmpf " + name + ", %a, %b : [$ f32]", floats), expected) << name;
    EXPECT_EQ(
        holds(fmt::format(R"(%z = "arith.cmpf"(%a, %b) <{{predicate = {} : i64}}> : ([$ f32], [$ f32]) -> [$ i1])",
                          number++),
              floats),
        expected)
        << name;
  }
  const std::vector ints{vector_of(i32, {1, 2, 3, -1}), vector_of(i32, {2, 2, 2, 2})};
  for (const std::string row : {"eq 0100", "ne 1011", "slt 1001", "sle 1101", "sgt 0010", "sge 0110", "ult 1000",
                                "ule 1100", "ugt 0011", "uge 0111"})
    EXPECT_EQ(holds("%z = arith.cmpi " + row.substr(0, row.size() - 5) + ", %a, %b : [$ i32]", ints),
              row.substr(row.size() - 4))
        << row;
}

TEST_P(Ttir, ExtremesDropNanUnlessAskedToKeepIt) {
  const std::vector floats{vector_of(f32, {kNan, 1, 5}), vector_of(f32, {2, kNan, 3})};
  EXPECT_THAT(evaluate("%r = arith.maxnumf %a, %b : [$ f32]", floats, f32), are({2, 1, 5}));
  EXPECT_THAT(evaluate("%r = arith.minnumf %a, %b : [$ f32]", floats, f32), are({2, 1, 3}));
  EXPECT_THAT(evaluate("%r = arith.maximumf %a, %b : [$ f32]", floats, f32), are({kNan, kNan, 5}));
  const std::string clamp =
      "%lo = arith.constant dense<2.0> : [$ f32]\n%hi = arith.constant dense<4.0> : [$ f32]\n"
      "%r = tt.clampf %a, %lo, %hi, propagateNan = ";
  EXPECT_THAT(evaluate(clamp + "none : [$ f32]", {floats[0]}, f32), are({2, 2, 4}));
  EXPECT_THAT(evaluate(clamp + "all : [$ f32]", {floats[0]}, f32), are({kNan, 2, 4}));
}

TEST_P(Ttir, ConversionsSaturateAsOnAGpu) {
  const Tensor floats = vector_of(f32, {-1.9, 300, 1e10, -kInf, kNan, 1.1875});
  EXPECT_THAT(evaluate("%r = arith.fptosi %a : [$ f32] to [$ i32]", {floats}, i32),
              are({-1, 300, INT32_MAX, INT32_MIN, 0, 1}));
  EXPECT_THAT(evaluate("%r = arith.fptoui %a : [$ f32] to [$ i32]", {floats}, i32), are({0, 300, -1, 0, 0, 1}));
  EXPECT_THAT(evaluate("%r = tt.fp_to_fp %a, rounding = rtne : [$ f32] -> [$ f8E4M3FN]", {floats}, f8e4m3),
              are({-1.875, 288, 448, -448, kNan, 1.25}));
  EXPECT_THAT(evaluate("%r = tt.fp_to_fp %a, rounding = rtz : [$ f32] -> [$ f8E5M2]", {floats}, f8e5m2),
              are({-1.75, 256, 57344, -57344, kNan, 1}));
  EXPECT_THAT(evaluate("%r = arith.truncf %a : [$ f32] to [$ f16]", {floats}, f16),
              are({-1.900390625, 300, kInf, -kInf, kNan, 1.1875}));
}

TEST_P(Ttir, NarrowFloatsRoundAfterEachOperation) {
  EXPECT_THAT(evaluate("%x = arith.addf %a, %b : [$ bf16]\n%r = arith.subf %x, %a : [$ bf16]",
                       {vector_of(bf16, {256, 4}), vector_of(bf16, {1, 1})}, bf16),
              are({0, 1}));
}

TEST_P(Ttir, LibdeviceAgreesWithTheCLibrary) {
  const Numbers x{-2.5, -0.0, 0.3, 1.5, 89, kInf, kNan};
  const std::vector<std::pair<std::string, double (*)(double)>> functions{
      {"tanhf", std::tanh},
      {"sinhf", std::sinh},
      {"coshf", std::cosh},
      {"fast_tanf", std::tan},
      {"erff", std::erf},
      {"log10f", std::log10},
      {"log1pf", std::log1p},
      {"expm1f", std::expm1},
      {"roundf", std::round},
      {"truncf", std::trunc},
      {"rintf", std::rint},
      {"fabsf", std::fabs},
      {"fast_cosf", std::cos},
      {"rsqrtf", [](double v) { return 1 / std::sqrt(v); }},
      {"signbitf", [](double v) { return std::signbit(v) ? 1.0 : 0; }},
      {"isinff", [](double v) { return std::isinf(v) ? 1.0 : 0; }},
      {"finitef", [](double v) { return std::isfinite(v) ? 1.0 : 0; }}};
  const auto call = [](const std::string& symbol, const std::string& operands) {
    return fmt::format(R"(%r = tt.extern_elementwise {} {{pure = true, symbol = "__nv_{}"}} : ([$ f32]) -> [$ f32])",
                       operands, symbol);
  };
  for (const auto& [symbol, exact] : functions) {
    const Numbers got = evaluate(call(symbol, "%a"), {vector_of(f32, x)}, f32);
    for (size_t i = 0; i < x.size(); ++i)
      EXPECT_THAT(static_cast<float>(got[i]),
                  testing::NanSensitiveFloatEq(static_cast<float>(exact(static_cast<float>(x[i])))))
          << symbol << " of " << x[i];
  }
  EXPECT_THAT(
      evaluate(call("powif", "%a, %b"), {vector_of(f32, {-2, -2, -1}), vector_of(i32, {3, -2, (1 << 24) + 1})}, f32),
      are({-8, 0.25, -1}));
  EXPECT_THAT(evaluate(call("copysignf", "%a, %b"), {vector_of(f32, {3, -4}), vector_of(f32, {-0.0, 1})}, f32),
              are({-3, 4}));
}

TEST_P(Ttir, ShapesKeepTheirElementsThoughBroadcastsAreLeftOut) {
  const Tensor row = counting(i32, {1, 3});
  const std::string rows = "%x = tt.broadcast %a : [1x3 i32] -> [2x3 i32]\n";
  EXPECT_THAT(evaluate(rows + "%r = tt.reshape %x : [2x3 i32] -> [3x2 i32]", {row}, i32, {3, 2}),
              are({0, 1, 2, 0, 1, 2}));
  EXPECT_THAT(
      evaluate(rows + "%r = tt.trans %x {order = array<i32: 1, 0>} : [2x3 i32] -> [3x2 i32]", {row}, i32, {3, 2}),
      are({0, 0, 1, 1, 2, 2}));
  const std::vector two{counting(i32, {2}), counting(i32, {2}, 5)};
  EXPECT_THAT(evaluate("%r = tt.join %a, %b : [2 i32] -> [2x2 i32]", two, i32, {2, 2}), are({0, 5, 1, 6}));
  EXPECT_THAT(evaluate("%r = tt.cat %a, %b : [2 i32] -> [4 i32]", two, i32, {4}), are({0, 1, 5, 6}));
  EXPECT_THAT(evaluate("%l, %r = tt.split %a : [3x2 i32] -> [3 i32]", {counting(i32, {3, 2})}, i32, {3}),
              are({1, 3, 5}));
}

TEST_P(Ttir, AGatherTakesAnyIndicesAndIgnoresThoseOutOfRange) {
  EXPECT_THAT(evaluate("%r = tt.gather %a[%b] {axis = 1 : i32} : ([2x3 i32], [2x2 i32]) -> [2x2 i32]",
                       {counting(i32, {2, 3}), Tensor::from(i32, {2, 2}, {2, 0, 1, 1})}, i32, {2, 2}),
              are({2, 0, 4, 4}));
  const std::string shifted = R"(%i = tt.make_range {start = 0 : i32, end = 3 : i32} : [3 i32]
      %s = tt.unsplat %b : [1 i32]
      %t = tt.splat %s : i32 -> [3 i32]
      %j = arith.addi %i, %t : [3 i32]
      %g = tt.gather %a[%j] {axis = 0 : i32} : ([5 i32], [3 i32]) -> [3 i32]
      %five = arith.constant dense<5> : [3 i32]
      %inside = arith.cmpi ult, %j, %five : [3 i32]
      %r = arith.select %inside, %g, %five : [3 i1], [3 i32])";
  for (const auto& [start, expected] :
       std::map<double, Numbers>{{2, {12, 13, 14}}, {-1, {5, 10, 11}}, {3, {13, 14, 5}}})
    EXPECT_THAT(evaluate(shifted, {counting(i32, {5}, 10), vector_of(i32, {start})}, i32, {3}), are(expected));
}

TEST_P(Ttir, AHistogramLeavesOutWhatIsMaskedOrOutOfRange) {
  EXPECT_THAT(evaluate("%m = arith.trunci %b : [$ i8] to [$ i1]\n%r = tt.histogram %a, %m : [$ i32] -> [3 i32]",
                       {vector_of(i32, {2, 0, 2, -1, 3, 2}), vector_of(i8, {1, 1, 1, 1, 1, 0})}, i32, {3}),
              are({1, 0, 2}));
}

TEST_P(Ttir, ADotAddsToItsAccumulatorAtFullPrecision) {
  const double fine = 1 + 0x1p-20;  // which TF32 would make 1
  const std::vector inputs{Tensor::from(f32, {2, 2}, {fine, 0, 3, 4}), Tensor::from(f32, {2, 2}, {1, 0, 1, 2}),
                           Tensor::from(f32, {2, 2}, {0, 10, 20, 30})};
  EXPECT_THAT(evaluate("%r = tt.dot %a, %b, %c, inputPrecision = tf32 : [$ f32] * [$ f32] -> [$ f32]", inputs, f32),
              are({fine, 10, 27, 38}));
  EXPECT_THAT(evaluate("%z = arith.constant dense<0.0> : [$ f32]\n%p = tt.dot %a, %b, %z : [$ f32] * [$ f32] -> [$ "
                       "f32]\n%r = arith.addf %c, %p : [$ f32]",
                       inputs, f32),
              are({fine, 10, 27, 38}));
  const Tensor bytes = Tensor::from(i8, {1, 1}, {-100});
  EXPECT_THAT(evaluate("%z = arith.constant dense<1> : [$ i32]\n%r = tt.dot %a, %a, %z : [$ i8] * [$ i8] -> [$ i32]",
                       {bytes}, i32),
              are({10001}));
}

TEST_P(Ttir, AScaledDotUnpacksAndScalesEachGroup) {
  // The nibbles are 0.5, 6, -1.5 and 2, and the scales 4 and 1/2.
  const std::vector inputs{Tensor::from(i8, {1, 2}, {0x71, 0x4B}), Tensor::from(f8e4m3, {4, 1}, {1, 2, 4, 8}),
                           Tensor::from(i8, {1, 2}, {129 - 256, 126})};
  EXPECT_THAT(evaluate("%z = arith.constant dense<100.0> : [1x1 f32]\n%r = tt.dot_scaled %a scale %c, %b, %z lhs = "
                       "e2m1 rhs = e4m3 {fastMath = false} : [1x2 i8], [1x2 i8] * [4x1 f8E4M3FN] -> [1x1 f32]",
                       inputs, f32, {1, 1}),
              are({100 + 4 * 12.5 + 0.5 * 10}));
}

/// `results` of an operation on %a, or on %a and %b, whose region makes them of %x0, %y0 and perhaps %x1, %y1.
std::string combining(const std::string& results, const std::string& name, const std::string& attributes,
                      const std::vector<std::string>& types, const std::string& region, const std::string& shape) {
  std::vector<std::string> operands, arguments, from, to, returned;
  for (const char side : {'x', 'y'})
    for (size_t i = 0; i < types.size(); ++i) arguments.push_back(fmt::format("%{}{}: {}", side, i, types[i]));
  for (size_t i = 0; i < types.size(); ++i) {
    operands.emplace_back(i == 0 ? "%a" : "%b");
    returned.push_back(fmt::format("%z{}", i));
    from.push_back(fmt::format("[$ {}]", types[i]));
    to.push_back(fmt::format("[{} {}]", shape, types[i]));
  }
  return fmt::format("{} = \"{}\"({}) <{{{}}}> ({{\n^bb0({}):\n{}\n{}.return {} : {}\n}}) : ({}) -> ({})", results,
                     name, fmt::join(operands, ", "), attributes, fmt::join(arguments, ", "), region, name,
                     fmt::join(returned, ", "), fmt::join(types, ", "), fmt::join(from, ", "), fmt::join(to, ", "));
}

TEST_P(Ttir, AReductionByOneOperation) {
  const auto rows = [](const std::string& name, DType dtype, const Numbers& numbers) {
    const std::string type = ttir::to_string({dtype});
    return evaluate(
        combining("%r", "tt.reduce", "axis = 1 : i32", {type}, "%z0 = " + name + " %x0, %y0 : " + type, "2"),
        {Tensor::from(dtype, {2, 3}, numbers)}, dtype, {2});
  };
  const Numbers ints{100, 100, -3, 6, 7, 12};
  EXPECT_THAT(rows("arith.addi", i8, ints), are({-59, 25}));
  EXPECT_THAT(rows("arith.maxsi", i8, ints), are({100, 12}));
  EXPECT_THAT(rows("arith.maxui", i8, ints), are({-3, 12}));
  EXPECT_THAT(rows("arith.muli", i32, ints), are({-30000, 504}));
  EXPECT_THAT(rows("arith.andi", i32, ints), are({100, 4}));
  EXPECT_THAT(rows("arith.ori", i32, ints), are({-3, 15}));
  EXPECT_THAT(rows("arith.xori", i32, ints), are({-3, 13}));
  const Numbers floats{1, kNan, 3, kNan, kNan, kNan};
  EXPECT_THAT(rows("arith.maxnumf", f32, floats), are({3, kNan}));
  EXPECT_THAT(rows("arith.maximumf", f32, floats), are({kNan, kNan}));
  EXPECT_THAT(rows("arith.addf", bf16, {1, 2, 3, 0.5, 0.25, 8}), are({6, 8.75}));
}

TEST_P(Ttir, ArgmaxTakesTheFirstOfEquals) {
  const std::string region = R"(%same = arith.cmpf oeq, %x0, %y0 : f32
      %first = arith.cmpi slt, %x1, %y1 : i32
      %tie = arith.andi %same, %first : i1
      %more = arith.cmpf ogt, %x0, %y0 : f32
      %wins = arith.ori %more, %tie : i1
      %z0 = arith.select %wins, %x0, %y0 : f32
      %z1 = arith.select %wins, %x1, %y1 : i32)";
  EXPECT_THAT(
      evaluate(combining("%v, %r", "tt.reduce", "axis = 1 : i32", {"f32", "i32"}, region, "3"),
               {Tensor::from(f32, {3, 3}, {1, 5, 5, -kInf, -kInf, -kInf, 1, 2, 3}), counting(i32, {3, 3})}, i32, {3}),
      are({1, 3, 8}));
}

TEST_P(Ttir, AScanOfTwoTilesKeepsItsOrderInEitherDirection) {
  const std::string region =
      "%z0 = arith.muli %x0, %y0 : i32\n%t = arith.muli %x1, %y0 : i32\n%z1 = arith.addi %t, %y1 : i32";
  const Numbers factors{2, -1, 3, 2, 5, -2, 3}, terms{1, 4, -2, 7, 0, 3, 5};
  for (const bool reverse : {false, true}) {
    Numbers expected(terms.size());
    double state = 0;
    for (size_t step = 0; step < terms.size(); ++step) {
      const size_t i = reverse ? terms.size() - 1 - step : step;
      expected[i] = state = state * factors[i] + terms[i];
    }
    const std::string attributes = fmt::format("axis = 0 : i32, reverse = {}", reverse);
    EXPECT_THAT(evaluate(combining("%p, %r", "tt.scan", attributes, {"i32", "i32"}, region, "$"),
                         {vector_of(i32, factors), vector_of(i32, terms)}, i32),
                are(expected));
    EXPECT_THAT(evaluate(combining("%r", "tt.scan", attributes, {"f32"}, "%z0 = arith.addf %x0, %y0 : f32", "$"),
                         {vector_of(f32, {1, 2, 4})}, f32),
                are(reverse ? Numbers{7, 6, 4} : Numbers{1, 3, 7}));
  }
}

TEST_P(Ttir, ACombinerMayCallAndBranch) {
  const std::string last_positive = R"(tt.func private @pick(%p: i32, %q: i32) -> i32 {
      %zero = arith.constant 0 : i32
      %positive = arith.cmpi sgt, %q, %zero : i32
      cf.cond_br %positive, ^bb1, ^bb2
    ^bb1:
      tt.assert %positive, "only some lanes come here" : i1
      tt.return %q : i32
    ^bb2:
      tt.return %p : i32
    })";
  EXPECT_THAT(evaluate(combining("%r", "tt.scan", "axis = 0 : i32", {"i32"},
                                 "%z0 = tt.call @pick(%x0, %y0) : (i32, i32) -> i32", "$"),
                       {vector_of(i32, {3, -1, 0, 8, -2})}, i32, {}, last_positive),
              are({3, 3, 3, 8, 8}));
}

TEST_P(Ttir, ATensorMayHaveMoreAxesThanATile) {
  // One step of tl.flip: each element gets the sum of its pair along axis 3.
  const Shape cube(9, 2);
  const std::string body =
      combining("%s", "tt.reduce", "axis = 3 : i32", {"i32"}, "%z0 = arith.addi %x0, %y0 : i32", "2x2x2x2x2x2x2x2") +
      R"(
      %e = tt.expand_dims %s {axis = 3 : i32} : [2x2x2x2x2x2x2x2 i32] -> [2x2x2x1x2x2x2x2x2 i32]
      %f = tt.broadcast %e : [2x2x2x1x2x2x2x2x2 i32] -> [$ i32]
      %g = arith.subi %f, %a : [$ i32]
      %r = tt.reshape %g : [$ i32] -> [512 i32])";
  std::string flat = std::regex_replace(body, std::regex("%a\\b"), "%cube");
  flat = std::regex_replace("%cube = tt.reshape %a : [512 i32] -> [$ i32]\n" + flat, std::regex("\\$"),
                            fmt::to_string(fmt::join(cube, "x")));
  Numbers expected;
  for (int i = 0; i < 512; ++i) expected.push_back(i ^ 32);
  EXPECT_THAT(evaluate(flat, {counting(i32, {512})}, i32), are(expected));
}

}  // namespace
}  // namespace kw::test
