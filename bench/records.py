"""What the benchmarks hand to page.py: a line of JSON for each case."""

import argparse
import json
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass
class Record:
    """Times are in seconds."""

    suite: str
    case: str
    ours: float
    peers: dict[str, float]
    roofline: float

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest_peer] / self.ours

    def keep(self, path: Path | None) -> None:
        if path is not None:
            with path.open("a", encoding="utf-8") as file:
                print(json.dumps(asdict(self)), file=file)


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--records", type=Path, help="add each result to this file, for page.py")


def read_suites(path: Path) -> dict[str, list[Record]]:
    suites: dict[str, list[Record]] = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        record = Record(**json.loads(line))
        suites.setdefault(record.suite, []).append(record)
    return suites
