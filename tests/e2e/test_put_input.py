"""`put -`."""

import hashlib
import json
import os
import signal
import subprocess

import pytest

from harness import MIB, Route, eventually, names_in, noise
from harness.files import noise_blocks


def start(route, *arguments):
    return route.start_put("--json", *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.parametrize("size", [0, 5, 16 * MIB, 33 * MIB + 7])
def test_input_of_any_size_arrives_whole(route, size):
    content = b"".join(noise_blocks(size))
    report = json.loads(start(route, "-P", "-", f"{route.top}/new/f").communicate(content)[0])
    assert (report["ok"], report["bytes"]) == (True, size)
    assert (route.export / "new/f").read_bytes() == content
    assert (route.export / "new/f").stat().st_mode & 0o666 == (route.export / "new").stat().st_mode & 0o666
    assert names_in(route.export, temporaries=True) == ["new", "new/f"]


@pytest.mark.parametrize("kind", ["mount", "address"])
def test_input_larger_than_any_buffer_outlasts_a_broken_link(site, kind):
    route = Route(site, kind, proxy=True, mount={"spool_limit": "32MiB", "checksums": ["md5"]})
    put = start(route, *["--checksum", "md5"] * (kind == "address"), "-", f"{route.top}/f")
    expected = hashlib.md5()
    for index, block in enumerate(noise_blocks(130 * MIB)):
        block = bytes(MIB) if 30 <= index < 70 else block
        put.stdin.write(block)
        expected.update(block)
        if index in (20, 100):
            route.proxy.cut()
    report = json.loads(put.communicate()[0])
    assert report["files"][0]["checksums"] == {"md5": expected.hexdigest()}
    assert hashlib.md5((route.export / "f").read_bytes()).hexdigest() == expected.hexdigest()


def test_interrupted_input_replaces_nothing_and_leaves_nothing(route):
    (route.export / "f").write_text("old")
    put = start(route, "-", f"{route.top}/f")
    put.stdin.write(noise(20 * MIB))
    put.stdin.flush()
    put.send_signal(signal.SIGINT)
    put.stdin.close()  # Ctrl-C ends the program before the pipe too.
    assert put.wait(30) == -signal.SIGINT
    if route.kind == "address":
        put = start(route, "-", f"{route.top}/f")
        put.stdin.write(noise(20 * MIB))
        put.kill()
        put.wait()
    put = start(route, "--timeout", "0.5", "-", f"{route.top}/f")
    assert put.wait(30) == 3
    if route.kind == "mount":
        route.sender.wait()
        assert os.listdir(route.top) == []
    eventually(lambda: names_in(route.export, temporaries=True) == ["f"], "the temporary to go")
    assert (route.export / "f").read_text() == "old"


def test_part_that_the_receiver_loses_fails_the_put(site):
    route = Route(site, "address")
    put = start(route, "-", f"{route.top}/f")
    put.stdin.write(noise(17 * MIB))
    put.stdin.flush()
    eventually(lambda: route.received_bytes() >= 16 * MIB, "the first batch")
    route.receiver.restart()
    put.stdin.write(noise(64 * MIB))
    eventually(lambda: route.received_bytes() >= 64 * MIB, "the later batches")
    route.receiver.stop()
    for name in os.listdir(route.export):
        (route.export / name).unlink()
    route.receiver.start()
    assert "cannot be read twice" in json.loads(put.communicate()[0])["failures"][0]["error"]
    assert put.returncode == 1 and names_in(route.export) == []


def test_input_needs_a_name_and_must_be_readable(route, source):
    assert "has no name" in route.put("-", route.top, expect=1)["error"]
    directory = os.open(source, os.O_RDONLY)
    assert "cannot read the input" in route.put("-", f"{route.top}/f", stdin=directory, expect=1)["stderr"]
    os.close(directory)
    assert names_in(route.export) == []
