"""One file over several workers and several addresses of one receiver."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest

from harness import MIB, digest_of, environment, eventually, names_in, require_root, run, write_noise


def with_locked_memory(limit):
    return ["prlimit", f"--memlock={limit}", "setpriv", "--bounding-set", "-ipc_lock"]


def addresses(sender):
    return sender.mount_status()["addresses"]


def await_connections(sender, *wanted):
    eventually(lambda: [address["connections"] for address in addresses(sender)] == list(wanted),
               f"{wanted} connections")


def bytes_by_thread(daemon, prefix):
    """What the threads whose names begin so have read from sockets."""
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    return [int(re.search(r"rchar: (\d+)", (task / "io").read_text())[1])
            for task in tasks if (task / "comm").read_text().startswith(prefix)]


@pytest.mark.parametrize("encrypt", [False, True], ids=["plain", "encrypted"])
@pytest.mark.parametrize("io_uring", [True, False], ids=["io_uring", "plain_calls"])
def test_one_file_is_striped_over_every_worker(site, source, encrypt, io_uring):
    settings = {"workers": 4, "encrypt": encrypt, "io_uring": io_uring}
    receiver = site.receiver(**settings)
    sender = site.sender(receiver, **settings)
    await_connections(sender, 4)
    digest = write_noise(source / "file", 40 * MIB + 5)
    sender.cli("put", source / "file", sender.mount / "put")
    run("cp", source / "file", sender.mount / "copied")
    sender.wait()
    assert digest_of(receiver.export / "put") == digest_of(receiver.export / "copied") == digest
    shares = bytes_by_thread(receiver, "worker-")
    assert len(shares) == 4 and min(shares) > 10 * MIB
    assert sender.mount_status()["workers"] == receiver.status()["receiver"]["workers"] == 4


def test_peers_of_release_1_get_one_connection(site, release_1):
    for sending, receiving in [(release_1, None), (None, release_1)]:
        receiver = site.receiver(programs=receiving, start=False)
        sender = site.sender(receiver, programs=sending, start=False)
        receiver.workers = sender.workers = 4
        receiver.start()
        sender.start()
        digest = write_noise(sender.mount / "file", 20 * MIB)
        sender.wait()
        assert digest_of(receiver.export / "file") == digest


class SlowFile:
    """A file that is on its way over two addresses, slowly enough to interfere."""

    def __init__(self, site, receiver, to, size, rate, **settings):
        self.receiver = receiver
        self.sender = site.sender(receiver, mount={"to": to, "rate_limit": rate}, reconnect_interval="200ms",
                                  **settings)
        eventually(lambda: all(address["connections"] for address in addresses(self.sender)), "both to connect")
        self.size = size
        self.digest = write_noise(self.sender.mount / "file", size)
        eventually(lambda: all(address["sent_bytes"] > MIB for address in addresses(self.sender)), "both to carry data")

    def assert_arrives_without(self, lost):
        eventually(lambda: addresses(self.sender)[lost]["state"] == "paused", "the lost address to be paused")
        self.sender.config["mount"][0]["rate_limit"] = None
        self.sender.reload()
        self.sender.wait()
        assert digest_of(self.receiver.export / "file") == self.digest
        assert names_in(self.receiver.export, temporaries=True) == ["file"]
        assert addresses(self.sender)[1 - lost]["state"] == "in use"
        assert self.sender.status()["problems"] == []

    def assert_returns(self, lost):
        eventually(lambda: addresses(self.sender)[lost]["state"] == "in use", "the address to return")
        before = addresses(self.sender)[lost]["sent_bytes"]
        write_noise(self.sender.mount / "another", 4 * MIB)
        self.sender.wait()
        assert addresses(self.sender)[lost]["sent_bytes"] > before


@pytest.mark.parametrize("lost", [0, 1])
def test_file_crosses_two_addresses_and_survives_a_silent_one(site, lost):
    receiver = site.receiver(heartbeat_timeout="2s")
    ways = [site.proxy(receiver), site.proxy(receiver)]
    file = SlowFile(site, receiver, [f"{way.address}/data" for way in ways], 60 * MIB, "10MiB", heartbeat_timeout="2s",
                    handshake_timeout="2s")
    ways[lost].limit_bytes = 1
    file.assert_arrives_without(lost)
    assert f'penstock_address_failing{{mount="{file.sender.mount}",address="{ways[lost].address}"}} 1\n' in \
        file.sender.cli("metrics").stdout
    assert re.search(f"address +{ways[lost].address} paused", file.sender.cli("status").stdout)
    ways[lost].limit_bytes = None
    file.assert_returns(lost)


@contextlib.contextmanager
def without_device(device, interface):
    run("rdma", "link", "delete", device)
    try:
        yield
    finally:
        run("rdma", "link", "add", device, "type", "rxe", "netdev", interface)


@pytest.mark.guest
@pytest.mark.parametrize("lost, device, interface", [(0, "rxe0", "dummy1"), (1, "rxe1", "wire1")])
def test_file_crosses_two_rdma_devices_and_survives_the_loss_of_either(site, lost, device, interface):
    receiver = site.receiver(start=False, workers=2, buffer_count=4)
    port = receiver.address.rsplit(":", 1)[1]
    receiver.config["receive"] |= {"listen": f"0.0.0.0:{port}", "max_links": 2}
    file = SlowFile(site, receiver.start(), [f"192.0.2.1:{port}/data", f"198.51.100.1:{port}/data"], 24 * MIB, "1MiB",
                    workers=2, buffer_count=4)
    with without_device(device, interface):
        file.assert_arrives_without(lost)
        assert file.sender.mount_status()["transport"] == "rdma"
    file.assert_returns(lost)


def test_io_uring_leaves_limited_locked_memory_to_rdma(site, receiver):
    require_root()
    sender = site.sender(receiver, transport="auto", workers=1, buffer_size="4KiB", start=False)
    sender.start(prefix=with_locked_memory(8 * MIB))
    assert "so that RDMA has all of the locked-memory limit" in sender.mount_status()["disk_io_note"]
    assert sender.mount_status()["disk_io"] == "io_uring"
    assert re.search(r"VmPin:\s+0 kB", Path(f"/proc/{sender.process.pid}/status").read_text())
    assert re.search("^warn +io_uring .*LimitMEMLOCK", run(*with_locked_memory(8 * MIB), *sender.command(
        "doctor", "-c", sender.config_file)).stdout, re.M | re.I)


@pytest.mark.guest
def test_sender_gets_rdma_with_64_mib_of_locked_memory(site):
    sender = site.sender(site.receiver(transport="auto"), transport="auto", workers=1, start=False)
    sender.start(prefix=with_locked_memory(64 * MIB))
    write_noise(sender.mount / "file", 2 * MIB)
    sender.wait()
    assert sender.mount_status()["transport"] == "rdma"
    assert re.search("route .*MTU 4096", sender.cli("doctor", "-c", sender.config_file).stdout)


def bench(sender, *arguments, **options):
    return sender.cli("bench", "--size", "8MiB", sender.mount, *arguments, **options)


@pytest.mark.verbs
def test_bench_measures_each_part_and_leaves_nothing(site):
    receiver = site.receiver(export={"commit_log": site.root / "commits"})
    sender = site.sender(receiver)
    spool = names_in(sender.spool)
    report = json.loads(bench(sender, "--json").stdout)
    parts = ["link", "source_read", "source_write", "destination", "whole_path"]
    assert all(report[f"{part}_bytes_per_second"] > 0 for part in parts)
    assert report["transport"] == environment.TRANSPORT and report["advice"]
    status = receiver.status()["receiver"]
    assert status["received_bytes"] == 16 * MIB and status["committed_files"] == 0
    assert names_in(receiver.export, temporaries=True) == [] and names_in(sender.spool) == spool
    assert not (site.root / "commits").exists() or (site.root / "commits").read_text() == ""


def test_bench_counts_the_syncs_and_names_a_slow_destination(site):
    receiver = site.receiver(start=False).start(env=environment.with_fault("slow"))
    sender = site.sender(receiver)
    assert "Bottleneck: destination disk" in bench(sender).stdout
    report = json.loads(bench(sender, "--json").stdout)
    for part in ("destination", "whole_path"):  # The time of each includes a sync, of three seconds.
        assert report[f"{part}_bytes_per_second"] <= 8 * MIB / 3


@pytest.mark.parametrize("point", ["receive.piece", "receive.written"])
def test_bench_that_is_cut_short_leaves_nothing(site, point):
    receiver = site.receiver(start=False).start(env={"PENSTOCK_CRASH_AT": point})
    assert "the measurement has no link" in bench(site.sender(receiver), expect=1).stderr
    receiver.await_exit()
    assert names_in(receiver.export, temporaries=True) == []


def test_bench_says_why_it_cannot_run(site, receiver, sender, release_1):
    assert "1MiB or more" in sender.cli("bench", "--size", "5", sender.mount, expect=2).stderr
    assert "--size of at most" in sender.cli("bench", "--size", "200TiB", sender.mount, expect=1).stderr
    os.mkdir(sender.mount / "directory")
    assert "whole mount" in sender.cli("bench", sender.mount / "directory", expect=1).stderr
    receiver.stop()
    assert "cannot connect" in bench(sender, expect=1).stderr
    receiver.programs = release_1
    receiver.start()
    assert "too old" in bench(sender, expect=1).stderr


@pytest.mark.parametrize("size", [16 * MIB, 16 * MIB + 5])
def test_put_reads_an_uncached_source_without_caching_it(site, receiver, sender, size):
    disk = site.loop_disk("disk", 64 * MIB)
    digest = write_noise(disk.path / "file", size)
    disk.sync()
    run("dd", f"if={disk.path / 'file'}", "iflag=nocache", "count=0")
    sender.cli("put", disk.path / "file", sender.mount)
    assert digest_of(receiver.export / "file") == digest
    assert int(run("fincore", "--bytes", "--noheadings", "--output=RES", disk.path / "file").stdout) <= MIB
