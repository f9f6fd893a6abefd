"""The tables of AIConfigurator and Vidur, PyTorch's traces, and `diagnose`. All the times here are made up."""

import csv
import json
from pathlib import Path

import pytest
from program import kernwright, kernwright_json
from tables import write_model

from bench.command import command
from kernwright import Error, Predictor

IMPORT = ("db", "import", "--db", "db", "--device", "h200_sxm")
VLLM = {"framework": "VLLM", "version": "0.24.0", "device": "NVIDIA H200", "kernel_source": "any"}
GEMM = VLLM | {"op_name": "gemm", "gemm_dtype": "bfloat16", "m": 16, "n": 512, "k": 256, "latency": 0.012}
ATTENTION = VLLM | {"batch_size": 4, "num_heads": 8, "num_key_value_heads": 2, "head_dim": 32, "window_size": 0}
ATTENTION |= {"attn_dtype": "bfloat16", "kv_cache_dtype": "bfloat16"}


def write(name, rows):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


def parts_of(phase):
    return {part.name: (part.each.source, part.each.latency_us) for part in phase.parts}


def test_a_gemm_is_answered_from_the_rows_of_its_own_types():
    rows = [GEMM, GEMM | {"gemm_dtype": "fp8", "latency": 0.007}, GEMM | {"gemm_dtype": "fp8_block", "latency": 0.009}]
    assert kernwright_json(*IMPORT, write("gemm.csv", rows))["rows"] == 3
    model = write_model(intermediate_size=256)
    for dtype, us in {"bfloat16": 12, "fp8": 7, "fp8_block": 9}.items():
        step = Predictor("db").predict_model(model, 16, 64, dtype=dtype).next_token
        assert parts_of(step)["gate and up"] == ("measured", pytest.approx(us))


def test_a_quantised_gemm_that_shows_the_hosts_time_is_held_to_one_in_16_bits():
    kernwright(*IMPORT, write("gemm.csv", [GEMM, GEMM | {"gemm_dtype": "fp8", "latency": 0.06}]))
    step = Predictor("db").predict_model(write_model(intermediate_size=256), 16, 64, dtype="fp8").next_token
    assert parts_of(step)["gate and up"] == ("interpolated", pytest.approx(12 + 2.5))


def test_attention_experts_and_collectives_meet_the_steps_of_a_model():
    decode = ATTENTION | {"op_name": "generation_attention", "isl": 1, "step": 255, "num_heads": 4}
    decode |= {"num_key_value_heads": 1, "latency": 0.021}
    prefill = decode | {"op_name": "context_attention", "isl": 256, "step": 0, "latency": 0.033}
    windowed = decode | {"window_size": 128, "latency": 0.005}
    experts = VLLM | {"op_name": "moe", "moe_dtype": "bfloat16", "num_tokens": 4, "hidden_size": 256, "topk": 2}
    experts |= {"inter_size": 512, "num_experts": 4, "moe_tp_size": 1, "moe_ep_size": 2}
    routed = [
        experts | {"distribution": name, "latency": ms} for name, ms in [("balanced", 0.05), ("power_law_1.2", 0.04)]
    ]
    nccl = {"nccl_dtype": "half", "num_gpus": 2, "message_size": 4 * 256, "kernel_source": "NCCL"}
    nccl |= {"op_name": "all_reduce", "latency": 0.009}
    kernwright(*IMPORT, write("a.csv", [decode, prefill, windowed]), write("b.csv", routed), write("c.csv", [nccl]))
    model = write_model(
        model_type="mixtral", num_local_experts=4, num_experts_per_tok=2, num_attention_heads=8, num_key_value_heads=2
    )
    answer = Predictor("db").predict_model(model, 4, 256, tp=2, ep=2)
    step = parts_of(answer.next_token)
    assert step["attention"] == ("measured", pytest.approx(21))
    assert step["expert layer"] == ("measured", pytest.approx(40))
    assert step["attention all-reduce"] == ("measured", pytest.approx(9))
    assert parts_of(answer.first_token)["attention"] == ("measured", pytest.approx(33))
    balanced = Predictor("db").predict_model(model, 4, 256, tp=2, ep=2, cells={"Routing": "balanced"})
    assert parts_of(balanced.next_token)["expert layer"] == ("measured", pytest.approx(50))


