"""Release 1, built from the project's history, works with today's programs and can be upgraded at any moment."""

import json
import re
import signal
from pathlib import Path

import pytest

from harness import (MIB, assert_same_tree, digest_of, environment, eventually, names_in, require_tools, run, shell,
                     snapshot, write_noise)
from harness.environment import BIN, RELEASE_1

pytestmark = pytest.mark.usefixtures("release_1")

PROGRAMS = {"old": RELEASE_1 / "bin", "new": BIN}
mixed_releases = pytest.mark.parametrize("sending, receiving", [("old", "new"), ("new", "old")],
                                         ids=["old_sender", "old_receiver"])


def pair(site, sending, receiving):
    receiver = site.receiver(programs=PROGRAMS[receiving], export={"allow_delete": True})
    return site.sender(receiver, programs=PROGRAMS[sending]), receiver


def write_and_be_killed(path):
    """Leaves a held file."""
    run("bash", "-c", 'exec >"$0"; echo part; kill -KILL $$', path, expect=-signal.SIGKILL)


# Peers


@pytest.mark.verbs
@mixed_releases
def test_main_job_between_releases(site, source, sending, receiving):
    sender, receiver = pair(site, sending, receiving)
    for size in (0, 1000, MIB, 9 * MIB + 1):
        write_noise(source / str(size), size, seed=size)
    run("cp", "-a", source, sender.mount / "run")
    sender.wait("run")
    assert sender.mount_status()["transport"] == environment.TRANSPORT
    assert_same_tree(receiver.export / "run", source, times=True)


CREATE = """
    mkdir -p small tree/inner empty doomed
    for n in $(seq 40); do seq "$n" 900 >"small/$n"; done
    cp "$LARGE" large; cp "$LARGE" tree/inner/large
    printf end | dd of=sparse bs=1M seek=200 status=none
    touch touched; echo first >>log; echo doomed >doomed/file
    ln -s small/1 symlink; ln small/2 twin
    echo whole >next.tmp; mv next.tmp renamed
"""
CHANGE = """
    mv tree moved; mv small/3 moved/three; mv small/4 small/5
    ln small/6 late-twin; ln -sfn small/7 symlink
    chmod 600 small/8; chmod 750 moved
    rm -r small/9 doomed; rmdir empty
    echo anew >small/10; echo second >>log; echo tail >>large; truncate -s 100 small/11
"""


@mixed_releases
def test_mixed_workload_between_releases_ends_as_in_a_plain_directory(site, source, sending, receiving):
    sender, receiver = pair(site, sending, receiving)
    plain, large = site.directory("plain"), site.root / "large"
    write_noise(large, 20 * MIB + 5)
    for script in (CREATE, CHANGE):
        for root in (plain, sender.mount):
            shell(script, root, env={"LARGE": str(large)})
        sender.wait()
        assert_same_tree(receiver.export, plain)
        if script == CREATE:
            sender.restart()  # Drops the local copies, so that the appends must fetch.
    assert sender.mount_status()["fetched_bytes"] >= 20 * MIB
    assert (receiver.export / "sparse").stat().st_blocks * 512 <= 2 * MIB
    assert (receiver.export / "late-twin").samefile(receiver.export / "small/6")

    shell(f"mkdir d; cp {large} d/large; echo small >small; ln -s small symlink", source)
    run("cp", "-a", source, plain / "put")
    sender.cli("put", "-r", "--remove-source", source, sender.mount / "put")
    assert names_in(source) == ["d"]
    assert_same_tree(receiver.export, plain)
    sender.cli("verify", sender.mount)
    assert sender.status()["problems"] == receiver.status()["problems"] == []

    shell("printf X | dd of=large bs=1 seek=3000000 conv=notrunc status=none", receiver.export)
    assert "large" in sender.cli("verify", sender.mount / "large", expect=1).stderr


