"""Labels from dataset.json, and by segment name, alias or instance, through the command line."""

import json

import numpy as np
import pytest

from tests.io.masks_on_disk import nrrd_geometry, save_nrrd
from tests.support import AFFINE, boxes, read_csv, save

s = np.s_
# Along x, in slabs of 16 voxels. Reference: 1 1 2 2 3 0; prediction: 1 2 2 2 2 1.
REF = boxes(s[0:2, :4, :4]) + boxes(s[2:4, :4, :4], value=2) + boxes(s[4, :4, :4], value=3)
PRED = boxes(s[0, :4, :4], s[5, :4, :4]) + boxes(s[1:5, :4, :4], value=2)
PLAIN = {"liver": (16, 16, 16), "tumour": (32, 32, 0)}


@pytest.fixture
def evaluate(cli, tmp_path):
    def run(*arguments, ref=None, pred=None):
        ref, pred = ref or save(tmp_path / "ref.nii", REF), pred or save(tmp_path / "pred.nii", PRED)
        outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", *arguments)
        return outcome.stderr if outcome.status else {row["label"]: row for row in read_csv(tmp_path / "out/cases.csv")}

    return run


def counts(rows):
    return {label: tuple(int(row[name]) for name in ("tp", "fp", "fn")) for label, row in rows.items()}


def dataset(tmp_path, labels):
    text = labels if isinstance(labels, str) else json.dumps({"channel_names": {"0": "CT"}, "labels": labels})
    (tmp_path / "dataset.json").write_text(text, encoding="utf-8-sig")
    return "--labels", tmp_path / "dataset.json"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"background": 0, "liver": 1, "tumour": 2}, PLAIN),
        ({"Background": "0", "liver": "1", "tumour": [2.0]}, PLAIN),
        ({"0": "background", "1": "liver", "2": "tumour"}, PLAIN),
        ({"background": 0, "1": 2, "2": 1}, {"1": (32, 32, 0), "2": (16, 16, 16)}),
        ({"whole, all": [1, 2], "tumour": 2, "ignore": 3}, {"whole, all": (64, 16, 0), "tumour": (32, 16, 0)}),
    ],
)
def test_nnunets_labels_regions_and_ignore_label(tmp_path, evaluate, labels, expected):
    ref = None if "ignore" in labels else save(tmp_path / "plain.nii", REF * (REF < 3))
    assert counts(evaluate(*dataset(tmp_path, labels), ref=ref)) == expected


def test_label_and_binary_choose_among_the_files_labels(tmp_path, evaluate):
    labels = dataset(tmp_path, {"background": 0, "liver": 1, "tumour": 2, "ignore": 3})
    chosen = evaluate(*labels, "--label", "Tumour", "--label", "all=liver,tumour")
    assert counts(chosen) == {"Tumour": (32, 16, 0), "all": (64, 16, 0)}
    assert counts(evaluate(*labels, "--binary")) == {"1": (64, 16, 0)}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ('{"labels": {"a": 1,}}', "line 1 column"),
        ('{"labels": {"a": 1, "a": 2}}', "named twice"),
        ('{"labels": ["a"]}', 'object named "labels"'),
        ("[]", 'object named "labels"'),
        ({"background": 0}, "no label to score"),
        ({"background": 1, "a": 2}, "is the background"),
        ({"a": [0, 1]}, "is the background"),
        ({"a": 1.5}, "whole numbers"),
        ({"a": True}, "whole numbers"),
        ({"a": {}}, "whole numbers"),
        ({"1": {"0": "background"}, "2": "a"}, "whole numbers"),
    ],
)
def test_a_bad_label_file_is_refused_with_its_cause(tmp_path, evaluate, labels, cause):
    message = evaluate(*dataset(tmp_path, labels))
    assert "dataset.json: " in message
    assert cause in message


def segments(path, array, names):
    keys = [f"Segment{n}_{key}" for n, name in enumerate(names) for key in (f"Name:={name}", f"LabelValue:={n + 1}")]
    return save_nrrd(path, array, [*nrrd_geometry(AFFINE), *keys])


def test_segments_match_by_name_or_alias_and_have_their_own_tolerance(tmp_path, evaluate):
    ref = segments(tmp_path / "a.seg.nrrd", REF * (REF < 3), ["Left Lobe", "GTV"])
    pred = segments(tmp_path / "b.seg.nrrd", PRED, ["left_lobe", "gtv-p"])
    rows = evaluate("--alias", "GTV=GTVp", "--label-tolerance", "left lobe=20", ref=ref, pred=pred)
    assert counts(rows) == {"GTV": PLAIN["tumour"], "Left Lobe": PLAIN["liver"]}
    assert rows["Left Lobe"]["nsd"] == "1"
    assert float(evaluate("--alias", "GTV=GTVp", ref=ref, pred=pred)["Left Lobe"]["nsd"]) < 1


def test_instances_that_touch_stay_apart(evaluate):
    (row,) = evaluate("--instances").values()
    assert (row["label"], row["ref_lesions"], row["pred_lesions"], row["tp"]) == ("1", "3", "2", "80")


def test_the_files_names_match_segments_whatever_their_numbers(tmp_path, evaluate):
    ref = segments(tmp_path / "a.seg.nrrd", np.array([0, 2, 1, 3], np.uint8)[REF], ["Tumour", "LIVER", "Body"])
    labels = dataset(tmp_path, {"background": 0, "liver": 1, "tumour": 2, "both": [1, 2]})
    assert counts(evaluate(*labels, ref=ref)) == PLAIN | {"both": (64, 32, 0)}
    assert counts(evaluate(*labels, "--label", "all=liver,tumour", ref=ref)) == {"all": (64, 32, 0)}


@pytest.mark.parametrize(
    ("stored", "given"), [("instances = true", "--label=discs=1,2"), ("[label]\ndiscs = [1, 2]", "--instances")]
)
def test_instances_and_labels_combine_across_the_config_file_and_the_command_line(tmp_path, evaluate, stored, given):
    (tmp_path / "segeval.toml").write_text(stored)
    rows = evaluate("--config", tmp_path / "segeval.toml", given)
    assert {label: row["ref_lesions"] for label, row in rows.items()} == {"discs": "2"}
