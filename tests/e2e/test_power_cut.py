"""Power cuts, as a forced shutdown of an ext4 that the test made. A killed process shows none of this."""

import os
import platform
import re
import shutil

import pytest

from harness import KIB, MIB, names_in, noise
from harness.environment import with_fault, with_shim

SIZES = [1, 100, 4 * KIB, 100 * KIB, MIB + 1, 10 * MIB]


def files_named(prefix):
    return {f"{prefix}{index}": noise(size, seed=f"{prefix}{index}") for index, size in enumerate(SIZES)}


def write_all(root, files, sync=False):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with open(root / name, "wb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())


def missing_or_wrong(root, files):
    return [name for name, content in files.items()
            if not (root / name).is_file() or (root / name).read_bytes() != content]


def cut_power(daemon, disk):
    daemon.kill()
    disk.cut_power()
    disk.restore_power()


class Archive:
    """A receiver whose disk can lose power, and a sender."""

    def __init__(self, site, env=None):
        self.disk = site.loop_disk(f"disk{len(site.daemons)}", 128 * MIB)
        self.receiver = site.receiver(export={"path": self.disk.path / "data", "allow_delete": True}, start=False)
        self.disk.sync()
        self.sender = site.sender(self.receiver.start(env))

    def confirm_then_cut_power(self):
        self.sender.wait()
        cut_power(self.receiver, self.disk)

    def losses(self):
        """Delivers files, cuts the power and returns those that did not survive."""
        files = files_named("file") | files_named("new/parent/file")
        write_all(self.sender.mount, files)
        self.sender.wait()
        # A later sync of anything commits ext4's whole journal, so only the last commit is a sharp test.
        files["file0"] = b"a second version"
        write_all(self.sender.mount, {"file0": files["file0"]})
        self.confirm_then_cut_power()
        return missing_or_wrong(self.receiver.export, files)


def test_confirmed_files_survive_the_receivers_power_cut(site):
    assert Archive(site).losses() == []


@pytest.mark.parametrize("fault", ["skip-file", "skip-directory"])
def test_power_cut_test_fails_when_a_sync_is_taken_out(site, fault):
    # A sync(1) elsewhere on the machine can save the files, so there are several attempts.
    assert any(Archive(site, with_fault(fault)).losses() for _ in range(3))


def losses_of_a_group(site, fault):
    """Delivers small files that share one sync of their file system, and cuts the power."""
    if [int(number) for number in re.findall(r"\d+", platform.release())[:2]] < [5, 17]:
        pytest.skip("needs Linux 5.17")
    groups = site.root / f"groups{len(site.daemons)}"
    archive = Archive(site, with_shim("fault", PENSTOCK_FAULT=fault, PENSTOCK_GROUPS=groups))
    files = {f"file{index}": noise(1 + index * 300, seed=index) for index in range(30)}
    archive.sender.cli("pause")  # So that they leave together.
    write_all(archive.sender.mount, files)
    archive.sender.cli("resume")
    archive.confirm_then_cut_power()
    assert groups.exists(), "the files were synced one by one"
    return missing_or_wrong(archive.receiver.export, files)


def test_confirmed_group_of_small_files_survives_the_receivers_power_cut(site):
    assert losses_of_a_group(site, "none") == []


@pytest.mark.parametrize("fault", ["skip-group", "skip-directory"])
def test_power_cut_test_of_a_group_fails_when_a_sync_is_taken_out(site, fault):
    assert any(losses_of_a_group(site, fault) for _ in range(3))


@pytest.mark.parametrize("change, survived", [
    (lambda root: (root / "file").rename(root / "moved"), lambda root: names_in(root) == ["moved"]),
    (lambda root: (root / "file").unlink(), lambda root: names_in(root) == []),
    (lambda root: (root / "file").chmod(0o600), lambda root: (root / "file").stat().st_mode & 0o777 == 0o600),
    (lambda root: (root / "directory").mkdir(), lambda root: (root / "directory").is_dir()),
    (lambda root: (root / "link").symlink_to("file"), lambda root: os.readlink(root / "link") == "file"),
    (lambda root: os.link(root / "file", root / "twin"), lambda root: (root / "twin").samefile(root / "file")),
], ids=["rename", "remove", "chmod", "mkdir", "symlink", "link"])
def test_confirmed_operation_survives_the_receivers_power_cut(site, change, survived):
    archive = Archive(site)
    (archive.sender.mount / "file").write_text("content")
    archive.sender.wait()
    change(archive.sender.mount)
    archive.confirm_then_cut_power()
    assert survived(archive.receiver.export)


def sender_on_disk(site, receiver, env=None):
    disk = site.loop_disk(f"disk{len(site.daemons)}", 256 * MIB)
    sender = site.sender(receiver, state_dir=disk.path / "state", mount={"spool": disk.path / "spool"}, start=False)
    return sender.start(env), disk


@pytest.mark.parametrize("reboot", [True, False], ids=["reboot", "disk_only"])
def test_senders_power_cut_keeps_what_was_synced_tears_nothing_and_is_reported(site, receiver, reboot):
    sender, disk = sender_on_disk(site, receiver)
    confirmed, synced, unsynced = files_named("confirmed"), files_named("d/synced"), files_named("unsynced")
    write_all(sender.mount, confirmed)
    sender.wait()
    receiver.stop()
    write_all(sender.mount, synced, sync=True)
    write_all(sender.mount, unsynced)
    cut_power(sender, disk)
    if reboot:
        shutil.rmtree(sender.config["socket"].parent)
        sender.config["socket"].parent.mkdir()

    receiver.start()
    sender.start(with_fault("rebooted") if reboot else None)
    status = sender.wait(expect=None).returncode
    listed = sender.ls()
    absent = [name for name in unsynced if name not in listed]
    if reboot or absent:
        assert status == 1 and sender.mount_status()["missing_since"]
        sender.cli("acknowledge")
    for name in synced:
        if listed[name]["state"] == "held":  # Its release was not yet on the disk.
            sender.cli("publish", sender.mount / name)
    for name in unsynced:
        if name in listed and listed[name]["state"] in ("held", "lost"):
            sender.cli("discard", sender.mount / name)
    sender.wait()

    assert all(listed[name]["state"] == "delivered" for name in confirmed)
    assert missing_or_wrong(receiver.export, confirmed | synced) == []
    published = {name: content for name, content in unsynced.items() if (receiver.export / name).exists()}
    assert missing_or_wrong(receiver.export, published) == []


def test_synced_files_do_not_survive_when_the_senders_sync_is_taken_out(site):
    def losses():
        sender, disk = sender_on_disk(site, site.receiver(start=False))
        sender.stop()
        sender.start(with_fault("skip-file"))
        files = files_named("synced")
        write_all(sender.mount, files, sync=True)
        cut_power(sender, disk)
        sender.start()
        try:
            return missing_or_wrong(sender.mount, files)
        except OSError as error:
            return [error.filename]

    assert any(losses() for _ in range(3))


def test_power_cut_after_a_clean_stop_loses_nothing(site, receiver):
    sender, disk = sender_on_disk(site, receiver)
    sender.cli("pause")
    files = files_named("unsynced")
    write_all(sender.mount, files)
    sender.stop()
    disk.cut_power()
    disk.restore_power()
    sender.start(with_fault("rebooted"))
    sender.cli("resume")
    sender.wait()
    assert missing_or_wrong(receiver.export, files) == []


def test_spool_in_use_is_remembered_across_a_power_cut(site, receiver):
    disk = site.loop_disk("state", 64 * MIB)
    sender = site.sender(receiver, state_dir=disk.path / "state", mount={"spool": site.root / "first"})
    sender.cli("pause")
    write_all(sender.mount, {"stranded": b"precious"})
    cut_power(sender, disk)
    sender.config["mount"][0]["spool"] = site.root / "second"
    sender.start()
    assert str(site.root / "first") in sender.wait(expect=1).output


def test_killed_daemon_is_not_taken_for_a_power_cut(sender):
    (sender.mount / "file").write_text("content")
    sender.wait()
    sender.kill()
    sender.start()
    sender.wait()
    assert not sender.mount_status()["missing_since"]
