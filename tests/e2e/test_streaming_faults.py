"""Outages, kills, power cuts and damage, while some blocks of a file exist only at the receiver."""

import errno
import os
import shutil

import pytest

from harness import KIB, MIB, ContentWatcher, digest_of, eventually, run
from harness.environment import with_fault
from harness.spool import watching_the_limit
from harness.streaming import (BLOCK, CRASH_POINTS, LIMIT, LIVE, SIZE, append, assert_delivered, await_clean,
                               await_crash, await_followed, await_full_spool, await_quiet, blocks, deliver, digest,
                               kept_files, patch, patched, published, small_sender)
from harness.writer import Writer


def cut_power(daemon, disk):
    if daemon.running:
        daemon.kill()
    disk.cut_power()
    disk.restore_power()


def crash_at(point):
    return {"PENSTOCK_CRASH_AT": point}


def receiver_on_disk(site):
    disk = site.loop_disk("disk", 128 * MIB)
    receiver = site.receiver(export={"path": disk.path / "data"}, start=False)
    disk.sync()
    return receiver.start(), disk


def rewrite_header_and_middle(writer):
    """Returns the content before, between and after the two writes."""
    stages = [bytes(writer.content)]
    for data, offset in [(b"header", 0), (b"middle", SIZE // 2)]:
        stages.append(bytes(writer.write(data, offset).content))
    return stages


@pytest.mark.parametrize("before", [0, 12 * MIB], ids=["from_the_start", "in_mid_stream"])
def test_writer_waits_for_an_absent_peer_and_goes_on(site, receiver, before):
    sender = small_sender(site, receiver, stall_timeout="60min")
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "file").write(blocks(before)).catch_up()
        receiver.kill()
        writer.write(blocks(seed=1)).close()
        await_full_spool(sender)
        await_quiet(sender)
        assert writer.running

        receiver.start()
        writer.catch_up()
        assert_delivered(sender, receiver, {"file": writer.content}, after_kill=True)


def test_writer_waits_for_room_at_the_destination_and_goes_on(site):
    receiver, disk = receiver_on_disk(site)
    sender = small_sender(site, receiver, stall_timeout="60min")
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "file").write(blocks(12 * MIB)).catch_up()
        await_quiet(sender)
        ballast = disk.fill()
        writer.write(blocks(seed=1)).close()
        sender.await_problem("no space left")
        await_full_spool(sender)
        assert writer.running

        ballast.unlink()
        writer.catch_up()
        assert_delivered(sender, receiver, {"file": writer.content})


def test_outage_beyond_the_deadline_gives_enospc_and_the_file_is_held_with_its_bytes(site, receiver):
    sender = small_sender(site, receiver, stall_timeout=2)
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "file").write(blocks(12 * MIB)).catch_up()
        receiver.kill()
        assert writer.write(blocks(seed=1)).close().outcome() == errno.ENOSPC
        size = sender.await_state("file", "held")["size"]
        assert size >= 12 * MIB

        receiver.start()
        sender.wait(expect=1)
        assert published(receiver.export) == {}
        sender.cli("publish", sender.mount / "file")
        assert_delivered(sender, receiver, {"file": writer.content[:size]}, after_kill=True)


def publish_what_is_held(sender, receiver, name, stages, least_size):
    """The file must be held with a prefix of one of `stages`, and then arrive with just that."""
    sender.wait(expect=1)
    assert sender.state_of(name) == "held"
    assert published(receiver.export) == {}
    held = (sender.mount / name).read_bytes()
    assert len(held) >= least_size
    assert digest(held) in [digest(stage[:len(held)]) for stage in stages]
    sender.cli("publish", sender.mount / name)
    assert_delivered(sender, receiver, {name: held}, after_kill=True)


def test_streamed_file_open_when_the_daemon_died_is_held_with_a_prefix(site, receiver):
    sender = small_sender(site, receiver)
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "file").write(blocks()).catch_up()
        sender.kill()
        writer.kill()
        sender.start()
        publish_what_is_held(sender, receiver, "file", [writer.content], SIZE - LIMIT)


