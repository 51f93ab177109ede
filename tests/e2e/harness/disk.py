"""A small ext4 of the test's own, which can fill up or lose power."""

import fcntl
import os
import struct

from .environment import require, require_root
from .process import eventually, run

_EXT4_IOC_SHUTDOWN = 0x8004587D
_GOING_FLAGS_NOLOGFLUSH = 2


class LoopDisk:
    def __init__(self, image, path, size_bytes):
        require_root()
        require("root", os.path.exists("/dev/loop-control"), "needs loop devices")
        self.image = image
        self.path = path
        with image.open("wb") as file:
            file.truncate(size_bytes)
        run("mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=1", image)

    def mount(self):
        # Without these two options ext4 would make up for a missing sync by itself.
        run("mount", "-o", "loop,commit=600,noauto_da_alloc", self.image, self.path)

    def sync(self):
        run("sync", "--file-system", self.path)

    def cut_power(self):
        """From now on nothing reaches the disk, and what was not synced is gone."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            assert os.fstat(descriptor).st_dev != self.path.parent.stat().st_dev, "not the test's own file system"
            fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, struct.pack("I", _GOING_FLAGS_NOLOGFLUSH))
        finally:
            os.close(descriptor)

    def restore_power(self):
        """Call it once the processes that used the disk have ended."""
        # The kernel closes the files of a dead process's io_uring a little later.
        eventually(lambda: run("umount", self.path, expect=None).returncode == 0, "the disk to be free")
        # While any mount namespace still has the old mount, a new one would share its dead state.
        eventually(lambda: not run("losetup", "--associated", self.image).stdout, "the loop device to go")
        self.mount()

    def fill(self):
        """Takes all free space with one file, and returns its path."""
        ballast = self.path / "ballast"
        with ballast.open("ab", buffering=0) as file:
            for step in (1 << 20, 4096):
                try:
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, step)
                except OSError:
                    self.sync()
        return ballast
