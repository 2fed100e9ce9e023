"""The limits that a container or a batch job sets on this process.

psutil knows no control groups, and joblib and Dask read only the root group, which misses the
nested ones of Slurm and systemd. So the groups are read here.
"""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path, PurePosixPath

#: Stands for no limit on the number of processors.
_ANY_CORES = 1 << 16
_PROC = Path("/proc/self")


def _words(path: Path) -> list[str]:
    """Return the words in one of the kernel's files, or none if it cannot be read."""
    try:
        return os.fsdecode(path.read_bytes()).split()
    except OSError:
        return []


def _group_folders(controller: str) -> list[Path]:
    """Return this process's control groups and their ancestors, all of whose limits hold."""
    try:
        groups, mounts = (
            os.fsdecode((_PROC / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return []
    # Version 1 lists the controllers of each hierarchy; version 2 has one hierarchy and lists none.
    entries = [line.split(":", 2) for line in groups]
    own = {key: PurePosixPath(path) for _, keys, path in entries for key in keys.split(",")}
    folders = []
    for mount in map(str.split, mounts):
        (root, point), kind = mount[3:5], mount[mount.index("-") + 1]
        if kind == "cgroup2" or (kind == "cgroup" and controller in mount[-1].split(",")):
            group = own.get(controller if kind == "cgroup" else "", PurePosixPath(root))
            # A container mounts only its own part of the hierarchy.
            below = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            folders += [Path(point, part) for part in (below, *below.parents)]
    return folders


@functools.cache
def physical_memory() -> int:
    """Return the machine's memory in bytes, or what the control groups allow if that is less."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.virtual_memory().total)
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _group_folders("memory"):
        words = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdecimal()]
    return min(limits)


def free_address_space() -> float:
    """Return the bytes that `ulimit -v` and `ulimit -d` leave, or infinity."""
    free = math.inf
    if sys.platform != "win32":
        import resource

        # Each limit, and the field of `statm` that counts its pages in use.
        for kind, field in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                pages = sum(map(int, _words(_PROC / "statm")[field : field + 1]))
                free = min(free, max(limit - pages * resource.getpagesize(), 0))
    return free


@functools.cache
def cpu_quota() -> int:
    """Return how many processors' worth of time the control groups allow, rounded up."""
    cores = _ANY_CORES
    for folder in _group_folders("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        with contextlib.suppress(ValueError):  # the files are missing, or the quota is "max"
            quota, period = (int(word) for name in names for word in _words(folder / name))
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores
