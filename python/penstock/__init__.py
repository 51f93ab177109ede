"""Wait for, send and fetch files with Penstock.

    penstock.put("run42", "/mnt/outbox/", recursive=True)
    penstock.wait("/mnt/outbox/run42", strict=True)

A call that returns has succeeded; any other outcome raises an Error. Each runs the `penstock` command, which is
$PENSTOCK_PROGRAM or else the first in $PATH. `socket` is the daemon's, and `timeout` is in seconds.
"""

from ._calls import get, list, put, status, wait
from ._results import Copy, Error, File, Problem, TimedOut, Unreachable

__all__ = ["Copy", "Error", "File", "Problem", "TimedOut", "Unreachable", "get", "list", "put", "status", "wait"]
