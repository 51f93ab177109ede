"""What the calls return and raise."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any


def _path_in(entry: Mapping[str, Any], key: str) -> str:
    """As os.listdir() would give it, so os.fsencode() has its exact bytes."""
    return os.fsdecode(base64.b64decode(entry.get(f"{key}_base64") or ""))


@dataclass(frozen=True)
class File:
    path: str
    type: str  # "file", "symlink" or "directory"
    state: str  # "writing", "queued", "sending", "delivered", "blocked", "held" or "lost"
    size: int
    digest: str | None
    checksums: Mapping[str, str]
    delivered_at: datetime | None
    error: str | None  # Why it is blocked, held or lost, or what it waits for.
    source: str | None  # Of a put or a get.

    @staticmethod
    def from_json(entry: Mapping[str, Any]) -> File:
        time = entry["delivered_at"]
        return File(_path_in(entry, "path"), entry["type"], entry["state"], entry["size"], entry["digest"],
                    entry["checksums"], time and datetime.fromisoformat(time.replace("Z", "+00:00")), entry["error"],
                    _path_in(entry, "source") or None)


@dataclass(frozen=True)
class Problem:
    path: str
    message: str

    @staticmethod
    def from_json(entry: Mapping[str, Any]) -> Problem:
        return Problem(_path_in(entry, "path"), entry["error"])


@dataclass(frozen=True)
class Copy:
    """A put or a get in which nothing has failed."""

    files: tuple[File, ...]
    size: int  # Of those, in bytes.
    skipped: int  # How many more the receiver had already.
    warnings: tuple[Problem, ...]

    @staticmethod
    def from_json(report: Mapping[str, Any]) -> Copy:
        return Copy(tuple(map(File.from_json, report["files"])), report["bytes"], report["skipped_count"],
                    tuple(map(Problem.from_json, report["warnings"])))


class Error(Exception):
    """`failures` has the files that are known to have failed. Nothing is proved of the others."""

    def __init__(self, message: str, failures: tuple[Problem, ...] = ()) -> None:
        super().__init__(message)
        self.failures = failures


class TimedOut(Error):
    pass


class Unreachable(Error):
    """No daemon answers, or it stopped before the call was finished."""
