import csv
import sqlite3
from pathlib import Path

import pytest
from program import kernwright, kernwright_json, shared_file
from tables import TIME, import_path, matmul_row, matmul_rows, read_table, stored_rows, table_row, write_table


def refused(path):
    return kernwright("db", "import", path, "--db", "db", "--device", "chip", status=2)


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("llm_training_2025", [2463, 2365, 33, 99, 101]),
        ("llm_training_2023", [591, 547, 39, 122, 135]),
        ("unified_core_2024", [349, 343, 30, 177, 191]),
        ("level0", [191, 0, 0, 0, 0]),
    ],
)
def test_profiles_give_the_published_figures(name, figures):
    result = import_path(shared_file(f"data/kernel_details/{name}"))
    assert [
        result[key] for key in ["launches", "launches_with_shapes", "kernel_types", "groups_by_shapes", "added"]
    ] == figures
    assert import_path(shared_file(f"data/kernel_details/{name}"))["added"] == 0
    if name == "llm_training_2025":
        (row,) = (
            row for row in stored_rows() if (row["kernel"], row["Input Shapes"]) == ("MatMulV3", "4096,1024;4096,1024")
        )
        times = [row[f"Profiling {what} Duration(us)"] for what in ["Average", "Median", "Std"]]
        assert (times, row["Kernwright Samples"]) == (["166.257143", "166.230000", "1.601568"], "28")


def test_what_msprof_writes_loads_and_answers():
    def launch(time, dtype):
        row = {"Op Name": "cast_1", "OP Type": "Cast", "Task Start Time(us)": "1699529623106538.300\t"}
        row |= {"Task Duration(us)": time, **table_row('"4,8"', '"4,8"', 0, dtype)}
        return {name: cell for name, cell in row.items() if name != TIME}

    write_table("run/op_summary_1.csv", [launch(2, "FLOAT"), launch(4, "FLOAT"), launch(9, "FLOAT16")])
    assert import_path("run")["added"] == 2
    (answer,) = kernwright_json("predict", "--db", "db", "--kernel", "Cast", "--shapes", "4,8", "--dtype", "float32")
    assert (answer["latency_us"], answer["source"]) == (3, "measured")


def test_a_run_gives_its_launches_once_and_hides_no_table(monkeypatch):
    launch = {"Type": "Neg", "Duration(us)": 2, **table_row("4", "4", 0)}
    write_table("run/ASCEND_PROFILER_OUTPUT/kernel_details.csv", [launch])
    write_table("run/ASCEND_PROFILER_OUTPUT/step_trace_time.csv", [{"Step": 1, "Computing": 2}])
    write_table("run/PROF_1/mindstudio_profiler_output/op_summary_1.csv", [launch])
    write_table("run/MatMulV2.csv", [matmul_row(1, 2, 3)])
    assert import_path("run")["files"] == 2
    assert sorted(row["kernel"] for row in stored_rows()) == ["MatMulV2", "Neg"]
    monkeypatch.chdir("run/ASCEND_PROFILER_OUTPUT")
    assert import_path(".")["launches"] == 1


@pytest.mark.parametrize("name", ["ascend_910b", "nvidia_h100", "msmodeling"])
def test_an_export_has_every_cell_of_the_import(name):
    folder = shared_file(f"data/{name}")
    first = import_path(folder)
    kernwright("db", "export", "out", "--db", "db", "--device", "chip")
    for table in folder.glob("*.csv"):
        assert read_table(Path("out", table.name)) == read_table(table)
    for mapping in folder.glob("*.yaml"):
        assert Path("out", mapping.name).read_bytes() == mapping.read_bytes()
    assert import_path("out")["added"] == 0
    assert import_path("out", db="other")["added"] == first["added"] == first["rows"]


def test_versions_and_collectives_keep_their_folders():
    collective = {
        "message_bytes": "1024",
        "num_devices": "8",
        "dtype": "DT_BF16",
        "topology_tier": "1",
        "Duration(us)": "20",
    }
    files = {
        "vllm_ascend/vllm1_torch2_cann3/MatMulV2.csv": [matmul_row(1, 2, 3, 4)],
        "vllm_ascend/vllm2_torch2_cann3/MatMulV2.csv": [matmul_row(1, 2, 3, 5)],
        "hccl/v3/hcom_allReduce_.csv": [collective],
    }
    for name, rows in files.items():
        write_table(f"in/{name}", rows)
    import_path("in")
    kernwright("db", "export", "out", "--db", "db")
    assert {name: read_table(f"out/{name}") for name in files} == files


