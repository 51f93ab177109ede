"""`penstock doctor`: each of its checks passes on a sound node, and fails with a remedy on a broken one."""

import re
import socket

import pytest

from harness import MIB, environment, require_root, run
from harness.proxy import endpoint

WITHOUT_LOCKING = ["prlimit", "--memlock=65536:65536", "setpriv", "--bounding-set=-ipc_lock"]


def doctor(daemon, prefix=(), expect=1):
    return run(*prefix, environment.BIN / "penstock", "doctor", "--config", daemon.write_config(), expect=expect).stdout


def assert_finds(report, grade, check, pattern):
    assert re.search(rf"^{grade} +{check} +.*{pattern}", report, re.M | re.I), report


def hiding(directory):
    """A command prefix under which `directory` is empty."""
    require_root()
    return ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {directory} && exec "$@"', "sh"]


@pytest.fixture
def idle_sender(site, receiver):
    return site.sender(receiver, start=False)


@pytest.mark.verbs
def test_sound_nodes_pass_whether_or_not_their_daemons_run(site):
    receiver = site.receiver(start=False)
    sender = site.sender(receiver, start=False)
    assert_finds(doctor(receiver, expect=0), "ok", "export", "free")
    receiver.start()
    assert_finds(doctor(sender, expect=0), "ok", "peer", f"over {environment.TRANSPORT}")
    assert not sender.spool.exists() and not sender.config["state_dir"].exists()
    sender.start()
    for daemon in (sender, receiver):
        assert_finds(doctor(daemon, expect=0), "ok", "socket", "a daemon answers")


def test_configuration(idle_sender):
    idle_sender.config["trasport"] = "tcp"
    assert_finds(doctor(idle_sender), "FAIL", "config", "did you mean `transport`")


def test_key(site, idle_sender):
    site.key_file.chmod(0o640)
    assert_finds(doctor(idle_sender), "FAIL", "key", "chmod")


def test_places_that_cannot_be_made(idle_sender):
    blocker = idle_sender.config_file
    idle_sender.config |= {"state_dir": blocker / "state", "socket": blocker / "run/socket"}
    idle_sender.config["mount"][0] |= {"path": blocker / "mount", "spool": blocker / "spool"}
    report = doctor(idle_sender)
    for check in ("state", "socket", "mount", "spool"):
        assert_finds(report, "FAIL", check, "not a directory")


def test_fuse(idle_sender):
    assert_finds(doctor(idle_sender, hiding("/dev")), "FAIL", "fuse", "modprobe fuse")


def test_io_uring(idle_sender):
    require_root()
    assert_finds(doctor(idle_sender, WITHOUT_LOCKING, expect=0), "warn", "io_uring", "locked-memory limit")


def test_locked_memory(idle_sender):
    require_root()
    idle_sender.config["transport"] = "rdma"
    assert_finds(doctor(idle_sender, WITHOUT_LOCKING), "FAIL", "memlock", "LimitMEMLOCK")


@pytest.mark.parametrize("transport, grade, status", [("rdma", "FAIL", 1), ("auto", "warn", 0)])
def test_rdma_devices(site, transport, grade, status):
    receiver = site.receiver(start=False, transport=transport)
    assert_finds(doctor(receiver, hiding("/dev"), expect=status), grade, "rdma", "no usable RDMA device")


@pytest.mark.guest
def test_address_without_an_rdma_device(site):
    receiver = site.receiver(start=False)
    run("ip", "link", "add", "plain0", "up", "type", "dummy")
    site.cleanup.callback(run, "ip", "link", "delete", "plain0")
    run("ip", "address", "add", "203.0.113.1/24", "dev", "plain0")
    receiver.config["receive"]["listen"] = "203.0.113.1"
    assert_finds(doctor(receiver), "FAIL", "route", "RDMA")


def test_peer_that_is_away(idle_sender, receiver):
    receiver.stop()
    assert_finds(doctor(idle_sender), "FAIL", "peer", "refused")


def test_peer_with_another_key(site, idle_sender):
    idle_sender.config["key_file"] = site.new_key("other")
    assert_finds(doctor(idle_sender), "FAIL", "peer", "key")


def test_peer_without_the_export(idle_sender, receiver):
    idle_sender.config["mount"][0]["to"] = f"{receiver.address}/nothing"
    assert_finds(doctor(idle_sender), "FAIL", "peer", "no export")


def test_port_that_is_taken(site):
    receiver = site.receiver(start=False)
    with socket.create_server(endpoint(receiver.address)):
        assert_finds(doctor(receiver), "FAIL", "listen", "in use")


def test_export_that_is_missing(site):
    receiver = site.receiver(start=False)
    receiver.export.rmdir()
    assert_finds(doctor(receiver), "FAIL", "export", "create or mount")


def test_spool_that_the_daemon_would_refuse(site, receiver):
    sender = site.sender(receiver, mount={"spool": site.root / "a spool?#%41"})
    (sender.mount / "file").write_text("content")
    sender.wait()
    sender.stop()
    before = {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in [sender.spool, *sender.spool.iterdir()]}
    assert_finds(doctor(sender, expect=0), "ok", "spool", "free")
    sender.config["mount"][0]["to"] += "/elsewhere"
    assert_finds(doctor(sender), "FAIL", "spool", "set `to` back")
    assert before == {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in before}
    sender.launch()
    assert sender.await_exit() == 1
    assert_finds(doctor(sender), "FAIL", "spool", "set `to` back")

    (sender.spool / "ledger.db").write_bytes(b"damage" * 1000)
    assert_finds(doctor(sender), "FAIL", "spool", "not a database")


def test_failure_is_told_under_the_name_that_was_typed(site):
    assert run(environment.BIN / "penstock", "keygen", site.key_file, expect=1).stderr.startswith("penstock: ")


def test_free_space(site):
    disk = site.loop_disk("small", 8 * MIB)
    receiver = site.receiver(export={"path": disk.path / "data"})
    sender = site.sender(receiver, start=False, mount={"spool": disk.path / "spool"})
    assert_finds(doctor(receiver), "FAIL", "export", "make room")
    report = doctor(sender)
    assert_finds(report, "FAIL", "spool", "make room")
    assert_finds(report, "FAIL", "peer", "make room there")
