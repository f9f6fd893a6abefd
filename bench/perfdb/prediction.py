"""How well and how quickly latencies are predicted, for each of some tables in msmodeling's layout."""

import argparse
import csv
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import kernwright as kw
from bench.command import command

Row = dict[str, str]
Split = Callable[[list[Row]], list[bool]]
TIME = "Average Duration(us)"
FEW_ROWS = 30


def shapes_of(row: Row) -> list[list[int]]:
    return [[int(size) for size in slot.split(",") if size] for slot in row["Input Shapes"].strip('"').split(";")]


def by_hash(rows: list[Row], part: int = 0) -> list[bool]:
    """A fifth of the rows, by FNV-1a of their input shapes and length."""

    def hashed(row: Row) -> int:
        value = 0xCBF29CE484222325
        for byte in (row["Input Shapes"].strip('"') + (f"|{row['Seq Len']}" if "Seq Len" in row else "")).encode():
            value = (value ^ byte) * 0x100000001B3 % 2**64
        return value

    return [hashed(row) % 5 == part for row in rows]


def largest(rows: list[Row]) -> list[bool]:
    """Every row in the last octave of the tokens, or for attention of the length."""
    sizes = [int(row["Seq Len"]) if "Seq Len" in row else shapes_of(row)[0][0] for row in rows]
    return [2 * size > max(sizes) for size in sizes]


def all_but_few(rows: list[Row], seed: int = 0) -> list[bool]:
    kept = set(np.random.default_rng(seed).choice(len(rows), FEW_ROWS, replace=False).tolist())
    return [i not in kept for i in range(len(rows))]


@dataclass
class Score:
    errors: list[float]  # in percent
    held: list[bool]  # by the interval
    fit_seconds: float
    lookup_seconds: float


def write_table(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def score(table: Path, split: Split, others: Sequence[Path] = ()) -> Score:
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    sides = list(zip(rows, split(rows), strict=True))
    tests = [row for row, is_test in sides if is_test]
    queries = [(shapes_of(row), {name: cell for name, cell in row.items() if name != TIME}) for row in tests]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / table.name, [row for row, is_test in sides if not is_test])
        command("db", "import", folder / table.name, "--db", folder / "db", "--device", "any")
        for other in others:
            if other.name == table.name and other.parent != table.parent:
                command("db", "import", other, "--db", folder / "db", "--device", other.parent.name + " whole")
        predictor, seconds = kw.Predictor(folder / "db", "any"), []
        for _ in range(4):
            start = time.perf_counter()
            answers = [predictor.predict(table.stem, shapes, cells=cells) for shapes, cells in queries]
            seconds.append(time.perf_counter() - start)
    result = Score([], [], seconds[0], float(np.median(seconds[1:])) / len(tests))
    for row, answer in zip(tests, answers, strict=True):
        truth = float(row[TIME])
        result.errors.append(100 * abs((answer.latency_us or math.inf) - truth) / truth)
        result.held.append((answer.low_us or math.inf) <= truth <= (answer.high_us or 0))
    return result


def print_scores(tables: list[Path], split: Split, *, with_others: bool = False) -> None:
    print("| table | test rows | median | p90 | within the interval | fit, s | lookup, us |\n|" + "---|" * 7)
    figures, held = [], []
    for table in tables:
        result = score(table, split, tables if with_others else [])
        median, p90 = np.percentile(result.errors, [50, 90])
        figures.append((median, p90))
        held += result.held
        print(
            f"| {table.parent.name}/{table.stem} | {len(result.held)} | {median:.2f}% | {p90:.2f}% | "
            f"{np.mean(result.held):.0%} | {result.fit_seconds:.1f} | {result.lookup_seconds * 1e6:.0f} |"
        )
    median, p90 = np.mean(figures, axis=0)
    print(f"| mean | {len(held)} | {median:.2f}% | {p90:.2f}% | {np.mean(held):.1%} | | |\n")


def print_growth() -> None:
    print("| rows | import, s | first query, s | 1000 more queries, s |\n|" + "---|" * 4)
    random = np.random.default_rng(0)
    for count in (10**4, 10**5, 10**6):
        with tempfile.TemporaryDirectory() as name:
            table, database = Path(name, "MatMulV2.csv"), Path(name, "db")
            sizes = np.exp2(random.uniform(4, 14, (count + 1001, 3))).astype(int).tolist()
            columns = ["Input Shapes", "Input Data Types", "Output Shapes", TIME]
            cells = (
                [f"{m},{k};{n},{k}", "FLOAT;FLOAT", f"{m},{n}", f"{5 + m * n * k / 1e8}"] for m, n, k in sizes[1001:]
            )
            write_table(table, [dict(zip(columns, row, strict=True)) for row in cells])
            marks = [time.perf_counter()]
            command("db", "import", table, "--db", database, "--device", "any")
            predictor = kw.Predictor(database)
            for some in (sizes[:1], sizes[1:1001]):
                marks.append(time.perf_counter())
                for m, n, k in some:
                    predictor.predict("MatMulV2", [(m, k), (n, k)])
            print(f"| {count} |", *(f"{each:.2f} |" for each in np.diff([*marks, time.perf_counter()])), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="*")
    parser.add_argument("--part", type=int, default=0, choices=range(5), help="the fifth that is held out")
    parser.add_argument("--growth", action="store_true", help="time made-up tables of up to a million rows")
    arguments = parser.parse_args()
    if arguments.tables:
        print_scores(arguments.tables, lambda rows: by_hash(rows, arguments.part))
        print("With the largest sizes held out:")
        print_scores(arguments.tables, largest)
        print(f"From {FEW_ROWS} rows:")
        print_scores(arguments.tables, lambda rows: all_but_few(rows, arguments.part))
        print("The same, beside the other devices' whole tables:")
        print_scores(arguments.tables, lambda rows: all_but_few(rows, arguments.part), with_others=True)
    if arguments.growth:
        print_growth()


if __name__ == "__main__":
    main()
