"""An observer of the order in which names appear at a destination."""

import contextlib
import hashlib
import json
import os
import stat
import threading
import time
from collections import namedtuple
from dataclasses import dataclass

from .files import names_in
from .process import eventually

File = namedtuple("File", "size digest")
Link = namedtuple("Link", "target")
DIRECTORY = "a directory"


def file_with(content):
    return File(len(content), hashlib.sha1(content).hexdigest())


def thing_at(path):
    """A File, a Link, DIRECTORY or None."""
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode):
            return DIRECTORY
        if stat.S_ISLNK(mode):
            return Link(os.readlink(path))
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            return File(os.fstat(file.fileno()).st_size, hashlib.file_digest(file, "sha1").hexdigest())
    except OSError:
        return None


def outline(thing):
    """As much of a thing as the commit log tells."""
    return thing.size if isinstance(thing, File) else thing


def is_within(path, top):
    return top in ("", path) or path.startswith(f"{top}/")


def leftovers(export):
    """What Penstock has of its own in an export."""
    return [name for name in names_in(export, temporaries=True) if os.path.basename(name).startswith(".penstock")]


class OutOfOrder(AssertionError):
    pass


@dataclass
class Promise:
    """Once `path` is `thing`, each path in `data` is the thing that it has there."""

    path: str
    thing: object
    data: dict
    is_seen: bool = False


class Observer:
    """Checks promises at a receiver from now until the test ends. The receiver must be from observed_receiver().

    It looks in two ways, neither of which can give a false alarm:

    - A thread reads the export as a consumer would: first the announcement, and only then its data.
    - It replays the commit log, and so misses no moment however short. The receiver logs a change before it
      answers, so whatever was sent because of that answer is logged later. The log lacks removals and new
      directories, which can only make this check more lenient.

    So make a promise before its announcement, and withdraw it before a later change to either. An announcement
    must differ from all that its name has been before, a file by its size.
    """

    def __init__(self, site, receiver):
        self.commits = 0  # Lines of the log that it has replayed.
        self.promises = []
        self._export = receiver.export
        self._log = receiver.config["export"][0]["commit_log"]
        self._log_offset = 0
        self._logged = {}  # The outline of each path.
        self._invariants = []
        self._objection = None
        self._lock = threading.RLock()
        self._done = threading.Event()
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        site.cleanup.callback(thread.join)
        site.cleanup.callback(self._done.set)

    def promise(self, path, thing, data):
        """It takes the place of any earlier promise for that path."""
        with self._lock:
            self._replay()
            self.promises = [promise for promise in self.promises if promise.path != path]
            self.promises.append(Promise(path, thing, dict(data)))

    def withdraw(self, top):
        """Nothing at or below this path is certain any more."""
        with self._lock:
            self.check()
            self.promises = [promise for promise in self.promises if not is_within(promise.path, top)]
            for promise in self.promises:
                promise.data = {path: thing for path, thing in promise.data.items() if not is_within(path, top)}

    def always(self, invariant):
        """Calls a function at each look from now on. It objects by raising AssertionError."""
        with self._lock:
            self._invariants.append(invariant)

    @contextlib.contextmanager
    def looking_away(self):
        """For a block in which the export's disk is gone. What it had seen before is then checked again."""
        with self._lock:
            yield
            for promise in self.promises:
                promise.is_seen = False
            self.check()

    def check(self):
        """Looks now, and raises the first objection that it has had."""
        self._look()
        if self._objection:
            raise self._objection

    def unseen(self):
        """The announcements that have yet to appear."""
        self.check()
        return [promise.path for promise in self.promises if not promise.is_seen]

    def await_all(self):
        with contextlib.suppress(AssertionError):
            eventually(lambda: not self.unseen(), "the announcements")
        assert self.unseen() == []

    def _watch(self):
        pause = 0.005
        while not self._done.wait(pause):
            start = time.thread_time()
            self._look()
            pause = max(0.005, 5 * (time.thread_time() - start))  # Leaves the processor to the daemons.

    def _look(self):
        with self._lock:
            if self._objection:
                return
            try:
                self._read_export()
                self._replay()
                for invariant in self._invariants:
                    invariant()
            except Exception as error:
                self._objection = error

    def _object(self, objection):
        self._objection = self._objection or objection

    def _read_export(self):
        for promise in self.promises:
            if not promise.is_seen and thing_at(self._export / promise.path) == promise.thing:
                promise.is_seen = True
                if lacking := [path for path, thing in promise.data.items() if thing_at(self._export / path) != thing]:
                    self._object(OutOfOrder(f"{promise.path} was in the export without {lacking}"))

    def _replay(self):
        with contextlib.suppress(FileNotFoundError), open(self._log, "rb") as log:
            log.seek(self._log_offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._log_offset += len(line)
                self.commits += 1
                self._check_arrivals(self._apply(json.loads(line)))

    def _apply(self, entry):
        """Returns the outlines of the paths that this entry of the log made."""
        path, source = entry["path"], entry.get("source")
        if entry["event"] == "rename":
            moved = [old for old in self._logged if is_within(old, source)]
            made = {path + old.removeprefix(source): self._logged.pop(old) for old in moved}
        else:
            made = {path: Link(source) if entry["event"] == "symlink" else entry.get("size", self._logged.get(source))}
        self._logged |= made
        return made

    def _check_arrivals(self, made):
        for promise in self.promises:
            if promise.thing == DIRECTORY:
                has_arrived = any(path.startswith(f"{promise.path}/") for path in made)
            else:
                has_arrived = made.get(promise.path) == outline(promise.thing)
            if has_arrived and (lacking := [path for path, thing in promise.data.items()
                                            if thing != DIRECTORY and self._logged.get(path) != outline(thing)]):
                self._object(OutOfOrder(f"{promise.path} was in the commit log before {lacking}"))


def observed_receiver(site, start=True, **export):
    """A receiver with these settings for its export, and its Observer."""
    receiver = site.receiver(export=export, start=False)
    receiver.config["export"][0]["commit_log"] = receiver.directory / "commits"
    return receiver.start() if start else receiver, Observer(site, receiver)
