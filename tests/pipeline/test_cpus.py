import os

import pytest

from segeval.pipeline.workers import available_cpus

V1 = {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}
V2_ABOVE_US = {"proc/self/cgroup": "0::/job/step", "sys/fs/cgroup/job/cpu.max": "450000 100000"}


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ({}, {}, 16),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, {"NSLOTS": "undefined", "LSB_DJOB_NUMPROC": "0"}, 16),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1"}, {}, 16),
        (V1, {"SLURM_CPUS_PER_TASK": "8"}, 3),
        (V2_ABOVE_US, {}, 5),
        (V2_ABOVE_US, {"SLURM_CPUS_PER_TASK": "2", "SLURM_CPUS_ON_NODE": "4"}, 2),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, files, variables, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(os, "environ", variables)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_cpus(tmp_path) == expected
