"""What the benchmark records, and its form as JSON."""

import dataclasses
import json
import statistics
from dataclasses import dataclass, field

FORMAT = 1


@dataclass
class Sample:
    """One run of one contender."""

    row: str
    contender: str
    files: int
    size_bytes: int
    seconds: float = 0
    details: dict[str, float] = field(default_factory=dict)
    cpu_seconds: dict[str, float] = field(default_factory=dict)  # By "SIDE: THREAD".
    peak_memory_bytes: dict[str, int] = field(default_factory=dict)  # By side.


@dataclass
class Results:
    setting: dict[str, str] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)  # Contenders that are not installed.
    failures: list[str] = field(default_factory=list)

    def grouped(self) -> dict[str, dict[str, list[Sample]]]:
        """Samples by row and contender."""
        groups: dict[str, dict[str, list[Sample]]] = {}
        for sample in self.samples:
            groups.setdefault(sample.row, {}).setdefault(sample.contender, []).append(sample)
        return groups

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=1) + "\n"

    def merge_json(self, text: str) -> None:
        other = json.loads(text)
        self.samples += [Sample(**sample) for sample in other["samples"]]
        self.omissions += other["omissions"]
        self.failures += other["failures"]


def median_seconds(samples: list[Sample]) -> float:
    return statistics.median(sample.seconds for sample in samples)


def median_detail(samples: list[Sample], name: str) -> float:
    return statistics.median(sample.details[name] for sample in samples)