@pytest.mark.parametrize("sending, receiving", [("new", "new"), ("new", "old"), ("old", "new")])
def test_status_names_the_protections_that_an_old_peer_lacks_but_not_as_problems(site, sending, receiving):
    sender, receiver = pair(site, sending, receiving)
    (sender.mount / "file").write_text("content")
    sender.wait()
    views = []
    if receiving == "new":
        views += receiver.status()["receiver"]["senders"]
    if sending == "new":
        views += sender.status()["mounts"]
    assert len(views) == [sending, receiving].count("new")
    for view in views:
        assert all(isinstance(text, str) and text for text in view["missing_protections"])
        assert bool(view["missing_protections"]) == (sending != receiving)
    assert sender.status()["problems"] == receiver.status()["problems"] == []


def test_strict_wait_fails_with_a_receiver_that_cannot_confirm_and_passes_once_it_is_upgraded(site):
    sender, receiver = pair(site, "new", "old")
    (sender.mount / "file").write_text("content")
    sender.wait()
    assert re.search("upgrade|release", sender.cli("wait", "--strict", sender.mount, expect=1).stderr, re.I)

    receiver.programs = BIN
    receiver.restart()
    eventually(lambda: sender.cli("wait", "--strict", sender.mount, expect=None).returncode == 0, "a strict wait")


def test_strict_wait_fails_with_a_daemon_that_would_ignore_the_flag(site):
    """The package was upgraded, and the daemon not yet restarted."""
    sender, receiver = pair(site, "old", "new")
    sender.cli_programs = BIN
    (sender.mount / "file").write_text("content")
    sender.wait()
    (receiver.export / "file").unlink()
    sender.cli("wait", "--strict", sender.mount, expect=1)


# The command


@pytest.mark.parametrize("command, daemon", [("old", "old"), ("old", "new"), ("new", "old")])
def test_every_command_gives_its_released_output_and_exit_status(site, source, command, daemon):
    """The first case shows that these are the released ones."""
    site.workers = None  # Release 1's `doctor` reads the configuration, and has no such key.
    sender, receiver = pair(site, daemon, daemon)
    sender.cli_programs = receiver.cli_programs = PROGRAMS[command]
    mount, used = sender.mount, set()

    def penstock(*arguments, expect=0):
        used.add(arguments[0])
        return sender.cli(*arguments, expect=expect).stdout

    penstock("pause")
    (mount / "file").write_text("content")
    penstock("wait", "--timeout", "0.2", expect=3)
    assert "paused" in penstock("status")
    assert penstock("ls", "--state", "queued").split()[:2] == ["queued", "7"]
    penstock("verify", mount / "file", expect=1)
    penstock("resume")
    assert penstock("wait", mount / "file") == ""
    assert penstock("sum", receiver.export / "file").split()[0] == sender.ls()["file"]["digest"]
    assert penstock("verify", mount) == "verified 1 file (7 B)\n"

    for name in ("keep", "drop"):
        write_and_be_killed(mount / name)
    penstock("wait", expect=1)
    assert penstock("publish", mount / "keep") == "published 1 file\n"
    assert penstock("discard", mount / "drop") == "discarded 1 file\n"
    (receiver.export / "blocked/theirs").mkdir(parents=True)
    (mount / "blocked").write_text("content")
    penstock("wait", expect=1)
    assert list(sender.ls("--state", "blocked")) == ["blocked"]
    run("rm", "-r", receiver.export / "blocked")
    assert penstock("retry").startswith("retrying ")
    penstock("acknowledge")
    penstock("wait")

    (source / "put").write_text("content")
    assert penstock("put", "-P", "--remove-source", source / "put", f"{mount}/d/") == "delivered 1 file (7 B)\n"
    penstock("put", source / "put", mount, expect=1)
    assert penstock("forget", mount / "file") == "forgot 1 file\n"
    assert names_in(receiver.export, temporaries=True) == ["blocked", "d", "d/put", "file", "keep"]

    assert f'penstock_files{{mount="{mount}",state="delivered"}} 3\n' in penstock("metrics")
    assert str(receiver.export) in receiver.cli("status").stdout
    assert "FAIL" not in penstock("doctor", "--config", sender.config_file)
    penstock("keygen", source / "key")
    penstock("wait", mount / "unknown", expect=1)
    penstock("publish", expect=2)
    sender.stop()
    penstock("status", expect=4)

    released = run(PROGRAMS["old"] / "penstock", "--help").stdout.partition("Subcommands")[2]
    assert used == set(re.findall(r"^  (\w+) ", released, re.M))


