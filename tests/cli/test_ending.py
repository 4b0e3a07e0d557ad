"""What the terminal shows last: the worst cases, the files, and the command that shows a case."""

import shlex
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from segeval.reports.terminal import shell_word

AWKWARD = "-it's $(odd)"
FOUND_VOXELS = {"good": 9, AWKWARD: 1, "poor": 3, "fair": 6}  # of 10, so Dice is 2k / (10 + k)


def write_cases(folder, found_voxels, labels=1):
    for case, found in found_voxels.items():
        for side, voxels in (("ref", 10), ("pred", found)):
            mask = np.zeros((12, 12, 2), np.uint8)
            for label in range(1, labels + 1):
                mask[: voxels if label == labels else 10 - voxels % 2, 2 * label, 0] = label
            (folder / side).mkdir(exist_ok=True)
            nib.save(nib.Nifti1Image(mask, np.diag([2.0, 2, 2, 1])), folder / side / f"{case}.nii")
    return "evaluate", "-r", folder / "ref", "-p", folder / "pred", "-j", 1


def test_it_ends_with_the_three_worst_cases_and_a_command_that_runs(cli, tmp_path):
    out = tmp_path / "my results"
    done = cli(*write_cases(tmp_path, FOUND_VOXELS), "-o", out)
    title, _, *worst, _, files, view = done.stdout.splitlines()[-8:]
    assert title == "Worst cases" and files.startswith(f"Files: {out}")
    for line, case, dice in zip(worst, (AWKWARD, "poor", "fair"), (2 / 11, 6 / 13, 12 / 16), strict=True):
        assert line.startswith(case) and f"{dice:.3f}" in line
    assert cli(*shlex.split(view.partition("segeval ")[2])).status == 0
    assert len(list(Path(out).glob("views/*odd*/view.html"))) == 1
    (note,) = done.stderr.splitlines()
    assert "fewer than 5 lesioned images" in note and "no lesion-free images" in note


def test_the_command_shows_no_case_that_lacks_a_prediction(cli, tmp_path):
    command = write_cases(tmp_path, {"a": 9, "b": 5})
    shutil.copy(tmp_path / "ref/a.nii", tmp_path / "ref/c.nii")
    shown = cli(*command, "--missing", "empty", "-o", tmp_path / "out").stdout
    assert "Worst cases that have a prediction" in shown and shown.endswith(" b\n")


def test_a_wide_overview_names_the_worst_label_and_no_interval_that_it_dropped(cli, tmp_path):
    command = write_cases(tmp_path, {f"case{found}": found for found in range(2, 9)}, labels=5)
    shown = cli(*command, "--metrics", "dice,iou,precision,recall", "-o", tmp_path / "out").stdout
    assert "[" not in shown and "interval]" not in shown and "Means;" in shown
    assert shown.endswith(" case2 --label 5\n")


@pytest.mark.parametrize(
    ("text", "on_windows"), [(r"C:\out", r"C:\out"), ("a & b", '"a & b"'), ("%PATH%", "NAME"), ("a\nb", "NAME")]
)
def test_names_stay_text_on_windows(text, on_windows):
    assert shell_word(text, is_windows=True) == on_windows
