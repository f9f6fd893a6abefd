"""bench, tune, explain, and kernels that are shipped as objects."""

import json
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from program import PROGRAM, kernwright, kernwright_json, settings

MATMUL = ("matmul", *settings(m=64, n=256, k=256))


def test_bench_gives_rates_that_follow_from_its_times():
    (linear,) = kernwright_json("bench", "MatMulV2", *settings(t=64, n=256, k=512), "--seconds", "0.01")
    assert linear["gflops"] == pytest.approx(2 * 64 * 256 * 512 / linear["median_us"] / 1e3)
    assert linear["share_of_roofline"] == pytest.approx(linear["roofline_us"] / linear["median_us"])
    assert linear["best_us"] <= linear["median_us"]
    assert [row["op"] for row in kernwright_json("bench", "neg", "block_quant", "--seconds", "0.01")] == [
        "neg",
        "block_quant",
    ]


def test_a_tuning_is_used_only_when_asked_for():
    (result,) = kernwright_json("tune", *MATMUL)
    assert 0 < result["measured"] < result["considered"]
    assert result["rejected"] == 0
    (entry,) = (path for path in Path("cache").iterdir() if b" tuned on " in path.read_bytes()[:300])
    assert entry.read_text().endswith(result["choices"])
    assert kernwright_json("run", *MATMUL, "--tuned", "--check")["check"]["passed"]
    assert kernwright_json("run", *MATMUL)["cached"]


def test_explain_names_what_was_fused_and_traces_every_task():
    # With more sequences, whether their keys are shared out would depend on how evenly the cores happen to run.
    sizes = settings(batch=1, heads=16, length=1024)
    result = kernwright_json("explain", "selected_attention", *sizes, "--threads", "2", "--trace", "trace.json")
    (launch,) = result["launches"]
    scores, values = (nest for nest in launch["nests"] if nest["matmul"])
    assert {"gather `kv_cache`", "concat", "matmul"} <= set(scores["fused"])
    assert {scores["line"], values["line"]} <= {line["line"] for line in launch["lines"]}
    assert 0 < sum(line["share"] for line in launch["lines"]) <= 1.001
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert len(launch["loops"]) == 2  # the parts of the keys, and their merging
    for number, loop in enumerate(launch["loops"], 1):
        chunks = [event["args"] for event in events if event["name"] == f"loop {number}"]
        tasks = [chunk["first task"] + i for chunk in chunks for i in range(chunk["tasks"])]
        assert sorted(tasks) == list(range(loop["tasks"]))


def test_perf_is_told_the_names_of_kernels():
    with subprocess.Popen(
        [PROGRAM, "run", "rms_norm"], env=os.environ | {"KERNWRIGHT_PERF": "1"}, stdout=subprocess.DEVNULL
    ) as process:
        assert process.wait() == 0
    symbols = Path(f"/tmp/perf-{process.pid}.map")
    names = re.findall(r"^[0-9a-f]{8,} [0-9a-f]+ (.*)$", symbols.read_text(), re.MULTILINE)
    symbols.unlink()
    assert sorted(names) == ["kernwright:rms_norm", "kernwright:rms_norm:loop1"]


MAIN = r"""
#include "product.h"
#include "take.h"

enum { M = 37, N = 300, K = 259 };
static int8_t a[M][K], b[N][K];
static int32_t out[M][N];

int main(void) {
  for (int p = 0; p < K; ++p) {
    for (int i = 0; i < M; ++i) a[i][p] = (int8_t)((i * 31 + p * 7) % 256 - 128);
    for (int j = 0; j < N; ++j) b[j][p] = (int8_t)((j * 17 + p * 11) % 256 - 128);
  }
  kernwright_call call = {3, ""};
  if (kw_matmul(M, N, K, a, NULL, b, NULL, out, NULL, &call)) return 1;
  for (int i = 0; i < M * N; ++i) printf("%d ", out[i / N][i % N]);
  const int64_t turned[2] = {N, 1};
  if (kw_matmul(M, N, K, a, NULL, b, turned, out, NULL, &call)) printf("\n%s", call.error);
  const int64_t indices[2] = {1, 99};
  if (take(1, M, K, 2, 1, 2, K, a, NULL, indices, NULL, out, NULL, &call)) printf("\n%s", call.error);
  if (take(1, M, K + 1, 2, 1, 2, K + 1, a, NULL, indices, NULL, out, NULL, &call)) printf("\n%s", call.error);
  return 0;
}
"""


