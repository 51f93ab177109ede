"""A file that matches `live` can be followed at the destination while it is open, and is never held for its writer."""

import hashlib
import os

import pytest

from harness import MIB, eventually
from harness.spool import watching_the_limit
from harness.streaming import (BLOCK, LIMIT, LIVE, assert_delivered, await_followed, blocks, digest, moved_bytes,
                               published, small_sender)
from harness.writer import Writer


@pytest.fixture
def sender(site, receiver):
    """One on which *.log is live. Its small spool is watched throughout the test."""
    daemon = small_sender(site, receiver, **LIVE)
    with watching_the_limit(daemon):
        yield daemon


def followed_log(site, sender, receiver, content=b"first line\n"):
    """The writer of "job.log", once the destination has `content`."""
    writer = Writer(site, sender.mount / "job.log").write(content).catch_up()
    await_followed(receiver.export / "job.log", content)
    return writer


def test_open_log_grows_in_place_at_the_destination(site, sender, receiver):
    writer, log = followed_log(site, sender, receiver), receiver.export / "job.log"
    inode = log.stat().st_ino
    with open(log, "rb", buffering=0) as follower:
        assert follower.readall() == b"first line\n"
        for piece in (b"second line\n", blocks(2 * BLOCK + 5), b"no newline"):
            writer.write(piece).catch_up()
            await_followed(log, writer.content)
            assert log.stat().st_ino == inode
            assert digest(follower.readall()) == digest(piece)
    assert sender.state_of("job.log") == "writing"
    writer.write(b"last line\n").close().catch_up()
    assert_delivered(sender, receiver, {"job.log": writer.content})
    sender.cli("verify", sender.mount / "job.log")


def test_checksum_of_a_grown_log_is_not_taken_of_a_damaged_start(site, receiver):
    sender, log = small_sender(site, receiver, checksums=["md5"], **LIVE), receiver.export / "job.log"
    writer = followed_log(site, sender, receiver, blocks(2 * BLOCK + 5))
    receiver.kill()
    before = log.stat()
    with open(log, "r+b") as file:
        file.write(b"damage")
    os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
    receiver.start()
    writer.write(b"last line\n").close().catch_up()
    assert_delivered(sender, receiver, {"job.log": writer.content}, after_kill=True)
    manifest = sender.cli("manifest", "--checksum", "md5", sender.mount).stdout
    assert manifest == f"{hashlib.md5(writer.content).hexdigest()}  job.log\n"


def test_killed_writers_log_is_delivered_whole(site, sender, receiver):
    writer = followed_log(site, sender, receiver)
    writer.write(b"last words\n").catch_up().kill()
    assert_delivered(sender, receiver, {"job.log": writer.content})


def test_log_open_when_the_daemon_died_is_delivered_whole(site, sender, receiver):
    writer = followed_log(site, sender, receiver)
    sender.cli("pause")
    writer.write(b"not yet sent\n").catch_up()
    sender.kill()
    writer.kill()
    sender.start()
    sender.cli("resume")
    assert_delivered(sender, receiver, {"job.log": writer.content}, after_kill=True)


def test_log_catches_up_after_an_outage(site, sender, receiver):
    writer = followed_log(site, sender, receiver)
    receiver.kill()
    writer.write(b"written in the outage\n").catch_up()
    receiver.start()
    await_followed(receiver.export / "job.log", writer.content)
    writer.close().catch_up()
    assert_delivered(sender, receiver, {"job.log": writer.content}, after_kill=True)


def test_other_names_stay_hidden_while_open_and_are_held_for_a_killed_writer(site, sender, receiver):
    other = Writer(site, sender.mount / "job.out").write(b"unfinished\n").catch_up()
    writer = followed_log(site, sender, receiver)
    writer.write(b"second line\n").catch_up()
    await_followed(receiver.export / "job.log", writer.content)
    other.kill()
    writer.kill()
    sender.wait(expect=1)
    assert sender.state_of("job.out") == "held"
    assert published(receiver.export) == {"job.log": digest(writer.content)}

    sender.cli("discard", sender.mount / "job.out")
    assert_delivered(sender, receiver, {"job.log": writer.content})


@pytest.mark.parametrize("end", [lambda writer: writer.close().catch_up(), Writer.kill], ids=["closed", "killed"])
def test_log_may_be_larger_than_the_spool(site, sender, receiver, end):
    writer = followed_log(site, sender, receiver, blocks())
    before = moved_bytes(sender)
    writer.write(b"one more line\n").catch_up()
    eventually(lambda: (receiver.export / "job.log").stat().st_size == len(writer.content), "the line to arrive")
    assert moved_bytes(sender) - before <= 4 * MIB
    end(writer.write(b"last line\n").catch_up())
    assert_delivered(sender, receiver, {"job.log": writer.content})


def test_log_that_is_sent_while_room_is_sought_for_it_gets_no_enospc(site, receiver):
    sender = small_sender(site, receiver, live=["*.log"], live_interval="10ms")
    writer = Writer(site, sender.mount / "job.log").write(blocks(12 * LIMIT)).close().catch_up()
    assert_delivered(sender, receiver, {"job.log": writer.content})


def test_backup_by_hard_link_does_not_grow_with_the_log(site, sender, receiver):
    writer = followed_log(site, sender, receiver)
    backup = bytes(writer.content)
    (receiver.export / "backup").hardlink_to(receiver.export / "job.log")
    writer.write(b"more\n").close().catch_up()
    assert_delivered(sender, receiver, {"job.log": writer.content, "backup": backup})
