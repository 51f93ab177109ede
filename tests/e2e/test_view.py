"""With view = "destination" the mount is the destination's tree, with undelivered changes on top."""

import errno
import os
import time

import pytest

from harness import (MIB, assert_same_tree, digest_of, environment, eventually, names_in, noise, raises_errno, run,
                     shell, write_noise)
from harness.files import MIXED_TREE


@pytest.mark.semantics
def test_listings_and_opens_are_fresh(viewer, browsable):
    mount, export = viewer.mount, browsable.export
    shell(MIXED_TREE, export)
    assert_same_tree(mount, export, times=True)
    assert (mount / "in/sparse").stat().st_blocks == (export / "in/sparse").stat().st_blocks
    assert (mount / "in").stat().st_nlink == 4
    assert {entry.name: entry.inode() for entry in os.scandir(mount / "in")} == {
        name: (mount / "in" / name).lstat().st_ino for name in os.listdir(export / "in")}

    (mount / "in/own").write_text("own")
    viewer.wait()
    assert not (mount / "in/new").exists()
    shell("cd in; echo longer >a; echo 3 >t; mv t sub/b; echo new >new; rm large; ln -sfn a link; echo them >own",
          export)
    assert [(mount / "in" / name).read_text() for name in ("a", "sub/b", "new", "link", "own")] == [
        "longer\n", "3\n", "new\n", "longer\n", "them\n"]
    with raises_errno(errno.ENOENT):
        (mount / "in/large").read_text()
    assert names_in(mount) == names_in(export)
    assert viewer.ls().keys() == {"in/own"}


@pytest.mark.verbs
def test_job_on_a_second_sender_restarts_from_the_first_ones_checkpoint(site, viewer, browsable, source):
    (viewer.mount / "job/tmp").mkdir(parents=True)
    digest = write_noise(viewer.mount / "job/tmp/weights", 5 * MIB + 7)
    shell("mv tmp step-1; ln -s step-1 latest; echo step 1 >>log", viewer.mount / "job")
    viewer.wait()
    viewer.stop()

    second = site.viewer(browsable, "second")
    job = second.mount / "job"
    assert digest_of(job / "latest/weights") == digest
    second.cli("get", job / "latest/weights", source)
    assert digest_of(source / "weights") == digest
    shell("mkdir tmp; cp latest/weights tmp/; mv tmp step-2; ln -sfn step-2 latest; rm -r step-1; echo step 2 >>log",
          job)
    second.cli("wait", "--strict", job)
    assert names_in(browsable.export) == [
        "job", "job/latest", "job/log", "job/step-2", "job/step-2/weights"]
    assert (browsable.export / "job/log").read_text() == "step 1\nstep 2\n"
    assert digest_of(browsable.export / "job/latest/weights") == digest


@pytest.mark.parametrize("change", ["dd if=/dev/zero of=f bs=1M count=40 conv=notrunc", "rm f", "cp f g; mv g f",
                                    "touch -r f t; dd if=/dev/zero of=f bs=1M count=40 conv=notrunc; touch -r t f"])
@pytest.mark.parametrize("is_in_ledger", [False, True])
def test_reader_gets_one_version_or_estale(viewer, browsable, change, is_in_ledger):
    write_noise(browsable.export / "f", 40 * MIB)
    if is_in_ledger:
        (viewer.mount / "f").chmod(0o640)
        viewer.wait()
    with open(viewer.mount / "f", "rb", buffering=0) as old:
        first = old.read(100)
        time.sleep(0.02)  # A tick of the clock that stamps files.
        shell(change, browsable.export)
        if change != "rm f":
            assert digest_of(viewer.mount / "f") == digest_of(browsable.export / "f")
        assert os.pread(old.fileno(), 100, 0) == first
        with raises_errno(errno.ESTALE):
            os.pread(old.fileno(), 100, 30 * MIB)


@pytest.mark.parametrize("change", ["rm d/f", "echo new >g; mv g d/f", "mv d e; chmod 600 e/f; touch e/f"])
def test_reader_keeps_its_version_when_this_mount_changes_the_name(viewer, browsable, change):
    (browsable.export / "d").mkdir()
    content = noise(3 * MIB)
    (browsable.export / "d/f").write_bytes(content)
    with open(viewer.mount / "d/f", "rb") as reader:
        shell(change, viewer.mount)
        viewer.wait()
        assert reader.read() == content
    eventually(lambda: not [name for name in os.listdir(browsable.export) if name.startswith(".")], "a clean export")


def test_damage_on_the_way_never_reaches_a_reader(site, browsable, source):
    proxy = site.proxy(browsable)
    viewer = site.viewer(proxy, encrypt=False)
    content = noise(3 * MIB)
    (browsable.export / "f").write_bytes(content)
    proxy.damage_back = content[1000:1032]
    with raises_errno(errno.EIO):
        (viewer.mount / "f").read_bytes()
    assert "damaged" in viewer.cli("get", viewer.mount / "f", source, expect=1).stderr
    assert proxy.damaged_count > 1 and names_in(source) == []
    proxy.damage_back = None
    assert (viewer.mount / "f").read_bytes() == content


@pytest.mark.parametrize("change", ["touch f", "chmod 600 f", "mv f g"])
def test_changing_what_has_replaced_a_delivered_file_does_not_hide_the_loss(viewer, browsable, change):
    shell("echo ours >f; echo ours >kept", viewer.mount)
    viewer.wait()
    (browsable.export / "f").write_text("another")
    shell(change, viewer.mount)
    assert "replaced" in viewer.cli("wait", "--strict", viewer.mount, expect=1).stderr
    assert "replaced" in viewer.cli("verify", viewer.mount, expect=1).stderr
    shell("for name in [fg]; do echo again >$name; done", viewer.mount)
    viewer.cli("wait", "--strict", viewer.mount)


