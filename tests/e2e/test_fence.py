"""Two receivers serve one directory. One that stalls must not undo what the other has confirmed since."""

import contextlib
import os
import signal

import pytest

from harness import KIB, MIB, assert_same_tree, environment, eventually, names_in, noise, shell

SIZES = [pytest.param(KIB, id="small"), pytest.param(3 * MIB, id="streamed")]


class Pair:
    """A sender that starts out with the receiver `first`, which can be held up in one `call` on the name "f"."""

    def __init__(self, site, call=""):
        self.export = site.directory("export")
        self._gate = site.root / "gate"
        self._reached = site.root / "gate.reached"
        export = {"path": self.export, "allow_delete": True}
        self.first = site.receiver("first", export=export, start=False).start(env=environment.with_shim(
            "gate", PENSTOCK_GATE=self._gate, PENSTOCK_GATE_CALL=call, PENSTOCK_GATE_NAME="f"))
        self.second = site.receiver("second", export=export)
        self.sender = site.sender(self.first, mount={"settle": "20ms"}, drain_timeout=0)

    @contextlib.contextmanager
    def stalled(self, change):
        """Runs `change`, and keeps the first receiver in its call until the end of the block."""
        os.mkfifo(self._gate)
        change()
        eventually(self._reached.exists, "the first receiver to reach its call")
        try:
            yield
        finally:
            if self.first.running:
                eventually(self._open_gate, "the first receiver to wait at the gate")

    def _open_gate(self):
        with contextlib.suppress(OSError):
            os.close(os.open(self._reached, os.O_WRONLY | os.O_NONBLOCK))
            return True

    def run(self, script):
        shell(script, self.sender.mount)

    def switch(self):
        self.sender.stop()
        self.sender.config["mount"][0]["to"] = f"{self.second.address}/data"
        self.sender.start()

    def assert_settled(self):
        """Lets the first receiver finish all that it has begun. Then the export must be the mount, and no more."""
        if self.first.running:
            self.first.stop()
        assert_same_tree(self.export, self.sender.mount)


@pytest.mark.corrected
@pytest.mark.parametrize("size", SIZES)
def test_late_rename_of_an_old_version_replaces_no_newer_one(site, size):
    pair = Pair(site, "renameat2")
    with pair.stalled(lambda: (pair.sender.mount / "f").write_bytes(noise(size, 1))):
        pair.second.stop()  # So that it never gets version 1.
        pair.switch()
        (pair.sender.mount / "f").write_bytes(noise(size, 2))
        pair.second.start()
        pair.sender.wait()
        assert (pair.export / "f").read_bytes() == noise(size, 2)
    pair.assert_settled()


@pytest.mark.parametrize("size", SIZES)
def test_receiver_that_a_reload_leaves_behind_is_fenced(site, size):
    pair = Pair(site, "renameat2")
    with pair.stalled(lambda: (pair.sender.mount / "f").write_bytes(noise(size, 1))):
        pair.sender.config["mount"][0]["to"] = f"{pair.second.address}/data"
        pair.sender.reload()
        (pair.sender.mount / "f").write_bytes(noise(size, 2))
        pair.sender.wait()
    pair.assert_settled()
    assert (pair.export / "f").read_bytes() == noise(size, 2)


@pytest.mark.corrected
@pytest.mark.parametrize("change", [
    pytest.param("echo old >f", id="small"),
    pytest.param("echo old >f; truncate -s 2M f", id="streamed"),
    pytest.param("rm f", id="remove"),
    pytest.param("chmod 666 f", id="attributes"),
])
def test_request_that_a_stopped_receiver_reads_late_has_no_effect(site, change):
    pair = Pair(site)
    pair.run("echo first >f")
    pair.sender.wait()
    pair.first.signal(signal.SIGSTOP)
    pair.run(change)
    pair.sender.wait(timeout=1, expect=None)  # Gives the request time to leave.
    pair.run("echo newest >f; chmod 640 f")
    pair.switch()
    pair.sender.wait()
    pair.first.signal(signal.SIGCONT)

    def is_idle():
        status = pair.first.status()["receiver"]
        return not status["senders"] and status["buffers"]["in_use"] == 0

    eventually(is_idle, "the first receiver to read its old link to the end")
    eventually(lambda: names_in(pair.export, temporaries=True) == names_in(pair.export), "the export to be clean")
    pair.assert_settled()


STALLED_CHANGES = {
    "unlinkat": ("echo first >f", "rm f", "echo newest >f"),
    "renameat2": ("echo first >g", "mv g f", "echo newest >f; echo again >g"),
    "symlinkat": ("true", "ln -s old f", "rm f"),
    "fchmod": ("echo first >f", "chmod 666 f", "chmod 600 f"),
}


@pytest.mark.corrected
@pytest.mark.parametrize("call", STALLED_CHANGES)
def test_newer_change_of_a_name_waits_for_a_stalled_one(site, call):
    before, stalled, newer = STALLED_CHANGES[call]
    pair = Pair(site, call)
    pair.run(before)
    pair.sender.wait()
    with pair.stalled(lambda: pair.run(stalled)):
        pair.switch()
        pair.run(f"{newer}; echo content >unrelated")
        pair.sender.wait("unrelated")
        assert (pair.export / "unrelated").read_text() == "content\n"
        assert pair.sender.wait(timeout=2, expect=None).returncode != 0
        pair.sender.await_problem("earlier receiver.*stop or kill")
    eventually(lambda: names_in(pair.export, temporaries=True) == names_in(pair.export), "the guard to go")
    pair.sender.cli("retry")
    pair.sender.wait()
    pair.assert_settled()


@pytest.mark.corrected
def test_killing_the_stalled_receiver_frees_the_name(site):
    pair = Pair(site, "unlinkat")
    pair.run("echo first >f")
    pair.sender.wait()
    with pair.stalled(lambda: pair.run("rm f")):
        pair.switch()
        pair.run("echo newest >f")
        assert pair.sender.wait(timeout=2, expect=None).returncode != 0
        pair.first.kill()
    pair.sender.cli("retry")
    pair.sender.wait()
    pair.assert_settled()


def test_removal_works_where_no_guard_can_be_made(site):
    disk = site.loop_disk("disk", 16 * MIB)
    receiver = site.receiver(export={"path": disk.path, "allow_delete": True})
    sender = site.sender(receiver)
    shell("mkdir d; echo content >d/f; echo content >d/g", sender.mount)
    sender.wait()
    shell("chattr +i .", disk.path)
    shell("rm d/f d/g", sender.mount)
    sender.wait()
    assert names_in(disk.path, temporaries=True) == ["d", "lost+found"]
    assert receiver.log().count("cannot create a guard file") == 1
