"""A list in `to` with two receivers: either takes over from the other, but only on the same storage."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from harness import (MIB, ContentWatcher, assert_same_tree, environment, eventually, names_in, noise, require_root, run,
                     shell)
from harness.crashes import Workload, crash_points, in_background
from harness.streaming import (BLOCK, CRASH_POINTS, LIMIT, LIVE, SIZE, await_followed, blocks, digest, patch, patched,
                               published)
from harness.writer import Writer

# A stopped receiver is found out by its silence, and a dial to it by the handshake that it does not answer.
QUICK = {"heartbeat_timeout": f"{2 * environment.PATIENCE}s", "handshake_timeout": f"{2 * environment.PATIENCE}s",
         "reconnect_interval": "200ms"}
# Under another host name a receiver has another storage id, as it would on another node.
ON_ANOTHER_NODE = ["unshare", "--uts", "sh", "-c", 'hostname another-node && exec "$@"', "sh"]


def two_receivers(site, start=True):
    export = {"path": site.directory("export"), "allow_delete": True}
    return [site.receiver(name, export=export, start=start) for name in ("first", "second")]


def states(sender):
    return [address["state"] for address in sender.mount_status()["addresses"]]


def await_states(sender, *wanted):
    eventually(lambda: states(sender) == list(wanted), f"the addresses to be {wanted}")


def commits(receiver):
    return receiver.status()["receiver"]["committed_files"]


def is_stopped(daemon):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


class Victim:
    """The receiver in use, which is killed or stopped at `point`. Points take turns at being the second's."""

    def __init__(self, site, point, fault):
        self.receivers = two_receivers(site, start=False)
        self.daemon = self.receivers[(len(point) + len(fault)) % 2]
        self.other = self.receivers[1 - self.receivers.index(self.daemon)]
        self._env = {"PENSTOCK_CRASH_AT" if fault == "killed" else "PENSTOCK_STALL_AT": point}
        self.daemon.start()

    def arm(self, sender):
        """The other receiver is down until now, so that the sender keeps to this one."""
        sender.wait()
        sender.cli("pause")
        self.daemon.stop()
        self.daemon.start(env=self._env)
        sender.cli("retry")
        eventually(lambda: "in use" in states(sender) and self.daemon.status()["receiver"]["senders"], "a link")
        self.other.start()
        sender.cli("resume")

    def await_fault(self, point):
        """Returns whether it is stopped with a guard. The changes to that name have to wait for it."""
        eventually(lambda: not self.daemon.running or is_stopped(self.daemon), f"the work to reach {point}")
        return self.daemon.running and any(self.other.export.glob("*.guard"))

    def assert_other_serves(self, sender):
        (sender.mount / "bystander").write_text("content")
        sender.wait("bystander")
        assert commits(self.other) > 0

    def let_go_on(self):
        """Returns once it has done all that it had begun."""
        if self.daemon.running:
            self.daemon.stop()
        else:
            assert self.daemon.await_exit() == -signal.SIGKILL


FAULTS = pytest.mark.parametrize("fault", ["killed", "stalled"])


@FAULTS
@pytest.mark.parametrize("point", [point for point in crash_points() if point.startswith("receive.")])
def test_standby_takes_over_at_named_step(site, point, fault):
    victim = Victim(site, point, fault)
    load = Workload(site, victim.receivers, **QUICK)
    victim.arm(load.sender)
    with ContentWatcher(load.receiver.export) as watcher:
        writer = in_background(load.every_kind_of_work)
        if not victim.await_fault(point):
            writer.join()  # So all that the victim has is out of date when it goes on.
            load.sender.wait()
        victim.assert_other_serves(load.sender)
        victim.let_go_on()
        writer.join()
        load.sender.wait()
    load.check(watcher.seen)


