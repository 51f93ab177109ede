"""A node runs for months without a person: receipts expire, the ledger shrinks, the commit log is rotated."""

import contextlib
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import time

import pytest

from harness import (MIB, assert_same_tree, digest_of, environment, eventually, names_in, require_tools, run, shell,
                     write_noise)
from harness.package import debian_package

LOGROTATE = environment.REPOSITORY / "packaging/logrotate.conf"


def test_delivered_names_leave_by_themselves_and_nothing_else_does(site):
    receiver = site.receiver(export={"allow_delete": True})
    sender = site.sender(receiver, mount={"receipt_lifetime": "1s", "hold": ["*.part"], "settle": 0})
    shell("mkdir -p run/deep job; echo 1 >run/deep/f; echo 2 >job/f; echo 3 >f.part; ln -s job link", sender.mount)
    worker = site.spawn("bash", "-c", "read; echo 4 >new", cwd=sender.mount / "job", stdin=subprocess.PIPE)
    eventually(lambda: names_in(sender.mount) == ["f.part", "job"] and not os.listdir(sender.mount / "job"),
               "the names to expire")
    worker.communicate(b"\n", timeout=60)
    eventually(lambda: os.listdir(sender.mount) == ["f.part"], "the directory to expire")
    assert [(receiver.export / name).read_text() for name in ("run/deep/f", "job/f", "job/new")] == [
        "1\n", "2\n", "4\n"]
    assert os.readlink(receiver.export / "link") == "job"


def test_put_that_outlasts_the_lifetime_succeeds(site, receiver, source):
    sender = site.sender(receiver, mount={"receipt_lifetime": "500ms", "rate_limit": "2MiB/s", "settle": 0})
    shell("mkdir -p run/early run/empty; echo 1 >run/early/f; chmod 750 run/early", source)
    write_noise(source / "run/large", 4 * MIB)
    sender.cli("put", "-r", source / "run", sender.mount)
    assert_same_tree(receiver.export, source)


def test_forget_older_than_takes_only_the_old(sender, receiver):
    shell("mkdir run; echo 1 >run/old", sender.mount)
    sender.wait()
    time.sleep(1)
    watershed = time.monotonic()
    (sender.mount / "new").write_text("2")
    sender.wait()
    assert sender.cli("forget", "--older-than", "30d", sender.mount).stdout == "forgot 0 files\n"
    for bad in "soon", "-1d", "", "1 month":
        assert "--older-than" in sender.cli("forget", f"--older-than={bad}", "--", sender.mount, expect=2).stderr
    age = f"{time.monotonic() - watershed + 0.9:.3f}s"
    assert sender.cli("forget", "--older-than", age, sender.mount).stdout == "forgot 1 file\n"
    assert os.listdir(sender.mount) == ["new"]
    assert (receiver.export / "run/old").exists()


def test_older_daemon_refuses_to_forget_by_age(site, receiver, release_1):
    sender = site.sender(receiver, programs=release_1)
    sender.cli_programs = environment.BIN
    (sender.mount / "f").write_text("1")
    sender.wait()
    assert "Restart it after an upgrade" in sender.cli("forget", "--older-than", "1d", sender.mount, expect=1).stderr
    assert sender.state_of("f") == "delivered"


def test_writer_without_a_timeout_outwaits_a_pause_and_can_be_killed(site, receiver, source):
    sender = site.sender(receiver, mount={"spool_limit": "4MiB", "stall_timeout": "unlimited"})
    sender.cli("pause")
    write_noise(sender.mount / "first", 4 * MIB)
    digest = write_noise(source / "f", MIB)
    patient, doomed = (site.spawn("cp", source / "f", sender.mount / name) for name in ("patient", "doomed"))
    eventually(lambda: sender.mount_status()["files"]["writing"] == 2, "both to wait")
    with pytest.raises(subprocess.TimeoutExpired):
        patient.wait(0.5)
    doomed.terminate()
    assert doomed.wait(60) < 0
    sender.cli("resume")
    assert patient.wait(60) == 0
    sender.wait("patient")
    assert digest_of(receiver.export / "patient") == digest


