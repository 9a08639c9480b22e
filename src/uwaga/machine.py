"""The processor time and memory that this process may really use, which in a container is less than the host's."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from uwaga.errors import UwagaError

ROOT = Path("/")


def threads() -> int:
    """One for each physical core that we may run on, within the cgroup's quota, rounded down."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    counts = [allowed, psutil.cpu_count(logical=False) or allowed]
    for group in _groups("cpu"):
        match _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(quota // period)
    return max(1, min(counts))


def free_memory() -> int:
    """The bytes that can still be taken without swapping or passing a cgroup's limit."""
    amounts = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        for limit, usage, file_cache in (
            ("memory.max", "memory.current", ("active_file", "inactive_file")),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
        ):
            match _numbers(group / limit, group / usage):
                case [most, used]:
                    words = _words(group / "memory.stat")  # usage counts cached files, which the kernel gives back
                    cached = sum(int(words[at + 1]) for at, word in enumerate(words) if word in file_cache)
                    amounts.append(most - used + cached)
    return max(0, min(amounts))


def require_memory(what: str, needed: int, free: int, way_out: str) -> None:
    if needed > free:
        raise UwagaError(f"{what} needs {needed / 1e6:,.0f} MB of memory, but {free / 1e6:,.0f} MB is free; {way_out}")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of our cgroup and its ancestors, each of which may set a limit. See cgroups(7)."""
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (ROOT / "sys/fs/cgroup" / controllers / folder for folder in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in the files. "max" and -1, which mean no limit, are left out."""
    return [int(word) for file in files for word in _words(file) if word.isdigit()]


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
