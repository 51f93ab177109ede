"""A file that leaves the directory of a `wait` is still owed to it."""

import signal

import pytest

from harness import shell

pytestmark = pytest.mark.corrected


@pytest.mark.parametrize("leave", ["mv d/f e/f", "ln d/f e/f && rm d/f"])
def test_file_that_leaves_in_flight_and_is_refused_fails_the_wait(site, receiver, leave):
    sender = site.sender(receiver, mount={"settle": "10min"})
    shell("mkdir d e", sender.mount)
    sender.wait()
    for name in "de":
        (receiver.export / name / "f/in the way").mkdir(parents=True)
    (sender.mount / "d/f").write_text("content")
    receiver.signal(signal.SIGSTOP)
    waiting = site.spawn(*sender.command("wait", "--timeout", "100", sender.mount / "d"))
    sender.await_state("d/f", "sending")  # The file is settling, so only a wait that has begun can have sent it.
    shell(leave, sender.mount)
    receiver.signal(signal.SIGCONT)
    assert waiting.wait() == 1
