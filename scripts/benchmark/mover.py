"""The rows for `put` as a mover: a second run of it, checksums, and an address in place of a mount."""

import json
from collections.abc import Callable

from .host import BenchmarkError
from .penstock import Network
from .trial import Trial


def _serve(trial: Trial) -> tuple[str, str]:
    """The command up to its options, and the address."""
    penstock, port = f"{trial.bench.bin}/penstock", trial.receiver.free_port()
    trial.receiver.write(f"{trial.there}/key", trial.sender.run(
        f"{penstock} keygen {trial.here}/key >&2; cat {trial.here}/key"))
    listen = f"{trial.bench.address}:{port}"
    trial.serve(f"{penstock} serve --key {trial.there}/key --listen {listen} {trial.export}").await_port(port)
    return f"{penstock} put --key {trial.here}/key", f"penstock://{listen}/export"


def put_to_address(trial: Trial) -> None:
    put, address = _serve(trial)
    trial.pause()
    trial.time(f"{put} -r {trial.data.path} {address}")
    trial.compare()


def _update(trial: Trial, put: str, destination: str) -> None:
    command = f"{put} -r --update {trial.data.path} {destination}"
    trial.sender.run(command)
    trial.pause()
    trial.time(f"{command} --json >{trial.here}/report")
    if json.loads(trial.sender.run(f"cat {trial.here}/report"))["skipped_count"] != trial.data.files:
        raise BenchmarkError("the second run has not skipped every file")
    trial.compare()


def update_through_mount(trial: Trial) -> None:
    network = Network(trial)
    _update(trial, f"{network.sender.cli} put", network.mount)


def update_to_address(trial: Trial) -> None:
    _update(trial, *_serve(trial))


def put_with_checksum(kind: str) -> Callable[[Trial], None]:
    def run(trial: Trial) -> None:
        network = Network(trial, mount_settings=f'checksums = ["{kind}"]\n')
        network.measure(f"{network.sender.cli} put -r {trial.data.path} {network.mount}")
        trial.sender.run(f"{network.sender.cli} manifest --checksum {kind} {network.mount}")
        trial.compare()
    return run
