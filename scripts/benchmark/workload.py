"""Work that a shell would do too slowly. It is copied to a host and run there, so it imports nothing of ours.

  write SHAPE DIRECTORY FIRST COUNT SECONDS   writes files until SECONDS have passed, and prints how many
  check SHAPE DIRECTORY COUNT                 fails unless the directory holds just those files
  rename PATH COUNT LAST_PATH                 renames a file COUNT times, never twice to one name
"""

import os
import sys
import time
from collections.abc import Iterator

FILE_BYTES = 16
FILES_PER_DIRECTORY = 1000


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
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
