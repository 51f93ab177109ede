"""The rows that show whether a cost grows faster than its job. Each records `cpu_us`: the daemons' CPU time, in
microseconds, for one file, rename or level."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from . import workload
from .host import BenchmarkError, Host
from .penstock import WAIT, Daemon, Network
from .trial import Trial

QUEUED_FILES = 5000
# Twice the default of `settle`: by then a closed file has entered the queue.
SETTLE_SECONDS = 2
# Beside the waiting clients, the writer gives up after this long.
WRITER_SECONDS = 30
# The clients end by themselves, which frees a writer that they have stopped in the middle of a call.
CLIENT_SECONDS = 240
UNHURRIED_SECONDS = 3000


def install_workload(host: Host, directory: str) -> str:
    """Copies the program to a host, and returns the command that runs it."""
    host.write(f"{directory}/workload.py", Path(workload.__file__).read_text())
    return f"python3 {directory}/workload.py"


def _compare(trial: Trial, shape: str, files: int) -> None:
    try:
        trial.receiver.run(f"{install_workload(trial.receiver, trial.there)} check {shape} {trial.export}/data {files}")
    except BenchmarkError as error:
        raise BenchmarkError(f"the copy differs from its source: {error}") from error


def _time(trial: Trial, network: Network, daemons: list[Daemon], script: str) -> float:
    """Adds a script to the sample, and returns the CPU seconds that the daemons took meanwhile."""
    with network.metered(daemons):
        before = sum(daemon.cpu_seconds() for daemon in daemons)
        trial.time(script)
        return sum(daemon.cpu_seconds() for daemon in daemons) - before


@contextlib.contextmanager
def _waiting_clients(trial: Trial, command: str, count: int) -> Iterator[None]:
    """Fails unless all of them wait from before the block until after it."""
    logs = f"{trial.here}/clients"
    trial.sender.run(f"mkdir {logs}")
    trial.sender.write(f"{logs}.sh", f"""
        trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
        for number in {{1..{count}}}; do {command} 2>{logs}/$number & done
        wait -n
        echo "a client ended with status $?" | tee {logs}.ending
        mv {logs}.ending {logs}.ended""")
    with trial.sender.service(f"bash {logs}.sh", f"{logs}.log") as clients:
        # A client says why it waits once the daemon has been reporting to it for a few seconds.
        clients.await_condition(f"[[ -e {logs}.ended || $(find {logs} -type f -size +0 | wc -l) == {count} ]]")

        def check_all_wait() -> None:
            if ended := trial.sender.run(f"[[ ! -e {logs}.ended ]] || {{ cat {logs}.ended; sort -u {logs}/*; }}"):
                raise BenchmarkError(f"not all {count} clients were waiting: {ended[:2000]}")

        check_all_wait()
        yield
        check_all_wait()


def beside_waiters(clients: int) -> Callable[[Trial], None]:
    """Writes into a directory that has a backlog, while the peer is down and `clients` wait for that directory."""
    def run(trial: Trial) -> None:
        network = Network(trial)
        sender, directory, queued = network.sender, f"{network.mount}/data", trial.scaled(QUEUED_FILES)
        write = f"{install_workload(trial.sender, trial.here)} write flat {directory}"
        network.receiver.stop()
        trial.sender.run(f"mkdir {directory}; {write} 0 {queued} {UNHURRIED_SECONDS}; sleep {SETTLE_SECONDS}")
        with contextlib.ExitStack() as waiting:
            if clients:
                command = f"{sender.cli} wait --timeout {CLIENT_SECONDS} {directory}"
                waiting.enter_context(_waiting_clients(trial, command, clients))
            trial.pause()
            cpu_seconds = _time(trial, network, [sender], f"""
                {write} {queued} {trial.data.files} {WRITER_SECONDS} >{trial.here}/written
                sleep {SETTLE_SECONDS}""")
        written = int(trial.sender.run(f"cat {trial.here}/written"))
        trial.sample.details |= {"written": written, "cpu_us": cpu_seconds * 1e6 / written}
        network.receiver.start()
        trial.sender.run(f"{sender.cli} {WAIT}")
        _compare(trial, "flat", queued + written)

    return run


def renames_in_outage(full_count: int) -> Callable[[Trial], None]:
    """The last rename gives the file the name that it has in the source."""
    def run(trial: Trial) -> None:
        network = Network(trial)
        cli, directory, count = network.sender.cli, f"{network.mount}/data", trial.scaled(full_count)
        rename = f"{install_workload(trial.sender, trial.here)} rename {directory}/first {count} {directory}/file000000"
        trial.sender.run(f"mkdir {directory}; cp {trial.data.path}/file000000 {directory}/first; {cli} {WAIT}")
        network.receiver.stop()
        trial.pause()
        cpu_seconds = _time(trial, network, [network.sender], f"{rename}; {cli} pause")
        trial.sample.details["outage_cpu_us"] = cpu_seconds * 1e6 / count
        # The pause keeps the delivery apart from the receiver's start, which is not counted.
        sender_before = network.sender.cpu_seconds()
        network.receiver.start()
        cpu_seconds += network.sender.cpu_seconds() - sender_before
        cpu_seconds += _time(trial, network, [network.sender, network.receiver], f"{cli} resume; {cli} {WAIT}")
        trial.sample.details |= {"renames": count, "cpu_us": cpu_seconds * 1e6 / count}
        trial.compare()

    return run


def write_then_wait(shape: str) -> Callable[[Trial], None]:
    def run(trial: Trial) -> None:
        network = Network(trial)
        directory, files = f"{network.mount}/data", trial.data.files
        write = f"{install_workload(trial.sender, trial.here)} write {shape} {directory} 0 {files} {UNHURRIED_SECONDS}"
        trial.pause()
        cpu_seconds = _time(trial, network, [network.sender, network.receiver],
                            f"mkdir {directory}; {write} >/dev/null; {network.sender.cli} {WAIT}")
        trial.sample.details["cpu_us"] = cpu_seconds * 1e6 / files
        _compare(trial, shape, files)

    return run
