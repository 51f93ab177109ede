"""`put --watch`."""

import contextlib
import json
import os
import random
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import KIB, MIB, Route, assert_same_tree, eventually, names_in, noise, require_root, run, shell
from harness.files import MIXED_TREE


def watch(route, source, *flags, min_age="50ms", **options):
    return route.start_put("--watch", "--min-age", min_age, *flags, f"{source}/.", route.top, **options)


def await_names(directory, *names):
    eventually(lambda: names_in(directory) == sorted(names), f"{directory} to have {names}")


def await_message(watcher, text):
    assert any(text in line for line in watcher.stderr)


def let_a_scan_pass(route, source):
    """Whatever was finished before the call has been sent after it."""
    for _ in range(3):
        name = f"probe{time.monotonic_ns()}"
        (source / name).touch()
        eventually((route.export / name).exists, "the probe")


def test_file_goes_when_it_is_closed_and_again_when_it_changes(route, source):
    shell(MIXED_TREE, source)
    with open(source / "in/open", "w") as file:
        file.write("first")
        file.flush()
        watcher = watch(route, source, "--exclude", "*.tmp")
        (source / "x.tmp").touch()
        let_a_scan_pass(route, source)
        assert (route.export / "in/a").exists() and not (route.export / "in/open").exists()
    (source / "in/a").write_text("changed")
    eventually(lambda: (route.export / "in/open").exists() and (route.export / "in/a").read_text() == "changed", "both")
    watcher.terminate()
    assert watcher.wait(30) == -signal.SIGTERM
    (source / "x.tmp").unlink()
    assert_same_tree(route.export, source, times=True)

    before = route.received_bytes()
    assert watch(route, source, "--timeout", "3").wait(60) == 0 and route.received_bytes() == before


def test_young_file_stays_and_the_timeout_says_so(route, source):
    (source / "f").write_text("data")
    os.utime(source / "f", (0, 0))
    assert watch(route, source, "--remove-source", "--timeout", "0.5", min_age="1h").wait(30) == 3
    assert names_in(source) == ["f"] and names_in(route.export) == []


def test_directory_goes_into_the_destination_also_after_a_restart(route, source):
    (source / "f").touch()
    for _ in range(2):
        watcher = route.start_put("--watch", "--min-age", "0", "--json", source, f"{route.top}/new",
                                  stdout=subprocess.PIPE)
        assert json.loads(watcher.stdout.readline())["path"] == f"{route.top}/new/source/f"
        watcher.kill()
        watcher.wait()
        (source / "f").write_text("again")


def test_markers_and_links_wait_for_what_was_there_before_them(route, source):
    (source / "run/sub").mkdir(parents=True)
    with open(source / "run/sub/early.part", "w"):
        shell("touch DONE; ln -s sub/early link; mkdir inner.done; touch inner.done/f", source / "run")
        watcher = watch(route, source, stderr=subprocess.PIPE, text=True)
        await_message(watcher, "early.part, which is open for writing")
        let_a_scan_pass(route, source)
        (source / "run/sub/early.part").rename(source / "run/sub/early")
        let_a_scan_pass(route, source)
        assert not {"DONE", "inner.done"} & set(names_in(route.export / "run"))
        late = open(source / "run/late", "w")
        let_a_scan_pass(route, source)
    with late:
        await_names(route.export / "run", "DONE", "inner.done", "inner.done/f", "link", "sub", "sub/early")


def test_marker_waits_for_a_file_that_is_refused(route, source):
    (route.export / "run/data/occupied").mkdir(parents=True)
    shell("mkdir run; echo x >run/data; touch run/DONE", source)
    watch(route, source)
    let_a_scan_pass(route, source)
    assert not (route.export / "run/DONE").exists()
    run("rm", "-r", route.export / "run/data")
    await_names(route.export / "run", "DONE", "data")


