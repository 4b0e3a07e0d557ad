"""How many CPUs this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SCHEDULER_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
)


def available_cpus(root: Path = Path("/")) -> int:
    """The least of the affinity mask, the control groups' quotas and the scheduler's allocation."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += [int(text) for name in _SCHEDULER_VARIABLES if (text := os.environ.get(name, "")).isdecimal()]
    return min(limit for limit in (*limits, *_quotas(root)) if limit > 0)


def _quotas(root: Path) -> Iterator[int]:
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            groups.update((own, *own.parents))
    mount = root / "sys/fs/cgroup"
    for group in groups:
        for files in (
            [mount / group / "cpu.max"],
            [mount / "cpu" / group / f"cpu.cfs_{it}_us" for it in ("quota", "period")],
        ):
            with suppress(OSError, ValueError):  # no such controller, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                yield math.ceil(quota / period)