@pytest.mark.parametrize("isa", ["", "neon", "neon_mmla"])
def test_an_object_runs_from_c_without_the_compiler(isa):
    is_foreign = isa and platform.machine() != "aarch64"
    prefix, runner = ("aarch64-linux-gnu-", ["qemu-aarch64", "-cpu", "max"]) if is_foreign else ("", [])
    if isa and not (is_foreign and shutil.which(f"{prefix}g++") and shutil.which(runner[0])):
        pytest.skip("this needs qemu-aarch64 and aarch64-linux-gnu-g++")
    emit = ("--emit", "object", *(("--isa", isa) if isa else ()))
    kernwright(
        "compile", "matmul", *settings(dtype="int8", m=37, n=300, k=259, trans_b="true"), *emit, "--out", "product.o"
    )
    kernwright(
        "compile",
        "gather",
        *settings(dtype="int8", shape="37x259", indices_shape=2),
        *emit,
        "--out",
        "take.o",
        "--name",
        "take",
    )
    Path("main.c").write_text(MAIN)
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run([f"{prefix}gcc", "-std=c99", *strict, "-c", "main.c"], check=True)
    sources = ["main.o", "product.o", "take.o", "kernwright_runtime.cpp"]
    subprocess.run([f"{prefix}g++", "-std=c++20", *strict, "-static" if isa else "-fopenmp", *sources], check=True)
    sums, stride_error, index_error, size_error = subprocess.check_output([*runner, "./a.out"], text=True).split("\n")

    depth = np.arange(259)
    a, b = (
        (np.arange(37)[:, None] * 31 + depth * 7) % 256 - 128,
        (np.arange(300)[:, None] * 17 + depth * 11) % 256 - 128,
    )
    assert list(map(int, sums.split())) == (a @ b.T).ravel().tolist()
    assert stride_error == "b must have a stride of 1 on axis 0"
    assert re.search(r"\.cpp:\d+: .* 99", index_error)
    assert "is above the 259 that this was compiled for" in size_error


CALL_NEG = """
#include "neg.h"

int main(void) {
  float x[6] = {1, 2, 3, 4, 5, 6}, y[6];
  kernwright_call call = {0};
  printf("%s", kw_neg(1, 6, 1, 6, x, NULL, y, NULL, &call) ? call.error : y[5] == -6 ? "right" : "wrong");
}
"""


@pytest.mark.parametrize(
    ("machine", "isa", "verdicts"),
    [
        ("x86_64", "avx2", {"Haswell": "right", "Dhyana": "right", "IvyBridge": "lacks avx2, fma, bmi,"}),
        ("aarch64", "neon_mmla", {"max": "right", "neoverse-n1": "lacks bf16, i8mm", "cortex-a72": "lacks dotprod,"}),
    ],
)
def test_an_object_runs_only_on_a_cpu_that_has_its_instructions(machine, isa, verdicts):
    compiler, emulator = f"{machine}-linux-gnu-g++", f"qemu-{machine}"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"this needs {emulator} and {compiler}")
    kernwright(
        "compile", "neg", *settings(shape=6, dtype="float32"), "--isa", isa, "--emit", "object", "--out", "neg.o"
    )
    Path("main.cpp").write_text(CALL_NEG)
    subprocess.run([compiler, "-std=c++20", "-static", "main.cpp", "neg.o", "kernwright_runtime.cpp"], check=True)
    for cpu, verdict in verdicts.items():
        assert verdict in subprocess.check_output([emulator, "-cpu", cpu, "./a.out"], text=True)
