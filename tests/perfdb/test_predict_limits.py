"""Where the rows are few, noisy or ambiguous, the predictor stays near what it would say without them, or says so."""

import random
from pathlib import Path

import numpy as np
import pytest
from program import kernwright, kernwright_json, shared_file
from tables import TIME, import_path, matmul_row, matmul_rows, read_table, table_row, write_table

CHIP = "Ascend910B2"
PEAK, BANDWIDTH = 353.9e6, 1.6 * 2**40 / 1e6  # for each microsecond


def answers(kernel, queries, rows, name):
    """Of a database that has only `rows`."""
    Path(name).touch()
    if rows:
        import_path(write_table(f"{name}-rows/{kernel}.csv", rows), db=name, device=CHIP)
    asked = write_table(f"asked/{kernel}.csv", queries)
    return kernwright_json("predict", "--db", name, "--device", CHIP, "--queries", asked)


def one_answer(kernel, shapes, *more):
    return kernwright_json("predict", "--db", "db", "--kernel", kernel, "--shapes", shapes, *more)[0]


def made_up_rows(kernel, chance):
    """A launch, the work at some share of the peaks, a cost for each step of a serial loop, and noise."""
    launch, share = chance.uniform(3, 30), chance.uniform(0.5, 0.9)

    def time(flops, elements, steps):
        work = max(flops / PEAK, 2 * elements / BANDWIDTH) / share
        return round((launch + work + steps / 2000) * chance.lognormvariate(0, 0.05), 3)

    sizes = [(4**i, 2**j, 2**k) for i in range(8) for j in range(8, 15, 2) for k in range(8, 15, 2)]
    if kernel == "MatMulV2":
        return [matmul_row(m, n, k, time(2 * m * n * k, m * k + n * k + m * n, k)) for m, n, k in sizes]
    return [table_row(f"{m},{n + k};{m},{n + k}", f"{m},{n + k}", time(0, 3 * m * (n + k), n)) for m, n, k in sizes]


def assert_rows_do_little_harm(kernel, rows, chance):
    queries = chance.sample(rows, 60)
    truth = np.array([float(row[TIME]) for row in queries])
    by_time = sorted(rows, key=lambda row: float(row[TIME]))
    without = answers(kernel, queries, [], "none")
    rooflines = np.array([answer["low_us"] for answer in without])
    errors = np.abs(np.log([answer["latency_us"] for answer in without] / truth))
    for number, few in enumerate([rows[:20], by_time[:10], by_time[-10:], *(chance.sample(rows, n) for n in (1, 4))]):
        got = answers(kernel, queries, few, str(number))
        times = np.array([answer["latency_us"] for answer in got])
        now = np.abs(np.log(times / truth))
        assert np.median(now) < np.median(errors) + np.log(1.6), number
        assert now.max() < errors.max() + np.log(3), number
        assert (times >= 0.999 * np.minimum(rooflines, truth)).all(), number


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kernel", ["MatMulV2", "Add"])
def test_a_few_made_up_rows_do_little_harm(kernel, seed):
    chance = random.Random(seed)
    assert_rows_do_little_harm(kernel, made_up_rows(kernel, chance), chance)


@pytest.mark.parametrize(
    "name",
    [
        "ascend_910b/MatMulV2",
        "ascend_910b/FusedInferAttentionScore",
        "ascend_910b/FusedInferAttentionScore_Decode",
        "more/ascend_910b/QuantBatchMatmulV3",
    ],
)
def test_a_few_real_rows_do_little_harm(name):
    assert_rows_do_little_harm(Path(name).name, read_table(shared_file(f"data/{name}.csv")), random.Random(0))


def test_wider_types_are_not_given_the_speed_of_the_rows():
    import_path(write_table("MatMulV2.csv", matmul_rows()), device=CHIP)
    answer = one_answer("MatMulV2", "2048,8192;8192,8192", "--dtype", "float32")
    assert answer["latency_us"] >= answer["low_us"] >= 0.999 * 2 * 2048 * 8192**2 / 99.5e6
    assert one_answer("MatMulV2", "1,8192;8192,8192", "--dtype", "float32")["low_us"] >= 4 * 8192**2 / BANDWIDTH


