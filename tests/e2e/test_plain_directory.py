"""What ordinary programs expect of any directory, in either view."""

import contextlib
import ctypes
import errno
import mmap
import os
import socket
import stat

import pytest

from harness import KIB, MIB, names_in, noise, raises_errno, require_root, run, shell

ALICE, BOB = 60001, 60002


@pytest.fixture(params=["own", "destination"])
def sender(request, site, browsable):
    return site.sender(browsable, mount={"view": request.param})


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY):
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def stretches(descriptor):
    """The start and end of each stretch of data."""
    found, offset = [], 0
    while True:
        try:
            start = os.lseek(descriptor, offset, os.SEEK_DATA)
        except OSError as error:
            assert error.errno == errno.ENXIO
            return found
        offset = os.lseek(descriptor, start, os.SEEK_HOLE)
        found.append((start, offset))


def test_fifos_and_sockets_work_and_are_never_sent(sender, browsable):
    mount = sender.mount
    shell("mkdir run; mkfifo run/pipe; echo through >run/pipe & cat run/pipe >run/out; wait; chmod 600 run/pipe", mount)
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(str(mount / "run/socket"))
        server.listen()
        client.connect(str(mount / "run/socket"))
    shell("touch run/DONE; mv run/pipe run/moved; ln run/moved run/twin; mv run final", mount)
    sender.cli("wait", "--strict", mount / "final")
    assert names_in(browsable.export) == ["final", "final/DONE", "final/out"]
    assert (browsable.export / "final/out").read_text() == "through\n"
    assert "never sent" in sender.wait("final/socket", expect=1).stderr

    sender.restart()
    assert stat.S_ISFIFO((mount / "final/twin").stat().st_mode)
    shell("mv final/moved final/out; rm final/twin final/socket", mount)
    sender.wait()
    assert names_in(browsable.export) == ["final", "final/DONE"]
    with opened(mount / "final/out", os.O_RDWR) as pipe:
        (mount / "final/out").unlink()
        assert os.fstat(pipe).st_nlink == 0


def test_holes_show_while_a_file_is_written_queued_and_delivered(sender):
    path, size = sender.mount / "sparse", 64 * MIB
    expected = [(0, MIB), (32 * MIB, 33 * MIB)]

    def check(descriptor):
        assert stretches(descriptor) == expected
        assert 2 * KIB * 64 <= os.fstat(descriptor).st_blocks * 512 <= 2 * MIB + 64 * KIB

    sender.cli("pause")
    with opened(path, os.O_WRONLY | os.O_CREAT) as writer:
        for offset in (0, 32 * MIB):
            os.pwrite(writer, noise(64 * KIB), offset)
        os.ftruncate(writer, size)
        check(writer)
    with opened(path) as reader:
        check(reader)
    sender.cli("resume")
    sender.wait()
    with opened(path) as reader:
        check(reader)
        with raises_errno(errno.ENXIO):
            os.lseek(reader, size, os.SEEK_HOLE)
    with opened(path, os.O_WRONLY) as writer:
        os.pwrite(writer, b"x", 48 * MIB)
        expected.append((48 * MIB, 49 * MIB))
        assert stretches(writer) == expected
        assert os.fstat(writer).st_blocks * 512 < 4 * MIB


@pytest.mark.semantics
def test_store_through_a_mapping_is_no_hole(sender):
    with opened(sender.mount / "mapped", os.O_RDWR | os.O_CREAT) as file:
        os.ftruncate(file, 8 * MIB)
        with mmap.mmap(file, 8 * MIB) as memory:
            memory[5 * MIB] = 1
            assert os.fstat(file).st_blocks > 0
            assert stretches(file) == [(5 * MIB, 6 * MIB)]


def test_directories_count_their_subdirectories_and_outlive_their_removal(sender):
    mount = sender.mount

    def links():
        return [(mount / name).stat().st_nlink for name in ("", "a", "b")]

    shell("mkdir -p a/1 a/2 a/3 b/1; touch a/file", mount)
    assert links() == [4, 5, 3]
    sender.wait()
    shell("mv a/2 b/; rmdir a/3; mv -T a/1 b/1", mount)
    assert links() == [4, 2, 4]
    sender.wait()
    sender.restart()
    assert links() == [4, 2, 4]
    with opened(mount / "b/2") as directory:
        inode = os.fstat(directory).st_ino
        (mount / "b/2").rmdir()
        sender.wait()
        status = os.fstat(directory)
        assert (status.st_nlink, status.st_ino, stat.S_ISDIR(status.st_mode)) == (0, inode, True)


def test_file_handles_outlive_the_kernels_cache(sender, browsable):
    require_root()
    libc = ctypes.CDLL(None, use_errno=True)

    def handle_of(name):
        handle = ctypes.create_string_buffer((128).to_bytes(4, "little"), 136)
        assert libc.name_to_handle_at(-100, bytes(sender.mount / name), handle, ctypes.byref(ctypes.c_int()), 0) == 0
        return handle

    def reopen(handle):
        with opened(sender.mount) as top:
            descriptor = libc.open_by_handle_at(top, handle, os.O_RDONLY)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), "open_by_handle_at")
        return descriptor

    shell("mkdir -p a/b; echo ours >a/b/file; echo x >gone", sender.mount)
    sender.wait()
    contents = {"a/b/file": b"ours\n"}
    if sender.config["mount"][0]["view"] == "destination":
        shell("mkdir -p c/d; echo theirs >c/d/file", browsable.export)
        contents["c/d/file"] = b"theirs\n"
    handles = {name: (handle_of(name), handle_of(os.path.dirname(name))) for name in contents}
    gone = handle_of("gone")
    (sender.mount / "gone").unlink()
    # This drops the unused names and inodes of one file system.
    run("mount", "-i", "-o", "remount", sender.mount)
    for name, pair in handles.items():
        file, directory = map(reopen, pair)
        assert (os.read(file, 100), os.listdir(directory)) == (contents[name], ["file"])
        os.close(file)
        os.close(directory)
    with raises_errno(errno.ESTALE):
        reopen(gone)


@pytest.mark.semantics
def test_another_users_write_clears_setuid_and_setgid(sender):
    require_root()
    mount = sender.mount
    changes = ["echo x >>{}", "echo x >{}", "echo x | dd of={} conv=notrunc", "truncate -s 1 {}", "fallocate -l 9 {}"]
    shell("for n in 0 1 2 3 4 by-root; do echo abc >$n; chmod 6777 $n; done", mount, user=ALICE, group=ALICE)
    shell("; ".join(change.format(number) for number, change in enumerate(changes)), mount, user=BOB, group=BOB)
    shell("echo x >>by-root", mount)
    assert [stat.S_IMODE((mount / name).stat().st_mode) for name in names_in(mount)] == [0o777] * 5 + [0o6777]