def sender_on_disk(site, receiver, env=None):
    disk = site.loop_disk("disk", 128 * MIB)
    sender = small_sender(site, receiver, start=False, spool=disk.path / "spool", hold=["*.part"])
    sender.config["state_dir"] = disk.path / "state"
    return sender.start(env), disk


def reboot(sender, disk):
    """Holes and lengths reach the disk with ext4's journal, which anybody's sync commits. Data does not."""
    with open(disk.path / "bystander", "wb") as file:
        os.fsync(file.fileno())
    cut_power(sender, disk)
    shutil.rmtree(sender.config["socket"].parent)
    sender.config["socket"].parent.mkdir()
    sender.start(with_fault("rebooted"))


def publish_after_reboot(sender, receiver):
    """Returns what "file" is held with."""
    with watching_the_limit(sender):
        sender.wait(expect=1)
        assert sender.state_of("file") == "held"
        assert published(receiver.export) == {}
        held = (sender.mount / "file").read_bytes()
        sender.cli("acknowledge")
        sender.cli("publish", sender.mount / "file")
        assert_delivered(sender, receiver, {"file": held}, after_kill=True)
    return held


def test_senders_power_cut_keeps_all_that_was_synced_of_a_streamed_file(site, receiver):
    sender, disk = sender_on_disk(site, receiver)
    synced = blocks()
    with watching_the_limit(sender):
        Writer(site, sender.mount / "file").write(synced).fsync().write(blocks(12 * MIB, seed=1)).catch_up()
    reboot(sender, disk)
    assert digest(publish_after_reboot(sender, receiver)[:len(synced)]) == digest(synced)


def fill_with_small_files_until_the_crash(sender):
    with pytest.raises(OSError):
        for number in range(LIMIT // (100 * KIB)):
            (sender.mount / f"{number}.part").write_bytes(blocks(100 * KIB))
    await_crash(sender)


def test_senders_power_cut_just_after_synced_blocks_have_left_loses_none(site, receiver):
    sender, disk = sender_on_disk(site, receiver, crash_at("spool.after_punch"))
    # What leaves fits one batch, and small files never leave. The start of another batch would sync the ledger too.
    synced = blocks(3 * BLOCK)
    Writer(site, sender.mount / "file").write(synced).fsync().catch_up()
    fill_with_small_files_until_the_crash(sender)
    reboot(sender, disk)
    assert digest_of(sender.mount / "file") == digest(synced)


@pytest.mark.parametrize("point", CRASH_POINTS["sender_behind_a_held_version"])
def test_senders_power_cut_just_after_a_held_version_was_trimmed_keeps_the_synced_append(site, receiver, point):
    sender, disk = sender_on_disk(site, receiver, crash_at(point))
    # Less than a block, so that no batch starts. The patch moves the append out of the held version's blob.
    first, more = blocks(200 * KIB), blocks(300 * KIB, seed=1)
    writer = Writer(site, sender.mount / "file.part").write(first).reopen().write(more).fsync()
    writer.write(b"header", 0).catch_up()
    fill_with_small_files_until_the_crash(sender)
    reboot(sender, disk)
    assert digest_of(sender.mount / "file.part") in (digest(first + more), digest(writer.content))


def test_senders_power_cut_just_after_a_synced_block_has_come_back_keeps_it(site, receiver):
    sender, disk = sender_on_disk(site, receiver)
    synced = blocks()
    writer = Writer(site, sender.mount / "file").write(synced).fsync().write(b"patch", 3 * BLOCK + 5).catch_up()
    run("sync", sender.mount)  # The ledger, and not the file.
    reboot(sender, disk)
    assert digest(publish_after_reboot(sender, receiver)) in (digest(synced), digest(writer.content))


def test_receivers_power_cut_loses_nothing_of_a_streamed_file(site):
    receiver, disk = receiver_on_disk(site)
    sender = small_sender(site, receiver)
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "file").write(blocks()).catch_up()
        cut_power(receiver, disk)
        receiver.start()
        writer.write(blocks(12 * MIB, seed=1))
        rewrite_header_and_middle(writer)
        writer.close().catch_up()
        assert_delivered(sender, receiver, {"file": writer.content}, after_kill=True)
    cut_power(receiver, disk)
    assert published(receiver.export) == {"file": digest(writer.content)}


