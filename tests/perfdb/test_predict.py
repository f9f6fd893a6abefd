import sys

import numpy as np
import pytest
from program import ROOT, kernwright, kernwright_json, settings, shared_file
from tables import TIME, import_path, matmul_row, matmul_rows, matmul_time, table_row, write_model, write_table

from kernwright import Predictor, bfloat16

sys.path.append(str(ROOT))
from bench.perfdb import prediction

CHIP = "ATLAS_800_A2_376T_64G"


def predict(kernel, shapes, *more):
    (answer,) = kernwright_json("predict", "--db", "db", "--kernel", kernel, "--shapes", shapes, *more)
    return answer


def test_real_tables_are_predicted_within_the_targets():
    tables = sorted([*shared_file("data/ascend_910b").glob("*.csv"), *shared_file("data/nvidia_h100").glob("*.csv")])
    scores = [prediction.score(table, prediction.by_hash) for table in tables]
    assert [len(score.errors) for score in scores] == [188, 254, 22, 241, 1378, 143, 293]
    assert all(np.isfinite(score.errors).all() for score in scores)
    median, p90 = np.mean([np.percentile(score.errors, [50, 90]) for score in scores if len(score.errors) > 22], axis=0)
    assert median <= 1.8
    assert p90 <= 7.5
    assert 0.85 <= np.concatenate([score.held for score in scores]).mean() <= 0.95


@pytest.mark.parametrize(
    ("sizes", "source", "error"),
    [
        ((64, 2048, 4096), "measured", 1e-6),
        ((700, 3000, 5000), "interpolated", 0.05),
        ((8192, 4096, 4096), "extrapolated", 0.1),
    ],
)
def test_an_answer_says_where_it_came_from(sizes, source, error):
    import_path(write_table("MatMulV2.csv", matmul_rows()))
    m, n, k = sizes
    answer = predict("MatMulV2", f"{m},{k};{n},{k}")
    assert answer["source"] == source
    assert answer["latency_us"] == pytest.approx(matmul_time(*sizes), rel=error)
    assert answer["low_us"] < answer["latency_us"] < answer["high_us"]
    in_python = Predictor("db").predict("MatMulV2", [(m, k), (n, k)], bfloat16)
    assert (in_python.latency_us, in_python.source) == (answer["latency_us"], source)


def test_rows_at_one_batch_are_no_measurement_of_another():
    import_path(write_table("MatMulV2.csv", [matmul_row(1, n, 4096) for n in (1024, 2048, 4096)]))
    answer = predict("MatMulV2", "64,4096;2048,4096")
    assert answer["source"] == "extrapolated"
    assert answer["high_us"] > 4 * answer["low_us"]
    assert predict("MatMulV2", "1,4096;2048,4096", "--dtype", "float32")["source"] == "extrapolated"


def test_without_rows_there_is_a_roofline_or_a_reason():
    import_path(write_table("MatMulV2.csv", matmul_rows()))
    answer = predict("Add", "4096,4096;4096,4096")
    assert (answer["source"], answer["latency_us"], answer["low_us"]) == ("missing", None, None)
    assert "--chip" in answer["reason"]
    answer = predict("Add", "4096,4096;4096,4096", "--chip", CHIP)
    assert answer["source"] == "roofline"
    assert answer["low_us"] == pytest.approx(3 * 2 * 4096**2 / (1.6 * 2**40) * 1e6)
    assert Predictor("db", chip=CHIP).predict("Unheard", [(4, 4)]).latency_us is None


def test_a_kernel_that_we_cannot_run_is_predicted_by_its_own_columns():
    def row(n, passes):
        return table_row(f"{n},64", f"{n},64", 3 + n * passes / 50) | {"Passes": passes}

    import_path(write_table("Custom.csv", [row(2**i, passes) for i in range(4, 14) for passes in (1, 2, 4, 8)]))
    queries = [{name: cell for name, cell in row(n, 4).items() if name != TIME} for n in (3000, 512)]
    answers = kernwright_json("predict", "--db", "db", "--queries", write_table("queries/Custom.csv", queries))
    assert [answer["source"] for answer in answers] == ["interpolated", "measured"]
    assert [answer["latency_us"] for answer in answers] == pytest.approx([243, 43.96], rel=0.02)
    assert predict("Custom", "512,64", *settings(passes=8))["latency_us"] == pytest.approx(84.92)
    assert "`Passes`" in kernwright("predict", "--db", "db", "--kernel", "Custom", "--shapes", "512,64", status=2)