@FAULTS
@pytest.mark.parametrize("point", CRASH_POINTS["receiver_in_stream"] + CRASH_POINTS["receiver_in_change"])
def test_standby_takes_over_a_file_larger_than_the_spool(site, point, fault):
    victim = Victim(site, point, fault)
    sender = site.sender(victim.receivers, mount={"spool_limit": f"{LIMIT}", "settle": "20ms"}, **QUICK)
    (sender.mount / "d").mkdir()
    victim.arm(sender)
    path = sender.mount / "d/file"
    versions = [blocks(), patched(blocks(), b"patch", SIZE // 2), blocks(seed=1)]

    def write_and_patch():
        path.write_bytes(versions[0])
        sender.wait()
        patch(path, b"patch", SIZE // 2)
        sender.wait()

    with ContentWatcher(victim.other.export / "d") as watcher:
        writer = in_background(write_and_patch)
        is_guarded = victim.await_fault(point)
        if is_guarded:
            victim.assert_other_serves(sender)
            victim.let_go_on()
        writer.join()
        assert published(victim.other.export)["d/file"] == digest(versions[1])
        path.write_bytes(versions[2])
        sender.wait()
        if not is_guarded:
            victim.let_go_on()
    assert published(victim.other.export)["d/file"] == digest(versions[2])
    order = [[digest(version) for version in versions].index(seen) for seen in watcher.seen["file"]]
    assert order == sorted(order)


@FAULTS
@pytest.mark.parametrize("point", CRASH_POINTS["receiver_in_live_file"])
def test_standby_takes_over_a_live_file(site, point, fault):
    victim = Victim(site, point, fault)
    sender = site.sender(victim.receivers, mount=LIVE, **QUICK)
    victim.arm(sender)
    log = victim.other.export / "job.log"
    writer = Writer(site, sender.mount / "job.log").write(b"first line\n").catch_up()
    await_followed(log, writer.content)
    writer.write(blocks(2 * BLOCK + 5)).catch_up()
    victim.await_fault(point)
    writer.write(b"last line\n").close().catch_up()
    victim.assert_other_serves(sender)
    victim.let_go_on()
    sender.wait()
    assert published(victim.other.export)["job.log"] == digest(writer.content)


def test_receiver_that_has_taken_over_is_kept_and_hands_back_in_turn(site):
    first, second = two_receivers(site)
    sender = site.sender([first, second], **QUICK)
    await_states(sender, "in use", "standby")
    first.kill()
    shell("echo 1 >f", sender.mount)
    sender.wait()
    await_states(sender, "paused", "in use")
    assert sender.status()["problems"] == []
    first.start()
    await_states(sender, "standby", "in use")
    second.kill()
    shell("echo 2 >f", sender.mount)
    sender.wait()
    assert (first.export / "f").read_text() == "2\n" and commits(first) == 1


@pytest.mark.parametrize("prefix", [(), ON_ANOTHER_NODE], ids=["one_node", "two_nodes"])
def test_status_follows_a_standby_while_the_link_lasts(site, prefix):
    require_root()
    first, second = two_receivers(site, start=False)
    sender = site.sender([first.start(), second.start(prefix=prefix)], mount={"idle_timeout": "1h"}, **QUICK)
    await_states(sender, "in use", "standby")
    second.kill()
    await_states(sender, "in use", "paused")
    assert re.search(f'^penstock_address_failing.*"{second.address}"}} 1$', sender.cli("metrics").stdout, re.M)
    right = second.config["export"][0]
    second.config["export"][0] = right | {"path": site.directory("elsewhere")}
    second.start(prefix=prefix)
    sender.await_problem(f"{second.address} leads to other storage")
    second.stop()
    second.config["export"][0] = right
    second.start(prefix=prefix)
    await_states(sender, "in use", "standby")
    assert sender.status()["problems"] == [] and sender.mount_status()["reconnects"] == 0


def test_standby_takes_over_from_an_export_that_hangs_only_at_the_first(site):
    first, second = two_receivers(site, start=False)
    gate = site.root / "gate"
    os.mkfifo(gate)
    first.start(env=environment.with_shim("gate", PENSTOCK_GATE=gate, PENSTOCK_GATE_CALL="renameat2",
                                          PENSTOCK_GATE_NAME="f"))
    second.start()
    sender = site.sender([first, second], mount={"settle": "20ms"}, reconnect_interval="200ms")
    shell("echo old >f", sender.mount)
    eventually((site.root / "gate.reached").exists, "the first receiver to hang")
    shell("echo new >f", sender.mount)
    sender.wait()
    os.close(os.open(site.root / "gate.reached", os.O_WRONLY))
    first.stop()
    assert_same_tree(first.export, sender.mount)
    assert "Changing over" in sender.log()


def test_standby_takes_over_from_a_receiver_that_has_lost_its_mount(site):
    require_root()
    first, second = two_receivers(site, start=False)
    view = first.config["export"][0]["path"] = site.directory("view")
    run("mount", "--bind", second.export, view)
    sender = site.sender([first.start(), second.start()], **QUICK)
    shell("echo 1 >f", sender.mount)
    sender.wait()
    run("umount", "--lazy", view)
    (site.root / "f").write_text("2\n")
    sender.cli("put", site.root / "f", sender.mount)
    assert (second.export / "f").read_text() == "2\n" and names_in(view) == []


def test_receiver_that_wakes_does_not_make_a_removed_directory_again(site):
    first, second = two_receivers(site, start=False)
    first.workers = 1  # Or the end of one connection could overtake the file on another.
    sender = site.sender([first.start(), second.start()], workers=1, **QUICK)
    (sender.mount / "d/x").mkdir(parents=True)
    sender.wait()
    await_states(sender, "in use", "standby")
    first.process.send_signal(signal.SIGSTOP)
    shell("echo 1 >d/x/f", sender.mount)
    sender.wait()
    shell("rm -r d", sender.mount)
    sender.wait()
    first.process.send_signal(signal.SIGCONT)
    await_states(sender, "standby", "in use")
    first.stop()
    assert names_in(first.export, temporaries=True) == []


@pytest.mark.parametrize("change", ["link", "mount"])
def test_receiver_whose_directory_changes_under_its_link_leaves_the_files_to_its_standby(site, change):
    require_root()
    first, second = two_receivers(site, start=False)
    view, elsewhere = site.directory("view"), site.directory("elsewhere")
    run("mount", "--bind", "--make-private", second.export, view)
    current = first.config["export"][0]["path"] = site.root / "current"
    current.symlink_to(view if change == "mount" else second.export)
    site.directory("export/sub")
    sender = site.sender([first.start(), second.start()],
                         mount={"to": [f"{one.address}/data/sub" for one in (first, second)]}, **QUICK)
    shell("echo old >f", sender.mount)
    sender.wait()
    await_states(sender, "in use", "standby")
    if change == "mount":
        run("mount", "--bind", elsewhere, view / "sub")
    else:
        current.unlink()
        current.symlink_to(elsewhere)
    shell("echo new >f", sender.mount)
    sender.wait()
    assert (second.export / "sub/f").read_text() == "new\n" and names_in(elsewhere) == []
    await_states(sender, "refused", "in use")


def test_other_storage_is_found_out_and_never_gets_a_file(site):
    first, stranger = site.receiver("first"), site.receiver("stranger")
    sender = site.sender([first, stranger], drain_timeout=0, **QUICK)
    sender.await_problem(f"{stranger.address} leads to other storage than {first.address}")
    assert states(sender) == ["in use", "refused"]
    assert re.search("^FAIL +storage .*other storage", sender.cli("doctor", "-c", sender.config_file, expect=1).stdout,
                     re.M)
    shell("echo 1 >f", sender.mount)
    sender.wait()
    first.stop()
    shell("echo 2 >g", sender.mount)
    for _ in ("before", "after a restart"):
        sender.wait(timeout=1, expect=3)
        sender.await_problem(f"{stranger.address} .* is not used")
        sender.restart()
    first.start()
    sender.wait()
    assert names_in(first.export) == ["f", "g"]
    eventually(lambda: names_in(stranger.export, temporaries=True) == [], "the witness to go")


def test_new_list_does_not_make_other_storage_right(site):
    first, stranger = site.receiver("first"), site.receiver("stranger")
    sender = site.sender([first, stranger], drain_timeout=0, **QUICK)
    shell("echo 1 >f", sender.mount)
    sender.wait()
    sender.config["mount"][0]["to"][0] = f"{site.free_address()}/data"
    sender.reload()
    sender.await_problem("is not used")
    eventually(lambda: "in use" not in states(sender), "the reload")
    shell("echo 2 >g", sender.mount)
    sender.wait(timeout=1, expect=3)
    assert names_in(stranger.export) == []


def test_receiver_that_comes_back_on_other_storage_leaves_the_files_to_its_standby(site):
    first, second = two_receivers(site)
    sender = site.sender([first, second], **QUICK)
    shell("echo 1 >f", sender.mount)
    sender.wait()
    second.stop()
    first.config["export"][0] = first.config["export"][0] | {"path": site.directory("elsewhere")}
    first.restart()
    shell("echo 2 >g", sender.mount)
    sender.await_problem(f"{first.address} is not known to lead")
    second.start()
    sender.wait()
    assert names_in(second.export) == ["f", "g"] and names_in(first.export) == []


@pytest.mark.parametrize("prefix", [(), ON_ANOTHER_NODE], ids=["one_node", "two_nodes"])
def test_standby_that_lacks_the_mount_under_the_subdirectory_is_refused(site, prefix):
    require_root()
    first, second = two_receivers(site, start=False)
    view = second.config["export"][0]["path"] = site.directory("view")
    run("mount", "--bind", "--make-private", first.export, view)
    run("mount", "-t", "tmpfs", "tmpfs", site.directory("export/sub"))
    sender = site.sender([first.start(), second.start(prefix=prefix)], drain_timeout=0,
                         mount={"to": [f"{one.address}/data/sub/dir" for one in (first, second)]}, **QUICK)
    sender.await_problem(f"{second.address} leads to other storage")
    run("mount", "--bind", first.export / "sub", view / "sub")
    assert "is the same storage" in sender.cli("doctor", "-c", sender.config_file).stdout


def test_standby_that_comes_up_beside_an_idle_sender_is_noticed(site):
    require_root()
    first, second = two_receivers(site, start=False)
    sender = site.sender([first.start(), second], mount={"idle_timeout": "500ms"}, **QUICK)
    await_states(sender, "idle", "paused")
    second.start(prefix=ON_ANOTHER_NODE)
    await_states(sender, "idle", "standby")
    first.kill()
    shell("echo 1 >f", sender.mount)
    sender.wait()


def test_refused_standby_that_is_put_right_beside_an_idle_sender_is_noticed(site):
    first, second = site.receiver("first"), site.receiver("second")
    sender = site.sender([first, second], mount={"idle_timeout": "500ms"}, **QUICK)
    await_states(sender, "idle", "refused")
    second.config["export"][0] = first.config["export"][0]
    second.restart()
    await_states(sender, "idle", "standby")


def test_receiver_on_another_node_is_recognised_by_its_witness_for_good(site):
    require_root()
    first, second = two_receivers(site, start=False)
    first.start()
    sender = site.sender([first, second], drain_timeout=0, log_level="debug", **QUICK)
    shell("echo 1 >f", sender.mount)
    sender.wait()
    first.stop()
    second.start(prefix=ON_ANOTHER_NODE)
    shell("echo 2 >f", sender.mount)
    sender.await_problem("not known to lead to the storage.*only address in `to`")
    first.start()
    sender.wait()
    await_states(sender, "in use", "standby")
    assert "is the same storage" in sender.cli("doctor", "-c", sender.config_file).stdout
    eventually(lambda: names_in(first.export, temporaries=True) == ["f"], "the witness to go")
    sender.stop()
    first.stop()
    sender.start()
    shell("echo 3 >f", sender.mount)
    sender.wait()
    assert (second.export / "f").read_text() == "3\n"


def test_making_an_address_the_only_one_is_a_persons_word_for_its_storage(site):
    first, moved = site.receiver("first"), site.receiver("moved")
    sender = site.sender([first, moved], **QUICK)
    shell("echo 1 >f", sender.mount)
    sender.wait()
    first.stop()
    both = sender.config["mount"][0]["to"]
    for addresses in (both[1:], both):
        sender.config["mount"][0]["to"] = addresses
        sender.reload()
        (sender.mount / f"in-{len(addresses)}").write_bytes(noise(2 * MIB))
        sender.wait(f"in-{len(addresses)}")
    first.start()
    sender.await_problem(f"{first.address} leads to other storage")
    assert names_in(moved.export) == ["in-1", "in-2"]


def test_receiver_of_release_1_is_no_standby_and_the_status_says_why(site, release_1):
    first, second = two_receivers(site, start=False)
    second.programs = release_1
    sender = site.sender([first.start(), second.start()], **QUICK)
    sender.await_problem(f"{second.address} is not used.*Upgrade both")
    shell("echo 1 >f", sender.mount)
    sender.wait()
