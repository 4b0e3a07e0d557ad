"""Ordinary slips with result folders: none may give a wrong number or lose work."""

import json
import os
import shutil
import time

import numpy as np
import pytest

from segeval.dataset.discovery import find_masks
from segeval.pipeline import pool, workers
from segeval.results import fingerprint
from segeval.results.store import read_records
from tests.support import boxes, read_csv, save

CUBE, SHIFTED = boxes(np.s_[:4, :4, :4]), boxes(np.s_[2:6, :4, :4])  # they share half: Dice 0.5
CASES = [f"c{n}" for n in range(5)]


@pytest.fixture(autouse=True)
def masks(tmp_path, monkeypatch):
    """Uncompressed, so that the two models' files have the same sizes."""
    monkeypatch.chdir(tmp_path)
    for case in CASES:
        for folder, mask in (("ref", CUBE), ("a", CUBE), ("b", SHIFTED)):
            save(tmp_path / f"{folder}/{case}.nii", mask)
    (tmp_path / "none.toml").write_text("# no rule")


@pytest.fixture
def evaluate(cli):
    return lambda *options, pred="a", out="res": cli("evaluate", "-r", "ref", "-p", pred, "-o", out, "-j1", *options)


def dice(folder):
    (row,) = (row for row in read_csv(folder / "summary.csv") if row["metric"] == "dice")
    return float(row["lesioned"]), int(row["lesioned_n"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".segeval"}


@pytest.mark.parametrize("second", ["b", "a"])
def test_a_shard_of_another_model_is_refused(evaluate, cli, tmp_path, second):
    for index in (1, 2, 3):
        evaluate("--shard", f"{index}/3")
    for case in CASES:  # with the old times, as `cp -p` may leave them
        before = (tmp_path / f"a/{case}.nii").stat()
        os.utime(save(tmp_path / f"{second}/{case}.nii", SHIFTED), ns=(before.st_atime_ns, before.st_mtime_ns))
    for index in (1, 3):
        evaluate("--shard", f"{index}/3", pred=second)
    os.utime("res/shards/2-of-3/run.json")  # a copy of the folder has any order of times
    outcome = cli("summarize", "res", "-o", "res", "--require", "dice>0.6")
    assert (outcome.status, outcome.stderr.rstrip().endswith("Rerun --shard 2/3.")) == (2, True)
    evaluate("--shard", "2/3", pred=second)
    assert cli("summarize", "res", "-o", "res").status == 0
    assert dice(tmp_path / "res") == (0.5, 5)


def test_shards_may_each_read_their_own_copy_of_the_masks(evaluate, cli, tmp_path):
    for index in (1, 2, 3):
        evaluate("--shard", f"{index}/3", pred=shutil.copytree("b", f"scratch{index}"))
        shutil.rmtree(f"scratch{index}")
    assert cli("summarize", "res", "-o", "res").status == 0
    assert dice(tmp_path / "res") == (0.5, 5)


def test_a_shard_reads_no_unchanged_mask_of_another(evaluate, monkeypatch):
    evaluate("--shard", "1/2")
    monkeypatch.setattr("segeval.results.joining.describe_inputs", pytest.fail)
    assert evaluate("--shard", "2/2").status == 0


def test_summarize_in_place_takes_the_cases_added_since(evaluate, cli, tmp_path):
    for cases, pred, expected in ((CASES[:3], "a", (1, 3)), (CASES[3:], "b", (0.8, 5))):
        for case in cases:
            evaluate("--case", case, pred=pred, out=f"res/{case}")
        assert cli("summarize", "res", "-o", "res").status == 0
        assert dice(tmp_path / "res") == expected


def test_a_single_case_of_an_earlier_model_is_refused(evaluate, cli, tmp_path):
    for case in CASES[:2]:
        evaluate("--case", case, out=f"res/{case}")
    time.sleep(0.02)  # longer than a tick of the file system's clock
    shutil.copytree("b", "a", dirs_exist_ok=True)
    assert cli("summarize", "res", "-o", "res").status == 0  # both are of the first model
    evaluate("--case", "c1", out="res/c1")
    assert "Rerun res/c0." in cli("summarize", "res", "-o", "res").stderr
    evaluate("--case", "c0", out="res/c0")
    assert cli("summarize", "res", "-o", "res").status == 0
    assert dice(tmp_path / "res") == (0.5, 2)


def test_subjects_given_to_the_shards_reach_the_summary(evaluate, cli, tmp_path):
    """Four images of one subject have Dice 1, and the other subject has 0.5."""
    shutil.copy("b/c4.nii", "a/c4.nii")
    (tmp_path / "sheet.csv").write_text("case,patient\nc0,x\nc1,x\nc2,x\nc3,x\nc4,y\n")
    for index in (1, 2):
        evaluate("--shard", f"{index}/2", "--metadata", "sheet.csv", "--subject", "patient")
    assert cli("summarize", "res", "-o", "res").status == 0
    assert dice(tmp_path / "res") == (0.75, 2)


def test_a_join_whose_parts_were_deleted_hides_no_new_result(evaluate, cli, tmp_path):
    for case in CASES[:2]:
        evaluate("--case", case, out=f"res/{case}")
    cli("summarize", "res", "-o", "res")
    shutil.rmtree("res/c0")
    assert cli("summarize", "res", "-o", "res").status == 0
    assert dice(tmp_path / "res") == (1, 2)
    evaluate("--case", "c2", out="res/c2")
    assert cli("summarize", "res", "-o", "res").status == 2
    evaluate("--case", "c0", out="res/c0")
    assert cli("summarize", "res", "-o", "res").status == 0
    assert dice(tmp_path / "res") == (1, 3)


@pytest.mark.parametrize(
    ("whole", "part"),
    [
        ("evaluate -r ref -p a", "evaluate -r ref -p a --case c0"),
        ("evaluate -r ref -p a", "evaluate -r ref/c0.nii -p a/c0.nii"),
        ("evaluate -r ref -p a", "summarize one"),
        ("apply-rules none.toml a", "apply-rules none.toml a/c0.nii"),
        ("volumes a", "volumes a/c0.nii"),
    ],
)
def test_a_part_of_the_cohort_does_not_replace_the_whole(evaluate, cli, tmp_path, whole, part):
    evaluate("--case", "c0", out="one")
    assert cli(*whole.split(), "-o", "res", "-j1").status == 0
    before = contents(tmp_path / "res")
    outcome = cli(*part.split(), "-o", "res")
    assert (outcome.status, "c1, c2, c3, c4" in outcome.stderr) == (2, True)
    assert contents(tmp_path / "res") == before
    assert cli(*part.split(), "-o", "res", "--overwrite").status == 0


def test_masks_that_have_moved_do_not_count_as_gone(evaluate, cli, tmp_path):
    evaluate()
    (tmp_path / "ref").rename("moved")
    assert cli("evaluate", "-r", "moved", "-p", "a", "--case", "c0", "-o", "res").status == 2
    assert list(read_records(tmp_path / "res")) == CASES


@pytest.mark.parametrize("has_marker", [True, False])
@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("evaluate -r ref -p a", "summary.csv"),
        ("apply-rules none.toml a", "c1.nii"),
        ("apply-rules none.toml a", "changes.csv"),
        ("raters a b", "consensus/c1.nii*"),
        ("edits --auto a --corrected b", "rules.toml"),
    ],
)
def test_an_edited_file_is_never_replaced(cli, tmp_path, command, file, has_marker):
    arguments = [*command.split(), "-o", "res", "-j1", "--overwrite"]
    assert [cli(*arguments).status for _ in range(2)] == [0, 0]
    (path,) = (tmp_path / "res").glob(file)
    path.write_bytes(path.read_bytes()[:-1] + b"\x02")
    if not has_marker:
        (tmp_path / "res/.segeval").unlink()
    before = contents(tmp_path / "res")
    outcome = cli(*arguments)
    assert (outcome.status, path.name in outcome.stderr) == (2, True)
    assert contents(tmp_path / "res") == before
    path.rename("mine")
    assert cli(*arguments).status == 0


