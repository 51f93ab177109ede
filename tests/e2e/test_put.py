"""`penstock put`: files that go from where they lie, without FUSE or the spool."""

import os
import resource
import subprocess

import pytest

from harness import KIB, MIB, assert_same_tree, digest_of, eventually, names_in, noise, snapshot, write_noise


def make_tree(root, files):
    for index in range(files):
        path = root / f"d{index % 7}" / f"f{index}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(noise(index % 5 * KIB, index))
    (root / "d0/empty").mkdir(mode=0o750)
    (root / "d0/link").symlink_to("../d1/f1")
    (root / "dangling").symlink_to("/nowhere")
    (root / os.fsdecode(b"odd \xff\n[name]")).write_bytes(b"odd")
    write_noise(root / "large", 3 * MIB + 1)
    (root / "large").chmod(0o640)


def start_slow_put(site, sender, receiver, path, *options):
    put = site.spawn(*sender.command("put", *options, path, sender.mount), stderr=subprocess.PIPE, text=True)
    eventually(lambda: names_in(receiver.export, temporaries=True), "the transfer to begin")
    return put


@pytest.fixture
def slow_sender(site, receiver, source):
    write_noise(source / "file", 16 * MIB)
    return site.sender(receiver, mount={"rate_limit": "1MiB/s"})


def lift_limit(sender):
    sender.config["mount"][0]["rate_limit"] = None
    sender.reload()


@pytest.mark.verbs
def test_tree_is_there_when_put_returns(sender, receiver, source):
    make_tree(source, 150)
    sender.cli("put", "-r", source, sender.mount / "tree")
    assert_same_tree(receiver.export / "tree", source, times=True)
    assert sender.mount_status()["spool_bytes"] == 0
    assert sender.ls()["tree/large"]["digest"] == sender.cli("sum", source / "large").stdout.split()[0]
    assert digest_of(sender.mount / "tree/large") == digest_of(source / "large")


def test_more_files_than_descriptors_are_moved(sender, receiver, source):
    make_tree(source, 1500)
    expected = snapshot(source)
    few_descriptors = ["prlimit", "--nofile=1024:1024"]
    subprocess.run([*few_descriptors, *sender.command("put", "-r", "--remove-source", f"{source}/.", sender.mount)],
                   check=True)
    assert snapshot(receiver.export) == expected
    assert all((source / name).is_dir() and not (source / name).is_symlink() for name in names_in(source))


