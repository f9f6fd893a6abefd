#include "support.h"

namespace npu::tile_fwk::test {
namespace {

ON_BOTH_BACKENDS(ControlFlow);

Tensor one(const SymbolicScalar& value) { return Full(value, DT_INT32, {1}); }
Data number(double value) { return {DT_INT32, {1}, {value}}; }

TEST_P(ControlFlow, ScalarsFoldAndRunAsInCpp) {
  const auto all = [](const auto& a, const auto& b) {
    return std::vector<SymbolicScalar>{a + b,  a - b,   a * b,  a / b,   a % b,          a == b,
                                       a != b, (a < b), a <= b, (a > b), a >= b,         a && b,
                                       a || b, -a,      +a,     !a,      std::min(a, b), std::max(a, b)};
  };
  const auto numbers = [](const std::vector<SymbolicScalar>& scalars) {
    std::vector<double> values;
    std::ranges::transform(scalars, std::back_inserter(values),
                           [](const SymbolicScalar& scalar) { return scalar.Concrete(); });
    return values;
  };
  for (const std::array<int64_t, 2> pair : {std::array<int64_t, 2>{-64, 128}, {-7, 2}, {7, -2}, {-8, -2}, {0, 3}}) {
    const std::vector<double> wanted = numbers(all(pair[0], pair[1]));
    EXPECT_EQ(numbers(all(SymbolicScalar(pair[0]), pair[1])), wanted);
    EXPECT_EQ(numbers(all(pair[0], SymbolicScalar(pair[1]))), wanted);
    const Data got = apply({{DT_INT64, {2}, {pair.begin(), pair.end()}}}, [&](Tensors& t) {
      Tensors results;
      std::ranges::transform(all(GetTensorData(t[0], {0}), GetTensorData(t[0], {1})), std::back_inserter(results), one);
      return Cat(results, 0);
    });
    EXPECT_EQ(got.values, wanted);
  }
}

TEST_P(ControlFlow, BranchesNestAndMayBeEmpty) {
  const Data got = apply({}, [](Tensors&) {
    Tensor out = Full(0, DT_INT32, {6});
    LOOP("i", kLoop, i, LoopRange(6)) {
      IF((i > 0) * (i < 4)) {
        IF(i == 2) {
        } ELSE {
          SetTensorData(1, {i}, out);
        }
      } ELSE IF(i % 2) {
        SetTensorData(2, {i}, out);
      }
      IF(i - 4) {
      } ELSE {
        SetTensorData(3, {i}, out);
      }
    }
    return out;
  });
  EXPECT_THAT(got.values, ElementsAre(0, 1, 0, 1, 3, 2));
}

TEST_P(ControlFlow, AConstantConditionTracesOneArm) {
  std::string traced;
  const Data got = apply({}, [&](Tensors&) {
    Tensor result;
    IF(SymbolicScalar(2) < 1) {
      traced += "first";
    } ELSE {
      traced += "second";
      result = one(5);
    }
    return result;
  });
  EXPECT_EQ(traced, "second");
  EXPECT_THAT(got.values, ElementsAre(5));
}

TEST_P(ControlFlow, ALoopInsideAnIfMayContinue) {
  const Data got = apply({number(1)}, [](Tensors& t) {
    Tensor out = Full(0, DT_INT32, {4});
    IF(GetTensorData(t[0], {0})) {
      for (int i = 0; i < 3; ++i) {
        if (i == 1) continue;
        SetTensorData(1, {i}, out);
      }
      LOOP("once", kLoop, i, LoopRange(3, 4)) {
        SetTensorData(2, {i}, out);
        if (!out.IsEmpty()) continue;
        SetTensorData(3, {i}, out);
      }
    }
    return out;
  });
  EXPECT_THAT(got.values, ElementsAre(1, 0, 1, 2));
}

TEST_P(ControlFlow, WhatArmsAssignIsMergedAfterwards) {
  const auto body = [](Tensors& t) {
    const SymbolicScalar n = GetTensorData(t[0], {0});
    SymbolicScalar kept = 10;
    SymbolicScalar either;
    std::vector<SymbolicScalar> list{1};
    Tensor old = one(20);
    Tensor empty;
    IF(n != 0) {
      either = 100 / n;  // not where n is 0
      IF(n > 1) {
        kept = kept + GetTensorData(t[0], {0});
      }
      empty = one(kept);
    } ELSE {
      either = kept;
      list[0] = 2;
      old = one(21);
      empty = one(30);
    }
    return Cat({one(kept), one(either), one(list[0]), old, empty}, 0);
  };
  EXPECT_THAT(apply({number(0)}, body).values, ElementsAre(10, 10, 2, 21, 30));
  EXPECT_THAT(apply({number(1)}, body).values, ElementsAre(10, 100, 1, 20, 10));
  EXPECT_THAT(apply({number(4)}, body).values, ElementsAre(14, 25, 1, 20, 14));
}

TEST_P(ControlFlow, IsLoopBeginAndIsLoopEndFollowTheStep) {
  const Data got = apply({number(10)}, [](Tensors& t) {
    const SymbolicScalar end = GetTensorData(t[0], {0});
    Tensor marks = Full(0, DT_INT32, {10});
    LOOP("i", kLoop, i, LoopRange(2, end, 3)) {
      LOOP("j", kLoop, j, LoopRange(2)) {
        SetTensorData(1, {i}, marks);
        IF(IsLoopBegin(i, 2)) {
          SetTensorData(2, {i}, marks);
        }
        IF(IsLoopEnd(i, end)) {
          SetTensorData(3, {i}, marks);
        }
      }
    }
    return marks;
  });
  EXPECT_THAT(got.values, ElementsAre(0, 0, 2, 0, 0, 1, 0, 0, 3, 0));
}

TEST_P(ControlFlow, UnrolledBodiesCoverTheRangeOnce) {
  const auto total = [&](const std::set<int>& factors) {
    return apply({counting(DT_INT32, {7}, 1)}, [&](Tensors& t) {
      Tensor sum = one(0);
      LOOP("i", kLoop, i, LoopRange(7), factors) {
        for (const int count : factors) {
          UNROLL(count) {
            sum = Add(sum, Sum(View(t[0], {count}, {i})));
          }
        }
        if (factors.empty()) {
          UNROLL_DEFAULT { sum = Add(sum, View(t[0], {1}, {i})); }
        }
      }
      return sum;
    });
  };
  EXPECT_THAT(total(PowersOf2(5)).values, ElementsAre(28));
  EXPECT_THAT(total({}).values, ElementsAre(28));
  EXPECT_THAT(error_of([&] { total({2, 4}); }), HasSubstr("needs one for 1"));
}

TEST_P(ControlFlow, TensorsAreCarriedAndScalarsAreNot) {
  const auto body = [](Tensors& t) {
    Tensor current = one(1);
    Tensor previous = one(0);
    const Tensor first = current;
    Tensor scalars = one(0);
    SymbolicScalar n = 0;
    LOOP("i", kLoop, i, LoopRange(GetTensorData(t[0], {0}))) {
      const auto old = current;
      current = Add(current, previous);
      previous = old;
      n = n + 1;
      scalars = Add(scalars, one(n));
    }
    return Cat({current, previous, first, scalars, one(n)}, 0);
  };
  EXPECT_THAT(apply({number(6)}, body).values, ElementsAre(13, 8, 1, 6, 1));
  EXPECT_THAT(apply({number(-3)}, body).values, ElementsAre(1, 0, 1, 0, 1));
}

TEST_P(ControlFlow, ATensorOfTheBodyIsFreshInEachIteration) {
  const auto body = [](Tensors&) {
    Tensor last;
    LOOP("i", kLoop, i, LoopRange(2)) {
      Tensor fresh(DT_INT32, {1}, "fresh");
      IF(i == 0) {
        fresh = one(1);
      }
      last = Abs(fresh);
    }
    return last;
  };
  const int line = __LINE__ - 4;
  EXPECT_THAT(error_of([&] { apply({}, body); }),
              AllOf(at_line(line), HasSubstr("`fresh` is read before it is written")));
}

TEST_P(ControlFlow, AssignmentMayChangeShapeAndType) {
  const Data got = apply({counting(DT_FP16, {2, 2})}, [](Tensors& t) {
    Tensor x = t[0];
    Tensor outside;
    LOOP("i", kLoop, i, LoopRange(3)) {
      x = Cast(x, DT_FP32);
      x = Reshape(Add(x, x), {4});
      outside = x;
      x = Cast(Reshape(x, {2, 2}), DT_FP16);
    }
    x = Cast(Reshape(x, {4}), DT_FP32);
    return Add(x, outside);
  });
  EXPECT_TRUE(agree(got, {DT_FP32, {4}, {0, 16, 32, 48}}));
}

TEST_P(ControlFlow, ALoopMayWidenAnOuterTensorButNotChangeItsMeaning) {
  const auto body = [](bool also_adds) {
    return [=](Tensors& t) {
      Tensor total = Full(0, DT_FP16, {1});
      LOOP("i", kLoop, i, LoopRange(4)) {
        total = Add(total, Sigmoid(t[0]));
        if (also_adds) t[0] = Add(t[0], t[0]);
      }
      return total;
    };
  };
  EXPECT_THAT(apply({filled(DT_FP16, {1}, 0)}, body(false)).values, ElementsAre(2));
  EXPECT_THAT(error_of([&] { apply({filled(DT_FP16, {1}, 0)}, body(true)); }),
              HasSubstr("reads a tensor as DT_FP16[1], but leaves it as DT_FP32[1]"));
}

TEST_P(ControlFlow, ACarriedTensorCarriesItsValidShape) {
  const Data got = apply({counting(DT_INT32, {4})}, [](Tensors& t) {
    Tensor shrinking = t[0];
    LOOP("i", kLoop, i, LoopRange(2)) {
      shrinking = partly(shrinking, {shrinking.GetValidShape()[0] - 1});
    }
    return shrinking;
  });
  EXPECT_THAT(got.values, ElementsAre(0, 1));
}

TEST_P(ControlFlow, AssemblingAccumulatesAndMayReadWhatItWrote) {
  const Data got = apply({}, [](Tensors&) {
    Tensor powers(DT_INT32, {5});
    Assemble(one(1), {0}, powers);
    LOOP("write", kLoop, i, LoopRange(1, 5)) {
      Assemble(Mul(View(powers, {1}, {i - 1}), Element(DT_INT32, 3)), {i}, powers);
    }
    Tensor result;
    LOOP("read", kLoop, i, LoopRange(2)) {
      result = Add(powers, one(i));
    }
    return result;
  });
  EXPECT_THAT(got.values, ElementsAre(2, 4, 10, 28, 82));
}

TEST_P(ControlFlow, CopiesAndReshapesKeepTheirValueWhenMemoryChanges) {
  const Data got = apply({}, [](Tensors&) {
    Tensor memory(DT_INT32, {1});
    Assemble(one(1), {0}, memory);
    const Tensor copied = memory;
    Tensor assigned;
    assigned = memory;
    const Tensor reshaped = Reshape(memory, {1});
    const Tensor viewed = View(memory, {1}, {0});
    LOOP("i", kLoop, i, LoopRange(2)) {
      memory = Add(memory, copied);
      Assemble(Add(memory, reshaped), {0}, memory);
    }
    return Cat({memory, copied, assigned, reshaped, viewed}, 0);
  });
  EXPECT_THAT(got.values, ElementsAre(5, 1, 1, 1, 1));
}

TEST_P(ControlFlow, AssigningWritesAnOutputButNotAnInput) {
  Tensor in(DT_INT32, {1});
  Tensor out(DT_INT32, {1});
  Tensor before(DT_INT32, {1});
  Tensor untouched(DT_INT32, {1});
  FUNCTION("assign", {in}, {out, before, untouched}) {
    out = in;
    const Tensor old = out;
    LOOP("i", kLoop, i, LoopRange(3)) {
      in = Add(in, in);
      out = Add(out, in);
    }
    before = old;
    LOOP("never", kLoop, i, LoopRange(0)) {
      untouched = in;
    }
  }
  const std::vector<Data> after = run({number(1), number(0), number(0), number(-5)});
  EXPECT_THAT((std::vector{after[0](0), after[1](0), after[2](0), after[3](0)}), ElementsAre(1, 15, 1, -5));
}

}  // namespace
}  // namespace npu::tile_fwk::test
