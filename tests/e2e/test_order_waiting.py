"""What a barrier waits for, how that shows, and what ends the wait."""

import os
import re
import shutil

import pytest

from harness import KIB, MIB, eventually, names_in, require_root, run, snapshot
from harness.order import file_with, leftovers
from harness.pipeline import Pipeline


def crawling(site, **options):
    """A pipeline on which what write_endless() writes takes longer than any test may, while small files pass."""
    return Pipeline(site, buffer_size="4KiB", mount={"rate_limit": "64KiB/s", "settle": "20ms"}, **options)


def write_endless(pipeline, path):
    pipeline.write(path, 12 * MIB)


def hasten_and_finish(pipeline):
    pipeline.limit_rate("unlimited")
    pipeline.finish()


def mark(pipeline):
    pipeline.mark("run/DONE")
    return "run/DONE"


def link(pipeline):
    pipeline.link("best", "run")
    return "best"


def rename(pipeline):
    pipeline.rename("run", "final")
    return "final"


def hold(pipeline, path, **identity):
    """Kills the writer of a file, which until then has written what the promises count on."""
    (pipeline.mount / path).parent.mkdir(exist_ok=True)
    run("sh", "-c", 'exec 3>"$0"; printf half >&3; kill -KILL $$', pipeline.mount / path, expect=-9, **identity)
    pipeline.files[path] = b"half"
    pipeline.sender.await_state(path, "held")


def lose(pipeline, path):
    """Damages a file in the spool. The sender finds that out only when it sends the file."""
    pipeline.receiver.stop()
    pipeline.write(path, 1000)
    pipeline.await_sealed()
    pipeline.sender.stop()
    content = pipeline.files[path]
    [copy] = [file for file in (pipeline.sender.spool / "data").iterdir() if content in file.read_bytes()]
    with open(copy, "r+b") as file:
        file.seek(file.read().index(content))
        file.write(bytes([content[0] ^ 1]))
    pipeline.receiver.start()
    pipeline.sender.start()


def block(pipeline, path):
    """Appends to a name under which the destination has something else."""
    for root, content in ((pipeline.export, b"somebody else's"), (pipeline.mount, b"ours")):
        (root / path).parent.mkdir(exist_ok=True)
        with open(root / path, "ab") as file:
            file.write(content)
    pipeline.files[path] = b"ours"


def assert_blocked_by(pipeline, barrier, culprit):
    """`wait`, `ls` and `status` must all give the culprit as the barrier's cause."""
    sender, path = pipeline.sender, str(pipeline.mount / barrier)
    waited = sender.wait(barrier, expect=1).output
    assert path in waited and culprit in waited
    assert barrier in pipeline.observer.unseen()
    listed = sender.ls()[barrier]
    assert listed["state"] == "blocked" and culprit in listed["error"]
    [troubled] = [entry for entry in sender.mount_status()["troubled"] if entry["path"] == path]
    assert troubled["state"] == "blocked" and culprit in troubled["error"]


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("announce", [mark, link, rename])
def test_waiting_barrier_names_its_data_and_lets_unrelated_files_pass(site, announce):
    pipeline = crawling(site)
    sender = pipeline.sender
    write_endless(pipeline, "run/raw3")
    barrier = announce(pipeline)
    pipeline.write("other/file")
    pipeline.mark("other/DONE")
    pipeline.write("beside")
    sender.wait("other", "beside")
    assert pipeline.observer.unseen() == [barrier]

    [waiting] = eventually(lambda: sender.mount_status()["waiting"], "the barrier to be listed")
    assert (waiting["path"], waiting["state"]) == (str(pipeline.mount / barrier), "queued")
    assert "raw3" in waiting["error"]
    assert sender.status()["problems"] == []
    assert waiting["error"] in words(sender.cli("status").stdout)
    assert waiting["error"] in words(sender.wait(barrier, timeout=0.3, expect=3).output)
    listed = sender.ls()[barrier]
    assert (listed["state"], listed["error"]) == ("queued", waiting["error"])
    assert waiting["error"] in words(sender.cli("ls").stdout)

    hasten_and_finish(pipeline)
    assert sender.mount_status()["waiting"] == []


def test_marker_neither_holds_up_nor_awaits_files_that_are_written_after_it(site):
    pipeline = crawling(site)
    write_endless(pipeline, "slow/raw")
    pipeline.mark("slow/DONE")
    pipeline.write("slow/later")
    pipeline.write("quick/raw")
    pipeline.mark("quick/DONE")
    write_endless(pipeline, "quick/later")
    pipeline.sender.wait("slow/later", "quick/DONE")
    assert pipeline.observer.unseen() == ["slow/DONE"]
    assert not (pipeline.export / "quick/later").exists()


def publish(pipeline, path):
    pipeline.sender.cli("publish", pipeline.mount / path)


def write_again(pipeline, path):
    pipeline.write_again(path)


