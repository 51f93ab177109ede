"""What the end-to-end tests share. A test gets its daemons from the `site` fixture."""

from .daemon import Daemon
from .environment import require, require_root, require_tools
from .files import GIB, KIB, MIB, assert_same_tree, digest_of, names_in, noise, raises_errno, snapshot, write_noise
from .process import eventually, run, shell
from .proxy import Proxy
from .route import Route
from .site import Site
from .watch import Arrivals, ContentWatcher

__all__ = [
    "Arrivals", "ContentWatcher", "Daemon", "GIB", "KIB", "MIB", "Proxy", "Route", "Site", "assert_same_tree",
    "digest_of", "eventually", "names_in", "noise", "raises_errno", "require", "require_root", "require_tools", "run",
    "shell", "snapshot", "write_noise",
]
