"""A call that waits costs the daemon no thread, and as on a disk only a fatal signal ends it."""

import os
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import KIB, MIB, eventually, names_in, require_tools, run, write_noise

LIMIT = 16 * MIB
BLOCK = b"x" * 16 * KIB  # What programs/caller.c writes.
CROWD = 1000


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    require_tools("cc")
    program = tmp_path_factory.mktemp("programs") / "caller"
    run("cc", "-o", program, Path(__file__).parent / "programs/caller.c")
    return program


def patient_sender(site, receiver, **mount):
    return site.sender(receiver, mount={"spool_limit": f"{LIMIT}", "stall_timeout": "60min", **mount})


def is_in_request(pid):
    """Or behind another reader's request for the same page."""
    return re.match("request_wait_answer|folio_wait_bit|wait_on_page_bit", Path(f"/proc/{pid}/wchan").read_text())


def status_field(pid, name):
    return re.search(rf"^{name}:\s*(\w+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def await_waiting_through_ticks(program):
    """Returns once the timer's signal has stayed pending for a while, or the program has ended."""
    def stays_pending():
        for _ in range(10):
            if program.poll() is not None:
                return True
            if not int(status_field(program.pid, "ShdPnd"), 16) & 1 << signal.SIGALRM - 1:
                return False
            time.sleep(0.04)
        return True

    eventually(stays_pending, "the call to wait")


def start_blocked_writer(site, caller):
    receiver = site.receiver(start=False)
    sender = patient_sender(site, receiver)
    write_noise(sender.mount / "queued", 14 * MIB)
    program = site.spawn(caller, "ticking", "print", sender.mount / "file", cwd=site.root, stderr=subprocess.PIPE,
                         preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)))
    eventually(lambda: sender.mount_status()["spool_bytes"] == LIMIT, "the spool to fill")
    await_waiting_through_ticks(program)
    return receiver, sender, program


@pytest.mark.corrected
@pytest.mark.semantics
def test_program_with_a_timer_loses_nothing_on_a_full_spool_though_it_is_stopped_too(site, caller):
    receiver, sender, program = start_blocked_writer(site, caller)
    for number in signal.SIGTSTP, signal.SIGSTOP, signal.SIGWINCH, signal.SIGCONT:
        program.send_signal(number)
        time.sleep(0.3)
    receiver.start()
    assert program.wait(120) == 0
    sender.wait()
    assert (receiver.export / "file").stat().st_size == 6_000_000
    assert (receiver.export / "file").read_text() == "".join(f"{line:09}\n" for line in range(600_000))


@pytest.mark.corrected
@pytest.mark.parametrize("call", ["read", "overwrite", "truncate", "link", "rename", "unlink", "write"])
def test_harmless_signals_do_not_end_a_wait_for_the_peer(site, receiver, caller, call):
    sender = patient_sender(site, receiver, hold=["*.held"], close="deliver" if call == "write" else None)
    (sender.mount / "file").write_bytes(2 * BLOCK)
    sender.wait()
    receiver.stop()
    program = site.spawn(caller, "ticking", call, sender.mount / "file", sender.mount / "other.held")
    await_waiting_through_ticks(program)
    assert program.poll() is None
    receiver.start()
    assert program.wait(120) == 0


@pytest.mark.parametrize("number", [pytest.param(signal.SIGKILL, marks=pytest.mark.semantics),
                                    pytest.param(signal.SIGTERM, marks=pytest.mark.semantics),
                                    signal.SIGQUIT, signal.SIGABRT])
def test_fatal_signal_after_harmless_ones_ends_the_wait_and_holds_the_file(site, caller, number):
    _, sender, program = start_blocked_writer(site, caller)
    assert program.poll() is None
    program.send_signal(number)
    assert program.wait(60) == -number
    assert f"killed by signal {number.value}" in sender.await_state("file", "held")["error"]


