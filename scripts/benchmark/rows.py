"""What is measured, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass

from . import others, penstock
from .results import Results, Sample, median_detail, median_seconds
from .trial import Trial

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SENDERS = 64


@dataclass(frozen=True)
class Work:
    files: int
    file_bytes: int

    def scaled(self, scale: float) -> "Work":
        """Small files become fewer, large ones smaller."""
        if self.file_bytes < MIB:
            return Work(max(1, round(self.files * scale)), self.file_bytes)
        return Work(self.files, max(1, round(self.file_bytes * scale / MIB)) * MIB)


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[Trial], None]
    work: Work


@dataclass(frozen=True)
class Row:
    title: str
    contenders: list[Contender]
    needs_rdma: bool = False


def _on(work: Work, runs: dict[str, Callable[[Trial], None]]) -> list[Contender]:
    return [Contender(name, run, work) for name, run in runs.items()]


LARGE, SMALL, OVER_RDMA = Work(1, GIB), Work(10_000, 4 * KIB), Work(1, 128 * MIB)

ROWS = {
    "large": Row("One large file, until durable", _on(LARGE, {
        "penstock-cp": penstock.cp_then_wait, "penstock-put": penstock.put, "rsync-fsync": others.rsync_fsync,
        "xrdcp": others.xrdcp, "sshfs": others.sshfs, "rclone-mount": others.rclone_mount, "fio": others.fio})),
    "stage": Row("One large file, until cp returns", _on(LARGE, {
        "penstock-paused": penstock.cp_while_paused, "local-cp": others.local_cp})),
    "small": Row("Small files, until durable", _on(SMALL, {
        "penstock-cp": penstock.cp_then_wait, "penstock-put": penstock.put, "rsync-fsync": others.rsync_fsync,
        "rsync-then-sync": others.rsync_then_sync, "sshfs": others.sshfs})),
    "rdma-memory": Row("RDMA into memory", _on(OVER_RDMA, {
        "penstock-put": penstock.put_to_tmpfs, "ib_send_bw": others.ib_send_bw}), needs_rdma=True),
    "rdma-disk": Row("RDMA, until durable", _on(OVER_RDMA, {
        "penstock-put": penstock.put, "nfs-rdma": others.nfs_over_rdma, "rcopy": others.rcopy}), needs_rdma=True),
    "backlog": Row("A backlog, staged and then delivered", [
        Contender("penstock-1x", penstock.backlog, SMALL),
        Contender("penstock-10x", penstock.backlog, Work(100_000, 4 * KIB))]),
    "huge": Row("Ten times the size, cp then wait", [
        Contender("penstock-1x", penstock.cp_then_wait, LARGE),
        Contender("penstock-10x", penstock.cp_then_wait, Work(1, 10 * GIB))]),
    "senders": Row("Many senders, one receiver", _on(Work(SENDERS, 32 * MIB), {
        "penstock-1": penstock.put, f"penstock-{SENDERS}": penstock.put_from_one_sender_per_file})),
    "idle": Row("Idle", _on(Work(1, MIB), {"penstock-idle": penstock.idle})),
}


@dataclass(frozen=True)
class Target:
    """`figure` raises KeyError if what it needs was not measured."""

    title: str
    figure: Callable[[Results], float]
    limit: float
    at_least: bool = False

    def is_met_by(self, figure: float) -> bool:
        return figure >= self.limit if self.at_least else figure <= self.limit


def _cost_ratio(row: str, contender: str, reference: str) -> Callable[[Results], float]:
    """Of median times per byte."""
    def cost(samples: list[Sample]) -> float:
        return median_seconds(samples) / samples[0].size_bytes

    return lambda results: cost(results.grouped()[row][contender]) / cost(results.grouped()[row][reference])


def _detail(row: str, contender: str, name: str) -> Callable[[Results], float]:
    return lambda results: median_detail(results.grouped()[row][contender], name)


def _peak_memory_mib(results: Results) -> float:
    peaks = [peak for sample in results.samples for peak in sample.peak_memory_bytes.values()]
    if not peaks:
        raise KeyError("memory")
    return max(peaks) / MIB


TARGETS = [
    Target("Large file, `cp` then `wait`: time against `rsync --fsync`",
           _cost_ratio("large", "penstock-cp", "rsync-fsync"), 0.75),
    Target("Large file, `put`: time against `rsync --fsync`", _cost_ratio("large", "penstock-put", "rsync-fsync"), 0.5),
    Target("Large file, `cp` alone: time against a local `cp`",
           _cost_ratio("stage", "penstock-paused", "local-cp"), 1.5),
    Target("Small files, `cp -r` then `wait`: time against `rsync --fsync`",
           _cost_ratio("small", "penstock-cp", "rsync-fsync"), 0.5),
    Target("Small files, `put -r`: time against `rsync --fsync`",
           _cost_ratio("small", "penstock-put", "rsync-fsync"), 0.33),
    Target("RDMA, `put` to tmpfs: rate against `ib_send_bw`",
           _cost_ratio("rdma-memory", "ib_send_bw", "penstock-put"), 0.8, at_least=True),
    Target("RDMA, `put` to disk: time against NFS over RDMA", _cost_ratio("rdma-disk", "penstock-put", "nfs-rdma"), 1),
    Target("Ten times the backlog: time per file", _cost_ratio("backlog", "penstock-10x", "penstock-1x"), 1.5),
    Target("Restart with that backlog, seconds", _detail("backlog", "penstock-10x", "restart_seconds"), 2),
    Target("Ten times the file size: time per byte", _cost_ratio("huge", "penstock-10x", "penstock-1x"), 1.2),
    Target(f"{SENDERS} senders: total rate against one sender",
           _cost_ratio("senders", "penstock-1", f"penstock-{SENDERS}"), 0.8, at_least=True),
    Target("Peak memory of any daemon, MiB", _peak_memory_mib, 256),
    Target("Both daemons idle, cores in use", _detail("idle", "penstock-idle", "cores"), 0.01),
]
