"""A program that writes data into a mount and announces it, and an observer of what arrives."""

import os

from .files import KIB, MIB, noise
from .order import DIRECTORY, Link, file_with, is_within, leftovers, observed_receiver
from .process import eventually

SHARDS = {"large": MIB + 1, "medium": 100 * KIB, "sub/small": 100}  # The first is streamed; the others can pass it.


class Pipeline:
    """A sender and a receiver. Each method that announces data first promises that data to the observer.

    Paths are relative to the mount. `files` has the content of each file that the promises count on.
    """

    def __init__(self, site, export=None, mount=None, start=True, **settings):
        self.site = site
        self.receiver, self.observer = observed_receiver(site, start, **export or {})
        self.sender = site.sender(self.receiver, mount=mount, drain_timeout=0, reconnect_interval="100ms", **settings)
        self.mount, self.export = self.sender.mount, self.receiver.export
        self.files = {}
        self._versions = 0

    def below(self, top):
        return {path: file_with(content) for path, content in self.files.items() if is_within(path, top)}

    def write(self, path, size=100):
        self._versions += 1
        self._write(path, noise(size, self._versions))

    def _write(self, path, content):
        (self.mount / path).parent.mkdir(parents=True, exist_ok=True)
        (self.mount / path).write_bytes(content)
        self.files[path] = content

    def write_again(self, path):
        self._write(path, self.files[path])

    def write_shards(self, directory):
        for name, size in SHARDS.items():
            self.write(f"{directory}/{name}", size)

    def mark(self, path, content=b"", via=None):
        """Writes a marker, or writes the name `via` and renames that."""
        self.files.pop(path, None)
        if via and via not in self.files:
            self._write(via, content)
        content = self.files.pop(via, content)
        self.observer.promise(path, file_with(content), self.below(os.path.dirname(path)))
        if via:
            (self.mount / via).rename(self.mount / path)
            self.files[path] = content
        else:
            self._write(path, content)

    def rename(self, old, new, promise=True):
        """Renames a directory."""
        self.files = {new + path.removeprefix(old) if is_within(path, old) else path: content
                      for path, content in self.files.items()}
        if promise:
            self.observer.promise(new, DIRECTORY, self.below(new))
        (self.mount / new).parent.mkdir(parents=True, exist_ok=True)
        (self.mount / old).rename(self.mount / new)

    def link(self, path, target, via=None):
        """Makes a symbolic link, or makes it under the name `via` and renames that."""
        (self.mount / path).parent.mkdir(parents=True, exist_ok=True)
        data = self.below(os.path.relpath(((self.mount / path).parent / target).resolve(), self.mount))
        assert data, f"{target} leads to no data"
        self.observer.promise(path, Link(target), data)
        (self.mount / (via or path)).symlink_to(target)
        if via:
            (self.mount / via).rename(self.mount / path)

    def await_sealed(self):
        """The kernel releases a file a little after its close. A sender that died before that would hold it."""
        eventually(lambda: not self.sender.ls("--state", "writing"), "the files to be sealed")

    def limit_rate(self, rate):
        self.sender.config["mount"][0]["rate_limit"] = rate
        self.sender.reload()

    def finish(self):
        """All must arrive, in order, and leave nothing of Penstock's own."""
        self.sender.wait()
        assert self.observer.unseen() == []
        assert [path for path, content in self.files.items() if (self.export / path).read_bytes() != content] == []
        assert leftovers(self.export) == []
