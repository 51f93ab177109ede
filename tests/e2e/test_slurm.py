"""Under a real Slurm, however a job ends, its output is at the destination and its node stays in service."""

import pytest

from harness import eventually, manual, names_in, run
from harness.slurm import GROUP, USER, Slurm

pytestmark = pytest.mark.deadline(300)

REPORT = "penstock-report.node7.txt"

# It has one finished file, and stops in the middle of another and of a log until the test lets it go on.
INTERRUPTIBLE = """#!/bin/bash
#SBATCH --output={mount}/job-%j/output.txt --open-mode=append
cd {mount}/job-$SLURM_JOB_ID
echo "run ${{SLURM_RESTART_COUNT:-0}} finds: $(cat finished 2>/dev/null)"
echo whole > finished
exec 3> unfinished 4>> train.log
echo first half >&3
echo step 1 >&4
touch {signals}/started-${{SLURM_RESTART_COUNT:-0}}
until [ -e {signals}/go ]; do sleep 0.1; done
[ ! -e {signals}/fail ] || exit 3
echo second half >&3
exec 3>&- 4>&-
touch DONE
"""


@pytest.fixture
def receiver(site):
    daemon = site.receiver(export={"owners": "preserve"})
    daemon.export.chmod(0o1777)
    return daemon


@pytest.fixture
def slurm(site, sender):
    cluster = Slurm(site, sender)
    yield cluster
    print(cluster.log_file.read_text())


@pytest.fixture
def signals(site):
    site.directory("signals").chmod(0o777)
    return site.directory("signals")


@pytest.fixture
def job(slurm, sender, signals):
    """The id of a job that is in the middle of its work."""
    number = slurm.submit(INTERRUPTIBLE.format(mount=sender.mount, signals=signals), "--time=10", "--requeue")
    eventually((signals / "started-0").exists, "the job to start")
    return number


def recipe(sender):
    [script] = manual.blocks("docs/slurm.md", "A job", "sh")
    return manual.relocated(script, {"/mnt/outbox": sender.mount})


def test_recipe_keeps_its_node_until_its_output_is_delivered(slurm, sender, receiver):
    sender.cli("pause")
    job = slurm.submit(recipe(sender))
    slurm.await_job(job, "COMPLETING")
    assert names_in(receiver.export) == []
    sender.cli("resume")
    slurm.await_end(job, "COMPLETED")
    output = receiver.export / f"job-{job}"
    assert names_in(output) == ["DONE", "result.dat", f"slurm-{job}.localhost.out"]
    assert (output / "result.dat").read_text() == run("seq", 100000).stdout
    assert (output.stat().st_uid, output.stat().st_gid) == (USER, GROUP)


@pytest.mark.parametrize("ending", ["FAILED", "CANCELLED", "TIMEOUT"])
def test_job_that_ends_badly_delivers_its_logs_and_its_user_is_told_of_the_rest(
        slurm, sender, receiver, signals, job, ending):
    if ending == "FAILED":
        (signals / "fail").touch()
        (signals / "go").touch()
    elif ending == "CANCELLED":
        slurm.run("scancel", job)
    else:
        slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+2")
    slurm.await_end(job, ending)

    output = receiver.export / f"job-{job}"
    assert names_in(output) == ["finished", "output.txt", REPORT, "train.log"]
    assert (output / "finished").read_text() == "whole\n"
    assert (output / "train.log").read_text() == "step 1\n"
    note = (output / REPORT).read_text()
    left, cut_short = note.split("cut short")
    assert f"job-{job}/unfinished" in left and "penstock publish" in left and "train.log" not in left
    assert "train.log" in cut_short and "output.txt" in cut_short
    printed = (output / "output.txt").read_text()
    assert printed.startswith("run 0") and printed.endswith(note)
    assert (output / REPORT).stat().st_uid == USER
    assert sender.state_of(f"job-{job}/unfinished") == "held"
    slurm.await_end(slurm.submit(recipe(sender)), "COMPLETED")


@pytest.mark.parametrize("option, name", [("job-%j/o-%N-%4j", "job-1/o-localhost-0001"), (".//out-%j", "out-1")])
def test_output_of_a_killed_job_is_delivered_however_it_is_spelled(slurm, sender, receiver, option, name):
    job = slurm.submit("#!/bin/sh\necho last words; kill -KILL $$", f"--chdir={sender.mount}", f"--output={option}")
    slurm.await_end(job, "FAILED")
    sender.wait()
    assert (receiver.export / name).read_text().startswith("last words\n")


def test_each_task_of_an_array_gets_its_own_log_and_report(slurm, sender, receiver):
    slurm.submit("#!/bin/sh\necho task $SLURM_ARRAY_TASK_ID; kill -KILL $$", "--array=1-2",
                 f"--output={sender.mount}/job-%j/task-%a")
    eventually(lambda: not slurm.run("squeue", "--noheader"), "the tasks to end")
    for task in (1, 2):
        [log] = receiver.export.glob(f"job-*/task-{task}")
        assert log.read_text() == f"task {task}\n" + (log.parent / REPORT).read_text()


def test_suspended_job_goes_on(slurm, receiver, signals, job):
    slurm.run("scontrol", "suspend", job)
    slurm.await_job(job, "SUSPENDED")
    slurm.run("scontrol", "resume", job)
    (signals / "go").touch()
    slurm.await_end(job, "COMPLETED")
    output = receiver.export / f"job-{job}"
    assert names_in(output) == ["DONE", "finished", "output.txt", "train.log", "unfinished"]
    assert (output / "unfinished").read_text() == "first half\nsecond half\n"


def test_requeued_job_finds_its_files_and_continues_its_logs(slurm, receiver, signals, job):
    slurm.run("scontrol", "requeue", job)
    eventually((signals / "started-1").exists, "the job to start again", timeout=120)
    (signals / "go").touch()
    slurm.await_end(job, "COMPLETED")
    output = receiver.export / f"job-{job}"
    assert (output / "DONE").exists()
    assert (output / "unfinished").read_text() == "first half\nsecond half\n"
    assert (output / "train.log").read_text() == "step 1\nstep 1\n"
    printed = (output / "output.txt").read_text()
    assert printed.startswith("run 0 finds: \n") and printed.endswith("run 1 finds: whole\n")
    assert "leaves nothing behind" in (output / REPORT).read_text()


def test_node_without_its_daemon_is_drained_before_a_job_can_write(slurm, sender):
    sender.stop()
    slurm.submit(recipe(sender))
    eventually(lambda: slurm.node_state() == "drained", "the node to be drained")
    assert "Penstock has no mount" in slurm.log_file.read_text()
    assert names_in(sender.mount) == []
