"""What a release stored opens whole. Each spool in fixtures/ is as a stopped daemon left it; never change one."""

import shutil
from pathlib import Path

import pytest

SPOOLS = sorted((Path(__file__).parent / "fixtures").glob("spool-format-*"))


def test_there_is_a_fixture():
    assert SPOOLS


@pytest.mark.parametrize("spool", SPOOLS, ids=lambda spool: spool.name)
def test_spool_of_a_release_opens_with_its_queued_held_and_delivered_files(site, receiver, spool):
    """`delivered` and `old-name` were delivered. Then sending was paused, and `old-name` renamed."""
    (receiver.export / "delivered").write_text("delivered\n")
    (receiver.export / "old-name").write_text("renamed\n")
    sender = site.sender(receiver, start=False)
    shutil.copytree(spool, sender.spool)
    sender.start()

    listed = sender.ls()
    assert {name: entry["state"] for name, entry in listed.items()} == {
        "delivered": "delivered", "new-name": "queued", "directory/queued": "queued", "symlink": "queued",
        "held": "held"}
    assert sender.cli("sum", receiver.export / "delivered").stdout.split()[0] == listed["delivered"]["digest"]
    assert [(sender.mount / name).stat().st_nlink for name in (".", "directory")] == [3, 2]

    sender.cli("resume")
    assert "held" in sender.wait(expect=1).output
    assert (sender.mount / "delivered").read_text() == "delivered\n"
    sender.cli("publish", sender.mount / "held")
    sender.wait()
    assert {name: (receiver.export / name).read_text() for name in listed} == {
        "delivered": "delivered\n", "new-name": "renamed\n", "directory/queued": "queued\n", "symlink": "queued\n",
        "held": "held\n"}
