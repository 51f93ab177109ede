"""What `cmake --install` and the Debian package provide, used from outside the checkout."""

import os
import re
import sys

import pytest

from harness import environment, require_tools, run
from harness.package import BUILD, debian_package

REPOSITORY = environment.REPOSITORY
PENSTOCK = environment.BIN / "penstock"


@pytest.fixture
def prefix(site):
    run("cmake", "--install", BUILD, "--prefix", site.root / "prefix")
    return site.root / "prefix"


def manual(name):
    return (REPOSITORY / "packaging/man" / name).read_text().replace(r"\-", "-")


def test_package_does_the_main_job(site, monkeypatch):
    package = debian_package()
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    for name in ("fuse3", "libfuse3-3", "libibverbs1", "librdmacm1", "ibverbs-providers", "liburing2", "libssl3"):
        assert re.search(rf"(^|, ){name}\b", depends), depends
    run("dpkg-deb", "--extract", package, site.root / "unpacked")
    for module in ("daemon", "environment"):
        monkeypatch.setattr(f"harness.{module}.BIN", site.root / "unpacked/usr/bin")
    receiver = site.receiver()
    sender = site.sender(receiver)
    assert os.readlink(f"/proc/{sender.process.pid}/exe").endswith("unpacked/usr/bin/penstockd")
    run("cp", __file__, sender.mount / "file")
    sender.wait()
    run("cmp", __file__, receiver.export / "file")
    run(sys.executable, "-c", "import penstock; penstock.wait(strict=True)",
        cwd=site.root / "unpacked/usr/lib/python3/dist-packages",
        env={"PATH": site.root / "unpacked/usr/bin", "PENSTOCK_SOCKET": sender.config["socket"]})


def test_lintian_finds_no_error_but_the_missing_licence():
    require_tools("lintian")
    report = run("lintian", "--display-level", "=error", debian_package(), expect=None).stdout
    assert report == "E: penstock: no-copyright-file\n"


def test_users_build_needs_no_test_library_and_does_not_stop_at_a_warning(site):
    run("cmake", "-S", REPOSITORY, "--preset", "release", "-B", site.root, "-DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON")
    assert not re.search("-Werror|-lsystemd|gtest", (site.root / "build.ninja").read_text())


def test_outside_project_links_the_library_and_waits(site, prefix, sender, receiver):
    sanitizers = re.search(r"PENSTOCK_SANITIZE:STRING=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    run("cmake", "-S", prefix / "share/penstock/wait-for", "-B", site.root / "outside", f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror {sanitizers and '-fsanitize=' + sanitizers}")
    run("cmake", "--build", site.root / "outside")
    program, env = site.root / "outside/wait-for", {"PENSTOCK_SOCKET": sender.config["socket"]}
    (sender.mount / "file").write_bytes(b"data")
    assert run(program, sender.mount / "file", env=env).stdout.split()[0] == sender.ls()["file"]["digest"]
    assert (receiver.export / "file").read_bytes() == b"data"
    assert "not in a mount" in run(program, site.root, env=env, expect=1).stderr


@pytest.mark.parametrize("receive_only", [False, True])
def test_unit_passes_systemd_analyze(prefix, receive_only):
    require_tools("systemd-analyze", "man")
    unit = prefix / "lib/systemd/system/penstock.service"
    unit.write_text(unit.read_text().replace("=penstockd --", f"={prefix}/bin/penstockd --"))
    if receive_only:
        unit.with_suffix(".service.d").mkdir()
        (prefix / "share/penstock/receive-only.conf").rename(unit.with_suffix(".service.d") / "receive-only.conf")
    assert run("systemd-analyze", "verify", unit, env={"MANPATH": prefix / "share/man"}).output == ""


def completions(*words):
    script = 'source "$0"; COMP_WORDS=(penstock "$@"); COMP_CWORD=$#; _penstock; echo "${COMPREPLY[@]}"'
    return run("bash", "-c", script, REPOSITORY / "packaging/completion.bash", *words).stdout.split()


def test_every_command_and_flag_is_in_the_manuals_and_the_completion():
    commands = re.findall(r"^  (\w+) ", run(PENSTOCK, "--help").stdout.partition("Subcommands")[2], re.M)
    assert sorted(completions("--socket", "/s", "")) == sorted(commands) and "wait" in commands
    guide = (REPOSITORY / "docs/commands.md").read_text()
    for command in commands:
        flags = set(re.findall(r"--[\w-]+", run(PENSTOCK, command, "--help").stdout)) - {"--help"}
        assert flags == set(completions(command, "--")) - {"--help", "--socket"}
        for word in (command, *flags):
            assert word in manual("penstock.1") and word in guide, word


def test_every_key_is_in_the_manuals():
    keys = re.findall(r'\{"(\w+)", \w+\(', (REPOSITORY / "daemon/config/keys.cc").read_text())
    assert "spool_limit" in keys
    guide = (REPOSITORY / "docs/configuration.md").read_text()
    for key in keys:
        assert f".BR {key} " in manual("penstock.toml.5") and f"| `{key}` |" in guide, key


@pytest.mark.parametrize("program", ["penstock", "penstockd"])
def test_help_and_version(program):
    assert "Usage" in run(environment.BIN / program, "--help").stdout
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", run(environment.BIN / program, "--version").stdout)
