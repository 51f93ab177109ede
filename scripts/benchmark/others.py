"""The tools that Penstock is compared with, and the limits set by the disk and the wire."""

import json
import os
import secrets
import shlex

from .host import BenchmarkError
from .stage_in import fill_export
from .trial import REPOSITORY, NotInstalled, Trial

MIB = 1 << 20
SFTP_SERVER = "/usr/lib/openssh/sftp-server"


def _rsync(trial: Trial, options: str, is_second_run: bool = False) -> None:
    trial.need(trial.receiver, "rsync")
    port = trial.receiver.free_port()
    is_root = trial.receiver.run("id -u").strip() == "0"
    trial.receiver.write(f"{trial.there}/rsyncd.conf", "\n".join([
        "use chroot = no", "reverse lookup = no", *["uid = 0", "gid = 0"] * is_root,
        f"hosts allow = {trial.sender_address()}", "[export]", f"path = {trial.export}", "read only = no", ""]))
    trial.serve(f"rsync --daemon --no-detach --address={trial.bench.address} --port={port} "
                f"--config={trial.there}/rsyncd.conf --log-file=/dev/stderr").await_port(port)
    command = f"rsync -rW {options} {trial.data.path} rsync://{trial.bench.address}:{port}/export/"
    if is_second_run:
        trial.sender.run(command)
    trial.pause()
    trial.time(command)


def rsync_fsync(trial: Trial) -> None:
    _rsync(trial, "--fsync")
    trial.compare()


def rsync_then_sync(trial: Trial) -> None:
    _rsync(trial, "")
    trial.time_sync()
    trial.compare()


def rsync_again(trial: Trial) -> None:
    _rsync(trial, "-pt", is_second_run=True)
    trial.compare()


def xrdcp(trial: Trial) -> None:
    trial.need(trial.sender, "xrdcp")
    trial.need(trial.receiver, "xrootd")
    port = trial.receiver.free_port()
    config, admin = f"{trial.there}/xrootd.conf", f"{trial.there}/admin"
    trial.receiver.write(config, "\n".join([
        f"xrd.port {port}", "xrd.network nodnr", f"xrd.allow host {trial.sender_address()}",
        f"all.export {trial.export}", f"all.adminpath {admin}", f"all.pidpath {admin}", ""]))
    # xrootd refuses to run as root.
    switch_user = trial.receiver.run(f"""
        mkdir {admin} {trial.export}/data
        if ((EUID == 0)); then chown -R nobody {trial.there}; echo -R nobody; fi""").strip()
    trial.serve(f"xrootd -I v4 {switch_user} -c {config}").await_port(port)
    trial.pause()
    trial.time(f"xrdcp --silent {trial.data.path}/* root://{trial.bench.address}:{port}/{trial.export}/data/")
    trial.time_sync()
    trial.compare()


def _mount(trial: Trial, command: str) -> str:
    mount = trial.mount_point("mount")
    client = trial.enter_context(trial.sender.service(f"{command} {mount}", f"{trial.here}/client.log"))
    client.await_condition(f"mountpoint -q {mount}")
    return mount


def _cp_through_mount(trial: Trial, command: str) -> None:
    mount = _mount(trial, command)
    trial.pause()
    trial.time(f"cp -r {trial.data.path} {mount}")
    trial.time_sync()
    trial.compare()


def _sshfs_command(trial: Trial) -> str:
    """On one machine it talks to sftp-server through a pipe, and so is spared SSH's encryption."""
    trial.need(trial.sender, "sshfs")
    trial.need(trial.receiver, SFTP_SERVER)
    connect = f"{trial.here}/connect"
    trial.sender.write(connect, f"#!/bin/sh\nexec {shlex.join(trial.receiver.command(SFTP_SERVER))}\n")
    trial.sender.run(f"chmod +x {connect}")
    return f"sshfs -f -o ssh_command={connect} receiver:{trial.export}"


def sshfs(trial: Trial) -> None:
    _cp_through_mount(trial, _sshfs_command(trial))


def sshfs_read(trial: Trial) -> None:
    command = _sshfs_command(trial)
    fill_export(trial)
    mount = _mount(trial, command)
    trial.pause()
    trial.time(f"cat {mount}/data/* >/dev/null")
    trial.compare(f"{mount}/data", trial.sender)


