"""Starting, reloading and stopping penstockd."""

import shutil
import signal
import socket

import pytest

from harness import MIB, digest_of, environment, eventually, run, write_noise


def refusal_of(daemon, *options):
    return run(environment.BIN / "penstockd", "--config", daemon.write_config(), *options, expect=1).stderr


def deliver(sender, receiver, name):
    (sender.mount / name).write_text(name)
    sender.wait()
    assert (receiver.export / name).read_text() == name


def test_check_reports_a_mistake_and_starts_nothing(site, receiver):
    sender = site.sender(receiver, start=False, mount={"spool_limit": "100 gb"})
    assert "93.1 GiB" in run(environment.BIN / "penstockd", "--check", "--config", sender.write_config()).stdout
    assert not sender.spool.exists()
    sender.config["mount"][0]["spool_limt"] = 1
    assert "Did you mean `spool_limit`?" in refusal_of(sender, "--check")


def test_key_that_others_can_read_is_refused(site):
    receiver = site.receiver(start=False)
    site.key_file.chmod(0o644)
    assert "chmod" in refusal_of(receiver)


@pytest.mark.parametrize("shared", ["socket", "state_dir"])
def test_second_daemon_is_refused_and_the_first_goes_on(site, sender, receiver, shared):
    second = site.sender(receiver, start=False, **{shared: sender.config[shared]})
    assert f"its own `{shared}`" in refusal_of(second)
    deliver(sender, receiver, "file")


def test_second_daemon_on_one_mount_point_is_refused(site, sender, receiver):
    assert str(sender.mount) in refusal_of(site.sender(receiver, start=False, mount={"path": sender.mount}))
    deliver(sender, receiver, "file")


def test_failed_start_leaves_nothing_mounted(site, receiver):
    daemon = site.receiver(start=False)
    site.add_mount(daemon, receiver)
    daemon.config["receive"]["listen"] = receiver.address
    assert "in use" in refusal_of(daemon)
    assert not daemon.mount.is_mount() and not daemon.config["socket"].exists()


def test_default_spool_is_found_again_after_a_restart(site, receiver):
    sender = site.sender(receiver, mount={"spool": None})
    deliver(sender, receiver, "file")
    sender.restart()
    assert sender.status()["problems"] == [] and sender.state_of("file") == "delivered"


@pytest.mark.parametrize("change", ["path", "spool", "disk"])
def test_spool_that_is_left_behind_with_files_fails_wait_until_it_is_acknowledged(site, receiver, change):
    sender = site.sender(receiver, mount={"spool": None} if change == "path" else {})
    sender.cli("pause")
    (sender.mount / "stranded").write_text("precious")
    sender.stop()
    if change == "disk":
        sender.spool.rename(site.root / "unmounted")
    else:
        sender.config["mount"][0][change] = site.directory("elsewhere")
    for _ in range(2):
        sender.start()
        sender.await_problem("may hold undelivered files")
        assert "may hold undelivered files" in sender.wait(expect=1).output
        sender.stop()
    sender.start()
    sender.cli("acknowledge")
    sender.wait()
    sender.restart()
    assert sender.status()["problems"] == []


def test_spool_may_be_moved_with_its_files_or_left_once_it_is_drained(site, receiver, sender):
    sender.cli("pause")
    (sender.mount / "file").write_text("data")
    sender.stop()
    sender.config["mount"][0]["spool"] = sender.spool.rename(site.root / "moved")
    sender.start()
    sender.cli("resume")
    sender.wait()
    assert (receiver.export / "file").read_text() == "data"
    sender.config["mount"][0]["spool"] = site.root / "new"
    sender.restart()
    sender.wait()


def test_files_beneath_a_mount_fail_every_wait_until_they_are_moved(site, receiver):
    sender = site.sender(receiver, start=False)
    (sender.mount / "early").write_text("data")
    assert "The mount hides them" in sender.cli("doctor", "--config", sender.write_config(), expect=1).stdout
    for _ in ("on the bare directory", "on a stale mount"):
        sender.start().await_problem("The mount hides them")
        assert "such as early" in sender.wait(expect=1).stderr
        sender.wait(sender.mount, expect=1)
        sender.kill()

    sender.start().stop()
    run("chattr", "-i", sender.mount, expect=None)
    sender.mount.chmod(0o755)
    (sender.mount / "early").unlink()
    sender.start().wait()


