"""Running programs and waiting, always with a deadline."""

import os
import re
import shlex
import subprocess
import time

from .environment import PATIENCE

_SANITIZER_REPORT = re.compile(r"^.*(?:(?:ERROR|WARNING|SUMMARY|FATAL): \w+Sanitizer|: runtime error: )", re.M)


def sanitizer_report(output):
    """The output from its first sanitizer report on, or None."""
    match = _SANITIZER_REPORT.search(output)
    return output[match.start():] if match else None


def run(*command, expect=0, timeout=150, env=None, **options):
    """Runs a program to its end and returns the CompletedProcess, with its output as text.

    Fails on a sanitizer report, and on an exit status other than `expect` unless that is None.
    `env` adds to the environment.
    """
    words = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(words, capture_output=True, text=True, errors="surrogateescape",
                            timeout=timeout * PATIENCE, env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
                            **options)
    result.output = result.stdout + result.stderr
    if sanitizer_report(result.stderr) or expect not in (None, result.returncode):
        raise AssertionError(f"`{shlex.join(words)}` exited {result.returncode}, expected {expect}:\n{result.output}")
    return result


def shell(script, directory, **options):
    """Runs a bash script in `directory`, stopping at its first failure."""
    return run("bash", "-euo", "pipefail", "-c", script, cwd=directory, **options)


def eventually(probe, what, timeout=60):
    """Polls until `probe()` is true, and returns its value. `what` completes "waiting for ..."."""
    deadline = time.monotonic() + timeout * PATIENCE
    pause = 0.01
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2 * PATIENCE)
    return value
