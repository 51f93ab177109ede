"""`put --update`, resuming, and choosing what goes."""

import os
import resource
import signal

import pytest

from harness import (MIB, Route, assert_same_tree, digest_of, eventually, names_in, require_tools, run, shell,
                     write_noise)
from harness.files import MIXED_TREE, snapshot


@pytest.fixture
def tree(route, source):
    """Delivered once."""
    shell(f"{MIXED_TREE}; touch in/DONE", source)
    route.put("-r", source / "in", route.top)
    return source / "in"


def test_second_run_sends_and_changes_nothing(route, tree):
    def changes():
        return {name: os.lstat(route.export / name).st_ctime_ns for name in names_in(route.export)}

    before = route.received_bytes(), changes()
    report = route.put("-r", "--update", tree, route.top)
    assert (report["ok"], report["file_count"], report["skipped_count"]) == (True, 0, 6)
    assert (route.received_bytes(), changes()) == before


def test_whatever_differs_at_either_end_goes_again(route, tree):
    shell("rm a link; rmdir empty; echo longer >>sub/b; touch -d 2001-01-01 sparse; chmod 600 large",
          route.export / "in")
    shell("echo new >sub/c; echo grown >nothing", tree)
    assert route.sent("-r", "--update", tree, route.top) == [
        "in/a", "in/large", "in/nothing", "in/sparse", "in/sub/b", "in/sub/c"]
    assert_same_tree(route.export, tree.parent, times=True)
    assert (route.export / "in/sub").stat().st_mtime_ns == (tree / "sub").stat().st_mtime_ns


def test_source_is_removed_only_for_its_content(route, tree):
    expected = snapshot(tree)
    shell("touch -r a time; echo two >a; touch -r time a; rm time", route.export / "in")
    before = route.received_bytes()
    route.put("-r", "--update", "--remove-source", tree, route.top)
    assert snapshot(route.export / "in") == expected and names_in(tree) == ["empty", "sub"]
    assert route.received_bytes() - before == len("one\n")


@pytest.mark.parametrize("change", ["rm in/a", "mv in/a in/z", "echo TWO >in/a", "mv in out; mkdir in", "rm -r in"])
def test_change_on_its_way_through_the_mount_is_not_overlooked(site, source, change):
    route = Route(site, "mount", export={"allow_delete": True}, mount={"settle": "2s"})
    shell("mkdir in; echo one >in/a", source)
    route.put("-r", source / "in", route.top)
    shell(change, route.top)
    assert route.sent("-r", "--update", source / "in", route.top) == ["in/a"]
    route.sender.wait()
    assert (route.export / "in/a").read_text() == "one\n"


def test_file_without_a_receipt_gets_one_and_is_not_sent(site, source):
    route = Route(site, "mount", mount={"checksums": ["md5"]})
    shell(f"{MIXED_TREE}; cp -a in {route.export}", source)
    route.put("-r", "--update", source / "in", route.top)
    assert route.received_bytes() == 0
    route.sender.cli("wait", "--strict", f"{route.top}/in")
    run("md5sum", "-c", input=route.sender.cli("manifest", "--checksum", "md5", route.top).stdout, cwd=source)
    assert route.put("-r", "--update", source / "in", route.top)["skipped_count"] == 5


def test_many_directories_and_batches(route, source):
    for index in range(1500):
        (source / f"d{index % 300}").mkdir(exist_ok=True)
        (source / f"d{index % 300}/{index:0100}").write_text(str(index))
    route.put("-r", f"{source}/.", route.top)
    lost = sorted(f"d{index % 300}/{index:0100}" for index in range(0, 1500, 97))
    for name in lost:
        (route.export / name).unlink()
    assert route.sent("-r", "--update", f"{source}/.", route.top, preexec_fn=few_descriptors) == lost


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def test_older_receiver_or_daemon_skips_nothing(site, release_1, source):
    (source / "f").write_text("data")
    old_receiver = site.sender(site.receiver(programs=release_1))
    assert "older release" in old_receiver.cli("put", "-u", source / "f", old_receiver.mount, expect=1).stderr
    old_daemon = site.sender(site.receiver(), programs=release_1)
    old_daemon.cli_programs = old_receiver.programs
    assert "upgrade" in old_daemon.cli("put", "-u", source / "f", old_daemon.mount, expect=1).stderr


