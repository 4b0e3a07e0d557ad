"""`segeval view`, and what a report holds for its viewer."""

import base64
import json
import os
import zlib

import nibabel as nib
import numpy as np
import pytest

from segeval.commands.report import drawing
from tests.report_support import EXTRA, MISSED, Plane, Report, graded_cohort
from tests.support import AFFINE, ROOT, boxes, read_csv, save, save_cohort

s = np.s_
REF = boxes(s[2:8, 2:8, 2:6]) + boxes(s[12:16, 2:8, 2:6], value=5)
PRED = boxes(s[4:10, 2:8, 2:6]) + boxes(s[13:17, 2:8, 2:6], value=5)


def evaluate(cli, folder, *more, out="out"):
    done = cli("evaluate", "-r", folder / "ref", "-p", folder / "pred", "-o", folder / out, "-j", 1, *more)
    assert done.status == 0, done.stderr
    return done


def voxels(folder, name):
    image = nib.load(folder / f"{name}.nii.gz")
    assert np.allclose(image.affine, AFFINE)
    return np.asarray(image.dataobj)


def viewed_voxels(case):
    """For each label, the number of voxels in each mask, on the label's own lattice if it has one."""
    scene = json.loads(zlib.decompress(base64.b64decode(case["masks"])))
    scene["labels"] += (own["labels"][0] for _, own in scene["finer"])
    return {
        label: [runs and int((np.cumsum(runs[3]) - np.cumsum(runs[2])).sum()) for runs in masks]
        for label, masks in scene["labels"]
    }


def test_the_masks_are_written_on_the_reference_grid_for_all_labels_or_one(cli, tmp_path):
    save(tmp_path / "ref" / "a.nii.gz", REF)
    flipped = nib.Nifti1Image(PRED, AFFINE).as_reoriented(np.array([[0, -1], [1, 1], [2, -1]]))
    save(tmp_path / "pred" / "a.nii.gz", np.asarray(flipped.dataobj), flipped.affine)
    evaluate(cli, tmp_path, "--metrics", "dice")
    out = tmp_path / "out" / "views" / "a"
    assert cli("view", tmp_path / "out", "a").status == 0
    assert np.array_equal(voxels(out, "ref"), REF) and np.array_equal(voxels(out, "pred"), PRED)
    assert cli("view", tmp_path / "out", "a", "--label", 5).status == 0
    ref, pred = REF == 5, PRED == 5
    assert np.array_equal(voxels(out, "ref"), ref)
    assert np.array_equal(voxels(out, "errors"), np.select([ref & pred, ref, pred], [1, 2, 3]))
    assert str(tmp_path) not in (out / "view.html").read_text("utf-8")


def test_the_masks_are_those_that_were_scored(cli, tmp_path):
    probabilities = boxes(s[2:16, 2:8, 2:6], value=0.4, dtype=np.float32) + np.float32(0.3) * (PRED > 0)
    save_cohort(tmp_path, {"a": (REF, probabilities)})
    evaluate(cli, tmp_path, "--metrics", "dice", "--threshold", 0.5, "--ignore-label", 5)
    assert cli("view", tmp_path / "out", "a", "-o", tmp_path / "view").status == 0
    assert np.array_equal(voxels(tmp_path / "view", "pred"), (probabilities > 0.5) & (REF != 5))


def test_contours_are_drawn_on_the_lattice_that_they_were_scored_on(cli, tmp_path):
    contours = ROOT / "sample_data" / "dicom" / "ref"
    options = ["--metrics", "tp,ref_volume_ml", "--case", "case_001", "-j", 1]
    assert cli("evaluate", "-r", contours, "-p", contours, "-o", tmp_path, *options).status == 0
    assert cli("view", tmp_path, "case_001", "--label", "tumour", "-o", tmp_path / "view").status == 0
    data = (tmp_path / "view" / "view.html").read_text("utf-8").partition('application/json">')[2].partition("</")[0]
    ((_, case),) = json.loads(data)["viewer"]["cases"]
    assert viewed_voxels(case) == {row["label"]: [int(row["tp"])] * 2 for row in read_csv(tmp_path / "cases.csv")}


def test_1_and_255_are_one_label(cli, tmp_path):
    save_cohort(tmp_path, {"a": ((REF == 1).astype(np.uint8), (PRED == 1) * np.uint8(255))})
    evaluate(cli, tmp_path, "--metrics", "dice")
    assert cli("view", tmp_path / "out", "a", "-o", tmp_path / "view").status == 0
    assert np.array_equal(voxels(tmp_path / "view", "pred"), PRED == 1)


