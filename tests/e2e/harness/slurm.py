"""A real Slurm of one node, on the loopback of a network namespace of its own."""

import os
import re
import shutil
import subprocess

from . import environment, manual
from .process import eventually, run

USER = 5  # games. Slurm runs jobs only for users whom the system knows.
GROUP = 60

_CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=5
NodeName=node7 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=node7 Default=YES
"""


class Slurm:
    """Its prolog and epilog are installed as the manual says, for the first mount of `sender`."""

    def __init__(self, site, sender):
        environment.require_root()
        environment.require_tools("slurmctld", "slurmd", "sbatch", "munged")
        self._site, self._sender = site, sender
        self._home = site.directory("slurm")
        self._network = f"{site.root.name}-slurm"
        self._enter = ["nsenter", f"--net=/run/netns/{self._network}"]
        self._environment = {"SLURM_CONF": str(self._home / "slurm.conf")}
        self.log_file = self._home / "log"
        self._configure()
        self._start()

    def _configure(self):
        prefix = self._site.public_bin.parent
        shutil.copytree(environment.REPOSITORY / "packaging/examples", prefix / "share/penstock")
        (self._home / "slurm.env").write_text(
            f"OUTBOX={self._sender.mount}\nPENSTOCK_SOCKET={self._sender.config['socket']}\nLOG={self.log_file}\n")
        for script in (prefix / "share/penstock").glob("slurm-*"):
            script.write_text(script.read_text().replace("/etc/penstock", str(self._home)))
        [lines] = manual.blocks("docs/slurm.md", "Setting up", "ini")
        (self._home / "slurm.conf").write_text(
            _CONFIGURATION.format(home=self._home) + manual.relocated(lines, {"/usr": prefix}))

    def _start(self):
        run("ip", "netns", "add", self._network)
        self._site.cleanup.callback(run, "ip", "netns", "delete", self._network)
        self._site.cleanup.callback(self._end_job_steps)
        run("ip", "-n", self._network, "link", "set", "lo", "up")
        # With no address but 127.0.0.1, getaddrinfo() tells Slurm that there is no IPv4.
        run("ip", "-n", self._network, "address", "add", "127.0.0.2/8", "dev", "lo")
        key = self._home / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        self._serve("munged", "--foreground", "--force", f"--key-file={key}", f"--socket={self._home}/munge.socket",
                    f"--pid-file={self._home}/munge.pid", f"--seed-file={self._home}/munge.seed")
        eventually((self._home / "munge.socket").exists, "munged")
        for name in ("state", "spool"):
            (self._home / name).mkdir()
        self._serve("slurmctld", "-D")
        self._serve("slurmd", "-D", "-N", "node7")
        eventually(lambda: self.node_state() == "idle", "the node to be idle")

    def _serve(self, *command):
        with self.log_file.open("ab") as log:
            self._site.spawn(*self._enter, "unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh",
                             *command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | self._environment)

    def _end_job_steps(self):
        """They outlive slurmd. All in this namespace descends from what the test has started."""
        for pid in run("ip", "netns", "pids", self._network).stdout.split():
            run("kill", "-KILL", pid, expect=None)

    def run(self, *command, **options):
        return run(*self._enter, *command, env=self._environment, **options).stdout.strip()

    def submit(self, script, *options):
        """Returns the id of the job, which runs as USER."""
        return int(self.run("setpriv", f"--reuid={USER}", f"--regid={GROUP}", "--clear-groups", "sbatch", "--parsable",
                            "--export=NONE", *options, cwd="/", input=script))

    def node_state(self):
        return self.run("sinfo", "--noheader", "--format=%T", expect=None)

    def job_state(self, job):
        return re.search(r"JobState=(\w+)", self.run("scontrol", "show", "job", job))[1]

    def await_job(self, job, state):
        eventually(lambda: self.job_state(job) == state, f"job {job} to be {state}", timeout=120)

    def await_end(self, job, state):
        """Also checks that the node is back in service."""
        self.await_job(job, state)
        assert eventually(lambda: re.fullmatch("idle|drained", self.node_state()), "the epilog")[0] == "idle"
