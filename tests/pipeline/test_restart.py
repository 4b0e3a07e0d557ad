import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from segeval.commands.evaluate import evaluation
from segeval.results.store import read_records
from tests.support import SEGEVAL, Outcome, boxes, csv_files, read_csv, run_process, save

# The command, but with case 020 taking a minute.
STALLING = """
import time
from segeval.cli import main
from segeval.commands.evaluate import evaluation
score_masks = evaluation.score_masks
evaluation.score_masks = lambda case, settings: time.sleep(60) if case.name == "020" else score_masks(case, settings)
main()
"""

CRASHING = """
import os, signal
from segeval.cli import main
from segeval.commands.evaluate import evaluation
score_masks = evaluation.score_masks
def crash_on_some(case, settings):
    if case.name in ("011", "012"):
        os.kill(os.getpid(), signal.SIGKILL)
    if case.name == "013":
        raise MemoryError
    return score_masks(case, settings)
evaluation.score_masks = crash_on_some
main()
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def stalled(cohort, tmp_path):
    """A live run that has stored most of its cases."""
    command = [sys.executable, "-c", STALLING, *cohort, "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_until(lambda: len(read_records(tmp_path / "out")) >= 28)
            yield process
        finally:
            if is_alive(process.pid):
                os.killpg(process.pid, signal.SIGKILL)


def is_alive(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


def test_an_unchanged_rerun_scores_nothing_and_renews_the_summary(cohort, cli, tmp_path, expected_csvs, monkeypatch):
    cli(*cohort)
    os.utime(tmp_path / "out/summary.csv", (0, 0))
    os.utime(tmp_path / "pred/003.nii.gz")
    monkeypatch.setattr(evaluation, "score_masks", pytest.fail)
    assert "reused 30 of 30 cases" in cli(*cohort).stderr
    assert csv_files(tmp_path / "out") == expected_csvs
    newest = max(path.stat().st_mtime_ns for path in (tmp_path / "out").glob("*.*") if path.name[0] != ".")
    assert (tmp_path / "out/summary.csv").stat().st_mtime_ns == newest


def test_a_prediction_with_the_same_size_and_timestamp_is_rescored(cli, tmp_path):
    for name in "ab":
        save(tmp_path / f"ref/{name}.nii", boxes(np.s_[:4, :4, :4]))
        pred = save(tmp_path / f"pred/{name}.nii", boxes(np.s_[:4, :4, :4]))
    arguments = ["evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", tmp_path / "out"]
    cli(*arguments)
    before = pred.stat()
    save(pred, boxes(np.s_[2:6, :4, :4]))
    os.utime(pred, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert pred.stat().st_size == before.st_size
    assert "reused 1 of 2" in cli(*arguments).stderr
    assert [row["dice"] for row in read_csv(tmp_path / "out/cases.csv")] == ["1", "0.5"]


def test_other_settings_or_other_code_rescore_everything(cohort, cli, monkeypatch):
    cli(*cohort)
    assert "reused 30" in cli(*cohort, "--require", "fp>=0", "--jobs", 2).stderr
    assert "reused 0" in cli(*cohort, "--connectivity", 6).stderr
    monkeypatch.setattr("segeval.results.fingerprint.code_digest", lambda: "a later release")
    assert "reused 0" in cli(*cohort, "--connectivity", 6).stderr


def test_cases_that_are_gone_leave_no_trace_and_other_files_stay(cohort, cli, tmp_path):
    cli(*cohort, "--case-files", "--require", "fp>=0")
    theirs = [tmp_path / "out/notes.txt", tmp_path / "out/cases/mine.csv"]
    for path in theirs:
        path.write_text("mine")
    (tmp_path / "ref/004.nii.gz").unlink()
    assert cli(*cohort, "--case-files").status == 0
    assert (
        "004"
        not in {row["case"] for row in read_csv(tmp_path / "out/cases.csv")} | read_records(tmp_path / "out").keys()
    )
    assert [(tmp_path / "out" / name).exists() for name in ("cases/003.csv", "cases/004.csv", "gates.csv")] == [
        True,
        False,
        False,
    ]
    assert [path.read_text() for path in theirs] == ["mine"] * 2


def test_a_failed_rerun_removes_the_summary(cohort, cli, tmp_path):
    cli(*cohort)
    (tmp_path / "pred/004.nii.gz").write_bytes(b"")
    assert cli(*cohort).status == 1
    assert not (tmp_path / "out/summary.csv").exists()


@pytest.mark.parametrize("name", ["summary.csv", "cases.csv", "run.json"])
def test_someone_elses_file_is_never_replaced(cohort, cli, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    assert cli(*cohort, "--overwrite").status == 2
    assert [(path.name, path.read_text()) for path in (tmp_path / "out").iterdir()] == [(name, "mine")]


def test_a_result_cannot_name_files_outside_itself_for_removal(cohort, cli, tmp_path):
    cli(*cohort)
    run = json.loads((tmp_path / "out/run.json").read_text())
    run["files"] += ["../ref/001.nii.gz", str(tmp_path / "ref/002.nii.gz")]
    (tmp_path / "out/run.json").write_text(json.dumps(run))
    assert cli(*cohort).status == 0
    assert len(list((tmp_path / "ref").iterdir())) == 30


def test_the_masks_in_another_commands_folder_are_safe(cli, tmp_path):
    cli("phantom", "-o", tmp_path, "--cases", 2)
    before = sorted(tmp_path.rglob("*"))
    outcome = cli("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", tmp_path, "--overwrite")
    assert (outcome.status, "segeval phantom" in outcome.stderr) == (2, True)
    assert sorted(tmp_path.rglob("*")) == before


def test_another_cohort_needs_overwrite(cohort, cli, tmp_path, expected_csvs):
    cli(*cohort)
    other = [
        "evaluate",
        "-r",
        tmp_path / "ref/001.nii.gz",
        "-p",
        tmp_path / "pred/001.nii.gz",
        "--case",
        "x",
        *cohort[-2:],
    ]
    refused = cli(*other)
    assert (refused.status, "--overwrite" in refused.stderr) == (2, True)
    assert csv_files(tmp_path / "out") == expected_csvs
    assert cli(*other, "--overwrite").status == 0
    assert list(read_records(tmp_path / "out")) == ["x"]


def test_a_copy_without_the_hidden_marker_is_still_ours(cohort, cli, tmp_path):
    cli(*cohort)
    (tmp_path / "out/.segeval").unlink()
    assert "reused 30" in cli(*cohort).stderr


def test_a_spoilt_record_is_scored_again(cohort, cli, tmp_path, expected_csvs):
    cli(*cohort)
    records = tmp_path / "out/records.jsonl"
    records.write_bytes(records.read_bytes().replace(b'"tp":', b'"fp":', 1)[:-20])
    assert "damaged" in cli("summarize", tmp_path / "out", "-o", tmp_path / "again").stderr
    assert "reused 28 of 30" in cli(*cohort).stderr
    assert csv_files(tmp_path / "out") == expected_csvs


@pytest.mark.parametrize("cpus", ["1", "2"])
def test_a_worker_that_dies_fails_its_own_case_only(cohort, cli, tmp_path, expected_csvs, cpus):
    command, environment = [sys.executable, "-c", CRASHING, *cohort], os.environ | {"NCPUS": cpus}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    outcome = Outcome(done.returncode, done.stdout, done.stderr)
    assert (outcome.status, outcome.stderr.count("the worker died"), outcome.stderr.count("not enough memory")) == (
        1,
        1,
        1,
    )
    assert "1 more case: 012" in outcome.stderr
    assert {row["case"] for row in read_csv(tmp_path / "out/cases.csv") if row["status"] == "error"} == {
        "011",
        "012",
        "013",
    }
    assert "reused 27" in cli(*cohort).stderr
    assert csv_files(tmp_path / "out") == expected_csvs


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGTERM, os.killpg)]
)
def test_a_signal_stops_the_workers_and_keeps_what_is_done(stalled, cohort, cli, tmp_path, expected_csvs, number, send):
    send(stalled.pid, number)
    assert stalled.wait(30) == 128 + number
    assert not is_alive(stalled.pid)
    assert "Traceback" not in stalled.stderr.read()
    assert not (tmp_path / "out/summary.csv").exists()
    assert "reused 2" in cli(*cohort).stderr
    assert csv_files(tmp_path / "out") == expected_csvs


def test_a_second_run_is_refused_until_the_first_is_killed(stalled, cohort, cli):
    second = cli(*cohort)
    assert (second.status, "another segeval run" in second.stderr) == (2, True)
    stalled.kill()  # its stalled worker lives on
    stalled.wait()
    assert cli(*cohort).status == 0


def test_sigkill_at_20_seeded_moments_changes_no_byte(cohort, cli, tmp_path, expected_csvs):
    out, rng = tmp_path / "out", random.Random(4)
    for attempt in range(20):
        if attempt % 4:
            shutil.rmtree(out)
        # From the first write, through the scoring, to the writing of the tables.
        lines, delay_s = rng.choice([0, *range(1, 30, 3), 30, 30, 30]), rng.uniform(0, 0.03)
        with subprocess.Popen([*SEGEVAL, *cohort, "--quiet"], start_new_session=True) as process:

            def has_got_there(lines=lines, process=process):
                is_writing = (out / "records.jsonl").exists() and not (out / "summary.csv").exists()
                return process.poll() is not None or (
                    is_writing and (out / "records.jsonl").read_bytes().count(b"\n") >= lines
                )

            wait_until(has_got_there)
            time.sleep(delay_s)
            process.kill()
        left = csv_files(out)
        assert left.items() <= expected_csvs.items()
        assert "summary.csv" not in left or left == expected_csvs
        assert cli(*cohort).status == 0
        assert csv_files(out) == expected_csvs
        assert not list(out.glob("*.partial"))


def test_a_full_disk_leaves_the_stored_cases_usable(cohort, cli, tmp_path, expected_csvs):
    outcome = run_process(*cohort, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)))
    assert (outcome.status, "cannot be written" in outcome.stderr) == (1, True)
    assert not (tmp_path / "out/summary.csv").exists()
    stored = len(read_records(tmp_path / "out"))
    assert 0 < stored < 30
    assert f"reused {stored} of 30" in cli(*cohort).stderr
    assert csv_files(tmp_path / "out") == expected_csvs
