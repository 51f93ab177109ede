"""No marker, renamed directory or symbolic link is ever at the destination without its data."""

import os
import shutil

import pytest

from harness import KIB, MIB, assert_same_tree, eventually, names_in, noise
from harness.environment import with_fault
from harness.order import DIRECTORY, Link, OutOfOrder, file_with, observed_receiver
from harness.pipeline import Pipeline

# Each story plays in a directory of its own. What it does before its `yield` is delivered before it goes on.
STORIES = []


def story(function):
    STORIES.append(function)
    return function


@story
def marker_made(pipeline, top):
    yield
    pipeline.write_shards(top)
    pipeline.mark(f"{top}/RUN_COMPLETE")


@story
def markers_at_two_levels(pipeline, top):
    yield
    pipeline.write_shards(f"{top}/part")
    pipeline.mark(f"{top}/part/part.done")
    pipeline.mark(f"{top}/_SUCCESS")


@story
def marker_renamed_to(pipeline, top):
    yield
    pipeline.write_shards(top)
    pipeline.mark(f"{top}/.metadata", b"3 shards", via=f"{top}/.metadata.tmp")


@story
def delivered_file_renamed_to_a_marker(pipeline, top):
    pipeline.write(f"{top}/RUNNING")
    yield
    pipeline.write_shards(top)
    pipeline.mark(f"{top}/DONE", via=f"{top}/RUNNING")


@story
def marker_rewritten(pipeline, top):
    pipeline.write(f"{top}/step9/shard")
    pipeline.sender.wait()
    pipeline.mark(f"{top}/latest", b"step9")
    yield
    pipeline.write_shards(f"{top}/step10")
    pipeline.mark(f"{top}/latest", b"step10")


@story
def marker_after_new_versions(pipeline, top):
    pipeline.write(f"{top}/large")
    yield
    pipeline.write_shards(top)
    pipeline.mark(f"{top}/CopyComplete.txt", b"copied")


@story
def young_directory_renamed(pipeline, top):
    yield
    pipeline.write_shards(f"{top}/new")
    pipeline.rename(f"{top}/new", f"{top}/done")


@story
def half_sent_directory_renamed(pipeline, top):
    pipeline.write(f"{top}/new/first")
    yield
    pipeline.write_shards(f"{top}/new")
    pipeline.sender.wait(f"{top}/new", timeout=0.05, expect=None)  # It ends the settling.
    pipeline.write(f"{top}/new/last", 100 * KIB)
    pipeline.rename(f"{top}/new", f"{top}/done")


@story
def directory_renamed_from_a_hold_name(pipeline, top):
    yield
    pipeline.write_shards(f"{top}/run.part")
    pipeline.rename(f"{top}/run.part", f"{top}/run")


@story
def nested_directories_renamed(pipeline, top):
    yield
    pipeline.write_shards(f"{top}/outer.tmp/inner.tmp")
    pipeline.rename(f"{top}/outer.tmp/inner.tmp", f"{top}/outer.tmp/inner", promise=False)
    pipeline.rename(f"{top}/outer.tmp", f"{top}/outer")


@story
def young_directory_renamed_inside_an_old_one_that_is_renamed(pipeline, top):
    pipeline.write(f"{top}/new/first")
    yield
    pipeline.write_shards(f"{top}/new/attempt")
    pipeline.rename(f"{top}/new/attempt", f"{top}/new/task", promise=False)
    pipeline.rename(f"{top}/new", f"{top}/done")


@story
def directory_moved_to_another_and_marked(pipeline, top):
    pipeline.write(f"{top}/_temporary/attempt/first")
    yield
    pipeline.write_shards(f"{top}/_temporary/attempt")
    pipeline.rename(f"{top}/_temporary/attempt", f"{top}/output/task")
    pipeline.mark(f"{top}/output/_SUCCESS")


@story
def latest_replaced(pipeline, top):
    pipeline.write(f"{top}/ckpt-1/shard")
    pipeline.sender.wait()
    pipeline.link(f"{top}/latest", "ckpt-1")
    yield
    pipeline.write_shards(f"{top}/ckpt-2")
    pipeline.link(f"{top}/latest", "ckpt-2", via=f"{top}/next")


