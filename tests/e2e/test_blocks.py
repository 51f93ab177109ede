"""Reading or changing a delivered file moves only the blocks that it touches."""

import errno
import hashlib

import pytest

from harness import KIB, MIB, digest_of, eventually, raises_errno
from harness.spool import watching_the_limit
from harness.streaming import (BLOCK, SIZE, append, assert_delivered, await_clean, await_quiet, blocks, deliver, digest,
                               moved_bytes, patch, patched, published, read_at, small_sender)

MOST_MOVED = 4 * MIB
LINE = b"one more line\n"


@pytest.fixture
def content():
    return blocks()


@pytest.fixture
def sender(site, receiver, content):
    """One that has delivered `content` as "file". Its spool is smaller, and is watched throughout the test."""
    daemon = small_sender(site, receiver)
    deliver(daemon, "file", content)
    with watching_the_limit(daemon):
        yield daemon


@pytest.mark.verbs
def test_reading_a_kilobyte_and_appending_a_line_move_few_blocks(site, receiver):
    sender = site.sender(receiver)
    content, offset = blocks(12 * MIB + 12_345), 5 * BLOCK + 100
    deliver(sender, "file", content)
    with open(sender.mount / "file", "rb", buffering=0) as file:
        assert read_at(file, offset, KIB) == content[offset:offset + KIB]
        await_quiet(sender)
    by_reading = moved_bytes(sender)
    assert 0 < by_reading <= MOST_MOVED

    append(sender.mount / "file", LINE)
    assert_delivered(sender, receiver, {"file": content + LINE})
    assert moved_bytes(sender) - by_reading <= MOST_MOVED


def test_scattered_reads_fetch_only_their_blocks(sender, content):
    offsets = [17 * BLOCK + 100, 3 * BLOCK + 100, SIZE - 10, 10 * BLOCK - 10]  # The last lies in two blocks.
    with open(sender.mount / "file", "rb", buffering=0) as file:
        for offset in offsets:
            assert read_at(file, offset, KIB) == content[offset:offset + KIB]
        await_quiet(sender)
    assert moved_bytes(sender) <= 2 * BLOCK * len(offsets)


def test_file_larger_than_the_spool_is_read_with_each_block_fetched_once(sender, content):
    assert digest_of(sender.mount / "file") == digest(content)
    assert SIZE <= sender.mount_status()["fetched_bytes"] <= SIZE * 1.25


def test_sequential_reader_gets_read_ahead(site, receiver, content):
    sender = site.sender(receiver)
    deliver(sender, "file", content)
    with open(sender.mount / "file", "rb", buffering=0) as file:
        assert digest(b"".join(file.read(BLOCK) for _ in range(8))) == digest(content[:8 * BLOCK])
        # The kernel's own read-ahead accounts for one block.
        eventually(lambda: sender.mount_status()["fetched_bytes"] > 9 * BLOCK, "blocks to be fetched ahead")
        assert digest(file.readall()) == digest(content[8 * BLOCK:])


def test_block_that_differs_at_the_destination_is_stale_and_the_others_are_not(sender, receiver, content):
    patch(receiver.export / "file", b"somebody else's", 12 * BLOCK + 500 * KIB)
    with open(sender.mount / "file", "rb", buffering=0) as file:
        with raises_errno(errno.ESTALE):
            read_at(file, 12 * BLOCK, KIB)
        for offset in (0, 11 * BLOCK, 13 * BLOCK, SIZE - KIB):
            assert read_at(file, offset, KIB) == content[offset:offset + KIB]


def test_open_needs_no_peer_and_a_read_in_an_outage_fails_at_the_deadline(site, receiver, content):
    sender = small_sender(site, receiver, stall_timeout=1)
    (sender.mount / "file").write_bytes(content[:3 * BLOCK])
    sender.wait()
    receiver.kill()
    sender.restart()
    with open(sender.mount / "file", "rb", buffering=0) as file:
        with raises_errno(errno.EIO):
            file.read(KIB)
        receiver.start()
        assert digest(file.readall()) == digest(content[:3 * BLOCK])


