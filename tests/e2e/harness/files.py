"""Making files and comparing trees."""

import contextlib
import errno
import hashlib
import os
import random
import stat

import pytest

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
# Shell commands that make `in`, with one of each kind of entry.
MIXED_TREE = """mkdir -p in/sub in/empty; echo one >in/a; echo two >in/sub/b; : >in/nothing; ln -s sub/b in/link
                seq 500000 >in/large; truncate -s 9M in/sparse; echo end >>in/sparse; chmod 640 in/a"""


def noise(size, seed=0):
    """Pseudo-random bytes; the same for the same seed."""
    return random.Random(seed).randbytes(size)


def noise_blocks(size, seed=0):
    """Yields `size` bytes in blocks of 1 MiB that all differ, much faster than noise()."""
    pool = memoryview(noise(min(size, 2 * MIB), seed))
    for index, offset in enumerate(range(0, size, MIB)):
        start = index * 4099 % (len(pool) - MIB + 1) if size >= 2 * MIB else offset
        yield pool[start:start + min(MIB, size - offset)]


def write_noise(path, size, seed=0):
    """Writes a file of any size, and returns what digest_of() gives for it."""
    digest = hashlib.sha1()
    with open(path, "wb") as file:
        for block in noise_blocks(size, seed):
            file.write(block)
            digest.update(block)
    return digest.hexdigest()


def digest_of(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


def is_temporary(name):
    """Whether this is the name of a file that a receiver has yet to publish."""
    return os.path.basename(name).startswith(".penstock-tmp-")


def names_in(root, temporaries=False):
    """The sorted relative paths of everything below `root`."""
    found = [os.path.relpath(os.path.join(parent, name), root)
             for parent, directories, files in os.walk(root) for name in directories + files]
    return sorted(name for name in found if temporaries or not is_temporary(name))


def _describe(path, times):
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return {"target": os.readlink(path)}
    entry = {"mode": stat.filemode(status.st_mode)}
    if stat.S_ISREG(status.st_mode):
        entry |= {"size": status.st_size, "digest": digest_of(path)}
        if times:
            entry["mtime_ns"] = status.st_mtime_ns
    return entry


def snapshot(root, times=False, temporaries=True):
    """Describes everything below `root` by relative path. `times` adds the modification times of files."""
    return {name: _describe(os.path.join(root, name), times) for name in names_in(root, temporaries)}


def assert_same_tree(actual, expected, **options):
    """Compares two directories; the options are those of snapshot()."""
    got, wanted = snapshot(actual, **options), snapshot(expected, **options)
    differences = [f"  {name!r}: {got.get(name, 'absent')}, expected {wanted.get(name, 'absent')}"
                   for name in sorted(got.keys() | wanted.keys()) if got.get(name) != wanted.get(name)]
    if differences:
        raise AssertionError(f"{actual} differs from {expected} in {len(differences)} names:\n"
                             + "\n".join(differences[:20]))


@contextlib.contextmanager
def raises_errno(*numbers):
    """Expects the block to raise an OSError with one of these numbers."""
    with pytest.raises(OSError) as raised:
        yield
    assert raised.value.errno in numbers, f"{raised.value!r}, expected {[errno.errorcode[n] for n in numbers]}"
