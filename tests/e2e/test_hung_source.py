"""A put whose source does not answer holds up nothing else, and says so."""

import contextlib
import signal
import subprocess

import pytest

from harness import KIB, MIB, eventually, names_in, noise
from harness.hanging_fs import HangingFileSystem

pytestmark = pytest.mark.corrected

SILENCE = "source of a put does not answer"


@pytest.fixture
def serve(site):
    """Mounts a file system with the given files, which ends before the daemons do."""
    with contextlib.ExitStack() as stack:
        yield lambda files, name="remote": stack.enter_context(HangingFileSystem(site.directory(name), files))


def start_put(site, sender, remote, *options):
    paths = [remote.path / name for name in remote.files]
    put = site.spawn(*sender.command("put", *options, *paths, sender.mount), stderr=subprocess.PIPE, text=True)
    eventually(lambda: remote.held, "the source to hang")
    return put


def assert_other_files_go(sender, receiver, source):
    for size in (10, 300 * KIB, 3 * MIB):
        content = noise(size, size)
        (sender.mount / f"written{size}").write_bytes(content)
        sender.wait(f"written{size}", timeout=40)
        (source / f"healthy{size}").write_bytes(content)
        sender.cli("put", "--timeout", "40", source / f"healthy{size}", sender.mount)
        assert (receiver.export / f"written{size}").read_bytes() == content
        assert (receiver.export / f"healthy{size}").read_bytes() == content
        assert (sender.mount / f"healthy{size}").read_bytes() == content  # A fetch.


def assert_all_arrives(put, receiver, remote):
    remote.resume()
    errors = put.communicate()[1]
    assert put.returncode == 0, errors
    for name, content in remote.files.items():
        assert (receiver.export / name).read_bytes() == content
    return errors


def test_sources_that_hang_in_any_call_stall_only_their_puts(site, sender, receiver, source, serve):
    puts = {}
    for call in ("stat", "lseek", "read"):
        remote = serve({f"{call}{size}": noise(size, 1) for size in (20 * KIB, 400 * KIB, 24 * MIB)}, call)
        remote.hang(sender, call, offset=256 * KIB)
        puts[remote] = start_put(site, sender, remote)
    assert_other_files_go(sender, receiver, source)
    sender.await_problem(f"{SILENCE}.*{site.root}")
    for put in puts.values():
        assert SILENCE in put.stderr.readline()
    assert sender.mount_status()["reconnects"] == 0
    for remote, put in puts.items():
        assert_all_arrives(put, receiver, remote)
    eventually(lambda: not sender.status()["problems"] and sender.buffers_in_use() == 0, "all to be well again")
    assert names_in(receiver.export, temporaries=True) == names_in(receiver.export)


def test_source_that_hangs_in_close_stalls_nothing(site, sender, receiver, source, serve):
    remote = serve({f"file{index}": noise(index * 100 * KIB, index) for index in range(8)})
    remote.hang(sender, "close")
    put = start_put(site, sender, remote)
    assert put.wait(40) == 0
    assert_other_files_go(sender, receiver, source)
    assert_all_arrives(put, receiver, remote)


def test_more_hung_files_than_lanes_buffers_and_slots_leave_room_for_others(site, sender, receiver, source, serve):
    large = noise(2 * MIB, 2)
    remotes = {serve({f"large{index}": large for index in range(40)}, "large"): None,
               serve({f"small{index}": noise(8 * KIB, index) for index in range(2100)}, "small"): None}
    for remote in remotes:
        remote.hang(sender, "read")
        remotes[remote] = start_put(site, sender, remote)
    sender.await_problem(SILENCE)
    assert_other_files_go(sender, receiver, source)
    for remote, put in remotes.items():
        assert len(remote.held) < 64
        assert_all_arrives(put, receiver, remote)


def test_file_that_hangs_does_not_stall_its_neighbour(site, sender, receiver, serve):
    remote = serve({"hung": noise(KIB, 1), "well": noise(KIB, 2)})
    remote.hang(sender, "read", prefix="hung")
    put = start_put(site, sender, remote)
    eventually(lambda: names_in(receiver.export) == ["well"], "the other file to arrive")
    assert len(remote.held) == 1
    assert_all_arrives(put, receiver, remote)


def test_put_of_a_hung_source_can_be_ended_and_the_daemon_stopped(site, sender, receiver, serve):
    # LeakSanitizer pauses every thread at the exit, and so would wait for those that hang here on purpose.
    sender.stop()
    sender.start(env={"LSAN_OPTIONS": "detect_leaks=0"})
    interrupted, timed = serve({"one": noise(8 * MIB, 1)}, "one"), serve({"two": noise(8 * KIB, 2)}, "two")
    interrupted.hang(sender, "read", offset=2 * MIB)
    timed.hang(sender, "read")
    put = start_put(site, sender, interrupted)
    put.send_signal(signal.SIGINT)
    assert put.wait(20) != 0
    assert start_put(site, sender, timed, "--timeout", "3").wait(20) == 3
    eventually(lambda: sender.mount_status()["operations"] == 0, "the puts to be cancelled")
    eventually(lambda: not names_in(receiver.export, temporaries=True), "the temporary to go")

    # The kernel keeps a process until FUSE has answered it, so the exit itself comes only with the answers.
    sender.signal(signal.SIGTERM)
    with open(f"/proc/{sender.process.pid}/cmdline", "rb", buffering=0) as command:
        eventually(lambda: command.seek(0) == 0 and not command.read(), "the daemon to exit")
    interrupted.resume()
    timed.resume()
    assert sender.await_exit() == 0


def test_put_that_has_come_far_goes_on_from_where_it_hung(site, sender, receiver, serve):
    remote = serve({"file": noise(MIB, 1) * 72})
    remote.hang(sender, "read", offset=70 * MIB)
    put = start_put(site, sender, remote)
    assert SILENCE in put.stderr.readline()
    assert_all_arrives(put, receiver, remote)
    assert sender.mount_status()["sent_bytes"] == 72 * MIB
