"""The examples of the README, the recipes and the guarantees, taken from their pages and run."""

import os
import re
import shutil
import signal
import subprocess
import tomllib

import pytest

from harness import MIB, assert_same_tree, environment, eventually, names_in, require_root, run, shell, write_noise
from harness.manual import blocks, relocated

GUARANTEES = "docs/guarantees.md"
RECIPES = "docs/recipes.md"
PHYSICS, MEMBER, OUTSIDER = 60010, 60001, 60002


def settings(page, heading, table):
    """What the page's TOML sets in this table, except for the places, which are the test's own."""
    found = tomllib.loads("\n".join(blocks(page, heading, "toml"))).get(table, [{}])[0]
    return {key: value for key, value in found.items() if key not in ("name", "path", "to")}


def nodes(site, page, heading, **mount):
    receiver = site.receiver(export=settings(page, heading, "export"))
    return receiver, site.sender(receiver, mount=settings(page, heading, "mount") | mount)


class Node:
    """Where a reader types. The manual's paths and hosts lead to the test's, and `home` has a directory `run42`."""

    def __init__(self, site, sender=None, receiver=None, name="node"):
        self.site = site
        self.home = site.directory(f"{name}/home")
        self.bin = site.directory(f"{name}/bin")
        self.scratch = site.directory(f"{name}/scratch")
        self.places = {"/scratch": self.scratch, "/etc/penstock/key": site.key_file}
        self.env = {"PATH": f"{self.bin}:{environment.BIN}:{os.environ['PATH']}"}
        if sender:
            self.places["/mnt/outbox"] = sender.mount
            self.env["PENSTOCK_SOCKET"] = str(sender.config["socket"])
        if receiver:
            self.places |= {"/data": receiver.export, "penstock://storage1": f"penstock://{receiver.address}"}
        shell("mkdir run42; seq 1000 >run42/raw1; seq 2000 >run42/raw2", self.home)

    def install(self, name, script):
        """Stands in for a program of the reader's own."""
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def run(self, script, **options):
        return run("bash", "-c", relocated(script, self.places), cwd=self.home, env=self.env, **options)

    def spawn(self, *arguments, **options):
        return self.site.spawn("bash", *(relocated(word, self.places) for word in arguments), cwd=self.home,
                               env=os.environ | self.env, text=True, **options)

    def type(self, script, stand_ins=None, **options):
        """Types each line into one shell. It must exit 0, unless its comment says `exits N`, and print what that
        gives as `prints "TEXT"`. `stand_ins` has functions to call in place of some commands."""
        out, err = self.scratch / "stdout", self.scratch / "stderr"
        for path in (out, err):
            path.touch()
            path.chmod(0o666)
        bash = self.spawn(stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        for line in script.splitlines():
            command, _, comment = (part.strip() for part in line.partition("  # "))
            if command.startswith("systemctl"):
                stand_ins[command]()
                continue
            print(f"{{ {relocated(command, self.places)}\n}} </dev/null >{out} 2>{err}; echo $?", file=bash.stdin,
                  flush=True)
            status, printed = re.match(r"exits (\d+)", comment), re.match(r'prints "(.*?)"', comment)
            assert bash.stdout.readline() == f"{status[1] if status else 0}\n", f"{line}\n{err.read_text()}"
            assert not printed or out.read_text() == f"{printed[1]}\n", line
        bash.communicate()


def test_readme_sets_up_a_mount_and_its_first_line_moves_a_run(site):
    receiver, sender = nodes(site, "README.md", "Set up a mount")
    node = Node(site, sender, receiver)
    original = shutil.copytree(node.home / "run42", site.root / "original")
    node.type(blocks("README.md", "Penstock", "sh")[0])
    assert_same_tree(receiver.export / "run42", original)
    assert names_in(node.home) == []


@pytest.mark.parametrize("heading", [
    "Delivered means durable", "Whole or absent", "Checked from end to end", "Crashes and power cuts", "Held files",
    "Wait is the proof", "Nothing unseen is destroyed", "Markers", "Renamed directories and symbolic links", "Removals",
    "Outages and limits", "Who gets in"])
def test_guarantee_does_what_its_example_says(site, heading):
    receiver = site.receiver(export={"allow_delete": heading == "Removals"})
    sender = site.sender(receiver)
    [example] = blocks(GUARANTEES, heading, "sh")
    Node(site, sender, receiver).type(example, {
        "systemctl kill -s KILL penstock; systemctl restart penstock": lambda: (sender.kill(), sender.start()),
        "systemctl stop penstock": receiver.stop,
        "systemctl start penstock": receiver.start,
    })


def test_live_file_of_a_killed_writer_is_delivered(site):
    receiver, sender = nodes(site, "docs/large-files.md", "Live files")
    Node(site, sender, receiver).type(blocks("docs/large-files.md", "Live files", "sh")[0])


def test_name_created_in_an_outage_replaces_only_by_truncating(site, browsable, viewer):
    shell("echo theirs | tee log table", browsable.export)
    browsable.stop()
    node = Node(site, viewer, browsable)
    (node.home / "a").write_text("mine\n")
    node.type(blocks("docs/destination.md", "While the receiver is away", "sh")[0])
    browsable.start()
    viewer.wait(expect=1)
    assert [(browsable.export / name).read_text() for name in ("log", "table")] == ["x\n", "theirs\n"]


ACQUISITION = "An acquisition run with a marker"


def test_analysis_of_an_acquisition_run_starts_with_all_of_its_data(site, source):
    receiver, sender = nodes(site, RECIPES, ACQUISITION, rate_limit="4MiB/s")
    for number in (1, 2, 3):
        write_noise(source / f"raw{number}", 3 * MIB, number)
    node = Node(site, sender, receiver)
    node.install("acquire", f"cat {source}/raw$1")
    node.install("analyse", 'cp -r "$1" analysed')
    producer, consumer = blocks(RECIPES, ACQUISITION, "sh")
    analysis = node.spawn("-c", consumer)
    node.run(producer)
    assert analysis.wait() == 0
    (source / "RUN_COMPLETE").touch()
    assert_same_tree(node.home / "analysed", source)
    assert run("sha256sum", "-c", node.home / "run42.sha256", cwd=receiver.export / "run42").stdout.count(": OK") == 4


def test_failed_acquisition_publishes_neither_its_part_nor_the_marker(site):
    receiver, sender = nodes(site, RECIPES, ACQUISITION)
    node = Node(site, sender, receiver)
    node.install("acquire", "echo data; exec >&-; test $1 != 2")
    node.run(blocks(RECIPES, ACQUISITION, "sh")[0], expect=1)
    sender.wait(expect=1)
    assert names_in(receiver.export) == ["run42", "run42/raw1"]


CHECKPOINTS = "Checkpoints with restart"


def test_job_restarts_on_another_node_from_its_last_checkpoint(site):
    receiver, first = nodes(site, RECIPES, CHECKPOINTS)
    second = site.sender(receiver, "second", settings(RECIPES, CHECKPOINTS, "mount"))
    [job] = blocks(RECIPES, CHECKPOINTS, "sh")
    model = receiver.export / "model"

    node = Node(site, first, receiver)
    node.install("train", 'echo first >>"$1/steps"; test $(wc -l <"$1/steps") -le 3')
    node.run(job, expect=1)
    first.wait()
    first.kill()
    assert names_in(model) == ["ckpt-3", "ckpt-3/steps", "latest"]
    shell("mkdir ckpt-4; touch ckpt-4/unfinished", model)

    node = Node(site, second, receiver, "other")
    node.install("train", 'echo second >>"$1/steps"')
    node.run(job)
    assert names_in(model, temporaries=True) == ["ckpt-5", "ckpt-5/steps", "latest"]
    assert (model / "latest/steps").read_text().split() == ["first"] * 3 + ["second"] * 2


def test_job_does_not_start_over_while_the_receiver_is_away(site):
    receiver, sender = nodes(site, RECIPES, CHECKPOINTS)
    receiver.stop()
    node = Node(site, sender, receiver)
    assert "Input/output error" in node.run(blocks(RECIPES, CHECKPOINTS, "sh")[0], expect=2).stderr
    assert names_in(node.scratch) == []


def test_project_directory_admits_only_its_group(site):
    require_root()
    receiver, sender = nodes(site, RECIPES, "Project directories")
    node = Node(site, sender, receiver)
    node.places["-g physics"] = f"-g {PHYSICS}"
    (node.bin / "penstock").symlink_to(site.public_bin / "penstock")
    administrator, member, outsider, _ = blocks(RECIPES, "Project directories", "sh")
    node.type(administrator)
    node.type(member, user=MEMBER, group=PHYSICS, extra_groups=[])
    node.type(outsider, user=OUTSIDER, group=OUTSIDER, extra_groups=[])
    assert "Permission denied" in (node.scratch / "stderr").read_text()
    result = receiver.export / "physics/result"
    assert (result.read_text(), result.stat().st_uid, result.stat().st_gid) == ("42\n", MEMBER, PHYSICS)


@pytest.mark.parametrize("view", ["own", "destination"])
def test_lock_file_stays_at_the_destination_without_allow_delete(site, view):
    receiver = site.receiver(export={"allow_browse": True})
    sender = site.sender(receiver, mount={"view": view})
    Node(site, sender, receiver).type(blocks(RECIPES, "Lock files", "sh")[0])
    assert names_in(receiver.export) == ["job.lock"]
    assert os.listdir(sender.mount) == (["job.lock"] if view == "destination" else [])
    if view == "destination":
        eventually((sender.mount / "job.lock").exists, "the kernel to look the name up again")
        with pytest.raises(FileExistsError):
            open(sender.mount / "job.lock", "x")


def test_lock_file_goes_with_allow_delete(site, browsable, viewer):
    *locking, _ = blocks(RECIPES, "Lock files", "sh")[0].splitlines()
    Node(site, viewer, browsable).type("\n".join(locking))
    assert names_in(browsable.export) == []


def test_watched_directory_is_emptied_of_all_that_is_finished(site, sender, receiver):
    node, daq, arrived = Node(site, sender, receiver), site.directory("daq"), receiver.export / "daq"
    node.places |= {"/srv/daq": daq, "--min-age 30s": "--min-age 200ms"}
    with open(daq / "open", "w") as still_open:
        print("begun", file=still_open, flush=True)
        shell("echo unfinished >next.tmp; echo one >log", daq)
        node.spawn("-c", "exec " + blocks(RECIPES, "A watched directory", "sh")[0])
        eventually(lambda: names_in(daq) == ["next.tmp", "open"], "the log to be sent and removed")
        assert names_in(arrived) == ["log"]
        print("ended", file=still_open)
    (daq / "log").write_text("two\n")
    eventually(lambda: names_in(daq) == ["next.tmp"], "the rest to be sent and removed")
    assert {name: (arrived / name).read_text() for name in names_in(arrived)} == {
        "log": "one\n", "log.part2": "two\n", "open": "begun\nended\n"}


def test_one_off_copy_goes_both_ways_and_can_be_repeated(site):
    node, address, incoming = Node(site), site.free_address(), site.directory("incoming")
    node.places |= {"/data/incoming": incoming, "--listen storage1": f"--listen {address}",
                    "penstock://storage1": f"penstock://{address}"}
    shell("mkdir run41; seq 41 >run41/raw", incoming)
    serving, copying = blocks(RECIPES, "A one-off copy", "sh")
    keygen, serve = serving.splitlines()
    node.type(keygen)
    server = node.spawn("-c", f"exec {serve}", stdout=subprocess.PIPE)
    assert server.stdout.readline().startswith("serving ")
    node.type(copying)
    assert_same_tree(incoming / "run42", node.home / "run42", times=True)
    assert_same_tree(node.scratch / "run41", incoming / "run41", times=True)
    inode = (incoming / "run42/raw1").stat().st_ino
    node.type(copying)
    assert (incoming / "run42/raw1").stat().st_ino == inode
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0
