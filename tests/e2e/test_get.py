"""`penstock get`: the reverse of put."""

import fcntl
import os
import signal
import subprocess

import pytest

from harness import MIB, assert_same_tree, digest_of, environment, eventually, names_in, noise, shell, write_noise

PART = ".f.penstock-part"


def fetched_bytes(sender):
    return sender.mount_status()["fetched_bytes"]


def test_tree_of_foreign_delivered_and_undelivered_files_arrives_as_the_mount_shows_it(viewer, browsable, source):
    tree = browsable.export / "tree"
    shell("mkdir -p tree/a/empty; cd tree; : >nothing; ln -s a/0 link; touch DONE; chmod 750 a; "
          "truncate -s 1G sparse; echo end >>sparse; truncate -s 2G sparse", browsable.export)
    for number, size in enumerate([1, MIB - 1, MIB, 4 * MIB, 4 * MIB + 1, 70 * MIB + 3]):
        write_noise(tree / f"a/{number}", size, number)
    write_noise(viewer.mount / "tree/delivered", 9 * MIB)
    viewer.wait()
    viewer.cli("pause")
    write_noise(viewer.mount / "tree/queued", 5 * MIB)
    shell("echo more >>tree/a/3; mv tree/a tree/b", viewer.mount)

    result = viewer.cli("get", "-rv", viewer.mount / "tree", source)
    assert result.stdout.splitlines()[-2].endswith("DONE")
    assert fetched_bytes(viewer) < 100 * MIB
    with open(source / "tree/sparse", "rb") as sparse:
        assert os.pread(sparse.fileno(), 6, 1024 * MIB - 1) == b"\0end\n\0"
        assert (sparse.seek(0, os.SEEK_END), os.fstat(sparse.fileno()).st_blocks * 512 <= 2 * MIB) == (2048 * MIB, True)
    for top in (viewer.mount, source):
        (top / "tree/sparse").unlink()
    assert_same_tree(source / "tree", viewer.mount / "tree", times=True)
    assert viewer.cli("sum", source / "tree/b/5").stdout.split()[0] in result.stdout


def test_own_view_gets_delivered_files_and_checks_them_against_their_receipts(sender, receiver, source):
    digest = write_noise(sender.mount / "f", 9 * MIB)
    sender.wait()
    sender.cli("get", "--parents", sender.mount / "f", source / "a/b")
    assert digest_of(source / "a/b") == digest
    shell("printf X | dd of=f bs=1 seek=8000000 conv=notrunc", receiver.export)
    assert "changed" in sender.cli("get", sender.mount / "f", source / "a/b", expect=1).stderr
    assert digest_of(source / "a/b") == digest


def test_next_get_goes_on_from_what_is_right_in_the_part(viewer, browsable, source):
    content = noise(24 * MIB) + bytes(4 * MIB) + noise(4 * MIB + 1, 1)
    (browsable.export / "f").write_bytes(content)
    part = bytearray(content[:24 * MIB] + noise(5 * MIB, 2))
    part[5 * MIB] ^= 1
    (source / PART).write_bytes(part)
    viewer.cli("get", viewer.mount / "f", source)
    assert names_in(source) == ["f"] and (source / "f").read_bytes() == content
    assert fetched_bytes(viewer) <= 8 * MIB + 1


@pytest.mark.parametrize("fault", ["interrupt", "change", "daemon", "outage"])
def test_get_that_is_disturbed_gives_the_whole_file_or_leaves_the_old_one(site, browsable, source, fault):
    proxy = site.proxy(browsable)
    viewer = site.viewer(proxy, workers=1, reconnect_interval="100ms")
    write_noise(browsable.export / "f", 100 * MIB)
    (source / "f").write_text("old")
    proxy.limit_back_bytes = 30 * MIB
    get = site.spawn(*viewer.command("get", viewer.mount / "f", source), stderr=subprocess.DEVNULL)
    eventually(lambda: fetched_bytes(viewer) > 24 * MIB, "a part to arrive")
    if fault == "interrupt":
        get.send_signal(signal.SIGINT)
    elif fault == "change":
        write_noise(browsable.export / "f", 100 * MIB, seed=1)
    elif fault == "daemon":
        viewer.kill()
        viewer.start()
    else:
        proxy.cut()
    proxy.limit_back_bytes = None
    assert get.wait(120) == {"interrupt": -signal.SIGINT, "change": 1, "daemon": 4, "outage": 0}[fault]
    if fault != "outage":
        assert (source / "f").read_text() == "old"
        viewer.cli("get", viewer.mount / "f", source)
    assert names_in(source) == ["f"] and digest_of(source / "f") == digest_of(browsable.export / "f")


def test_get_waits_for_an_absent_peer_until_its_timeout(viewer, browsable, source):
    (viewer.mount / "f").write_text("content")
    viewer.wait()
    browsable.stop()
    assert browsable.address in viewer.cli("get", "--timeout", 1, viewer.mount / "f", source, expect=3).stderr
    assert names_in(source) == []


def test_marker_stays_away_when_a_file_beside_it_has_failed(viewer, browsable, source):
    shell("mkdir -p run/sub; echo 1 >run/good; mkfifo run/sub/pipe; touch run/DONE", browsable.export)
    assert "marker" in viewer.cli("get", "-r", viewer.mount / "run", source, expect=1).stderr
    assert names_in(source) == ["run", "run/good", "run/sub"]


def test_get_syncs_the_file_before_it_has_its_name(viewer, browsable, source):
    (browsable.export / "f").write_text("content")
    viewer.cli("get", viewer.mount / "f", source, expect=1, env=environment.with_fault("fail-once"))
    assert names_in(source) == []


@pytest.mark.parametrize("name", ["f", "link", "directory"])
def test_what_get_has_reported_survives_a_power_cut(site, viewer, browsable, name):
    shell("echo content >f; ln -s f link; mkdir directory", browsable.export)
    disk = site.loop_disk("scratch", 64 * MIB)
    viewer.cli("get", "-r", "-P", viewer.mount / name, f"{disk.path}/new/")
    disk.cut_power()
    disk.restore_power()
    assert names_in(disk.path / "new") == [name]
    assert name != "f" or (disk.path / "new/f").read_text() == "content\n"


def test_second_get_of_one_target_is_refused(viewer, browsable, source):
    (browsable.export / "f").write_text("content")
    with open(source / PART, "w") as part:
        fcntl.flock(part, fcntl.LOCK_EX)
        assert "another get" in viewer.cli("get", viewer.mount / "f", source, expect=1).stderr
    assert names_in(source) == [PART]


def test_mistakes_are_named_and_change_nothing(viewer, browsable, source):
    mount = viewer.mount
    shell("mkdir d; echo x >f", browsable.export)
    (source / PART).symlink_to(source / "victim")
    with open(mount / "open", "w") as writer:
        writer.write("half")
        writer.flush()
        for arguments, words in [([mount / "d", source], "Add -r"), ([mount / "nothing", source], "No such file"),
                                 ([mount / "f", mount / "g"], "Use cp"), ([source, source / "x"], "not in a mount"),
                                 ([mount / "f", source / "a/b"], "--parents"), ([mount / "open", source], "writing"),
                                 ([mount / "f", source], PART)]:
            assert words in viewer.cli("get", *arguments, expect=1).stderr
    assert names_in(source) == [PART]
