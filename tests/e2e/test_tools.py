"""Ordinary tools, unchanged, leave the right tree at the destination and no temporary name on the way."""

import ctypes
import errno
import mmap
import os
import stat
import sys
from pathlib import Path

import pytest

from harness import (KIB, MIB, Arrivals, assert_same_tree, names_in, noise, raises_errno, require, require_tools, run,
                     shell, snapshot, write_noise)


@pytest.fixture
def tree(source):
    """A directory with one of everything."""
    write_noise(source / "large", 9 * MIB + 5)
    shell("""
        mkdir -p a/b/c empty-directory
        for n in 1 2 3 4 5; do seq "$n" 5000 >"file$n"; echo "$n" >"a/b/c/deep $n"; done
        : >empty
        printf end | dd of=sparse bs=1M seek=20 status=none
        ln -s file1 relative; ln -s /nowhere absolute; ln -s ../file1 a/up
        ln file2 a/twin
        chmod 400 file3; chmod 755 file4; chmod 750 a/b
        touch -d '2001-02-03 04:05:06.789' file5 a
    """, source)
    return source


def top_level(tree):
    return set(os.listdir(tree))


def python(script, *arguments):
    return run(sys.executable, "-c", script, *arguments).stdout


def require_module(name):
    require("tools", run(sys.executable, "-c", f"import {name}", expect=None).returncode == 0, f"needs python3-{name}")


@pytest.mark.semantics
def test_cp_a_keeps_modes_times_links_and_holes(sender, receiver, tree):
    run("cp", "-a", f"{tree}/.", sender.mount)
    sender.wait()
    assert_same_tree(receiver.export, tree, times=True)
    assert (receiver.export / "file2").samefile(receiver.export / "a/twin")
    assert (receiver.export / "sparse").stat().st_blocks * 512 <= 2 * MIB
    assert (receiver.export / "a").stat().st_mtime_ns == (tree / "a").stat().st_mtime_ns
    assert_same_tree(sender.mount, tree, times=True)


def test_mv_from_another_file_system(sender, receiver, tree):
    expected = snapshot(tree, times=True)
    run("mv", tree, sender.mount / "moved")
    sender.wait()
    assert snapshot(receiver.export / "moved", times=True) == expected


def test_rsync_shows_no_temporary_name_and_a_second_run_sends_nothing(sender, receiver, tree):
    require_tools("rsync")
    with Arrivals(receiver.export) as arrivals:
        run("rsync", "-aH", f"{tree}/", sender.mount)
        sender.wait()
    assert_same_tree(receiver.export, tree, times=True)
    assert arrivals.names == top_level(tree)

    sent_bytes = sender.mount_status()["sent_bytes"]
    assert run("rsync", "-aH", "--itemize-changes", f"{tree}/", sender.mount).stdout == ""
    sender.wait()
    assert sender.mount_status()["sent_bytes"] == sent_bytes


def test_rsync_updates_delivered_files(sender, receiver, tree):
    require_tools("rsync")
    run("rsync", "-a", f"{tree}/", sender.mount)
    sender.wait()
    shell("echo more >>file1; echo more >>large", tree)
    with Arrivals(receiver.export) as arrivals:
        run("rsync", "-a", "--no-whole-file", f"{tree}/", sender.mount)
        sender.wait()
    assert_same_tree(receiver.export, tree, times=True)
    assert arrivals.names == {"file1", "large"}


@pytest.mark.semantics
def test_tar_x(sender, receiver, tree):
    with Arrivals(receiver.export) as arrivals:
        shell(f"tar -C '{tree}' --format=posix --sparse -c . | tar -xp", sender.mount)
        sender.wait()
    assert_same_tree(receiver.export, tree, times=True)
    assert arrivals.names == top_level(tree)


@pytest.mark.parametrize("script", [
    pytest.param('dd if="$INPUT" of=f bs=10000 status=none', id="dd"),
    pytest.param('dd if="$INPUT" of=f bs=1M oflag=direct conv=fsync status=none',
                 id="dd_direct", marks=pytest.mark.semantics),
    pytest.param('cp "$INPUT" f; dd if="$INPUT" of=f bs=777 seek=2000 count=9 conv=notrunc status=none',
                 id="dd_in_place", marks=pytest.mark.semantics),
    pytest.param('for n in $(seq 200); do echo "line $n" >>f; done',
                 id="append_loop", marks=pytest.mark.semantics),
    pytest.param('(echo first; cat "$INPUT"; sleep 1.5; /bin/echo last) >f',
                 id="subshell", marks=pytest.mark.semantics),
    pytest.param('cat "$INPUT" >f.tmp; mv f.tmp f', id="write_then_rename"),
    pytest.param('t=$(mktemp -p .); cat "$INPUT" >"$t"; mv "$t" f', id="mktemp"),
    pytest.param("seq 1000 >f; sed -i s/1/one/ f", id="sed_in_place"),
    pytest.param('install -m 750 "$INPUT" f', id="install"),
    pytest.param('cp "$INPUT" f; truncate -s 1500000 f; truncate -s 2500000 f',
                 id="truncate", marks=pytest.mark.semantics),
    pytest.param('fallocate -l 5M f; dd if="$INPUT" of=f conv=notrunc status=none bs=1M; '
                 "fallocate --punch-hole -o 500000 -l 2M f", id="fallocate", marks=pytest.mark.semantics),
    pytest.param("flock f true", id="flock"),
])
def test_shell_idiom_gives_the_same_as_in_a_plain_directory(site, sender, receiver, script):
    plain, data = site.directory("plain"), site.root / "input"
    write_noise(data, 3 * MIB)
    shell(script, plain, env={"INPUT": str(data)})
    with Arrivals(receiver.export) as arrivals:
        shell(script, sender.mount, env={"INPUT": str(data)})
        sender.wait()
    assert_same_tree(receiver.export, plain)
    assert (arrivals.names, arrivals.written) == ({"f"}, set())