@pytest.mark.parametrize("size", [3 * BLOCK + 5, SIZE], ids=["fits", "larger_than_the_spool"])
@pytest.mark.parametrize("change", ["removed", "renamed_over"])
def test_open_reader_keeps_its_version(site, change, size):
    receiver = site.receiver(export={"allow_delete": True})
    sender = small_sender(site, receiver)
    old, remaining = blocks(size), {} if change == "removed" else {"file": blocks(2 * BLOCK, seed=1)}
    deliver(sender, "file", old)
    with watching_the_limit(sender), open(sender.mount / "file", "rb", buffering=0) as reader:
        start = reader.read(KIB)
        if change == "removed":
            (sender.mount / "file").unlink()
        else:
            (sender.mount / "next").write_bytes(remaining["file"])
            (sender.mount / "next").rename(sender.mount / "file")
        sender.wait()
        assert published(receiver.export) == {name: digest(new) for name, new in remaining.items()}
        assert digest(start + reader.readall()) == digest(old)
    await_clean(receiver.export)
    assert_delivered(sender, receiver, remaining)


@pytest.mark.parametrize("offset", [None, 0, SIZE // 2, SIZE - 5], ids=["append", "header", "middle", "over_the_end"])
def test_change_moves_few_blocks_and_replaces_the_file_whole(sender, receiver, content, offset):
    new = patched(content, LINE, SIZE if offset is None else offset)
    with open(receiver.export / "file", "rb") as consumer:
        inode = (receiver.export / "file").stat().st_ino
        if offset is None:
            append(sender.mount / "file", LINE)
        else:
            patch(sender.mount / "file", LINE, offset)
        assert_delivered(sender, receiver, {"file": new})
        assert moved_bytes(sender) <= MOST_MOVED
        assert (receiver.export / "file").stat().st_ino != inode
        assert hashlib.file_digest(consumer, "sha1").hexdigest() == digest(content)
    sender.cli("verify", sender.mount / "file")
    assert digest_of(sender.mount / "file") == digest(new)


def test_each_of_several_appends_moves_few_blocks(sender, receiver, content):
    for number in range(4):
        line, before = b"line %d\n" % number, moved_bytes(sender)
        append(sender.mount / "file", line)
        content += line
        assert_delivered(sender, receiver, {"file": content})
        assert moved_bytes(sender) - before <= MOST_MOVED


@pytest.mark.parametrize("lines, restart", [([LINE], False), ([LINE, bytes(range(256)) * 5000, b"last\n"], False),
                                            ([LINE, b"last\n"], True)], ids=["one", "several", "across_restarts"])
def test_append_is_taken_while_the_peer_is_down(sender, receiver, content, lines, restart):
    receiver.stop()
    for line in lines:
        append(sender.mount / "file", line)
        if restart:
            sender.wait(timeout=0.2, expect=3)
            sender.restart()
    new = content + b"".join(lines)
    assert (sender.mount / "file").stat().st_size == len(new)

    receiver.start()
    assert_delivered(sender, receiver, {"file": new})
    assert moved_bytes(sender) <= MOST_MOVED
    sender.cli("verify", sender.mount / "file")


@pytest.mark.parametrize("meddle", [lambda path: path.unlink(), lambda path: path.write_bytes(blocks(seed=1))],
                         ids=["removed", "replaced"])
def test_append_to_a_file_that_the_destination_no_longer_has_is_blocked(sender, receiver, meddle):
    receiver.stop()
    append(sender.mount / "file", LINE)
    meddle(receiver.export / "file")
    theirs = published(receiver.export)

    receiver.start()
    sender.wait(expect=1)
    sender.await_state("file", "blocked")
    assert published(receiver.export) == theirs
    sender.cli("discard", sender.mount / "file")
    await_clean(receiver.export)
    assert published(receiver.export) == theirs
