"""`--json`, and the Python package that rests on it."""

import base64
import hashlib
import json
import os
import shutil
import sys

import pytest

from harness import Route, environment, run

PACKAGE = environment.REPOSITORY / "python"
ODD = os.fsdecode(b'-a\\x0a"\n\xff')


@pytest.fixture
def penstock(monkeypatch):
    monkeypatch.setenv("PENSTOCK_PROGRAM", str(environment.BIN / "penstock"))
    monkeypatch.syspath_prepend(PACKAGE)
    return __import__("penstock")


def exact(entry, key="path"):
    return os.fsdecode(base64.b64decode(entry[f"{key}_base64"]))


def test_every_report_gives_the_exact_bytes_of_its_paths(site, source, receiver):
    sender = site.sender(receiver, mount={"checksums": ["md5"]})
    local, remote = str(source / ODD), str(sender.mount / ODD)

    def report(*arguments, expect=0):
        document = json.loads(sender.cli(*arguments, "--json", expect=expect).stdout)
        assert not isinstance(document, dict) or document.get("ok", True) == (expect == 0)
        return document

    (source / ODD).write_text("data")
    put, = report("put", local, sender.mount)["files"]
    assert (exact(put, "source"), exact(put)) == (local, remote)
    got, = report("get", remote, site.directory("back"))["files"]
    assert (exact(got, "source"), exact(got)) == (remote, str(site.root / "back" / ODD))
    assert exact(report("ls")[0]) == exact(report("verify", remote)["files"][0]) == remote
    assert exact(report("sum", local)["files"][0]) == local
    assert exact(report("manifest", "--checksum", "md5", sender.mount)["files"][0], "name") == ODD
    assert exact(report("put", local + "x", sender.mount, expect=1)["failures"][0]) == local + "x"
    assert exact(report("discard", remote, expect=1)["failures"][0]) == remote
    assert report("forget", remote)["file_count"] == 1

    (receiver.export / ODD).unlink()
    (receiver.export / ODD / "in the way").mkdir(parents=True)
    shutil.copy(local, remote)
    assert exact(report("wait", expect=1)["failures"][0]) == remote
    status = report("status")["mounts"][0]
    assert (exact(status), exact(status["troubled"][0])) == (str(sender.mount), remote)
    assert report("retry")["file_count"] == 1
    assert {"grade": "ok"}.items() <= report("doctor", "--config", sender.config_file)["checks"][0].items()
    sender.stop()
    assert "no daemon answers" in report("wait", expect=4)["error"]


def test_python_calls_return_only_on_success(penstock, site, source, receiver):
    sender = site.sender(receiver, mount={"checksums": ["md5"]})
    at = {"socket": sender.config["socket"]}
    for name in (ODD, "-", "skipped.o"):
        (source / name).write_text("data")

    copy = penstock.put(source, sender.mount, recursive=True, exclude="*.o", remove_source=0, **at)
    assert sorted(file.source for file in copy.files) == sorted([f"{source}/{ODD}", f"{source}/-"]) and copy.size == 8
    assert penstock.put(source, sender.mount / "source", files=[ODD], update=True, **at).skipped == 1
    assert penstock.put(source, sender.mount / "source", files=[], **at).files == ()
    assert penstock.wait(sender.mount / "source", strict=True, **at) == ()
    file, = penstock.list(os.fsencode(sender.mount / "source" / ODD), state="delivered", **at)
    assert file.checksums == {"md5": hashlib.md5(b"data").hexdigest()} and file.delivered_at.year > 2000
    assert penstock.get(file.path, site.root / "back", **at).size == 4
    assert penstock.status(**at)["mounts"][0]["files"]["delivered"] == 2

    with pytest.raises(penstock.Error, match="No such file") as raised:
        penstock.put([source / "-", source / "missing"], sender.mount, **at)
    assert [failure.path for failure in raised.value.failures] == [f"{source}/missing"]
    with pytest.raises(ValueError):
        penstock.wait([], **at)
    sender.cli("pause")
    (sender.mount / "waits").write_text("data")
    with pytest.raises(penstock.TimedOut, match="paused"):
        penstock.wait(timeout=0, **at)
    with pytest.raises(penstock.Unreachable):
        penstock.list(socket=site.root / "nothing")


def test_python_puts_to_an_address(penstock, site, source, monkeypatch):
    route = Route(site, "address")
    monkeypatch.chdir(source)
    (source / "-").write_text("data")
    file, = penstock.put("-", route.top, key=site.key_file, checksums="adler32").files
    assert file.checksums == {"adler32": "0400019b"} and (route.export / "-").read_text() == "data"


def test_python_package_installs_with_pip(site):
    shutil.copytree(PACKAGE, site.root / "checkout")
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", site.root / "target",
        site.root / "checkout")
    run(sys.executable, "-c", "import penstock; penstock.wait", cwd=site.root / "target")
    version = run(environment.BIN / "penstock", "--version").stdout.split()[1]
    assert (site.root / "target/penstock/py.typed").exists()
    assert (site.root / f"target/penstock-{version}.dist-info").exists()