@story
def links_of_any_name(pipeline, top):
    yield
    pipeline.write_shards(f"{top}/data")
    pipeline.link(f"{top}/links/file", "../data/large")
    pipeline.link(f"{top}/links/directory", "../data")
    pipeline.link(f"{top}/links/absolute", f"{pipeline.mount}/{top}/data/large")
    pipeline.link(f"{top}/links/chain", "file")


@story
def link_to_a_renamed_directory(pipeline, top):
    yield
    pipeline.write_shards(f"{top}/new")
    pipeline.rename(f"{top}/new", f"{top}/done")
    pipeline.link(f"{top}/best", "done")


def begin(pipeline):
    """Plays the stories up to their `yield`, and returns a function that plays the rest."""
    playing = [one(pipeline, one.__name__) for one in STORIES]
    for one in playing:
        next(one)
    pipeline.sender.wait()

    def go_on():
        for one in playing:
            next(one, None)
        pipeline.await_sealed()

    return go_on


def slow(site, rate="16MiB/s", mount=None, **options):
    return Pipeline(site, mount={"rate_limit": rate, "hold": ["*.part"], **(mount or {})}, **options)


def finish(pipeline):
    pipeline.finish()
    assert names_in(pipeline.export) == names_in(pipeline.mount)


def await_progress(observer):
    commits = observer.commits
    eventually(lambda: not observer.unseen() or observer.commits >= commits + 8, "more to arrive")


def test_order_holds_over_a_slow_link(site):
    pipeline = slow(site, mount={"settle": "30s"})  # So all is still young when `wait` sends it off.
    begin(pipeline)()
    finish(pipeline)


@pytest.mark.parametrize("settle", ["0ms", "1s"])
def test_barriers_go_in_order_although_nobody_waits(site, settle):
    pipeline = slow(site, mount={"settle": settle})
    begin(pipeline)()
    pipeline.observer.await_all()
    finish(pipeline)


def test_order_holds_through_an_outage_in_which_the_sender_is_killed_and_restarted(site):
    pipeline = slow(site)
    go_on = begin(pipeline)
    pipeline.receiver.kill()
    go_on()
    pipeline.sender.kill()
    pipeline.sender.start().restart()
    pipeline.receiver.start()
    finish(pipeline)


@pytest.mark.parametrize("side", ["sender", "receiver"])
def test_order_holds_when_a_daemon_ends_in_mid_transfer(site, side):
    pipeline = slow(site, mount={"settle": "20ms"})
    go_on = begin(pipeline)
    pipeline.receiver.stop()
    go_on()
    pipeline.receiver.start()
    daemon = getattr(pipeline, side)
    for end in (daemon.kill, daemon.stop, daemon.kill):
        await_progress(pipeline.observer)
        end()
        daemon.start()
    finish(pipeline)


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def test_announcement_that_survives_the_receivers_power_cut_has_its_data(site):
    disk = site.loop_disk("disk", 128 * MIB)
    pipeline = slow(site, export={"path": disk.path / "data"}, mount={"settle": "20ms"})
    disk.sync()
    go_on = begin(pipeline)
    pipeline.receiver.stop()
    go_on()
    observer = pipeline.observer
    for _ in range(3):
        unseen = observer.unseen()
        pipeline.receiver.start()
        eventually(lambda: not unseen or observer.unseen() != unseen, "an announcement")
        with observer.looking_away():
            pipeline.receiver.kill()
            # The worst case: ext4 commits its journal, and so every name, but writes no data that is not synced.
            (disk.path / "unrelated").touch()
            sync(disk.path / "unrelated")
            disk.cut_power()
            disk.restore_power()
    pipeline.receiver.start()
    finish(pipeline)


