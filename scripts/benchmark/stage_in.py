"""The rows for reading what the destination has, and for what showing that costs a writer."""

from .penstock import WAIT, Network
from .trial import Trial


def _network(trial: Trial) -> Network:
    return Network(trial, mount_settings='view = "destination"\n', export_settings="allow_browse = true\n")


def fill_export(trial: Trial) -> None:
    """With a file that no contender's sender knows, and that is as cached as a source is."""
    if trial.sender == trial.receiver:
        trial.sender.run(f"cp -r --reflink=never {trial.data.path} {trial.export}")
        return
    with Trial(trial.bench, trial.data, trial.sample) as other:
        other.export = trial.export
        network = Network(other)
        trial.sender.run(f"{network.sender.cli} put -r {trial.data.path} {network.mount}")
    trial.receiver.run(f"cat {trial.export}/data/* >/dev/null")


def get(trial: Trial) -> None:
    fill_export(trial)
    network = _network(trial)
    network.measure(f"{network.sender.cli} get -r {network.mount}/data {trial.here}")
    trial.compare(f"{trial.here}/data", trial.sender)


def read(trial: Trial) -> None:
    fill_export(trial)
    network = _network(trial)
    network.measure(f"cat {network.mount}/data/* >/dev/null")
    trial.compare(f"{network.mount}/data", trial.sender)


def cp_then_wait(trial: Trial) -> None:
    network = _network(trial)
    network.measure(f"cp -r {trial.data.path} {network.mount}; {network.sender.cli} {WAIT}")
    trial.compare()
