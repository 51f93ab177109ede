"""Penstock's entries in the benchmark."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from .host import BenchmarkError, Host
from .trial import Trial

IDLE_SECONDS = 5
WAIT = "wait --timeout 3000"


class Daemon:
    def __init__(self, trial: Trial, host: Host, side: str, directory: str, key: str, role: str) -> None:
        self.host = host
        self.side = side
        self.directory = directory
        self.cli = f"{trial.bench.bin}/penstock --socket {directory}/control.sock"
        self._bin = trial.bench.bin
        self._running = trial.enter_context(contextlib.ExitStack())
        host.run(f"mkdir -p {directory}")
        host.write(f"{directory}/key", key)
        host.write(f"{directory}/penstock.toml", "\n".join([
            f'state_dir = "{directory}/state"', f'socket = "{directory}/control.sock"', f'key_file = "{directory}/key"',
            f'transport = "{trial.bench.transport}"', "drain_timeout = 1", *trial.bench.settings, role]))
        self.start()

    def start(self) -> None:
        self._process = self._running.enter_context(self.host.service(
            f"{self._bin}/penstockd --config {self.directory}/penstock.toml", f"{self.directory}/log"))
        self._process.await_condition(f"{self.cli} status")

    def stop(self) -> None:
        self._running.close()

    def cpu_milliseconds(self) -> Counter[str]:
        """By thread name, less any number. Threads that have ended are under "ended threads"."""
        proc = f"/proc/{self._process.pid}"
        ticks_per_second, whole, *threads = self.host.run(
            f"getconf CLK_TCK; cat {proc}/stat {proc}/task/*/stat 2>/dev/null || true").splitlines()

        def milliseconds(stat: str) -> int:
            return sum(map(int, stat.rpartition(")")[2].split()[11:13])) * 1000 // int(ticks_per_second)

        used: Counter[str] = Counter()
        for stat in threads:
            used[stat[stat.index("(") + 1:stat.rindex(")")].rstrip("-_0123456789")] += milliseconds(stat)
        used["ended threads"] = milliseconds(whole) - used.total()
        return used

    def cpu_seconds(self) -> float:
        """Of all threads, by the process's CPU clock, which unlike /proc does not round to clock ticks."""
        clock = (~self._process.pid << 3) | 2  # What clock_getcpuclockid(3) gives on Linux.
        return float(self.host.run(f"python3 -Sc 'import time; print(time.clock_gettime({clock}))'"))

    def nanoseconds_by_thread(self) -> Counter[str]:
        """By thread id, from the scheduler's count, which does not round either."""
        lines = self.host.run(f"grep -H . /proc/{self._process.pid}/task/*/schedstat || true").splitlines()
        return Counter({path: int(figures.split()[0]) for path, figures in (line.split(":") for line in lines)})

    def peak_memory_bytes(self) -> int:
        return int(self.host.run(f"grep VmHWM /proc/{self._process.pid}/status").split()[1]) * 1024


class Network:
    """One receiver and its senders, newly started. `sender` and `mount` are the first sender's."""

    def __init__(self, trial: Trial, sender_count: int = 1, mount_settings: str = "",
                 export_settings: str = "") -> None:
        self._trial = trial
        key = trial.sender.run(f"{trial.bench.bin}/penstock keygen {trial.here}/key >&2; cat {trial.here}/key")
        listen = f"{trial.bench.address}:{trial.receiver.free_port()}"
        self.receiver = Daemon(trial, trial.receiver, "receiver", f"{trial.there}/daemon", key,
                               f'[receive]\nlisten = "{listen}"\n[[export]]\nname = "data"\npath = "{trial.export}"\n'
                               f'{export_settings}')
        self.mounts = [trial.mount_point(f"mount{number}") for number in range(sender_count)]
        self.senders = [Daemon(trial, trial.sender, "sender", f"{mount}-daemon", key,
                               f'[[mount]]\npath = "{mount}"\nto = "{listen}/data"\n{mount_settings}')
                        for mount in self.mounts]
        self.sender, self.mount = self.senders[0], self.mounts[0]

    @contextlib.contextmanager
    def metered(self, daemons: list[Daemon] | None = None) -> Iterator[None]:
        """Records the daemons' CPU time during the block, and their peak memory. By default, of all."""
        daemons = daemons or [*self.senders, self.receiver]
        before = [daemon.cpu_milliseconds() for daemon in daemons]
        yield
        peaks = self._trial.sample.peak_memory_bytes
        for daemon, earlier in zip(daemons, before):
            for thread, used in (daemon.cpu_milliseconds() - earlier).items():
                self._trial.add_cpu(f"{daemon.side}: {thread}", used / 1000)
            peaks[daemon.side] = max(peaks.get(daemon.side, 0), daemon.peak_memory_bytes())

    def measure(self, script: str) -> None:
        self._trial.pause()
        with self.metered():
            self._trial.time(script)


