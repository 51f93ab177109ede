"""Measures Penstock beside other tools. docs/internals/benchmark.md describes the method."""

import argparse
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

from . import report
from .host import BenchmarkError, Host
from .results import Results, Sample
from .rows import ROWS, Work
from .trial import REPOSITORY, Bench, Data, NotInstalled, Trial, make_data, make_marked_data

GUEST_ADDRESS = "192.0.2.1"


def parse_arguments() -> argparse.Namespace:
    rows = "\n".join(f"  {name:12} {row.title}: {', '.join(contender.name for contender in row.contenders)}"
                     for name, row in ROWS.items())
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__, epilog=f"rows:\n{rows}",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="what to measure (default: all)")
    add("--only", metavar="PREFIX,...", default="", help="run only contenders whose names start so")
    add("--runs", type=int, default=3, help="runs of each contender (3)")
    add("--scale", type=float, default=1.0, help="multiplies the amount of data (1)")
    add("--pause", type=float, default=3.0, metavar="SECONDS", help="idle time before each run (3)")
    add("--set", action="append", default=[], metavar="'KEY=VALUE'", help="a top-level line for the daemons' TOML")
    add("--output", default=str(REPOSITORY / "build/bench"), metavar="DIR",
        help="gets results.md, results.json and results.svg (build/bench); '-' prints only the JSON")
    add("--bin", default=str(REPOSITORY / "build/release/bin"), metavar="DIR",
        help="where penstock and penstockd are, on both hosts (default: build them)")
    add("--transport", choices=["tcp", "rdma"], default="tcp",
        help="with tcp on one machine, the RDMA rows run in the Soft-RoCE guest")
    add("--sender", metavar="HOST", help="default: this machine")
    add("--receiver", metavar="HOST", help="default: this machine")
    add("--address", metavar="IPV4", help="where the receiver listens (default: the address of its name)")
    add("--rsh", default="ssh", metavar="COMMAND", help="reaches a host, called as COMMAND HOST 'LINE' (ssh)")
    for side in ("sender", "receiver"):
        add(f"--{side}-dir", default=os.environ.get("TMPDIR", "/var/tmp"), metavar="DIR",
            help=f"on the {side}'s disk ($TMPDIR or /var/tmp)")

    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"there is no row '{unknown[0]}'; choose from {', '.join(ROWS)}")
    if arguments.runs < 1 or arguments.scale <= 0 or arguments.pause < 0:
        parser.error("--runs and --scale must be positive, and --pause must not be negative")
    if not (arguments.address or arguments.receiver) and (arguments.sender or arguments.transport == "rdma"):
        parser.error("loopback will not do here; give --address or --receiver")
    arguments.bin = os.path.abspath(arguments.bin)
    return arguments


def describe(host: Host, directory: str) -> str:
    return host.run(f"""
        echo "$(nproc) ×$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2)," \\
          "$(awk '/MemTotal/ {{ printf "%.0f", $2 / 2^20 }}' /proc/meminfo) GiB, Linux $(uname -r)," \\
          "$(findmnt -no FSTYPE -T {directory} | tail -n 1)" """).strip()


def prepare(host: Host, directory: str, work: Work) -> Data:
    if work.files_per_marker:
        return make_marked_data(host, directory, work.files, work.file_bytes, work.files_per_marker)
    if work.has_source:
        return make_data(host, directory, work.files, work.file_bytes)
    return Data("", work.files, work.files * work.file_bytes, "")