SPREADSHEETS = {
    "a byte-order mark": lambda text: "\ufeff" + text,
    "bare line feeds": lambda text: text.replace("\r\n", "\n"),
    "a title": lambda text: "Timings,,,,,,\r\n\r\n" + text,
    "empty rows": lambda text: text.replace("\r\n", "\r\n,,,,,,\r\n\r\n"),
    "an empty column": lambda text: text.replace("\r\n", ",\r\n"),
    "a header in capitals": lambda text: text.split("\n")[0].upper() + "\n" + text.split("\n", 1)[1],
    "numbers without trailing zeros": lambda text: text.replace("7.500000", "7.5"),
}


@pytest.mark.parametrize("change", [*SPREADSHEETS, "\t", ";"])
def test_a_table_that_a_spreadsheet_has_saved_is_the_same_table(change):
    rows = [matmul_row(1, 2048, 4096, "7.500000"), matmul_row(2, 2048, 4096, "8.25")]
    path = write_table(Path("MatMulV2.csv"), rows)
    import_path(path)
    if change in SPREADSHEETS:
        path.write_bytes(SPREADSHEETS[change](path.read_bytes().decode()).encode())
    else:
        write_table(path, [{**row, TIME: row[TIME].replace(".", ",")} for row in rows], delimiter=change)
    result = import_path(path)
    assert (result["rows"], result["added"]) == (2, 0)


def test_a_point_that_may_group_thousands_beside_decimal_commas_is_refused():
    rows = [{**matmul_row(1, 2, 3), TIME: "2,5"}, {**matmul_row(4, 5, 6), TIME: "1.024"}]
    path = write_table("MatMulV2.csv", rows, delimiter=";")
    assert "row 3: 2,5 has a decimal comma, so the point in 1.024" in refused(path)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({TIME: "fast"}, "not a time"),
        ({TIME: "-1"}, "not a time"),
        ({TIME: "1,234"}, "decimals or thousands"),
        ({"Input Shapes": "4,x;8"}, "not a list of shapes"),
        ({"Input Shapes": "", "Input Data Types": "", "Output Shapes": ""}, "total"),
        ({"Output Shapes": "1256"}, "spreadsheet"),
        ({"Output Shapes": "1.256"}, "spreadsheet"),
    ],
)
def test_a_bad_row_is_named_and_nothing_changes(cells, cause):
    import_path(write_table("MatMulV2.csv", [matmul_row(1, 2, 3)]))
    before = Path("db").read_bytes()
    write_table("more/Add.csv", [table_row("1;1", "1", 1)])
    write_table("more/MatMulV2.csv", [matmul_row(4, 5, 6), matmul_row(1, 256, 512) | cells])
    error = refused("more")
    assert "MatMulV2.csv, row 3" in error
    assert cause in error
    assert Path("db").read_bytes() == before


@pytest.mark.parametrize("column", ["Input Shapes", "Input Data Types", "Output Shapes", TIME])
def test_a_missing_column_is_named(column):
    row = {name: cell for name, cell in matmul_row(1, 2, 3).items() if name != column}
    assert f"MatMulV2.csv: it has no column `{column}`" in refused(write_table("MatMulV2.csv", [row]))
    assert not Path("db").exists()


def test_files_of_other_kinds_are_named():
    Path("Add.csv").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    assert "Git LFS pointer" in refused("Add.csv")
    Path("Add.csv").write_text("Input Shapes,Output Shapes\n", encoding="utf-16")
    assert "UTF-8" in refused("Add.csv")


def test_a_newer_or_foreign_database_is_left_alone():
    table = write_table("MatMulV2.csv", [matmul_row(1, 2, 3)])
    import_path(table)
    for pragma, cause in [("user_version = 99", "version 99"), ("application_id = 1", "another program")]:
        sqlite3.connect("db").execute(f"PRAGMA {pragma}").connection.close()
        before = Path("db").read_bytes()
        assert cause in refused(table)
        assert Path("db").read_bytes() == before
    Path("db").write_text("some notes, and more than a few bytes of them")
    assert "not a database" in refused(table)


