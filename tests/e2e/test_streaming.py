"""A file may be larger than the spool: its blocks leave for a hidden file at the receiver while it is written."""

import ctypes
import os
import random
import time

import pytest

from harness import KIB, MIB, Arrivals, digest_of, eventually, names_in, noise, shell, write_noise
from harness.spool import watching_the_limit
from harness.streaming import (BLOCK, LIMIT, SIZE, assert_delivered, await_clean, await_quiet, blocks, digest,
                               is_kept, kept_files, published, read_at, small_sender, temporaries)
from harness.writer import Writer, killed_writers_file

PUNCH_HOLE_AND_KEEP_SIZE = 0x3


@pytest.fixture
def sender(site, receiver):
    """One with a small spool, whose limit is watched throughout the test."""
    daemon = small_sender(site, receiver, hold=["*.part"])
    with watching_the_limit(daemon):
        yield daemon


class Edited:
    """An open file, and the bytes that it should have."""

    def __init__(self, file):
        self.content = bytearray()
        self._file = file

    def write(self, data, offset):
        assert os.pwrite(self._file.fileno(), data, offset) == len(data)
        self._extend(offset)
        self.content[offset:offset + len(data)] = data

    def truncate(self, size):
        self._file.truncate(size)
        self._extend(size)
        del self.content[size:]

    def punch(self, offset, length):
        fallocate = ctypes.CDLL(None, use_errno=True).fallocate
        status = fallocate(self._file.fileno(), PUNCH_HOLE_AND_KEEP_SIZE, ctypes.c_long(offset), ctypes.c_long(length))
        assert status == 0, os.strerror(ctypes.get_errno())
        self.content[offset:offset + length] = bytes(len(self.content[offset:offset + length]))

    def check(self, offset, length):
        assert digest(read_at(self._file, offset, length)) == digest(self.content[offset:offset + length])

    def _extend(self, size):
        self.content += bytes(max(0, size - len(self.content)))


@pytest.mark.verbs
def test_file_larger_than_the_spool_arrives_by_cp_and_by_a_pipe(sender, receiver, source):
    content = blocks()
    (source / "file").write_bytes(content)
    with Arrivals(receiver.export) as arrivals:
        shell(f"cp {source}/file copied; cat {source}/file | cat >piped", sender.mount)
        assert_delivered(sender, receiver, {"copied": content, "piped": content})
    assert {name for name in arrivals.names if not is_kept(name)} == {"copied", "piped"}
    assert sender.mount_status()["sent_bytes"] <= 2 * SIZE * 1.25


def test_spool_of_4_mib_is_enough(site, receiver):
    sender = small_sender(site, receiver, spool_limit="4MiB")
    content = blocks()
    with watching_the_limit(sender):
        (sender.mount / "file").write_bytes(content)
        assert_delivered(sender, receiver, {"file": content})
        assert digest_of(sender.mount / "file") == digest(content)


def test_file_larger_than_the_disk_of_an_unlimited_spool_arrives(site, receiver):
    disk = site.loop_disk("disk", 96 * MIB)
    sender = site.sender(receiver, mount={"spool": disk.path / "spool"})
    written = write_noise(sender.mount / "file", 112 * MIB)
    sender.wait()
    assert kept_files(receiver.export) == []
    assert published(receiver.export) == {"file": written}
    await_clean(receiver.export)


def test_kept_file_appears_only_on_overflow_and_at_the_top_of_the_destination(site, receiver):
    top = receiver.export / "top"
    top.mkdir()
    sender = small_sender(site, receiver, to=f"{receiver.address}/data/top", spool_limit="16MiB")
    (sender.mount / "d").mkdir()
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "d/file").write(blocks(12 * MIB)).catch_up()
        eventually(lambda: temporaries(top / "d"), "the file to go ahead")
        await_quiet(sender)
        assert kept_files(receiver.export) == []
        assert sender.mount_status()["spool_bytes"] >= 12 * MIB

        writer.write(blocks(12 * MIB, seed=1)).catch_up()
        [kept] = kept_files(receiver.export)
        assert kept.parent.parent == top and kept.parent.stat().st_mode & 0o777 == 0o700
        assert published(receiver.export) == {}
        writer.close().catch_up()
        assert_delivered(sender, receiver, {"top/d/file": writer.content})


