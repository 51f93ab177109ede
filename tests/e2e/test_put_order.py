"""`penstock put` sends markers and symbolic links after their data, or not at all."""

import json
import os
import signal

from harness import MIB, assert_same_tree, eventually, names_in, run, snapshot, write_noise


def logged_receiver(site):
    """A receiver, and a function that gives the paths which have arrived there, in their order."""
    log = site.root / "commits.jsonl"
    receiver = site.receiver(export={"commit_log": log})
    return receiver, lambda: [json.loads(line)["path"] for line in log.read_text().splitlines()]


def test_markers_and_links_arrive_after_their_data(site, source):
    receiver, arrivals = logged_receiver(site)
    sender = site.sender(receiver)
    for part in ("a", "b"):
        (source / part / "raw").mkdir(parents=True)
        (source / part / "DONE").touch()
        write_noise(source / part / "raw/large", 4 * MIB)
        (source / part / "first").symlink_to("raw/large")
        (source / part / "raw").chmod(0o750)
    (source / "latest").symlink_to("b")
    os.utime(source / "latest", (1000, 1000), follow_symlinks=False)
    (source / "_SUCCESS").touch()
    sender.cli("put", "-r", source, sender.mount / "t")
    order = arrivals()
    for part in ("a", "b"):
        assert [path[4:] for path in order if path.startswith(f"t/{part}/")] == ["raw/large", "first", "DONE"]
    assert order[-2:] == ["t/latest", "t/_SUCCESS"]
    assert_same_tree(receiver.export / "t", source, times=True)


def test_many_directories_with_markers_need_few_descriptors(site, source):
    receiver, arrivals = logged_receiver(site)
    sender = site.sender(receiver, mount={"markers": ["*.ok"]})
    for index in range(250):
        (source / str(index)).mkdir()
        (source / f"{index}/all.ok").touch()
        (source / f"{index}/data").write_text("data")
    run("prlimit", "--nofile=200:200", *sender.command("put", "-r", source, sender.mount / "t"))
    assert [os.path.basename(path) for path in arrivals()] == ["data"] * 250 + ["all.ok"] * 250


def test_refused_file_keeps_its_marker_back_until_the_rerun(sender, receiver, source):
    for name in ("bad/data", "bad/DONE", "good/data", "good/DONE", "RUN_COMPLETE"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(name)
    expected = snapshot(source)
    (receiver.export / "t/bad/data/in-the-way").mkdir(parents=True)
    move = ("put", "-r", "--remove-source", f"{source}/.", sender.mount / "t")
    complaint = sender.cli(*move, expect=1).stderr
    for marker in ("bad/DONE", "RUN_COMPLETE"):
        assert f"{marker} is not sent, because it is a marker and would announce {sender.mount}/t/bad/data" in complaint
        assert (source / marker).exists() and not (receiver.export / "t" / marker).exists()
    assert (receiver.export / "t/good/DONE").exists()

    (receiver.export / "t/bad/data/in-the-way").rmdir()
    (receiver.export / "t/bad/data").rmdir()
    sender.cli(*move)
    assert snapshot(receiver.export / "t") == expected
    assert set(names_in(source)) == {"bad", "good"}


def test_interrupted_move_keeps_the_marker(site, receiver, source):
    sender = site.sender(receiver, mount={"rate_limit": "1MiB/s"})
    (source / "DONE").touch()
    (source / "small").touch()
    write_noise(source / "zlarge", 16 * MIB)
    put = site.spawn(*sender.command("put", "-r", "--remove-source", source, sender.mount / "t"))
    eventually(lambda: not (source / "small").exists(), "the small file to be moved")
    put.send_signal(signal.SIGINT)
    assert put.wait() != 0
    assert (source / "DONE").exists() and not (receiver.export / "t/DONE").exists()


def test_without_markers_no_name_is_kept_back(site, receiver, source):
    sender = site.sender(receiver, mount={"markers": []})
    (source / "DONE").touch()
    os.mkfifo(source / "fifo")
    sender.cli("put", "-r", source, sender.mount / "t", expect=1)
    assert (receiver.export / "t/DONE").exists()
