"""The rows for a file that is larger than the spool: writing it, and then reading and changing it."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator

from .growth import install_workload
from .host import COMMAND_TIMEOUT_SECONDS, BenchmarkError
from .penstock import WAIT, Network
from .trial import Trial

MIB = 1 << 20
SPOOL_MIB = 64
SMALLEST_STREAMING_SPOOL_MIB = 4
# Read-ahead that follows a read counts as moved by it.
READ_AHEAD_SECONDS = 0.5
FILE = "file000000"
LINE = "one more line"

WRITERS = {
    "cp": "cp {source} {target}",
    "pipe": "cat {source} | cat >{target}",
    "rewrite": "{workload} rewrite {source} {target}",
}


def _network(trial: Trial, is_limited: bool) -> Network:
    """Where --scale makes the file small, a limited spool has a quarter of its size."""
    settings = f'spool = "{trial.here}/spool"\n'
    if is_limited:
        limit_mib = min(SPOOL_MIB, max(SMALLEST_STREAMING_SPOOL_MIB, trial.data.size_bytes // MIB // 4))
        trial.sample.details["spool_limit_mib"] = limit_mib
        settings += f'spool_limit = "{limit_mib}MiB"\n'
    return Network(trial, mount_settings=settings)


@contextlib.contextmanager
def _watching_the_spool(trial: Trial, workload: str) -> Iterator[None]:
    log = f"{trial.here}/peaks"
    with trial.sender.service(f"{workload} watch {trial.here}/spool/data {COMMAND_TIMEOUT_SECONDS}", log) as watcher:
        watcher.await_condition(f"[[ -s {log} ]]")
        yield
    peak = trial.sender.run(f"tail -n 1 {log}").strip()
    if not peak.isdigit():
        raise BenchmarkError(f"the spool could not be watched: {peak}")
    trial.sample.details["peak_spool_mib"] = int(peak) / MIB


def _write_then_wait(trial: Trial, network: Network, writer: str) -> None:
    workload = install_workload(trial.sender, trial.here)
    write = WRITERS[writer].format(source=f"{trial.data.path}/{FILE}", target=f"{network.mount}/data/{FILE}",
                                   workload=workload)
    with _watching_the_spool(trial, workload):
        network.measure(f"mkdir {network.mount}/data; {write}; {network.sender.cli} {WAIT}")


def stream(writer: str, is_limited: bool) -> Callable[[Trial], None]:
    def run(trial: Trial) -> None:
        _write_then_wait(trial, _network(trial, is_limited), writer)
        trial.compare()

    return run


@contextlib.contextmanager
def _from_cold(trial: Trial, network: Network, moved_detail: str) -> Iterator[None]:
    """Restarts the sender, so that nothing of the file is local, and records the MiB that the block moves."""
    network.sender.stop()
    network.sender.start()
    with network.metered():
        yield
    [mount] = json.loads(trial.sender.run(f"{network.sender.cli} status --json"))["mounts"]
    trial.sample.details[moved_detail] = (mount["sent_bytes"] + mount["fetched_bytes"]) / MIB


def read_and_append(trial: Trial) -> None:
    """The sample's time is that of writing the file, reading it from end to end, and appending to it."""
    network = _network(trial, is_limited=True)
    details, size = trial.sample.details, trial.data.size_bytes
    path, copy = f"{network.mount}/data/{FILE}", f"{trial.export}/data/{FILE}"
    _write_then_wait(trial, network, "cp")
    details["write_seconds"] = trial.sample.seconds

    with _from_cold(trial, network, "read_moved_mib"):
        kilobyte = f"dd bs=1000 skip={size // 2000} count=1 status=none"
        trial.sender.run(f"{kilobyte} if={path} | cmp - <({kilobyte} if={trial.data.path}/{FILE})")
        time.sleep(READ_AHEAD_SECONDS)

    with _from_cold(trial, network, "read_all_moved_mib"):
        time.sleep(trial.bench.pause_seconds)
        details["read_all_seconds"] = trial.time(f"cat {path} >/dev/null")
    trial.compare(f"{network.mount}/data", trial.sender)

    with _from_cold(trial, network, "append_moved_mib"):
        details["append_seconds"] = trial.time(f"echo {LINE} >>{path}; {network.sender.cli} {WAIT}")
    trial.receiver.run(f"tail -c +{size + 1} {copy} | cmp - <(echo {LINE}); truncate -s {size} {copy}")
    trial.compare()