@pytest.mark.parametrize("kind", ["mount", "address"])
@pytest.mark.parametrize("changed", [False, True])
def test_interrupted_file_goes_on_where_it_was(site, source, kind, changed):
    route = Route(site, kind, proxy=True, mount={"checksums": ["sha256"]})
    write_noise(source / "f", 96 * MIB)
    arguments = [*["--checksum", "sha256"] * (kind == "address"), source / "f", route.top]
    route.proxy.limit_bytes = 24 * MIB
    put = route.start_put(*arguments)
    eventually(lambda: route.proxy.forwarded_bytes >= route.proxy.limit_bytes, "a part to arrive")
    put.send_signal(signal.SIGINT)
    assert put.wait(30) == -signal.SIGINT
    if kind == "mount":
        eventually(lambda: not route.sender.ls(), "the put to be cancelled")
    route.proxy.limit_bytes = None
    if kind == "address":
        eventually(lambda: not route.receiver.status()["receiver"]["senders"], "the link to end")
    eventually(lambda: route.received_bytes() >= 12 * MIB, "what was on its way")
    assert names_in(route.export) == []
    if changed:
        shell("printf changed | dd of=f bs=1 seek=5000000 conv=notrunc; truncate -s 94M f", source)

    before = route.received_bytes()
    receipt, = route.put(*arguments)["files"]
    assert route.received_bytes() - before <= 88 * MIB
    assert digest_of(route.export / "f") == digest_of(source / "f")
    assert receipt["checksums"]["sha256"] == run("sha256sum", source / "f").stdout.split()[0]
    assert names_in(route.export, temporaries=True) == ["f"]


@pytest.mark.parametrize("ending", ["", "/."])
def test_exclusions_mean_what_they_do_to_rsync(site, source, ending):
    require_tools("rsync")
    route = Route(site, "address")
    shell("mkdir -p in/{a/{b,tmp},tmp,c/a/b,[x]}; for d in $(find in -type d); do touch $d/{f.o,g,x}; done; "
          "touch in/c/tmp", source)
    for number, patterns in enumerate([["*.o"], ["tmp/"], ["tmp"], ["/tmp"], ["/in/tmp"], ["a/b"], ["a/*"], ["a/**"],
                                       ["c/**/g"], ["**/b"], ["c/***"], ["[gx]"], ["g", "?.o"], [r"\[x]"], ["in"]]):
        flags = [word for pattern in patterns for word in ("--exclude", pattern)]
        run("rsync", "-r", *flags, f"{source}/in{ending}", site.directory(f"rsync{number}"))
        route.put("-rP", *flags, f"{source}/in{ending}", f"{route.top}/{number}/")
        assert names_in(route.export / str(number)) == names_in(site.root / f"rsync{number}"), patterns


def test_listed_files_keep_their_directories(route, source):
    shell(f"{MIXED_TREE}; touch in/DONE in/$'two\\nlines'; mkdir in/whole; touch in/whole/x", source)
    listed = "DONE\r\n./sub//b\n\n/link\nwhole\na"
    assert route.sent("--files-from", "-", source / "in", f"{route.top}/new", input=listed) == [
        "new/DONE", "new/a", "new/sub/b"]
    assert names_in(route.export / "new") == ["DONE", "a", "link", "sub", "sub/b", "whole"]
    (source / "list").write_text("whole\0two\nlines\0")
    route.put("-r0", "--files-from", source / "list", source / "in", route.top)
    assert names_in(route.export, temporaries=True)[-3:] == ["two\nlines", "whole", "whole/x"]

    for line, message in [("missing", "No such file"), ("../list", '".."'), ("link/x", "no directory")]:
        report = route.put("--files-from", "-", source / "in", f"{route.top}/bad", input=f"{line}\nDONE", expect=1)
        assert message in report["stderr"] and not (route.export / "bad/DONE").exists()


def test_dry_run_names_what_would_go_and_changes_nothing(route, tree):
    shell("echo more >>a; mkdir new; touch new/DONE new/x.o; ln -s a other", tree)
    before = snapshot(route.export), snapshot(tree)
    assert route.sent("-rnu", "--exclude", "*.o", tree, route.top) == ["in/a", "in/new/DONE", "in/other"]
    assert len(route.sent("-rnP", "--remove-source", tree, f"{route.top}/x/y/")) == 10
    assert f"would send {tree}/a\n" in run(*route.command("put", "-n", tree / "a", route.top)).stdout
    if route.kind == "mount":
        route.sender.wait()
    assert (snapshot(route.export), snapshot(tree)) == before


def test_source_that_is_open_for_writing_gets_a_warning(route, source):
    (source / "closed").touch()
    with open(source / "open", "w"):
        report = route.put(source / "open", source / "closed", route.top)
    assert [warning["path"] for warning in report["warnings"]] == [f"{source}/open"]
    assert report["ok"] and "is open for writing" in report["stderr"]


def test_file_that_is_its_own_destination_is_never_taken_for_its_copy(route):
    (route.export / "f").write_text("the only copy")
    report = route.put("--update", "--remove-source", route.export / "f", route.top, expect=1)
    # Were it taken for the copy, only its change time would tell, which on some file systems is too coarse.
    assert "Is it its own destination?" in report["stderr"]
    assert (route.export / "f").read_text() == "the only copy"


def test_what_is_skipped_survives_a_power_cut(site, source):
    disk = site.loop_disk("disk", 32 * MIB)
    route = Route(site, "address", export={"path": disk.path / "data"})
    disk.sync()
    digest = write_noise(source / "f", MIB)
    run("cp", "-p", source / "f", route.export)
    assert route.put("--update", source / "f", route.top)["skipped_count"] == 1
    disk.cut_power()
    route.receiver.kill()
    disk.restore_power()
    assert digest_of(route.export / "f") == digest
