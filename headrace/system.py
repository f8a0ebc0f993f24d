"""What the operating system says and allows. Every Linux-only call is here."""

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37

CAN_ADOPT = sys.platform == "linux"
_adopting = threading.Lock()


def usable_cores() -> int:
    """The cores that this process may use. torch would count the host's, even under a container's quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    quotas = cpu_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup").read_text())
    return min([len(os.sched_getaffinity(0)), *(max(1, int(quota)) for quota in quotas)])


def cpu_quotas(root: Path, membership: str) -> Iterator[float]:
    """In cores, of the process's control group and each one above it, in cgroup v2 or v1."""
    for line in membership.splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            base, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            base, files = root / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(name).relative_to("/")
        for folder in (group, *group.parents):
            with suppress(OSError):  # a container sees its own group as the root
                quota, period = " ".join((base / folder / file).read_text() for file in files).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def claim_disk_space(path: Path, size: int) -> None:
    """For the first `size` bytes of a sparse file. Raises OSError if the disk has no room."""
    if sys.platform == "linux":
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, size)


def keep_freed_memory() -> None:
    """Stops glibc from returning each batch's memory to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)


@contextmanager
def adopting_orphans() -> Iterator[None]:
    """Meanwhile, a descendant whose parent ends becomes this process's child. Raises OSError where it cannot."""
    if not CAN_ADOPT:
        raise OSError("only Linux has subreapers")
    libc, before = ctypes.CDLL(None), ctypes.c_int()
    with _adopting:
        if libc.prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(before)) or libc.prctl(_PR_SET_CHILD_SUBREAPER, 1):
            raise OSError("prctl was refused")
        try:
            yield
        finally:
            libc.prctl(_PR_SET_CHILD_SUBREAPER, before.value)
