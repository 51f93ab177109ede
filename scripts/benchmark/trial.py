"""One run of one contender: its directories, its clock, and the comparison with its source."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from .host import BenchmarkError, Host, Process
from .results import Sample

REPOSITORY = Path(__file__).resolve().parents[2]
MARKER = "_SUCCESS"


class NotInstalled(Exception):
    """A contender that cannot take part."""


@dataclass(frozen=True)
class Bench:
    """What stays the same throughout."""

    sender: Host
    receiver: Host
    sender_root: str
    receiver_root: str
    address: str  # Of the receiver.
    transport: str
    bin: str
    release_1_bin: str
    scale: float
    pause_seconds: float
    settings: list[str]  # Lines for the top of each daemon's configuration.


@dataclass(frozen=True)
class Data:
    """A directory named "data" on the sender, with files of random bytes. It has no path if the contender
    makes up the files itself."""

    path: str
    files: int
    size_bytes: int
    checksum: str


def checksum(host: Host, directory: str) -> str:
    """Covers the names, sizes and contents of all files."""
    return host.run(f"cd {directory}; find . -type f -print0 | sort -z | xargs -0r cksum | sha1sum")


def make_data(host: Host, parent: str, files: int, file_bytes: int) -> Data:
    path = f"{parent}/{files}x{file_bytes}/data"
    host.run(f"""
        mkdir -p {path}; cd {path}
        head -c {files * file_bytes} /dev/urandom | split -b {file_bytes} -d -a 6 - file""")
    return Data(path, files, files * file_bytes, checksum(host, path))


def make_marked_data(host: Host, parent: str, files: int, file_bytes: int, files_per_marker: int) -> Data:
    """Directories with an empty marker each, which is not counted among the files.

    `cp -r` goes by inode numbers, so the file with the highest becomes the marker and is copied last.
    """
    path = f"{parent}/{files}x{file_bytes}-marked/data"
    host.run(f"""
        for ((left = {files}, run = 0; left > 0; left -= count, run++)); do
          count=$((left < {files_per_marker} ? left : {files_per_marker}))
          mkdir -p {path}/run$run; cd {path}/run$run
          head -c $(((count + 1) * {file_bytes})) /dev/urandom | split -b {file_bytes} -d -a 6 - file
          mv $(ls -i | sort -n | awk 'END {{ print $2 }}') {MARKER}; : >{MARKER}
        done""")
    with host.directory(parent) as rehearsal:
        copied = host.run(f"cd {path}; cp -rv --attributes-only . {rehearsal}").splitlines()
    last = {directory: name for directory, _, name in (line.split("'")[1].rpartition("/") for line in copied)}
    if any(name != MARKER for directory, name in last.items() if "run" in directory):
        raise BenchmarkError("this cp does not copy each marker after its files")
    return Data(path, files, files * file_bytes, checksum(host, path))


class Trial(contextlib.ExitStack):
    """A contender starts its servers, calls pause(), times its work and calls compare()."""

    def __init__(self, bench: Bench, data: Data, sample: Sample) -> None:
        super().__init__()
        self.bench = bench
        self.sender = bench.sender
        self.receiver = bench.receiver
        self.data = data
        self.sample = sample
        self.here = self.enter_context(self.sender.directory(bench.sender_root))
        self.there = self.enter_context(self.receiver.directory(bench.receiver_root))
        self.export = f"{self.there}/export"
        self.receiver.run(f"mkdir {self.export}")

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.bench.scale))

    def need(self, host: Host, program: str) -> None:
        if not host.has(program):
            raise NotInstalled(f"{program} is not installed")

    def serve(self, command: str) -> Process:
        return self.enter_context(self.receiver.service(command, f"{self.there}/server.log"))

    def mount_point(self, name: str) -> str:
        """A directory on the sender that is unmounted and unlocked afterwards."""
        path = f"{self.here}/{name}"
        self.sender.run(f"mkdir -p {path}")
        self.callback(self.sender.run, f"fusermount3 -uzq {path} || true; chattr -i {path} 2>/dev/null || true")
        return path

    def sender_address(self) -> str:
        return self.sender.run(f"ip -o route get {self.bench.address}").split(" src ")[1].split()[0]

    def pause(self) -> None:
        """Gives every contender the same start: nothing dirty, the source read lately, the same idle time."""
        if self.data.path:
            self.sender.run(f"find {self.data.path} -type f -exec cat {{}} + >/dev/null")
        self.sender.run(f"sync -f {self.here}")
        self.receiver.run(f"sync -f {self.there}")
        time.sleep(self.bench.pause_seconds)

    def time(self, script: str, host: Host | None = None) -> float:
        """Runs a script, by default on the sender, and adds its time to the sample."""
        elapsed, cpu = (host or self.sender).time(script)
        self.sample.seconds += elapsed
        self.add_cpu("commands", cpu)
        return elapsed

    def time_sync(self) -> None:
        """For contenders that do not make their work durable themselves."""
        self.time(f"sync -f {self.export}", self.receiver)

    def add_cpu(self, name: str, seconds: float) -> None:
        self.sample.cpu_seconds[name] = self.sample.cpu_seconds.get(name, 0) + seconds

    def compare(self, directory: str | None = None, host: Host | None = None) -> None:
        """By default the copy is in the export."""
        if checksum(host or self.receiver, directory or f"{self.export}/data") != self.data.checksum:
            raise BenchmarkError("the copy differs from its source")
