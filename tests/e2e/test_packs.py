"""Small files share packs in the spool, and need no more room or memory for that."""

import contextlib
import os
import time
from pathlib import Path

import pytest

from harness import KIB, MIB, eventually, noise


def create(path, content):
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    os.write(descriptor, content)
    return descriptor


def kill_under(sender, descriptors):
    sender.kill()
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            os.close(descriptor)


def test_held_files_are_published_from_a_full_spool(site, receiver):
    sender = site.sender(receiver, mount={"spool_limit": "1MiB"})
    files = {str(number): noise(100 * KIB, number) for number in range(10)}
    descriptors = [create(sender.mount / name, content) for name, content in files.items()]
    kill_under(sender, descriptors)
    sender.start()
    sender.cli("publish", sender.mount)
    sender.wait()
    assert {name: (receiver.export / name).read_bytes() for name in files} == files


def test_file_that_a_kill_holds_is_no_older_than_its_last_write(sender):
    descriptor = create(sender.mount / "log", b"")
    time.sleep(1)
    before = time.time()
    os.write(descriptor, b"line")
    kill_under(sender, [descriptor])
    sender.start()
    assert (sender.mount / "log").stat().st_mtime > before - 0.5  # The kernel stamps files by a coarse clock.


def test_write_that_fits_needs_no_room_to_leave_its_pack(site, receiver):
    sender = site.sender(receiver, mount={"spool_limit": "1MiB"})
    descriptors = [create(sender.mount / str(size), noise(size)) for size in (850 * KIB, 100 * KIB, 1)]
    os.write(descriptors[1], b"more")
    for descriptor in descriptors:
        os.close(descriptor)
    sender.wait()
    assert (receiver.export / str(100 * KIB)).read_bytes() == noise(100 * KIB) + b"more"


def test_open_file_is_synced_and_read_on_a_full_disk(site, receiver):
    disk = site.loop_disk("spool", 64 * MIB)
    sender = site.sender(receiver, mount={"spool": disk.path / "spool"})
    with open(create(sender.mount / "file", noise(100 * KIB)), "rb") as file:
        disk.fill()
        os.fsync(file.fileno())
        assert (sender.mount / "file").read_bytes() == noise(100 * KIB)
    sender.wait()
    assert (receiver.export / "file").read_bytes() == noise(100 * KIB)


@pytest.mark.parametrize("is_slot_freed", [False, True])
def test_synced_part_of_an_open_file_survives_a_power_cut(site, receiver, is_slot_freed):
    disk = site.loop_disk("spool", 64 * MIB)
    sender = site.sender(receiver, mount={"spool": disk.path / "spool"})
    descriptors = {name: create(sender.mount / name, noise(50 * KIB)) for name in ("idle", "growing")}
    for descriptor in descriptors.values():
        os.fsync(descriptor)
    os.write(descriptors["growing"], b"more")
    os.close(os.dup(descriptors["growing"]))  # Returns when the write has been made.
    if is_slot_freed:
        pack, = (disk.path / "spool/data").glob("*.pack")
        eventually(lambda: pack.stat().st_blocks * 512 < 100 * KIB, "the growing file to leave its pack")
        with pack.open() as file:
            os.fsync(file.fileno())
    disk.cut_power()
    kill_under(sender, descriptors.values())
    disk.restore_power()
    sender.start()
    for name in descriptors:
        assert (sender.mount / name).read_bytes()[:50 * KIB] == noise(50 * KIB)


def test_readers_take_no_copy_and_outlast_delivery_and_removal(sender):
    sender.cli("pause")
    for number in range(30):
        (sender.mount / str(number)).write_bytes(noise(20 * KIB, number))
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(sender.mount / str(number), "rb")) for number in range(30)]
        for link in Path(f"/proc/{sender.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                assert "memfd" not in os.readlink(link)
        for number in range(0, 10, 2):
            (sender.mount / str(number)).unlink()
            (sender.mount / "new").write_text("new")
            (sender.mount / "new").rename(sender.mount / str(number + 1))
        sender.cli("resume")
        sender.wait()
        for number in range(10, 20):
            (sender.mount / str(number)).unlink()
        sender.wait()
        assert [file.read() for file in files] == [noise(20 * KIB, number) for number in range(30)]


def test_files_of_a_lost_ledger_are_rescued_without_room_for_all_twice(site, receiver):
    disk = site.loop_disk("spool", 128 * MIB)
    sender = site.sender(receiver, mount={"spool": disk.path / "spool"})
    sender.cli("pause")
    contents = {noise(100 * KIB, number) for number in range(600)}
    for number, content in enumerate(contents):
        (sender.mount / str(number)).write_bytes(content)
    sender.stop()
    for file in sender.spool.glob("ledger.db*"):
        file.unlink()
    sender.start()
    assert sorted(file.read_bytes() for file in (sender.spool / "lost+found").iterdir()) == sorted(contents)
    assert not os.listdir(sender.spool / "data")
