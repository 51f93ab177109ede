"""The benchmark's own promises. Nothing here looks at a speed."""

import json
import os
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest

from harness import environment,  require_tools, run
from harness.spool import EXTENT_INDEX_BYTES


def benchmark(site, *arguments, **options):
    """Runs it on a little data, and returns its results."""
    environment.require_fuse()
    require_tools("rsync")
    work, output = site.directory("work"), site.root / "output"
    run(sys.executable, "-m", "benchmark", "--bin", environment.BIN, "--scale", 0.002, "--pause", 0,
        "--sender-dir", work, "--receiver-dir", work, "--output", output, *arguments,
        cwd=environment.REPOSITORY / "scripts", **options)
    assert os.listdir(work) == []
    ElementTree.parse(output / "results.svg")
    return json.loads((output / "results.json").read_text())


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_benchmark_runs_between_two_hosts_with_contenders_taking_turns(site, hosts):
    rsh = script(site.root / "rsh", 'exec nsenter --net="/run/netns/$1" sh -c "$2"')
    results = benchmark(site, "--rsh", rsh, "--sender", hosts[0], "--receiver", hosts[1], "--address", "192.0.2.2",
                        "--runs", 2, "--only", "penstock,rsync", "large")
    assert [sample["contender"] for sample in results["samples"]] == [
        "penstock-cp", "penstock-put", "rsync-fsync", "penstock-put", "rsync-fsync", "penstock-cp"]
    assert results["samples"][0]["peak_memory_bytes"].keys() == {"sender", "receiver"}


def test_benchmark_gives_no_time_for_a_wrong_copy(site):
    script(site.directory("bin") / "cp", 'for last; do :; done; mkdir "$last/data"; echo x >"$last/data/file000000"')
    results = benchmark(site, "--runs", 1, "--only", "local-cp", "stage", expect=1,
                        env={"PATH": f"{site.root}/bin:{os.environ['PATH']}"})
    assert results["samples"] == []
    assert "differs from its source" in results["failures"][0]


def test_benchmark_has_cp_write_each_marker_after_its_ten_files(site):
    script(site.directory("bin") / "cp", f'{shutil.which("cp")} -v "$@" | tee {site.root}/copied')
    results = benchmark(site, "--runs", 1, "--only", "penstock,rsync-then-sync", "markers",
                        env={"PATH": f"{site.root}/bin:{os.environ['PATH']}"})
    assert [(sample["contender"], sample["files"]) for sample in results["samples"]] == [
        ("penstock-cp", 20), ("penstock-put", 20), ("rsync-then-sync", 20)]
    copied = re.findall(r"-> '.*/mount0/data/run\d+/(file|_SUCCESS)", (site.root / "copied").read_text())
    assert copied == (["file"] * 10 + ["_SUCCESS"]) * 2
    assert (site.root / "output/results.md").read_text().count("| Directories with markers, ") == 2


def test_benchmark_gives_no_time_if_cp_would_write_a_marker_early(site):
    script(site.directory("bin") / "cp", f'{shutil.which("cp")} "$@" | tac')
    results = benchmark(site, "--runs", 1, "markers", expect=1, env={"PATH": f"{site.root}/bin:{os.environ['PATH']}"})
    assert results["samples"] == []
    assert "does not copy each marker after its files" in results["failures"][0]


def test_benchmark_gives_the_cpu_time_of_work_that_is_shorter_than_a_clock_tick(site):
    results = benchmark(site, "--runs", 1, "renames", "depth", "names")
    assert [sample["files"] for sample in results["samples"]] == [1, 1, 1, 3, 200, 2000]
    assert all(sample["details"]["cpu_us"] > 0 for sample in results["samples"])


def test_benchmark_gives_no_figure_if_a_client_is_not_waiting(site):
    programs = site.directory("bin")
    (programs / "penstockd").symlink_to(environment.BIN / "penstockd")
    script(programs / "penstock", f"""
        case "$*" in *" wait "*/data) if mkdir {site.root}/refused 2>/dev/null; then exit 4; fi ;; esac
        exec {environment.BIN}/penstock "$@" """)
    results = benchmark(site, "--bin", programs, "--runs", 1, "--only", "penstock-200", "waiters", expect=1)
    assert results["samples"] == []
    assert "not all 200 clients were waiting: a client ended with status 4" in results["failures"][0]


@pytest.mark.parametrize("shape", ["flat", "wide", "deep"])
def test_benchmark_notices_a_made_up_file_that_is_wrong_missing_or_extra(site, shape):
    workload = [sys.executable, environment.REPOSITORY / "scripts/benchmark/workload.py"]
    tree = site.directory("tree")
    run(*workload, "write", shape, tree, 0, 3, 60)
    run(*workload, "check", shape, tree, 3)
    run(*workload, "check", shape, tree, 2, expect=1)
    run(*workload, "check", shape, tree, 4, expect=1)
    next(tree.rglob("f2")).write_text("other")
    run(*workload, "check", shape, tree, 3, expect=1)


def test_benchmark_streams_through_a_small_spool_and_counts_the_bytes_moved(site):
    results = benchmark(site, "--runs", 1, "--only", "penstock-rewrite,penstock-blocks", "stream", "blocks")
    details = {sample["contender"]: sample["details"] for sample in results["samples"]}
    assert list(details) == ["penstock-rewrite-limited", "penstock-rewrite-unlimited", "penstock-blocks"]
    limited = details["penstock-rewrite-limited"]
    limit_bytes = limited["spool_limit_mib"] * 2**20
    assert limit_bytes < results["samples"][0]["size_bytes"]
    assert limited["peak_spool_mib"] * 2**20 <= limit_bytes + EXTENT_INDEX_BYTES
    assert 0 < details["penstock-blocks"]["read_moved_mib"] <= 4
    assert 0 < details["penstock-blocks"]["append_moved_mib"] <= 4
    assert (site.root / "output/results.md").read_text().count("| Delivered file, ") == 3
