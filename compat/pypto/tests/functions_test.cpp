#include "interface/configs/config_manager.h"
#include "interface/function/function.h"
#include "interface/inner/pre_def.h"
#include "interface/inner/tilefwk.h"
#include "interface/interpreter/raw_tensor_data.h"
#include "interface/operation/operation.h"
#include "interface/operation/operation_impl.h"
#include "interface/program/program.h"
#include "interface/tensor/logical_tensor.h"
#include "interface/tensor/raw_tensor.h"
#include "interface/tensor/tensormap.h"
#include "interface/utils/common.h"
#include "interface/utils/id_gen.h"
#include "operator/models/nsa/nsa_selected_attention.h"
#include "support.h"
#include "tilefwk/tensor.h"
#include "tilefwk/tilefwk_op.h"

namespace npu::tile_fwk::test {
namespace {

ON_BOTH_BACKENDS(Functions);

TEST_P(Functions, AnInputThatIsListedTwiceTakesOneBuffer) {
  const Tensor x(DT_FP32, {1, 2}, "x");
  Tensor y(DT_FP32, {1, 2}, "y");
  FUNCTION("twice", {x, x}, {y}) { y = Add(x, x); }
  const auto filled = [&](float value) { return RawTensorData::CreateConstantTensor<float>(x, value); };
  EXPECT_THAT(error_of([&] {
                DevFuncRunner::Run(Program::GetInstance().GetLastFunction(), {filled(1), filled(2)}, {filled(0)});
              }),
              HasSubstr("listed twice"));
}

TEST_P(Functions, DynamicExtentsComeFromTheBuffers) {
  const Tensor x(DT_FP32, {-1, 3}, "x");
  Tensor y(DT_FP32, {-1, 3}, "y");
  FUNCTION("reverse", {x}, {y}) {
    EXPECT_THAT(x.GetShape(), ElementsAre(-1, 3));
    EXPECT_EQ(GetInputShape(x, 1).Concrete(), 3);
    const SymbolicScalar rows = GetInputShape(x)[0];
    EXPECT_FALSE(rows.ConcreteValid());
    Tensor local(DT_FP32, {rows, 3});
    EXPECT_EQ(local.GetShape(0), -1);
    EXPECT_THAT(error_of([&] { Abs(x); }), HasSubstr("computation needs static shapes"));
    LOOP("i", kLoop, i, LoopRange(rows)) {
      Assemble(View(x, {1, 3}, {i, 0}), {rows - 1 - i, 0}, local);
    }
    y = local;
  }
  for (const int64_t rows : {0, 1, 37}) {
    const Data in = counting(DT_FP32, {rows, 3});
    EXPECT_TRUE(agree(run({in, filled(DT_FP32, in.shape, 0)})[1],
                      generate(DT_FP32, in.shape, [&](const Shape& i) { return in(rows - 1 - i[0], i[1]); })));
  }
}

TEST_P(Functions, ReshapeInPlaceGivesAnAlias) {
  const Tensor x(DT_INT32, {-1, 2, 2});
  Tensor y(DT_INT32, {-1, 2, 2});
  FUNCTION("alias", {x}, {y}) {
    const SymbolicScalar rows = GetInputShape(x, 0) * 2;
    Tensor from;
    Tensor to(DT_INT32, {rows * 2});
    LOOP("once", kLoop, once, LoopRange(0, 1, 1)) {
      from = Reshape(x, {rows, 2}, true);
      Reshape(y, to);
    }
    EXPECT_THAT(from.GetShape(), ElementsAre(-1, 2));
    LOOP("i", kLoop, i, LoopRange(rows)) {
      Assemble(Sum(View(from, {1, 2}, {i, 0})), {i}, to);
    }
    // What went through one name shows through the other.
    SetTensorData(GetTensorData(y, {0, 1, 0}), {rows * 2 - 1}, to);
  }
  EXPECT_THAT(run({counting(DT_INT32, {2, 2, 2}), filled(DT_INT32, {2, 2, 2}, 0)})[1].values,
              ElementsAre(1, 5, 9, 13, 0, 0, 0, 9));
}

TEST_P(Functions, AnAliasMustHaveTheSameNumberOfElements) {
  const Tensor x(DT_INT32, {-1}, "x");
  FUNCTION("alias", {x}, {}) { Reshape(x, {GetInputShape(x, 0) / 2, 2}, true); }
  const int line = __LINE__ - 1;
  EXPECT_THAT(error_of([&] { run({counting(DT_INT32, {5})}); }),
              AllOf(at_line(line), HasSubstr("it has 5 elements, but the new shape has 4")));
}

TEST_P(Functions, AnInPlacePairSharesABuffer) {
  const Tensor in(DT_FP32, {2, 2});
  Tensor out(DT_FP32, {4});
  Tensor seen(DT_FP32, {2, 2});
  FUNCTION("pair", {in}, {seen}, {{out, in}}) {
    Assemble(Full(9, DT_FP32, {1}), {3}, out);
    seen = Assign(in);
  }
  const std::vector<Data> after = run({counting(DT_FP32, {2, 2}), filled(DT_FP32, {2, 2}, 0)});
  EXPECT_THAT(after[0].values, ElementsAre(0, 1, 2, 9));
  EXPECT_EQ(after[1].values, after[0].values);
}

TEST_P(Functions, ParametersMayHaveNoDirection) {
  const Tensor a(DT_FP32, {2});
  Tensor b(DT_FP32, {2});
  FUNCTION("undirected", {b, a}) { b = Add(a, b); }
  EXPECT_THAT(run({counting(DT_FP32, {2}, 10), counting(DT_FP32, {2}, 1)})[0].values, ElementsAre(11, 13));
}

TEST_P(Functions, AStaticFunctionFindsItsParameters) {
  config::SetBuildStatic(true);
  Tensor difference;
  const Tensor a(DT_FP32, {2});
  const Tensor b(DT_FP32, {2});
  FUNCTION("static") { difference = Sub(b, a); }
  EXPECT_THAT(difference.GetShape(), ElementsAre(2));
  EXPECT_THAT(run({counting(DT_FP32, {2}), filled(DT_FP32, {2}, 5), filled(DT_FP32, {2}, 0)})[2].values,
              ElementsAre(5, 4));
}

TEST_P(Functions, DescriptorsServeAnyNumberOfFunctions) {
  Tensor x(DT_FP16, {2}, "not a name!");
  Tensor y(DT_FP32, {2}, "not a name!");
  Tensor scratch(DT_FP32, {2});
  for (const double factor : {2, 3}) {
    const auto trace = [&] {
      FUNCTION("again", {x}, {y}) {
        x = Cast(x, DT_FP32);
        Assemble(x, {0}, scratch);
        y = Mul(scratch, Element(DT_FP32, factor));
        return;
      }
    };
    trace();
    EXPECT_EQ(x.GetStorage()->Datatype(), DT_FP16);
    EXPECT_THAT(run({counting(DT_FP16, {2}), filled(DT_FP32, {2}, 0)})[1].values, ElementsAre(0, factor));
  }
}

TEST(Host, BuffersCanBeRegisteredAndTheFunctionIsAnOrdinaryKernel) {
  const Tensor x(DT_BF16, {-1, 2});
  Tensor y(DT_FP32, {2});
  FUNCTION("sums", {x}, {y}) { y = Sum(Cast(View(x, {8, 2}, {0, 0}), DT_FP32), 0); }
  ProgramData& data = ProgramData::GetInstance();
  data.AppendInputs({RawTensorData::CreateTensor<bfloat16>(x, {1, 2, 3, 4, 5, 6})});
  data.AppendOutputs({RawTensorData::CreateConstantTensor<float>(y, 0)});
  DevFuncRunner::Run(Program::GetInstance().GetLastFunction());
  EXPECT_THAT(contents_of(*data.GetOutputData(0)).values, ElementsAre(9, 12));
  data.Reset();

  const kw::Tensor out = kw::Tensor::zeros(kw::f32, {2});
  kw::compile(kw::Kernel::parse(kw::pypto::kernel().text()))(
      kw::Tensor::from(kw::bf16, {2, 2}, {1, 2, 3, 4}).transposed(), out);
  EXPECT_THAT((std::vector{out.get(0), out.get(1)}), ElementsAre(3, 7));
}

TEST(Host, WrongBuffersAreRefused) {
  const Tensor x(DT_FP16, {2, 2}, "x");
  Tensor y(DT_FP16, {2, 2});
  EXPECT_THAT(error_of([&] { RawTensorData::CreateTensor<float16>(x, {1, 2, 3}); }),
              HasSubstr("takes 4 values, not 3"));
  EXPECT_THAT(error_of([&] { RawTensorData::CreateConstantTensor<bfloat16>(x, 0); }),
              HasSubstr("the values are DT_BF16"));
  FUNCTION("copy", {x}, {y}) { y = x; }
  const auto error = [&](const std::vector<Data>& buffers) {
    std::vector<RawTensorDataPtr> bound;
    std::ranges::transform(buffers, std::back_inserter(bound), buffer_of);
    return error_of([&] { DevFuncRunner::Run(Program::GetInstance().GetLastFunction(), bound, {}); });
  };
  const Data right = filled(DT_FP16, {2, 2}, 0);
  EXPECT_THAT(error({right}), HasSubstr("takes 2 buffers"));
  EXPECT_THAT(error({right, filled(DT_BF16, {2, 2}, 0)}), HasSubstr("buffer 1 must be DT_FP16[2, 2]"));
  EXPECT_THAT(error({filled(DT_FP16, {4}, 0), right}), HasSubstr("`x` must be float16[2, 2]"));
}

TEST(Headers, NamesAndHintsAreThere) {
  EXPECT_THAT((std::vector{NUM150, NUM_VALUE_31, SHAPE_DIM4, TILE_CUBE_DIMS, CeilDiv(7, 2), CeilDiv(8, 2)}),
              ElementsAre(150, 31, 4, 6, 4, 4));
  EXPECT_THAT(PowersOf2(12), ElementsAre(1, 2, 4, 8));
  const Tensor named(DT_INT8, {SymbolicScalar(6) / 2, 2U}, "a", TileOpFormat::TILEOP_NZ);
  named.SetName("b");
  UNUSED(named);
  EXPECT_EQ(std::tuple(named.GetName(), named.Dim(), named.GetShape(-2), named.Format()),
            std::tuple("b", 2, 3, TileOpFormat::TILEOP_NZ));
  static_assert(std::is_same_v<decltype(std::min(1, 2)), const int&>);
  TileShape::Current().SetVecTile({1, 2});
  TileShape::Current().SetVecTile(1, size_t{2}, SymbolicScalar(3));
  TileShape::Current().SetMatrixSize({1, 0, 2});
  config::SetPassOption(CUBE_NBUFFER_SETTING, std::map<int64_t, int64_t>{{-1, 2}});
  config::SetRuntimeOption<uint8_t>(DEVICE_SCHED_MODE,
                                    static_cast<uint8_t>(MachineScheduleConfig::L2CACHE_AFFINITY_SCH));
  config::SetPassConfig("strategy", "pass", KEY_DISABLE_PASS, true);
  config::SetCodeGenConfig(KEY_CODEGEN_SUPPORT_TILE_TENSOR, true);
  const IfaTileShapeConfig tiles{128, 16, {1, 2}, {}, {}, {}, {3, 4}};
  EXPECT_EQ(tiles.v2TileShape[1], 4);
}

}  // namespace
}  // namespace npu::tile_fwk::test
