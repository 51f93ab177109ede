"""The named steps at which a daemon can be killed or stopped, and work that passes them all."""

import contextlib
import hashlib
import os
import re
import threading

from . import environment, streaming
from .files import KIB, MIB, digest_of, names_in, noise_blocks
from .process import eventually

SIZES = {"tiny": 10, "small": 3 * KIB, "d/small": 50 * KIB, "d/medium": MIB + 5, "d/e/medium": 2 * MIB,
         "large": 10 * MIB}


def crash_points():
    sources = [file for folder in ("daemon", "fuse") for file in (environment.REPOSITORY / folder).rglob("*.cc")]
    found = {name for file in sources for name in re.findall(r'crash_point\("([^"]+)"', file.read_text())}
    return sorted(found.difference(*streaming.CRASH_POINTS.values()))  # Those have tests of their own.


class Workload:
    """Writes ever newer versions of a few files, and remembers which of them `close` accepted."""

    def __init__(self, site, receivers=None, **settings):
        """`receivers` share one export. `settings` are the sender's."""
        self.receiver = receivers[0] if receivers else site.receiver(export={"allow_delete": True})
        self.sender = site.sender(receivers or self.receiver, mount={"settle": "20ms", "settle_temporary": "10min"},
                                  **settings)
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

    def every_kind_of_work(self):
        for write in (self.overwrite, self.overwrite_in_place, self.replace):
            for name in SIZES:
                write(name)
            self.sender.wait(expect=None)
        (self.sender.mount / "d/medium").read_bytes()
        self.shuffle_names()
        self.sender.wait(expect=None)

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