def test_any_number_of_open_files_go_ahead(site, receiver):
    sender = site.sender(receiver)
    writers = {str(number): Writer(site, sender.mount / str(number)).write(blocks(9 * MIB, seed=number)).catch_up()
               for number in range(6)}
    eventually(lambda: len(temporaries(receiver.export)) >= len(writers), "a temporary for each")
    eventually(lambda: sender.mount_status()["sent_bytes"] >= len(writers) * 7 * MIB, "all of them to go ahead")
    assert names_in(receiver.export) == []
    for writer in writers.values():
        writer.close().catch_up()
    assert_delivered(sender, receiver, {name: writer.content for name, writer in writers.items()})


def test_file_that_fits_the_spool_outlives_the_receivers_hidden_files(site, receiver):
    sender = small_sender(site, receiver, spool_limit="16MiB")
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "file").write(blocks(10 * MIB)).catch_up()
        eventually(lambda: temporaries(receiver.export), "the file to go ahead")
        await_quiet(sender)
        for name in names_in(receiver.export, temporaries=True):
            (receiver.export / name).unlink(missing_ok=True)
        writer.write(blocks(4 * MIB, seed=1)).close().catch_up()
        assert_delivered(sender, receiver, {"file": writer.content})


@pytest.mark.parametrize("change", [
    lambda file: (file.write(b"header", 0), file.write(b"middle", SIZE // 2)),
    lambda file: file.write(noise(2 * BLOCK + 200), 3 * BLOCK - 100),
    lambda file: file.write(blocks(seed=1), 0),
    lambda file: file.truncate(3 * BLOCK + 100),
    lambda file: (file.truncate(3 * BLOCK + 100), file.write(b"beyond a hole", 9 * BLOCK + 5)),
    lambda file: (file.truncate(0), file.write(blocks(12 * MIB, seed=1), 0)),
    lambda file: file.punch(2 * BLOCK + 100, 3 * BLOCK),
], ids=["header_and_middle", "across_blocks", "throughout", "truncate", "truncate_and_seek", "start_again", "punch"])
def test_part_that_has_left_can_be_changed_and_read(sender, receiver, change):
    with open(sender.mount / "file", "w+b", buffering=0) as opened:
        file = Edited(opened)
        file.write(blocks(), 0)
        assert kept_files(receiver.export)
        change(file)
        file.check(0, SIZE)
    assert_delivered(sender, receiver, {"file": file.content})


def test_random_changes_to_a_streamed_file_end_as_in_a_plain_one(sender, receiver):
    choices = random.Random(int(os.environ.get("PENSTOCK_SEED", 1)))
    with open(sender.mount / "file", "w+b", buffering=0) as opened:
        file = Edited(opened)
        file.write(blocks(), 0)
        for step in range(60):
            offset = choices.randrange(SIZE // BLOCK) * BLOCK + choices.choice([0, 1, 4 * KIB, BLOCK - 1])
            length = choices.choice([1, 5000, BLOCK, 2 * BLOCK + 1])
            match choices.choice(["write", "write", "write", "read", "read", "punch", "truncate", "fsync"]):
                case "write":
                    file.write(noise(length, seed=step), offset)
                case "read":
                    file.check(offset, length)
                case "punch":
                    file.punch(offset, length)
                case "truncate":
                    file.truncate(SIZE - offset // 4)
                case "fsync":
                    os.fsync(opened.fileno())
        file.check(0, 2 * SIZE)
    assert_delivered(sender, receiver, {"file": file.content})


@pytest.mark.parametrize("first, renames, last", [
    ("d/file", [("d/file", "other")], "other"),
    ("d/file", [("d", "e")], "e/file"),
    ("d/file.part", [("d/file.part", "d/file")], "d/file"),
    ("d/file", [("d/file", "d/file.part"), ("d/file.part", "d/other")], "d/other"),
    ("d.part/file", [("d.part", "d")], "d/file"),
], ids=["file", "directory", "from_hold", "to_hold_and_back", "directory_from_hold"])
def test_streamed_file_may_be_renamed_meanwhile(site, sender, receiver, first, renames, last):
    (sender.mount / first).parent.mkdir()
    writer = Writer(site, sender.mount / first).write(blocks(12 * MIB)).catch_up()
    for old, new in renames:
        (sender.mount / old).rename(sender.mount / new)
        writer.write(blocks(12 * MIB, seed=new)).catch_up()
        assert published(receiver.export) == {}
    writer.write(b"rewritten", 3 * BLOCK).close().catch_up()
    assert_delivered(sender, receiver, {last: writer.content})


def test_streamed_file_closed_under_a_hold_name_is_published_by_a_rename(sender, receiver):
    content = blocks()
    (sender.mount / "file.part").write_bytes(content)
    sender.wait(expect=1)
    sender.restart()
    assert sender.state_of("file.part") == "held"
    assert published(receiver.export) == {}
    (sender.mount / "file.part").rename(sender.mount / "file")
    assert_delivered(sender, receiver, {"file": content})


def test_streamed_file_unlinked_while_open_stays_usable_and_leaves_nothing(sender, receiver):
    with open(sender.mount / "scratch", "w+b", buffering=0) as opened:
        file = Edited(opened)
        file.write(blocks(12 * MIB), 0)
        os.unlink(opened.name)
        file.write(blocks(12 * MIB, seed=1), 12 * MIB)
        file.check(0, 24 * MIB)
    await_clean(receiver.export)
    assert_delivered(sender, receiver, {})


def test_killed_writers_file_is_held_with_all_its_bytes_and_can_be_published(site, sender, receiver):
    content = blocks()
    path = killed_writers_file(site, sender, content)
    sender.wait(expect=1)
    assert digest_of(path) == digest(content)
    assert published(receiver.export) == {}
    sender.cli("publish", path)
    assert_delivered(sender, receiver, {"held": content})


@pytest.mark.parametrize("remove", [lambda sender, path: sender.cli("discard", path), lambda _, path: path.unlink()],
                         ids=["discard", "rm"])
def test_kept_file_goes_with_the_file_that_is_given_up(site, sender, receiver, remove):
    path = killed_writers_file(site, sender, blocks())
    assert kept_files(receiver.export)
    remove(sender, path)
    await_clean(receiver.export)
    assert_delivered(sender, receiver, {})


def test_sweep_spares_a_kept_file(site, sender, receiver):
    content = blocks()
    path = killed_writers_file(site, sender, content)
    await_quiet(sender)
    kept = kept_files(receiver.export)

    # A younger temporary in the same directory shows when the sweep has been there.
    other = site.sender(receiver)
    writer = Writer(site, other.mount / "abandoned").write(blocks(10 * MIB)).catch_up()
    eventually(lambda: temporaries(receiver.export), "the other file to go ahead")
    other.kill()
    writer.kill()
    receiver.stop()
    receiver.config["receive"]["temporary_lifetime"] = "1s"
    time.sleep(1.1)
    receiver.start()
    eventually(lambda: not temporaries(receiver.export), "the sweep")

    assert kept and kept_files(receiver.export) == kept
    sender.cli("publish", path)
    assert_delivered(sender, receiver, {"held": content})


@pytest.mark.parametrize("part", [bytes(BLOCK), blocks(BLOCK) + bytes(BLOCK)], ids=["all", "every_other_block"])
def test_written_zeros_take_no_room_in_a_full_spool(site, receiver, part):
    sender = small_sender(site, receiver)
    content = part * (3 * LIMIT // BLOCK)
    with open(sender.mount / "file", "wb") as file:
        file.write(content)
    assert_delivered(sender, receiver, {"file": content})
