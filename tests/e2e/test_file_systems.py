"""What "durable" means on each file system. Lustre and the others are only pretended: see shims/file_system.cc."""

import re

import pytest

from harness import MIB, assert_same_tree, environment, require_root, run, shell
from harness.environment import with_shim

LUSTRE = 0x0BD00BD0


def pretending(kind, **settings):
    return with_shim("file_system", PENSTOCK_FILE_SYSTEM=kind, **settings)


def durability(daemon, env=None):
    report = run(environment.BIN / "penstock", "doctor", "--config", daemon.write_config(), env=env).stdout
    [line] = re.findall(r"^\w+ +durable .*", report, re.M)
    return line


@pytest.mark.parametrize("kind, finding", [
    (LUSTRE, "ok .* is on Lustre: .*has not been run on Lustre"),
    (0x19830326, "warn .* is on BeeGFS: .*ignores the sync of a directory"),
    (0x6969, "ok .* is on NFS: .*`async`"),
    (0x1234, "warn .* is on a file system of type 0x1234: .*cannot tell"),
], ids=["lustre", "beegfs", "nfs", "unknown"])
def test_doctor_at_either_end_says_what_durable_means(site, kind, finding):
    receiver = site.receiver(start=False)
    assert re.match(finding, durability(receiver, pretending(kind)))
    assert re.match(finding, durability(site.sender(receiver.start(pretending(kind)), start=False)))


def test_doctor_tells_a_disk_from_memory(site):
    require_root()
    disk = site.loop_disk("disk", 64 * MIB)
    assert re.match("ok .* is on ext4: .*survive a power cut",
                    durability(site.receiver(export={"path": disk.path}, start=False)))
    run("mount", "-t", "tmpfs", "none", site.directory("memory"))
    assert re.match("warn .* is on tmpfs: .*a reboot loses them",
                    durability(site.receiver(export={"path": site.directory("memory")}, start=False)))
    sender = site.sender(site.receiver(), mount={"spool": site.root / "memory/new/spool"}, start=False)
    assert re.search("warn +spool +it is in memory", sender.cli("doctor", "--config", sender.write_config()).stdout)


@pytest.mark.parametrize("owners", ["receiver", "preserve"])
def test_extra_syncs_for_lustre_leave_no_trace(site, source, owners):
    require_root()
    receiver = site.receiver(export={"owners": owners, "allow_delete": True}, start=False)
    receiver.export.chmod(0o1777)
    sender = site.sender(receiver.start(pretending(LUSTRE)))
    shell("""mkdir -p run/a/empty; seq 1000000 > run/a/large; echo 1 > run/small; chmod 400 run/small
             ln -s small run/link; chown -hR 60001:60001 run; chown 60002 run/a/large
             touch -h -d 2001-01-01 run/a/empty run/a run""", source)
    run("cp", "-a", source / "run", sender.mount / "new")
    sender.wait()
    shell("mv new run", sender.mount)
    sender.wait()
    assert_same_tree(receiver.export, source, times=True)
    assert {(receiver.export / name).stat().st_mtime for name in ("run", "run/a")} == {(source / "run").stat().st_mtime}


def test_get_onto_lustre_syncs_a_file_again_under_its_name(site, viewer, browsable, source):
    (browsable.export / "file").write_text("content")
    viewer.cli("get", viewer.mount / "file", source, env=pretending(LUSTRE, PENSTOCK_SYNCS=site.root / "syncs"))
    assert str(source / "file") in (site.root / "syncs").read_text().splitlines()
