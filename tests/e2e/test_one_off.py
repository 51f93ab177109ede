"""`serve`, and `put` and `get` with a penstock:// address."""

import os
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

from harness import MIB,  Route, assert_same_tree, digest_of, environment, eventually, run, shell, write_noise
from harness.files import MIXED_TREE, names_in

PENSTOCK = environment.BIN / "penstock"
USER = 60001


@pytest.fixture
def direct(site):
    return Route(site, "address")


def test_readme_copies_between_two_machines_as_an_ordinary_user_without_fuse(site, hosts):
    commands = re.search(r"```sh\n(mkdir incoming.*?)```", (environment.REPOSITORY / "README.md").read_text(), re.S)[1]
    keygen, serve, put = commands.splitlines()
    home = site.directory("home")
    shell(f"{MIXED_TREE}; mv in run42; chown -R {USER}:{USER} .", home)

    def on(host, command):
        return ["ip", "netns", "exec", host, "unshare", "--mount", "sh", "-ec",
                'mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3; cd "$0"; exec "$@"', home,
                "setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups",
                "env", "-i", f"PATH={site.public_bin}:/usr/bin", "HOME=/nonexistent",
                "sh", "-c", command.replace("penstock ", "exec penstock ", 1).replace("storage1", "192.0.2.2")]

    run(*on(hosts[1], keygen))
    server = site.spawn(*on(hosts[1], serve), stdout=subprocess.PIPE, text=True)
    assert re.fullmatch(rf"serving {home}/incoming as penstock://\S+:10480/incoming\n", server.stdout.readline())
    assert "delivered 5 files" in run(*on(hosts[0], put)).stdout
    assert_same_tree(home / "incoming/run42", home / "run42", times=True)
    run(*on(hosts[0], "penstock get -r --key key penstock://storage1/incoming/run42 back"))
    assert_same_tree(home / "back", home / "run42", times=True)
    server.terminate()
    assert server.wait(30) == 0 and sorted(os.listdir(home)) == ["back", "incoming", "key", "run42"]


@pytest.mark.verbs
def test_tree_goes_there_and_back_with_modes_times_and_holes(site, source):
    export, address = site.directory("incoming"), site.free_address()
    server = site.spawn(PENSTOCK, "serve", "--key", site.key_file, "--listen", address, export, stdout=subprocess.PIPE,
                        env={**os.environ, "TMPDIR": site.directory("tmp")})
    server.stdout.readline()
    shell(f"{MIXED_TREE}; chmod 700 in/sub; touch -d 2020-01-01 in/sub; touch in/$'odd\\n\\xff'", source)
    top = f"penstock://{address}/incoming"
    run(PENSTOCK, "put", "-rP", "--encrypt", "--key", site.key_file, source / "in", f"{top}//a/./b/")
    assert_same_tree(export / "a/b", source, times=True)
    run(PENSTOCK, "get", "-r", "--key", site.key_file, f"{top}/a/b/in", site.directory("back"))
    assert_same_tree(site.root / "back", source, times=True)
    for copy in (export / "a/b/in", site.root / "back/in"):
        assert (copy / "sparse").stat().st_blocks * 512 < 2 * MIB
        assert (copy / "sub").stat().st_mtime == (source / "in/sub").stat().st_mtime
    server.send_signal(signal.SIGINT)
    assert server.wait(30) == 0 and os.listdir(site.root / "tmp") == []


def test_private_directory_is_never_open_and_markers_come_last(direct, source):
    shell("mkdir -m 700 run; for i in $(seq 200); do mkdir -m 700 run/$i; echo $i >run/$i/f; done; touch run/DONE",
          source)
    put = direct.start_put("-r", source / "run", direct.top)
    while put.poll() is None:
        is_announced = (direct.export / "run/DONE").exists()
        assert {path.stat().st_mode & 0o777 for path in direct.export.glob("run/*/") if path.is_dir()} <= {0o700}
        assert not is_announced or len(list(direct.export.glob("run/*/f"))) == 200
    assert put.returncode == 0
    assert_same_tree(direct.export, source)


def test_failure_keeps_its_source_and_withholds_the_marker(direct, source):
    shell("mkdir -p run/d; echo a >run/a; echo b >run/b; echo c >run/d/c; touch run/DONE", source)
    shell("mkdir -p run/a/occupied; touch run/d", direct.export)
    report = direct.put("-r", "--remove-source", source / "run", direct.top, expect=1)
    assert not report["ok"] and "it is a marker" in report["stderr"]
    assert names_in(source / "run") == ["DONE", "a", "d", "d/c"]
    assert names_in(direct.export / "run") == ["a", "a/occupied", "b", "d"]


