"""Everything that one test creates: directories, ports, daemons, other processes and file systems."""

import contextlib
import functools
import random
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from . import environment
from .daemon import Daemon
from .disk import LoopDisk
from .process import run
from .proxy import Proxy

# Below the range from which the kernel picks, so that nothing takes the port of a receiver that is down.
_PORTS = range(20000, 32000)


def mounts_under(root):
    """Mount points at or below `root`, the latest first."""
    points = []
    for line in Path("/proc/self/mounts").read_text(errors="surrogateescape").splitlines():
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), line.split()[1])
        if Path(point).is_relative_to(root):
            points.append(point)
    return points[::-1]


def unmount(point):
    """Detaches a mount, even one whose daemon is dead."""
    if run("umount", "--lazy", "--no-canonicalize", point, expect=None).returncode != 0:
        run("fusermount3", "-uz", point, expect=None)


class Site:
    """After `deadline_seconds` every daemon is killed, which frees whatever waits in a mount."""

    def __init__(self, deadline_seconds, workers=None):
        self.workers = workers
        self.root = Path(tempfile.mkdtemp(prefix="penstock-")).resolve()
        self.root.chmod(0o755)
        self.daemons = []
        self.cleanup = contextlib.ExitStack()  # Unwound once the daemons have stopped.
        self._children = []
        self._faults = []
        self._key_file = None
        self._watchdog = threading.Timer(deadline_seconds, self._expire, [deadline_seconds])
        self._watchdog.daemon = True
        self._watchdog.start()

    def directory(self, name):
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def new_key(self, name):
        run(environment.BIN / "penstock", "keygen", self.root / name)
        return self.root / name

    @property
    def key_file(self):
        self._key_file = self._key_file or self.new_key("key")
        return self._key_file

    @functools.cached_property
    def public_bin(self):
        """A copy of the programs that other users can run, since the checkout may be closed to them."""
        if (libraries := environment.BIN.parent / "lib/penstock").exists():
            shutil.copytree(libraries, self.root / "public/lib/penstock")
        return shutil.copytree(environment.BIN, self.root / "public/bin")

    def free_address(self):
        """HOST:PORT, reserved against other tests for as long as this one runs."""
        for port in random.SystemRandom().sample(_PORTS, 200):
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0penstock-test-port-{port}")
                socket.create_server((environment.ADDRESS, port)).close()
            except OSError:
                claim.close()
                continue
            self.cleanup.enter_context(claim)
            return f"{environment.ADDRESS}:{port}"
        raise AssertionError("no free port")

    def daemon(self, name, programs=None, **settings):
        """A daemon that is not yet started, with these top-level settings. Names are made unique.

        `programs` is a directory with other programs than those under test.
        """
        if (self.root / name).exists():
            name = f"{name}{len(self.daemons)}"
        directory = self.directory(name)
        config = {
            "state_dir": directory / "state",
            "socket": self.directory(f"{name}/run") / "control.sock",
            "key_file": self.key_file,
            "transport": environment.TRANSPORT,
            "drain_timeout": 1,
        }
        self.daemons.append(Daemon(name, directory, config | settings, programs, self.workers))
        return self.daemons[-1]

    def add_export(self, daemon, **settings):
        export = {"name": "data"} | settings
        export.setdefault("path", daemon.directory / export["name"])
        Path(export["path"]).mkdir(parents=True, exist_ok=True)
        if "receive" not in daemon.config:
            daemon.config["receive"] = {"listen": self.free_address()}
        daemon.config.setdefault("export", []).append(export)
        return Path(export["path"])

    def add_mount(self, daemon, peer, **settings):
        """`peer` is a receiver or a proxy, or a list of such."""
        environment.require_fuse()
        mounts = daemon.config.setdefault("mount", [])
        suffix = len(mounts) or ""
        mounts.append({
            "path": self.directory(f"{daemon.name}/mount{suffix}"),
            "to": [f"{one.address}/data" for one in peer] if isinstance(peer, list) else f"{peer.address}/data",
            "spool": daemon.directory / f"spool{suffix}",
        } | settings)
        return Path(mounts[-1]["path"])

    def receiver(self, name="receiver", export=None, start=True, **settings):
        """A daemon with the export "data". `export` has settings for that, `settings` for the top level."""
        daemon = self.daemon(name, **settings)
        self.add_export(daemon, **export or {})
        return daemon.start() if start else daemon

    def sender(self, peer, name="sender", mount=None, start=True, **settings):
        """A daemon with one mount. `mount` has settings for that, `settings` for the top level."""
        daemon = self.daemon(name, **settings)
        self.add_mount(daemon, peer, **mount or {})
        return daemon.start() if start else daemon

    def viewer(self, peer, name="viewer", mount=None, **settings):
        """A sender whose mount shows the destination."""
        return self.sender(peer, name, {"view": "destination", **(mount or {})}, **settings)

    def proxy(self, receiver):
        return self.cleanup.enter_context(Proxy(self.free_address(), receiver.address))

    def loop_disk(self, name, size_bytes):
        disk = LoopDisk(self.root / f"{name}.img", self.directory(name), size_bytes)
        disk.mount()
        return disk

    def spawn(self, *command, **options):
        """A background process, killed after the test if it still runs."""
        options.setdefault("stdin", subprocess.DEVNULL)
        self._children.append(subprocess.Popen([str(word) for word in command], **options))
        return self._children[-1]

    def logs(self):
        return [(f"log of {daemon.name}", daemon.log()[-6000:]) for daemon in self.daemons]

    def _expire(self, seconds):
        self._faults.append(f"the test was still running after {seconds} s, so its daemons were killed")
        for process in [daemon.process for daemon in self.daemons] + self._children:
            if process is not None:
                process.kill()

    def close(self):
        """Leaves no process, mount or file. Returns descriptions of what the daemons did wrong."""
        self._watchdog.cancel()
        for child in self._children:
            child.kill()
        try:
            for daemon in sorted(self.daemons, key=lambda daemon: "mount" not in daemon.config):
                if fault := daemon.close():
                    self._faults.append(fault)
            for child in self._children:
                child.wait(30)
        finally:
            self.cleanup.close()
            self._remove_root()
        return self._faults

    def _remove_root(self):
        for point in mounts_under(self.root):
            unmount(point)
        assert not mounts_under(self.root), f"cannot unmount {mounts_under(self.root)}"
        shutil.rmtree(self.root, ignore_errors=True)
        if self.root.exists():
            # A daemon leaves its bare mount point immutable, and tests make read-only directories.
            run("chattr", "-R", "-f", "-i", self.root, expect=None)
            run("chmod", "-R", "u+rwX", self.root, expect=None)
            shutil.rmtree(self.root)
