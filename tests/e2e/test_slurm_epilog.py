"""Slurm drains a node whose epilog fails, so the example fails for a fault of the node and for nothing else."""

import shutil
import signal
import time

import pytest

from harness import MIB, environment, eventually, names_in, noise, require_tools, run, shell
from harness.environment import with_fault

EPILOG = (environment.RELEASE_1 / "share/penstock" if environment.TESTING_RELEASE_1
          else environment.REPOSITORY / "packaging/examples") / "slurm-epilog"
EPILOG_TOOLS = ["find", "realpath", "sed", "setpriv", "stat", "tail", "tee", "test", "timeout", "uname"]


@pytest.fixture
def epilog(site):
    """Runs the epilog as Slurm does, in an empty environment. Its PATH has only what it may use."""
    tools = site.directory("tools")
    (tools / "penstock").symlink_to(environment.BIN / "penstock")
    for tool in ["find", "mountpoint"] if environment.TESTING_RELEASE_1 else EPILOG_TOOLS:
        (tools / tool).symlink_to(shutil.which(tool))

    def run_epilog(sender, job=7, expect=0, **settings):
        settings = {"PATH": tools, "PENSTOCK_SOCKET": sender.config["socket"], "OUTBOX": sender.mount,
                    "TIMEOUT": "2min", "SLURM_JOB_ID": job, "SLURMD_NODENAME": "node"} | settings
        return run("env", "-i", *(f"{name}={value}" for name, value in settings.items()), EPILOG, expect=expect).output

    return run_epilog


def job_directory(sender, job=7):
    directory = sender.mount / f"job-{job}"
    directory.mkdir()
    (directory / "result").write_text("42\n")
    return directory


@pytest.mark.corrected
@pytest.mark.parametrize("ending, status", [("kill -TERM $$", -signal.SIGTERM), ("kill -KILL $$", -signal.SIGKILL),
                                            ("exit 3", 3)], ids=["time_limit", "scancel", "failing_program"])
def test_job_that_ends_badly_has_its_held_file_named_and_the_node_stays_up(epilog, sender, receiver, ending, status):
    shell(f"exec 3>partial; echo part >&3; {ending}", job_directory(sender), expect=status)
    assert "job-7/partial is held" in epilog(sender)
    assert names_in(receiver.export) == ["job-7", "job-7/penstock-report.node.txt", "job-7/result"]
    assert sender.state_of("job-7/partial") == "held"
    assert epilog(sender, job=8) == ""


@pytest.mark.corrected
def test_file_that_is_still_open_is_named_and_its_neighbours_stay(epilog, sender):
    directory = job_directory(sender)
    with open(directory / "log", "wb", buffering=0) as log:
        log.write(b"line\n")
        assert "job-7/log" in epilog(sender)
    assert names_in(directory) == ["log", "penstock-report.node.txt", "result"]


@pytest.mark.corrected
def test_file_that_the_destination_refuses_is_named_and_the_node_stays_up(epilog, sender, receiver):
    (receiver.export / "job-7/result/theirs").mkdir(parents=True)
    job_directory(sender)
    assert "job-7/result is blocked" in epilog(sender)
    assert sender.state_of("job-7/result") == "blocked"


@pytest.mark.corrected
def test_absent_receiver_drains_no_node_even_once_the_spool_is_full(epilog, site):
    receiver = site.receiver(start=False)
    sender = site.sender(receiver, mount={"spool_limit": "16MiB", "stall_timeout": 1})
    assert "No space left" in shell("head -c 17M /dev/zero >filler", job_directory(sender), expect=1).stderr
    sender.await_problem("the spool is full")
    log = site.root / "epilog.log"
    assert epilog(sender, TIMEOUT=1, LOG=log) == ""
    assert "timed out" in log.read_text() and "stays in the spool" in log.read_text()

    receiver.start()
    sender.wait("job-7/result")
    assert (receiver.export / "job-7/result").read_text() == "42\n"


@pytest.mark.corrected
def test_requeued_job_finds_its_files_and_appends_to_them(epilog, sender, receiver):
    directory = job_directory(sender)
    epilog(sender)
    epilog(sender, job=8)
    shell("mkdir -p job-7; echo 43 >>job-7/result", sender.mount)
    epilog(sender)
    assert (receiver.export / "job-7/result").read_text() == "42\n43\n"
    assert (directory / "result").read_text() == "42\n43\n"


@pytest.mark.corrected
def test_receipts_go_only_when_a_whole_job_has_been_idle_for_long(epilog, sender, receiver):
    idle, changed, still_open, _ = (job_directory(sender, job) for job in (1, 2, 3, 7))
    shell("mkdir job-x; echo other >job-x/file", sender.mount)
    with open(still_open / "log", "wb", buffering=0) as log:
        log.write(b"line\n")
        sender.wait()
        time.sleep(1.1)
        boundary = time.strftime("%F %T UTC", time.gmtime())
        time.sleep(0.1)
        shell("echo new >result; touch -d 2001-01-01 result", changed)
        sender.wait()
        before = set(names_in(sender.mount))

        epilog(sender)
        assert set(names_in(sender.mount)) == before
        epilog(sender, KEEP=f"{boundary} 0 seconds")  # The epilog adds "ago".
        eventually(lambda: before - set(names_in(sender.mount)) == {"job-1", "job-1/result"}, "the idle job to go")
    assert (receiver.export / idle.name / "result").read_text() == "42\n"


