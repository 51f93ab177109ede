"""kill -9 at every named step and at random: no closed file is lost, torn or replaced by an older version."""

import os
import random
import signal
import threading
import time

import pytest

from harness import ContentWatcher, eventually
from harness.crashes import SIZES, Workload, crash_points, in_background

KILLS = int(os.environ.get("PENSTOCK_KILLS", 24))
SEED = int(os.environ.get("PENSTOCK_SEED", 1))


def test_sources_name_crash_points():
    assert len(crash_points()) >= 6


@pytest.mark.parametrize("point", crash_points())
def test_kill_at_named_step(site, point):
    load = Workload(site)
    with ContentWatcher(load.receiver.export) as watcher:
        for daemon in load.daemons:
            daemon.stop()
        for daemon in reversed(load.daemons):
            daemon.launch(env={"PENSTOCK_CRASH_AT": point})
            daemon.await_ready()
        writer = in_background(load.every_kind_of_work)
        eventually(lambda: not (writer.is_alive() and all(daemon.running for daemon in load.daemons)), "the crash")
        # A dying daemon fails its mount before it can be reaped.
        victims = eventually(lambda: [daemon for daemon in load.daemons if not daemon.running],
                             f"the workload to reach {point}; extend it")
        if victims[0] is load.sender:
            writer.join()
        assert victims[0].await_exit() == -signal.SIGKILL
        victims[0].start()
        writer.join()
        load.recover()
        load.sender.wait()
    load.check(watcher.seen)


@pytest.mark.deadline(120 + 30 * KILLS)
def test_kills_at_random_under_load(site):
    load = Workload(site)
    kills, writes = random.Random(SEED), random.Random(SEED)

    def write_until(stop):
        while not stop.is_set():
            for name in writes.sample(list(SIZES), 3):
                writes.choice([load.overwrite, load.overwrite, load.overwrite_in_place, load.replace])(name)
                stop.wait(writes.uniform(0.001, 0.05))

    def delivered_versions():
        return sum(map(len, list(watcher.seen.values()))) - len(SIZES)

    with ContentWatcher(load.receiver.export) as watcher:
        # A slow machine delivers less between kills, and so gets more of them.
        for count in range(10 * KILLS):
            if count >= KILLS and delivered_versions() > KILLS / 2:
                break
            stop = threading.Event()
            writer = in_background(lambda: write_until(stop))
            time.sleep(kills.uniform(0.05, 0.8))
            victim = kills.choice(load.daemons)
            victim.kill()
            stop.set()
            if victim is load.sender:
                writer.join()
            victim.start()
            load.sender.cli("retry")
            writer.join()
            load.recover()
        load.sender.wait()
    load.check(watcher.seen)
    assert delivered_versions() > KILLS / 2, "too little was delivered between kills"