def test_reload_applies_rate_limit_and_log_level(site, receiver):
    sender = site.sender(receiver, mount={"rate_limit": "64KiB/s"})
    digest = write_noise(sender.mount / "file", 32 * MIB)
    sender.wait(timeout=0.5, expect=3)
    sender.config["mount"][0]["rate_limit"] = "unlimited"
    sender.config["log_level"] = "debug"
    sender.reload()
    sender.wait()
    assert digest_of(receiver.export / "file") == digest
    sender.cli("retry")
    assert "debug: retry" in sender.log()
    assert sender.status()["problems"] == []


def test_bad_reload_changes_nothing_and_shows_in_status(sender, receiver):
    sender.config["mount"][0]["rate_limit"] = "1KiB/s"
    sender.config["key_file"] = sender.directory / "missing"
    sender.write_config()
    sender.signal(signal.SIGHUP)
    sender.await_problem("reload failed.*missing")
    assert sender.mount_status()["rate_limit_bytes_per_second"] == 0
    deliver(sender, receiver, "file")


def test_reload_says_when_it_takes_a_restart(sender):
    sender.config["mount"][0]["settle"] = "5s"
    sender.reload()
    sender.await_problem("Restart the daemon")


@pytest.mark.verbs
def test_keys_rotate_without_an_outage(site, receiver):
    sender, laggard = site.sender(receiver), site.sender(receiver)
    new_key = site.new_key("new-key")
    receiver.config["key"] = [{"name": "default", "file": new_key}]
    receiver.reload()
    deliver(sender, receiver, "with-both")

    sender.config["key_file"] = new_key
    sender.reload()
    deliver(sender, receiver, "with-the-new")

    receiver.config |= {"key_file": new_key, "key": None}
    receiver.reload()
    deliver(sender, receiver, "without-the-old")
    (laggard.mount / "late").write_text("late")
    assert "key" in laggard.wait(expect=1).stderr

    shutil.copy(new_key, site.key_file)
    laggard.reload()
    laggard.wait()
    assert (receiver.export / "late").exists()


def test_export_takes_only_its_named_keys(site):
    keys = [{"name": "lab", "file": site.new_key("lab")}]
    receiver = site.receiver(key=keys, export={"keys": ["lab"]})
    deliver(site.sender(receiver, key=keys, mount={"key": "lab"}), receiver, "ours")
    stranger = site.sender(receiver)
    (stranger.mount / "theirs").write_text("theirs")
    assert "key" in stranger.wait(expect=1).stderr
    assert not (receiver.export / "theirs").exists()


def test_systemd_hears_of_readiness_life_and_the_stop(site, receiver):
    sender = site.sender(receiver, start=False)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(site.root / "notify"))
        manager.settimeout(60)

        def hear(word):
            while word not in (message := manager.recv(4096).decode()):
                pass
            return message

        sender.launch(env={"NOTIFY_SOCKET": manager.getsockname()})
        hear("READY=1")
        assert sender.mount.is_mount() and sender.status()["state"] == "running"
        hear("WATCHDOG=1")
        assert "0 files (0 B) to send" in hear("STATUS=")
        sender.signal(signal.SIGTERM)
        assert "EXTEND_TIMEOUT_USEC" in hear("STOPPING=1")
    assert sender.await_exit() == 0


def test_wait_is_answered_during_the_drain(site, receiver):
    sender = site.sender(receiver, drain_timeout="10min", mount={"rate_limit": "2MiB/s"})
    write_noise(sender.mount / "file", 12 * MIB)
    sender.signal(signal.SIGTERM)
    eventually(lambda: sender.status()["state"] == "draining", "the drain")
    sender.wait("file")
    assert sender.await_exit() == 0


@pytest.mark.parametrize("reason", ["paused", "peer away", "second signal"])
def test_drain_that_cannot_finish_ends_long_before_its_deadline(site, receiver, reason):
    sender = site.sender(receiver, drain_timeout="10min", mount={"rate_limit": "64KiB/s"})
    write_noise(sender.mount / "file", 32 * MIB)
    if reason == "paused":
        sender.cli("pause")
    if reason == "peer away":
        receiver.stop()
    sender.signal(signal.SIGTERM)
    if reason == "second signal":
        sender.signal(signal.SIGINT)
    assert sender.await_exit() == 0
    assert "1 file (32 MiB) left undelivered" in sender.log()
