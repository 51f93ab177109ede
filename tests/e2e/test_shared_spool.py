"""Files that compete for a small spool. While the receiver has room, no writer starves or gets ENOSPC."""

import os
import random

import pytest

from harness import KIB, MIB
from harness.spool import watching_the_limit
from harness.streaming import (BLOCK, LIMIT, SIZE, assert_delivered, blocks, deliver, digest, published, read_at,
                               small_sender)
from harness.writer import Writer, killed_writers_file


@pytest.fixture
def sender(site, receiver):
    """One with a small spool, whose limit is watched throughout the test."""
    daemon = small_sender(site, receiver, hold=["*.part"], live=["*.log"], live_interval="30ms")
    with watching_the_limit(daemon):
        yield daemon


def close_and_deliver(sender, receiver, writers):
    for writer in writers.values():
        writer.catch_up()
    for name, writer in writers.items():
        writer.close().catch_up()
        if name.endswith(".part"):
            (sender.mount / name).rename(sender.mount / name.removesuffix(".part"))
    assert_delivered(sender, receiver, {name.removesuffix(".part"): writer.content for name, writer in writers.items()})


def test_open_writers_share_a_spool_that_none_of_them_fits(site, sender, receiver):
    writers = {name: Writer(site, sender.mount / name).write(blocks(12 * MIB + 1, seed=name)) for name in "abcde"}
    for writer in writers.values():
        writer.catch_up()
    for writer in writers.values():
        writer.close().catch_up()
    assert_delivered(sender, receiver, {name: writer.content for name, writer in writers.items()})


def test_unfinished_blocks_leave_when_all_their_writers_wait(site, receiver):
    sender = small_sender(site, receiver)
    writers = {str(number): Writer(site, sender.mount / str(number)) for number in range(2 * LIMIT // BLOCK)}
    for turn in range(3):
        for name, writer in writers.items():
            writer.write(blocks(BLOCK * 7 // 8, seed=f"{name} {turn}"))
    for writer in writers.values():
        writer.close().catch_up()
    assert_delivered(sender, receiver, {name: writer.content for name, writer in writers.items()})


@pytest.mark.parametrize("size", [LIMIT - 64 * KIB, SIZE], ids=["fits", "streamed"])
@pytest.mark.parametrize("cause", ["killed", "hold_name"])
def test_held_file_that_fills_the_spool_starves_no_writer(site, sender, receiver, cause, size):
    held, small, large = blocks(size), blocks(3 * MIB, seed=1), blocks(12 * MIB, seed=2)
    if cause == "killed":
        path = killed_writers_file(site, sender, held)
    else:
        path = sender.mount / "held.part"
        path.write_bytes(held)
    (sender.mount / "small").write_bytes(small)
    (sender.mount / "large").write_bytes(large)
    sender.wait("small", "large")
    assert published(receiver.export) == {"small": digest(small), "large": digest(large)}

    if cause == "killed":
        sender.cli("publish", path)
    else:
        path.rename(sender.mount / "held")
    assert_delivered(sender, receiver, {"held": held, "small": small, "large": large})


def test_open_reader_of_a_delivered_file_starves_no_writer(sender, receiver):
    old, new = blocks(LIMIT - 64 * KIB), blocks(seed=1)
    deliver(sender, "old", old)
    with open(sender.mount / "old", "rb", buffering=0) as reader:
        assert digest(reader.readall()) == digest(old)
        (sender.mount / "new").write_bytes(new)
        assert_delivered(sender, receiver, {"old": old, "new": new})
        assert digest(read_at(reader, 0, len(old))) == digest(old)


def appending_to_held(site, sender, name, size):
    """The writer of a held file, which has closed it once and has then appended `size` bytes."""
    writer = Writer(site, sender.mount / name).write(blocks(200 * KIB, seed=name)).reopen()
    return writer.write(blocks(size)).catch_up()


def test_write_that_needs_two_blocks_back_gets_by_with_room_for_two(site, receiver):
    sender = small_sender(site, receiver, hold=["*.part"], spool_limit="4608KiB")
    with watching_the_limit(sender):
        # Each keeps the block in which its two versions meet.
        writers = {name: appending_to_held(site, sender, name, BLOCK) for name in ("a.part", "b.part")}
        writers["c"] = Writer(site, sender.mount / "c").write(blocks(8 * BLOCK))
        for index in (1, 3, 5):
            writers["c"].write(blocks(BLOCK, seed=index), index * BLOCK + BLOCK // 2)
        close_and_deliver(sender, receiver, writers)


def test_append_to_a_held_file_takes_its_room_only_once_after_a_patch(site, sender, receiver):
    writers = {f"{number}.part": appending_to_held(site, sender, f"{number}.part", BLOCK).write(b"header", 0).catch_up()
               for number in range(LIMIT // BLOCK)}
    close_and_deliver(sender, receiver, writers)


@pytest.mark.parametrize("run", range(3))
def test_live_held_and_plain_files_that_change_at_random_all_arrive(site, sender, receiver, run):
    choices = random.Random(int(os.environ.get("PENSTOCK_SEED", 1)) + run)
    writers = {name: Writer(site, sender.mount / name) for name in ("a.log", "b.part", "c.part", "d")}
    for step in range(60):
        writer = choices.choice(list(writers.values()))
        data = blocks(choices.choice([10, 100_000, BLOCK, 3 * BLOCK + 5]), seed=step)
        writer.write(data, choices.choice([None, None, choices.randint(0, len(writer.content))]))
        for order in (writer.fsync, writer.reopen):
            if choices.random() < 0.2:
                order()
    close_and_deliver(sender, receiver, writers)
