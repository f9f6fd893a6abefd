"""Full disks, kills, damaged caches, locks and too little memory: each gives the right result or a clear error."""

import ctypes
import os
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from program import PROGRAM, kernwright, kernwright_json, needs_plain_build, settings, under_limits
from tables import import_path, matmul_row, matmul_rows, stored_rows, write_table

CHECKED_RUN = ("run", "add_rms_norm", *settings(t=40, d=300), "--check")
# A write past RLIMIT_FSIZE kills the process there, or fails as on a full disk if the signal is ignored.
full_or_killed = pytest.mark.parametrize(("is_killed", "status"), [(False, 2), (True, -signal.SIGXFSZ)])


def with_room(room, *arguments, is_killed=False):
    if os.environ.get("KERNWRIGHT_SANITIZED") == "thread":
        pytest.skip("the thread sanitizer writes a large file as it starts")

    def prepare():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)

    return under_limits({resource.RLIMIT_FSIZE: room}, *arguments, prepare=prepare)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[:-1], lambda x: x[:-900] + bytes(8 * [7]) + x[-892:]],
)
def test_a_damaged_cache_entry_is_replaced(damage):
    kernwright(*CHECKED_RUN)
    (entry,) = Path("cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [kernwright_json(*CHECKED_RUN)["cached"] for _ in range(2)] == [False, True]


def test_a_read_only_cache_is_read_and_left_as_it_is():
    def obey_permissions():
        drop_from_bounding_set, override_permissions = 24, 1
        if os.geteuid() == 0:
            assert ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions) == 0

    kernwright(*CHECKED_RUN)
    Path("cache").chmod(0o500)
    before = contents("cache")
    assert "from the cache" in under_limits({}, *CHECKED_RUN, prepare=obey_permissions).stdout
    assert under_limits({}, *CHECKED_RUN, *settings(d=5000), prepare=obey_permissions).returncode == 0
    assert contents("cache") == before
    Path("cache").chmod(0o700)


def test_a_full_cache_costs_only_time():
    assert with_room(1000, *CHECKED_RUN).returncode == 0
    assert contents("cache") == {}
    assert with_room(0, *CHECKED_RUN, is_killed=True).returncode == -signal.SIGXFSZ
    assert [kernwright_json(*CHECKED_RUN)["cached"] for _ in range(2)] == [False, True]


def test_several_processes_fill_one_cache():
    runs = [subprocess.Popen([PROGRAM, *CHECKED_RUN], stdout=subprocess.DEVNULL) for _ in range(6)]
    assert [run.wait() for run in runs] == [0] * 6
    assert len(contents("cache")) == 1
    assert kernwright_json(*CHECKED_RUN)["cached"]


@full_or_killed
def test_a_golden_run_that_is_cut_short_leaves_the_old_data(is_killed, status):
    golden = ("golden", "add", "--out", "data")
    kernwright(*golden, *settings(shape="3x5"))
    before = contents("data")
    cut = with_room(20_000, *golden, *settings(shape="300x500"), is_killed=is_killed)
    assert cut.returncode == status
    assert is_killed or "cannot write" in cut.stderr
    assert contents("data") == before
    kernwright(*golden, *settings(shape="300x500"))
    assert sorted(os.listdir("data")) == sorted(before)


@full_or_killed
def test_an_import_that_is_cut_short_changes_nothing(is_killed, status):
    import_path(write_table("old/MatMulV2.csv", matmul_rows()))
    before = stored_rows()
    more = write_table("new/MatMulV2.csv", [matmul_row(m, 7, 9) for m in range(1, 3000)])
    arguments = ("db", "import", more, "--db", "db", "--device", "chip")
    cut = with_room(Path("db").stat().st_size + 50_000, *arguments, is_killed=is_killed)
    assert cut.returncode == status
    assert is_killed or "db: " in cut.stderr
    assert stored_rows() == before
    import_path(more)
    assert len(stored_rows()) == len(before) + 2999


@full_or_killed
def test_a_sweep_that_is_cut_short_keeps_its_rows_and_resumes(is_killed, status):
    rows = 60
    write_table("rows/MatMulV2.csv", [matmul_row(1, 32, 32 + i, time=0) for i in range(rows)])
    arguments = ("sweep", "--db", "db", "--database-path", "rows", "--threads", "1")
    cut = with_room(45_000, *arguments, is_killed=is_killed)
    assert cut.returncode == status
    kept = stored_rows()
    assert 0 < len(kept) < rows
    kernwright(*arguments)
    assert len(stored_rows()) == rows
    assert stored_rows()[: len(kept)] == kept


def test_a_locked_database_is_named_and_then_works():
    table = write_table("MatMulV2.csv", matmul_rows())
    import_path(table)
    with closing(sqlite3.connect("db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert "db: database is locked" in kernwright("db", "import", table, "--db", "db", "--device", "new", status=2)
    import_path(table, device="new")
    assert len(stored_rows()) == 2 * len(matmul_rows())


def test_a_truncated_database_is_named_and_left_alone():
    table = write_table("MatMulV2.csv", matmul_rows())
    import_path(table)
    Path("db").write_bytes(half := Path("db").read_bytes()[:30_000])
    assert "db: " in kernwright("db", "import", table, "--db", "db", "--device", "new", status=2)
    assert Path("db").read_bytes() == half


@needs_plain_build
@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "add", *settings(shape="40000x40000")),
        ("run", "fill", *settings(dims="40000x40000")),
        ("golden", "neg", *settings(shape="12000x12000"), "--out", "data"),
    ],
)
def test_too_little_memory_is_an_error(arguments):
    run = under_limits({resource.RLIMIT_AS: 1 << 30}, *arguments)
    assert (run.returncode, "not enough memory" in run.stderr) == (2, True), run.stderr