def fields_of(value, path=""):
    """The path of every field in a JSON document, and its type too unless it is null."""
    if isinstance(value, dict):
        inner = [fields_of(item, f"{path}.{key}") for key, item in value.items()]
    else:
        inner = [fields_of(item, f"{path}[]") for item in value] if isinstance(value, list) else []
    # Whether `seconds_left` is null depends on the moment.
    typed = value is not None and not path.endswith("seconds_left")
    return {path, f"{path}: {type(value).__name__}" if typed else path}.union(*inner)


def series_of(metrics):
    """Each family with its type, and each sample with the names of its labels."""
    lines = [line for line in metrics.splitlines() if not line.startswith("# HELP")]
    return {line if line.startswith("# TYPE") else re.sub(r'="[^"]*"| \S+$', "", line) for line in lines}


def reports_of_busy_daemons(site, release):
    """All that the old command shows of a pair with a delivered file, a held one and one on its way."""
    receiver = site.receiver(programs=PROGRAMS[release])
    proxy = site.proxy(receiver)
    sender = site.sender(proxy, programs=PROGRAMS[release])
    sender.cli_programs = receiver.cli_programs = PROGRAMS["old"]
    (sender.mount / "delivered").write_text("content")
    write_and_be_killed(sender.mount / "held")
    sender.wait(expect=1)
    proxy.limit_bytes = MIB
    write_noise(sender.mount / "large", 4 * MIB)
    eventually(lambda: proxy.forwarded_bytes >= MIB and sender.mount_status()["sending"], "the large file to begin")

    reports = fields_of(json.loads(sender.cli("ls", "--json").stdout), "ls")
    for daemon in (sender, receiver):
        assert daemon.status()["format"] == 1
        assert "is running" in daemon.cli("status").stdout
        reports |= fields_of(daemon.status(), "status") | series_of(daemon.cli("metrics").stdout)
    proxy.limit_bytes = None
    return reports


def test_json_fields_and_metrics_are_a_superset_of_the_released_ones(site):
    released = reports_of_busy_daemons(site, "old")
    assert {"status.mounts[].sending[].done_bytes: int", "status.mounts[].troubled[].error: str",
            "status.receiver.senders[].node: str", "ls[].digest: str", "penstock_files{mount,state}"} <= released
    assert released - reports_of_busy_daemons(site, "new") == set()


# The client library

LIBRARIES = {"old": RELEASE_1 / "lib", "new": BIN.parent / "lib"}

CLIENT_OUTPUT = """\
mount {mount}
status 1
metrics 1
held: delivered 0, timed out 0, failures 1, left 0
{mount}/keep is held, cause 1
discarded 1
published 1
paused: delivered 0, timed out 1, failures 0, left 1
retried 0
resumed: delivered 1, timed out 0, failures 0, left 0
{mount}/a/b/file has its digest 1
put: succeeded 1, files 1, bytes 7, failures 0
{mount}/a/b/file has its digest 1
verify: succeeded 1, files 1, bytes 7, failures 0
{mount}/a/b/file: size 7, mode 100640, receipt 1
forgot 1
unknown: errno 2
unreachable
"""


