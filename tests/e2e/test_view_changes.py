"""With view = "destination", what the destination has can be changed, and nothing unseen is destroyed."""

import errno
import json
import os
import time

import pytest

from harness import MIB, assert_same_tree, names_in, noise, raises_errno, run, shell
from harness.files import MIXED_TREE


def moved_bytes(sender):
    status = sender.mount_status()
    return status["sent_bytes"] + status["fetched_bytes"]


@pytest.mark.parametrize("is_paused", [False, True])
def test_changes_to_foreign_names_show_at_once_and_arrive(viewer, browsable, source, is_paused):
    changes = """cd in; echo more >>a; printf X | dd of=large bs=1 seek=1500000 conv=notrunc; truncate -s 3M sparse
                 mv sub moved; cat moved/b >copy; mv moved/b moved/c; mkdir sub; echo new >sub/b; rmdir empty
                 chmod 600 nothing; touch -d 2001-01-01 moved/c; ln moved/c twin; mv -T copy link; cd ..; mv in out"""
    for directory in (browsable.export, source):
        shell(MIXED_TREE, directory)
    if is_paused:
        viewer.cli("pause")
    for directory in (viewer.mount, source):
        shell(changes, directory)
    assert_same_tree(viewer.mount, source)
    viewer.restart()
    assert_same_tree(viewer.mount, source)
    viewer.cli("resume")
    viewer.cli("wait", "--strict")
    assert_same_tree(browsable.export, source)
    assert_same_tree(viewer.mount, source)
    shell("rm -r out", viewer.mount)
    viewer.wait()
    assert names_in(browsable.export, temporaries=True) == []


def test_reads_and_changes_move_only_the_blocks_that_they_touch(site, browsable):
    viewer = site.viewer(browsable, mount={"spool_limit": "8MiB"})
    content = noise(24 * MIB + 5)
    (browsable.export / "large").write_bytes(content)
    with open(viewer.mount / "large", "rb", buffering=0) as file:
        file.seek(10 * MIB)
        assert file.read(1000) == content[10 * MIB:][:1000]
    shell("mv large moved; echo line >>moved", viewer.mount)
    viewer.wait("moved")
    assert moved_bytes(viewer) < 4 * MIB
    assert (browsable.export / "moved").read_bytes() == content + b"line\n"


def test_change_to_a_foreign_file_spares_what_has_taken_its_place(viewer, browsable):
    shell("for name in appended removed moved; do echo old >$name; done", browsable.export)
    viewer.cli("pause")
    shell("echo more >>appended; rm removed; mv moved elsewhere", viewer.mount)
    time.sleep(0.02)
    shell("for name in *; do echo new >$name; done", browsable.export)
    viewer.cli("resume")
    viewer.wait(expect=1)
    assert {file.name: file.read_text() for file in browsable.export.iterdir()} == dict.fromkeys(
        ["appended", "removed", "moved"], "new\n")


@pytest.mark.parametrize("change, name", [
    ("rm f", "f"), ("mv f g", "f"), ("chmod 666 f", "f"), ("ln f g", "f"), ("mv d e", "d"), ("chmod 777 d", "d")])
def test_change_spares_a_replacement_of_the_same_size_and_time(viewer, browsable, source, change, name):
    export = browsable.export
    shell("mkdir d d.new; echo old >f; echo new >f.new; touch -r f f.new", export)
    viewer.cli("pause")
    shell(change, viewer.mount)
    shell(f"mv {name} {name}.old; mv {name}.new {name}; cp -a . {source}", export)
    viewer.cli("resume")
    viewer.wait(expect=1)
    assert_same_tree(export, source)
    viewer.cli("discard", viewer.mount)
    viewer.wait()
    assert_same_tree(export, source)


def test_export_without_overwrite_keeps_a_foreign_file_that_looks_like_the_one_moved_onto_it(site):
    receiver = site.receiver(export={"allow_browse": True, "overwrite": False})
    viewer = site.viewer(receiver)
    shell("echo a >a; echo b >b; touch -r a b", receiver.export)
    (viewer.mount / "a").rename(viewer.mount / "b")
    viewer.wait(expect=1)
    assert [(receiver.export / name).read_text() for name in "ab"] == ["a\n", "b\n"]


@pytest.mark.parametrize("is_down", [False, True])
def test_rename_onto_a_name_that_showed_nothing_replaces_nothing(viewer, browsable, is_down):
    shell("echo ours >delivered", viewer.mount)
    viewer.wait()
    if is_down:
        browsable.stop()
        rename = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"
    else:
        viewer.cli("pause")
        rename = "mv -n"
    shell(f"echo ours >new; ln -s x link; {rename} new a; {rename} link b; {rename} delivered c", viewer.mount)
    shell("for name in a b c; do echo theirs >$name; done", browsable.export)
    if is_down:
        browsable.start()
    viewer.cli("resume")
    viewer.wait(expect=1)
    assert [(browsable.export / name).read_text() for name in "abc"] == ["theirs\n"] * 3
    viewer.cli("publish", viewer.mount)
    viewer.wait()
    assert [(browsable.export / name).read_text() for name in "ac"] == ["ours\n"] * 2


