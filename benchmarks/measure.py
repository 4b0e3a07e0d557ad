"""Timing a whole process, or a call within this one."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

SEGEVAL = [sys.executable, "-m", "segeval"]


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float  # of the largest process

    def __str__(self) -> str:
        return f"{self.wall_s:7.2f} s wall {self.cpu_s:7.2f} s CPU {self.peak_mb:6.0f} MB"


def process_cost(
    command: Sequence[object], *, repeats: int = 3, fresh: Path | None = None, one_core: bool = True
) -> Cost:
    """The quickest of some runs. `fresh` is removed before each, so that no result is reused."""
    costs = []
    for _ in range(repeats):
        if fresh is not None:
            shutil.rmtree(fresh, ignore_errors=True)
        # A child starts with its parent's peak memory, so a small process stands between.
        launcher = [sys.executable, "-S", __file__, str(int(one_core)), *map(str, command)]
        printed = subprocess.run(launcher, stdout=subprocess.PIPE, text=True, check=True).stdout
        costs.append(Cost(*map(float, printed.split())))
    return min(costs)


def call_cpu_s(call: Callable[[], object], *, repeats: int = 3) -> float:
    """The least CPU time of some calls, with that of the workers that they wait for."""
    times = []
    for _ in range(repeats):
        started = _cpu_s()
        call()
        times.append(_cpu_s() - started)
    return min(times)


def _cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)  # os.times() counts only whole ticks of 10 ms
    return time.process_time() + children.ru_utime + children.ru_stime


def _launch(command: list[str], *, one_core: bool) -> None:
    if one_core and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_mb)
    sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    _launch(sys.argv[2:], one_core=sys.argv[1] == "1")