@pytest.mark.parametrize("limit", [1024, 16384])
def test_put_in_an_outage_stays_within_the_daemons_descriptors(site, source, limit):
    receiver = site.receiver(start=False)
    sender = site.sender(receiver)
    resource.prlimit(sender.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    make_tree(source, 2500)
    put = site.spawn("prlimit", "--nofile=1024:1024", *sender.command("put", "-r", source, sender.mount / "tree"))
    eventually(lambda: sender.descriptor_count() > min(limit // 2, 2048), "the daemon to take its fill")
    receiver.start()
    assert put.wait() == 0
    assert_same_tree(receiver.export / "tree", source)


@pytest.mark.large
def test_tree_that_is_1600_deep_is_put(sender, receiver, source):
    deepest = os.path.join(*["d"] * 1600)
    try:
        subprocess.run(["mkdir", "-p", deepest], cwd=source, check=True)
        (source / deepest / "file").write_bytes(b"data")
        sender.cli("put", "-r", source / "d", sender.mount)
        assert (receiver.export / deepest / "file").read_bytes() == b"data"
    finally:
        subprocess.run(["rm", "-rf", source / "d", receiver.export / "d"], check=True)  # Python would recurse.


def test_file_larger_than_the_spool_goes_through(site, receiver, source):
    sender = site.sender(receiver, mount={"spool_limit": "2MiB"})
    digest = write_noise(source / "file", 20 * MIB)
    sender.cli("put", "--parents", "file", sender.mount / "a/b/renamed", cwd=source)
    assert digest_of(receiver.export / "a/b/renamed") == digest


def test_put_replaces_what_the_mount_shows(sender, receiver, source):
    (sender.mount / "file").write_bytes(b"old")
    (source / "file").write_bytes(b"newer")
    sender.cli("put", source / "file", sender.mount / "file")
    assert (sender.mount / "file").read_bytes() == b"newer"
    sender.wait()
    assert (receiver.export / "file").read_bytes() == b"newer"


def test_names_that_look_like_options_or_lists_are_files(sender, receiver, source):
    names = ["[a,b]", "++", "status", "-r"]
    for name in names:
        (source / name).write_text(name)
    sender.cli("put", *names[:3], "--", "-r", sender.mount, cwd=source)
    assert_same_tree(receiver.export, source)


def test_refused_file_is_kept_and_the_others_go(site, source):
    receiver = site.receiver(export={"overwrite": False})
    sender = site.sender(receiver)
    (receiver.export / "taken").write_bytes(b"theirs")
    for name in ("taken", "free"):
        (source / name).write_bytes(b"ours")
    result = sender.cli("put", "--remove-source", source / "taken", source / "free", sender.mount, expect=1)
    assert "taken" in result.stderr
    assert names_in(source) == ["taken"]
    assert (receiver.export / "taken").read_bytes() == b"theirs"
    assert (receiver.export / "free").read_bytes() == b"ours"


def test_refused_directory_fails_the_put(sender, receiver, source):
    (source / "empty").mkdir()
    (receiver.export / "empty").write_bytes(b"a file is in the way")
    assert "empty" in sender.cli("put", "-r", source / "empty", sender.mount, expect=1).stderr


def test_source_that_changes_is_neither_published_nor_removed(site, slow_sender, receiver, source):
    put = start_slow_put(site, slow_sender, receiver, source / "file", "--remove-source")
    with open(source / "file", "r+b") as file:
        file.write(b"changed")
    lift_limit(slow_sender)
    assert "change" in put.communicate()[1]
    assert put.returncode == 1
    assert names_in(source) == ["file"]
    assert names_in(receiver.export) == []


def test_source_with_an_idle_writer_is_not_removed(sender, source):
    with open(source / "log", "wb", buffering=0) as log:
        log.write(b"first burst")
        result = sender.cli("put", "--remove-source", source / "log", sender.mount, expect=1)
    assert "open for writing" in result.stderr
    sender.cli("put", "--remove-source", source / "log", sender.mount)
    assert names_in(source) == []


def test_put_ends_with_its_client(site, slow_sender, receiver, source):
    start_slow_put(site, slow_sender, receiver, source / "file").kill()
    eventually(lambda: slow_sender.mount_status()["operations"] == 0, "the put to be cancelled")
    lift_limit(slow_sender)
    slow_sender.wait()
    assert names_in(receiver.export) == []


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_put_whose_daemon_ends_keeps_the_source(site, slow_sender, receiver, source, ending):
    put = start_slow_put(site, slow_sender, receiver, source / "file", "--remove-source")
    getattr(slow_sender, ending)()
    assert put.wait() == 4
    assert names_in(source) == ["file"]


def test_put_waits_for_an_absent_peer_and_a_timeout_says_why(site, source):
    receiver = site.receiver(start=False)
    sender = site.sender(receiver)
    (source / "file").write_bytes(b"data")
    sender.await_problem("refused")
    assert "refused" in sender.cli("put", "--timeout", "1", source / "file", sender.mount, expect=3).stderr
    put = site.spawn(*sender.command("put", source / "file", sender.mount))
    receiver.start()
    assert put.wait() == 0
    assert (receiver.export / "file").read_bytes() == b"data"


def test_source_in_a_mount_and_destination_outside_one_are_refused(sender, source):
    (sender.mount / "file").write_bytes(b"data")
    (source / "file").write_bytes(b"data")
    assert "in a mount already" in sender.cli("put", sender.mount / "file", sender.mount / "b", expect=1).stderr
    assert "not in a mount" in sender.cli("put", source / "file", source / "b", expect=1).stderr


def test_moving_a_file_onto_itself_keeps_it(sender, receiver):
    (receiver.export / "file").write_bytes(b"the only copy")
    sender.cli("put", "--remove-source", receiver.export / "file", sender.mount, expect=1)
    assert (receiver.export / "file").read_bytes() == b"the only copy"


def test_source_with_more_bytes_than_its_size_is_not_delivered_short(sender, receiver):
    assert "Use cp" in sender.cli("put", "/proc/version", sender.mount, expect=1).stderr
    assert not (receiver.export / "version").exists()