def test_logs_are_published_but_no_other_held_file_and_no_name_that_is_to_be_held(epilog, site, receiver):
    sender = site.sender(receiver, mount={"hold": ["secret*"]})
    shell("""mkdir db; exec 3>'a b.log' 4>result.out 5>secret.log 6>$'odd"\\n.log' 7>slurm-7.out 8>db/000003.log
             for fd in 3 4 5 6 7 8; do echo part >&$fd; done; kill -KILL $$""", job_directory(sender), expect=None)
    epilog(sender)
    assert names_in(receiver.export / "job-7") == ["a b.log", "db", "penstock-report.node.txt", "result", "slurm-7.out"]
    note = (receiver.export / "job-7/penstock-report.node.txt").read_text()
    assert all(name in note for name in ("result.out", "secret.log", "odd"))


@pytest.mark.parametrize("is_away", [False, True])
def test_log_that_a_marker_waits_for_stays_held(epilog, sender, receiver, is_away):
    if is_away:
        receiver.stop()
    directory = job_directory(sender)
    shell("exec 3>calc.log; echo part >&3; kill -KILL $$", directory, expect=-signal.SIGKILL)
    (directory / "DONE").touch()
    epilog(sender, TIMEOUT=1 if is_away else "2min")
    assert sender.state_of("job-7/calc.log") == "held"
    assert "calc.log" in (directory / "penstock-report.node.txt").read_text()


def test_log_file_that_cannot_be_written_drains_no_node(epilog, site, sender):
    assert "missing/log" in epilog(sender, LOG=site.root / "missing/log")


def test_user_who_removes_a_file_at_the_destination_cannot_drain_the_node(epilog, sender, receiver):
    directory = job_directory(sender)
    sender.wait()
    (receiver.export / "job-7/result").unlink()
    assert "lost" in sender.cli("wait", "--strict", directory, expect=1).output
    epilog(sender)


def hide_files(site, sender):
    sender.stop()
    sender.config["mount"][0]["path"] = site.directory("other-mount")
    (sender.mount / "stranded").write_text("never sent")
    sender.start()


def cut_power(_site, sender):
    sender.kill()
    sender.start(with_fault("rebooted"))


def lose_ledger(_site, sender):
    sender.kill()
    for path in sender.spool.glob("ledger.db*"):
        path.unlink()
    sender.start()


def leave_spool_behind(site, sender):
    sender.stop()
    sender.config["mount"][0]["spool"] = site.root / "other-spool"
    sender.start()


@pytest.mark.corrected
@pytest.mark.parametrize("fault, cause", [(hide_files, "The mount hides them"), (cut_power, "power cut"),
                                          (lose_ledger, "ledger"), (leave_spool_behind, "may hold undelivered files")],
                         ids=["hidden_files", "power_cut", "lost_ledger", "spool_left_behind"])
def test_fault_of_the_node_fails_it_whatever_the_job_wrote_and_with_the_peer_away(epilog, site, fault, cause):
    sender = site.sender(site.receiver(start=False))
    job_directory(sender)
    sender.wait(timeout=0.2, expect=3)
    fault(site, sender)
    for job in (7, 8):
        assert cause in epilog(sender, job, expect=1, TIMEOUT=1)


def test_file_that_turns_out_lost_during_the_wait_fails_it(epilog, site, receiver):
    sender = site.sender(receiver, mount={"settle": "10min"})
    content = noise(MIB)
    (job_directory(sender) / "data").write_bytes(content)
    [copy] = [file for file in (sender.spool / "data").rglob("*") if file.is_file() and file.read_bytes() == content]
    sender.await_state("job-7/data", "queued")
    with open(copy, "r+b") as file:
        file.write(b"damage")
    assert "job-7/data is lost" in epilog(sender, expect=1)


@pytest.mark.corrected
def test_spool_whose_disk_has_failed_fails_it(epilog, site, receiver):
    disk = site.loop_disk("disk", 128 * MIB)
    sender = site.sender(receiver, mount={"spool": disk.path / "spool"})
    disk.cut_power()
    shell("mkdir job-7", sender.mount, expect=None)
    sender.await_problem("ledger")
    assert "ledger" in epilog(sender, job=8, expect=1)
    sender.kill()


def test_spool_that_stays_frozen_fails_it_and_does_not_hang_it(epilog, site, receiver):
    require_tools("fsfreeze")
    disk = site.loop_disk("disk", 128 * MIB)
    sender = site.sender(receiver, mount={"spool": disk.path / "spool"})
    job_directory(sender)
    run("fsfreeze", "--freeze", disk.path)
    try:
        sender.await_problem("frozen")
        assert "frozen" in epilog(sender, expect=1, GRACE=3)
    finally:
        run("fsfreeze", "--unfreeze", disk.path)
    eventually(lambda: sender.status()["problems"] == [], "the spool to recover")
    assert epilog(sender) == ""


def test_missing_mount_or_daemon_fails_it(epilog, site, sender):
    assert "no mount" in epilog(sender, expect=1, OUTBOX=site.directory("bare"))
    with open(job_directory(sender) / "log", "wb"):  # Keeps the daemon serving.
        run("fusermount3", "-uz", sender.mount)
        assert "no mount" in epilog(sender, expect=1)
    sender.await_exit()
    epilog(sender, expect=4)
