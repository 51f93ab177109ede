"""The destination's owners and modes are shown and enforced."""

import os
import stat
import struct

import pytest

from harness import eventually, require_root, run, shell

ALICE, BOB, OUTSIDER, TEAM = 60001, 60002, 60003, 60100
ACL = "system.posix_acl_access"
# u::rw-, u:OUTSIDER:---, g::r--, mask::r--, o::r--
ALL_BUT_OUTSIDER = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 0, OUTSIDER, 4, 4, -1, 16, 4, -1, 32, 4, -1)


def as_user(uid):
    return {"user": uid, "group": OUTSIDER if uid == OUTSIDER else TEAM, "extra_groups": []}


def start(site, owners):
    require_root()
    receiver = site.receiver(export={"owners": owners, "allow_browse": True, "allow_delete": True})
    receiver.export.chmod(0o1777)
    shell(f"mkdir project; echo input >project/input; chown -R 0:{TEAM} project; chmod 2770 project; "
          "chmod 664 project/input", receiver.export)
    return site.viewer(receiver), receiver


def assert_shut_out(viewer, site):
    for command in ["ls project", "cat project/input", "cat project/run/log", "touch project/mine", "cd project"]:
        assert "Permission denied" in shell(command, viewer.mount, expect=None, **as_user(OUTSIDER)).stderr, command
    site.directory("got").chmod(0o777)
    result = viewer.cli("get", viewer.mount / "project/input", site.root / "got", expect=1, **as_user(OUTSIDER))
    assert "Permission denied" in result.stderr


@pytest.mark.parametrize("owners", ["preserve", "receiver"])
def test_members_work_in_a_project_directory_and_an_outsider_cannot_look(site, owners):
    viewer, receiver = start(site, owners)
    project = viewer.mount / "project"
    shell("umask 002; mkdir -p project/run; cat project/input >project/run/log", viewer.mount, **as_user(ALICE))
    viewer.wait()
    second = site.viewer(receiver, "second")
    for sender in (viewer, second):
        shell("mkdir -p project/run; cd project; echo bob >>run/log; echo bob >>input; mv run/log run/old; "
              "cp run/old run/log; rm run/old; chmod 664 run/log", sender.mount, **as_user(BOB))
        sender.wait()
        assert_shut_out(sender, site)
    assert (project / "run/log").read_text() == "input\nbob\nbob\n"
    assert (receiver.export / "project/input").read_text() == "input\nbob\nbob\n"
    for top in (viewer.mount, receiver.export):
        status = (top / "project").stat()
        assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (0, TEAM, 0o2770)
    assert (project / "run").stat().st_uid == ALICE

    (receiver.export / "project").chmod(0o2700)
    eventually(lambda: run("ls", project, expect=None, **as_user(ALICE)).returncode != 0, "the new mode to hold")


def test_mkdir_while_the_peer_is_down_takes_no_directory_from_its_owners(site):
    viewer, receiver = start(site, "receiver")
    receiver.stop()
    shell("mkdir project mine", viewer.mount, **as_user(OUTSIDER))
    viewer.cli("pause")
    receiver.start()
    assert shell("ls project", viewer.mount, **as_user(OUTSIDER)).stdout == ""
    viewer.cli("resume")
    viewer.wait()
    eventually(lambda: (viewer.mount / "project").stat().st_uid == 0, "the directory to show its owner")
    assert_shut_out(viewer, site)
    shell("touch project/alice", viewer.mount, **as_user(ALICE))
    shell("touch mine/f", viewer.mount, **as_user(OUTSIDER))


def test_receiver_that_keeps_owners_enforces_what_the_mode_does_not_show(site):
    viewer, receiver = start(site, "preserve")
    shell(f"echo secret >denied; chown {ALICE} denied", receiver.export)
    os.setxattr(receiver.export / "denied", ACL, ALL_BUT_OUTSIDER)
    assert "Permission denied" in shell("cat denied", viewer.mount, expect=1, **as_user(OUTSIDER)).stderr
    assert shell("cat denied", viewer.mount, **as_user(BOB)).stdout == "secret\n"


@pytest.mark.parametrize("owners", ["preserve", "receiver"])
def test_changed_file_keeps_its_acl_and_user_attributes(site, owners):
    viewer, receiver = start(site, owners)
    file = receiver.export / "f"
    shell(f"echo secret >f; chown {ALICE}:{TEAM} f", receiver.export)
    attributes = {ACL: ALL_BUT_OUTSIDER, "user.run": b"42"}
    for name, value in attributes.items():
        os.setxattr(file, name, value)
    for change in ("echo more >>f", "seq 300000 >f"):
        shell(change, viewer.mount, **as_user(ALICE))
        viewer.wait()
        assert {name: os.getxattr(file, name) for name in attributes} == attributes


def test_own_name_that_gets_another_owner_at_the_destination_is_that_users(site):
    viewer, receiver = start(site, "receiver")
    shell("mkdir d; echo mine >f", viewer.mount, **as_user(OUTSIDER))
    viewer.wait()
    shell(f"rmdir d; mkdir d; echo secret >d/f; chown -R {ALICE} d f; chmod 700 d f", receiver.export)
    for command in ("cat f", "chmod 666 f", "chmod 777 d", "cat d/f"):
        shell(command, viewer.mount, expect=1, **as_user(OUTSIDER))


def test_top_directory_that_shuts_others_out_does_so_in_the_mount(site):
    viewer, receiver = start(site, "receiver")
    os.chown(receiver.export, 0, TEAM)
    receiver.export.chmod(0o2770)
    eventually(lambda: stat.S_IMODE(viewer.mount.stat().st_mode) == 0o2770, "the mount to show the mode")
    receiver.stop()
    viewer.restart()
    assert "Permission denied" in run("touch", viewer.mount / "f", expect=1, **as_user(OUTSIDER)).stderr
    viewer.config["mount"][0]["view"] = "own"
    viewer.restart()
    run("touch", viewer.mount / "f", **as_user(OUTSIDER))


def test_put_spares_another_users_file_in_a_sticky_directory(site, source):
    viewer, receiver = start(site, "receiver")
    (receiver.export / "f").write_text("theirs")
    (source / "f").write_text("mine")
    viewer.cli("put", source / "f", viewer.mount, expect=1, **as_user(OUTSIDER))
    assert (receiver.export / "f").read_text() == "theirs"