def test_rows_that_beat_the_roofline_are_believed_only_near_them():
    def roofline(rows):
        return 2 * 2 * rows * 1024 / BANDWIDTH

    cached = [table_row(f"{rows},1024", f"{rows},1024", roofline(rows) / 3) for rows in (4096, 8192, 16384)]
    import_path(write_table("Neg.csv", cached), device=CHIP)
    near, far = (one_answer("Neg", f"{rows},1024") for rows in (6000, 10**6))
    assert near["latency_us"] == pytest.approx(roofline(6000) / 3, rel=0.05)
    assert "faster than the peaks" in near["reason"]
    assert far["low_us"] >= 0.999 * roofline(10**6)


def test_attention_without_its_batch_is_never_measured():
    def row(batch, length):
        shapes = f"{batch * length},8,64"
        return table_row(";".join([shapes] * 3), shapes, 20 + batch * length**2 / 1e4) | {
            "Batch": batch,
            "Seq Len": length,
        }

    import_path(write_table("FusedInferAttentionScore.csv", [row(1, 512), row(4, 128), row(1, 1024), row(1, 256)]))
    query = ("predict", "--db", "db", "--kernel", "FusedInferAttentionScore", "--shapes")
    assert "`Batch` and `Seq Len`" in kernwright(*query, row(1, 512)["Input Shapes"], status=2)
    answer = one_answer("FusedInferAttentionScore", row(1, 1024)["Input Shapes"])
    assert (answer["source"], "one sequence" in answer["reason"]) == ("interpolated", True)


def test_a_query_that_fits_rows_of_two_types_is_not_measured():
    import_path(write_table("Neg.csv", [table_row("64,64", "64,64", 10), table_row("64,64", "64,64", 20, "FLOAT")]))
    answer = one_answer("Neg", "64,64")
    assert answer["source"] == "interpolated"
    assert answer["low_us"] <= 10 < 20 <= answer["high_us"]
    assert one_answer("Neg", "64,64", "--dtype", "float32")["source"] == "measured"


def test_an_unknown_type_is_an_error_wherever_it_is_given():
    import_path(write_table("MatMulV2.csv", matmul_rows()))
    odd = write_table("Neg.csv", [table_row("4", "4", 1), table_row("8", "8", 1, "FLOAT24")])
    profile = write_table("kernel_details.csv", [{"Type": "Neg", "Duration(us)": 2} | read_table(odd)[1]])
    Path("grid.yaml").write_text(
        "patterns: {p: {inputs: ['(4,)'], outputs: ['(4,)'], input_dtypes: [FLOAT24]}}\nassignments: {Neg: p}"
    )
    asking = ("predict", "--db", "db")
    for arguments in [
        (*asking, "--queries", odd),
        (*asking, "--kernel", "Neg", "--shapes", "4", "--set", "Output Data Types=FLOAT24"),
        (*asking, "--kernel", "hcom_allReduce_", "--set", "message_bytes=8", "--set", "dtype=FLOAT24"),
        ("db", "import", odd, "--db", "db", "--device", "chip"),
        ("db", "import", profile, "--db", "db", "--device", "chip"),
        ("grid", "grid.yaml"),
    ]:
        assert "FLOAT24" in kernwright(*arguments, status=2)


def test_one_delay_hardly_widens_an_interval():
    samples = [50.0, 51, 52, 53, 54, 55, 40000]
    swept = table_row("8", "8", np.median(samples)) | {
        "Kernwright Min Duration(us)": min(samples),
        "Kernwright Mean Duration(us)": np.mean(samples),
        "Kernwright Std Duration(us)": np.std(samples),
    }
    import_path(write_table("Neg.csv", [swept]))
    import_path(write_table("Log.csv", [table_row("8", "8", time) for time in samples]))
    for kernel in ["Neg", "Log"]:
        answer = one_answer(kernel, "8")
        assert 35 < answer["low_us"] <= 50 < 55 <= answer["high_us"] < 80
