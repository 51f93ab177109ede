"""A reload changes `spool_limit` and `to` under running programs."""

import os
import signal

import pytest

from harness import MIB, assert_same_tree, digest_of, eventually, names_in, write_noise


def reload_with(sender, **settings):
    sender.config["mount"][0] |= settings
    sender.reload()


def test_higher_limit_wakes_a_writer_and_a_lower_one_loses_nothing(site, source):
    receiver = site.receiver(start=False)
    sender = site.sender(receiver, mount={"spool_limit": "4MiB", "stall_timeout": "unlimited"})
    for name in "ab":
        write_noise(source / name, 3 * MIB, seed=ord(name))
    cp = site.spawn("cp", source / "a", source / "b", sender.mount)
    eventually(lambda: sender.mount_status()["spool_bytes"] > 3 * MIB, "the spool to fill")
    assert cp.poll() is None

    reload_with(sender, spool_limit="8MiB")
    assert cp.wait(60) == 0
    usage = os.statvfs(sender.mount)
    assert usage.f_blocks * usage.f_frsize == sender.mount_status()["spool_limit_bytes"] == 8 * MIB

    reload_with(sender, spool_limit="1MiB")
    assert os.statvfs(sender.mount).f_bavail == 0
    assert sender.mount_status()["spool_limit_bytes"] == MIB
    receiver.start()
    sender.wait()
    assert_same_tree(receiver.export, source)
    assert sender.status()["problems"] == []


@pytest.mark.verbs
def test_new_receiver_takes_over_an_upload_and_an_open_file(site):
    export = site.directory("export")
    first, second = (site.receiver(name, export={"path": export}) for name in ("first", "second"))
    sender = site.sender(first, mount={"rate_limit": "1MiB/s", "settle": 0})
    digest = write_noise(sender.mount / "large", 16 * MIB)
    with (sender.mount / "open").open("w", buffering=1) as file:
        file.write("before\n")
        eventually(lambda: first.status()["receiver"]["received_bytes"] > 0, "the upload to begin")
        reload_with(sender, to=f"{second.address}/data", rate_limit="unlimited")
        file.write("after\n")
    sender.wait()
    assert (digest_of(export / "large"), (export / "open").read_text()) == (digest, "before\nafter\n")
    assert second.status()["receiver"]["committed_files"] == 2
    assert (sender.mount_status()["to"], sender.status()["problems"]) == (f"{second.address}/data", [])
    assert names_in(export) == ["large", "open"]


def test_export_can_be_corrected_until_a_file_is_delivered(site, receiver):
    sender = site.sender(receiver, mount={"to": f"{receiver.address}/dada"})
    (sender.mount / "first").write_text("1")
    sender.wait(expect=1)
    reload_with(sender, to=f"{receiver.address}/data/sub")
    sender.wait()

    sender.config["mount"][0] |= {"to": f"{receiver.address}/data/other", "spool_limit": "1GiB"}
    sender.write_config()
    sender.signal(signal.SIGHUP)
    sender.await_problem("old settings stay.*has sent files to data/sub, and its receipts do not hold for data/other")
    status = sender.mount_status()
    assert (status["to"], status["spool_limit_bytes"]) == (f"{receiver.address}/data/sub", 0)
    (sender.mount / "second").write_text("2")
    sender.wait()
    assert (os.listdir(receiver.export), names_in(receiver.export / "sub")) == (["sub"], ["first", "second"])

    sender.config["mount"][0]["to"] = f"{receiver.address}/data/sub"
    sender.restart()
    assert sender.state_of("first") == "delivered"


def test_to_that_comes_with_another_spool_waits_for_the_restart(sender, receiver):
    reload_with(sender, to=f"{receiver.address}/data/other", spool=sender.directory / "other")
    sender.await_problem("Restart the daemon")
    assert sender.mount_status()["to"] == f"{receiver.address}/data"
