import json
import math
import shutil
from pathlib import Path

import pytest
from program import kernwright, kernwright_json, shared_file
from tables import TIME, matmul_row, read_table, table_row, write_model, write_table

UNLIMITED = ("--rows", "0", "--max-hbm-gb", "0")


def config(pattern, assignments="{Add: p}"):
    lines = "".join(f"    {line}\n" for line in pattern.strip().splitlines())
    Path("grid.yaml").write_text(f"patterns:\n  p:\n{lines}assignments: {assignments}\n")
    return "grid.yaml"


def with_shape(shape):
    return config(f'iterators: {{a: [5]}}\nconstants: {{b: 3}}\ninputs: ["{shape}"]\noutputs: []')


def rows_of(path, *more):
    return kernwright("grid", path, "--pattern", "p", *more).splitlines()


def test_every_count_and_row_of_upstream_matches():
    seed = shared_file("seeds/shape_grid_config.yaml")
    for scenario in json.loads(shared_file("cases/grid-counts.json").read_text())["scenarios"].values():
        models = ["--target-models", ",".join(scenario["models"])] if scenario["models"] else []
        for name, want in scenario["patterns"].items():
            arguments = ("grid", seed, "--pattern", name, *models, "--rows", "0", "--max-hbm-gb")
            rows = kernwright(*arguments, "0").splitlines()
            assert (len(rows), len(set(rows))) == (want["rows"], want["distinct"]), name
            assert (rows[:3], rows[-3:]) == (want["first"], want["last"]), name
            if "first_row_extra" in want:
                cells = [row["cells"] for row in kernwright_json(*arguments, "0")]
                assert want["first_row_extra"].items() <= cells[0].items()
                assert want["last_row_extra"].items() <= cells[-1].items()
            else:
                assert len(rows) - len(kernwright(*arguments, "1").splitlines()) == want["over_1gib"], name
                assert len(rows) - len(kernwright(*arguments, "32").splitlines()) == want["over_32gib"], name


