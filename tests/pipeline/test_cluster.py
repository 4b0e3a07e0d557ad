import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import LocalCluster

from segeval.results import store
from tests.support import SEGEVAL, csv_files

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}


def test_dask_with_a_worker_killed_midway_changes_no_byte(cohort, cli, tmp_path, expected_csvs, monkeypatch):
    with LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **LOOPBACK) as cluster:
        victims, stored, as_line = [worker.pid for worker in cluster.workers.values()][:1], [], store._line

        def kill_a_worker_at_the_third(record):
            stored.append(record.case)
            if len(stored) == 3:
                os.kill(victims.pop(), signal.SIGKILL)
            return as_line(record)

        monkeypatch.setattr(store, "_line", kill_a_worker_at_the_third)
        monkeypatch.chdir(tmp_path)  # the workers began elsewhere
        outcome = cli("evaluate", "-r", "ref", "-p", "pred", "-o", "out", "--scheduler", cluster.scheduler_address)
    assert (outcome.status, victims, len(stored)) == (0, [], 30)
    assert csv_files(tmp_path / "out") == expected_csvs


def test_without_dask_the_extra_is_named(cohort, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    outcome = cli(*cohort, "--scheduler", "127.0.0.1:1")
    assert (outcome.status, "[dask]" in outcome.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_dask_leaves_the_workers_folder_alone_and_words_errors_as_a_local_run(cohort, cli, tmp_path, monkeypatch):
    (tmp_path / "pred/004.nii.gz").write_bytes(b"")
    with LocalCluster(n_workers=1, threads_per_worker=4, local_directory=tmp_path, **LOOPBACK) as cluster:
        began = str(Path.cwd())
        monkeypatch.chdir(tmp_path)
        cli("evaluate", "-r", "ref", "-p", "pred", "-o", "dask", "--scheduler", cluster.scheduler_address)
        with cluster.get_client() as client:
            assert list(client.run(os.getcwd).values()) == [began]
    cli("evaluate", "-r", "ref", "-p", "pred", "-o", "local")
    assert csv_files(tmp_path / "dask") == csv_files(tmp_path / "local")


SCHEDULER = f"""
import sys
from distributed import LocalCluster
cluster = LocalCluster(n_workers=0, threads_per_worker=1, processes=False, protocol="tcp", **{LOOPBACK})
print(cluster.scheduler_address, flush=True)
for line in sys.stdin:
    cluster.scale(1) if line == "work\\n" else cluster.close()
"""


@pytest.mark.parametrize("then", ["work", "close", "kill"])
def test_a_cluster_without_workers_or_a_lost_one_is_named(cohort, tmp_path, expected_csvs, then):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCHEDULER], cwd=tmp_path, **pipes) as scheduler:
        command = [*SEGEVAL, *cohort, "--quiet", "--scheduler", scheduler.stdout.readline().strip()]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            try:
                assert "has no workers" in run.stderr.readline()
                if then == "kill":
                    scheduler.kill()
                else:
                    print(then, file=scheduler.stdin, flush=True)
                errors = run.communicate(timeout=90)[1].splitlines()
            finally:
                run.kill()
                scheduler.kill()
    if then == "work":
        assert (run.returncode, csv_files(tmp_path / "out")) == (0, expected_csvs)
    else:
        assert (run.returncode, len(errors), "was lost" in errors[-1]) == (1, 1, True), "\n".join(errors)
