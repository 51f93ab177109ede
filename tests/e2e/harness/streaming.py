"""What the tests of streamed files, of block transfers and of live files share."""

import hashlib
import os
import signal
import time

from .environment import PATIENCE
from .files import MIB, digest_of, is_temporary, names_in, noise_blocks
from .process import eventually

BLOCK = MIB
LIMIT = 8 * MIB
SIZE = 3 * LIMIT + 12_345  # Its last block is partial.

# The crash points that only such files reach, by the test in test_streaming_faults.py that does.
CRASH_POINTS = {
    "sender_while_open": ["spool.before_leave", "spool.before_punch", "spool.after_punch", "spool.block_returned"],
    "sender_after_close": ["spool.before_release"],
    "sender_in_append": ["spool.joint_filled"],
    "sender_behind_a_held_version": ["spool.tail_cut"],
    "receiver_in_stream": ["receive.kept_created", "receive.kept_synced", "receive.kept_linked", "receive.released"],
    "receiver_in_change": ["receive.borrowed"],
    "receiver_in_live_file": ["receive.extended"],
}

LIVE = {"live": ["*.log"], "live_interval": "200ms"}


def blocks(size=SIZE, seed=0):
    """Bytes in which no two blocks are alike."""
    return b"".join(noise_blocks(size, seed))


def digest(content):
    """What digest_of() gives for a file with this content. Unlike the bytes, it makes a short failure report."""
    return hashlib.sha1(content).hexdigest()


def small_sender(site, peer, start=True, **mount):
    """A sender with a spool of LIMIT, which soon notices that its peer is back."""
    return site.sender(peer, mount={"spool_limit": f"{LIMIT}"} | mount, start=start, reconnect_interval="100ms")


def is_kept(name):
    """Whether this is the name of a receiver's hidden file for blocks that have left a spool."""
    return os.path.basename(name).startswith(".penstock-tmp.kept-")


def kept_files(root):
    return [root / name for name in names_in(root) if is_kept(name) and (root / name).is_file()]


def temporaries(root):
    """Those with file data, so not the guards."""
    return [root / name for name in names_in(root, temporaries=True)
            if is_temporary(name) and not name.endswith(".guard")]


def published(root):
    """The digests of the files that have a final name, by relative path."""
    return {name: digest_of(root / name) for name in names_in(root) if not is_kept(name) and (root / name).is_file()}


def await_clean(root):
    eventually(lambda: not any(is_kept(name) or is_temporary(name) for name in names_in(root, temporaries=True)),
               "the receiver's hidden files to go")


def assert_delivered(sender, receiver, contents, after_kill=False):
    """Once `wait` returns, the export has just these files. A kill may leave a temporary to the sweep."""
    def has_no_kept_file():
        return not any(map(is_kept, names_in(receiver.export)))

    sender.wait()
    if after_kill:
        eventually(has_no_kept_file, "the sender to reach the receiver again")
    assert has_no_kept_file()
    assert published(receiver.export) == {name: digest(content) for name, content in contents.items()}
    if not after_kill:
        await_clean(receiver.export)


def moved_bytes(sender):
    status = sender.mount_status()
    return status["sent_bytes"] + status["fetched_bytes"]


def await_quiet(sender):
    """Returns once no file data has moved for a while."""
    def is_quiet():
        before = moved_bytes(sender)
        time.sleep(0.3 * PATIENCE)
        return moved_bytes(sender) == before

    eventually(is_quiet, "the stream to be idle")


def await_full_spool(sender):
    eventually(lambda: sender.mount_status()["spool_bytes"] > LIMIT - 2 * BLOCK, "the spool to fill")


def await_crash(daemon):
    assert daemon.await_exit() == -signal.SIGKILL


def await_followed(path, content):
    """Waits until a live file has all of `content` at the destination. It must be a prefix at every look."""
    def has_all():
        seen = path.read_bytes() if path.exists() else b""
        assert digest(seen) == digest(content[:len(seen)]), f"{path} is no prefix of what was written"
        return len(seen) == len(content)

    eventually(has_all, f"{path.name} to have {len(content)} bytes at the destination")


def deliver(sender, name, content):
    """Leaves no copy in the spool or in the kernel's cache, and the sender's counters at 0."""
    (sender.mount / name).write_bytes(content)
    sender.wait()
    sender.restart()


def append(path, data):
    with open(path, "ab", buffering=0) as file:
        file.write(data)


def patch(path, data, offset):
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


def patched(content, data, offset):
    return content[:offset] + data + content[offset + len(data):]


def read_at(file, offset, length):
    """Reads from the daemon, not from the kernel's cache."""
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(file.fileno(), length, offset)