def test_slips_are_refused_and_no_file_is_lost(cli, tmp_path):
    save_cohort(tmp_path, {"case_1": (REF, PRED)})
    evaluate(cli, tmp_path, "--metrics", "dice")
    own = save(tmp_path / "mine" / "ref.nii.gz", PRED)
    for arguments, words in (
        (["case1"], "case_1"),
        (["1"], "it is part of case_1"),
        (["case_1", "--label", "7"], "there is no label 7"),
        (["case_1", "-o", tmp_path / "out"], "it holds a result"),
        (["case_1", "-o", own.parent], "ref.nii.gz"),
    ):
        done = cli("view", tmp_path / "out", *arguments)
        assert (done.status, words in done.stderr) == (2, True), done.stderr
    assert np.array_equal(voxels(own.parent, "ref"), PRED)
    save(tmp_path / "pred" / "case_1.nii.gz", REF)
    assert "have changed since they were scored" in cli("view", tmp_path / "out", "case_1").stderr


def test_a_method_that_was_scored_again_is_not_drawn_in_its_old_comparison(cli, tmp_path):
    save_cohort(tmp_path, {"a": (REF, PRED)})
    for name in ("one", "two"):
        evaluate(cli, tmp_path, "--metrics", "dice", out=name)
    assert cli("compare", tmp_path / "one", tmp_path / "two", "-o", tmp_path / "out").status == 0
    later_s = (tmp_path / "out" / "run.json").stat().st_mtime + 5
    os.utime(tmp_path / "two" / "records.jsonl", (later_s, later_s))
    assert "scored again after the comparison" in cli("view", tmp_path / "out", "a", "-o", tmp_path / "view").stderr
    assert {path.name for path in (tmp_path / "view").glob("*.gz")} == {
        "ref.nii.gz",
        "pred-one.nii.gz",
        "errors.nii.gz",
    }


@pytest.mark.parametrize(("other_name", "expected"), [("liver", "5 liver"), ("kidney", "5")])
def test_labels_show_the_names_on_which_their_files_agree(cli, tmp_path, other_name, expected):
    for role, mask, name in (("ref", REF, "liver"), ("pred", PRED, other_name)):
        image = nib.Nifti1Image(mask, AFFINE)
        table = f'<CaretExtension><LabelTable><Label Key="5"><![CDATA[{name}]]></Label></LabelTable></CaretExtension>'
        image.header.extensions.append(nib.nifti1.Nifti1Extension(0, table.encode()))
        (tmp_path / role).mkdir()
        nib.save(image, tmp_path / role / "a.nii.gz")
    assert f"Result, label {expected}\n" in evaluate(cli, tmp_path, "--metrics", "dice").stdout
    assert ",5,ok," in (tmp_path / "out" / "cases.csv").read_text()


def test_a_full_page_holds_the_worst_cases_and_says_what_it_left_out(cli, tmp_path, monkeypatch):
    graded_cohort(tmp_path)
    monkeypatch.setattr(drawing, "MOST_MASK_BYTES", 1500)
    evaluate(cli, tmp_path, "--metrics", "dice,hd95_mm", "--report")
    report = Report(tmp_path / "out")
    cases = dict(report.data["viewer"]["cases"])
    assert 2 <= len(cases) < 8 and sum(len(case["masks"]) for case in cases.values()) <= 1500
    assert [viewed_voxels(cases[name]) for name in ("found_0", "found_2")] == [{"1": [240, 0]}, {"1": [240, 60]}]
    assert f"the masks of {len(cases)} of 8 cases" in report.text("listing")
    assert "segeval view" in report.text("listing")
    assert [row[3].endswith("\N{DAGGER}") for row in report.rows[:2]] == [True, False]  # a penalty, and a distance
    assert "Nothing was predicted in 1 lesioned image" in " ".join(report.notices("caution"))
    assert "Lesion-free The reference does not have the label" in report.text("terms")


def test_masks_that_lie_apart_both_show_and_the_larger_miss_is_the_worse_everywhere(cli, tmp_path):
    def corner(place):
        return boxes(place, shape=(60, 60, 30))

    far = corner(s[50:54, 50:54, 24:27])
    save_cohort(tmp_path, {name: (corner(s[2:stop, 2:8, 2:5]), far) for name, stop in (("a", 6), ("b", 9))})
    evaluate(cli, tmp_path, "--metrics", "dice,fn", "--report")
    report = Report(tmp_path / "out")
    figure = report.overlays["Worst Dice b"]
    assert [row[0] for row in report.rows] == ["b", "a"]
    assert [len(Plane(figure, "axial", row).where(colour)[0]) > 0 for row, colour in enumerate((MISSED, EXTRA))] == [
        True,
        True,
    ]
