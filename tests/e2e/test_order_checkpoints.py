"""A program that always keeps a whole checkpoint always has one at the destination, however slow the link."""

import os
import re
import shutil
import time

import pytest

from harness import KIB, assert_same_tree, names_in, noise
from harness.environment import PATIENCE
from harness.order import Link, thing_at
from harness.pipeline import Pipeline

SHARDS, SHARD_BYTES = 4, 32 * KIB
RATE, SECONDS_APART = "256KiB/s", 0.1  # So the link carries about one checkpoint in five.
MOST_CHECKPOINTS = 600 * PATIENCE


def shards_of(number):
    return {f"shard{index}": noise(64, f"{number}/{index}") * (SHARD_BYTES // 64) for index in range(SHARDS)}


def write_shards(directory, number):
    directory.mkdir()
    for name, content in shards_of(number).items():
        (directory / name).write_bytes(content)


def save_with_marker_and_link(mount, number):
    write_shards(mount / f"ckpt-{number}", number)
    (mount / f"ckpt-{number}/DONE").write_bytes(b"")
    (mount / "latest.tmp").symlink_to(f"ckpt-{number}")
    (mount / "latest.tmp").rename(mount / "latest")


def save_by_rename(mount, number):
    write_shards(mount / "ckpt.tmp", number)
    (mount / "ckpt.tmp").rename(mount / f"ckpt-{number}")


class Loop:
    def __init__(self, site, save, keep):
        self.pipeline = Pipeline(site, export={"allow_delete": True}, mount={"rate_limit": RATE, "settle": "10ms"},
                                 buffer_size="16KiB")
        self.export = self.pipeline.export
        self.saved = 0
        self.newest = 0  # The highest number that has been whole at the destination.
        self._save = save
        self._keep = keep
        self._has_markers = save is save_with_marker_and_link

    def step(self):
        self.saved += 1
        assert self.saved <= MOST_CHECKPOINTS, f"the destination stays at checkpoint {self.newest}"
        self._save(self.pipeline.mount, self.saved)
        if self.saved > self._keep:
            shutil.rmtree(self.pipeline.mount / f"ckpt-{self.saved - self._keep}")
        self.pipeline.observer.check()

    def run_until_the_destination_advances(self):
        """To a checkpoint that has yet to be written."""
        saved = self.saved
        while self.newest <= saved:
            next_start = time.monotonic() + SECONDS_APART
            self.step()
            time.sleep(max(0, next_start - time.monotonic()))

    def _is_whole(self, number):
        files = shards_of(number) | ({"DONE": b""} if self._has_markers else {})
        try:
            return all((self.export / f"ckpt-{number}" / name).read_bytes() == data for name, data in files.items())
        except FileNotFoundError:
            return False

    def _fault(self):
        """What a program that resumed from the destination would find wrong, or None."""
        if self._has_markers:
            latest = thing_at(self.export / "latest")
            if not isinstance(latest, Link):
                return "there is no `latest`"
            numbers = [int(latest.target.removeprefix("ckpt-"))]
        else:
            numbers = [int(name[5:]) for name in os.listdir(self.export) if re.fullmatch(r"ckpt-\d+", name)]
        whole = next(filter(self._is_whole, sorted(numbers, reverse=True)), None)
        if whole is None:
            return f"none of the checkpoints {numbers} is whole"
        if whole < self.newest:
            return f"it went back from checkpoint {self.newest} to {whole}"
        self.newest = whole
        return None

    def _state(self):
        return names_in(self.export), thing_at(self.export / "latest")

    def assert_resumable(self):
        """A look takes time, so a fault counts only if the export was the same before and after it.

        No name of a checkpoint ever comes back, so then it was the same throughout.
        """
        if self._fault():
            before, fault, after = self._state(), self._fault(), self._state()
            assert not fault or before != after, f"{fault}: {after}"


@pytest.mark.parametrize("keep", [3, 1])
@pytest.mark.parametrize("save", [save_with_marker_and_link, save_by_rename])
def test_loop_that_outruns_the_link_and_an_outage_leaves_a_whole_checkpoint_that_advances(site, save, keep):
    loop = Loop(site, save, keep)
    pipeline = loop.pipeline
    loop.step()
    pipeline.sender.wait()
    pipeline.observer.always(loop.assert_resumable)
    loop.run_until_the_destination_advances()

    pipeline.receiver.kill()
    for _ in range(6):
        loop.step()
    pipeline.receiver.start()
    loop.run_until_the_destination_advances()

    pipeline.limit_rate("unlimited")
    pipeline.sender.wait()
    pipeline.observer.check()
    assert loop.newest == loop.saved
    assert names_in(pipeline.export) == names_in(pipeline.mount)
    assert_same_tree(pipeline.export, pipeline.mount, temporaries=False)


@pytest.mark.parametrize("save, keep", [(save_with_marker_and_link, 3), (save_by_rename, 1)])
def test_removals_of_an_outage_do_not_overtake_its_last_checkpoint(site, save, keep):
    loop = Loop(site, save, keep)
    pipeline = loop.pipeline
    loop.step()
    pipeline.sender.wait()
    pipeline.observer.always(loop.assert_resumable)
    pipeline.receiver.stop()
    for _ in range(5):
        loop.step()
    pipeline.await_sealed()
    pipeline.sender.kill()
    pipeline.sender.config["mount"][0]["rate_limit"] = "1MiB/s"
    pipeline.sender.start()
    pipeline.receiver.start()
    pipeline.sender.wait()
    pipeline.observer.check()
    assert loop.newest == loop.saved
    assert names_in(pipeline.export, temporaries=True) == names_in(pipeline.mount)