def test_foreign_file_is_still_known_after_its_times_were_set_twice(viewer, browsable):
    (browsable.export / "f").write_text("theirs")
    shell("touch -d @1000 f", viewer.mount)
    viewer.wait()
    assert (viewer.mount / "f").read_text() == "theirs"
    viewer.cli("pause")
    shell("touch -d @2000 f; mv f g", viewer.mount)
    viewer.restart()
    assert (viewer.mount / "g").read_text() == "theirs"
    viewer.cli("resume")
    viewer.wait()
    assert shell("stat -c '%n %Y' *", browsable.export).stdout == "g 2000\n"


def test_new_times_leave_a_foreign_mode_alone(viewer, browsable):
    shell("echo x >f; chmod 6755 f; mkdir -m 2555 d", browsable.export)
    shell("touch -d @1000 f d", viewer.mount)
    viewer.wait()
    assert shell("stat -c '%a %Y' f d", browsable.export).stdout == "6755 1000\n2555 1000\n"


def test_without_allow_delete_a_foreign_name_stays_and_an_own_one_comes_back(site):
    receiver = site.receiver(export={"allow_browse": True})
    viewer = site.viewer(receiver, mount={"settle": "0ms"})
    shell("mkdir theirs; echo x >file", receiver.export)
    for remove, name in [(os.unlink, "file"), (os.rmdir, "theirs")]:
        with raises_errno(errno.EPERM):
            remove(viewer.mount / name)
    shell("mkdir own; echo x >own/f", viewer.mount)
    viewer.wait()
    (viewer.mount / "own/f").unlink()
    viewer.wait()
    (viewer.mount / "own").rmdir()
    viewer.wait()
    assert names_in(viewer.mount) == ["file", "own", "own/f", "theirs"]


def test_foreign_directory_with_content_and_hard_linked_file_are_refused_as_on_a_disk(viewer, browsable):
    shell("mkdir full; echo x >full/f; ln full/f twin; mkfifo pipe", browsable.export)
    (viewer.mount / "own").mkdir()
    with raises_errno(errno.ENOTEMPTY):
        (viewer.mount / "full").rmdir()
    with raises_errno(errno.ENOTEMPTY):
        (viewer.mount / "own").rename(viewer.mount / "full")
    with raises_errno(errno.EEXIST):
        (viewer.mount / "full").mkdir()
    with raises_errno(errno.EPERM):
        (viewer.mount / "twin").write_text("new")
    with raises_errno(errno.EPERM):
        (viewer.mount / "pipe").unlink()


def test_peer_down_fails_listings_takes_new_files_and_replaces_only_with_o_trunc(viewer, browsable, source):
    mount, export = viewer.mount, browsable.export
    shell("mkdir known; for name in known/f appended exclusive truncated link; do echo theirs >$name; done", export)
    shell(MIXED_TREE, source)
    assert os.listdir(mount / "known") == ["f"]
    (mount / "known/f").stat()
    browsable.stop()
    for directory in (mount, mount / "known"):
        with raises_errno(errno.EIO):
            os.listdir(directory)
    with raises_errno(errno.EIO):
        (mount / "known/f").read_text()
    run("cp", "-r", source / "in", mount / "known")
    assert_same_tree(mount / "known/in", source / "in")
    shell("echo ours >>appended; echo ours | dd of=exclusive conv=excl; echo ours >truncated; ln -s x link", mount)

    browsable.start()
    assert "known" in os.listdir(mount)
    viewer.wait(expect=1)
    assert viewer.ls("--state", "blocked").keys() == {"appended", "exclusive", "link"}
    assert [(export / name).read_text() for name in ("appended", "exclusive", "link", "truncated")] == [
        "theirs\n"] * 3 + ["ours\n"]
    assert_same_tree(export / "known/in", source / "in")


def test_name_that_appears_while_a_new_directory_is_filled_is_not_replaced_unseen(viewer, browsable):
    (viewer.mount / "d").mkdir()
    viewer.wait()
    (browsable.export / "d/0150").write_text("theirs")
    taken = 0
    for number in range(200):
        try:
            os.close(os.open(viewer.mount / f"d/{number:04}", os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            taken += 1
    viewer.wait(expect=1 - taken)
    assert (browsable.export / "d/0150").read_text() == "theirs"


def test_put_goes_into_a_foreign_directory_and_over_a_foreign_file(viewer, browsable, source):
    shell("mkdir -p project/in; echo theirs >project/in/a", browsable.export)
    shell(MIXED_TREE, source)
    viewer.cli("put", "-r", source / "in", viewer.mount / "project")
    assert_same_tree(browsable.export / "project/in", source / "in")
    assert (viewer.mount / "project/in/a").read_text() == "one\n"
    viewer.wait("project/in/a")


def test_commit_log_has_no_digest_for_a_file_that_nobody_has_read(site):
    log = site.root / "commits"
    receiver = site.receiver(export={"allow_browse": True, "commit_log": log})
    (receiver.export / "a").write_text("theirs")
    viewer = site.viewer(receiver)
    (viewer.mount / "a").rename(viewer.mount / "b")
    viewer.wait()
    entry = json.loads(log.read_text())
    assert (entry["event"], entry["path"], entry.get("digest")) == ("rename", "b", None)
