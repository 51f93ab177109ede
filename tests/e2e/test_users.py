"""A node that several ordinary users share."""

import json
import os
import subprocess
import sys

import pytest

from harness import eventually, names_in, require_root, run


class User:
    def __init__(self, site, sender, uid, groups=()):
        self.uid = uid
        self.identity = {"user": uid, "group": uid, "extra_groups": list(groups), "cwd": "/"}
        self.home = site.directory(f"home{uid}")
        self.home.chmod(0o700)
        os.chown(self.home, uid, uid)
        self.penstock = [site.public_bin / "penstock", "--socket", sender.config["socket"]]

    def run(self, *command, **options):
        return run(*command, **self.identity, **options)

    def cli(self, *arguments, **options):
        return self.run(*self.penstock, *arguments, **options)

    def write(self, path, text="data"):
        self.run("sh", "-c", 'umask 077 && cat >"$0"', path, input=text)

    def leave_held(self, path):
        self.run("sh", "-c", 'umask 077; exec 3>"$0"; echo half >&3; kill -KILL $$', path, expect=-9)


@pytest.fixture
def users(site, sender):
    require_root()
    return User(site, sender, 60001, groups=[60100]), User(site, sender, 60002)


def test_user_delivers_and_sees_the_receipt(sender, receiver, users):
    user, _ = users
    user.write(sender.mount / "copied")
    user.write(user.home / "put")
    user.cli("put", user.home / "put", sender.mount)
    user.cli("wait")
    user.cli("verify", sender.mount)
    assert [entry["state"] for entry in json.loads(user.cli("ls", "--json").stdout)] == ["delivered"] * 2
    assert names_in(receiver.export) == ["copied", "put"]
    assert (sender.mount / "put").stat().st_uid == user.uid


def test_neither_user_can_read_list_or_control_the_files_of_the_other(sender, receiver, users):
    for user in users:
        user.write(sender.mount / f"secret{user.uid}")
        user.leave_held(sender.mount / f"held{user.uid}")
    sender.wait(expect=1)
    before = sender.ls()

    for owner, other in (users, users[::-1]):
        secret, held = sender.mount / f"secret{owner.uid}", sender.mount / f"held{owner.uid}"
        other.run("cat", secret, expect=1)
        other.run("rm", "-f", secret, expect=1)
        for command, path in [("ls", secret), ("wait", secret), ("verify", secret), ("forget", secret),
                              ("publish", held), ("discard", held), ("retry", held)]:
            other.cli(command, path, expect=1)
        for arguments in (["ls"], ["status"], ["status", "--json"], ["wait"], ["verify", sender.mount]):
            shown = other.cli(*arguments, expect=None).output
            assert secret.name not in shown and held.name not in shown
    assert sender.ls() == before

    first, second = users
    assert "discarded 1 file" in first.cli("discard", sender.mount).stdout
    first.cli("wait")
    second.cli("wait", expect=1)
    second.cli("publish", sender.mount / f"held{second.uid}")
    second.cli("wait")
    assert f"held{first.uid}" not in names_in(receiver.export)


def test_put_takes_no_file_and_no_place_of_another_user(sender, receiver, users):
    owner, other = users
    for user in users:
        user.write(user.home / "file", f"of {user.uid}")
    owner.run("mkdir", "-m", "755", sender.mount / "dir")
    owner.write(sender.mount / "file", "original")
    assert "Permission denied" in other.cli("put", owner.home / "file", sender.mount / "stolen", expect=1).stderr
    other.cli("put", other.home / "file", sender.mount / "dir", expect=1)
    other.cli("put", other.home / "file", sender.mount / "file", expect=1)
    sender.wait()
    assert names_in(receiver.export) == ["dir", "file"]
    assert (receiver.export / "file").read_text() == "original"


def test_put_honours_supplementary_groups(sender, users):
    member, stranger = users
    (sender.mount / "team").mkdir()
    os.chown(sender.mount / "team", 0, 60100)
    (sender.mount / "team").chmod(0o775)
    for user, status in ((member, 0), (stranger, 1)):
        user.write(user.home / "file")
        user.cli("put", user.home / "file", sender.mount / "team" / str(user.uid), expect=status)


def test_only_administrators_pause_and_acknowledge(sender, users):
    for command in ("pause", "resume", "acknowledge"):
        users[0].cli(command, expect=1)
    assert not sender.mount_status()["paused"]


def test_one_user_cannot_take_every_connection(site, sender, users):
    greedy, other = users
    sender.cli("pause")
    greedy.write(sender.mount / "file")
    # Each of these is a request to wait for all mounts, which will not end while sending is paused.
    script = """import socket, sys, time
held = [socket.socket(socket.AF_UNIX) for _ in range(128)]
for one in held:
    one.connect(sys.argv[1])
    one.send(bytes.fromhex("5043 0100 02000000 0804"))
print(flush=True)
time.sleep(600)"""
    hog = site.spawn(sys.executable, "-c", script, sender.config["socket"], stdout=subprocess.PIPE, **greedy.identity)
    hog.stdout.readline()
    assert "too many" in greedy.cli("status", expect=4).stderr
    other.cli("status")
    sender.cli("status")
    hog.kill()
    eventually(lambda: greedy.cli("status", expect=None).returncode == 0, "the connections to end")


@pytest.mark.verbs
def test_preserved_owners_arrive_and_root_is_squashed(site):
    require_root()
    receiver = site.receiver(export={"owners": "preserve"})
    receiver.export.chmod(0o1777)
    sender = site.sender(receiver)
    User(site, sender, 60001).write(sender.mount / "theirs")
    (sender.mount / "roots").write_text("data")
    sender.wait()
    assert [(receiver.export / name).stat().st_uid for name in ("theirs", "roots")] == [60001, 65534]
