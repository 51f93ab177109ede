"""`checksums`, `manifest`, and the tools that must agree with them."""

import hashlib
import json
import os
import random
import zlib

import pytest

from harness import KIB, MIB, Route, eventually, noise, require_tools, run, shell, write_noise

KINDS = ["adler32", "crc32c", "md5", "sha256", "xxh128"]
CHECKERS = {"md5": "md5sum", "sha256": "sha256sum", "xxh128": "xxhsum"}


def manifest(sender, kind, path="", **options):
    return sender.cli("manifest", "--checksum", kind, sender.mount / path, **options)


def check_manifests(sender, directory):
    """With the standard tools, on the files in `directory`."""
    require_tools(*CHECKERS.values())
    for kind, tool in CHECKERS.items():
        run(tool, "-c", "--strict", "-", input=manifest(sender, kind).stdout, cwd=directory)
    lines = manifest(sender, "adler32").stdout.splitlines()
    assert lines == [f"{zlib.adler32((directory / name).read_bytes()):08x}  {name}"
                     for name in sorted(os.listdir(directory))]


def change_at_random(chance, paths):
    size = chance.choice([0, 1, 100, 70 * KIB, MIB, 3 * MIB + 1, 10 * MIB])
    data, offset = noise(size, chance.random()), chance.choice([0, 1, 4 * KIB, MIB - 1, 2 * MIB, 11 * MIB])
    how = chance.choice(["replace", "append", "append", "patch", "patch", "truncate", "zeros", "header"])
    for path in paths:
        with open(path, {"replace": "wb", "header": "wb", "append": "ab"}.get(how, "r+b"), buffering=0) as file:
            if how == "truncate":
                file.truncate(offset)
                continue
            if how in ("patch", "zeros"):
                file.seek(offset)
            file.write(bytes(size) if how == "zeros" else data)
            if how == "header":
                os.pwrite(file.fileno(), b"header", 0)


@pytest.mark.parametrize("seed", [pytest.param(1, marks=pytest.mark.verbs), 2, 3])
def test_standard_tools_agree_with_the_manifests_of_randomly_written_files(site, source, receiver, seed):
    sender = site.sender(receiver, mount={"checksums": KINDS, "spool_limit": "16MiB" if seed == 3 else None})
    chance, names = random.Random(seed), "abc"
    for name in names:
        for directory in (source, sender.mount):
            (directory / name).write_bytes(b"")
    for _ in range(2 if seed == 1 else 6):
        for name in chance.choices(names, k=5):
            change_at_random(chance, [source / name, sender.mount / name])
        sender.wait()
        check_manifests(sender, source)


def test_put_with_holes_and_the_published_check_values(site, source, receiver):
    sender = site.sender(receiver, mount={"checksums": KINDS})
    shell("printf 123456789 >check; truncate -s 70M holes; echo x >>holes; truncate -s 73M holes; "
          "echo x >near; truncate -s 5M near; echo y >>near", source)
    write_noise(source / "large", 20 * MIB)
    report = json.loads(sender.cli("put", "--json", *source.iterdir(), sender.mount).stdout)
    check_manifests(sender, source)
    assert sender.ls()["check"]["checksums"]["crc32c"] == "e3069283"
    assert {file["path"]: file["checksums"] for file in report["files"]} == {
        file["path"]: file["checksums"] for file in sender.ls().values()}
    for kind in KINDS:
        assert sender.cli("sum", "--checksum", kind, *sorted(os.listdir(source)), cwd=source).stdout == manifest(
            sender, kind).stdout


def test_file_that_comes_in_order_is_not_read_again(site, source, receiver):
    def read_bytes():
        with open(f"/proc/{receiver.process.pid}/io") as counts:
            return int(counts.readline().split()[1]) - receiver.status()["receiver"]["received_bytes"]

    sender = site.sender(receiver, mount={"checksums": ["sha256"], "live": ["*.log"], "live_interval": "10ms"})
    with open(sender.mount / "live.log", "wb", buffering=0) as log:
        def extend(data):
            log.write(data)
            eventually(lambda: (receiver.export / "live.log").exists()
                       and (receiver.export / "live.log").stat().st_size == log.tell(), "the log to grow")

        for data in (noise(24 * MIB), b"first\n"):
            extend(data)
        before = read_bytes()
        for number in range(3):
            extend(b"line %d\n" % number)
    write_noise(source / "put", 24 * MIB)
    sender.cli("put", source / "put", sender.mount)
    write_noise(sender.mount / "written", 24 * MIB + 5)
    sender.wait()
    assert read_bytes() - before < 12 * MIB
    run("sha256sum", "-c", input=manifest(sender, "sha256").stdout, cwd=receiver.export)


