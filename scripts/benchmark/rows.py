"""What is measured, and the targets."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace

from . import growth, mover, others, penstock, stage_in, streaming, workload
from .results import Results, Sample, median_detail, median_seconds
from .trial import Trial

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SENDERS = 64
WAITERS = 200


@dataclass(frozen=True)
class Work:
    files: int
    file_bytes: int
    has_source: bool = True  # If not, the contender makes up the files as it writes them.
    files_per_marker: int = 0  # If not 0, each so many files lie in a directory with a marker.

    def scaled(self, scale: float) -> "Work":
        """Small files become fewer, large ones smaller."""
        if self.file_bytes < MIB:
            return replace(self, files=max(1, round(self.files * scale)))
        return replace(self, file_bytes=max(1, round(self.file_bytes * scale / MIB)) * MIB)


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[Trial], None]
    work: Work
    runs_once: bool = False  # Whatever --runs says.


@dataclass(frozen=True)
class Row:
    title: str
    contenders: list[Contender]
    needs_rdma: bool = False
    has_cpu_per_byte: bool = True  # Whether that figure means anything.


def _on(work: Work, runs: dict[str, Callable[[Trial], None]]) -> list[Contender]:
    return [Contender(name, run, work) for name, run in runs.items()]


def _tiny(files: int) -> Work:
    return Work(files, workload.FILE_BYTES, has_source=False)


LARGE, SMALL, OVER_RDMA = Work(1, GIB), Work(10_000, 4 * KIB), Work(1, 128 * MIB)
HUGE = Work(1, 10 * GIB)
MARKED = replace(SMALL, files_per_marker=10)

ROWS = {
    "large": Row("One large file, until durable", _on(LARGE, {
        "penstock-cp": penstock.cp_then_wait, "penstock-put": penstock.put, "rsync-fsync": others.rsync_fsync,
        "xrdcp": others.xrdcp, "sshfs": others.sshfs, "rclone-mount": others.rclone_mount, "fio": others.fio,
        "release-1-cp": penstock.cp_then_wait_in_release_1})),
    "workers": Row("One large file, put by one worker and by eight", _on(LARGE, {
        "penstock-1": penstock.put_with("workers = 1"), "penstock-8": penstock.put_with("workers = 8"),
        "penstock-8-encrypted": penstock.put_with("workers = 8", "encrypt = true"),
        "penstock-8-no-uring": penstock.put_with("workers = 8", "io_uring = false"),
        "penstock-uncached": penstock.put_uncached})),
    "stage": Row("One large file, until cp returns", _on(LARGE, {
        "penstock-paused": penstock.cp_while_paused, "local-cp": others.local_cp})),
    "small": Row("Small files, until durable", _on(SMALL, {
        "penstock-cp": penstock.cp_then_wait, "penstock-put": penstock.put, "rsync-fsync": others.rsync_fsync,
        "rsync-then-sync": others.rsync_then_sync, "sshfs": others.sshfs})),
    "markers": Row("Small files in directories with a marker each, until durable", _on(MARKED, {
        "penstock-cp": penstock.cp_then_wait, "penstock-put": penstock.put, "rsync-fsync": others.rsync_fsync,
        "rsync-then-sync": others.rsync_then_sync, "sshfs": others.sshfs})),
    "stage-in": Row("One large file from the destination", _on(LARGE, {
        "penstock-get": stage_in.get, "penstock-put": penstock.put, "penstock-read": stage_in.read,
        "sshfs-read": others.sshfs_read})),
    "view": Row("Small files into a new directory in each view, until durable", _on(SMALL, {
        "penstock-own": penstock.cp_then_wait, "penstock-destination": stage_in.cp_then_wait})),
    "update": Row("A second run over files that have not changed", _on(Work(100_000, 100), {
        "penstock-mount": mover.update_through_mount, "penstock-address": mover.update_to_address,
        "rsync": others.rsync_again}), has_cpu_per_byte=False),
    "mover": Row("One large file, put with checksums or to an address", _on(LARGE, {
        "penstock-put": penstock.put, "penstock-adler32": mover.put_with_checksum("adler32"),
        "penstock-sha256": mover.put_with_checksum("sha256"), "penstock-address": mover.put_to_address})),
    "rdma-memory": Row("RDMA into memory", _on(Work(1, 512 * MIB), {
        "penstock-put": penstock.put_to_tmpfs, "ib_send_bw": others.ib_send_bw}), needs_rdma=True),
    "rdma-disk": Row("RDMA, until durable", _on(OVER_RDMA, {
        "penstock-put": penstock.put, "nfs-rdma": others.nfs_over_rdma, "rcopy": others.rcopy}), needs_rdma=True),
    "backlog": Row("A backlog, staged and then delivered", [
        Contender("penstock-1x", penstock.backlog, SMALL),
        Contender("penstock-10x", penstock.backlog, Work(100_000, 4 * KIB))]),
    "huge": Row("Ten times the size, cp then wait", [
        Contender("penstock-1x", penstock.cp_then_wait, LARGE),
        Contender("penstock-10x", penstock.cp_then_wait, HUGE)]),
    "stream": Row("Through a small spool and an unlimited one, until durable", _on(HUGE, {
        f"penstock-{writer}-{spool}": streaming.stream(writer, is_limited=spool == "limited")
        for writer in streaming.WRITERS for spool in ("limited", "unlimited")})),
    "blocks": Row("A file larger than the spool, written, read and appended to", _on(HUGE, {
        "penstock-blocks": streaming.read_and_append}), has_cpu_per_byte=False),
    "senders": Row("Many senders, one receiver", _on(Work(SENDERS, 32 * MIB), {
        "penstock-1": penstock.put, f"penstock-{SENDERS}": penstock.put_from_one_sender_per_file})),
    "idle": Row("Idle", _on(Work(1, MIB), {"penstock-idle": penstock.idle}), has_cpu_per_byte=False),
    "waiters": Row("Writing beside waiting clients, with the peer down", _on(_tiny(2000), {
        f"penstock-{clients}": growth.beside_waiters(clients) for clients in (0, WAITERS)}), has_cpu_per_byte=False),
    "renames": Row("One file renamed again and again in an outage", _on(Work(1, 4 * KIB), {
        "penstock-1x": growth.renames_in_outage(500),
        "penstock-4x": growth.renames_in_outage(2000)}), has_cpu_per_byte=False),
    "depth": Row("A deep tree", [
        Contender("penstock-1x", growth.write_then_wait("deep"), _tiny(100)),
        Contender("penstock-16x", growth.write_then_wait("deep"), _tiny(1600))], has_cpu_per_byte=False),
    "names": Row("Ten times the names", [
        Contender("penstock-1x", growth.write_then_wait("wide"), _tiny(100_000)),
        Contender("penstock-10x", growth.write_then_wait("wide"), _tiny(1_000_000), runs_once=True),
    ], has_cpu_per_byte=False),
}


@dataclass(frozen=True)
class Target:
    """`figure` raises KeyError if what it needs was not measured. One without a limit is only reported."""

    title: str
    figure: Callable[[Results], float]
    limit: float | None
    at_least: bool = False


def _cost_ratio(row: str, contender: str, reference: str) -> Callable[[Results], float]:
    """Of median times per byte."""
    def cost(samples: list[Sample]) -> float:
        return median_seconds(samples) / samples[0].size_bytes

    return lambda results: cost(results.grouped()[row][contender]) / cost(results.grouped()[row][reference])


def _detail(row: str, contender: str, name: str) -> Callable[[Results], float]:
    return lambda results: median_detail(results.grouped()[row][contender], name)


def _cpu_ratio(row: str, contender: str, reference: str, name: str = "cpu_us") -> Callable[[Results], float]:
    """Of median CPU times for one file, rename or level."""
    return lambda results: _detail(row, contender, name)(results) / _detail(row, reference, name)(results)


def _daemons_cpu_ratio(row: str, contender: str, reference: str) -> Callable[[Results], float]:
    """Of the median CPU times of all daemons together."""
    def cost(samples: list[Sample]) -> float:
        seconds = statistics.median(sum(sample.cpu_seconds.values()) - sample.cpu_seconds["commands"]
                                    for sample in samples)
        if seconds <= 0:
            raise KeyError("less than a clock tick")
        return seconds

    return lambda results: cost(results.grouped()[row][contender]) / cost(results.grouped()[row][reference])


def _busiest_thread_targets(contender: str, title: str) -> list[Target]:
    def worse_side(name: str) -> Callable[[Results], float]:
        return lambda results: max(_detail("workers", contender, f"{side}_{name}")(results)
                                   for side in ("sender", "receiver"))

    return [Target(f"Eight workers, {title}: the busiest thread's share of its daemon's CPU",
                   worse_side("busiest_share"), 0.2),
            Target(f"Eight workers, {title}: that thread's CPU seconds per GiB", worse_side("busiest_s_per_gib"), None)]


def _peak_memory_mib(samples: list[Sample]) -> float:
    peaks = [peak for sample in samples for peak in sample.peak_memory_bytes.values()]
    if not peaks:
        raise KeyError("memory")
    return max(peaks) / MIB


def _samples_with_small_spool(results: Results) -> list[Sample]:
    if samples := [sample for sample in results.samples if "spool_limit_mib" in sample.details]:
        return samples
    raise KeyError("spool_limit_mib")


def _peak_spool_share(results: Results) -> float:
    return max(sample.details["peak_spool_mib"] / sample.details["spool_limit_mib"]
               for sample in _samples_with_small_spool(results))


def _blocks_detail(name: str) -> Callable[[Results], float]:
    return _detail("blocks", "penstock-blocks", name)


def _stream_target(writer: str, title: str) -> Target:
    return Target(f"Small spool, {title}: rate against an unlimited one",
                  _cost_ratio("stream", f"penstock-{writer}-unlimited", f"penstock-{writer}-limited"), 0.8,
                  at_least=True)


def _small_file_targets(row: str, title: str) -> list[Target]:
    cp, put = f"{title}, `cp -r` then `wait`: time against", f"{title}, `put -r`: time against"
    return [
        Target(f"{cp} `rsync --fsync`", _cost_ratio(row, "penstock-cp", "rsync-fsync"), 0.5),
        Target(f"{put} `rsync --fsync`", _cost_ratio(row, "penstock-put", "rsync-fsync"), 0.33),
        Target(f"{put} plain rsync and one `sync -f`", _cost_ratio(row, "penstock-put", "rsync-then-sync"), 1.25),
        Target(f"{cp} plain rsync and one `sync -f`", _cost_ratio(row, "penstock-cp", "rsync-then-sync"), 2.5),
        Target(f"{cp} sshfs", _cost_ratio(row, "penstock-cp", "sshfs"), 1),
    ]


TARGETS = [
    Target("Large file, `cp` then `wait`: time against `rsync --fsync`",
           _cost_ratio("large", "penstock-cp", "rsync-fsync"), 0.75),
    Target("Large file, `put`: time against `rsync --fsync`", _cost_ratio("large", "penstock-put", "rsync-fsync"), 0.5),
    Target("Large file, `cp` alone: time against a local `cp`",
           _cost_ratio("stage", "penstock-paused", "local-cp"), 1.3),
    Target("Large file, `put`: time against fio", _cost_ratio("large", "penstock-put", "fio"), 1.15),
    Target("Large file, `cp` then `wait`: time against fio", _cost_ratio("large", "penstock-cp", "fio"), 1.4),
    Target("Large file, `cp` then `wait`: CPU of both daemons against release 1",
           _daemons_cpu_ratio("large", "penstock-cp", "release-1-cp"), 0.75),
    *_busiest_thread_targets("penstock-8", "plain"),
    *_busiest_thread_targets("penstock-8-encrypted", "encrypted"),
    *_busiest_thread_targets("penstock-8-no-uring", "without io_uring"),
    *_small_file_targets("small", "Small files"),
    *_small_file_targets("markers", "Directories with markers"),
    Target("Large file, `get`: time against `put`", _cost_ratio("stage-in", "penstock-get", "penstock-put"), 1.2),
    Target("Large foreign file, read through the mount: time against sshfs",
           _cost_ratio("stage-in", "penstock-read", "sshfs-read"), 1),
    Target("Small files, `cp -r` then `wait`: time with the destination's view against the own",
           _cost_ratio("view", "penstock-destination", "penstock-own"), 1.1),
    Target("A second `put -r --update` through a mount: time against rsync",
           _cost_ratio("update", "penstock-mount", "rsync"), 1.5),
    Target("A second `put -r --update` to an address: time against rsync",
           _cost_ratio("update", "penstock-address", "rsync"), 1.5),
    Target("Large file, `put`: time with adler32 against none",
           _cost_ratio("mover", "penstock-adler32", "penstock-put"), 1.1),
    Target("Large file, `put`: time with sha256 against none",
           _cost_ratio("mover", "penstock-sha256", "penstock-put"), None),
    Target("Large file, `put`: time to an address against through a mount",
           _cost_ratio("mover", "penstock-address", "penstock-put"), None),
    Target("RDMA, `put` to tmpfs: rate against `ib_send_bw`",
           _cost_ratio("rdma-memory", "ib_send_bw", "penstock-put"), 0.9, at_least=True),
    Target("RDMA, `put` to disk: time against NFS over RDMA", _cost_ratio("rdma-disk", "penstock-put", "nfs-rdma"), 1),
    Target("Ten times the backlog: time per file", _cost_ratio("backlog", "penstock-10x", "penstock-1x"), 1.5),
    Target("Restart with that backlog, seconds", _detail("backlog", "penstock-10x", "restart_seconds"), 2),
    Target("Ten times the file size: time per byte", _cost_ratio("huge", "penstock-10x", "penstock-1x"), 1.2),
    _stream_target("cp", "`cp` then `wait`"),
    _stream_target("pipe", "a pipe then `wait`"),
    _stream_target("rewrite", "header and middle rewritten at the end"),
    Target("Small spool: peak on the disk against its limit", _peak_spool_share, 1),
    Target("Small spool: peak memory of either daemon, MiB",
           lambda results: _peak_memory_mib(_samples_with_small_spool(results)), 256),
    Target("Delivered file, reading 1 KB: MiB moved", _blocks_detail("read_moved_mib"), 4),
    Target("Delivered file, appending a line: MiB moved", _blocks_detail("append_moved_mib"), 4),
    Target("Delivered file, reading from end to end: time against writing it",
           lambda results: _blocks_detail("read_all_seconds")(results) / _blocks_detail("write_seconds")(results), 1.5),
    Target(f"{SENDERS} senders: total rate against one sender",
           _cost_ratio("senders", "penstock-1", f"penstock-{SENDERS}"), 0.8, at_least=True),
    Target(f"Writing beside {WAITERS} waiting clients: CPU per file against none",
           _cpu_ratio("waiters", f"penstock-{WAITERS}", "penstock-0"), 2),
    Target("Four times the renames in an outage: CPU per rename",
           _cpu_ratio("renames", "penstock-4x", "penstock-1x"), 1.5),
    Target("Four times the renames in an outage: CPU per rename, without their delivery",
           _cpu_ratio("renames", "penstock-4x", "penstock-1x", "outage_cpu_us"), 1.5),
    Target("Sixteen times the depth: CPU per level", _cpu_ratio("depth", "penstock-16x", "penstock-1x"), None),
    Target("Ten times the names: time per file", _cost_ratio("names", "penstock-10x", "penstock-1x"), 1.5),
    Target("Ten times the names: CPU per file", _cpu_ratio("names", "penstock-10x", "penstock-1x"), 1.5),
    Target("Peak memory with those names, MiB",
           lambda results: _peak_memory_mib(results.grouped()["names"]["penstock-10x"]), 256),
    Target("Peak memory of any daemon, MiB", lambda results: _peak_memory_mib(results.samples), 256),
    Target("Both daemons idle, cores in use", _detail("idle", "penstock-idle", "cores"), 0.01),
]