def test_each_mistake_is_named_and_nothing_is_sent(site, direct, source):
    (source / "f").write_text("data")
    key, top, host = site.key_file, direct.top, direct.top.removesuffix("/data")
    for arguments, message in [
        (["put", "f", top], "needs --key"),
        (["put", "--key", "nothing", "f", top], "nothing"),
        (["put", "--key", site.new_key("other"), "f", top], "key"),
        (["put", "--key", key, "f", host], "is not penstock://HOST"),
        (["put", "--key", key, "f", f"{host}/elsewhere/"], 'no export "elsewhere"'),
        (["put", "--key", key, "f", f"{top}/../f"], '".."'),
        (["put", "--key", key, "f", f"{top}/missing/"], "--parents"),
        (["put", "--key", key, "f", f"penstock://{site.free_address()}/data"], "refused"),
        (["put", "--key", key, f"{top}/f", top], "is an address"),
        (["put", "--key", key, "f", "."], "for a penstock:// address"),
        (["get", "--key", key, f"{top}/missing", "."], "no such name"),
        (["serve", "--key", key, "--listen", site.free_address(), "missing"], "missing"),
        (["serve", "--key", key, "--listen", direct.receiver.address, "."], "in use"),
    ]:
        assert message in run(PENSTOCK, *arguments, cwd=source, expect=1).stderr, arguments
    assert names_in(direct.export, temporaries=True) == [] and names_in(source) == ["f"]
    run(PENSTOCK, "put", "--key", key, "--timeout", "0.3", "f", f"penstock://{site.free_address()}/x", cwd=source,
        expect=3)


def test_put_needs_no_browsing_and_get_says_that_it_does(site, source):
    route = Route(site, "address", export={"allow_browse": False})
    (source / "f").write_text("data")
    assert route.sent(source / "f", route.top) == ["f"]
    assert "allow_browse" in run(*route.command("get", f"{route.top}/f", source / "g"), expect=1).stderr


def test_receiver_of_release_1_is_named(site, release_1, source):
    receiver = site.receiver(programs=release_1)
    (source / "f").write_text("data")
    assert "older release" in run(PENSTOCK, "put", "--key", site.key_file, source / "f",
                                  f"penstock://{receiver.address}/data", expect=1).stderr


def test_put_outlasts_a_killed_receiver(site, source):
    route = Route(site, "address", proxy=True)
    digest = write_noise(source / "f", 24 * MIB)
    route.proxy.limit_bytes = 12 * MIB
    put = route.start_put("--remove-source", source / "f", route.top)
    eventually(lambda: route.proxy.forwarded_bytes >= route.proxy.limit_bytes, "a part to arrive")
    route.receiver.kill()
    assert (source / "f").exists()
    route.proxy.limit_bytes = None
    route.proxy.cut()
    route.receiver.start()
    assert put.wait(60) == 0 and digest_of(route.export / "f") == digest
    assert names_in(route.export, temporaries=True) == ["f"] and not (source / "f").exists()


@pytest.mark.parametrize("victim", ["command", "sender"])
def test_sender_and_command_end_together(site, source, victim):
    route = Route(site, "address", proxy=True)
    write_noise(source / "f", 8 * MIB)
    route.proxy.limit_bytes = MIB
    put = route.start_put("--remove-source", source / "f", route.top)
    eventually(lambda: route.proxy.forwarded_bytes >= MIB, "the put to stall")
    sender = int(Path(f"/proc/{put.pid}/task/{put.pid}/children").read_text())
    ended = os.pidfd_open(sender)
    os.kill(put.pid if victim == "command" else sender, signal.SIGKILL)
    assert put.wait(30) == (-signal.SIGKILL if victim == "command" else 4)
    assert select.select([ended], [], [], 30)[0] and (source / "f").exists()
    os.close(ended)


def test_the_same_command_twice_at_once(direct, source):
    digest = write_noise(source / "f", 20 * MIB)
    puts = [direct.start_put(source / "f", direct.top) for _ in range(3)]
    assert [put.wait(60) for put in puts] == [0, 0, 0]
    assert digest_of(direct.export / "f") == digest and names_in(direct.export, temporaries=True) == ["f"]
