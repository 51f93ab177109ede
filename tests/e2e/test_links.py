"""Peers that die, stall or misbehave, and networks of more than two daemons."""

import contextlib
import re
import signal
import socket
import struct

import pytest

from harness import KIB, MIB, digest_of, environment, eventually, names_in, noise, run, write_noise
from harness.environment import with_fault
from harness.proxy import endpoint

HEARTBEATS = {"heartbeat_interval": "250ms", "heartbeat_timeout": 6 if environment.IN_GUEST else 2}


class Transfer:
    """A file on its way, slowly enough for a fault to hit it."""

    def __init__(self, site):
        self.receiver = site.receiver(**HEARTBEATS)
        self.sender = site.sender(self.receiver, mount={"rate_limit": "2MiB/s"}, **HEARTBEATS)
        self.sender.cli("pause")
        self.digest = write_noise(self.sender.mount / "file", 12 * MIB)
        self.sender.cli("resume")
        eventually(lambda: names_in(self.receiver.export, temporaries=True), "the transfer to begin")

    def await_disconnection(self):
        eventually(lambda: not self.sender.mount_status()["connected"], "the sender to notice")
        assert self.sender.state_of("file") != "delivered"

    def assert_recovers(self):
        self.sender.wait()
        assert digest_of(self.receiver.export / "file") == self.digest
        assert names_in(self.receiver.export, temporaries=True) == ["file"]
        # A live link may keep buffers posted, so they are counted once it has ended.
        self.sender.cli("pause")
        for daemon in (self.sender, self.receiver):
            eventually(lambda: daemon.buffers_in_use() == 0, f"the buffers of the {daemon.name} to return")


@pytest.fixture
def transfer(site):
    return Transfer(site)


@pytest.mark.verbs
def test_killed_receiver_ends_in_intact_delivery(transfer):
    transfer.receiver.kill()
    transfer.await_disconnection()
    eventually(lambda: transfer.sender.buffers_in_use() == 0, "the sender's buffers to return")
    assert len(transfer.sender.log().splitlines()) < 20, "one failure should not fill the log"
    transfer.receiver.start()
    transfer.assert_recovers()


@pytest.mark.verbs
def test_killed_sender_ends_in_intact_delivery(transfer):
    transfer.sender.kill()
    eventually(lambda: transfer.receiver.buffers_in_use() == 0, "the receiver's buffers to return")
    assert names_in(transfer.receiver.export) == []
    transfer.sender.start()
    transfer.assert_recovers()


@pytest.mark.verbs
def test_stopped_receiver_leaves_the_mount_responsive_and_ends_in_intact_delivery(transfer):
    transfer.receiver.signal(signal.SIGSTOP)
    meanwhile = transfer.sender.mount / "meanwhile"
    meanwhile.write_text("taken")
    assert meanwhile.read_text() == "taken"
    assert names_in(transfer.sender.mount) == ["file", "meanwhile"]
    meanwhile.unlink()
    transfer.await_disconnection()
    transfer.receiver.signal(signal.SIGCONT)
    transfer.assert_recovers()


@pytest.mark.guest
def test_blackhole_ends_in_intact_delivery(transfer):
    rules = [["pref", 5, "iif", wire, "blackhole"] for wire in ("wire1", "wire2")]
    with contextlib.ExitStack() as healing:
        for rule in rules:
            run("ip", "rule", "add", *rule)
            healing.callback(run, "ip", "rule", "del", *rule)
        transfer.await_disconnection()
    transfer.assert_recovers()


@pytest.mark.guest
@pytest.mark.parametrize("device, interface", [("rxe1", "wire1"), ("rxe2", "wire2")], ids=["receiver", "sender"])
def test_removed_device_ends_in_intact_delivery(transfer, device, interface):
    try:
        run("rdma", "link", "delete", device)
        transfer.await_disconnection()
    finally:
        run("rdma", "link", "add", device, "type", "rxe", "netdev", interface)
    transfer.assert_recovers()


def test_slow_sync_is_not_taken_for_a_dead_peer(site):
    receiver = site.receiver(start=False, **HEARTBEATS).start(env=with_fault("slow"))
    sender = site.sender(receiver, **HEARTBEATS)
    (sender.mount / "file").write_bytes(noise(MIB))
    sender.wait()
    assert sender.mount_status()["sent_bytes"] == MIB


def test_dead_peer_stalls_only_its_own_mount(site):
    living, dying = site.receiver("living"), site.receiver("dying")
    sender = site.sender(living, start=False)
    stalled = site.add_mount(sender, dying)
    sender.start()
    dying.signal(signal.SIGSTOP)
    write_noise(stalled / "file", 40 * MIB)
    digest = write_noise(sender.mount / "file", 40 * MIB)

    sender.wait(sender.mount)
    assert digest_of(living.export / "file") == digest
    dying.signal(signal.SIGCONT)
    sender.wait()
    assert digest_of(dying.export / "file") == digest


def test_resets_during_the_handshake_leak_nothing(site, receiver):
    proxy = site.proxy(receiver)
    proxy.recording = bytearray()
    sender = site.sender(proxy)
    (sender.mount / "before").write_text("records a handshake")
    sender.wait()
    sender.stop()
    eventually(lambda: receiver.buffers_in_use() == 0, "the link to end")
    descriptors = receiver.descriptor_count()

    for length in range(0, 900, 3):
        with socket.create_connection(endpoint(receiver.address)) as peer, contextlib.suppress(ConnectionError):
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            peer.sendall(proxy.recording[:length])

    eventually(lambda: receiver.buffers_in_use() == 0, "the buffers to return")
    eventually(lambda: receiver.descriptor_count() <= descriptors, "the descriptors to close")
    sender.start()
    (sender.mount / "after").write_text("still works")
    sender.wait()