def rclone_mount(trial: Trial) -> None:
    """Over WebDAV and without rclone's write cache, so that `close` waits for the upload."""
    trial.need(trial.sender, "rclone")
    trial.need(trial.receiver, "rclone")
    port, secret = trial.receiver.free_port(), secrets.token_hex()
    address = f"{trial.bench.address}:{port}"
    trial.serve(f"rclone --config /dev/null serve webdav --addr {address} --user bench --pass {secret} "
                f"{trial.export}").await_port(port)
    _cp_through_mount(trial, f"env no_proxy='*' TMPDIR={trial.here} rclone --config /dev/null mount "
                             f"--webdav-url http://{address} --webdav-user bench "
                             f"--webdav-pass=$(rclone obscure {secret}) :webdav:")


def fio(trial: Trial) -> None:
    """The receiver's disk alone: direct writes of 1 MiB, eight at a time, then fsync."""
    trial.need(trial.receiver, "fio")
    trial.pause()
    output = trial.receiver.run(
        f"fio --name=limit --directory={trial.export} --size={trial.data.size_bytes} --rw=write --bs=1M "
        "--ioengine=libaio --iodepth=8 --direct=1 --end_fsync=1 --output-format=json")
    trial.sample.seconds = max(json.loads(output)["jobs"][0]["write"]["runtime"], 1) / 1000


def local_cp(trial: Trial) -> None:
    """Into the sender's page cache, with no sync."""
    trial.pause()
    trial.time(f"cp -r --reflink=never {trial.data.path} {trial.here}")
    trial.compare(f"{trial.here}/data", trial.sender)


def ib_send_bw(trial: Trial) -> None:
    """The time that the data would take at the rate which it reports for messages of 1 MiB."""
    trial.need(trial.sender, "ib_send_bw")
    trial.need(trial.receiver, "ib_send_bw")
    count = max(trial.data.size_bytes // MIB, 16)
    # It reports a rate of 0 when it fails to calibrate its clock, as it sometimes does under emulation.
    for _ in range(5):
        command = f"ib_send_bw -R -F -s {MIB} -n {count} -t 16 -r 16 -u 18 -p {trial.receiver.free_port()}"
        trial.serve(command).await_condition("rdma resource show cm_id | grep LISTEN.*ib_send_bw")
        trial.pause()
        output = trial.sender.run(f"{command} {trial.bench.address}")
        rates = [float(line.split()[3]) for line in output.splitlines() if line.split()[:1] == [str(MIB)]]
        if rates and rates[0] > 0:
            trial.sample.seconds = trial.data.size_bytes / MIB / rates[0]
            return
    raise BenchmarkError(f"no rate in the output of ib_send_bw:\n{output}")


def _need_guest() -> None:
    if "PENSTOCK_GUEST" not in os.environ:
        raise NotInstalled("its server is open to all, so it runs only in the guest")


def rcopy(trial: Trial) -> None:
    _need_guest()
    trial.need(trial.sender, "rcopy")
    port = trial.receiver.free_port()
    trial.receiver.run(f"mkdir {trial.export}/data")
    trial.serve(f"rcopy -p {port}").await_condition("rdma resource show cm_id | grep LISTEN.*rcopy")
    trial.pause()
    trial.time(f"cd {trial.data.path}; for file in *; do "
               f"rcopy $file {trial.bench.address}:{trial.export}/data/$file -p {port}; done")
    trial.time_sync()
    trial.compare()


def nfs_over_rdma(trial: Trial) -> None:
    _need_guest()
    trial.need(trial.receiver, "rpc.nfsd")
    mount = f"{trial.here}/nfs"
    trial.sender.run(f"mkdir {mount}")
    trial.enter_context(trial.sender.service(
        f"{REPOSITORY}/scripts/guest/nfs {trial.export} {mount} {trial.bench.address}", f"{trial.here}/nfs.log",
    )).await_condition(f"grep -q ready {trial.here}/nfs.log")
    trial.pause()
    trial.time(f"cp -r {trial.data.path} {mount}; sync {mount}/data/*")
    trial.compare()
