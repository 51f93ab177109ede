"""A file that leaves the directory of a `wait` is still owed to it."""

import signal
import subprocess

import pytest

pytestmark = pytest.mark.corrected

leavings = pytest.mark.parametrize("leave", ["mv d/f e/f", "ln d/f e/f && rm d/f"])


def prepare(sender):
    for name in "de":
        (sender.mount / name).mkdir()
    sender.wait()


def wait_while_it_leaves(site, sender, receiver, leave):
    """Gives the exit status. The file is settling, so only a wait that has begun can have sent it."""
    receiver.signal(signal.SIGSTOP)
    waiting = site.spawn(*sender.command("wait", "--timeout", "100", sender.mount / "d"))
    sender.await_state("d/f", "sending")
    subprocess.run(leave, shell=True, cwd=sender.mount, check=True)
    receiver.signal(signal.SIGCONT)
    return waiting.wait()


@leavings
def test_file_that_leaves_in_flight_and_is_refused_fails_the_wait(site, receiver, leave):
    sender = site.sender(receiver, mount={"settle": "10min"})
    prepare(sender)
    for name in "de":
        (receiver.export / name / "f/in the way").mkdir(parents=True)
    (sender.mount / "d/f").write_text("content")
    assert wait_while_it_leaves(site, sender, receiver, leave) == 1
