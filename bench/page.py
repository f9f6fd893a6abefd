"""Writes docs/benchmarks.md and its chart from the records of a run."""

import argparse
import statistics
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.records import Record, read_suites

Suites = dict[str, list[Record]]
INTRODUCTION = """# Benchmarks

`bench/rebuild-page` generates this page. [Performance](performance.md) explains the method and the results.

{machine}

![Each case's speedup over its fastest baseline, and its share of the roofline](benchmarks.svg)

The speedup is the fastest baseline's time divided by Kernwright's. The roofline assumes the read bandwidth of main
memory, so a case that mostly writes, or that stays in cache, can exceed 100%.
"""


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"|{''.join(f' {cell} |' for cell in row)}\n" for row in [header, ["---"] * len(header), *rows])


def summary(suites: Suites) -> str:
    rows = []
    for name, records in suites.items():
        ratios = [record.ratio for record in records]
        mean = statistics.geometric_mean(ratios)
        rows.append([name, str(len(records)), f"{mean:.2f}", f"{min(ratios):.2f}", f"{max(ratios):.2f}"])
    return table(["suite", "cases", "geometric mean speedup", "lowest", "highest"], rows)


def details(records: list[Record]) -> str:
    def microseconds(seconds: float) -> str:
        return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"

    rows = [
        [
            record.case,
            microseconds(record.ours),
            microseconds(record.peers[record.fastest_peer]),
            record.fastest_peer,
            f"{record.ratio:.2f}",
            f"{record.roofline / record.ours:.0%}",
        ]
        for record in records
    ]
    return table(["case", "Kernwright, µs", "baseline, µs", "fastest baseline", "speedup", "roofline"], rows)


def draw(suites: Suites, path: Path) -> None:
    figure = Figure(figsize=(10, 1 + 0.45 * len(suites)), layout="constrained")
    ratios, shares = figure.subplots(1, 2, sharey=True)
    for row, records in enumerate(suites.values()):
        heights = [row + 0.6 * ((i + 0.5) / len(records) - 0.5) for i in range(len(records))]
        ratios.scatter([record.ratio for record in records], heights, s=9, color=f"C{row}")
        shares.scatter([100 * record.roofline / record.ours for record in records], heights, s=9, color=f"C{row}")
    ticks = [0.5, 1, 2, 4, 8, 16, 32]
    ratios.set(xscale="log", xlabel="speedup over the fastest baseline", yticks=range(len(suites)), yticklabels=suites)
    ratios.set_xticks(ticks, map(str, ticks))
    ratios.minorticks_off()
    ratios.invert_yaxis()
    shares.set(xlabel="share of the roofline, %", xlim=(0, None))
    for axes, mark in ((ratios, 1), (shares, 100)):
        axes.axvline(mark, color="black", linewidth=0.8)
        axes.grid(axis="x", alpha=0.3)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kernwright"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("--machine", required=True, help="a sentence on the CPU and the peers' versions")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs")
    arguments = parser.parse_args()
    suites = read_suites(arguments.records)
    sections = [f"## {name[0].upper()}{name[1:]}\n\n{details(records)}" for name, records in suites.items()]
    page = "\n".join([INTRODUCTION.format(machine=arguments.machine), summary(suites), *sections])
    (arguments.out / "benchmarks.md").write_text(page, encoding="utf-8")
    draw(suites, arguments.out / "benchmarks.svg")


if __name__ == "__main__":
    main()