def run_row(bench: Bench, name: str, arguments: argparse.Namespace, results: Results) -> None:
    """The contenders take turns, and each round starts with the next of them."""
    contenders = [one for one in ROWS[name].contenders if one.name.startswith(tuple(arguments.only.split(",")))]
    with bench.sender.directory(bench.sender_root) as directory:
        data: dict[Work, Data] = {work: prepare(bench.sender, directory, work)
                                  for work in {one.work.scaled(arguments.scale) for one in contenders}}
        for number in range(arguments.runs):
            for contender in [one for one in contenders if number == 0 or not one.runs_once]:
                source = data[contender.work.scaled(arguments.scale)]
                sample = Sample(name, contender.name, source.files, source.size_bytes)
                try:
                    with Trial(bench, source, sample) as trial:
                        contender.run(trial)
                except NotInstalled as reason:
                    results.omissions.append(f"{name}, {contender.name}: {reason}")
                    contenders.remove(contender)
                except (BenchmarkError, subprocess.TimeoutExpired) as error:
                    results.failures.append(f"{name}, {contender.name}: {error}")
                    contenders.remove(contender)
                    print(results.failures[-1], file=sys.stderr)
                else:
                    results.samples.append(sample)
                    print(f"{name}, run {number + 1}: {contender.name} {sample.seconds:.2f} s", file=sys.stderr)
            contenders = contenders[1:] + contenders[:1]


def run_on_hosts(rows: list[str], arguments: argparse.Namespace, results: Results) -> None:
    sender, receiver = (Host((*shlex.split(arguments.rsh), name)) if name else Host()
                        for name in (arguments.sender, arguments.receiver))
    address = arguments.address or socket.gethostbyname((arguments.receiver or "127.0.0.1").rpartition("@")[2])
    with sender.directory(arguments.sender_dir) as here, receiver.directory(arguments.receiver_dir) as there:
        bench = Bench(sender, receiver, here, there, address, arguments.transport, shlex.quote(arguments.bin),
                      shlex.quote(str(REPOSITORY / "build/release-1/bin")), arguments.scale, arguments.pause,
                      arguments.set)
        if sender == receiver:
            results.setting["Both ends"] = describe(sender, here)
        else:
            results.setting |= {"Sender": describe(sender, here), "Receiver": describe(receiver, there)}
        results.setting["Transport"] = f"{arguments.transport.upper()} to {address}"
        results.setting["Congestion control"] = sender.run("cat /proc/sys/net/ipv4/tcp_congestion_control").strip()
        for name in rows:
            run_row(bench, name, arguments, results)


def run_in_guest(rows: list[str], arguments: argparse.Namespace, results: Results) -> None:
    options = [f"--{name}={getattr(arguments, name)}" for name in ("only", "runs", "scale", "pause", "bin")]
    guest = subprocess.run(
        [str(REPOSITORY / "scripts/rdma-guest"), "env", f"PYTHONPATH={REPOSITORY}/scripts", sys.executable, "-m",
         "benchmark", "--transport=rdma", f"--address={GUEST_ADDRESS}", "--output=-", *options,
         *(f"--set={line}" for line in arguments.set), *rows],
        env={"RDMA_GUEST_TIMEOUT": "3600", "RDMA_GUEST_THREADS": "multi", **os.environ},
        stdout=subprocess.PIPE, text=True)
    if not guest.stdout:
        results.failures.append(f"the guest ended with status {guest.returncode}")
        return
    results.merge_json(guest.stdout)
    results.setting["Guest"] = "the RDMA rows ran on Soft-RoCE under QEMU's emulation, which is not hardware"


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows = arguments.rows or list(ROWS)
    lack_rdma = [name for name in rows if ROWS[name].needs_rdma and arguments.transport != "rdma"]
    results = Results({"Command": f"`{shlex.join(['scripts/bench', *sys.argv[1:]])}`"})
    try:
        run_on_hosts([name for name in rows if name not in lack_rdma], arguments, results)
        if arguments.sender or arguments.receiver:
            results.omissions += [f"{name}: it needs --transport rdma" for name in lack_rdma]
        elif lack_rdma:
            run_in_guest(lack_rdma, arguments, results)
    except (BenchmarkError, OSError, KeyboardInterrupt) as error:
        results.failures.append(str(error) or "interrupted")
        print(results.failures[-1], file=sys.stderr)

    if arguments.output == "-":
        print(results.to_json())
    else:
        print(report.markdown(results))
        save(results, Path(arguments.output))
    return 1 if results.failures else 0


def save(results: Results, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for suffix, text in [("md", report.markdown(results)), ("json", results.to_json()), ("svg", report.chart(results))]:
        (directory / f"results.{suffix}").write_text(text)
    print(f"Saved in {directory}: results.md, results.json and results.svg", file=sys.stderr)


sys.exit(main())