def ask_ledger(sender, script):
    with contextlib.closing(sqlite3.connect(sender.spool / "ledger.db", isolation_level=None)) as ledger:
        return [ledger.execute(statement).fetchone() for statement in script.split(";")][-1]


def ledger_bytes(sender):
    return sum(file.stat().st_size for file in sender.spool.glob("ledger.db*"))


def with_ledger_of_release_1(site, receiver, ballast_bytes, **mount):
    """A sender that is not started. The ballast is a table that no daemon knows."""
    sender = site.sender(receiver, mount=mount, start=False)
    shutil.copytree(environment.REPOSITORY / "tests/e2e/fixtures/spool-format-1", sender.spool)
    ask_ledger(sender, f"CREATE TABLE ballast AS SELECT randomblob({ballast_bytes})")
    return sender


def assert_whole_and_shrinkable(sender):
    assert (sender.state_of("delivered"), sender.state_of("held")) == ("delivered", "held")
    assert sender.mount_status()["missing_since"] is None
    sender.stop()
    assert ask_ledger(sender, "PRAGMA integrity_check") == ("ok",)
    assert ask_ledger(sender, "PRAGMA auto_vacuum") == (2,)


def test_kill_during_the_rewrite_of_an_old_ledger_loses_nothing(site, receiver):
    sender = with_ledger_of_release_1(site, receiver, 48 * MIB)
    sender.launch()
    deadline = time.monotonic() + 60
    while ledger_bytes(sender) < 52 * MIB:
        assert time.monotonic() < deadline
    sender.kill()
    assert_whole_and_shrinkable(sender.start())


def test_old_ledger_on_a_full_disk_serves_and_shrinks_once_there_is_room(site, receiver):
    disk = site.loop_disk("disk", 64 * MIB)
    sender = with_ledger_of_release_1(site, receiver, 8 * MIB, spool=disk.path / "spool")
    ask_ledger(sender, "DROP TABLE ballast")
    ballast = disk.fill()
    os.truncate(ballast, ballast.stat().st_size - 2 * MIB)
    sender.start()
    assert "cannot shrink" in sender.log() and sender.state_of("delivered") == "delivered"
    assert ledger_bytes(sender) > 8 * MIB
    ballast.unlink()
    eventually(lambda: ledger_bytes(sender) < MIB, "the ledger to shrink")
    assert_whole_and_shrinkable(sender)


def test_logrotate_loses_no_line(site):
    require_tools("logrotate")
    logs = site.directory("logs")
    receiver = site.receiver(export={"commit_log": logs / "commits.jsonl"})
    sender = site.sender(receiver, mount={"settle": 0})
    config = site.root / "logrotate.conf"
    config.write_text("create\n" + LOGROTATE.read_text().replace("/var/log/penstock", str(logs)))
    config.chmod(0o644)
    for round_ in range(5):
        writer = site.spawn("bash", "-c", f"for i in {{1..200}}; do echo $i >{round_}-$i; done", cwd=sender.mount)
        eventually((logs / "commits.jsonl").exists, "a log")
        assert run("logrotate", "--force", "--state", site.root / "state", config).output == ""
        assert writer.wait(60) == 0
        sender.wait()

    assert len(list(logs.glob("*.gz"))) >= 2
    texts = [gzip.decompress(log.read_bytes()) if log.suffix == ".gz" else log.read_bytes() for log in logs.iterdir()]
    logged = {json.loads(line)["path"] for text in texts for line in text.splitlines()}
    assert logged == set(os.listdir(receiver.export)) and len(logged) == 1000


def test_package_installs_the_logrotate_file_as_configuration(site):
    run("dpkg-deb", "--raw-extract", debian_package(), site.root / "unpacked")
    installed = site.root / "unpacked/etc/logrotate.d/penstock"
    assert (installed.read_text(), installed.stat().st_mode & 0o777) == (LOGROTATE.read_text(), 0o644)
    assert (site.root / "unpacked/DEBIAN/conffiles").read_text() == "/etc/logrotate.d/penstock\n"
