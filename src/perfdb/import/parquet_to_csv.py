"""Writes Parquet files as CSV. Its argument is a file of pairs of paths, each ended by a zero byte."""

import os
import sys
from pathlib import Path

UNREADABLE, NO_PYARROW = 3, 4

try:
    from pyarrow import ArrowException, csv, parquet
except ImportError:
    sys.exit(NO_PYARROW)

paths = [os.fsdecode(path) for path in Path(sys.argv[1]).read_bytes().split(b"\0")[:-1]]
for source, destination in zip(paths[::2], paths[1::2], strict=True):
    try:
        with Path(source).open("rb") as file:
            csv.write_csv(parquet.read_table(file), destination)
    except (ArrowException, OSError) as error:
        print(f"{source}: {error}", file=sys.stderr)
        sys.exit(UNREADABLE)