def test_the_rows_of_two_engines_are_not_mixed():
    kernwright(*IMPORT, write("gemm.csv", [GEMM, GEMM | {"framework": "SGLang", "version": "0.5", "latency": 0.02}]))
    with pytest.raises(Error, match="sglang, vllm"):
        Predictor("db")
    for version, us in {"vllm": 12, "sglang": 20, "sglang-0.5": 20}.items():
        answer = Predictor("db", software_version=version).predict("MatMulV2", [(16, 256), (512, 256)], "bfloat16")
        assert answer.latency_us == pytest.approx(us)


def test_what_has_no_kernel_type_is_counted_and_a_bad_row_is_named():
    summary = kernwright(*IMPORT, write("gemm.csv", [GEMM, GEMM | {"op_name": "mhc"}, GEMM | {"gemm_dtype": "fp3"}]))
    assert "`mhc`" in summary
    assert "`fp3`" in summary
    error = kernwright(*IMPORT, write("bad.csv", [GEMM | {"m": 32}, GEMM | {"m": "many"}]), status=2)
    assert "bad.csv, row 3" in error
    assert Predictor("db").predict("MatMulV2", [(32, 256), (512, 256)], "bfloat16").source == "extrapolated"


def test_the_letter_case_of_a_header_changes_nothing():
    assert (
        kernwright_json(*IMPORT, write("upper.csv", [{name.upper(): cell for name, cell in GEMM.items()}]))["added"]
        == 1
    )
    assert kernwright_json(*IMPORT, write("gemm.csv", [GEMM]))["added"] == 0


def test_parquet_gives_what_the_same_rows_give_as_csv():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.Table.from_pylist([GEMM]), "gemm_perf.parquet", compression="zstd")
    assert json.loads(command(*IMPORT, "gemm_perf.parquet", "--json"))["added"] == 1
    assert kernwright_json(*IMPORT, write("gemm.csv", [GEMM]))["added"] == 0


def test_parquet_without_pyarrow_says_what_to_install(monkeypatch):
    monkeypatch.setenv("KERNWRIGHT_PYARROW_PYTHON", "./no-python")
    Path("gemm.parquet").touch()
    assert "pip install pyarrow" in kernwright(*IMPORT, "gemm.parquet", status=2)


def test_vidur_gives_a_row_for_each_part():
    sizes = {"num_tokens": 8, "n_embd": 256, "n_expanded_embd": 1024, "n_head": 8, "n_kv_head": 2, "vocab_size": 1000}
    sizes |= {"use_gated_mlp": True, "num_tensor_parallel_workers": 2}
    times = {"mlp_up_proj": 0.03, "mlp_act": 0.004, "attn_pre_proj": 0.02}
    kernwright(*IMPORT, write("mlp.csv", [{f"time_stats.{name}.median": ms for name, ms in times.items()} | sizes]))
    for kernel, shapes, us in [
        ("MatMulV2", [(8, 256), (1024, 256)], 30),
        ("MatMulV2", [(8, 256), (192, 256)], 20),
        ("SwiGlu", [(8, 1024)], 4),
    ]:
        answer = Predictor("db").predict(kernel, shapes, "float16")
        assert (answer.source, answer.latency_us) == ("measured", pytest.approx(us))


def event(name, start, duration, shapes=(), number=0, category="cpu_op"):
    arguments = {"Input Dims": shapes, "Input type": ["c10::BFloat16"] * len(shapes), "External id": number}
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": start,
        "dur": duration,
        "args": arguments,
    }


def write_trace(events):
    Path("trace.json").write_text(json.dumps({"traceEvents": events}))
    return "trace.json"