def cp_then_wait(trial: Trial) -> None:
    network = Network(trial)
    network.measure(f"cp -r {trial.data.path} {network.mount}; {network.sender.cli} {WAIT}")
    trial.compare()


def put(trial: Trial) -> None:
    network = Network(trial)
    network.measure(f"{network.sender.cli} put -r {trial.data.path} {network.mount}")
    trial.compare()


def cp_then_wait_in_release_1(trial: Trial) -> None:
    trial.need(trial.sender, f"{trial.bench.release_1_bin}/penstockd")
    trial.need(trial.receiver, f"{trial.bench.release_1_bin}/penstockd")
    trial.bench = replace(trial.bench, bin=trial.bench.release_1_bin, settings=[])
    cp_then_wait(trial)


def put_with(*settings: str) -> Callable[[Trial], None]:
    """Also records how much of each daemon's work its busiest thread does."""
    def run(trial: Trial) -> None:
        trial.bench = replace(trial.bench, settings=[*trial.bench.settings, *settings])
        network = Network(trial)
        trial.pause()
        daemons = [network.sender, network.receiver]
        before = [(daemon.cpu_seconds(), daemon.nanoseconds_by_thread()) for daemon in daemons]
        with network.metered():
            trial.time(f"{network.sender.cli} put -r {trial.data.path} {network.mount}")
            after = [(daemon.nanoseconds_by_thread(), daemon.cpu_seconds()) for daemon in daemons]
        for daemon, (whole_before, threads_before), (threads, whole) in zip(daemons, before, after):
            busiest = max((threads - threads_before).values()) / 1e9
            trial.sample.details |= {f"{daemon.side}_busiest_share": busiest / (whole - whole_before),
                                     f"{daemon.side}_busiest_s_per_gib": busiest * 2**30 / trial.data.size_bytes}
        trial.compare()

    return run


def put_uncached(trial: Trial) -> None:
    network = Network(trial)
    trial.pause()
    trial.sender.run(f"find {trial.data.path} -type f -exec dd iflag=nocache count=0 status=none if={{}} ';'")
    with network.metered():
        trial.time(f"{network.sender.cli} put -r {trial.data.path} {network.mount}")
    trial.compare()


def put_to_tmpfs(trial: Trial) -> None:
    trial.export = trial.enter_context(trial.receiver.directory("/dev/shm"))
    put(trial)


def cp_while_paused(trial: Trial) -> None:
    network = Network(trial)
    trial.sender.run(f"{network.sender.cli} pause")
    network.measure(f"cp -r {trial.data.path} {network.mount}")
    trial.sender.run(f"{network.sender.cli} resume; {network.sender.cli} {WAIT}")
    trial.compare()


def backlog(trial: Trial) -> None:
    """Stages everything, restarts the sender, and only then delivers. The restart is timed apart."""
    network = Network(trial)
    details = trial.sample.details
    trial.sender.run(f"{network.sender.cli} pause")
    network.measure(f"cp -r {trial.data.path} {network.mount}")
    details["stage_seconds"] = trial.sample.seconds
    network.sender.stop()
    start = time.monotonic()
    network.sender.start()
    details["restart_seconds"] = time.monotonic() - start
    with network.metered():
        details["drain_seconds"] = trial.time(f"{network.sender.cli} resume; {network.sender.cli} {WAIT}")
    trial.compare()


def put_from_one_sender_per_file(trial: Trial) -> None:
    network = Network(trial, sender_count=trial.data.files)
    puts = [f"{{ {sender.cli} put -P {trial.data.path}/file{number:06} {mount}/data/file{number:06}; "
            f"echo $EPOCHREALTIME >>{trial.here}/times; }} &"
            for number, (sender, mount) in enumerate(zip(network.senders, network.mounts))]
    network.measure("\n".join([f"echo $EPOCHREALTIME >{trial.here}/times", *puts, "wait"]))
    start, *ends = map(float, trial.sender.run(f"cat {trial.here}/times").split())
    if len(ends) != len(puts):
        raise BenchmarkError(f"only {len(ends)} of {len(puts)} senders succeeded")
    trial.sample.details |= {"first_done_seconds": min(ends) - start, "last_done_seconds": max(ends) - start}
    trial.compare()


def idle(trial: Trial) -> None:
    """What both daemons use once a delivery is over."""
    network = Network(trial)
    trial.sender.run(f"cp -r {trial.data.path} {network.mount}; {network.sender.cli} {WAIT}")
    trial.compare()
    with network.metered():
        trial.time(f"sleep {IDLE_SECONDS}")
    trial.sample.details["cores"] = sum(trial.sample.cpu_seconds.values()) / trial.sample.seconds
