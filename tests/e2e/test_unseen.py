"""The mount does not show what the destination has, and a program that meant to keep that must not destroy it."""

import fcntl
import os
from pathlib import Path

import pytest

from harness import MIB, names_in, require_tools, run, shell, write_noise

OLD = "".join(f"{number}\n" for number in range(100))


@pytest.mark.corrected
@pytest.mark.verbs
@pytest.mark.parametrize("command", ["touch a", "echo x >> a", "flock a true", "echo x | dd of=a conv=notrunc"])
def test_program_that_meant_to_keep_the_content_is_blocked_until_published(sender, receiver, command):
    (receiver.export / "a").write_text(OLD)
    shell(f"{command}; echo other > b", sender.mount)
    assert "penstock publish" in sender.wait(expect=1).output
    assert sender.state_of("a") == "blocked"
    assert (receiver.export / "a").read_text() == OLD
    assert (receiver.export / "b").read_text() == "other\n"

    sender.cli("publish", sender.mount / "a")
    sender.wait()
    assert (receiver.export / "a").read_text() == (sender.mount / "a").read_text() != OLD


@pytest.mark.corrected
def test_append_mode_counts_though_it_is_set_after_the_open(sender, receiver):
    (receiver.export / "a").write_text("old")
    descriptor = os.open(sender.mount / "a", os.O_WRONLY | os.O_CREAT)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    os.write(descriptor, b"longer than the old")
    os.close(descriptor)
    sender.wait(expect=1)
    assert (receiver.export / "a").read_text() == "old"


@pytest.mark.corrected
def test_file_that_a_discard_has_kept_is_not_taken_for_removed(sender, receiver):
    shell("echo good > a", sender.mount)
    sender.wait()
    shell("(exec > half; echo half; kill -9 $BASHPID) || mv half a", sender.mount)
    sender.cli("discard", sender.mount / "a")
    shell("echo x >> a", sender.mount)
    sender.wait(expect=1)
    assert (receiver.export / "a").read_text() == "good\n"


@pytest.mark.corrected
@pytest.mark.semantics
def test_forgotten_link_no_longer_leads_to_its_twin(sender, receiver):
    shell("echo precious > f; ln f g", sender.mount)
    sender.wait()
    assert (sender.mount / "g").exists()
    sender.cli("forget", sender.mount / "g")
    shell("echo other > g", sender.mount)
    sender.wait()
    assert [(receiver.export / name).read_text() for name in "fg"] == ["precious\n", "other\n"]


@pytest.mark.corrected
def test_new_database_does_not_replace_one_at_the_destination(sender, receiver):
    require_tools("sqlite3")
    run("sqlite3", receiver.export / "runs.db", "CREATE TABLE runs(n); INSERT INTO runs VALUES(41)")
    run("sqlite3", sender.mount / "runs.db", "CREATE TABLE IF NOT EXISTS runs(n); INSERT INTO runs VALUES(42)")
    sender.wait(expect=1)
    sender.cli("discard", sender.mount / "runs.db")
    sender.wait()
    assert run("sqlite3", receiver.export / "runs.db", "SELECT n FROM runs").stdout == "41\n"


@pytest.mark.corrected
def test_large_append_is_blocked_and_leaves_no_temporary(sender, receiver, source):
    (receiver.export / "log").write_text(OLD)
    write_noise(source / "more", 24 * MIB)
    shell(f"cat {source}/more >> log", sender.mount)
    sender.wait(expect=1)
    assert (receiver.export / "log").read_text() == OLD
    assert names_in(receiver.export, temporaries=True) == ["log"]


@pytest.mark.corrected
def test_append_after_forget_spares_the_history(sender, receiver):
    shell("echo first >> log", sender.mount)
    sender.wait()
    sender.cli("forget", sender.mount / "log")
    shell("echo second >> log", sender.mount)
    sender.wait(expect=1)
    assert (receiver.export / "log").read_text() == "first\n"


