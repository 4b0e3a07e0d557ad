import os
import subprocess
import sys
import threading

import pytest

from segeval.options.groups import RunOptions
from segeval.pipeline.workers import Executor, Failure
from tests.support import csv_files

# A script without a main guard, with a thread of its own, in which forking is an error.
UNGUARDED = """
import os, sys, threading
import segeval
print("the script ran")
threading.Thread(target=threading.Event().wait, daemon=True).start()
os.register_at_fork(before=lambda: print("forked"))
segeval.evaluate(*sys.argv[1:3], out=sys.argv[3], jobs=2, quiet=True)
"""


def process_id(task):
    if task == "crash":
        os._exit(9)
    return os.getpid()


def outcomes(tasks, jobs):
    with Executor(RunOptions(jobs=jobs)) as executor:
        return dict(executor.run(process_id, tasks, lambda task: []))


@pytest.fixture
def other_thread(monkeypatch):
    stop = threading.Event()
    thread = threading.Thread(target=stop.wait)
    thread.start()
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a process with threads was forked"))
    yield
    stop.set()
    thread.join()


def test_one_job_runs_in_the_callers_process():
    assert set(outcomes(range(20), jobs=1).values()) == {os.getpid()}


@pytest.mark.usefixtures("other_thread")
def test_a_process_with_threads_spawns_its_workers_and_a_crash_costs_one_task():
    found = outcomes([*range(4), "crash", *range(4, 9)], jobs=2)
    crash = found.pop("crash")
    assert isinstance(crash, Failure)
    assert "the worker died (exit status 9)" in crash.message
    assert len(found) == 9
    assert all(isinstance(pid, int) and pid != os.getpid() for pid in found.values())


@pytest.mark.usefixtures("other_thread")
def test_a_process_with_threads_runs_a_few_tasks_itself():
    assert set(outcomes(range(3), jobs=2).values()) == {os.getpid()}


def test_spawned_workers_need_no_main_guard_and_give_the_same_files(cohort, expected_csvs, tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    command = [sys.executable, script, *(tmp_path / name for name in ("ref", "pred", "out"))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "the script ran\n", "")
    assert csv_files(tmp_path / "out") == expected_csvs