def test_name_that_comes_back_gets_a_part_of_its_own(route, source):
    contents = ["one", "two", "two", "TWO"]
    for number, content in enumerate(contents):
        (source / "f").write_text(content)
        (source / "DONE").touch()
        if number >= 2:  # The last differs from the one before in nothing but its content.
            os.utime(source / "f", (1, 1))
        watcher = watch(route, source, "--remove-source", stderr=subprocess.PIPE, text=True)
        await_names(source)
        watcher.kill()
        assert (f"goes as f.part{number + 1}" in watcher.communicate()[1]) == (number > 0)
    assert {name: (route.export / name).read_text() for name in names_in(route.export)} == dict(
        zip(["f", "f.part2", "f.part3", "f.part4", "DONE"], [*contents, ""]))


def test_what_a_killed_watch_has_left_is_neither_lost_nor_doubled(route, source):
    shell("echo sent >f; echo sent >g", source)
    route.put(source / "f", source / "g", route.top)
    shell("mv f .f.penstock-sent; echo new >f; mv g .g.penstock-sent; echo late >>.g.penstock-sent", source)
    watch(route, source, "--remove-source")
    await_names(source)
    assert {name: (route.export / name).read_text() for name in names_in(route.export)} == {
        "f": "sent\n", "f.part2": "new\n", "g": "sent\n", "g.part2": "sent\nlate\n"}


def test_appends_that_race_with_the_removal_are_not_lost(site, source):
    route = Route(site, "address")
    watch(route, source, "--remove-source", min_age="0")
    chance, lines = random.Random(1), [f"{number}\n" for number in range(3000)]
    for line in lines:
        with open(source / f"log{chance.randrange(150)}", "a") as log:
            log.write(line)
        time.sleep(chance.random() / 1000)
    await_names(source)
    arrived = {line for name in names_in(route.export) for line in open(route.export / name)}
    assert arrived == set(lines)


def test_file_that_is_opened_in_the_moment_of_its_removal_comes_back(site, source):
    route = Route(site, "address")
    watch(route, source, "--remove-source", min_age="0")

    def open_hidden(name):
        (source / name).write_text("early\n")
        while os.listdir(source):
            with contextlib.suppress(FileNotFoundError):
                late = open(os.open(source / f".{name}.penstock-sent", os.O_WRONLY | os.O_APPEND), "w")
                eventually(lambda: os.listdir(source) in ([], [name]), "the watch to decide")
                return late if os.listdir(source) else late.close()

    # On a busy machine the moment may be missed.
    name, late = next((name, late) for name in map(str, range(50)) if (late := open_hidden(name)))
    with late:
        late.write("late\n")
    await_names(source)
    assert (route.export / name).read_text() == "early\nlate\n"


def test_file_that_a_killed_watch_has_on_its_way_is_not_doubled(site, source):
    route = Route(site, "mount")
    (source / "f").write_text("data")
    route.sender.cli("pause")
    put = route.start_put(source / "f", route.top)
    eventually(route.sender.ls, "the put to be taken")
    watcher = watch(route, source, "--remove-source", min_age="0", stderr=subprocess.PIPE, text=True)
    await_message(watcher, "waits for an undelivered change")
    route.sender.cli("resume")
    await_names(source)
    assert put.wait(30) == 0 and names_in(route.export) == ["f"]


def test_file_whose_writers_cannot_be_seen_is_kept(site, source):
    require_root()
    route = Route(site, "address")
    (source / "f").write_text("data")
    os.chown(source / "f", 60001, 60001)
    command = route.command("put", "--watch", "--min-age", "0", "--remove-source", f"{source}/.", route.top)
    watcher = site.spawn("setpriv", "--bounding-set", "-lease", *command, stderr=subprocess.PIPE, text=True)
    await_message(watcher, "is delivered, but is kept")
    assert (source / "f").exists() and (route.export / "f").exists()


