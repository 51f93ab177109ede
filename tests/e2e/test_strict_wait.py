"""What `wait` makes of open files, and `wait --strict`."""

import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from harness import environment, eventually, require_root, require_tools, run, shell

pytestmark = pytest.mark.corrected

# More files than a strict wait checks at once, which is 1,024. The last of them are still unchecked in a pause.
MANY = 1200


class Waiting:
    """A wait in the background. It has begun on return, provided that something holds it up."""

    def __init__(self, site, sender, *arguments):
        self.log = site.root / "wait.log"
        with self.log.open("w") as log:
            self.process = site.spawn(*sender.command("wait", *arguments), stderr=log)
        eventually(lambda: "waiting: " in self.log.read_text() or self.process.poll() is not None, "the wait to begin")
        assert self.process.poll() is None, self.log.read_text()

    def end(self, expect=0):
        assert self.process.wait(120 * environment.PATIENCE) == expect, self.log.read_text()
        return self.log.read_text()


class Writer:
    """Another process, which keeps a file open."""

    def __init__(self, site, path, text):
        self.process = site.spawn("bash", "-c", 'exec 3>>"$0"; printf %s "$1" >&3; echo; read; exec 3>&-', path, text,
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdout.readline()

    def close(self):
        self.process.communicate(b"\n")


def strictly(sender, *paths, expect=0, timeout=120):
    return sender.cli("wait", "--strict", "--timeout", timeout * environment.PATIENCE,
                      *(sender.mount / path for path in paths), expect=expect).stderr


def test_file_that_is_open_at_the_call_is_awaited_if_sealed_and_named_if_not(site, receiver):
    sender = site.sender(receiver, mount={"settle": "10min"})
    directory = sender.mount / "d"
    directory.mkdir()
    sender.cli("pause")
    (directory / "other work").write_text("queued")
    names = "closed", "reopened", "removed", "moved", "open"
    writers = {name: Writer(site, directory / name, name) for name in names}
    waiting = Waiting(site, sender, directory)

    for name in "closed", "reopened", "removed", "moved":
        writers[name].close()
    sender.ls()
    Writer(site, directory / "reopened", " and more")
    (directory / "removed").unlink()
    (directory / "moved").rename(sender.mount / "moved")
    sender.cli("resume")

    output = waiting.end()
    for path in "d/closed", "d/reopened", "moved":
        assert (receiver.export / path).read_text() == os.path.basename(path)
    assert f"{directory}/open is not delivered" in output
    assert "removed" not in output and "closed" not in output


def test_file_that_is_open_at_the_call_fails_the_wait_if_it_is_held(site, sender):
    (sender.mount / "d").mkdir()
    sender.cli("pause")
    writer = Writer(site, sender.mount / "d/half", "half")
    waiting = Waiting(site, sender, sender.mount / "d")
    (sender.mount / "d/half").rename(sender.mount / "half")
    writer.process.kill()
    sender.await_state("half", "held")
    sender.cli("resume")
    assert "half is held" in waiting.end(expect=1)


def test_every_open_file_is_named(sender):
    files = [(sender.mount / f"log{number}").open("w") for number in range(120)]
    try:
        assert sender.wait().stderr.count("still open for writing") == len(files)
    finally:
        for file in files:
            file.close()


def test_file_that_is_discarded_during_the_wait_fails_it(site, sender):
    sender.cli("pause")
    (sender.mount / "other work").write_text("queued")
    Writer(site, sender.mount / "half", "half").process.kill()
    sender.await_state("half", "held")
    waiting = Waiting(site, sender, sender.mount)
    sender.cli("discard", sender.mount / "half")
    sender.cli("resume")
    assert "discarded during the wait" in waiting.end(expect=1)


def test_source_stays_when_the_destination_has_lost_files(sender, receiver, source):
    require_tools("rsync")
    shell("mkdir -p run/sub run/empty; for f in a b c sub/d; do echo $f > run/$f; done; ln -s a run/link", source)
    run("rsync", "-a", source / "run", sender.mount)
    assert strictly(sender, "run") == ""
    shell("rm run/a run/link; rmdir run/empty; echo longer > run/b; echo SUB/D > run/sub/d", receiver.export)

    penstock = shlex.join(map(str, sender.command()))
    line = f"rsync -a run {sender.mount}/ && {penstock} wait --strict {sender.mount}/run && rm -r run"
    output = shell(line, source, expect=1).stderr
    for name in "a", "b", "sub/d", "link", "empty":
        assert f"{sender.mount}/run/{name} is lost" in output
    assert "run/c" not in output and "forget" in output
    assert (source / "run/a").exists()

    sender.cli("forget", sender.mount / "run")
    shell(line, source)
    assert (receiver.export / "run/a").read_text() == "a\n" and not (source / "run").exists()


def test_empty_directory_that_the_destination_has_lost_fails_it(sender, receiver):
    (sender.mount / "run/empty").mkdir(parents=True)
    strictly(sender)
    (receiver.export / "run/empty").rmdir()
    assert "run/empty is lost" in strictly(sender, expect=1)


def test_open_files_are_awaited(site, sender, receiver):
    writer = Writer(site, sender.mount / "log", "line")
    assert "log is not delivered" in strictly(sender, expect=3, timeout=0.5)
    waiting = Waiting(site, sender, "--strict", sender.mount)
    writer.close()
    assert "still open for writing" in waiting.end()
    assert (receiver.export / "log").read_text() == "line"


def test_file_that_the_caller_or_an_ancestor_writes_fails_it_at_once(sender):
    (sender.mount / "run").mkdir()
    command = sender.command("wait", "--strict", "--timeout", "20", sender.mount / "run")
    wait = shlex.join(map(str, command))
    assert "(penstock) has it open" in shell(f"{wait} > run/out; true", sender.mount, expect=1).stderr
    output = shell(f"exec 3> run/log; {wait} 3>&-; true", sender.mount, expect=1).stderr
    assert f"{sender.mount}/run/log is not delivered" in output and "(bash) has it open" in output
    shell(f"rm run/*; echo x > run/read; exec 3> elsewhere 4< run/read 5> run/gone; rm run/gone; {wait}", sender.mount)

    mapper = """if True:
        import ctypes, mmap, os, subprocess, sys
        file = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
        os.ftruncate(file, 4096)
        ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4096), mmap.PROT_WRITE, mmap.MAP_SHARED, file, ctypes.c_long(0))
        os.close(file)
        sys.exit(subprocess.call(sys.argv[2:]))"""
    output = run(sys.executable, "-c", mapper, sender.mount / "run/mapped", *command, expect=1).stderr
    assert "run/mapped is not delivered" in output


@pytest.fixture
def run_directory(sender, receiver):
    shell(f"mkdir -p run/a run/z; for i in $(seq {MANY}); do echo $i >run/a/$i; done; echo last >run/z/last",
          sender.mount)
    sender.wait()
    sender.cli("pause")
    return sender.mount / "run"


@pytest.mark.parametrize("change", ["mv z/last a/0", "mv z ../z", "forget"])
def test_lost_file_is_not_skipped_whatever_becomes_of_its_name(site, sender, receiver, run_directory, change):
    (receiver.export / "run/z/last").unlink()
    waiting = Waiting(site, sender, "--strict", run_directory)
    if change == "forget":
        sender.cli("forget", run_directory / "z/last")
    else:
        shell(change, run_directory)
    sender.cli("resume")
    assert re.search("forgotten" if change == "forget" else "(last|a/0) is (lost|blocked)", waiting.end(expect=1))


def test_file_that_is_being_checked_cannot_be_forgotten(site, sender, receiver, run_directory):
    (receiver.export / "run/a/1").unlink()
    waiting = Waiting(site, sender, "--strict", run_directory)
    assert "a check or a rename of it is under way" in sender.cli("forget", run_directory / "a/1", expect=1).stderr
    sender.cli("resume")
    assert "a/1 is lost" in waiting.end(expect=1)


def test_files_that_are_renamed_rewritten_or_removed_meanwhile_do_not_fail_it(site, receiver):
    sender = site.sender(receiver, mount={"settle": "10min"})
    shell(f"mkdir run; for i in $(seq {MANY}); do echo $i > run/$i; done", sender.mount)
    sender.wait()
    sender.cli("pause")
    (receiver.export / f"run/{MANY - 2}").unlink()
    waiting = Waiting(site, sender, "--strict", sender.mount / "run")
    shell(f"""mv 1 first; echo again > 2; rm 3; mv {MANY} last; echo again > {MANY - 1}; rm {MANY - 3}
              echo anew > new; mv new {MANY - 2}""", sender.mount / "run")
    sender.cli("resume")
    waiting.end()
    assert (receiver.export / f"run/{MANY - 2}").read_text() == "anew\n"
    assert (receiver.export / "run/last").read_text() == f"{MANY}\n"


def test_timeout_ends_the_checks(sender, receiver):
    (sender.mount / "file").write_text("data")
    sender.wait()
    receiver.signal(signal.SIGSTOP)
    assert "timed out" in strictly(sender, expect=3, timeout=1)
    receiver.signal(signal.SIGCONT)
    strictly(sender)


def test_tree_too_large_to_list_in_one_turn_is_checked_whole(sender, receiver):
    (sender.mount / "run").mkdir()
    for number in range(2200):
        (sender.mount / f"run/{number}").symlink_to("target")
    sender.wait()
    for number in 0, 1100, 2199:
        (receiver.export / f"run/{number}").unlink()
    assert strictly(sender, "run", expect=1).count(" is lost") == 3


def test_files_of_other_users_in_a_named_directory_count_and_stay_private(site, sender, receiver):
    require_root()
    (sender.mount / "run").mkdir()
    (sender.mount / "run/secret").write_text("root's")
    sender.wait()
    (receiver.export / "run/secret").unlink()
    penstock = [site.public_bin / "penstock", "--socket", sender.config["socket"]]
    user = {"user": 60001, "group": 60001, "extra_groups": [], "cwd": "/"}
    output = run(*penstock, "wait", "--strict", sender.mount / "run", expect=1, **user).stderr
    assert "another user" in output and "secret" not in output

    with (sender.mount / "run/secret log").open("w"):
        output = run(*penstock, "wait", sender.mount / "run", **user).stderr
    assert "another user is still open" in output and "secret" not in output


def test_receiver_that_cannot_confirm_is_named_once_and_shown_in_status(site, release_1):
    sender = site.sender(site.receiver(programs=release_1))
    shell("touch {1..5}", sender.mount)
    assert strictly(sender, expect=1).count("Upgrade") == 1
    assert re.search("`wait --strict`.*Upgrade the receiver", sender.cli("status").stdout)
    assert re.search(r"^penstock_missing_protections{.*} [1-9]", sender.cli("metrics").stdout, re.M)
