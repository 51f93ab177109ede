"""Each call as a command line."""

from __future__ import annotations

import builtins
import json
import os
import subprocess
from collections.abc import Iterable
from typing import Any, Union

from ._results import Copy, Error, File, Problem, TimedOut, Unreachable

Path = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
Paths = Union[Path, Iterable[Path]]

_ERRORS = {3: TimedOut, 4: Unreachable}


def _each(paths: Paths) -> builtins.list[str]:
    if isinstance(paths, (str, bytes, os.PathLike)):
        return [os.fsdecode(paths)]
    return [os.fsdecode(path) for path in paths]


def _operands(paths: Paths | None) -> builtins.list[str]:
    """To the command, none means every mount and "-" standard input."""
    if paths is None:
        return []
    operands = ["./-" if path == "-" else path for path in _each(paths)]
    if not operands:
        raise ValueError("no path is given")
    return operands


def _flags(**flags: object) -> builtins.list[str]:
    return ["--" + name.replace("_", "-") for name, is_set in flags.items() if is_set]


def _options(timeout: float | None = None, **options: Paths | None) -> builtins.list[str]:
    words = [] if timeout is None else ["--timeout", f"{timeout:f}"]
    for name, values in options.items():
        for value in _each(() if values is None else values):
            words += ["--" + name.replace("_", "-"), value]
    return words


def _run(command: str, options: builtins.list[str], operands: builtins.list[str], given: bytes = b"") -> Any:
    words = [os.environ.get("PENSTOCK_PROGRAM") or "penstock", command, "--json", *options]
    try:
        ended = subprocess.run([*words, "--", *operands], input=given, capture_output=True, check=False)
    except OSError as error:
        raise Error(f"cannot run {words[0]}: {error.strerror}") from error
    if ended.returncode == 0:
        return json.loads(ended.stdout)
    try:
        failures = tuple(map(Problem.from_json, json.loads(ended.stdout)["failures"]))
    except (ValueError, TypeError):
        failures = ()
    message = ended.stderr.decode(errors="replace").strip() or f"penstock ended with status {ended.returncode}"
    raise _ERRORS.get(ended.returncode, Error)(message, failures)


def wait(paths: Paths | None = None, *, strict: bool = False, timeout: float | None = None,
         socket: Path | None = None) -> tuple[File, ...]:
    """Returns once every file that was closed before the call is delivered; by default, in every mount.

    It returns the files that are still open. Use `strict` before removing the only other copy.
    """
    report = _run("wait", _flags(strict=strict) + _options(timeout, socket=socket), _operands(paths))
    return tuple(map(File.from_json, report["open"]))


def put(sources: Paths, destination: Path, *, recursive: bool = False, parents: bool = False, update: bool = False,
        remove_source: bool = False, dry_run: bool = False, exclude: Paths = (), files: Paths | None = None,
        key: Path | None = None, encrypt: bool = False, checksums: str | Iterable[str] = (),
        timeout: float | None = None, socket: Path | None = None) -> Copy:
    """As `penstock put`. `files` is the list of --files-from, and `key` is for a penstock:// address."""
    listed = b"".join(os.fsencode(path) + b"\0" for path in _each(() if files is None else files))
    options = _flags(recursive=recursive, parents=parents, update=update, remove_source=remove_source, dry_run=dry_run,
                     from0=files is not None, encrypt=encrypt)
    options += _options(timeout, exclude=exclude, files_from=None if files is None else "-", key=key,
                        checksum=checksums, socket=socket)
    return Copy.from_json(_run("put", options, _operands(sources) + _operands(destination), listed))


def get(sources: Paths, destination: Path, *, recursive: bool = False, parents: bool = False, key: Path | None = None,
        encrypt: bool = False, timeout: float | None = None, socket: Path | None = None) -> Copy:
    """As `penstock get`."""
    options = _flags(recursive=recursive, parents=parents, encrypt=encrypt) + _options(timeout, key=key, socket=socket)
    return Copy.from_json(_run("get", options, _operands(sources) + _operands(destination)))


def list(paths: Paths | None = None, *, state: str | None = None, socket: Path | None = None) -> builtins.list[File]:
    """As `penstock ls`."""
    return [File.from_json(entry) for entry in _run("ls", _options(state=state, socket=socket), _operands(paths))]


def status(*, socket: Path | None = None) -> dict[str, Any]:
    """The document of `penstock status --json`."""
    document: dict[str, Any] = _run("status", _options(socket=socket), [])
    return document
