"""What the commands print and return."""

import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import termios

import pytest

from harness import MIB, environment, eventually, require_tools, run, write_noise

PENSTOCK = environment.BIN / "penstock"


def on_terminal(site, command, until, columns=80, env=None):
    """What `command` writes to a terminal, up to the point at which that matches the expression `until`."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))
    process = site.spawn(*command, stdout=theirs, stderr=theirs, env={"TERM": "xterm", **(env or {})})
    os.close(theirs)
    output = ""
    with open(ours, "rb", buffering=0) as terminal:
        while not re.search(until, output, re.S):
            output += terminal.read(65536).decode()
        process.kill()
    return output


@pytest.mark.parametrize("arguments", [
    [], ["stauts"], ["wait", "--timeout", "soon"], ["wait", "--timeout", "-1"], ["wait", "--jsn"], ["put", "one"],
    ["ls", "--state", "gone"], ["publish"], ["keygen", "a", "b"], ["status", "--", "extra"],
], ids=" ".join)
def test_wrong_usage_is_2(arguments):
    assert "--help" in run(PENSTOCK, *arguments, expect=2).stderr


def test_no_daemon_is_4_and_the_environment_names_the_socket(sender, source):
    for command in ("status", "wait", "ls", "retry", "metrics"):
        assert f"{source}/none" in run(PENSTOCK, command, env={"PENSTOCK_SOCKET": source / "none"}, expect=4).stderr
    run(PENSTOCK, "wait", env={"PENSTOCK_SOCKET": sender.config["socket"]})
    run(PENSTOCK, "wait", "--socket", sender.config["socket"], env={"PENSTOCK_SOCKET": source / "none"})


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_wait_whose_daemon_ends_is_4(site, sender, ending):
    sender.cli("pause")
    (sender.mount / "file").write_bytes(b"data")
    wait = site.spawn(*sender.command("wait"), stderr=subprocess.PIPE, text=True)
    assert "paused" in wait.stderr.readline()
    getattr(sender, ending)()
    assert wait.wait() == 4


def test_timeout_says_what_is_left_and_why(sender):
    sender.cli("pause")
    (sender.mount / "file").write_bytes(bytes(2048))
    message = sender.wait(timeout=0, expect=3).stderr
    assert "1 file (2 KiB) left" in message and "penstock resume" in message
    sender.cli("resume")
    assert sender.wait().output == ""
    sender.wait("file", timeout=0)


def test_timeout_holds_when_the_daemon_is_stopped(sender):
    sender.signal(signal.SIGSTOP)
    assert "does not answer" in sender.cli("wait", "--timeout", "0.1", expect=3).stderr


def test_wait_proves_nothing_outside_a_mount(sender, receiver, source):
    sender.wait(source, expect=1)
    sender.cli("wait", "", expect=1)
    assert "only receives" in receiver.cli("wait", expect=1).stderr


def test_paths_may_be_relative_or_lead_through_links(sender, source):
    (sender.mount / "d").mkdir()
    (sender.mount / "d/file").write_bytes(b"data")
    (source / "link").symlink_to(sender.mount / "d")
    sender.cli("wait", "file", ".", "../d/", cwd=sender.mount / "d")
    assert list(sender.ls(source / "link")) == list(sender.ls(source / "link/file")) == ["d/file"]


def test_any_name_stays_one_line_of_text(sender):
    (sender.mount / os.fsdecode(b'a\n\x1b"\\\xff')).write_bytes(b"data")
    sender.wait()
    assert list(sender.ls()) == [r'a\x0a\x1b"\\\xff']
    assert re.fullmatch(r"delivered +4 [0-9a-f]{32} \S+Z [ -~]+\n", sender.cli("ls").stdout)


def test_output_that_is_lost_is_a_failure(sender):
    (sender.mount / "file").write_bytes(b"data")
    for arguments in (["ls"], ["ls", "--json"], ["status"], ["metrics"], ["sum", __file__], ["--help"]):
        with open("/dev/full", "w") as full:
            assert subprocess.run(sender.command(*arguments), stdout=full, stderr=subprocess.DEVNULL).returncode == 1


def test_progress_bar_shows_rate_and_time_left_on_a_terminal(site, receiver, source):
    sender = site.sender(receiver, mount={"rate_limit": "2MiB/s"})
    write_noise(source / "file", 64 * MIB)
    bar = r"\[#*\.+\] +\d+% +1 file \(.*?\) to go +[\d.]+ .iB/s +\d+ .*? left"
    assert re.search(bar, on_terminal(site, sender.command("put", source / "file", sender.mount), until=bar))
    write_noise(sender.mount / "copied", 64 * MIB)
    assert re.search(bar, on_terminal(site, sender.command("wait"), until=bar))


def test_watch_respects_the_width_and_no_color(site, sender):
    sender.cli("pause")
    command, two_screens = sender.command("status", "--watch"), r"\x1b\[J.*\x1b\[J"
    assert "\x1b[31m" in on_terminal(site, command, two_screens)
    plain = on_terminal(site, command, two_screens, columns=40, env={"NO_COLOR": "1"})
    assert not re.search(r"\x1b\[\d+m", plain)
    assert "paused" in plain
    assert max(map(len, re.sub(r"\x1b\[\d*[A-Z]", "", plain).splitlines())) < 40


def test_watch_into_a_pipe_is_plain_and_outlasts_a_restart(site, sender):
    watch = site.spawn(*sender.command("status", "--watch", "--json"), stdout=subprocess.PIPE, text=True)
    assert json.loads(watch.stdout.readline())["pid"] == sender.process.pid
    sender.restart()
    eventually(lambda: json.loads(watch.stdout.readline())["pid"] == sender.process.pid, "the new daemon to show")
    watch.stdout.close()
    assert watch.wait() != 0


def test_receiver_shows_senders_and_free_space(sender, receiver):
    write_noise(sender.mount / "file", MIB)
    sender.wait()
    status = eventually(lambda: (status := receiver.status()["receiver"])["committed_files"] and status, "the count")
    assert [(one["export"], one["received_bytes"]) for one in status["senders"]] == [("data", MIB)]
    assert re.search(r"export +data at .* free\n +sender +\S+ .* to data over", receiver.cli("status").stdout)


@pytest.mark.verbs
def test_verify_finds_changed_and_missing_files(sender, receiver):
    for seed, name in enumerate(("intact", "changed", "missing")):
        write_noise(sender.mount / name, 2 * MIB, seed)
    sender.wait()
    assert "verified 3 files" in sender.cli("verify", sender.mount).stdout
    assert sender.cli("sum", receiver.export / "intact").stdout.split()[0] == sender.ls()["intact"]["digest"]

    with open(receiver.export / "changed", "r+b") as file:
        file.write(b"rot")
    (receiver.export / "missing").unlink()
    result = sender.cli("verify", sender.mount, expect=1)
    assert "verified 1 file " in result.stdout
    assert "/changed: " in result.stderr and "/missing: " in result.stderr and "/intact" not in result.stderr


def test_keygen_writes_a_private_key_and_never_replaces_one(source):
    run(PENSTOCK, "keygen", "key", cwd=source)
    key = (source / "key").read_bytes()
    assert (source / "key").stat().st_mode & 0o777 == 0o600
    run(PENSTOCK, "keygen", "key", cwd=source, expect=1)
    assert (source / "key").read_bytes() == key


def test_metrics_pass_promtool_and_reach_their_file(site, source):
    require_tools("promtool")
    daemon = site.receiver(start=False, metrics_file=source / "penstock.prom", metrics_interval=1)
    site.add_mount(daemon, daemon)
    daemon.start()
    write_noise(daemon.mount / "file", MIB)
    daemon.wait()
    expected = [f'penstock_files{{mount="{daemon.mount}",state="delivered"}} 1',
                f'penstock_sent_bytes_total{{mount="{daemon.mount}"}} {MIB}',
                "penstock_receiver_commit_duration_seconds_count 1"]
    eventually((source / "penstock.prom").exists, "the metrics file")
    for read in (lambda: daemon.cli("metrics").stdout, (source / "penstock.prom").read_text):
        eventually(lambda: set(expected) <= set(read().splitlines()), "the metrics to show the file")
        run("promtool", "check", "metrics", input=read())


def test_wait_and_verify_on_a_symbolic_link_cover_what_it_leads_to(sender):
    (sender.mount / "run").mkdir()
    (sender.mount / "latest").symlink_to("run")
    sender.wait()
    assert "nothing was verified" in sender.cli("verify", sender.mount / "latest", expect=1).stderr
    sender.cli("pause")
    (sender.mount / "latest/file").write_text("data")
    sender.wait("latest", timeout=0.2, expect=3)
    sender.cli("resume")
    sender.wait("latest")
    assert "verified 1 file" in sender.cli("verify", sender.mount / "latest").output


def test_mistaken_commands_name_their_remedy(sender):
    (sender.mount / "run").mkdir()
    assert "Did you mean `wait`?" in sender.cli("wiat", expect=2).stderr
    assert "whole mount" in sender.cli("pause", sender.mount / "run", expect=1).stderr
    assert not sender.mount_status()["paused"]