def flip_a_bit_in_each_block(path):
    with open(path, "r+b", buffering=0) as file:
        for offset in range(100, path.stat().st_size, BLOCK):
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)


damages = pytest.mark.parametrize("damage", [os.unlink, flip_a_bit_in_each_block, lambda path: os.truncate(path, 100)],
                                  ids=["removed", "overwritten", "truncated"])


def assert_lost_until_discarded(sender, receiver):
    assert "lost" in sender.wait(expect=1).output
    assert sender.state_of("file") == "lost"
    assert published(receiver.export) == {}
    sender.cli("discard", sender.mount / "file")
    await_clean(receiver.export)
    assert_delivered(sender, receiver, {})


@damages
def test_damaged_kept_file_fails_the_writer_and_is_never_published(site, receiver, damage):
    sender = small_sender(site, receiver)
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "file").write(blocks()).catch_up()
        await_quiet(sender)
        [kept] = kept_files(receiver.export)
        damage(kept)
        assert writer.write(blocks(seed=1)).close().outcome() == errno.EIO
        assert_lost_until_discarded(sender, receiver)


@damages
def test_kept_file_damaged_after_the_close_gives_lost_and_is_never_published(site, receiver, damage):
    sender = small_sender(site, receiver, hold=["*.part"])
    with watching_the_limit(sender):
        (sender.mount / "file.part").write_bytes(blocks())
        sender.await_state("file.part", "held")
        await_quiet(sender)
        [kept] = kept_files(receiver.export)
        damage(kept)
        (sender.mount / "file.part").rename(sender.mount / "file")
        assert_lost_until_discarded(sender, receiver)


def sender_and_watcher(site, receiver, env=None):
    """A sender with the directory "d", and a watcher of that at the destination, where no kept file lies."""
    sender = small_sender(site, receiver, start=False, settle="20ms").start(env)
    (sender.mount / "d").mkdir()
    return sender, ContentWatcher(receiver.export / "d")


