"""Running shell commands on this machine or on another."""

import contextlib
import random
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

COMMAND_TIMEOUT_SECONDS = 3600


class BenchmarkError(Exception):
    """A run that gives no valid measurement."""


@dataclass(frozen=True)
class Process:
    host: "Host"
    pid: int
    log: str

    def await_condition(self, condition: str) -> None:
        """Waits until a shell command succeeds, for as long as the process lives."""
        self.host.run(f"""
            for _ in {{1..6000}}; do
              if {{ {condition}; }} >/dev/null 2>&1; then exit; fi
              kill -0 {self.pid} 2>/dev/null || break
              sleep 0.02
            done
            tail -n 20 {self.log} >&2; exit 1""")

    def await_port(self, port: int) -> None:
        self.await_condition(f'[[ $(ss -Hltn "sport = :{port}") ]]')


@dataclass(frozen=True)
class Host:
    """`shell` takes one more argument, a command line, as `ssh HOST` and `sh -c` do."""

    shell: tuple[str, ...] = ("sh", "-c")

    def command(self, script: str) -> list[str]:
        prelude = "export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin\n"
        return [*self.shell, shlex.join(["exec", "bash", "-euo", "pipefail", "-c", prelude + script])]

    def run(self, script: str, stdin: str = "") -> str:
        result = subprocess.run(self.command(script), input=stdin, capture_output=True, text=True,
                                timeout=COMMAND_TIMEOUT_SECONDS)
        if result.returncode != 0:
            raise BenchmarkError(f"exit status {result.returncode} from: {script.strip()}\n{result.stderr[-2000:]}")
        return result.stdout

    def write(self, path: str, text: str) -> None:
        self.run(f"umask 077; cat >{path}", stdin=text)

    def has(self, program: str) -> bool:
        return bool(self.run(f"command -v {program} || true"))

    def time(self, script: str) -> tuple[float, float]:
        """Elapsed and CPU seconds, by the host's own clock, so that logging in is not counted."""
        output = self.run(f"exec 3>&2; TIMEFORMAT='%R %U %S'; {{ time {{\n{script}\n}} >&3 2>&3; }} 2>&1")
        elapsed, user, system = map(float, output.split())
        return elapsed, user + system

    def free_port(self) -> int:
        used = {line.split()[3].rpartition(":")[2] for line in self.run("ss -Htan").splitlines()}
        return random.choice([port for port in range(12000, 20000) if str(port) not in used])

    @contextlib.contextmanager
    def service(self, command: str, log: str) -> Iterator[Process]:
        """Runs a command in the background, and ends it by its process id."""
        with subprocess.Popen(self.command(f"echo $$; exec {command} >>{log} 2>&1"), stdin=subprocess.DEVNULL,
                              stdout=subprocess.PIPE, text=True, start_new_session=True) as shell:
            assert shell.stdout is not None
            pid = int(shell.stdout.readline())
            try:
                yield Process(self, pid, log)
            finally:
                for signal in ("TERM", "KILL"):
                    if shell.poll() is None:
                        self.run(f"kill -{signal} {pid} || true")
                        with contextlib.suppress(subprocess.TimeoutExpired):
                            shell.wait(60)

    @contextlib.contextmanager
    def directory(self, parent: str) -> Iterator[str]:
        """A new directory, removed afterwards."""
        path = self.run(f"realpath $(mktemp -d -p {shlex.quote(parent)} penstock-bench.XXXXXX)").strip()
        if shlex.quote(path) != path:
            raise BenchmarkError(f"'{parent}' needs quoting in a shell; choose another directory")
        self.run(f"chmod 711 {path}")
        try:
            yield path
        finally:
            self.run(f"rm -rf --one-file-system {path}")