class Writer(threading.Thread):
    """Writes runs of files in pieces, with pauses longer than --min-age, and ends each run with a marker."""

    def __init__(self, directory, seed):
        super().__init__()
        self.directory, self.chance, self.files, self.lost = directory, random.Random(seed), {}, []

    def run(self):
        for number in range(8):
            folder = self.directory / f"run{number}"
            folder.mkdir(parents=True)
            for name in "abcd":
                self.write(folder / name, noise(self.chance.choice([0, 10, 300 * KIB, 3 * MIB]), self.chance.random()))
            self.write(folder / "DONE", b"")

    def write(self, path, content):
        with open(path, "wb", buffering=0) as file:
            for piece in (content[:len(content) // 2], content[len(content) // 2:]):
                file.write(piece)
                time.sleep(self.chance.choice([0, 0, 0.01, 0.2]))
            if os.fstat(file.fileno()).st_nlink == 0:
                self.lost.append(path)
        self.files[path] = content


def overflow_inotify(watcher, directory):
    watcher.send_signal(signal.SIGSTOP)
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        for name in ("noise1", "noise2"):
            (directory / name).touch()
    (directory / "after-the-overflow").write_text("found")
    watcher.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("kind", ["mount", "address"])
def test_random_writers_an_overflow_and_kills(site, source, kind):
    route, chance = Route(site, kind), random.Random(7)
    writers = [Writer(source / f"w{seed}", seed) for seed in range(3)]
    watcher = watch(route, source, "--remove-source", "--exclude", "noise?")
    (source / "first").touch()
    await_names(source)
    for writer in writers:
        writer.start()
    overflow_inotify(watcher, source)
    eventually((route.export / "after-the-overflow").exists, "the file whose event was lost")
    while any(writer.is_alive() for writer in writers):
        time.sleep(chance.random() / 2)
        if victim := chance.choice([None, None, *site.daemons]):
            victim.kill()
            victim.start()
        else:
            watcher.kill()
            watcher.wait()
            watcher = watch(route, source, "--remove-source", "--exclude", "noise?")
        for marker in route.export.glob("*/*/DONE"):
            assert all((marker.parent / name).exists() for name in "abcd")

    watcher.kill()
    watcher.wait()
    watch(route, source, "--remove-source", "--exclude", "noise?")
    eventually(lambda: not list(source.glob("w*/*/*")), "every source to go")
    written = {str(path.relative_to(source)): content for writer in writers for path, content in writer.files.items()}
    assert [path for writer in writers for path in writer.lost] == [] and len(written) == 120
    assert {name: (route.export / name).read_bytes() for name in names_in(route.export)
            if name.count("/") == 2} == written


def test_marker_waits_for_a_file_that_is_replaced_before_it_has_gone(site, source):
    route = Route(site, "address")
    (source / "run").mkdir()
    with open(source / "run/data", "w"), open(source.parent / "next", "w"):
        (source / "run/DONE").touch()
        watch(route, source)
        let_a_scan_pass(route, source)
        (source.parent / "next").replace(source / "run/data")
        let_a_scan_pass(route, source)
        assert names_in(route.export / "run") == []
    await_names(route.export / "run", "DONE", "data")


def test_change_that_keeps_size_and_time_goes_again(route, source):
    shell("echo one >a; echo two >../b; touch -r a ../b", source)
    watch(route, source)
    await_names(route.export, "a")
    (source.parent / "b").replace(source / "a")
    eventually(lambda: (route.export / "a").read_text() == "two\n", "the change")


def test_link_or_longest_name_that_comes_back_replaces_no_file(route, source):
    longest = "n" * 255
    watch(route, source, "--remove-source")
    for step in (f"echo data >f; ln -s a latest; echo 1 >{longest}", f"ln -s b f; ln -s b latest; echo 22 >{longest}"):
        shell(step, source)
        await_names(source)
    assert names_in(route.export) == sorted(["f", "f.part2", "latest", longest, longest[:-6] + ".part2"])
    assert (route.export / "f").read_text() == "data\n" and os.readlink(route.export / "latest") == "b"


def test_renamed_directory_that_has_given_up_files_gets_a_warning(site, source):
    route = Route(site, "address")
    shell("mkdir run.tmp; touch run.tmp/a", source)
    watcher = watch(route, source, "--remove-source", stderr=subprocess.PIPE, text=True)
    await_names(source, "run.tmp")
    (source / "run.tmp").rename(source / "run")
    await_message(watcher, "whose earlier files stay in")
