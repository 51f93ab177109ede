"""A doubtful file is held, a damaged one is lost, and neither displaces a good version."""

import os
import signal
import subprocess

import pytest

from harness import MIB, Arrivals, eventually, names_in, noise, shell

GOOD = noise(MIB, seed=1)


def interrupt_cp(site, target, size, signal_number=signal.SIGKILL):
    """Ends a cp when it has written `size` bytes and waits for more. Returns those bytes."""
    prefix = noise(size, seed=2)
    cp = site.spawn("cp", "/dev/stdin", target, stdin=subprocess.PIPE)
    with cp.stdin:
        cp.stdin.write(prefix)
        cp.stdin.flush()
        eventually(lambda: target.exists() and target.stat().st_size == size, "cp to write")
        cp.send_signal(signal_number)
        assert cp.wait() == -signal_number
    return prefix


@pytest.mark.semantics
@pytest.mark.parametrize("signal_number, size", [(signal.SIGKILL, 2 * MIB), (signal.SIGTERM, 20 * MIB)],
                         ids=["small", "streaming"])
def test_cancelled_copy_is_held_and_never_visible(site, sender, receiver, signal_number, size):
    with Arrivals(receiver.export) as arrivals:
        interrupt_cp(site, sender.mount / "file", size, signal_number)
        assert str(sender.mount / "file") in sender.wait(expect=1).output
        assert "signal" in sender.await_state("file", "held")["error"].lower()
        sender.restart()
        sender.wait(expect=1)
    assert arrivals.names == set()


@pytest.mark.semantics
@pytest.mark.parametrize("good_is_delivered", [True, False], ids=["delivered", "unsent"])
def test_cp_killed_over_a_good_version_leaves_the_good_version(site, sender, receiver, good_is_delivered):
    if not good_is_delivered:
        sender.cli("pause")
    (sender.mount / "file").write_bytes(GOOD)
    sender.wait(timeout=None if good_is_delivered else 0.2, expect=0 if good_is_delivered else None)
    interrupt_cp(site, sender.mount / "file", 2 * MIB)
    sender.cli("resume")
    sender.wait(expect=1)
    eventually((receiver.export / "file").exists, "the good version")
    assert (receiver.export / "file").read_bytes() == GOOD

    sender.cli("discard", sender.mount / "file")
    sender.wait()
    assert (receiver.export / "file").read_bytes() == GOOD
    assert (sender.mount / "file").read_bytes() == GOOD


def test_held_file_renamed_over_a_good_version_leaves_the_good_version(site, sender, receiver):
    (sender.mount / "file").write_bytes(GOOD)
    sender.wait()
    interrupt_cp(site, sender.mount / "partial", 2 * MIB)
    (sender.mount / "partial").rename(sender.mount / "file")
    sender.wait(expect=1)
    assert names_in(receiver.export) == ["file"]
    assert (receiver.export / "file").read_bytes() == GOOD


def test_publish_sends_a_held_file_as_it_is(site, sender, receiver):
    prefix = interrupt_cp(site, sender.mount / "file", 2 * MIB)
    sender.await_state("file", "held")
    sender.cli("publish", sender.mount / "file")
    sender.wait()
    assert (receiver.export / "file").read_bytes() == prefix


def test_copying_again_replaces_a_held_file(site, sender, receiver):
    interrupt_cp(site, sender.mount / "file", 2 * MIB)
    sender.await_state("file", "held")
    (sender.mount / "file").write_bytes(GOOD)
    sender.wait()
    assert (receiver.export / "file").read_bytes() == GOOD


def test_held_file_holds_up_nothing_else(site, sender, receiver):
    interrupt_cp(site, sender.mount / "held", MIB)
    (sender.mount / "good").write_bytes(GOOD)
    sender.wait("good")
    assert names_in(receiver.export) == ["good"]


@pytest.mark.semantics
def test_tar_on_a_truncated_archive_leaves_its_last_file_held(sender, receiver, source):
    shell("echo whole >a; head -c 3M /dev/urandom >b; tar c a b >all; head -c 2M all >truncated", source)
    shell(f"tar xf {source}/truncated", sender.mount, expect=2)
    sender.wait(expect=1)
    assert names_in(receiver.export) == ["a"]


@pytest.mark.semantics
def test_killed_child_that_only_inherited_the_file_does_not_hold_it(site, sender, receiver):
    with open(sender.mount / "file", "wb", buffering=0) as file:
        file.write(GOOD)
        child = site.spawn("sleep", "600", stdout=file)
    child.kill()
    child.wait()
    sender.wait()
    assert (receiver.export / "file").read_bytes() == GOOD


@pytest.mark.semantics
def test_file_open_when_the_daemon_died_is_held_with_its_bytes(sender, receiver):
    descriptor = os.open(sender.mount / "file", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, GOOD)
    os.fsync(descriptor)
    sender.kill()
    with pytest.raises(OSError):
        os.close(descriptor)
    sender.start()
    sender.wait(expect=1)
    assert sender.state_of("file") == "held"
    assert (sender.mount / "file").read_bytes() == GOOD
    assert names_in(receiver.export) == []


@pytest.mark.parametrize("size", [1000, 3 * MIB])
def test_byte_changed_in_the_spool_gives_lost_and_never_a_delivery(site, size):
    receiver = site.receiver(start=False)
    sender = site.sender(receiver)
    content = noise(size)
    (sender.mount / "file").write_bytes(content)
    sender.wait(timeout=0.2, expect=3)
    sender.stop()
    [copy] = [file for file in (sender.spool / "data").iterdir() if content in file.read_bytes()]
    start = copy.read_bytes().index(content)
    with open(copy, "r+b") as file:
        file.seek(start + size // 2)
        file.write(bytes([content[size // 2] ^ 1]))

    receiver.start()
    sender.start()
    assert "lost" in sender.wait(expect=1).output
    assert sender.state_of("file") == "lost"
    assert names_in(receiver.export) == []

    sender.cli("discard", sender.mount / "file")
    sender.wait()
    assert names_in(receiver.export) == []
