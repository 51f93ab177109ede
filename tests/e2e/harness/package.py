"""The Debian package of the build under test."""

import fcntl

from .environment import BIN, RELEASE_1, REPOSITORY, TESTING_RELEASE_1, require_tools
from .process import run

BUILD = BIN.parent


def debian_package():
    """Makes it unless it is newer than the programs and all else that goes into it."""
    if TESTING_RELEASE_1:
        return next(RELEASE_1.glob("penstock_*.deb"))
    require_tools("cpack", "dpkg-shlibdeps", "file")
    inputs = [*BIN.iterdir(), *BUILD.glob("lib/*"), *REPOSITORY.glob("systemd/*"), *REPOSITORY.glob("packaging/**/*"),
              *REPOSITORY.glob("python/penstock/*.py")]
    newest = max(path.stat().st_mtime for path in inputs)
    with open(BUILD / "CPackConfig.cmake") as configuration:
        fcntl.flock(configuration, fcntl.LOCK_EX)  # Two runs of cpack would pack each other's files.
        if not any(package.stat().st_mtime > newest for package in BUILD.glob("penstock_*.deb")):
            run("cpack", "--config", configuration.name, timeout=300)
    return max(BUILD.glob("penstock_*.deb"), key=lambda package: package.stat().st_mtime)