@pytest.mark.parametrize(
    "expression",
    [
        "max(1, b)",
        "align(b, 8)",
        "(b+1)",
        "(a+b)*2",
        "10 + -a//2",
        "-a % b",
        "a / 2",
        "2**b**2",
        "9 + -2**2",
        "1 < b <= 3",
        "a if b > a else b",
        "0 or a and b",
        "not a",
        "b or 1 // 0",
        "abs(b - a) * min(a, b, 4)",
    ],
)
def test_expressions_mean_what_they_do_in_python(expression):
    want = int(eval(expression, {"a": 5, "b": 3, "align": lambda x, to: (x + to - 1) // to * to}))
    assert rows_of(with_shape(f"({expression}, {expression})")) == [f"{want},{want}|"]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ("(a, b", ")"),
        ("(a,,b)", ","),
        ("(b - a,)", "negative"),
        ("(a ** 40,)", "64 bits"),
        ("(a // (b - 3),)", "zero"),
        ("(c,)", "`c`"),
        ("(a.real,)", "."),
        ("(__import__(a),)", "__import__"),
        ("(" * 5000 + "a" + ")" * 5000, ""),
    ],
    ids=range(9),
)
def test_a_bad_shape_is_refused_at_its_line(shape, cause):
    error = kernwright("grid", with_shape(shape), "--pattern", "p", status=2)
    assert "grid.yaml:5" in error
    assert cause in error


def test_misspelt_names_are_refused():
    plain = 'iterators: {a: [1]}\ninputs: ["(a,)"]\noutputs: []'
    assert "grid.yaml:6: `Add` is assigned `q`" in kernwright("grid", config(plain, "{Add: q}"), status=2)
    assert "_theory_dfx" in kernwright("grid", config("generator_function: _theory_dfx"), status=2)
    assert "M_GRD" in kernwright("grid", config(plain.replace("[1]", "M_GRD")), status=2)
    assert "Qwen/Qwen3-32B" in kernwright("grid", "--target-models", "qwen332b", status=2)


def test_constraints_hold_for_model_pairs():
    path = config('model_nk_pairs: true\nconstraints: ["N < 700"]\ninputs: ["(N, K)"]\noutputs: []')
    assert rows_of(path, "--target-models", "Qwen/Qwen3-32B") == ["320,5120|", "640,5120|"]


def test_a_vast_grid_is_sampled_or_refused():
    iterators = ", ".join(f"{name}: {list(range(1, 101))}" for name in "abcdef")
    pattern = f'iterators: {{{iterators}}}\ninputs: ["(a, b)", "(c, d)", "(e, f)"]\noutputs: []'
    assert len(set(rows_of(config(pattern)))) == 1000
    assert "1000000000000 points" in kernwright("grid", "grid.yaml", *UNLIMITED, status=2)
    assert "too few" in kernwright("grid", config(pattern + '\nconstraints: ["a > 100"]'), status=2)


def test_the_cap_comes_after_the_memory_filter_and_the_sample_follows_its_seed():
    def sample(*more):
        return kernwright("grid", "--kernel", "MatMulV2", "--rows", "100", "--max-hbm-gb", "0.01", *more).splitlines()

    assert len(sample()) == 100
    assert sample() == sample() != sample("--seed", "1")
    for row in sample():
        shapes = [map(int, shape.split(",")) for shape in row.replace("|", ";").split(";")]
        assert 2 * sum(map(math.prod, shapes)) <= 0.01 * 2**30


def test_a_folder_gains_rows_once_and_keeps_its_own():
    first = {**matmul_row(3, 5, 7, 1.5), "Runtime kind": "kept", "aic_mac_ratio": "0.5"}
    write_table("tables/MatMulV2.csv", [first])
    Path("tables/Mul.csv").write_text(",".join(matmul_row(1, 1, 1)) + "\n")
    write_table("tables/Add.csv", [table_row("1,1;1,1", "1,1", 2, "DOUBLE")])
    arguments = ("grid", "--database-path", "tables", "--kernel", "MatMulV2,Mul,Add,Neg", "--rows", "0")
    kernwright(*arguments, "--max-hbm-gb", "0.001")
    old, *new = read_table("tables/MatMulV2.csv")
    assert old == first
    assert {(row[TIME], row["aic_mac_ratio"], row["Runtime kind"]) for row in new} == {("0", "0", "kept")}
    keys = [[int(size) for size in row["Input Shapes"].replace(";", ",").split(",")] for row in new]
    assert keys == sorted(keys)
    # Add's 8-byte elements fill the budget sooner.
    assert 1 < len(read_table("tables/Add.csv")) < len(read_table("tables/Mul.csv")) < len(read_table("tables/Neg.csv"))
    assert kernwright_json(*arguments, "--max-hbm-gb", "0.001")["added"] == 0


def test_the_mapping_beside_the_tables_decides_their_patterns():
    folder = Path("top/device/version")
    for kernel in ["RealDiv", "TensorMoveAiCore", "ApplyRotaryPosEmb", "MatMulCommon", "DispatchFFNCombine"]:
        write_table(folder / f"{kernel}.csv", [table_row("1,2", "1,2", 1)])
    shutil.copy(shared_file("data/msmodeling/op_mapping.yaml"), folder)
    result = kernwright_json(
        "grid", shared_file("seeds/shape_grid_config.yaml"), "--database-path", "top", "--rows", "3"
    )
    added = {Path(file["file"]).stem: file["added"] for file in result["files"] if not file["created"]}
    assert added == {
        "RealDiv": 0,
        "TensorMoveAiCore": 3,
        "ApplyRotaryPosEmb": 3,
        "MatMulCommon": 0,
        "DispatchFFNCombine": 3,
    }
    assert read_table(folder / "DispatchFFNCombine.csv")[-1]["EP Size"]


def test_the_versions_name_the_folder():
    kernwright(
        "grid", "--kernel", "Neg", "--vllm-version", "0.18.0", "--torch-version", "2.9.0", "--cann-version", "8.5"
    )
    assert read_table("ATLAS_800_A3_752T_128G_DIE/vllm_ascend/vllm0.18.0_torch2.9.0_cann8.5/Neg.csv")


def test_a_model_gives_the_products_that_it_runs():
    rows = kernwright(
        "grid", "--model", write_model(), "--batch", "3", "--context", "1", "--tp", "2", "--kernel", "MatMulV2"
    )
    # Queries, keys and values; the attention output; gate and up; down; the logits.
    assert rows.split() == [
        "3,256;192,256|3,192",
        "3,128;256,128|3,256",
        "3,256;512,256|3,512",
        "3,256;256,256|3,256",
        "3,256;500,256|3,500",
    ]