@pytest.mark.parametrize("point", CRASH_POINTS["sender_while_open"])
def test_sender_killed_in_mid_stream_holds_the_file_with_the_right_bytes(site, receiver, point):
    sender, watcher = sender_and_watcher(site, receiver, crash_at(point))
    with watcher, watching_the_limit(sender):
        writer = Writer(site, sender.mount / "d/file").write(blocks())
        stages = rewrite_header_and_middle(writer)
        await_crash(sender)
        writer.kill()
        sender.start()
        publish_what_is_held(sender, receiver, "d/file", stages, LIMIT // 2)
    assert set(watcher.seen["file"]) == {digest_of(receiver.export / "d/file")}


@pytest.mark.parametrize("point", CRASH_POINTS["sender_after_close"])
def test_sender_killed_after_the_receipt_still_releases_the_kept_file(site, receiver, point):
    sender, watcher = sender_and_watcher(site, receiver, crash_at(point))
    with watcher, watching_the_limit(sender):
        writer = Writer(site, sender.mount / "d/file").write(blocks())
        rewrite_header_and_middle(writer)
        writer.close().catch_up()
        await_crash(sender)
        sender.start()
        assert_delivered(sender, receiver, {"d/file": writer.content}, after_kill=True)
        assert digest_of(sender.mount / "d/file") == digest(writer.content)
    assert set(watcher.seen["file"]) == {digest(writer.content)}


@pytest.mark.parametrize("point", CRASH_POINTS["sender_in_append"])
def test_sender_killed_while_it_completes_an_append_still_delivers_it(site, receiver, point):
    sender, watcher = sender_and_watcher(site, receiver)
    old, line = blocks(), b"a line\n"
    with watcher, watching_the_limit(sender):
        (sender.mount / "d/file").write_bytes(old)
        sender.wait()
        sender.stop()
        receiver.stop()
        sender.start(crash_at(point))
        append(sender.mount / "d/file", line)
        eventually(lambda: sender.state_of("d/file") in ("queued", "sending"), "the append to be sealed")
        receiver.start()
        await_crash(sender)
        sender.start()
        assert_delivered(sender, receiver, {"d/file": old + line}, after_kill=True)
    assert set(watcher.seen["file"]) <= {digest(old), digest(old + line)}


def test_senders_power_cut_after_it_has_completed_a_synced_append_still_delivers_it(site, receiver):
    sender, disk = sender_on_disk(site, receiver)
    old, line = blocks(), b"a line\n"
    deliver(sender, "file", old)
    sender.stop()
    receiver.stop()
    sender.start(crash_at("spool.before_send"))
    append(sender.mount / "file", line)
    run("sync", sender.mount / "file")
    receiver.start()
    await_crash(sender)
    reboot(sender, disk)
    sender.cli("acknowledge")
    assert_delivered(sender, receiver, {"file": old + line}, after_kill=True)


@pytest.mark.parametrize("point", CRASH_POINTS["receiver_in_stream"])
def test_receiver_killed_in_a_stream_goes_unnoticed_by_the_writer(site, point):
    receiver = site.receiver(start=False).start(crash_at(point))
    sender, watcher = sender_and_watcher(site, receiver)
    with watcher, watching_the_limit(sender):
        writer = Writer(site, sender.mount / "d/file").write(blocks())
        rewrite_header_and_middle(writer)
        writer.close()
        await_crash(receiver)
        receiver.start()
        writer.catch_up()
        assert_delivered(sender, receiver, {"d/file": writer.content}, after_kill=True)
    assert set(watcher.seen["file"]) == {digest(writer.content)}


@pytest.mark.parametrize("change", ["append", "patch"])
@pytest.mark.parametrize("point", CRASH_POINTS["receiver_in_change"])
def test_receiver_killed_while_it_builds_a_changed_version_shows_only_whole_ones(site, receiver, point, change):
    sender, watcher = sender_and_watcher(site, receiver)
    old, line = blocks(), b"a line\n"
    new = patched(old, line, SIZE if change == "append" else SIZE // 2)
    with watcher, watching_the_limit(sender):
        deliver(sender, "d/file", old)
        receiver.stop()
        receiver.start(crash_at(point))
        if change == "append":
            append(sender.mount / "d/file", line)
        else:
            patch(sender.mount / "d/file", line, SIZE // 2)
        await_crash(receiver)
        assert published(receiver.export) == {"d/file": digest(old)}
        receiver.start()
        assert_delivered(sender, receiver, {"d/file": new}, after_kill=True)
    assert set(watcher.seen["file"]) <= {digest(old), digest(new)}


@pytest.mark.parametrize("point", CRASH_POINTS["receiver_in_live_file"])
def test_receiver_killed_while_it_extends_a_live_file_leaves_a_prefix_and_goes_on(site, point):
    receiver = site.receiver(start=False).start(crash_at(point))
    sender = small_sender(site, receiver, **LIVE)
    log = receiver.export / "job.log"
    with watching_the_limit(sender):
        writer = Writer(site, sender.mount / "job.log").write(b"first line\n").catch_up()
        eventually(lambda: not receiver.running or log.exists(), "the log to appear")
        writer.write(blocks(2 * BLOCK + 5)).catch_up()
        await_crash(receiver)
        seen = log.read_bytes() if log.exists() else b""
        assert digest(seen) == digest(writer.content[:len(seen)])

        writer.write(b"written in the outage\n").catch_up()
        receiver.start()
        await_followed(log, writer.content)
        writer.write(b"last line\n").close().catch_up()
        assert_delivered(sender, receiver, {"job.log": writer.content}, after_kill=True)
