"""An export on NFS, which has no O_TMPFILE, no RENAME_NOREPLACE and no directory sync."""

import subprocess
from pathlib import Path

import pytest

from harness import MIB, assert_same_tree, eventually, require_tools, run, shell, write_noise

pytestmark = pytest.mark.guest


@pytest.fixture
def nfs(site):
    """A directory that the guest's own NFS server exports, and where it is mounted."""
    require_tools("rpc.nfsd", "mount.nfs")
    served, mounted = site.directory("served"), site.directory("nfs")
    run("modprobe", "-a", "nfsd", "nfsv4")
    run("mount", "-t", "nfsd", "nfsd", "/proc/fs/nfsd")
    site.cleanup.callback(run, "umount", "--lazy", "/proc/fs/nfsd")
    Path("/proc/fs/nfsd/nfsv4gracetime").write_text("10")
    run("exportfs", "-i", "-o", "rw,sync,fsid=0,insecure,no_root_squash,no_subtree_check", f"127.0.0.1:{served}")
    site.cleanup.callback(run, "exportfs", "-u", f"127.0.0.1:{served}")
    mountd = subprocess.Popen(["rpc.mountd", "--foreground", "-N", "2", "-N", "3"])
    site.cleanup.callback(mountd.wait)
    site.cleanup.callback(mountd.terminate)
    run("rpc.nfsd", "-N", "3", "--host", "127.0.0.1", "4")
    site.cleanup.callback(run, "rpc.nfsd", "0")
    run("mount", "-t", "nfs", "-o", "vers=4.2", "127.0.0.1:/", mounted)
    site.cleanup.callback(eventually, lambda: run("umount", mounted, expect=None).returncode == 0, "NFS to be free")
    (mounted / "data").mkdir()
    (mounted / "data/theirs").write_text("theirs")  # This also waits out the server's grace period.
    return served / "data", mounted / "data"


def test_export_on_nfs_follows_every_kind_of_operation(site, source, nfs):
    served, mounted = nfs
    receiver = site.receiver(export={"path": mounted, "allow_delete": True}, start=False)
    site.add_export(receiver, name="strict", path=mounted, overwrite=False)
    sender = site.sender(receiver.start(), start=False)
    strict = site.add_mount(sender, receiver, to=f"{receiver.address}/strict")
    sender.start()

    write_noise(source / "large", 9 * MIB + 1)
    shell("cp -r /usr/include/c++/*/decimal tree; truncate -s 5M sparse; ln -s large link; ln sparse twin", source)
    run("cp", "-a", f"{source}/.", sender.mount)
    sender.wait()
    assert_same_tree(served / "tree", source / "tree", times=True)

    for directory in (source, sender.mount):
        shell("echo more >>tree/decimal; mv tree moved; chmod 600 large; rm twin", directory)
    for directory in (source, strict):
        (directory / "new").write_text("new")
    sender.wait()

    (strict / "theirs").write_text("ours")
    sender.wait(expect=1)
    (source / "theirs").write_text("theirs")
    assert_same_tree(served, source)
