"""Work that a shell would do too slowly. It is copied to a host and run there, so it imports nothing of ours.

  write SHAPE DIRECTORY FIRST COUNT SECONDS   writes files until SECONDS have passed, and prints how many
  check SHAPE DIRECTORY COUNT                 fails unless the directory holds just those files
  rename PATH COUNT LAST_PATH                 renames a file COUNT times, never twice to one name
  rewrite SOURCE TARGET                       copies a file, and puts its header and middle right only at the end
  watch DIRECTORY SECONDS                     prints each new peak of the bytes that its files take on the disk
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

FILE_BYTES = 16
FILES_PER_DIRECTORY = 1000
COPY_BYTES = 1 << 20
REWRITTEN_BYTES = 4096
WATCH_INTERVAL_SECONDS = 0.02


def content(number: int) -> bytes:
    return f"{number:0{FILE_BYTES - 1}}\n".encode()


def visit(shape: str, numbers: range, make_directories: bool) -> Iterator[int]:
    """Yields each number while the working directory is that of its file.

    "flat" is one directory, "wide" has one for each FILES_PER_DIRECTORY files, and "deep" has a level for each file.
    """
    def enter(path: str) -> None:
        if make_directories:
            os.mkdir(path)
        os.chdir(path)

    top = os.getcwd()
    for number in numbers:
        if shape == "deep":
            enter("d")
        elif shape == "wide" and number % FILES_PER_DIRECTORY == 0:
            enter(f"{top}/d{number // FILES_PER_DIRECTORY}")
        yield number


def write(shape: str, numbers: range, seconds: float) -> int:
    deadline = time.monotonic() + seconds
    written = 0
    for number in visit(shape, numbers, make_directories=True):
        file = os.open(f"f{number}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.write(file, content(number))
        os.close(file)
        written += 1
        if time.monotonic() > deadline:
            break
    return written


def count_files() -> int:
    """Not by os.walk, which recurses."""
    count, directories = 0, ["."]
    while directories:
        for entry in os.scandir(directories.pop()):
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry.path)
            else:
                count += 1
    return count


def check(shape: str, count: int) -> None:
    if (found := count_files()) != count:
        sys.exit(f"it has {found} files instead of {count}")
    for number in visit(shape, range(count), make_directories=False):
        with open(f"f{number}", "rb") as file:
            if file.read() != content(number):
                sys.exit(f"f{number} has other bytes")


def rename(path: str, count: int, last_path: str) -> None:
    paths = [path, *(f"{path}-{number}" for number in range(1, count)), last_path]
    for old, new in zip(paths, paths[1:]):
        os.rename(old, new)


def rewrite(source_path: str, target_path: str) -> None:
    size = os.path.getsize(source_path)
    places = (0, size // 2 // COPY_BYTES * COPY_BYTES)
    buffer = bytearray(COPY_BYTES)
    with open(source_path, "rb") as source, open(target_path, "wb") as target:
        for offset in range(0, size, COPY_BYTES):
            count = source.readinto(buffer)
            if offset in places:
                buffer[:REWRITTEN_BYTES] = b"?" * REWRITTEN_BYTES
            target.write(memoryview(buffer)[:count])
        for offset in places:
            target.seek(offset)
            target.write(os.pread(source.fileno(), REWRITTEN_BYTES, offset))


def disk_bytes(directory: str) -> dict[str, int]:
    sizes = {}
    for entry in os.scandir(directory):
        with contextlib.suppress(FileNotFoundError):
            sizes[entry.name] = entry.stat().st_blocks * 512
    return sizes


def watch(directory: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    peak = -1
    while time.monotonic() < deadline:
        # A scan is not atomic. What two scans both see was there at the moment between them.
        first, second = disk_bytes(directory), disk_bytes(directory)
        if (used := sum(min(size, second.get(name, 0)) for name, size in first.items())) > peak:
            peak = used
            print(peak, flush=True)
        time.sleep(WATCH_INTERVAL_SECONDS)


def main() -> None:
    match sys.argv[1:]:
        case ["write", shape, directory, first, count, seconds]:
            os.chdir(directory)
            print(write(shape, range(int(first), int(first) + int(count)), float(seconds)))
        case ["check", shape, directory, count]:
            os.chdir(directory)
            check(shape, int(count))
        case ["rename", path, count, last_path]:
            rename(path, int(count), last_path)
        case ["rewrite", source, target]:
            rewrite(source, target)
        case ["watch", directory, seconds]:
            watch(directory, float(seconds))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
