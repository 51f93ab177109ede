"""The two ways by which `put` reaches an export."""

import json
import subprocess

from .environment import BIN
from .process import run


class Route:
    """A receiver, and a mount or an address before it. `top` is what the export is called in a command.

    With `proxy`, a relay stands between the two. `export` has settings for that, and `mount` for a mount.
    """

    def __init__(self, site, kind, proxy=False, export=None, mount=None):
        self.site, self.kind = site, kind
        self.receiver = site.receiver(export={"allow_browse": True, **(export or {})})
        self.export = self.receiver.export
        self.proxy = site.proxy(self.receiver) if proxy else None
        peer = self.proxy or self.receiver
        if kind == "mount":
            self.sender = site.sender(peer, mount=mount, reconnect_interval="100ms")
            self.top = str(self.sender.mount)
        else:
            self.top = f"penstock://{peer.address}/data"

    def command(self, name, *arguments):
        if self.kind == "mount":
            return self.sender.command(name, *arguments)
        return [BIN / "penstock", name, "--key", self.site.key_file, *arguments]

    def put(self, *arguments, **options):
        """Returns what --json prints, with "stderr" added."""
        result = run(*self.command("put", "--json", *arguments), **options)
        return json.loads(result.stdout) | {"stderr": result.stderr}

    def sent(self, *arguments, **options):
        """The sorted paths of the files that a put delivers, relative to the export."""
        return sorted(file["path"].removeprefix(f"{self.top}/") for file in self.put(*arguments, **options)["files"])

    def start_put(self, *arguments, **options):
        return self.site.spawn(*self.command("put", *arguments), **{"stdout": subprocess.DEVNULL, **options})

    def received_bytes(self):
        return self.receiver.status()["receiver"]["received_bytes"]
