import json
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from program import PROGRAM, kernwright, kernwright_json, shared_file
from tables import TIME, read_table, stored_rows, table_row, write_model, write_table

# On a busy machine, rows on several threads may be skipped.
ONE_THREAD = ("--threads", "1")
SMALL_ROWS = ("--kernel", "Neg,Add", "--rows", "30", "--max-hbm-gb", "0.001")


def sweep(*arguments):
    return kernwright_json("sweep", "--db", "db", *ONE_THREAD, *arguments)


def measured():
    return [row for row in stored_rows() if row["origin"] == "sweep"]


def assert_each_once(count):
    keys = [(row["kernel"], row["Input Shapes"]) for row in measured()]
    assert len(keys) == len(set(keys)) == count


@pytest.mark.parametrize("is_built_in", [True, False])
def test_every_kernel_type_runs(is_built_in):
    config = [] if is_built_in else [shared_file("seeds/shape_grid_config.yaml")]
    result = sweep(*config, "--rows", "1", "--max-hbm-gb", "0.01", "--max-launch", "100")
    assert result["unmeasured_kernel_types"] == []
    assert len({row["kernel"] for row in measured()}) == (115 if is_built_in else 85)
    for row in measured():
        assert 0 < float(row["Kernwright Min Duration(us)"]) <= float(row[TIME])
        assert int(row["Kernwright Samples"]) >= 3


def test_attributes_are_found_that_give_a_rows_outputs():
    rows = {
        "Transpose": ("2,3,4;3", "4,2,3"),
        "ReduceSum": ("2,3,4;1", "2,4"),
        "ConcatD": ("2,3;2,5;2,1", "2,9"),
        "Pack": ("4,3;4,3", "4,2,3"),
        "Tile": ("2,3;3", "5,4,3"),
        "PadV3": ("2,3;4;", "4,8"),
        "GatherV2": ("5,6,7;2,3;1", "5,2,3,7"),
        "Slice": ("8,9;2;2", "3,4"),
        "MatMulV2": ("8,32;32,16", "8,16"),
        "DynamicBlockQuant": ("256,192", "256,192;2,3"),
        "ChunkCat": ("5,3;2", "2,10"),
        "Mul": ("4,1,8;", "4,1,8"),
        "GatherElementsV2": ("9,4;2,4", "2,4"),
        "RepeatInterleave": ("2,3,4;3", "2,7,4"),
        "HistogramV2": ("40;;", "9"),
        "MoeTokenUnpermute": ("6,8;6", "6,8"),
        "batch_matmul_transpose_0": ("5,2,8;2,8,3", "5,2,3"),
        "sample_recovered_tokens_kernel": ("2;5;;5,30;2,30", "5"),
    }
    for kernel, shapes in rows.items():
        write_table(f"tables/{kernel}.csv", [table_row(*shapes, 0, "FLOAT" if kernel == "Mul" else "")])
    assert sweep("--database-path", "tables")["measured"] == len(rows)
    assert {row["Kernwright Note"] for row in measured()} == {""}


def test_a_row_of_the_indexer_says_how_long_its_sequences_are_or_is_noted():
    row = table_row("3,4,16;9,32,1,16;3,4;2;2;2,64", "3,1,20", 0, "")
    write_table("tables/LightningIndexer.csv", [row | {"Seq Len": 70}, row | {"Seq Len": ""}])
    assert sweep("--database-path", "tables")["measured"] == 2
    assert {row["Kernwright Note"] for row in measured()} == {"", "the row has no lengths, so 160 keys were used"}


def test_what_is_skipped_or_shrunk_is_recorded_until_it_is_measured():
    cache = "65536,128,1,64"
    write_table("tables/Neg.csv", [table_row("1024,1024", "1024,1024", 0), table_row("4", "4", 0, "COMPLEX64")])
    write_table("tables/Unheard.csv", [table_row("4", "4", 0)])
    write_table(
        "tables/ReshapeAndCacheNdKernel.csv", [table_row(f"4,1,64;4,1,64;{cache};{cache};4", f"{cache};{cache}", 0, "")]
    )
    sweep("--database-path", "tables", "--max-hbm-gb", "0.002")
    notes = {(row["kernel"], row["Input Shapes"][:4], row["origin"]): row["Kernwright Note"] for row in stored_rows()}
    assert "0.002 GiB" in notes["Neg", "1024", "skipped"]
    assert "COMPLEX64" in notes["Neg", "4", "skipped"]
    assert "no operator" in notes["Unheard", "4", "skipped"]
    assert "shrunk" in notes["ReshapeAndCacheNdKernel", "4,1,", "sweep"]
    assert [each["kind"] for each in kernwright_json("db", "audit", "--db", "db")].count("gap") == 3

    Path("db").unlink()
    assert (
        sweep("--database-path", "tables", "--max-launch", "0.000001")["reasons"][
            "a launch would take more than 1e-06 s"
        ]
        >= 1
    )
    sweep("--database-path", "tables")
    assert sorted(row["origin"] for row in stored_rows()) == ["skipped", "skipped", "sweep", "sweep"]


def test_a_spent_budget_starts_no_row():
    result = sweep(*SMALL_ROWS, "--budget", "0.001")
    assert (result["measured"], result["reasons"]["the time budget ran out"]) == (0, 60)