def test_killed_writer_does_not_fail_another_that_shares_its_descriptor(site):
    receiver = site.receiver(start=False)
    sender = patient_sender(site, receiver)
    write_noise(sender.mount / "queued", LIMIT)
    with open(sender.mount / "log", "wb", buffering=0) as log:
        echo = site.spawn("echo", "first", stdout=log)
        eventually(lambda: is_in_request(echo.pid), "the write to wait")
        echo.kill()
        echo.wait(60)
        receiver.start()
        log.write(b"second")
    sender.await_state("log", "held")


@pytest.mark.corrected
def test_waiting_write_gets_a_hard_error_when_the_mount_ends(site):
    receiver = site.receiver(start=False)
    sender = patient_sender(site, receiver)
    write_noise(sender.mount / "queued", LIMIT - MIB)
    dd = site.spawn("dd", "if=/dev/zero", f"of={sender.mount}/file", "bs=1M", "count=2", stderr=subprocess.PIPE,
                    env={**os.environ, "LC_ALL": "C"})
    eventually(lambda: sender.mount_status()["spool_bytes"] == LIMIT, "the spool to fill")
    time.sleep(0.5)
    eventually(lambda: is_in_request(dd.pid), "the write to wait")
    sender.restart()
    assert re.search(rb"error writing .*: Input/output error", dd.communicate(timeout=60)[1])
    assert sender.state_of("file") == "held"


def check_crowd_waits_lightly(site, sender, receiver, caller, call, pattern):
    """Lets a crowd wait for the receiver, kills its last process, and sees the others succeed."""
    crowd = site.spawn(caller, "crowd", CROWD, call, sender.mount / pattern, stdout=subprocess.PIPE)
    pids = [int(crowd.stdout.readline()) for _ in range(CROWD)]
    eventually(lambda: all(map(is_in_request, pids)), "all to wait")
    # This request is behind all of theirs.
    assert site.spawn("stat", "--file-system", sender.mount, stdout=subprocess.DEVNULL).wait(30) == 0
    assert site.spawn("ls", "-l", sender.mount, stdout=subprocess.DEVNULL).wait(30) == 0
    sender.status()
    assert int(status_field(sender.process.pid, "Threads")) < 100

    start, cpu_seconds = time.monotonic(), sender.cpu_seconds()
    time.sleep(2)
    assert sender.cpu_seconds() - cpu_seconds < (time.monotonic() - start) / 2

    os.kill(pids[-1], signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{pids[-1]}"), "the killed process to end")
    receiver.start()
    assert crowd.wait(150) == 0


@pytest.mark.corrected
@pytest.mark.parametrize("close", [None, "deliver"], ids=["for_space", "in_close"])
def test_thousand_waiting_writers_leave_the_mount_responsive(site, caller, close):
    receiver = site.receiver(start=False)
    # Half of the crowd fits into the smaller spool at a time.
    sender = patient_sender(site, receiver, close=close, spool_limit=f"{LIMIT if close else 8 * MIB}")
    if not close:
        write_noise(sender.mount / "queued", 8 * MIB)
    check_crowd_waits_lightly(site, sender, receiver, caller, "write", "%d")
    names = [str(number) for number in range(CROWD - 1)]
    sender.wait(*names)
    assert set(names) <= set(names_in(receiver.export))
    assert all((receiver.export / name).read_bytes() == BLOCK for name in names)


@pytest.mark.corrected
@pytest.mark.parametrize("pattern", ["%d", "0"], ids=["of_a_file_each", "of_one_file"])
def test_thousand_waiting_readers_leave_the_mount_responsive(site, receiver, caller, pattern):
    sender = patient_sender(site, receiver)
    for number in range(CROWD if pattern == "%d" else 1):
        (sender.mount / str(number)).write_text("xxxx")
    sender.wait()
    receiver.stop()
    check_crowd_waits_lightly(site, sender, receiver, caller, "read", pattern)