class Node:
    """A pipeline whose sender can lose power."""

    def __init__(self, site, **options):
        self.disk = site.loop_disk("disk", 256 * MIB)
        self.pipeline = slow(site, state_dir=self.disk.path / "state", mount={"spool": self.disk.path / "spool"},
                             **options)

    def reboot(self):
        sender = self.pipeline.sender
        sender.kill()
        self.disk.cut_power()
        self.disk.restore_power()
        shutil.rmtree(sender.config["socket"].parent)
        sender.config["socket"].parent.mkdir()
        sender.start(with_fault("rebooted"))
        sender.cli("acknowledge")


def test_order_holds_through_the_senders_power_cuts(site):
    node = Node(site)
    pipeline = node.pipeline
    go_on = begin(pipeline)
    pipeline.receiver.stop()
    go_on()
    node.disk.sync()
    node.reboot()
    pipeline.receiver.start()
    await_progress(pipeline.observer)
    node.reboot()
    finish(pipeline)


def test_synced_marker_does_not_announce_data_that_the_senders_power_cut_took(site):
    node = Node(site, start=False)
    pipeline = node.pipeline
    pipeline.write_shards("run")
    pipeline.mark("run/DONE", b"done")
    pipeline.await_sealed()
    sync(pipeline.mount / "run/DONE")
    node.reboot()
    pipeline.receiver.start()

    # A sync(1) elsewhere on the machine may have saved the data.
    status = pipeline.sender.wait(expect=None).returncode
    damaged = [name for name, entry in pipeline.sender.ls().items() if entry["state"] in ("held", "lost")]
    assert (status, pipeline.observer.unseen()) == ((1, ["run/DONE"]) if damaged else (0, []))
    for name in damaged:
        pipeline.write_again(name)
    finish(pipeline)


def test_markers_of_the_sites_choice_wait(site):
    pipeline = slow(site, "4MiB/s", mount={"markers": ["*.ready", "EOF"]})
    pipeline.write_shards("run")
    pipeline.mark("run/run7.ready")
    pipeline.mark("run/EOF", b"end", via="run/end")
    finish(pipeline)


def test_put_sends_markers_last(site, source):
    pipeline = slow(site, "4MiB/s")
    files = {"run/DONE": b"", "run/a/DONE": b"", "run/a/shard": noise(MIB + 1), "run/z": noise(100 * KIB)}
    for name, content in files.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(content)
    for marker, data in {"run/DONE": ["run/a/shard", "run/z"], "run/a/DONE": ["run/a/shard"]}.items():
        pipeline.observer.promise(marker, file_with(b""), {name: file_with(files[name]) for name in data})
    pipeline.sender.cli("put", "-r", source / "run", pipeline.mount)
    assert pipeline.observer.unseen() == []
    assert_same_tree(pipeline.export, source)


@pytest.mark.parametrize("thing, announce", [
    (file_with(b""), lambda path: path.write_bytes(b"")),
    (Link("data"), lambda path: path.symlink_to("data")),
    (DIRECTORY, lambda path: (path.parent / "new").rename(path)),
], ids=["file", "link", "directory"])
def test_observer_objects_to_a_wrong_order_that_lasted_only_while_it_looked_away(site, thing, announce):
    receiver, observer = observed_receiver(site)
    sender = site.sender(receiver)
    (sender.mount / "new").mkdir()
    (sender.mount / "new/file").write_bytes(b"")
    observer.promise("early", thing, {"data": file_with(b"late")})
    with pytest.raises(OutOfOrder, match=r"early was in the commit log before \['data'\]"), observer.looking_away():
        announce(sender.mount / "early")
        sender.wait()
        (sender.mount / "data").write_bytes(b"late")
        sender.wait()


def test_observer_objects_to_data_with_wrong_bytes(site):
    receiver, observer = observed_receiver(site, start=False)
    observer.promise("DONE", file_with(b""), {"data": file_with(b"right")})
    (receiver.export / "data").write_bytes(b"wrong")
    (receiver.export / "DONE").write_bytes(b"")
    with pytest.raises(OutOfOrder, match=r"DONE was in the export without \['data'\]"):
        observer.check()
