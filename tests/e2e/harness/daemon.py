"""One penstockd process, its configuration, and the `penstock` command pointed at it."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from .environment import BIN, PATIENCE, RELEASE_1
from .process import eventually, run, sanitizer_report


def to_toml(config):
    """Renders a dict whose values are scalars, lists, tables or lists of tables. None leaves a key out."""
    def pairs(table):
        return [f"{key} = {json.dumps(value, default=str)}" for key, value in table.items() if value is not None]

    plain, tables = {}, []
    for key, value in config.items():
        if isinstance(value, dict):
            tables += ["", f"[{key}]", *pairs(value)]
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            for table in value:
                tables += ["", f"[[{key}]]", *pairs(table)]
        else:
            plain[key] = value
    return "\n".join(pairs(plain) + tables) + "\n"


class Daemon:
    """`config` is the configuration as a dict; every start writes it out anew.

    `programs` is the directory of the penstockd that the next start runs, and `cli_programs`, if set, that of
    another `penstock` than the one beside it.

    `workers` goes into the configuration, unless that has its own or the program is too old for it.

    A daemon must end only through stop(), kill() or await_exit(): any other exit fails the test.
    """

    def __init__(self, name, directory, config, programs=None, workers=None):
        self.name = name
        self.directory = directory
        self.config = config
        self.programs = programs or BIN
        self.cli_programs = None
        self.workers = workers
        self.config_file = directory / "penstock.toml"
        self.log_file = directory / "log"
        self.log_file.touch()
        self.process = None

    @property
    def mount(self):
        return Path(self.config["mount"][0]["path"])

    @property
    def spool(self):
        return Path(self.config["mount"][0]["spool"])

    @property
    def export(self):
        return Path(self.config["export"][0]["path"])

    @property
    def address(self):
        return self.config["receive"]["listen"]

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def write_config(self):
        is_too_old = RELEASE_1 / "bin" in (self.programs, self.cli_programs)
        workers = None if is_too_old else self.workers
        self.config_file.write_text(to_toml({"workers": workers} | self.config))
        return self.config_file

    def launch(self, env=None, prefix=()):
        """Starts the process without waiting for it. `prefix` is a command that executes the rest."""
        assert self.process is None, f"{self.name} was already started"
        # The daemon dies with the thread that starts it, so an interrupted run leaves no process.
        command = [*prefix, "setpriv", "--pdeathsig", "KILL", self.programs / "penstockd",
                   "--config", self.write_config()]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/",
                                            env={**os.environ, **(env or {})})

    def start(self, env=None, prefix=()):
        """Returns once the daemon has mounted and is listening."""
        self.launch(env, prefix)
        assert self.await_ready(), f"{self.name} exited with {self.await_exit()} at start:\n{self.log()}"
        return self

    def await_ready(self):
        """False if the daemon exits before it answers."""
        eventually(lambda: not self.running or self._answers(), f"{self.name} to start")
        return self.running

    def _answers(self):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self.config["socket"])) != 0:
                return False
        return self.cli("status", expect=None).returncode == 0

    def signal(self, number):
        assert self.running, f"{self.name} is not running"
        self.process.send_signal(number)

    def await_exit(self, timeout=60):
        """Waits for an exit that the test expects. Returns the status, negative for a signal."""
        status = self.process.wait(timeout * PATIENCE)
        self.process = None
        return status

    def stop(self):
        """Stops the daemon as systemd would, and checks that it ends cleanly."""
        self.signal(signal.SIGCONT)
        self.process.terminate()
        status = self.await_exit()
        assert status == 0, f"{self.name} exited with {status} on SIGTERM"

    def kill(self):
        self.signal(signal.SIGKILL)
        self.await_exit()

    def restart(self):
        self.stop()
        self.start()

    def reload(self):
        count = self.log().count("reloaded ")
        self.write_config()
        self.signal(signal.SIGHUP)
        eventually(lambda: self.log().count("reloaded ") > count, f"{self.name} to reload")

    def command(self, *arguments):
        return [(self.cli_programs or self.programs) / "penstock", "--socket", self.config["socket"], *arguments]

    def cli(self, *arguments, **options):
        """Runs `penstock ARGUMENTS`; the options are those of run()."""
        return run(*self.command(*arguments), **options)

    def wait(self, *paths, timeout=None, expect=0):
        """Runs `penstock wait`. Relative paths are in the first mount."""
        seconds = 120 * PATIENCE if timeout is None else timeout
        return self.cli("wait", "--timeout", seconds, *(self.mount / path for path in paths), expect=expect,
                        timeout=seconds + 30)

    def status(self):
        return json.loads(self.cli("status", "--json").stdout)

    def mount_status(self):
        return self.status()["mounts"][0]

    def ls(self, *arguments):
        """What `penstock ls` lists, by path relative to the first mount."""
        entries = json.loads(self.cli("ls", "--json", *arguments).stdout)
        return {entry["path"].removeprefix(f"{self.mount}/"): entry for entry in entries}

    def state_of(self, name):
        return self.ls().get(name, {}).get("state")

    def await_state(self, name, state):
        eventually(lambda: self.state_of(name) == state, f"{name} to be {state}")
        return self.ls()[name]

    def await_problem(self, pattern):
        """Waits until a problem in the status matches the regular expression, in any letter case."""
        def shown():
            status = self.status()
            causes = status["problems"] + [file["error"] for mount in status["mounts"] for file in mount["troubled"]]
            return any(re.search(pattern, cause, re.I) for cause in causes)

        eventually(shown, f"{self.name} to show the problem /{pattern}/")

    def buffers_in_use(self):
        status = self.status()
        return sum(part["buffers"]["in_use"] for part in [*status["mounts"], status["receiver"]] if part)

    def peak_memory_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def descriptor_count(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def log(self):
        return self.log_file.read_text(errors="replace")

    def close(self):
        """Ends the process, whatever its state. Returns what went wrong, or None."""
        fault = None
        if self.running:
            try:
                self.stop()
            except (AssertionError, subprocess.TimeoutExpired) as error:
                fault = f"{self.name} did not stop cleanly: {error}"
                if self.running:
                    self.kill()
        elif self.process is not None:
            fault = f"{self.name} exited unexpectedly with {self.await_exit()}"
        if report := sanitizer_report(self.log()):
            return f"{self.name} has a sanitizer report:\n{report[:20000]}"
        return fault and f"{fault}\n{self.log()[-5000:]}"
