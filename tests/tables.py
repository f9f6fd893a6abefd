"""Kernel tables in msmodeling's layout, for the tests of the performance database."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from program import kernwright_json

TIME = "Average Duration(us)"


def read_table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [{name: cell.strip('"') for name, cell in row.items()} for row in csv.DictReader(file)]


def write_table(path, rows, **dialect):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def table_row(inputs, outputs, time, dtype="DT_BF16"):
    def for_each(shapes, text):
        return ";".join([text] * len(shapes.split(";")))

    return {
        "Input Shapes": inputs,
        "Input Data Types": for_each(inputs, dtype),
        "Input Formats": for_each(inputs, "ND"),
        "Output Shapes": outputs,
        "Output Data Types": for_each(outputs, dtype),
        "Output Formats": for_each(outputs, "ND"),
        TIME: str(time),
    }


def matmul_time(m, n, k):
    return 5 + max(2 * m * n * k / 2e8, 2 * (m * k + n * k + m * n) / 1e6)


def matmul_row(m, n, k, time=None):
    return table_row(f"{m},{k};{n},{k}", f"{m},{n}", f"{matmul_time(m, n, k):.6f}" if time is None else time)


def matmul_rows():
    sizes = [1024, 2048, 4096, 8192]
    return [matmul_row(2**i, n, k) for i in range(12) for n in sizes for k in sizes]


def import_path(path, *more, db="db", device="chip"):
    return kernwright_json("db", "import", path, "--db", db, "--device", device, *more)


def stored_rows(db="db"):
    """Through the documented schema, and not through the command."""
    with closing(sqlite3.connect(db)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        query = "SELECT kernel, origin, columns, cells FROM measurements JOIN tables ON tables.id = table_id"
        return [
            {"kernel": kernel, "origin": origin, **dict(zip(json.loads(columns), json.loads(cells), strict=False))}
            for kernel, origin, columns, cells in connection.execute(query)
        ]


def write_model(**changes):
    config = {
        "model_type": "llama",
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "num_hidden_layers": 3,
        "vocab_size": 1000,
    }
    Path("config.json").write_text(json.dumps(config | changes))
    return "config.json"