def test_silent_and_babbling_peers_are_dropped_and_keep_nobody_out(site):
    receiver = site.receiver(handshake_timeout=2)
    peers = [site.cleanup.enter_context(socket.create_connection(endpoint(receiver.address), 60)) for _ in range(40)]
    for peer in peers[:10]:
        with contextlib.suppress(ConnectionError):
            peer.sendall(b"\xff" * 4096)

    sender = site.sender(receiver)
    (sender.mount / "file").write_text("gets through")
    sender.wait()
    for peer in peers:
        with contextlib.suppress(ConnectionError):
            while peer.recv(4096):  # Times out unless the receiver hangs up.
                pass


@pytest.mark.verbs
def test_daemon_sends_to_itself(site):
    daemon = site.receiver(start=False)
    site.add_mount(daemon, daemon)
    daemon.start()
    digest = write_noise(daemon.mount / "file", 3 * MIB)
    daemon.wait()
    assert digest_of(daemon.export / "file") == digest
    assert digest_of(daemon.mount / "file") == digest


@pytest.mark.verbs
def test_three_receivers_with_4_4_and_2_senders_and_different_buffers_get_everything(site):
    buffers = [{}, {"buffer_size": "64KiB", "buffer_count": 16}, {"buffer_size": "256KiB", "buffer_count": 32}]
    routes = []
    for index, sender_count in enumerate([4, 4, 2]):
        receiver = site.receiver(**buffers[index])
        routes += [(site.sender(receiver, start=False, **buffers[(index + number) % 3]), receiver)
                   for number in range(sender_count)]
    for sender, _ in routes:
        sender.launch()
    assert all(sender.await_ready() for sender, _ in routes)

    digests = [write_noise(sender.mount / sender.name, MIB + 300 * KIB, seed)
               for seed, (sender, _) in enumerate(routes)]
    for (sender, receiver), digest in zip(routes, digests):
        sender.wait()
        assert digest_of(receiver.export / sender.name) == digest


@pytest.mark.parametrize("settings", [
    pytest.param({"buffer_size": "8GB", "buffer_count": 1}, marks=pytest.mark.verbs),
    {"buffer_size": "4GiB"}, {"buffer_size": "2MiB"}, {"buffer_size": "100000"}, {"buffer_size": "4KiB"},
    {"buffer_size": "0"}, {"buffer_count": 0}, {"buffer_count": 1}, {"buffer_count": 2}, {"buffer_count": 4},
    {"buffer_count": 1 << 32},
], ids=lambda settings: "-".join(map(str, sum(settings.items(), ()))))
def test_any_buffer_setting_works_or_is_refused_at_start(site, settings):
    daemon = site.receiver(start=False, **settings)
    site.add_mount(daemon, daemon)
    daemon.launch()
    if daemon.await_ready():
        digest = write_noise(daemon.mount / "file", 5 * MIB + 1)
        daemon.wait()
        assert digest_of(daemon.export / "file") == digest
    else:
        assert daemon.await_exit() == 1
        assert re.search(r"penstock.toml:\d+: .*buffer", daemon.log())


def test_without_rdma_auto_uses_tcp_and_says_why(site):
    sender = site.sender(site.receiver(transport="tcp"), transport="auto")
    (sender.mount / "file").write_text("content")
    sender.wait()
    status = sender.mount_status()
    assert status["transport"] == "tcp"
    assert "RDMA" in status["transport_note"]


@pytest.mark.guest
def test_auto_prefers_rdma(site):
    sender = site.sender(site.receiver(transport="auto"), transport="auto")
    (sender.mount / "file").write_text("content")
    sender.wait()
    assert sender.mount_status()["transport"] == "rdma"


@pytest.mark.guest
def test_transport_rdma_never_falls_back(site):
    receiver = site.receiver(transport="tcp")
    sender = site.sender(receiver, transport="rdma")
    (sender.mount / "file").write_text("content")
    sender.await_problem("rdma")
    sender.wait(timeout=2, expect=3)
    assert names_in(receiver.export) == []


@pytest.mark.guest
def test_low_locked_memory_limit_is_named_with_its_fix(site):
    receiver = site.receiver(start=False)
    receiver.launch(prefix=["prlimit", f"--memlock={MIB}", "setpriv", "--bounding-set", "-ipc_lock"])
    assert receiver.await_exit() == 1
    for part in ("locked-memory limit", "1 MiB", "LimitMEMLOCK"):
        assert part in receiver.log()


def test_low_locked_memory_limit_does_not_stop_tcp(site):
    environment.require_root()
    daemon = site.receiver(start=False)
    site.add_mount(daemon, daemon)
    daemon.start(prefix=["prlimit", f"--memlock={64 * KIB}", "setpriv", "--bounding-set", "-ipc_lock"])
    digest = write_noise(daemon.mount / "file", 3 * MIB)
    daemon.wait()
    assert digest_of(daemon.export / "file") == digest


@pytest.mark.parametrize("encrypt", [False, True])
def test_payload_shows_on_the_wire_only_without_encryption_and_names_never(site, encrypt):
    receiver = site.receiver(encrypt=encrypt)
    proxy = site.proxy(receiver)
    proxy.recording = bytearray()
    sender = site.sender(proxy, encrypt=encrypt)
    payload = b"a known payload. " * 100_000
    (sender.mount / "a-known-name").write_bytes(payload)
    sender.wait()

    assert (receiver.export / "a-known-name").read_bytes() == payload
    assert (sender.mount / "a-known-name").read_bytes() == payload
    assert len(proxy.recording) > len(payload)
    assert (b"a known payload" in proxy.recording) == (not encrypt)
    assert b"a-known-name" not in proxy.recording
