"""What a spool takes on its disk."""

import contextlib
import stat
import threading

# The limit counts file data. st_blocks also has the block in which ext4 lists a large file's extents, once more than
# four have been written back. Whether they are depends on how the free space lies and on who else syncs the disk.
EXTENT_INDEX_BYTES = 4096
_LARGE_FILE_BYTES = 1 << 20


def _data_bytes(status):
    if not stat.S_ISREG(status.st_mode):
        return 0
    index_bytes = EXTENT_INDEX_BYTES if status.st_size >= _LARGE_FILE_BYTES else 0
    return max(0, status.st_blocks * 512 - index_bytes)


def _data_sizes(sender):
    sizes = {}
    for file in (sender.spool / "data").rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            sizes[file] = _data_bytes(file.stat())
    return sizes


@contextlib.contextmanager
def watching_the_limit(sender):
    """Checks what the spool's data really takes on the disk. The sender may be restarted meanwhile."""
    limit = sender.mount_status()["spool_limit_bytes"]
    peaks, done = [0], threading.Event()

    def watch():
        while not done.wait(0.03):
            # A scan is not atomic. What two scans both see was there at the moment between them.
            first, second = _data_sizes(sender), _data_sizes(sender)
            peaks.append(sum(min(size, second.get(file, 0)) for file, size in first.items()))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert max(peaks) <= limit