def test_damage_in_what_is_read_again_is_mended_and_not_summed(site, source):
    route = Route(site, "mount", proxy=True, mount={"checksums": ["md5"]})
    with open(source / "f", "wb") as file:
        file.seek(70 * MIB)
        file.write(noise(12 * MIB))
    route.proxy.limit_bytes = 8 * MIB
    put = route.start_put(source / "f", route.top)

    def damage_first_block():
        for temporary in route.export.iterdir():
            with open(temporary, "r+b") as file:
                return any(os.pread(file.fileno(), 99, 70 * MIB)) and os.pwrite(file.fileno(), b"damage", 70 * MIB)

    eventually(damage_first_block, "the first block")
    route.proxy.limit_bytes = None
    assert put.wait(60) == 0
    for directory in (source, route.export):
        run("md5sum", "-c", input=manifest(route.sender, "md5").stdout, cwd=directory)


def test_commit_log_has_them_also_for_a_rename_and_receipts_outlast_a_restart(site):
    receiver = site.receiver(export={"commit_log": site.root / "commits"})
    sender = site.sender(receiver, mount={"checksums": ["SHA-256"]})
    for step in ("echo data >a", "mv a b", "ln b c"):
        shell(step, sender.mount)
        sender.wait()
    expected = {"sha256": hashlib.sha256(b"data\n").hexdigest()}
    lines = [json.loads(line) for line in (site.root / "commits").read_text().splitlines()]
    assert [(line["event"], line["checksums"]) for line in lines] == [
        ("file", expected), ("rename", expected), ("link", expected)]
    sender.restart()
    assert [file["checksums"] for file in sender.ls().values()] == [expected, expected]


def test_manifest_escapes_names_and_is_relative_to_its_path(site, receiver):
    sender = site.sender(receiver, mount={"checksums": ["md5"]})
    (sender.mount / "d/sub").mkdir(parents=True)
    for name in ("-", "*star", " space", "back\\slash", "new\nline", "cr\r", "\udcff", "sub/f"):
        (sender.mount / "d" / name).write_bytes(os.fsencode(name))
    (sender.mount / "d/link").symlink_to("sub/f")
    sender.wait()
    assert run("md5sum", "-c", "--strict", input=manifest(sender, "md5", "d").stdout,
               cwd=receiver.export / "d").stdout.count(": OK") == 8
    assert manifest(sender, "md5", "d/sub/f").stdout.endswith("  f\n")


def test_manifest_fails_unless_it_is_complete_and_verify_fills_it_in(sender, receiver):
    shell("echo one >a; echo two >b", sender.mount)
    sender.wait()
    assert "verify --checksum md5" in manifest(sender, "md5", expect=1).stderr
    (receiver.export / "b").write_text("TWO\n")
    sender.cli("verify", "--checksum", "md5", sender.mount, expect=1)
    assert [list(file["checksums"]) for file in sender.ls().values()] == [["md5"], []]
    run("md5sum", "-c", input=manifest(sender, "md5", "a").stdout, cwd=receiver.export)
    with open(sender.mount / "a", "a") as file:
        file.write("more")
        file.flush()
        assert "is writing" in manifest(sender, "md5", "a", expect=1).stderr


def test_receiver_of_release_1_blocks_files_instead_of_dropping_their_checksums(site, release_1):
    receiver = site.receiver(programs=release_1)
    sender = site.sender(receiver, mount={"checksums": ["adler32"]})
    (sender.mount / "f").write_text("data")
    assert "takes no checksums" in sender.wait(expect=1).stderr and not (receiver.export / "f").exists()
