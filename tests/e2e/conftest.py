"""Fixtures for tests that run real daemons. docs/internals/testing.md lists the settings."""

import collections
import itertools
import os
import signal
import zlib

import pytest

pytest.register_assert_rewrite("harness")

from harness import Route, Site, environment, run  # noqa: E402
from harness.must_fail import MustFail  # noqa: E402

DEFAULT_DEADLINE_SECONDS = 180


def pytest_addoption(parser):
    parser.addoption("--must-fail", action="store_true", help="succeed only if every test fails")
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run only every Nth test of each file")
    parser.addoption("--defer-semantics", metavar="FILE",
                     help="with --must-fail: list here the tests marked `semantics` that pass, for another kernel")


def pytest_configure(config):
    # A shell ignores these two in what it starts in the background, and the tests' programs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    is_xdist_worker = hasattr(config, "workerinput")
    if config.getoption("--must-fail") and not is_xdist_worker:
        config.pluginmanager.register(MustFail(config.getoption("--defer-semantics")))


def pytest_report_header():
    return f"penstock: {environment.BIN}, over {environment.TRANSPORT} at {environment.ADDRESS}"


def pytest_collection_modifyitems(config, items):
    places = collections.defaultdict(itertools.count)
    left_out = {item for item in items if next(places[item.path]) % config.getoption("--one-in")}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
    for item in items:
        marker = item.get_closest_marker("deadline")
        item.deadline = (marker.args[0] if marker else DEFAULT_DEADLINE_SECONDS) * environment.PATIENCE
        # The site's own deadline comes first: only killing a daemon frees a thread that waits in its mount.
        item.add_marker(pytest.mark.timeout(item.deadline + 30, func_only=True))


def pytest_runtest_setup(item):
    if item.get_closest_marker("guest"):
        environment.require("rdma", environment.IN_GUEST, "runs only under scripts/rdma-guest")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if report.failed and call.when != "teardown" and hasattr(item, "site"):
        report.sections.extend(item.site.logs())


@pytest.fixture
def site(request):
    """Makes daemons and directories, and removes them all after the test."""
    # Half of the tests run with one worker and half with three, always the same ones.
    workers = int(os.environ.get("PENSTOCK_WORKERS", 1 + zlib.crc32(request.node.name.encode()) % 2 * 2))
    made = request.node.site = Site(request.node.deadline, workers)
    yield made
    faults = made.close()
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)


@pytest.fixture
def receiver(site):
    """A running receiver with default settings."""
    return site.receiver()


@pytest.fixture
def sender(site, receiver):
    """A running sender with default settings, whose mount leads to `receiver`."""
    return site.sender(receiver)


@pytest.fixture
def browsable(site):
    """A running receiver that allows browsing and deleting."""
    return site.receiver(export={"allow_browse": True, "allow_delete": True})


@pytest.fixture
def viewer(site, browsable):
    """A running sender whose mount shows the export of `browsable`."""
    return site.viewer(browsable)


@pytest.fixture
def release_1():
    """The directory of release 1's programs, as `programs` of a daemon."""
    environment.require_release_1()
    return environment.RELEASE_1 / "bin"


@pytest.fixture
def source(site):
    """An empty directory outside every mount and export."""
    return site.directory("source")


@pytest.fixture
def hosts(site):
    """The names of two network namespaces, at 192.0.2.1 and 192.0.2.2."""
    environment.require_root()
    names = [f"{site.root.name}-{number}" for number in (1, 2)]
    for name in names:
        run("ip", "netns", "add", name)
        site.cleanup.callback(run, "ip", "netns", "delete", name)
    run("ip", "-n", names[0], "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1])
    for number, name in enumerate(names, 1):
        run("ip", "-n", name, "address", "add", f"192.0.2.{number}/24", "dev", "wire")
        run("ip", "-n", name, "link", "set", "wire", "up")
    return names


@pytest.fixture(params=["mount", "address"])
def route(request, site):
    """Each way by which a put reaches an export."""
    return Route(site, request.param)
