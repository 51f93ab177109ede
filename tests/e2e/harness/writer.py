"""A program that keeps one file open and writes what the test tells it to.

A thread would not do: while its write waits for space, each child of the test would hang in closing the descriptor
that it has inherited.
"""

import contextlib
import os
import subprocess
import sys
import tempfile

_PROGRAM = """
import os, sys
try:
    file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    for line in sys.stdin:
        command, *numbers = line.split()
        if command == "write":
            offset, start, end = map(int, numbers)
            while start < end:
                count = os.pwrite(file, os.pread(int(sys.argv[2]), min(end - start, 1 << 20), start), offset)
                offset, start = offset + count, start + count
        elif command == "reopen":
            os.close(file)
            file = os.open(sys.argv[1], os.O_WRONLY)
        else:
            getattr(os, command)(file)
        print(flush=True)
except OSError as error:
    sys.exit(error.errno)
"""


class Writer:
    """write(), fsync(), reopen() and close() only give the order. The program ends at its first error.

    `content` is what the file holds once all orders are carried out.
    """

    def __init__(self, site, path):
        self.content = bytearray()
        self._supply = site.cleanup.enter_context(tempfile.TemporaryFile(dir=site.root))
        self._unanswered = 0
        supply = self._supply.fileno()
        self._process = site.spawn(sys.executable, "-ISc", _PROGRAM, path, supply, pass_fds=[supply], bufsize=0,
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        site.cleanup.enter_context(self._process.stdin)
        site.cleanup.enter_context(self._process.stdout)

    @property
    def running(self):
        return self._process.poll() is None

    def write(self, data, offset=None):
        """By default at the end."""
        offset = len(self.content) if offset is None else offset
        assert offset <= len(self.content)
        self.content[offset:offset + len(data)] = data
        start = self._supply.tell()
        self._supply.write(data)
        self._supply.flush()
        return self._order(f"write {offset} {start} {start + len(data)}")

    def fsync(self):
        return self._order("fsync")

    def reopen(self):
        return self._order("reopen")

    def close(self):
        self._order("close")
        self._process.stdin.close()
        return self

    def _order(self, line):
        self._unanswered += 1
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())
        return self

    def catch_up(self):
        """Returns once all orders so far have succeeded."""
        while self._unanswered:
            assert self._process.stdout.readline(), f"the writer failed: {os.strerror(self.outcome())}"
            self._unanswered -= 1
        return self

    def outcome(self):
        """Waits for the program's end. Returns the errno of the call that failed, or 0."""
        return self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()


def killed_writers_file(site, sender, content):
    Writer(site, sender.mount / "held").write(content).catch_up().kill()
    sender.await_state("held", "held")
    return sender.mount / "held"