def test_wait_proves_nothing_of_a_foreign_file(viewer, browsable):
    shell("echo 1 >read; echo 2 >changed; echo 3 >appended", browsable.export)
    shell("cat read; chmod 600 changed; echo more >>appended; echo own >replaced", viewer.mount)
    viewer.wait()
    (browsable.export / "replaced").write_text("theirs")
    assert (viewer.mount / "replaced").read_text() == "theirs"
    for name in ("read", "changed", "replaced"):
        viewer.wait(name, expect=1)
    viewer.wait("appended")
    assert viewer.ls().keys() == {"appended", "replaced"}


def test_looking_at_a_loss_does_not_hide_it_from_a_strict_wait(viewer, browsable):
    shell("mkdir -p run/sub; echo 1 >run/sub/a", viewer.mount)
    viewer.wait()
    shell("rm -r run", browsable.export)
    assert names_in(viewer.mount) == []
    eventually(lambda: not (viewer.mount / "run").exists(), "the kernel to ask again")
    shell("mkdir -p run/sub; echo 2 >run/sub/b", viewer.mount)
    assert names_in(viewer.mount) == ["run", "run/sub", "run/sub/b"]
    assert "run/sub/a" in viewer.cli("wait", "--strict", viewer.mount / "run", expect=1).stderr


def test_directory_that_the_destination_has_lost_is_shown_while_it_has_undelivered_files(viewer, browsable):
    shell("mkdir -p d/e; echo 1 >d/e/old", viewer.mount)
    viewer.wait()
    viewer.cli("pause")
    (viewer.mount / "d/e/new").write_text("new")
    shell("rm -r d", browsable.export)
    assert names_in(viewer.mount) == ["d", "d/e", "d/e/new"]


def test_own_file_that_was_changed_under_the_same_size_and_time_can_be_read_at_the_second_try(viewer, browsable):
    (viewer.mount / "f").write_text("ours")
    viewer.wait()
    shell("touch -r f t; printf them >f; touch -r t f", browsable.export)
    with raises_errno(errno.ESTALE):
        (viewer.mount / "f").read_text()
    assert (viewer.mount / "f").read_text() == "them"


def test_large_directory_is_listed_whole_while_names_in_it_are_delivered_and_removed(viewer, browsable):
    theirs = {f"theirs-{number:05}-{'x' * (number % 200)}" for number in range(5000)}
    for name in theirs:
        (browsable.export / name).touch()
    own = {f"own-{number}" for number in range(600)}
    viewer.cli("pause")
    for name in own:
        (viewer.mount / name).touch()
    removed = set(sorted(theirs)[::50])
    for name in removed:
        (viewer.mount / name).unlink()
    with os.scandir(viewer.mount) as entries:
        listed = [next(entries).name]
        viewer.cli("resume")
        viewer.wait()
        listed += [entry.name for entry in entries]
    assert sorted(listed) == sorted(own | theirs - removed)


@pytest.mark.large
def test_memory_does_not_grow_with_the_entries_that_are_listed_and_examined(site, browsable):
    viewer = site.viewer(browsable)
    (browsable.export / "d").mkdir()
    for number in range(200_000):
        if number % 50_000 == 0:
            (model := browsable.export / f"model{number}").touch()
        os.link(model, browsable.export / f"d/{number:0200}")
    first = (viewer.mount / f"d/{0:0200}").stat().st_ino
    before = [daemon.peak_memory_bytes() for daemon in (viewer, browsable)]
    assert len(os.listdir(viewer.mount / "d")) == 200_000
    for daemon, peak in zip((viewer, browsable), before):
        assert daemon.peak_memory_bytes() - peak < 24 * MIB, daemon.name  # The names alone have 38.
    run("find", viewer.mount / "d", "-name", "*[0-5]", "-size", "+1")
    assert viewer.peak_memory_bytes() - before[0] < 64 * MIB
    assert (viewer.mount / f"d/{0:0200}").stat().st_ino == first


def test_symbolic_link_at_the_destination_is_shown_and_never_followed_there(site, viewer, browsable):
    outside = site.directory("outside")
    (outside / "f").write_text("outside")
    shell("mkdir d; echo inside >d/f", browsable.export)
    directory = os.open(viewer.mount / "d", os.O_RDONLY)
    try:
        shell(f"rm -r d; ln -s {outside} d", browsable.export)
        with raises_errno(errno.ESTALE):
            os.listdir(directory)
        with raises_errno(errno.ESTALE):
            os.open("f", os.O_RDONLY, dir_fd=directory)
    finally:
        os.close(directory)


@pytest.mark.parametrize("is_released", [False, True])
def test_receiver_that_cannot_be_browsed_lists_nothing_says_why_and_takes_files(site, is_released):
    if is_released:
        environment.require_release_1()
    receiver = site.receiver(programs=environment.RELEASE_1 / "bin" if is_released else None)
    viewer = site.viewer(receiver)
    (receiver.export / "secret").write_text("secret")
    with raises_errno(errno.EACCES):
        os.listdir(viewer.mount)
    assert not (viewer.mount / "secret").exists()
    viewer.await_problem("older release" if is_released else "allow_browse")
    assert "allow_browse" in viewer.cli("doctor", "--config", viewer.config_file, expect=1).output
    (viewer.mount / "own").write_text("own")
    viewer.wait("own")
    assert (viewer.mount / "own").read_text() == "own"
