"""The cores and memory that this process may use, which a container's cgroup can lower."""

import ctypes
import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_OWN_PAGES = Path("/proc/self/statm")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# For the interpreter, the kernels' code and gRPC's buffers.
_PROCESS_BYTES = 400 << 20
_STEP_BYTES = 32 << 20


def usable_memory(root: Path = _CGROUP_ROOT, own: Path = _OWN_CGROUPS) -> int:
    limits = [
        int(fields[0])
        for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes"))
        for folder in _cgroup_folders(root, own, controller)
        if (fields := _numbers(folder / name))
    ]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def usable_cores(root: Path = _CGROUP_ROOT, own: Path = _OWN_CGROUPS) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [_numbers(folder / "cpu.max") for folder in _cgroup_folders(root, own, "")]
    for folder in _cgroup_folders(root, own, "cpu"):
        quotas.append(
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
    return min([cores or 1, *(math.ceil(q[0] / q[1]) for q in quotas if len(q) == 2)])


def tune_allocator(trim_threshold: int = 128 << 20) -> None:
    """Stops glibc from returning each chunk's memory to the kernel and faulting it in again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, trim_threshold)


class Heap:
    """glibc keeps what is freed in the middle of its heap, where a larger tensor cannot use it."""

    def __init__(self, most_bytes: int) -> None:
        self._ceiling = most_bytes + _PROCESS_BYTES
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        self._granted = self._after_trim = 0

    def make_room(self, size: int) -> None:
        """Returns those pages to the kernel if `size` more bytes would pass the ceiling."""
        self._granted += max(size, 1 << 20)
        if self._trim is None or self._granted < _STEP_BYTES:
            return
        self._granted, used = 0, _private_bytes()
        if used + size <= self._ceiling:
            self._after_trim = 0
        # What stayed after the last trim is in use, and trimming again would only cost page faults.
        elif used > self._after_trim + _STEP_BYTES:
            self._trim(0)
            self._after_trim = _private_bytes()


def _private_bytes() -> int:
    _, resident, shared, *_ = _numbers(_OWN_PAGES) or (0, 0, 0)
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def _cgroup_folders(root: Path, own: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it. The controller is "" for cgroup v2."""
    for line in _text(own).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            yield from (root / controller / part for part in (relative, *relative.parents))


def _numbers(path: Path) -> list[int]:
    """Empty if the file is missing or says that there is no limit."""
    fields = _text(path).split()
    return [int(field) for field in fields] if all(field.isdigit() for field in fields) else []


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
