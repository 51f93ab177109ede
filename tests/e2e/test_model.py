"""Random operations go to the mount and to a plain directory, with faults between them. Both must agree,
and at no moment may the destination have a marker, a renamed directory or a symbolic link without its data.

PENSTOCK_SEED is the first seed and PENSTOCK_MODEL_RUNS the number of seeds. A seed fixes the operations and
the faults, though not the daemons' timing.
"""

import errno
import fnmatch
import hashlib
import os
import random
import stat
import time

import pytest

from harness import KIB, MIB, assert_same_tree, names_in, noise
from harness.order import DIRECTORY, File, Link, OutOfOrder, is_within, observed_receiver, outline, thing_at

FIRST_SEED = int(os.environ.get("PENSTOCK_SEED", 1))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("PENSTOCK_MODEL_RUNS", 4)))
STEPS = 400
TURNS, STEPS_IN_TURN = 4, 40  # Of each who shares a destination.
STAT_SECONDS = 1.05  # How old `stat` may be, and a little.

# Times that the test sets lie before this; later ones come from the clock, and differ between the trees.
CLOCK_TIMES_NS = 10**18

MARKERS = ["DONE", "*.done"]  # Two of the defaults.


def write(path, flags, offset, size, seed):
    with open(os.open(path, flags | os.O_NOFOLLOW, 0o644), "wb") as file:
        file.seek(offset)
        file.write(noise(size, seed))


def read(path):
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        return hashlib.sha1(file.read()).hexdigest()


def describe(path):
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        return stat.filemode(status.st_mode), sorted(os.listdir(path))
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    return stat.filemode(status.st_mode), status.st_size, status.st_nlink, min(status.st_mtime_ns, CLOCK_TIMES_NS)


def set_times(path, time_ns):
    os.utime(path, ns=(time_ns, time_ns))


def link(path, other):
    if not path.is_symlink():
        os.link(path, other)


def symlink(path, target):
    os.symlink(target, path)