@pytest.mark.corrected
def test_removal_spares_a_file_that_took_the_place_of_ours(site):
    receiver = site.receiver(export={"allow_delete": True})
    sender = site.sender(receiver)
    shell("echo ours > a; echo ours > b", sender.mount)
    sender.wait()
    (receiver.export / "a").write_text("them\n")
    shell("rm a b", sender.mount)
    sender.wait(expect=1)
    assert names_in(receiver.export) == ["a"]
    sender.cli("publish", sender.mount / "a")
    sender.wait()
    assert names_in(receiver.export) == []


@pytest.mark.corrected
def test_rename_spares_a_symbolic_link_that_took_the_place_of_ours(sender, receiver):
    shell("ln -s ours latest", sender.mount)
    sender.wait()
    shell("ln -sfn theirs latest", receiver.export)
    shell("mv latest previous", sender.mount)
    sender.wait(expect=1)
    assert names_in(receiver.export) == ["latest"]


def test_touch_of_a_delivered_file_does_not_make_the_receiver_read_it(sender, receiver):
    def read_bytes():
        return int(Path(f"/proc/{receiver.process.pid}/io").read_text().split()[1])

    write_noise(sender.mount / "file", 16 * MIB)
    sender.wait()
    before = read_bytes()
    shell("touch -d 2001-02-03 file", sender.mount)
    sender.wait()
    assert (receiver.export / "file").stat().st_mtime == (sender.mount / "file").stat().st_mtime
    assert read_bytes() - before < 8 * MIB


@pytest.mark.parametrize("command", [
    "echo new > a", "echo new > t; cp t a", "echo new >> t; mv t a", "echo new > t; tar c t | tar x --xform s/t/a/",
    "seq 1000 | dd of=a conv=notrunc"])
def test_program_that_meant_to_replace_does(sender, receiver, command):
    (receiver.export / "a").write_text(OLD)
    shell(command, sender.mount)
    sender.wait()
    assert (receiver.export / "a").read_text() == (sender.mount / "a").read_text() != OLD


def test_own_content_and_removed_names_give_way(sender, receiver):
    for command, content in [("echo 1 >> a", "1\n"), ("echo 2 >> a", "1\n2\n"), ("rm a", "1\n2\n"),
                             ("echo 3 >> a", "3\n")]:
        shell(command, sender.mount)
        sender.wait()
        assert (receiver.export / "a").read_text() == content


def test_own_content_gives_way_though_it_was_never_confirmed(site):
    receiver = site.receiver(start=False)
    receiver.start({"PENSTOCK_CRASH_AT": "receive.committed"})
    sender = site.sender(receiver)
    shell("echo 1 >> a", sender.mount)
    receiver.await_exit()
    shell("echo 2 >> a", sender.mount)
    receiver.start()
    sender.wait()
    assert (receiver.export / "a").read_text() == "1\n2\n"


def test_replace_unseen_overrules(site, receiver):
    sender = site.sender(receiver, mount={"replace_unseen": True})
    (receiver.export / "a").write_text(OLD)
    shell("echo x >> a", sender.mount)
    sender.wait()
    assert (receiver.export / "a").read_text() == "x\n"


@pytest.mark.parametrize("command", ["touch n/log; mv n d", "mv n d; echo x >> d/log"])
def test_merge_into_a_directory_that_the_export_has_kept_spares_what_is_unseen(sender, receiver, command):
    shell("mkdir d; echo a > d/a", sender.mount)
    sender.wait()
    (receiver.export / "d/log").write_text(OLD)
    shell(f"rm -r d; mkdir n; echo b > n/b; {command}", sender.mount)
    sender.wait(expect=1)
    assert sender.state_of("d/log") == "blocked"
    assert (receiver.export / "d/log").read_text() == OLD
    assert (receiver.export / "d/b").read_text() == "b\n"
