"""The `kernwright` command."""

import os
import signal
import sys

from kernwright import _core


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the command to end
    os.putenv("KERNWRIGHT_PYARROW_PYTHON", sys.executable)
    return _core.run_command(list(map(os.fsencode, sys.argv)))


if __name__ == "__main__":
    sys.exit(main())