def test_an_edited_methods_paragraph_is_never_replaced(evaluate, cli, tmp_path):
    evaluate("--report", "--metrics", "dice")
    (tmp_path / "res/paper/methods.md").write_text("mine")
    before = contents(tmp_path / "res")
    assert [evaluate().status, cli("report", "res").status, cli("summarize", "res", "-o", "res").status] == [2, 2, 2]
    assert contents(tmp_path / "res") == before


@pytest.mark.parametrize("is_corrected", [True, False])
def test_a_folder_without_digests_is_judged_by_its_times(cli, tmp_path, is_corrected):
    arguments, out = ("apply-rules", "none.toml", "a", "-o", "res", "-j1"), tmp_path / "res"
    cli(*arguments)
    run = json.loads((out / "run.json").read_text())
    del run["file_sha256"]
    (out / "run.json").write_text(json.dumps(run))
    (out / ".segeval").write_text("".join(f'\n"{name}"\n' for name in run["files"]))
    for path in out.iterdir():
        os.utime(path, (time.time() - 60,) * 2)
    if is_corrected:
        save(out / "c1.nii", SHIFTED)
    assert [cli(*arguments).status for _ in range(2)] == [2 if is_corrected else 0] * 2


@pytest.mark.parametrize(
    ("ref", "options"), [("sites", []), ("sites", ["--case", "x/deep/c0"]), ("sites/**/*.nii", [])]
)
def test_a_result_may_lie_among_the_references_but_not_hide_any(cli, tmp_path, ref, options):
    for site in "xy":
        save(tmp_path / f"sites/{site}/deep/c0.nii", CUBE)
    arguments = ["evaluate", "-r", ref, "-p", ref, "-j1", *options, "-o"]
    outcome = cli(*arguments, "sites/y")
    assert (outcome.status, "input folder" in outcome.stderr) == (2, True)
    assert [cli(*arguments, "sites/res").status for _ in range(2)] == [0, 0]
    assert len(read_records(tmp_path / "sites/res")) == (1 if options else 2)


