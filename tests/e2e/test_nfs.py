"""An export on NFS, which has no O_TMPFILE, no RENAME_NOREPLACE and no directory sync."""

import subprocess

import pytest

from harness import MIB, assert_same_tree, environment, require_tools, run, shell, write_noise

pytestmark = pytest.mark.guest


@pytest.fixture
def nfs(site):
    """A directory that the guest's own NFS server exports, and where it is mounted."""
    require_tools("rpc.nfsd", "mount.nfs")
    served, mounted = site.directory("served"), site.directory("nfs")
    server = subprocess.Popen([environment.REPOSITORY / "scripts/guest/nfs", served, mounted], stdout=subprocess.PIPE)
    site.cleanup.callback(server.communicate, timeout=60)
    site.cleanup.callback(server.terminate)
    assert server.stdout.readline() == b"ready\n"
    (mounted / "data").mkdir()
    (mounted / "data/theirs").write_text("theirs")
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
