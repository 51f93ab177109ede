"""The spool limit is hard, and a full spool never hangs a writer or publishes a part."""

import contextlib
import errno
import os

import pytest

from harness import MIB, assert_same_tree, digest_of, eventually, names_in, noise, raises_errno, run, write_noise
from harness.spool import watching_the_limit
from harness.streaming import await_clean, digest, published

LIMIT = 16 * MIB


def test_ten_times_the_limit_flows_through_with_no_failed_cp(site, receiver, source):
    sender = site.sender(receiver, mount={"spool_limit": f"{LIMIT}"})
    sizes = [15 * MIB, MIB, 9 * MIB + 1, 100, 7 * MIB] * 5
    assert sum(sizes) >= 10 * LIMIT
    with watching_the_limit(sender):
        for number, size in enumerate(sizes):
            write_noise(source / str(number), size, seed=number)
            run("cp", source / str(number), sender.mount)
        sender.wait()
        assert_same_tree(sender.mount, source)  # Fetching back stays within the limit too.
    assert_same_tree(receiver.export, source)


@pytest.mark.parametrize("obstacle", ["paused", "peer_down"])
def test_file_that_cannot_leave_a_full_spool_gets_enospc_and_nothing_is_published(site, source, obstacle):
    receiver = site.receiver(start=obstacle == "paused")
    sender = site.sender(receiver, mount={"spool_limit": f"{LIMIT}", "stall_timeout": 1})
    if obstacle == "paused":
        sender.cli("pause")
    write_noise(source / "file", LIMIT + 4 * MIB)
    with watching_the_limit(sender):
        assert "No space left" in run("cp", source / "file", sender.mount, expect=1).stderr
        held = (sender.mount / "file").read_bytes()
        if obstacle == "paused":
            sender.cli("resume")
        else:
            receiver.start()
        sender.wait(expect=1)
    assert sender.state_of("file") == "held"
    assert len(held) >= LIMIT - 2 * MIB
    assert digest(held) == digest((source / "file").read_bytes()[:len(held)])
    assert published(receiver.export) == {}


def test_open_writers_at_the_limit_get_enospc_instead_of_waiting_for_each_other(site, receiver):
    # No block leaves a spool of less than 4 MiB early, so only a close could make room.
    sender = site.sender(receiver, mount={"spool_limit": "3MiB", "stall_timeout": "60min"})
    piece = noise(MIB // 4)
    with watching_the_limit(sender), raises_errno(errno.ENOSPC), contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(sender.mount / name, "wb", buffering=0)) for name in "abc"]
        for _ in range(8):
            for file in files:
                file.write(piece)


@pytest.mark.semantics
def test_write_waits_for_delivery_to_free_space(site, source):
    receiver = site.receiver(start=False)
    sender = site.sender(receiver, mount={"spool_limit": f"{LIMIT}", "stall_timeout": "60min"})
    for name in "ab":
        write_noise(source / name, 12 * MIB, seed=ord(name))
    cp = site.spawn("cp", source / "a", source / "b", sender.mount)
    eventually(lambda: sender.mount_status()["spool_bytes"] > LIMIT - 2 * MIB, "the spool to fill")
    assert cp.poll() is None

    receiver.start()
    assert cp.wait(120) == 0
    sender.wait()
    assert_same_tree(receiver.export, source)


@pytest.mark.semantics
def test_waiting_writer_can_be_killed(site, source):
    sender = site.sender(site.receiver(start=False), mount={"spool_limit": f"{LIMIT}", "stall_timeout": "60min"})
    for name in "ab":
        write_noise(source / name, 12 * MIB)
    cp = site.spawn("cp", source / "a", source / "b", sender.mount)
    eventually(lambda: sender.mount_status()["spool_bytes"] > LIMIT - 2 * MIB, "the spool to fill")
    cp.terminate()
    assert cp.wait(60) < 0
    sender.await_state("b", "held")


def test_write_gets_enospc_at_the_deadline_while_the_peer_is_down(site):
    sender = site.sender(site.receiver(start=False), mount={"spool_limit": f"{LIMIT}", "stall_timeout": 1})
    write_noise(sender.mount / "a", 12 * MIB)
    with raises_errno(errno.ENOSPC):
        write_noise(sender.mount / "b", 12 * MIB)


@pytest.mark.semantics
def test_statfs_shows_the_limit_and_what_is_left(site):
    sender = site.sender(site.receiver(start=False), mount={"spool_limit": f"{LIMIT}"})
    write_noise(sender.mount / "file", 6 * MIB)
    status = os.statvfs(sender.mount)
    assert status.f_blocks * status.f_frsize == LIMIT
    assert status.f_bavail * status.f_frsize == pytest.approx(10 * MIB, abs=MIB)


def test_daemon_starts_and_drains_on_a_full_disk(site):
    disk = site.loop_disk("disk", 256 * MIB)
    receiver = site.receiver(start=False)
    sender = site.sender(receiver, state_dir=disk.path / "state", mount={"spool": disk.path / "spool"})
    digests = {str(number): write_noise(sender.mount / str(number), 10_000, seed=number) for number in range(200)}
    sender.stop()
    disk.fill()

    receiver.start()
    sender.start()
    sender.wait()
    assert {name: digest_of(receiver.export / name) for name in names_in(receiver.export)} == digests


def test_full_state_disk_is_shown_and_does_not_stop_delivery(site, receiver):
    disk = site.loop_disk("disk", 16 * MIB)
    sender = site.sender(receiver, state_dir=disk.path / "state")
    sender.stop()
    ballast = disk.fill()

    sender.start().await_problem("cannot record the spools")
    (sender.mount / "file").write_text("content")
    sender.wait()
    assert names_in(receiver.export) == ["file"]
    ballast.unlink()
    eventually(lambda: sender.status()["problems"] == [], "the spool to be recorded")


def test_disk_that_fills_under_a_write_gives_enospc_and_publishes_nothing(site, receiver):
    disk = site.loop_disk("disk", 128 * MIB)
    sender = site.sender(receiver, mount={"spool": disk.path / "spool", "stall_timeout": 2})
    sender.cli("pause")
    with raises_errno(errno.ENOSPC):
        write_noise(sender.mount / "file", 160 * MIB)
    sender.cli("resume")
    sender.wait(expect=1)
    assert published(receiver.export) == {}

    sender.cli("discard", sender.mount / "file")
    written = write_noise(sender.mount / "next", 10 * MIB)
    sender.wait()
    assert published(receiver.export) == {"next": written}
    await_clean(receiver.export)