def discard(pipeline, path):
    pipeline.observer.withdraw(path)
    del pipeline.files[path]
    pipeline.sender.cli("discard", pipeline.mount / path)


def remove(pipeline, path):
    pipeline.observer.withdraw(path)
    del pipeline.files[path]
    (pipeline.mount / path).unlink()


@pytest.mark.parametrize("trouble, announce, cure", [
    (hold, mark, publish), (hold, mark, write_again), (hold, mark, remove), (lose, mark, write_again),
    (lose, mark, discard), (block, mark, publish), (hold, link, publish), (hold, rename, publish),
])
def test_troubled_file_blocks_the_barrier_until_it_is_cured(site, trouble, announce, cure):
    pipeline = Pipeline(site)
    trouble(pipeline, "run/raw3")
    pipeline.write("run/good")
    barrier = announce(pipeline)
    assert_blocked_by(pipeline, barrier, "raw3")
    pipeline.sender.restart()
    assert_blocked_by(pipeline, barrier, "raw3")
    cure(pipeline, "final/raw3" if announce is rename else "run/raw3")
    pipeline.finish()


@pytest.mark.parametrize("trouble, announce", [(hold, mark), (block, mark), (hold, link), (lose, rename)])
def test_publish_overrules_a_blocked_barrier(site, trouble, announce):
    pipeline = Pipeline(site)
    trouble(pipeline, "run/raw3")
    pipeline.write("run/good")
    barrier = announce(pipeline)
    pipeline.sender.wait(expect=1)
    assert pipeline.observer.unseen() == [barrier]

    culprit = "final/raw3" if announce is rename else "run/raw3"
    state = pipeline.sender.state_of(culprit)
    pipeline.observer.withdraw(culprit)
    publish(pipeline, barrier)
    pipeline.observer.await_all()
    assert culprit in pipeline.sender.wait(expect=1).output
    assert pipeline.sender.state_of(culprit) == state


@pytest.mark.parametrize("announce, state", [(mark, "sending"), (link, "sending"), (rename, "sending"),
                                             (rename, "queued")])
def test_publish_overrules_a_waiting_barrier(site, announce, state):
    pipeline = crawling(site)
    if state == "queued":
        pipeline.sender.cli("pause")
    write_endless(pipeline, "run/raw3")
    pipeline.sender.await_state("run/raw3", state)
    barrier = announce(pipeline)
    pipeline.await_sealed()
    culprit = "final/raw3" if announce is rename else "run/raw3"
    pipeline.observer.withdraw(culprit)
    publish(pipeline, barrier)
    pipeline.sender.cli("resume")
    pipeline.observer.await_all()
    assert not (pipeline.export / culprit).exists()
    hasten_and_finish(pipeline)


@pytest.mark.parametrize("writer, announcer, blocks", [
    (60001, 60001, True), (60001, 0, True), (60001, 60002, False), (0, 60002, False),
], ids=["own", "roots_marker", "another_users", "roots_file"])
def test_held_file_blocks_only_the_markers_of_its_user_and_of_root(site, writer, announcer, blocks):
    require_root()
    pipeline = Pipeline(site)
    (pipeline.mount / "run").mkdir()
    (pipeline.mount / "run").chmod(0o1777)
    hold(pipeline, "run/raw3", user=writer, cwd="/")
    run("sh", "-c", ': >"$0"', pipeline.mount / "run/DONE", user=announcer, cwd="/")
    pipeline.sender.wait("run/DONE", expect=1 if blocks else 0)
    assert pipeline.sender.state_of("run/DONE") == ("blocked" if blocks else "delivered")
    assert names_in(pipeline.export / "run") == ([] if blocks else ["DONE"])


def test_marker_waits_for_another_users_file_that_is_on_its_way(site):
    require_root()
    pipeline = Pipeline(site, mount={"rate_limit": "4MiB/s"})
    pipeline.write_shards("run")
    (pipeline.mount / "run").chmod(0o1777)
    os.chown(pipeline.mount / "run/large", 60001, 60001)
    pipeline.observer.promise("run/DONE", file_with(b""), pipeline.below("run"))
    run("sh", "-c", ': >"$0"', pipeline.mount / "run/DONE", user=60002, cwd="/")
    pipeline.finish()


def test_open_files_and_hold_names_do_not_hold_up_a_marker(site):
    pipeline = Pipeline(site, mount={"hold": ["*.part"]})
    pipeline.write("run/raw")
    (pipeline.mount / "run/scratch.part").write_text("never published")
    (pipeline.mount / "run/more.part").mkdir()
    (pipeline.mount / "run/more.part/file").write_text("nor this")
    with open(pipeline.mount / "run/log", "wb", buffering=0) as log:
        log.write(b"still open")
        pipeline.mark("run/DONE")
        pipeline.sender.wait("run/DONE")
        assert pipeline.observer.unseen() == []
        assert names_in(pipeline.export / "run") == ["DONE", "raw"]


