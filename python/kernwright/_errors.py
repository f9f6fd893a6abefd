import linecache
import re


class Error(Exception):
    """A mistake in a kernel, an argument or a file. The message names the place and the cause."""

    def __str__(self) -> str:
        # What goes wrong in a running kernel has no Python frame to show its line.
        message = super().__str__()
        place = re.match(r"(.+?):(\d+): ", message)
        source = linecache.getline(place[1], int(place[2])).strip() if place else ""
        return f"{message}\n    {source}" if source else message


class RecompileWarning(UserWarning):
    """One size, constant or captured value keeps a kernel compiling."""
