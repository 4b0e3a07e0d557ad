"""On a real Slurm. Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2."""

import subprocess
import sys
import tempfile

import pytest

import segeval
from tests.support import ROOT, blobs, csv_files, save_cohort

pytestmark = pytest.mark.slurm

CANCEL_AND_RESUBMIT = """
finish() { while squeue --noheader | grep -q .; do sleep 0.2; done; }
docs/examples/submit.sh ref pred out 3
until [ -s out/shards/2-of-3/records.jsonl ]; do sleep 0.02; done
scancel "$(squeue --noheader --array --format=%i | grep '_2$')"
finish
test ! -e out/summary.csv
docs/examples/submit.sh ref pred out 3 2
finish
"""


def with_slurm(*command):
    with tempfile.TemporaryDirectory() as state:  # a short path, for the sockets
        node = ["unshare", "--net", ROOT / "tests/examples/with_slurm.sh", state]
        done = subprocess.run([*node, *command], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_an_array_with_one_task_cancelled_and_resubmitted(workplace):
    masks = [blobs(seed, (128, 128, 96), smoothness=2) for seed in range(4)]
    folders = save_cohort(workplace, {f"c{n}": (masks[n % 4], masks[n % 3]) for n in range(60)})
    with_slurm("bash", "-e", "-c", CANCEL_AND_RESUBMIT)
    logs = "".join(path.read_text() for path in workplace.glob("slurm-*.out"))
    assert "error: stopped" in logs
    assert "Rerun --shard 2/3" in logs
    assert "reused" in logs
    segeval.evaluate(*folders, out="whole")
    assert csv_files(workplace / "out") == csv_files(workplace / "whole")


def test_dask_jobqueue(workplace):
    with_slurm(sys.executable, "docs/examples/jobqueue.py", "sample_data/ref", "sample_data/pred", "out", "lo")
    segeval.evaluate("sample_data/ref", "sample_data/pred", out="whole")
    assert csv_files(workplace / "out") == csv_files(workplace / "whole")
