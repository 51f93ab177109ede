"""Results as Markdown and as an SVG chart."""

import contextlib
import statistics
from collections.abc import Iterable, Iterator
from html import escape

from .results import Results, Sample, median_detail, median_seconds
from .rows import GIB, KIB, MIB, ROWS, TARGETS


def _table(header: list[str], lines: Iterable[list[str]]) -> str:
    body = list(lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *body]) if body else ""


def _number(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _work(sample: Sample) -> str:
    size = sample.size_bytes // sample.files
    units = [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B")]
    unit, name = next((unit, name) for unit, name in units if size >= unit)
    return f"{sample.files:,} × {size / unit:.4g} {name}"


def _targets(results: Results) -> Iterator[list[str]]:
    for target in TARGETS:
        with contextlib.suppress(KeyError):
            figure = target.figure(results)
            if target.limit is None:
                yield [target.title, "none", f"{figure:.3g}", ""]
                continue
            is_met = figure >= target.limit if target.at_least else figure <= target.limit
            yield [target.title, f"{'≥' if target.at_least else '≤'} {target.limit:g}", f"{figure:.3g}",
                   "met" if is_met else "**missed**"]


def _times(results: Results) -> Iterator[list[str]]:
    for row, contenders in results.grouped().items():
        for name, samples in contenders.items():
            first, median, times = samples[0], median_seconds(samples), [sample.seconds for sample in samples]
            memory = [f"{max(sample.peak_memory_bytes[side] for sample in samples) / MIB:.0f}"
                      for side in first.peak_memory_bytes]
            yield [row, name, _work(first), f"{median:.2f}", f"{min(times):.2f} to {max(times):.2f}",
                   f"{first.size_bytes / 1e6 / median:.0f}", " / ".join(memory),
                   ", ".join(f"{detail} {_number(median_detail(samples, detail))}" for detail in first.details)]


def _cpu(results: Results) -> Iterator[list[str]]:
    """Only for Penstock: the servers of the others are not metered."""
    for row, contenders in results.grouped().items():
        for name, samples in contenders.items():
            if not samples[0].peak_memory_bytes or not ROWS[row].has_cpu_per_byte:
                continue
            cost = {user: statistics.mean(sample.cpu_seconds.get(user, 0) for sample in samples)
                    * GIB / samples[0].size_bytes for sample in samples for user in sample.cpu_seconds}
            line = [row, name, f"{cost['commands']:.2f}"]
            for side in ("sender: ", "receiver: "):
                threads = sorted(((used, user.removeprefix(side)) for user, used in cost.items()
                                  if user.startswith(side)), reverse=True)
                parts = ", ".join(f"{thread} {used:.2f}" for used, thread in threads if used >= 0.01)
                line.append(f"{sum(used for used, _ in threads):.2f} ({parts})")
            yield line


def markdown(results: Results) -> str:
    parts = [
        _table(["Setting", ""], map(list, results.setting.items())),
        _table(["Figure", "Target", "Measured", ""], _targets(results)),
        _table(["Row", "Contender", "Files", "Median, s", "Range, s", "MB/s", "Peak MiB, sender / receiver", "Details"],
               _times(results)),
        _table(["Row", "Contender", "CPU s/GiB: commands", "Sender, by thread", "Receiver, by thread"], _cpu(results)),
        "".join(f"- Left out: {omission}\n" for omission in results.omissions),
        "".join(f"- **Failed**: {failure.splitlines()[0]}\n" for failure in results.failures),
    ]
    return "\n".join(part for part in parts if part)


def chart(results: Results) -> str:
    """One group of bars for each row that compares Penstock with something else."""
    label_width, bar_width, line_height = 140, 440, 20
    shapes, y = [], 8
    for row, contenders in results.grouped().items():
        medians = {name: median_seconds(samples) for name, samples in contenders.items()}
        if all(name.startswith("penstock") for name in medians):
            continue
        y += line_height
        title = f"{ROWS[row].title} ({_work(next(iter(contenders.values()))[0])})"
        if ROWS[row].needs_rdma and "Guest" in results.setting:
            title += ", on emulated Soft-RoCE"
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, seconds in sorted(medians.items(), key=lambda item: item[1]):
            y += line_height
            width = bar_width * seconds / max(medians.values())
            colour = "#1f6feb" if name.startswith("penstock") else "#9aa4af"
            shapes += [f'<text x="{label_width - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                       f'<rect x="{label_width}" y="{y - 12}" width="{width:.1f}" height="15" fill="{colour}"/>',
                       f'<text x="{label_width + width + 6:.1f}" y="{y}">{seconds:.2f} s</text>']
        y += line_height // 2
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{label_width + bar_width + 70}" height="{y + 8}" '
        'font-family="sans-serif" font-size="13">',
        "<title>Median times; shorter is better</title>", '<rect width="100%" height="100%" fill="white"/>',
        *shapes, "</svg>\n"])