@pytest.fixture
def old_client(site):
    """Linked with the sanitizer of the build under test, if any, since its library needs that."""
    require_tools("g++")
    sanitizers = re.search(r"PENSTOCK_SANITIZE:STRING=(.*)", (BIN.parent / "CMakeCache.txt").read_text())[1]
    run("g++", "-std=c++17", *[f"-fsanitize={sanitizers}"] if sanitizers else [], f"-I{RELEASE_1}/include",
        Path(__file__).parent / "fixtures/release_1_client.cc", f"-L{LIBRARIES['old']}", "-lpenstock",
        "-o", site.root / "client")
    return site.root / "client"


@pytest.mark.parametrize("library", LIBRARIES)
def test_program_built_against_the_release_runs_with_either_library(old_client, sender, receiver, source, library):
    env = {"LD_LIBRARY_PATH": str(LIBRARIES[library]), "LD_BIND_NOW": "1", "PENSTOCK_SOCKET": sender.config["socket"]}
    assert f"{LIBRARIES[library]}/libpenstock.so.0 " in run("ldd", old_client, env=env).stdout
    for name in ("keep", "drop"):
        write_and_be_killed(sender.mount / name)
    shell("printf content >file; chmod 640 file", source)

    assert run(old_client, sender.mount, source, env=env).stdout == CLIENT_OUTPUT.format(mount=sender.mount)
    assert names_in(receiver.export, temporaries=True) == ["a", "a/b", "a/b/file", "keep"]
    assert names_in(source) == []


def test_library_exports_every_released_function():
    def functions(release):
        symbols = run("nm", "--dynamic", "--defined-only", LIBRARIES[release] / "libpenstock.so.0").stdout
        return {name.replace("@@", "@") for name in re.findall(r" T (\S+)", symbols)}

    require_tools("nm")
    assert len(functions("old")) > 15
    assert functions("old") - functions("new") == set()


# Upgrades

DELIVERED = "mkdir tree; for name in kept appended old-name doomed private tree/file; do echo $name >$name; done"
PENDING = """
    mkdir queued; for n in $(seq 20); do seq "$n" 900 >"queued/$n"; done; ln -s kept symlink
    mv old-name new-name; mv tree moved; rm doomed; chmod 600 private
"""
AFTERWARDS = "echo more >>appended; chmod 640 kept; mv kept still-kept"