@pytest.mark.parametrize("flag", ["--budget", "--max-launch", "--max-hbm-gb"])
def test_a_limit_must_be_a_number(flag):
    assert "`nan` is not a number from" in kernwright("sweep", "--db", "db", "--kernel", "Neg", flag, "nan", status=2)


def test_a_killed_sweep_keeps_its_rows_and_resumes():
    kept = []
    for _ in range(3):
        with subprocess.Popen(
            [PROGRAM, "sweep", "--db", "db", *ONE_THREAD, *SMALL_ROWS], stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None and not (
                Path("db").exists()
                and sum(table["measured"] for table in kernwright_json("db", "list", "--db", "db")) > len(kept)
            ):
                time.sleep(0.02)
            process.kill()
        assert measured()[: len(kept)] == kept
        kept = measured()
    assert sweep(*SMALL_ROWS)["measured_before"] == len(kept) > 0
    assert_each_once(60)
    assert sweep(*SMALL_ROWS)["measured"] == 0


def with_pauses(*arguments):
    """The command's JSON. It is stopped for 10 ms in every 12, as if another process had its core."""
    with subprocess.Popen([PROGRAM, *arguments, "--json"], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            for action, seconds in [(signal.SIGSTOP, 0.01), (signal.SIGCONT, 0.002)]:
                process.send_signal(action)
                time.sleep(seconds)
        return json.load(process.stdout)


def test_a_pause_is_in_no_stored_sample():
    write_table("tables/Add.csv", [table_row(f"{n},1024;{n},1024", f"{n},1024", 0, "FLOAT") for n in (8, 16, 32)])
    assert with_pauses("sweep", "--db", "db", "--database-path", "tables", *ONE_THREAD)["measured"] == 3
    for row in measured():
        # A sample has about 0.2 ms of launches, so one with a pause would be 50 times as long.
        assert float(row["Kernwright Std Duration(us)"]) < 2 * float(row[TIME])


def test_pauses_do_not_lower_the_peaks():
    arguments = ("bench", "matmul", "--set", "m=1", "--set", "n=1", "--set", "k=1", "--seconds", "0.001")
    ((usual,), (paused,)) = kernwright_json(*arguments), with_pauses(*arguments)
    # With the pauses counted they would be a sixth.
    for peak in ["peak_gflops", "peak_gbytes_per_second"]:
        assert paused[peak] > usual[peak] / 3


def test_a_sweep_goes_on_beside_a_reader_and_stores_its_rows_afterwards():
    sweep("--kernel", "Log", "--rows", "1", "--max-hbm-gb", "0.001")
    write_table("tables/Neg.csv", [table_row(size, size, 0) for size in ("4", "8")])
    command = [PROGRAM, "sweep", "--db", "db", "--database-path", "tables", *ONE_THREAD]
    with closing(sqlite3.connect("db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM measurements").fetchall()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        said = process.stderr.readline()
    process.communicate()
    assert ("waiting to store" in said, process.returncode) == (True, 0)
    assert_each_once(3)


def test_a_short_budget_does_not_go_to_listing_rows():
    result = sweep("--kernel", "MatMulV2", "--rows", "0", "--budget", "0.001")
    assert result["partly_listed_kernel_types"] == 1
    assert 0 < len(stored_rows()) < 1000


def test_two_ranks_share_the_rows():
    if not shutil.which("mpirun") or "KERNWRIGHT_SANITIZED" in os.environ:
        pytest.skip("MPI is not installed, or not in this build")
    # Shared memory only, so that no interface but this machine's own is tried.
    environment = os.environ | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_plm_rsh_agent": "false",
    }
    command = ["mpirun", "-np", "2", "--oversubscribe", PROGRAM, "sweep", "--db", "db", *ONE_THREAD]
    subprocess.run([*command, *SMALL_ROWS], env=environment, check=True, timeout=300)
    assert_each_once(60)
    assert {row["Kernwright Measured By"][-6:] for row in measured()} == {"rank 0", "rank 1"}
    failed = subprocess.run(
        [*command, "--kernel", "Unheard"], env=environment, capture_output=True, text=True, timeout=300, check=False
    )
    assert failed.returncode != 0
    assert "`Unheard`" in failed.stderr


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model_type": "deepseek_v32", "q_lora_rank": 64, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "v_head_dim": 32}
        | {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "first_k_dense_replace": 1}
        | {"index_n_heads": 4, "index_topk": 8},
        {"model_type": "starcoder2", "sliding_window": 4},
    ],
    ids=["dense", "sparse and latent with experts", "ungated with a window"],
)
def test_a_swept_model_is_answered_from_measurements(changes):
    model = ("--model", write_model(**changes), "--batch", "2", "--context", "16")
    assert sweep(*model)["skipped"] == 0
    result = kernwright_json("predict", "--db", "db", *model)
    assert {part["source"] for phase in ["first_token", "next_token"] for part in result[phase]["parts"]} == {
        "measured"
    }
    kernwright("db", "export", "out", "--db", "db")
    assert all(float(row[TIME]) > 0 for row in read_table("out/MatMulV2.csv"))