@pytest.mark.semantics
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite(sender, receiver, journal):
    require_tools("sqlite3")
    insert = "insert into t select value from generate_series(1, 1000);"
    with Arrivals(receiver.export) as arrivals:
        run("sqlite3", sender.mount / "db", f"pragma journal_mode={journal}; create table t(n); {insert * 3}")
        sender.wait()
        run("sqlite3", sender.mount / "db", insert)
        sender.wait()
    assert arrivals.names == {"db"}
    answer = run("sqlite3", receiver.export / "db", "pragma integrity_check; select count(*) from t").stdout
    assert answer.split() == ["ok", "4000"]


def test_numpy_memmap(site, sender, receiver):
    require_module("numpy")
    script = """if True:
        import sys, numpy
        array = numpy.lib.format.open_memmap(sys.argv[1], mode="w+", dtype="i8", shape=(500_000,))
        array[:] = numpy.arange(500_000)
        del array
        numpy.load(sys.argv[1], mmap_mode="r+")[::1000] = -1
    """
    plain = site.directory("plain")
    for directory in (plain, sender.mount):
        python(script, directory / "array.npy")
    sender.wait()
    assert_same_tree(receiver.export, plain)


def test_h5py_reopens_a_file_before_and_after_delivery(sender, receiver):
    require_module("h5py")
    append = """if True:
        import sys, h5py, numpy
        for _ in range(5):
            with h5py.File(sys.argv[1], "a") as file:
                file[f"set{len(file)}"] = numpy.full(50_000, len(file))
    """
    for _ in range(2):
        python(append, sender.mount / "run.h5")
        sender.wait()
    total = "import sys, h5py; print(sum(int(data[:].sum()) for data in h5py.File(sys.argv[1]).values()))"
    assert int(python(total, receiver.export / "run.h5")) == 50_000 * sum(range(10))
    assert names_in(receiver.export) == ["run.h5"]


def test_git(sender, receiver):
    require_tools("git")
    shell("""
        git init -q repository; cd repository; cp -r /usr/include/c++/*/decimal .; git add .
        git -c user.name=test -c user.email=test@example.invalid commit -qm first
    """, sender.mount)
    sender.wait()
    run("git", "-C", receiver.export / "repository", "fsck", "--strict")
    assert run("git", "-C", receiver.export / "repository", "status", "--short").stdout == ""


@pytest.mark.semantics
def test_writes_through_a_mapping_after_the_last_close_are_delivered(sender, receiver):
    """The release comes with no flush before it. Python's own mmap would keep a descriptor open."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    content = noise(64 * KIB)
    with open(sender.mount / "mapped", "w+b") as file:
        file.truncate(len(content))
        address = libc.mmap(None, ctypes.c_size_t(len(content)), mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED,
                            file.fileno(), ctypes.c_long(0))
    ctypes.memmove(address, content, len(content))
    assert libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(len(content))) == 0
    sender.wait()
    assert (receiver.export / "mapped").read_bytes() == content


@pytest.mark.semantics
def test_holes_cost_no_wire_time_and_no_space(sender, receiver):
    size = 6 << 30
    with open(sender.mount / "sparse", "wb") as file:
        file.write(b"start")
        file.seek(size - 3)
        file.write(b"end")
    sender.wait()

    assert sender.mount_status()["sent_bytes"] <= 2 * MIB
    with open(receiver.export / "sparse", "rb") as file:
        status = os.fstat(file.fileno())
        assert status.st_size == size and status.st_blocks * 512 <= 4 * MIB
        assert os.pread(file.fileno(), 6, 0) + os.pread(file.fileno(), 9, size - 4) == b"start\0\0end"


def test_any_legal_name_arrives_and_stays_text_in_reports(sender, receiver, source):
    names = [b"n" * 255, b"new\nline", b"\xff\xfe not UTF-8", b"\x1b[2Jescape", b"-dash", b" space ", b'"\\',
             "žluťoučký 水".encode(), b"..."]
    for directory in (source, sender.mount):
        for name in names:
            Path(directory, os.fsdecode(name)).write_bytes(name)
    sender.wait(*map(os.fsdecode, names))
    assert_same_tree(receiver.export, source)

    assert len(sender.ls()) == len(names)
    listing = sender.cli("ls").stdout
    assert listing.replace("\n", "").replace("\t", "").isprintable()
    assert "new\nline" not in listing


@pytest.mark.semantics
def test_what_is_unsupported_fails_at_once_with_the_usual_errno(sender):
    (sender.mount / "file").write_text("content")
    with raises_errno(errno.EPERM):
        os.mknod(sender.mount / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    with raises_errno(errno.ENOTSUP):
        os.setxattr(sender.mount / "file", "user.note", b"value")
    with raises_errno(errno.ENAMETOOLONG):
        (sender.mount / ("n" * 256)).write_text("content")
    assert names_in(sender.mount) == ["file"]


def test_setuid_and_setgid_never_reach_the_destination(sender, receiver):
    shell("echo 1 >early; echo 2 >late; chmod 6755 early", sender.mount)
    sender.wait()
    (sender.mount / "late").chmod(0o6755)
    sender.wait()
    assert [file.stat().st_mode & 0o7777 for file in receiver.export.iterdir()] == [0o755, 0o755]