def test_names_stay_text_and_stay_in_the_folder():
    kernels = ["../x", "<script>", "=1+1", "'; DROP TABLE tables; --"]
    launches = [
        {"Type": kernel, "Accelerator Core": "=2+2", "Duration(us)": 1, **table_row("1", "1", 1)} for kernel in kernels
    ]
    import_path(write_table("kernel_details.csv", launches), device=kernels[3])
    kernwright("db", "export", "deep/out", "--db", "db")
    assert [path.name for path in Path("deep").iterdir()] == ["out"]
    for table in Path("deep/out").iterdir():
        assert not any(cell.startswith("=") for row in csv.reader(table.read_text().splitlines()) for cell in row)
    import_path("deep/out", db="other")
    assert {(row["kernel"], row["Accelerator Core"]) for row in stored_rows("other")} == {
        (kernel, "=2+2") for kernel in kernels
    }


def test_a_percent_sign_that_encodes_nothing_stays():
    import_path(write_table("Top%5x.csv", [table_row("1", "1", 1)]))
    assert [row["kernel"] for row in stored_rows()] == ["Top%5x"]


@pytest.mark.parametrize("count", ["1.024", "inf"])
def test_a_message_has_a_whole_number_of_bytes(count):
    row = {"message_bytes": count, "num_devices": 8, "dtype": "DT_BF16", "topology_tier": 1, "Duration(us)": 20}
    assert "not a count" in refused(write_table("hcom_allReduce_.csv", [row]))


def test_a_launch_with_empty_cells_does_not_spoil_the_export():
    rows = [table_row("", "", 0, ""), table_row("4", "4", 0)]
    launches = [{"Type": "Neg", "Duration(us)": 2, **row} for row in rows]
    assert import_path(write_table("kernel_details.csv", launches))["launches_with_shapes"] == 1
    kernwright("db", "export", "out", "--db", "db")
    assert import_path("out", db="other")["added"] == 1


def test_databases_merge_once():
    import_path(write_table("MatMulV2.csv", matmul_rows()[:5]), db="a")
    import_path(write_table("MatMulV2.csv", matmul_rows()[3:9]), db="b")
    assert kernwright_json("db", "merge", "a", "b", "--db", "db")["added"] == 9
    assert kernwright_json("db", "merge", "b", "--db", "db")["added"] == 0
    assert [(table["kernel"], table["measured"]) for table in kernwright_json("db", "list", "--db", "db")] == [
        ("MatMulV2", 9)
    ]


def test_the_audit_finds_what_was_planted_and_no_more():
    rows = [row | {"Profiling Std Duration(us)": ""} for row in matmul_rows()]
    rows[20][TIME] = "0"
    rows[70][TIME] = str(3 * float(rows[70][TIME]))
    rows[90]["Profiling Std Duration(us)"] = rows[90][TIME]
    import_path(write_table("MatMulV2.csv", rows))
    found = [(each["kind"], each["shapes"].split("|")[0]) for each in kernwright_json("db", "audit", "--db", "db")]
    assert found == [(kind, rows[i]["Input Shapes"]) for kind, i in [("gap", 20), ("noisy", 90), ("outlier", 70)]]


def test_an_import_accounts_for_every_launch_and_file():
    launch = {"Type": "Neg", "Duration(us)": 2} | table_row("4", "4", 0)
    changes = [
        {},
        {"Type": "hcom_allReduce_", "Input Shapes": "N/A"},
        {"Output Shapes": "N/A"},
        {"Input Shapes": "-1,4"},
        {"Duration(us)": "N/A"},
        {"Input Shapes": "", "Input Data Types": "", "Output Shapes": ""},
    ]
    write_table("run/ASCEND_PROFILER_OUTPUT/kernel_details.csv", [launch | change for change in changes])
    others = ["run/ASCEND_PROFILER_OUTPUT/step_trace_time.csv", "run/Neg.tmp.csv"]
    for name in others:
        write_table(name, [{"Step": 1}])
    result = import_path("run")
    assert (result["launches"], result["launches_with_shapes"]) == (6, 1)
    assert list(result["launches_left_out"].values()) == [1] * 5
    assert result["files_left_out"] == others
    said = kernwright("db", "import", "run", "--db", "db", "--device", "chip")
    assert all(word in said for word in ["collectives", "no duration", "stored before", *others])