def test_reordered_slice_files_are_scored_again(cli, tmp_path):
    header = "NDims = 3\nDimSize = 6 6 2\nElementSpacing = 1 1 1\nElementType = MET_UCHAR\n"
    for side in ("r", "p"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "x.mhd").write_text(f"{header}ElementDataFile = LIST\n0.raw\n1.raw\n")
        (tmp_path / side / "0.raw").write_bytes(b"\1\1" + bytes(34))
        (tmp_path / side / "1.raw").write_bytes(b"\1" + bytes(35))
    arguments = ("evaluate", "-r", "r", "-p", "p", "-o", "res", "-j1")
    cli(*arguments)
    assert dice(tmp_path / "res") == (1, 1)
    stored = read_records(tmp_path / "res")["x"].inputs["pred"].sha256
    for old, new in (("0.raw", "spare"), ("1.raw", "0.raw"), ("spare", "1.raw")):
        (tmp_path / "p" / old).rename(tmp_path / "p" / new)
    cli(*arguments)
    assert dice(tmp_path / "res") == (pytest.approx(2 / 3), 1)
    # Results of earlier versions hold this digest, and compare must still accept them.
    assert fingerprint.describe_input(find_masks(tmp_path / "p", "-p")["x"]).sha256 == stored


@pytest.fixture
def meanwhile(monkeypatch):
    """Do something when a number of cases have finished."""

    def after(count, action):
        def run_in_turn(work, tasks, *_):
            for index, task in enumerate(tasks):
                yield index, work(task)
                if index + 1 == count:
                    action()

        monkeypatch.setattr(pool, "run_in_pool", run_in_turn)
        monkeypatch.setattr(workers.Executor, "_runs_here", lambda *_: False)  # also for one job

    return after


@pytest.mark.parametrize("command", ["evaluate -r ref -p a", "volumes a"])
@pytest.mark.parametrize("case", ["c0", "c4"])
def test_a_mask_replaced_during_the_run_fails_its_case(cli, tmp_path, meanwhile, command, case):
    meanwhile(2, lambda: save(tmp_path / f"a/{case}.nii", SHIFTED))
    outcome = cli(*command.split(), "-o", "res")
    assert (outcome.status, f"{case}.nii: it was changed" in outcome.stderr) == (1, True)
    assert not (tmp_path / "res/summary.csv").exists()
    meanwhile(0, None)
    assert cli(*command.split(), "-o", "res").status == 0
    if command.startswith("evaluate"):
        assert dice(tmp_path / "res") == (0.9, 5)


def test_a_reused_case_is_watched_too(evaluate, tmp_path, meanwhile):
    evaluate("--case", "c0")
    meanwhile(1, lambda: save(tmp_path / "a/c0.nii", SHIFTED))
    assert evaluate().status == 1


def test_a_backup_during_the_run_changes_nothing(evaluate, meanwhile):
    meanwhile(2, lambda: (shutil.copytree("a", "backup", copy_function=os.link), os.utime("a/c0.nii")))
    assert evaluate().status == 0


@pytest.mark.parametrize("command", ["evaluate -r ref -p a", "apply-rules none.toml a"])
@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("keeps_marker", [True, False])
def test_a_folder_deleted_during_the_run_is_an_error(cli, tmp_path, meanwhile, command, count, keeps_marker):
    def delete():
        for path in (tmp_path / "res").glob("[!.]*"):
            path.unlink()
        if not keeps_marker:
            shutil.rmtree("res")

    meanwhile(count, delete)
    outcome = cli(*command.split(), "-o", "res")
    assert (outcome.status, "during the run" in outcome.stderr) == (1, True)
    assert not (tmp_path / "res/run.json").exists()


@pytest.mark.parametrize("commands", [["evaluate -r ref -p a -j1", "summarize res"], ["raters ref a -j1"]])
def test_many_cases_with_one_cause_give_one_error(cli, tmp_path, commands):
    for case in CASES:
        (tmp_path / f"a/{case}.nii").write_bytes(b"no mask")
    for command in commands:
        errors = [line for line in cli(*command.split(), "-o", "res").stderr.splitlines() if ".nii" in line]
        assert len(errors) == 1
        assert errors[0].endswith("4 more cases: c1, c2, c3, c4.")
        assert all(f"{row['case']}.nii" in row["note"] for row in read_csv(tmp_path / "res/cases.csv"))
