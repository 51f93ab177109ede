"""kill -9 at every named step and at random: no closed file is lost, torn or replaced by an older version."""

import contextlib
import hashlib
import os
import random
import re
import signal
import threading
import time

import pytest

from harness import KIB, MIB, ContentWatcher, digest_of, environment, eventually, names_in, streaming
from harness.files import noise_blocks

KILLS = int(os.environ.get("PENSTOCK_KILLS", 24))
SEED = int(os.environ.get("PENSTOCK_SEED", 1))

SIZES = {"tiny": 10, "small": 3 * KIB, "d/small": 50 * KIB, "d/medium": MIB + 5, "d/e/medium": 2 * MIB,
         "large": 10 * MIB}


def crash_points():
    sources = [file for folder in ("daemon", "fuse") for file in (environment.REPOSITORY / folder).rglob("*.cc")]
    found = {name for file in sources for name in re.findall(r'crash_point\("([^"]+)"', file.read_text())}
    return sorted(found.difference(*streaming.CRASH_POINTS.values()))  # Those have tests of their own.


class Workload:
    """Writes ever newer versions of a few files, and remembers which of them `close` accepted."""

    def __init__(self, site):
        self.receiver = site.receiver(export={"allow_delete": True})
        self.sender = site.sender(self.receiver, mount={"settle": "20ms", "settle_temporary": "10min"})
        self.daemons = (self.sender, self.receiver)
        self._versions = {name: [] for name in SIZES}  # Digests, oldest first.
        self._promised = {}  # Index of the last version that was closed.
        (self.sender.mount / "d/e").mkdir(parents=True)
        for name in SIZES:
            self.overwrite(name)
        self.sender.wait()

    @contextlib.contextmanager
    def _next_version(self, name):
        versions = self._versions[name]
        content = b"".join(noise_blocks(SIZES[name] + len(versions), seed=f"{name}{len(versions)}"))
        versions.append(hashlib.sha1(content).hexdigest())
        yield self.sender.mount / name, content
        self._promised[name] = len(versions) - 1

    def overwrite(self, name):
        with self._next_version(name) as (path, content):
            path.write_bytes(content)

    def overwrite_in_place(self, name):
        with self._next_version(name) as (path, content), open(path, "r+b") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def replace(self, name):
        with self._next_version(name) as (path, content):
            temporary = path.with_name(f".{path.name}.tmp")
            temporary.write_bytes(content)
            temporary.replace(path)

    def shuffle_names(self):
        """Has every operation on names delivered, in a directory of its own."""
        root = self.sender.mount / "names"
        root.mkdir()
        if self.sender.wait(expect=None).returncode != 0:
            return
        (self.receiver.export / "names").rmdir()  # The receiver has to make it again.
        (root / "file").write_text("content")
        self.sender.wait(expect=None)
        (self.receiver.export / "names/link").write_text("to be replaced")
        for change in (lambda: (root / "link").symlink_to("file"), lambda: os.link(root / "file", root / "twin"),
                       lambda: (root / "file").rename(root / "moved"), lambda: (root / "moved").chmod(0o600),
                       lambda: (root / "twin").unlink()):
            self.sender.wait(expect=None)
            change()

    def recover(self):
        """Does what an administrator would after a restart: publishes what is whole and gives up the rest."""
        for name in names_in(self.sender.mount):
            if name.endswith(".tmp"):
                (self.sender.mount / name).unlink()
        for name in self.sender.ls("--state", "held"):
            path = self.sender.mount / name
            is_whole = digest_of(path) in self._versions.get(name, [])
            self.sender.cli("publish" if is_whole else "discard", path)

    def check(self, seen):
        """`seen` is what a ContentWatcher saw at the destination."""
        for name, versions in self._versions.items():
            assert set(seen[name]) <= set(versions), f"{name} was torn"
            order = [versions.index(digest) for digest in seen[name]]
            assert order == sorted(order), f"an old version of {name} replaced a newer one"
            assert order[-1] >= self._promised[name], f"a closed version of {name} was lost"
            assert digest_of(self.sender.mount / name) == seen[name][-1]
        assert set(names_in(self.receiver.export)) - {"names/link"} == set(names_in(self.sender.mount)) - {"names/link"}
        eventually(lambda: not list(self.receiver.export.glob(".penstock-tmp-*.guard")), "the guards to go")


def in_background(work):
    """Runs `work` until it ends or the mount fails. Returns the thread."""
    def attempt():
        with contextlib.suppress(OSError):
            work()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    return thread


def test_sources_name_crash_points():
    assert len(crash_points()) >= 6


@pytest.mark.parametrize("point", crash_points())
def test_kill_at_named_step(site, point):
    load = Workload(site)

    def every_kind_of_work():
        for write in (load.overwrite, load.overwrite_in_place, load.replace):
            for name in SIZES:
                write(name)
            load.sender.wait(expect=None)
        (load.sender.mount / "d/medium").read_bytes()
        load.shuffle_names()
        load.sender.wait(expect=None)

    with ContentWatcher(load.receiver.export) as watcher:
        for daemon in load.daemons:
            daemon.stop()
        for daemon in reversed(load.daemons):
            daemon.launch(env={"PENSTOCK_CRASH_AT": point})
            daemon.await_ready()
        writer = in_background(every_kind_of_work)
        eventually(lambda: not (writer.is_alive() and all(daemon.running for daemon in load.daemons)), "the crash")
        # A dying daemon fails its mount before it can be reaped.
        victims = eventually(lambda: [daemon for daemon in load.daemons if not daemon.running],
                             f"the workload to reach {point}; extend it")
        if victims[0] is load.sender:
            writer.join()
        assert victims[0].await_exit() == -signal.SIGKILL
        victims[0].start()
        writer.join()
        load.recover()
        load.sender.wait()
    load.check(watcher.seen)


@pytest.mark.deadline(120 + 30 * KILLS)
def test_kills_at_random_under_load(site):
    load = Workload(site)
    kills, writes = random.Random(SEED), random.Random(SEED)

    def write_until(stop):
        while not stop.is_set():
            for name in writes.sample(list(SIZES), 3):
                writes.choice([load.overwrite, load.overwrite, load.overwrite_in_place, load.replace])(name)
                stop.wait(writes.uniform(0.001, 0.05))

    def delivered_versions():
        return sum(map(len, list(watcher.seen.values()))) - len(SIZES)

    with ContentWatcher(load.receiver.export) as watcher:
        # A slow machine delivers less between kills, and so gets more of them.
        for count in range(10 * KILLS):
            if count >= KILLS and delivered_versions() > KILLS / 2:
                break
            stop = threading.Event()
            writer = in_background(lambda: write_until(stop))
            time.sleep(kills.uniform(0.05, 0.8))
            victim = kills.choice(load.daemons)
            victim.kill()
            stop.set()
            if victim is load.sender:
                writer.join()
            victim.start()
            load.sender.cli("retry")
            writer.join()
            load.recover()
        load.sender.wait()
    load.check(watcher.seen)
    assert delivered_versions() > KILLS / 2, "too little was delivered between kills"
