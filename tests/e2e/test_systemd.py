"""The built package, installed in the throwaway guest and run by a real systemd."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import MIB, digest_of, environment, eventually, run, write_noise
from harness.daemon import to_toml
from harness.package import debian_package

pytestmark = [pytest.mark.guest, pytest.mark.deadline(300)]

AS_USER = ["setpriv", "--reuid=60001", "--regid=60001", "--clear-groups"]

# systemd is the first process of namespaces of its own. It knows only the journal, the unit under test and
# empty targets, so that it starts quickly and leaves the guest's network and devices alone.
BOOT = """
mount -t tmpfs -o mode=755 run /run
mount -t cgroup2 cgroup /sys/fs/cgroup
mkdir /run/units
for name in sysinit basic shutdown sockets; do
  printf '[Unit]\\nDefaultDependencies=no\\n' >/run/units/$name.target
done
printf 'Wants=systemd-journald.service\\n' >>/run/units/basic.target
cp /usr/lib/systemd/system/{penstock{,-watch@}.service,systemd-journald.{service,socket}} /run/units
export container=other SYSTEMD_UNIT_PATH=/run/units
exec /lib/systemd/systemd --unit=basic.target --log-target=journal
"""


class Node:
    def __init__(self, site):
        self._site = site
        self._unshare = subprocess.Popen(
            ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--cgroup", "bash", "-ec", BOOT])
        children = Path(f"/proc/{self._unshare.pid}/task/{self._unshare.pid}/children")
        self._enter = ["nsenter", "--mount", "--pid", "--target", eventually(children.read_text, "systemd").strip()]
        eventually(lambda: self.run("systemctl", "is-active", "systemd-journald", expect=None).returncode == 0,
                   "the journal")

    def run(self, *command, **options):
        return run(*self._enter, *command, env={"PATH": "/usr/bin:/usr/sbin"}, **options)

    def configure(self, **settings):
        shutil.copy(self._site.key_file, "/etc/penstock/key")
        Path("/etc/penstock/penstock.toml").write_text(to_toml({"transport": "rdma"} | settings))

    def property(self, name):
        return self.run("systemctl", "show", "--value", "--property", name, "penstock").stdout.strip()

    def journal(self):
        return self.run("journalctl", "--no-pager", "--unit", "penstock").stdout

    def shut_down(self):
        print(self.journal())
        self.run("systemctl", "stop", "penstock")
        self._unshare.kill()
        self._unshare.wait()


@pytest.fixture(scope="module")
def installed():
    environment.require("rdma", environment.IN_GUEST, "runs only under scripts/rdma-guest")
    run("dpkg", "--no-triggers", "--install", debian_package())
    assert "[[mount]]" in Path("/etc/penstock/penstock.toml").read_text()
    yield
    run("dpkg", "--no-triggers", "--purge", "penstock")
    assert not Path("/usr/bin/penstockd").exists() and Path("/etc/penstock/key").exists()


@pytest.fixture
def node(installed, site):
    made = Node(site)
    yield made
    made.shut_down()
    shutil.rmtree("/var/lib/penstock", ignore_errors=True)


def test_service_delivers_restarts_reloads_and_drains(site, node, receiver, source):
    mount = {"path": site.root / "outbox", "to": f"{receiver.address}/data"}
    digest = write_noise(source / "file", 2 * MIB)
    node.configure(mount=[mount])
    node.run("systemctl", "start", "penstock")
    node.run(*AS_USER, "cp", source / "file", mount["path"] / "first")
    node.run(*AS_USER, "penstock", "wait")
    assert json.loads(node.run("penstock", "status", "--json").stdout)["mounts"][0]["transport"] == "rdma"
    assert digest_of(receiver.export / "first") == digest
    assert "no problems" in node.property("StatusText")

    node.run("penstock", "pause")
    node.run(*AS_USER, "cp", source / "file", mount["path"] / "second")
    node.run("penstock", "ls")
    node.run("kill", "-KILL", node.property("MainPID"))
    eventually(lambda: node.property("NRestarts") == "1" and node.property("ActiveState") == "active", "the restart")
    node.run("penstock", "resume")
    node.run(*AS_USER, "penstock", "wait")
    assert digest_of(receiver.export / "second") == digest

    watched = site.directory("with space")
    (watched / "f").write_text("data")
    Path("/etc/penstock/watch").mkdir()
    Path("/etc/penstock/watch/daq.conf").write_text(
        f"SOURCE={watched}\nDESTINATION={mount['path']}\nOPTIONS=--min-age 0 --remove-source\n")
    node.run("systemctl", "start", "penstock-watch@daq")
    eventually(lambda: not any(watched.iterdir()), "the watch")
    assert (receiver.export / "with space/f").read_text() == "data"
    node.run("systemctl", "stop", "penstock-watch@daq")
    assert "Result=success" in node.run("systemctl", "show", "penstock-watch@daq").stdout

    node.configure(mount=[mount | {"rate_limit": "fast"}])
    node.run("systemctl", "reload", "penstock", expect=1)
    node.configure(mount=[mount | {"rate_limit": "512KiB/s"}])
    node.run("systemctl", "reload", "penstock")
    eventually(lambda: "limit 512 KiB/s" in node.run("penstock", "status").stdout, "the reload")

    node.run(*AS_USER, "cp", source / "file", mount["path"] / "third")
    node.run("systemctl", "stop", "penstock")
    assert digest_of(receiver.export / "third") == digest
    assert node.property("Result") == "success"
    eventually(lambda: "nothing is left to send" in node.journal(), "the journal")


def test_receive_only_service_runs_without_root(site, node):
    receiver = site.receiver(start=False)
    node.configure(receive=receiver.config["receive"], export=receiver.config["export"])
    run("chown", "penstock:", "/etc/penstock/key", receiver.export)
    drop_in = Path("/usr/share/penstock/receive-only.conf").read_text().replace("=/data", f"={receiver.export}")
    node.run("install", "-D", "/dev/stdin", "/run/units/penstock.service.d/receive-only.conf", input=drop_in)
    node.run("systemctl", "daemon-reload")
    node.run("systemctl", "start", "penstock")

    sender = site.sender(receiver)
    digest = write_noise(sender.mount / "file", 2 * MIB)
    sender.wait()
    assert digest_of(receiver.export / "file") == digest
    assert (receiver.export / "file").owner() == "penstock"
