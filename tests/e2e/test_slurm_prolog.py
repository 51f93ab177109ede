"""The prolog runs as root in a directory in which anybody may make names."""

import pytest

from harness import environment, names_in, require_root, run, shell

USER, OTHER = 60001, 60002


def prolog(sender, expect=0):
    require_root()
    return run("env", "-i", f"PATH={environment.BIN}:/usr/bin", f"PENSTOCK_SOCKET={sender.config['socket']}",
               f"OUTBOX={sender.mount}", "SLURM_JOB_ID=7", f"SLURM_JOB_UID={USER}", f"SLURM_JOB_GID={USER}",
               environment.REPOSITORY / "packaging/examples/slurm-prolog", expect=expect).output


def write_as(user, script, directory):
    run("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "sh", "-ec", script, cwd=directory)


@pytest.mark.parametrize("squat", ["mkdir job-7; echo mine > job-7/file", "ln -s kept job-7", "echo mine > job-7"])
def test_name_that_another_user_has_taken_is_moved_aside_and_stays_theirs(sender, squat):
    shell("mkdir kept", sender.mount)
    write_as(OTHER, squat, sender.mount)
    assert "somebody else's" in prolog(sender)
    directory, [aside] = sender.mount / "job-7", sender.mount.glob("job-7.before-*")
    assert (directory.lstat().st_uid, names_in(directory)) == (USER, [])
    assert (aside.lstat().st_uid, (sender.mount / "kept").stat().st_uid) == (OTHER, 0)


@pytest.mark.parametrize("view", ["own", "destination"])
def test_absent_receiver_and_full_spool_do_not_fail_it(site, view):
    sender = site.sender(site.receiver(start=False), mount={"spool_limit": "16MiB", "stall_timeout": 1, "view": view})
    assert "No space left" in shell("seq 9000000 >filler", sender.mount, expect=1).stderr
    assert prolog(sender) == ""
    assert (sender.mount / "job-7").stat().st_uid == USER


@pytest.mark.parametrize("view", ["own", "destination"])
def test_nodes_of_one_job_share_its_directory(site, view):
    receiver = site.receiver(export={"owners": "preserve", "allow_browse": True})
    receiver.export.chmod(0o1777)
    for name in ("first", "second"):
        node = site.sender(receiver, name, {"view": view})
        assert prolog(node) == ""
        write_as(USER, f"echo result > job-7/{name}", node.mount)
        node.wait()
    assert names_in(receiver.export) == ["job-7", "job-7/first", "job-7/second"]
    assert (receiver.export / "job-7").stat().st_uid == USER
