"""Observers of a destination while files arrive."""

import ctypes
import os
import struct
import threading
import time

from .files import digest_of, is_temporary, names_in

_IN_MODIFY, _IN_MOVED_TO, _IN_CREATE, _IN_Q_OVERFLOW = 0x2, 0x80, 0x100, 0x4000


class Arrivals:
    """Records, through inotify and so without a gap, what happens in one directory during a `with` block.

    Afterwards `names` has every name that appeared, however briefly, and `written` every name under which
    data was written. The receiver's own temporaries are left out.
    """

    def __init__(self, directory):
        self.names = set()
        self.written = set()
        self._directory = directory

    def __enter__(self):
        libc = ctypes.CDLL(None, use_errno=True)
        self._inotify = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        mask = _IN_MODIFY | _IN_MOVED_TO | _IN_CREATE
        if libc.inotify_add_watch(self._inotify, os.fsencode(self._directory), mask) < 0:
            raise OSError(ctypes.get_errno(), "cannot watch", str(self._directory))
        return self

    def __exit__(self, *_):
        with open(self._inotify, "rb", buffering=0) as inotify:
            while events := inotify.read(1 << 16):
                self._record(events)

    def _record(self, events):
        offset = 0
        while offset < len(events):
            _, mask, _, length = struct.unpack_from("iIII", events, offset)
            name = os.fsdecode(events[offset + 16:offset + 16 + length].rstrip(b"\0"))
            offset += 16 + length
            assert not mask & _IN_Q_OVERFLOW, "too many events for inotify"
            if name and not is_temporary(name):
                (self.written if mask & _IN_MODIFY else self.names).add(name)


class ContentWatcher:
    """During a `with` block, reads each file in a tree as soon as it sees it, as a consumer would.

    Afterwards `seen` maps each relative path to the digests that it had, oldest first.
    """

    def __init__(self, root):
        self.seen = {}
        self._root = root
        self._identities = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._scan()

    def _watch(self):
        pause = 0.01
        while not self._done.wait(pause):
            start = time.thread_time()
            self._scan()
            pause = max(0.01, 5 * (time.thread_time() - start))  # Leaves the processor to the daemons.

    def _scan(self):
        for name in names_in(self._root):
            path = os.path.join(self._root, name)
            try:
                status = os.lstat(path)
                identity = (status.st_ino, status.st_size, status.st_ctime_ns)
                if self._identities.get(name) != identity and os.path.isfile(path):
                    self.seen.setdefault(name, []).append(digest_of(path))
                self._identities[name] = identity
            except FileNotFoundError:
                continue