@pytest.mark.parametrize("upgraded", ["sender", "receiver", "sender_and_receiver"])
def test_upgrade_after_kill_in_mid_transfer_resumes_and_loses_nothing(site, upgraded):
    size = 48 * MIB
    receiver = site.receiver(programs=PROGRAMS["old"], export={"allow_delete": True})
    proxy = site.proxy(receiver)
    sender = site.sender(proxy, programs=PROGRAMS["old"])
    plain = site.directory("plain")
    roots = (plain, sender.mount)

    (receiver.export / "blocked/theirs").mkdir(parents=True)
    for root in roots:
        shell(f"{DELIVERED}; echo blocked >blocked", root)
        write_and_be_killed(root / "held")
    sender.wait(expect=1)
    receipt = sender.ls()["kept"]

    sender.cli("pause")
    for root in roots:
        write_noise(root / "large", size)
    proxy.limit_bytes = size * 3 // 4
    sender.cli("resume")
    eventually(lambda: receiver.status()["receiver"]["received_bytes"] >= size * 2 // 3, "most of the large file")
    eventually(lambda: proxy.forwarded_bytes >= proxy.limit_bytes, "the link to stall")
    for root in roots:
        shell(PENDING, root)
    assert sender.wait(timeout=0.5, expect=None).returncode in (1, 3)
    assert names_in(receiver.export, temporaries=True) != names_in(receiver.export)
    assert {"old-name", "doomed", "tree"} <= set(names_in(receiver.export))

    daemons = [daemon for daemon in (receiver, sender) if daemon.name in upgraded]
    for daemon in daemons:
        daemon.kill()
    proxy.cut()
    proxy.limit_bytes = None
    for daemon in daemons:
        daemon.programs = BIN
        daemon.start()

    sender.await_state("large", "delivered")
    sender.wait(expect=1)
    listed = sender.ls()
    assert {name: entry["state"] for name, entry in listed.items() if entry["state"] != "delivered"} == {
        "held": "held", "blocked": "blocked"}
    assert receipt.items() <= listed["kept"].items()
    assert not (receiver.export / "held").exists()
    assert proxy.forwarded_bytes < size * 1.25

    run("rm", "-r", receiver.export / "blocked")
    sender.cli("publish", sender.mount / "held")
    for root in roots:
        shell(AFTERWARDS, root)
    sender.wait()
    assert_same_tree(receiver.export, plain)
    sender.cli("verify", sender.mount)
    assert sender.status()["problems"] == receiver.status()["problems"] == []


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_release_refuses_an_upgraded_spool_and_leaves_it_unharmed(site, ending):
    sender, receiver = pair(site, "old", "new")
    sender.cli("pause")
    digests = {"before": write_noise(sender.mount / "before", MIB, seed=1)}
    sender.programs = BIN
    sender.restart()
    digests["after"] = write_noise(sender.mount / "after", MIB, seed=2)
    sender.wait(timeout=0.2, expect=3)
    getattr(sender, ending)()

    # After a kill, SQLite folds its log into the ledger even for a program that only reads.
    unchanged = sender.spool if ending == "stop" else sender.spool / "data"
    before = snapshot(unchanged)
    sender.programs = PROGRAMS["old"]
    sender.launch()
    assert not sender.await_ready()
    assert sender.await_exit() == 1
    assert re.search(r"ledger\.db has format \d+.* run the newer penstockd", sender.log())
    assert snapshot(unchanged) == before

    sender.programs = BIN
    sender.start().cli("resume")
    sender.wait()
    assert {name: digest_of(receiver.export / name) for name in names_in(receiver.export)} == digests


UNQUEUED = """
    echo new >new; echo anew >rewritten; chmod 600 chmodded; ln linked twin; echo part >withheld.part
    mkdir -m 750 directory; echo inner >directory/inner; chmod 700 directory
"""


def test_upgrade_keeps_what_each_settling_name_still_owes(site):
    receiver = site.receiver()
    sender = site.sender(receiver, programs=PROGRAMS["old"], mount={"settle": "10min", "hold": ["*.part"]})
    plain = site.directory("plain")
    for root in (plain, sender.mount):
        shell("for name in untouched rewritten chmodded linked; do echo $name >$name; done", root)
    sender.wait()
    inodes = {name: (receiver.export / name).stat().st_ino for name in ("untouched", "chmodded", "linked")}
    for root in (plain, sender.mount):
        shell(UNQUEUED, root)
    sender.await_state("directory/inner", "queued")
    before = {name: entry["state"] for name, entry in sender.ls().items()}
    counts = sender.mount_status()["files"]
    sender.kill()

    sender.programs = BIN
    sender.start()
    assert {name: entry["state"] for name, entry in sender.ls().items()} == before
    assert sender.mount_status()["files"] == counts
    assert "withheld.part" in sender.wait(expect=1).output
    for root in (plain, sender.mount):
        shell("mv withheld.part whole", root)
    sender.wait()
    assert_same_tree(receiver.export, plain)
    assert {name: (receiver.export / name).stat().st_ino for name in inodes} == inodes


def test_upgrade_keeps_a_marker_that_is_queued_already_behind_its_data(site):
    receiver = site.receiver()
    sender = site.sender(receiver, programs=PROGRAMS["old"], mount={"settle": "0ms"})
    sender.cli("pause")
    write_and_be_killed(sender.mount / "held")
    shell("touch DONE", sender.mount)
    sender.wait("DONE", timeout=0.2, expect=3)
    sender.programs = BIN
    sender.restart()
    sender.cli("resume")
    assert "it waits for held" in sender.wait("DONE", expect=1).output
    assert names_in(receiver.export) == []