def outcome(root, function, paths, arguments):
    try:
        return function(*(root / path for path in paths), *arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def is_marker(path):
    return any(fnmatch.fnmatchcase(os.path.basename(path), pattern) for pattern in MARKERS)


class Order:
    """Tells the observer what is certain about the order, going by the plain directory."""

    def __init__(self, plain, observer):
        self._plain = plain
        self._observer = observer
        self._things = {}  # What each path in the plain directory is.
        self._entered = set()  # The inodes of the directories that a marker has been moved or linked into.
        self._history = set()  # Each last component with each outline that it has had.

    @property
    def names(self):
        return list(self._things)

    def _resolve(self, path):
        return os.path.relpath(os.path.realpath(self._plain / path), self._plain)

    def _resolve_parent(self, path):
        return os.path.normpath(os.path.join(self._resolve(os.path.dirname(path)), os.path.basename(path)))

    def changed_by(self, function, paths):
        """The paths, free of symbolic links, that an operation would make, remove or give other content."""
        if function in (read, describe, os.chmod, set_times):
            return []
        if function is os.truncate:
            return [self._resolve(paths[0])]
        return [self._resolve_parent(path) for path in (paths[1:] if function is link else paths)]

    def note_entry(self, old, new):
        """`mv DONE d/x; echo >> d/DONE`: d/x needs DONE, which may be waiting for d/DONE. One has to go first."""
        old, directory = self._resolve_parent(old), os.path.dirname(self._resolve_parent(new))
        while is_marker(old) and directory and not is_within(old, directory):
            self._entered.add(os.lstat(self._plain / directory).st_ino)
            directory = os.path.dirname(directory)

    def note(self, function, changed):
        """Call it once the plain directory has changed, and before the mount does."""
        for path in changed:
            self._observer.withdraw(path)
        self._things = {path: thing_at(self._plain / path) if any(is_within(path, top) for top in changed)
                        else self._things[path] for path in names_in(self._plain)}
        path = changed[-1]
        thing = self._things.get(path)
        # What the name has been before may still be at the destination, and cannot be told from what it is now.
        if (os.path.basename(path), outline(thing)) not in self._history:
            if data := self._announced(function, path, thing):
                self._observer.promise(path, thing, data)
        self._history |= {(os.path.basename(path), outline(thing)) for path, thing in self._things.items()}

    def _announced(self, function, path, thing):
        data = {}
        if function is os.rename and thing == DIRECTORY:
            data = self._files_in(path)
        elif isinstance(thing, Link):
            target = os.path.join(os.path.dirname(path), thing.target)
            data = self._files_in(target) | {name: self._things[name] for name in [target] if name in self._things}
        if function in (write, symlink, os.rename) and isinstance(thing, (File, Link)) and is_marker(path):
            if os.lstat(self._plain / os.path.dirname(path)).st_ino not in self._entered:
                data |= self._files_in(os.path.dirname(path))
        # Nothing waits for itself, under whatever name.
        itself = os.lstat(self._plain / path) if data else None
        return {name: data[name] for name in data if not os.path.samestat(os.lstat(self._plain / name), itself)}

    def _files_in(self, top):
        return {path: thing for path, thing in self._things.items() if isinstance(thing, File) and is_within(path, top)}


class Model:
    def __init__(self, site, seed, **mount):
        self.random = random.Random(seed)
        self.plain = site.directory(f"plain{seed}")
        self.receiver, self.observer = observed_receiver(site, allow_delete=True)
        self.order = Order(self.plain, self.observer)
        self.proxy = site.proxy(self.receiver)
        settle = self.random.choice(["0ms", "5ms", "50ms", "1s"])
        self.sender = site.sender(self.proxy, mount={"settle": settle, **mount})

    def _names(self):
        return self.order.names

    def _existing_path(self):
        return self.random.choice(self._names() or ["a"])

    def _directories(self):
        return [name for name in self._names() if os.path.isdir(f"{self.plain}/{name}")]

    def _any_path(self, names="abcde"):
        """Mostly in a directory that exists; there are few names, so they often collide."""
        parents = ["", *self._directories()]
        parent = self.random.choice(parents) if self.random.random() < 0.95 else self._existing_path()
        return os.path.join(parent, self.random.choice(names))

    def _link_to(self, target, name):
        """A path and a target for a symbolic link. It points downwards, so that no rename leads it out of the tree."""
        components = target.split("/")
        depth = self.random.randrange(len(components))
        return [os.path.join(*components[:depth], name)], ["/".join(components[depth:])]

    def _size(self):
        limit = self.random.choices([1, 100, 70 * KIB, 3 * MIB, 12 * MIB], [10, 40, 35, 13, 2])[0]
        return self.random.randrange(limit)

    def _operation(self):
        """A function, its paths and its other arguments."""
        old, new, size, seed = self._existing_path(), self._any_path(), self._size(), self.random.getrandbits(32)
        marker, directory = self._any_path(["DONE", "a.done"]), self.random.choice(self._directories() or ["a"])
        unused = f"n{seed}"
        weighted = [
            (20, write, [new], [os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0, size, seed]),
            (3, write, [new], [os.O_RDWR | os.O_CREAT | os.O_EXCL, 0, size, seed]),
            (7, write, [old], [os.O_WRONLY | os.O_APPEND, 0, size, seed]),
            (7, write, [old], [os.O_RDWR, self._size(), size, seed]),
            (4, os.truncate, [old], [size]),
            (8, read, [old], []),
            (5, describe, [old], []),
            (15, os.rename, [old, new], []),
            (9, os.unlink, [old], []),
            (6, os.mkdir, [new], []),
            (5, os.rmdir, [old], []),
            (2, symlink, [new], [f"nowhere/{seed}"]),
            (5, write, [marker], [os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0, seed % 5000, seed]),
            (2, os.rename, [old, marker], []),
            (4, os.rename, [directory, self._any_path([unused])], []),
            (4, symlink, *self._link_to(old, self.random.choice([unused, *"abcde"]))),
            (3, link, [old, new], []),
            (4, os.chmod, [old], [0o700 | seed & 0o77]),
            (4, set_times, [old], [self.random.randrange(CLOCK_TIMES_NS)]),
        ]
        return self.random.choices(weighted, [entry[0] for entry in weighted])[0][1:]

    def _is_linked_file(self, path):
        status = outcome(self.plain, os.lstat, [path], [])
        return not isinstance(status, str) and stat.S_ISREG(status.st_mode) and status.st_nlink > 1

    def step(self):
        function, paths, arguments = operation = self._operation()
        print(function.__name__, *paths, *arguments)
        modifies = function is os.truncate or (function is write and not arguments[0] & os.O_EXCL)
        changed = self.order.changed_by(function, paths)
        expected = "EPERM" if modifies and self._is_linked_file(changed[0]) else outcome(self.plain, *operation)
        if changed and expected is None:
            if function in (os.rename, link):
                self.order.note_entry(*paths)
            self.order.note(function, changed)
        assert outcome(self.sender.mount, *operation) == expected

    def kill_sender(self):
        self.sender.kill()
        self.sender.start()
        # A file whose release was still on its way is held, although it is whole.
        while held := self.sender.ls("--state", "held"):
            self.observer.withdraw(min(held))  # To publish a marker is to overrule it.
            self.sender.cli("publish", self.sender.mount / min(held))

    def kill_receiver(self):
        self.receiver.kill()
        self.receiver.start()

    def compare(self):
        self.sender.wait()
        assert self.observer.unseen() == []
        assert names_in(self.sender.mount) == names_in(self.plain)
        assert_same_tree(self.receiver.export, self.plain, temporaries=False)
        for name in names_in(self.plain):
            assert describe(self.sender.mount / name) == describe(self.plain / name), name
            if (self.plain / name).is_file():
                assert (self.receiver.export / name).stat().st_mtime_ns == (self.sender.mount / name).stat().st_mtime_ns

    def disturb(self):
        fault = self.random.choice([self.proxy.cut, self.proxy.cut, self.kill_receiver, self.kill_sender,
                                    self.sender.restart, self.compare, self.compare])
        print(fault.__name__)
        fault()

    def run(self):
        for _ in range(STEPS):
            self.step()
            if self.random.random() < 0.05:
                self.disturb()
        self.compare()


@pytest.mark.semantics
@pytest.mark.parametrize("seed", SEEDS)
def test_mount_and_destination_agree_with_a_plain_directory(site, seed):
    model = Model(site, seed)
    model.run()
    assert_same_tree(model.sender.mount, model.plain)


class SharedModel(Model):
    """Two senders that show the destination and a writer there take turns. A sender's turn ends with `wait`."""

    def __init__(self, site, seed):
        self.random = random.Random(seed)
        self.plain = site.directory(f"plain{seed}")
        self.receiver = site.receiver(export={"allow_delete": True, "allow_browse": True})
        self.senders = [site.viewer(self.receiver, mount={"settle": settle, "root_mode": "0755"})
                        for settle in self.random.sample(["0ms", "5ms", "1s"], 2)]
        self.changed_at = 0

    def _names(self):
        return names_in(self.plain)

    def _apply(self, root):
        function, paths, arguments = operation = self._operation()
        print(root.parent.name, function.__name__, *paths, *arguments)
        target = os.path.relpath(os.path.realpath(self.plain / paths[0]), self.plain)
        # Through the mount these fail, and what is done to one link shows in the other only once it is delivered.
        if function is link or not self._is_linked_file(target) or function in (read, os.unlink):
            assert outcome(root, *operation) == outcome(self.plain, *operation)

    def _take_turn(self, sender):
        time.sleep(max(0, self.changed_at + STAT_SECONDS - time.monotonic()))
        self._compare_mount(sender)
        if self.random.random() < 0.3:
            sender.cli("pause")
        for _ in range(STEPS_IN_TURN):
            self._apply(sender.mount)
        if self.random.random() < 0.3:
            sender.restart()
        assert_same_tree(sender.mount, self.plain)
        sender.cli("resume")
        sender.wait()
        assert_same_tree(self.receiver.export, self.plain, temporaries=False)

    def _compare_mount(self, sender):
        assert_same_tree(sender.mount, self.plain)
        for name in ["", *self._names()]:
            assert describe(sender.mount / name) == describe(self.plain / name), name

    def run(self):
        for actor in [*self.senders, None] * TURNS:
            if actor:
                self._take_turn(actor)
            else:
                for _ in range(STEPS_IN_TURN):
                    self._apply(self.receiver.export)
            self.changed_at = time.monotonic()


@pytest.mark.parametrize("seed", SEEDS)
def test_two_senders_and_a_writer_at_the_destination_agree_with_a_plain_directory(site, seed):
    SharedModel(site, seed).run()


def test_model_test_fails_when_markers_are_taken_out(site):
    # A marker may also come last by chance, so there are several seeds.
    with pytest.raises(OutOfOrder, match=r"(DONE|\.done) was in the"):
        for seed in range(10):
            Model(site, seed, markers=[]).run()