def linear(start, duration, m=16):
    return [
        event("aten::linear", start, duration, [[1, m, 256], [512, 256]], 1),
        event("aten::t", start + 1, 1, [[512, 256]], 2),
        event("aten::mm", start + 2, duration - 3, [[m, 256], [256, 512]], 3),
    ]


@pytest.mark.parametrize(("kernels", "us"), [([], 100), ([event("gemm", 500, 7, number=3, category="kernel")], 7)])
def test_nested_operators_count_once_and_on_a_gpu_by_their_kernels(kernels, us):
    assert kernwright_json(*IMPORT, write_trace(linear(0, 100) + kernels))["rows"] == 1
    assert Predictor("db").predict("MatMulV2", [(16, 256), (512, 256)]).latency_us == pytest.approx(us)


def test_diagnose_lists_what_is_slower_than_the_database_by_what_it_would_save():
    kernwright(*IMPORT, write("gemm.csv", [GEMM | {"m": m, "latency": 0.012 + m / 1e4} for m in range(16, 512, 16)]))
    trace = write_trace([*linear(0, 50), *linear(100, 50), *linear(200, 15.2, m=32), event("mine", 300, 9, [[4]])])
    answer = kernwright_json("diagnose", trace, "--db", "db")
    assert [(each["launches"], round(each["saving_us"], 1)) for each in answer["kernels"]] == [
        (2, 72.8),
        (1, 0),
        (1, 0),
    ]
    assert (answer["total_us"], answer["judged_us"]) == pytest.approx((124.2, 115.2))
    assert "1 of 3 are slower" in kernwright("diagnose", trace, "--db", "db")


def test_diagnose_without_rows_uses_the_roofline():
    slow = kernwright_json("diagnose", write_trace(linear(0, 900, m=4096)), "--chip", "H200")["kernels"][0]
    least = max(2 * 4096 * 512 * 256 / 989e6, 2 * (4096 * (256 + 512) + 512 * 256) / 4.8e6)
    assert (slow["source"], slow["roofline_us"]) == ("roofline", pytest.approx(least))
    assert slow["saving_us"] == pytest.approx(900 - slow["expected_us"])
    assert "not a profile" in kernwright("diagnose", write("gemm.csv", [GEMM]), "--chip", "H200", status=2)


def test_the_devices_include_nvidias():
    devices = {each["name"]: each for each in kernwright_json("targets", "--devices")}
    assert devices["h200_sxm"]["bandwidth"] == 4.8e12
    assert "ATLAS_800_A3_560T_128G_DIE_ROCE" in devices


def test_a_small_table_learns_its_steps_from_another_device():
    def rows(sizes, speed):
        steps = {m: 1.5 if m // 64 % 2 else 1 for m in sizes}
        return [GEMM | {"m": m, "latency": (0.01 + m / 1e5) * steps[m] / speed} for m in sizes]

    def worst_error():
        predictor = Predictor("db", "h200_sxm")
        answers = [
            (predictor.predict("MatMulV2", [(row["m"], 256), (512, 256)]), row) for row in rows(range(104, 1500, 32), 2)
        ]
        return max(abs(answer.latency_us / 1000 / row["latency"] - 1) for answer, row in answers)

    kernwright(*IMPORT, write("few.csv", rows(range(8, 2048, 88), 2)))
    assert worst_error() > 0.15
    kernwright(*IMPORT[:-1], "h100_sxm", write("many.csv", rows(range(8, 2048, 8), 1)))
    assert worst_error() < 0.03


def test_beyond_its_rows_a_line_goes_on_as_it_ended():
    def latency(m):
        return 0.005 + max(m, 1.5 * m - 1024) * 5e-5  # past a cache, each row costs more

    kernwright(
        *IMPORT,
        write("gemm.csv", [GEMM | {"m": m, "n": 4096, "k": 4096, "latency": latency(m)} for m in range(64, 8193, 64)]),
    )
    answer = Predictor("db").predict("MatMulV2", [(16384, 4096), (4096, 4096)])
    assert (answer.source, answer.latency_us) == ("extrapolated", pytest.approx(1000 * latency(16384), rel=0.06))
