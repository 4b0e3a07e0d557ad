"""nnU-Net's folders and probabilities, written here as its export writes them."""

import io
import json
import zipfile

import nibabel as nib
import numpy as np
import pytest
from numpy.lib import format as npy
from scipy import ndimage

import segeval
from segeval.errors import SegevalError
from tests.support import AFFINE, SHAPE, boxes, read_csv, save

CLASSES = {"labels": {"background": 0, "organ": 1, "tumour": 2}}
REGIONS = {"labels": {"background": 0, "whole": [1, 2], "core": 2}, "regions_class_order": [1, 2]}
REF = boxes(np.s_[2:14, 3:12, 2:9]) + boxes(np.s_[4:8, 4:9, 3:6])


def softmax(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(3, *SHAPE)), (0, 1, 1, 1))
    odds = np.exp(2 * (np.arange(3)[:, None, None, None] == REF) + 5 * noise)
    return (odds / odds.sum(axis=0)).astype(np.float32)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def trainer(folder, cases, dataset=CLASSES, affine=AFFINE, reader="SimpleITKIO"):
    """`cases` have their probabilities by channel, x, y and z."""
    for number, (name, values) in enumerate(cases.items()):
        mask = np.where(values[1] > 0.5, 2, values[0] > 0.5) if dataset is REGIONS else values.argmax(axis=0)
        save(folder / "gt" / f"{name}.nii.gz", REF, affine)
        path = save(folder / f"model/fold_{number % 2}/validation/{name}.nii.gz", mask.astype(np.uint8), affine)
        save(folder / f"model/crossval_results_folds_0_1/{name}.nii.gz", 0 * REF, affine)
        save(folder / f"model/fold_all/validation/{name}.nii.gz", REF, affine)
        if reader == "NibabelIOWithReorient":
            values = [nib.as_closest_canonical(nib.Nifti1Image(channel, affine)).get_fdata() for channel in values]
        np.savez_compressed(path.with_name(f"{name}.npz"), probabilities=np.array([part.T for part in values]))
        path.with_name(f"{name}.pkl").write_bytes(b"not a pickle")
    (folder / "model/dataset.json").write_text(json.dumps(dataset))
    (folder / "model/plans.json").write_text(json.dumps({"image_reader_writer": reader}))
    return folder / "gt", folder / "model"


def test_folds_give_the_cases_the_labels_and_a_group_that_survives_shards(tmp_path):
    cases = {name: softmax(seed) for seed, name in enumerate("abc")}
    ref, model = trainer(tmp_path, cases)
    for shard in ("1/2", "2/2"):
        segeval.evaluate(ref, model, tmp_path / "out", shard=shard, jobs=1)
    model.rename(tmp_path / "gone")
    groups = segeval.summarize(tmp_path / "out").groups.query("metric == 'dice' and label == 'tumour'")
    a, b, c = (dice(REF == 2, values.argmax(axis=0) == 2) for values in cases.values())
    assert list(zip(groups.group_by, groups.group, strict=True)) == [("fold", "0"), ("fold", "1")]
    assert list(groups.lesioned) == pytest.approx([(a + c) / 2, b])


def test_the_other_copies_of_the_masks_are_counted(tmp_path):
    result = segeval.evaluate(*trainer(tmp_path, {"a": softmax(0), "b": softmax(1)}), metrics="dice", jobs=1)
    note = "4 masks outside the folds' validation folders, ignored: crossval_results_folds_0_1, fold_all/validation"
    assert note in map(str, result.run.notes)


def test_a_case_in_two_folds_and_a_lone_fold_all_are_refused(tmp_path):
    ref, model = trainer(tmp_path, {"a": softmax(0)})
    save(model / "fold_1/validation/a.nii.gz", REF)
    with pytest.raises(SegevalError, match="only one fold"):
        segeval.evaluate(ref, model)
    for fold in "01":
        (model / f"fold_{fold}").rename(tmp_path / fold)
    with pytest.raises(SegevalError, match="trained on"):
        segeval.evaluate(ref, model)


@pytest.mark.parametrize("threshold", [None, 0.3])
@pytest.mark.parametrize("kind", ["classes", "regions", "reoriented"])
def test_each_label_gets_its_probability(tmp_path, kind, threshold):
    values, options = softmax(0), {"label": {"whole": [1, 2], "core": 2}}
    whole, core = values[1] + values[2], values[2]
    masks = values.argmax(axis=0) > 0, values.argmax(axis=0) == 2
    if kind == "regions":
        folders, options = trainer(tmp_path, {"a": np.array([whole, core])}, REGIONS), {}
        masks = whole > 0.5, core > 0.5
    elif kind == "reoriented":
        turned = AFFINE[:, [1, 2, 0, 3]] @ np.diag([-1, 1, -1, 1])
        folders = trainer(tmp_path, {"a": values}, affine=turned, reader="NibabelIOWithReorient")
    else:
        folders = trainer(tmp_path, {"a": values})
    result = segeval.evaluate(*folders, probabilities=True, threshold=threshold, metrics="dice,soft_dice", **options)
    masks = masks if threshold is None else (whole > threshold, core > threshold)
    for name, truth, graded, mask in zip(("whole", "core"), (REF > 0, REF == 2), (whole, core), masks, strict=True):
        row = result.cases.set_index("label").loc[name]
        assert row.dice == pytest.approx(dice(truth, mask))
        assert row.soft_dice == pytest.approx(2 * graded[truth].sum() / (graded.sum() + truth.sum()), rel=1e-5)
        by_threshold = result.thresholds.set_index(["label", "threshold"]).dice
        assert by_threshold[name, 0.7] == pytest.approx(dice(truth, graded > 0.7))


def test_a_label_without_a_channel_is_refused(tmp_path, caplog):
    folders = trainer(tmp_path, {"a": softmax(0)[1:]}, REGIONS)
    with pytest.raises(SegevalError):
        segeval.evaluate(*folders, probabilities=True, label={"rim": 1})
    assert "no probability for the label rim" in caplog.text


def claiming(path, shape):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("probabilities.npy", header.getvalue())


def test_probabilities_that_do_not_fit_are_refused_also_on_a_rerun(tmp_path, cli):
    stored = softmax(0).transpose(0, 3, 2, 1)
    arrays = {
        "differ in": stored[:, ::-1],
        "the mask requires": softmax(0),
        "defines 3": stored[1:],
        "outside 0 to 1": np.log(stored),
        "of type object": stored.astype(object),
    }
    claims = {"limit of 16 GiB": (3, 2048, 2048, 2048), "more than the file can hold": (3, 512, 512, 512)}
    causes = [*arrays, *claims, "no such file"]
    ref, model = trainer(tmp_path, {f"case{number}": softmax(0) for number in range(len(causes))})
    arguments = ("evaluate", "-r", ref, "-p", model, "-o", tmp_path / "out", "--probabilities", "-j", 1)
    assert cli(*arguments, "--metrics", "dice").status == 0
    for number, cause in enumerate(causes):
        (path,) = model.rglob(f"case{number}.npz")
        path.unlink()
        if cause in arrays:
            np.savez(path, probabilities=arrays[cause])
        elif cause in claims:
            claiming(path, claims[cause])
    assert cli(*arguments, "--metrics", "dice").status == 1
    notes = {row["case"]: row["note"] for row in read_csv(tmp_path / "out/cases.csv")}
    assert [cause for number, cause in enumerate(causes) if cause not in notes[f"case{number}"]] == []