def test_default_markers_are_ordinary_names_where_the_site_has_its_own(site):
    pipeline = Pipeline(site, mount={"markers": ["*.ready"]})
    hold(pipeline, "run/raw3")
    pipeline.write("run/DONE")
    pipeline.mark("run/run.ready")
    pipeline.sender.wait("run/DONE")
    assert_blocked_by(pipeline, "run/run.ready", "raw3")


@pytest.mark.parametrize("overruled", [False, True], ids=["awaited", "published"])
def test_removal_waits_for_earlier_changes_unless_it_is_published(site, overruled):
    pipeline = crawling(site, export={"allow_delete": True})
    old, new = pipeline.export / "old", pipeline.export / "new"
    (pipeline.mount / "old").write_text("the only good state")
    pipeline.sender.wait()
    write_endless(pipeline, "new")
    (pipeline.mount / "old").unlink()
    pipeline.sender.wait(timeout=0.3, expect=3)
    assert old.exists()
    [waiting] = eventually(lambda: pipeline.sender.mount_status()["waiting"], "the removal to be listed")
    assert waiting["path"] == str(pipeline.mount / "old") and "new" in waiting["error"]
    if overruled:
        publish(pipeline, "old")
        eventually(lambda: not old.exists(), "the removal")
        assert not new.exists()
    else:
        def has_one_of_them():
            assert old.exists() or new.exists()

        pipeline.observer.always(has_one_of_them)
    hasten_and_finish(pipeline)
    assert names_in(pipeline.export) == ["new"]


def test_held_file_does_not_delay_a_removal(site):
    pipeline = Pipeline(site, export={"allow_delete": True})
    pipeline.write("old")
    pipeline.sender.wait()
    hold(pipeline, "new")
    (pipeline.mount / "old").unlink()
    pipeline.sender.wait(expect=1)
    assert names_in(pipeline.export) == []


@pytest.mark.parametrize("age", ["young", "delivered"])
def test_directory_renamed_onto_a_foreign_one_is_blocked_and_merges_nothing(site, age):
    pipeline = Pipeline(site)
    (pipeline.export / "done").mkdir()
    for name in ("shard0", "shard9"):
        (pipeline.export / "done" / name).write_text("of an older run")
    foreign = snapshot(pipeline.export / "done")
    for name in ("shard0", "shard1"):
        pipeline.write(f"new/{name}")
    if age == "delivered":
        pipeline.sender.wait()
    pipeline.rename("new", "done", promise=False)
    assert str(pipeline.mount / "done") in pipeline.sender.wait(expect=1).output
    assert pipeline.sender.state_of("done") == "blocked"
    assert snapshot(pipeline.export / "done") == foreign

    pipeline.rename("done", "done2")
    pipeline.finish()
    assert snapshot(pipeline.export / "done") == foreign
    assert sorted(os.listdir(pipeline.export)) == ["done", "done2"]


@pytest.mark.parametrize("age", ["young", "delivered"])
def test_directory_renamed_onto_one_that_the_export_kept_merges_with_it(site, age):
    pipeline = Pipeline(site, mount={"rate_limit": "4MiB/s"})
    for name in ("medium", "sub/small", "sub/old", "DONE"):
        pipeline.write(f"done/{name}", KIB)
    pipeline.sender.wait()
    shutil.rmtree(pipeline.mount / "done")
    pipeline.files = {"done/sub/old": pipeline.files["done/sub/old"]}
    pipeline.write_shards("new")
    pipeline.write("new/DONE")
    if age == "delivered":
        pipeline.sender.wait()
    data = {f"done/{path.removeprefix('new/')}": thing for path, thing in pipeline.below("new").items()}
    pipeline.observer.promise("done/DONE", data.pop("done/DONE"), data)
    pipeline.rename("new", "done", promise=False)
    pipeline.finish()
    assert names_in(pipeline.export) == sorted(["done", "done/sub", *pipeline.files])


def test_renamed_directory_that_is_removed_when_half_sent_is_left_as_incomplete(site):
    pipeline = crawling(site)
    pipeline.sender.cli("pause")
    write_endless(pipeline, "new.tmp/large")
    pipeline.write("new.tmp/small")
    pipeline.rename("new.tmp", "done")
    pipeline.sender.cli("resume")
    eventually(lambda: pipeline.observer.unseen() and pipeline.observer.commits, "the small file")
    shutil.rmtree(pipeline.mount / "done")
    pipeline.sender.wait()
    assert pipeline.observer.unseen() == ["done"]
    assert leftovers(pipeline.export) == []
    [left] = os.listdir(pipeline.export)
    assert re.fullmatch(r"incomplete\.done\.\d+", left)
    assert (pipeline.export / left / "small").read_bytes() == pipeline.files["done/small"]
