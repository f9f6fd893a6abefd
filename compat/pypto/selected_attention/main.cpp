// PyPTO's SelectedAttention, behind the flags and tensor names of `kernwright run selected_attention`.
#include <CLI/CLI.hpp>
#include <numeric>

#include "cli/request.h"
#include "kernwright/pypto.h"
#include "nsa_selected_attention.h"
#include "ops/framework/reference.h"
#include "reference.h"
#include "support/fail.h"
#include "support/files.h"

namespace {

using namespace kw;
namespace dialect = npu::tile_fwk;

constexpr int kMostHeadsInStep = 128;

pypto::AttentionAttributes attributes_of(const ops::Invocation& call) {
  const ops::Settings& settings = call.settings;
  const auto width = static_cast<double>(call.size("d+r"));
  const auto integer = [&](const char* name) { return static_cast<int>(settings.integer(name)); };
  return {static_cast<float>(settings.given("scale") ? settings.real("scale") : 1 / std::sqrt(width)), integer("front"),
          integer("near"), integer("block_size"), integer("page_size")};
}

ops::Call trace(ops::Invocation& call) {
  const NamedTensors& inputs = call.given();
  const Shape& q = inputs.at("q").shape();
  const Tensor& indices = inputs.at("indices");
  const auto [scale, front, near, block_size, page_size] = attributes_of(call);
  if (indices.shape().size() != 3) call.refuse_tensor("indices", "[b, s, n]");
  if (q[0] * q[1] == 0) fail("PyPTO's source needs at least one sequence and one query");
  if (page_size % block_size != 0) fail("PyPTO's source needs a `block_size` that divides `page_size`");

  // The source takes its queries as rows.
  const auto as_rows = [&](const char* name) {
    return call.reshape(call[name], {q[0] * q[1] * q[2], call[name].shape()[3]});
  };
  const Tensor& out = call.outputs().at("out");
  const std::vector<std::pair<const char*, Tensor>> bound{{"indices", indices},
                                                          {"kv_cache", inputs.at("kv_cache")},
                                                          {"rope_cache", inputs.at("rope_cache")},
                                                          {"seq_lens", inputs.at("seq_lens")},
                                                          {"block_table", inputs.at("block_table")},
                                                          {"q", as_rows("q")},
                                                          {"q_rope", as_rows("q_rope")},
                                                          {"out", out}};
  const std::map<DType, dialect::DataType> types{
      {i32, dialect::DT_INT32}, {f16, dialect::DT_FP16}, {bf16, dialect::DT_BF16}, {f32, dialect::DT_FP32}};
  std::vector<dialect::Tensor> t;
  HeldArguments arguments;
  for (const auto& [name, tensor] : bound) {
    t.emplace_back(types.at(tensor.dtype()), tensor.shape(), name);
    arguments.emplace_back(tensor);
  }
  const auto heads = static_cast<int>(q[2]);
  const auto kv_heads = static_cast<int>(inputs.at("kv_cache").shape()[1] / q[3]);
  const dialect::SATileShapeConfig tiles{{64, 256}, std::gcd(heads / kv_heads, kMostHeadsInStep),
                                         1024,      {128, 128, 64, 64, 256, 256},
                                         {16, 256}, {128, 128, 128, 128, 128, 128},
                                         {64, 128}};
  SelectedAttention(t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], heads, kv_heads, scale, front, near,
                    front + near + static_cast<int>(indices.shape()[2]), page_size, pypto::kCompressedBlock, block_size,
                    tiles);
  return ops::Call::of(pypto::kernel(), arguments);
}

}  // namespace

int main(int argc, char** argv) {
  std::string kernel_path;
  return cli::run_program("pypto_selected_attention", argc, argv, [&](CLI::App& app) {
    app.description("Runs PyPTO's own selected attention, and times it.");
    app.add_option("--save-kernel", kernel_path, "Write the traced function as IR text")->type_name("FILE");
    const ops::Operator& ours = *ops::find_operator("selected_attention");
    ops::Operator op = ours;
    op.dispatch = [&](ops::Invocation& call) {
      ours.dispatch(call);  // for its checks and its output
      call.remove_last_launch();
      call.add(trace(call));
      if (!kernel_path.empty()) write_file(kernel_path, call.last_launch().kernel().text());
    };
    op.reference = [](ops::Reference& r) {
      r.result("out") = pypto::attention_reference(r.call.given(), attributes_of(r.call));
    };
    op.measure = [](const ops::Invocation& call) {
      return pypto::measure_attention(call.given(), attributes_of(call));
    };
    cli::make_run_command(app, op);
  });
}
