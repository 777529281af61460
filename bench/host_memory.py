"""Controls what the system keeps of a file, and how much memory a server may have."""

import ctypes
import mmap
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

CGROUPS = Path("/sys/fs/cgroup")


class NoMemoryLimit(RuntimeError):
    def __init__(self, reason: object) -> None:
        super().__init__(f"no memory limit can be set here ({reason})")


def cached_bytes(path: Path) -> int:
    """Of a file, in the page cache."""
    mapping = np.memmap(path, mode="r")
    pages = np.zeros(-(-mapping.size // mmap.PAGESIZE), np.uint8)
    if ctypes.CDLL(None, use_errno=True).mincore(mapping.ctypes, ctypes.c_size_t(mapping.size), pages.ctypes) != 0:
        raise OSError(ctypes.get_errno(), "mincore failed", path)
    return int(np.count_nonzero(pages & 1)) * mmap.PAGESIZE


def drop_from_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_into_page_cache(path: Path, attempts: int = 3) -> None:
    """A reading can push out the file's own first pages, until the system has seen them used twice."""
    buffer = bytearray(1 << 20)
    while (missing := path.stat().st_size - cached_bytes(path)) > 0:
        if (attempts := attempts - 1) < 0:
            raise RuntimeError(f"the page cache has no room for {missing >> 20} MiB of {path}")
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


@contextmanager
def memory_limit(limit: int) -> Iterator[list[str]]:
    """Gives words to put before a command, which then has so many bytes for its own memory and the files that it reads.

    Pages that are cached already stay on the account of whoever read them first.
    """
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if "memory" in controllers.split(","):
            with child_cgroup(CGROUPS / "memory" / group.lstrip("/"), limit) as prefix:
                yield prefix
            return
    yield systemd_scope(limit)


@contextmanager
def child_cgroup(parent: Path, limit: int) -> Iterator[list[str]]:
    """For cgroups of version 1."""
    folder = parent / f"quire-bench-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError as error:
        raise NoMemoryLimit(error) from error
    try:
        (folder / "memory.limit_in_bytes").write_text(str(limit))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(folder / "cgroup.procs")]
    finally:
        folder.rmdir()


def systemd_scope(limit: int) -> list[str]:
    """For version 2, in which a cgroup that has processes cannot limit its children. A scope ends with its command."""
    manager = "--user" if os.geteuid() else "--system"
    prefix = ["systemd-run", manager, "--scope", "--quiet", "--collect", f"--property=MemoryMax={limit}"]
    # systemd ignores the limit where it has not been given the controller, and then this file is missing.
    probe = ["sh", "-c", f'cat "{CGROUPS}$(sed -n s/^0:://p /proc/self/cgroup)/memory.max"']
    try:
        subprocess.run([*prefix, *probe], capture_output=True, text=True, check=True)
    except FileNotFoundError as error:
        raise NoMemoryLimit(error) from error
    except subprocess.CalledProcessError as error:
        raise NoMemoryLimit(error.stderr.strip()) from error
    return prefix