def test_the_highest_version_of_a_folder_answers():
    for version, time in [("0.9.1", 9), ("0.18.0", 18)]:
        write_table(f"in/vllm_ascend/vllm{version}_torch2_cann8/MatMulV2.csv", [matmul_row(1, 2, 3, time)])
    import_path("in")
    assert predict("MatMulV2", "1,3;2,3")["latency_us"] == 18


def test_the_runtime_cells_of_attention_are_read_with_care():
    def attention(shapes, cell):
        return predict("FusedInferAttentionScore", shapes, "--set", f"Runtime {cell}")

    import_path(write_table("MatMulV2.csv", matmul_rows()), device=CHIP)
    shapes = ";".join(["4096,32,128"] * 3)
    full, as_a_real, causal = (attention(shapes, f"sparse_mode={mode}")["low_us"] for mode in ["0", "0.0", "3"])
    assert full == as_a_real == pytest.approx(2 * causal, rel=0.001)
    assert attention(";1,2,3;1,2,3", "input_layout=_")["source"] == "missing"


def whole_model(config, *more):
    return kernwright_json("predict", "--db", "db", "--model", config, "--batch", "4", "--context", "256", *more)


def test_a_model_is_the_sum_of_its_parts_and_names_its_gaps():
    import_path(write_table("MatMulV2.csv", matmul_rows()), device=CHIP)
    result = whole_model(write_model(), "--tp", "2")
    phase = result["next_token"]
    assert not phase["complete"]
    assert {part["kernel"] for part in phase["parts"] if part["source"] == "missing"} == {
        "hcom_allReduce_",
        "hcom_allGather_",
    }
    # Both tables of tokens, three layers and seven norms, in bfloat16.
    assert result["weight_bytes"] == 2 * (256 * (1000 + 3 * (384 + 256 + 3 * 512) / 2) + 7 * 256)
    assert result["cache_bytes"] == 2 * 3 * 2 * 4 * 256 * 32
    assert result["fits"]

    for name in ["hcom_allReduce_", "hcom_allGather_"]:
        rows = [
            {
                "message_bytes": 4**i,
                "num_devices": 2,
                "dtype": "DT_BF16",
                "topology_tier": 1,
                "Duration(us)": 10 + 4**i / 1e4,
            }
            for i in range(4, 13)
        ]
        import_path(write_table(f"{name}.csv", rows), device=CHIP)
    phase = whole_model("config.json", "--tp", "2")["first_token"]
    assert phase["complete"]
    assert phase["latency_us"] == pytest.approx(sum(part["count"] * part["latency_us"] for part in phase["parts"]))
    assert sum(part["share"] for part in phase["parts"]) == pytest.approx(1)
    (reduce,) = (part for part in phase["parts"] if part["name"] == "attention all-reduce")
    assert reduce["latency_us"] == pytest.approx(10 + 4 * 256 * 256 * 2 / 1e4, rel=0.02)
    assert Predictor("db").predict_model("config.json", 4, 256, tp=2).first_token.latency_us == phase["latency_us"]


@pytest.mark.parametrize(("model", "parameters"), [("Qwen/Qwen3-32B", 32.76e9), ("deepseek-ai/DeepSeek-V3", 671e9)])
def test_models_have_their_published_sizes(model, parameters):
    import_path(write_table("MatMulV2.csv", matmul_rows()), device=CHIP)
    result = whole_model(model)
    assert result["weight_bytes"] == pytest.approx(2 * parameters, rel=0.002)
    assert result["fits"] == (2 * parameters < 64 * 2**30)
    assert result["next_token"]["complete"]


@pytest.mark.parametrize(
    ("changes", "flags", "cause"),
    [
        ({}, ["--tp", "3"], "`tp` = 3"),
        ({}, ["--set", "Thraeds=2"], "`Thraeds`"),
        ({}, ["--ep", "2"], "no experts"),
        ({"model_type": "mixtral"}, ["--ep", "3"], "the 8 experts"),
        ({"hidden_size": "wide"}, [], "`hidden_size`"),
    ],
)
def test_a_model_that_cannot_run_is_refused(changes, flags, cause):
    import_path(write_table("MatMulV2.csv", matmul_rows()))
    arguments = ["--model", write_model(**changes), "--batch", "1", "--context", "1", *flags]
    assert cause in kernwright("predict", "--db", "db", *arguments, status=2)
