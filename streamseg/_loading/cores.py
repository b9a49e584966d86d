"""How many cores are this rank's to use."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MOST_DEFAULT_WORKERS = 8
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def default_workers() -> int:
    """This rank's share of the cores."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = _count("LOCAL_WORLD_SIZE")
    tasks = _step_tasks() or (1 if ranks else _count("SLURM_NTASKS_PER_NODE") or 1)
    # SLURM may have bound each task to cores of its own, which only the ranks inside that task share.
    of_task = min(allowed, _count("SLURM_CPUS_PER_TASK") or allowed) // max(ranks // tasks, 1)
    of_node = min([_count("SLURM_CPUS_ON_NODE") or allowed, *_quotas()]) // max(ranks, tasks)
    return max(min(of_task, of_node, MOST_DEFAULT_WORKERS), 1)


def _count(variable: str) -> int:
    """0 if it is not set to a number."""
    value = os.environ.get(variable, "").strip()
    return int(value) if value.isdecimal() else 0


def _step_tasks() -> int:
    """The tasks that `srun` started on this node, or 0. It writes 4, 4 and 3 as "4(x2),3"."""
    node = _count("SLURM_NODEID")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks)
    return 0


def _quotas() -> Iterator[int]:
    """The cores' worth of time that this process's cgroup, and each above it, may use."""
    for folder in _group_folders():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            with suppress(OSError, ValueError):  # no quota is no file, "max" or -1
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _group_folders() -> Iterator[Path]:
    """A container may see its own group at the top, under any name."""
    with suppress(OSError):
        for controllers, path in re.findall(r"^\d+:(.*?):/(.*)$", _OWN_GROUPS.read_text(), re.MULTILINE):
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(path)
                yield from (_GROUPS / controllers / group for group in (own, *own.parents))
