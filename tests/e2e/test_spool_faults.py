"""Faults of the sending node show in its status with their true cause, and hold up only what they must."""

import errno
import resource

import pytest

from harness import MIB, eventually, names_in, raises_errno, require_root, require_tools, run

pytestmark = pytest.mark.corrected

TOO_LARGE_TO_PACK = b"x" * (129 * 1024)


def test_ledger_that_cannot_be_written_is_a_problem_until_it_can(site, receiver):
    disk = site.loop_disk("spool", 128 * MIB)
    sender = site.sender(receiver, mount={"spool": disk.path / "spool"})
    run("chattr", "+i", sender.spool / "ledger.db")
    try:
        for number in range(600):
            (sender.mount / str(number)).write_text("content")
        sender.wait()
        eventually(lambda: any("ledger.db" in problem for problem in sender.status()["problems"]), "a problem", 20)
    finally:
        run("chattr", "-i", sender.spool / "ledger.db")
    eventually(lambda: not sender.status()["problems"], "the problem to end")


def test_spool_out_of_inodes_is_a_problem(site, receiver):
    require_root()
    disk = site.directory("disk")
    run("mount", "-t", "tmpfs", "-o", "nr_inodes=20,size=64m", "tmpfs", disk)
    sender = site.sender(receiver, mount={"spool": disk / "spool"})
    sender.cli("pause")
    with raises_errno(errno.ENOSPC):
        for number in range(20):
            (sender.mount / str(number)).write_bytes(TOO_LARGE_TO_PACK)
    assert any("inodes" in problem for problem in sender.status()["problems"])
    (sender.mount / str(number)).unlink()
    sender.cli("resume")
    sender.wait()
    assert not sender.status()["problems"]


def test_sender_out_of_descriptors_says_so_and_goes_on(site, receiver):
    sender = site.sender(receiver)
    sender.cli("pause")
    for number in range(400):
        (sender.mount / str(number)).write_bytes(TOO_LARGE_TO_PACK)
    limits = resource.prlimit(sender.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(sender.process.pid, resource.RLIMIT_NOFILE, (sender.descriptor_count() + 8, limits[1]))
    waiting = site.spawn(*sender.command("wait", "--timeout", 150))
    sender.cli("resume")

    def cause_is_shown():
        status = sender.cli("status", expect=None).stdout
        assert "blocked" not in status
        return "Too many open files" in status

    eventually(cause_is_shown, "the cause to be shown")
    resource.prlimit(sender.process.pid, resource.RLIMIT_NOFILE, limits)
    assert waiting.wait() == 0
    assert len(names_in(receiver.export)) == 400


def test_answer_that_cannot_be_stored_blocks_only_its_own_file(sender, receiver, source):
    """The trigger stands in for SQLite's limit on a value, which the digests of 40 TiB exceed."""
    require_tools("sqlite3")
    sender.stop()
    run("sqlite3", sender.spool / "ledger.db",
        "CREATE TRIGGER too_big BEFORE UPDATE OF delivered_ns ON versions WHEN new.size_bytes = 4"
        " BEGIN SELECT RAISE(ABORT, 'string or blob too big'); END")
    sender.start()
    (source / "put").write_text("huge")
    assert "too big" in sender.cli("put", "--timeout", 20, source / "put", sender.mount, expect=1).output

    (sender.mount / "huge").write_text("huge")
    (sender.mount / "other").write_text("ordinary")
    assert "too big" in sender.wait(expect=1).output
    assert (sender.state_of("huge"), sender.state_of("other")) == ("blocked", "delivered")
