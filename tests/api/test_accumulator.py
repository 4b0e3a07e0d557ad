"""The Accumulator against `evaluate` on the same masks, and what a Result offers in Python."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.special import expit

import segeval
from tests.support import blobs, boxes, save

SHAPE = (14, 12, 8)
REGIONS = {"WT": [1, 2, 3], "TC": [2, 3], "ET": 3}
NAMES = [f"c{number}" for number in range(6)]
SPACINGS = np.array([(1, 1.5, 2), (0.5, 0.5, 3), (1, 2, 1)] * 2)


def label_map(seed):
    return sum(blobs(seed, SHAPE, share) for share in (0.3, 0.15, 0.05))


REFS = np.stack([label_map(seed) for seed in range(4)] + [np.zeros(SHAPE, np.uint8)] * 2)
PREDS = np.roll(REFS, 1, axis=1)
PREDS[3], PREDS[4] = 0, label_map(9)


def one_hot(maps, classes=4):
    return np.moveaxis(np.eye(classes, dtype=np.float32)[maps], -1, 1)


def region_channels(maps):
    return np.stack([np.isin(maps, values) for values in REGIONS.values()], axis=1)


def scored(ref, pred, options=(), **batch):
    accumulator = segeval.Accumulator(quiet=True, **dict(options))
    accumulator.update(ref, pred, **batch)
    return accumulator.compute()


def evaluated(folder, preds, **options):
    for name, ref, pred, spacing in zip(NAMES, REFS, preds, SPACINGS, strict=True):
        for role, array in (("ref", ref), ("pred", pred)):
            save(folder / role / f"{name}.nii", array, np.diag([*spacing, 1]))
    return segeval.evaluate(folder / "ref", folder / "pred", jobs=1, quiet=True, **options)


def assert_same(result, expected):
    assert result.tables.keys() == expected.tables.keys()
    for name in result.tables.keys() - {"lesions"}:
        pd.testing.assert_frame_equal(result[name], expected[name], rtol=1e-9, check_dtype=False)
    # Lesions of one size are numbered in the order of the voxels in memory.
    assert sorted(result.lesions["dice"].fillna(-1)) == pytest.approx(sorted(expected.lesions["dice"].fillna(-1)))


@pytest.fixture(scope="module")
def from_files(tmp_path_factory):
    return evaluated(tmp_path_factory.mktemp("masks"), PREDS, label=REGIONS, average_labels=True)


@pytest.mark.parametrize(
    "processes", [[[[0, 1, 2, 3, 4, 5]]], [[[5], [2], [0], [1], [4], [3]]], [[[4, 1], [3]], [], [[0, 5, 2], [1]]]]
)
def test_it_equals_evaluate_in_any_batching_and_merging(from_files, processes):
    parts = []
    for batches in processes:
        part = segeval.Accumulator(label=REGIONS, average_labels=True, quiet=True)
        for batch in batches:
            part.update(REFS[batch], PREDS[batch], spacing=SPACINGS[batch], case=[NAMES[at] for at in batch])
        parts.append(pickle.loads(pickle.dumps(part)))
    assert_same(parts[0].merge(*parts).compute(), from_files)


@pytest.mark.parametrize(
    ("ref", "pred", "channels"),
    [
        (REFS[:, None].astype(np.float32), PREDS[:, None], None),
        (list(map(np.asfortranarray, REFS)), list(PREDS), None),
        (REFS[:, None], one_hot(PREDS) * 7 - 3, "argmax"),
        (one_hot(REFS), one_hot(PREDS), "argmax"),
        (REFS, region_channels(PREDS) * 2.0 - 1, "sigmoid"),
        (region_channels(REFS), region_channels(PREDS) * 0.3 + 0.4, "sigmoid"),
    ],
)
def test_each_layout_gives_the_same_scores(from_files, ref, pred, channels):
    result = scored(ref, pred, {"label": REGIONS}, spacing=SPACINGS, case=NAMES, channels=channels)
    pd.testing.assert_frame_equal(result.cases, from_files.cases, rtol=1e-9)


def test_logits_equal_evaluate_on_their_probabilities(tmp_path):
    logits = ((PREDS > 0) * 4 - 2 + np.random.default_rng(0).normal(size=PREDS.shape)).astype(np.float32)
    options = {"binary": True, "metrics": "dice,nsd,soft,boundary_loss"}
    result = scored(REFS, logits[:, None], options, spacing=SPACINGS, case=NAMES, channels="sigmoid")
    expected = evaluated(tmp_path, expit(logits), threshold=0.5, **options)
    pd.testing.assert_frame_equal(result.summary, expected.summary, rtol=1e-4)
    ref = REFS[0] > 0
    phi = ndimage.distance_transform_edt(~ref, SPACINGS[0]) - ndimage.distance_transform_edt(ref, SPACINGS[0])
    assert result.cases["boundary_loss"][0] == pytest.approx((phi * expit(logits[0])).mean(), rel=1e-5)


NOISE = np.random.default_rng(1).integers(0, 100, REFS.shape)


@pytest.mark.parametrize(
    "pred", [NOISE, NOISE % 3 + 1, NOISE * 0 + 1, NOISE * 0 + 7, np.where(REFS > 0, 0, 1), np.where(REFS > 0, 1, 3)]
)
def test_an_untrained_model_gets_its_score(pred):
    cases = scored(REFS, pred, {"metrics": "dice"}).cases
    ref_1, pred_1 = REFS[0] == 1, pred[0] == 1
    assert cases["dice"][0] == pytest.approx(2 * (ref_1 & pred_1).sum() / (ref_1.sum() + pred_1.sum()))


@pytest.mark.parametrize("channels", ["argmax", "sigmoid"])
def test_a_diverged_model_finds_nothing(channels):
    result = scored(REFS[:1], np.full((1, 3, *SHAPE), np.nan), channels=channels)
    assert set(result.cases["dice"]) == {0}
    assert any("NaN" in note for note in result.notes)


def test_a_patch_may_lie_inside_a_structure():
    patch = boxes(np.s_[3:6, 3:6, 3:6]) + 1
    assert list(scored([patch], [patch]).cases["dice"]) == [1, 1]


def test_a_batch_of_2d_images():
    ref = boxes(np.s_[0, 0, 2:6, 2:6], shape=(2, 1, 9, 8))
    cases = scored(ref, np.roll(ref, 1, axis=2), spacing=(2, 1)).cases
    assert (cases["dice"][0], cases["hd_mm"][0], cases["clean"][1]) == (0.75, 2, 1)


class Tensor:
    """Like torch's, in bfloat16 and with a gradient: NumPy can read it only after three steps."""

    def __init__(self, array, steps=()):
        self.array, self.steps, self.dtype = array, set(steps), "torch.bfloat16"

    def detach(self):
        return Tensor(self.array, {*self.steps, "detach"})

    def cpu(self):
        return Tensor(self.array, {*self.steps, "cpu"})

    def float(self):
        return Tensor(self.array, {*self.steps, "float"})

    def element_size(self):
        return 2

    def numpy(self):
        assert self.steps == {"detach", "cpu", "float"}
        return self.array


def test_tensors(from_files):
    spacing = list(map(Tensor, SPACINGS))
    result = scored(Tensor(REFS), Tensor(one_hot(PREDS)), {"label": REGIONS}, spacing=spacing, channels="argmax")
    pd.testing.assert_frame_equal(result.summary, from_files.summary)


def test_it_never_imports_torch():
    code = "import segeval, sys; segeval.Accumulator().update([[[1]]], [[[1]]]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_it_keeps_no_voxels():
    accumulator = segeval.Accumulator(metrics="dice,nsd")
    accumulator.update(NOISE[:1].repeat(6, 1) % 2, NOISE[1:2, None].repeat(6, 2) - 50.0, channels="sigmoid", spacing=1)
    assert len(pickle.dumps(accumulator)) < 7000  # the image has 8,064 voxels


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"pred": one_hot(PREDS)}, "channels='argmax'"),
        ({"pred": PREDS[:, None], "channels": "argmax"}, "only one channel"),
        ({"pred": PREDS * 0.3}, "not integer labels"),
        ({"pred": PREDS[:2]}, "2 cases, and ref has 6"),
        ({"pred": one_hot(PREDS), "channels": "sigmoid"}, "4 channels for 3 labels"),
        ({"pred": one_hot(PREDS), "channels": "softmax"}, "unknown"),
        ({"ref": REFS[0], "pred": PREDS[0], "spacing": (1, 1, 2)}, "batch axis first"),
        ({"ref": one_hot(PREDS) * 0.9, "pred": one_hot(REFS), "channels": "argmax"}, "ref first"),
        ({"ref": REFS[:3], "pred": PREDS[:3], "spacing": list(map(Tensor, SPACINGS[:3]))}, "one axis or one case"),
        ({"spacing": SPACINGS[:2]}, "batch of 6"),
        ({"spacing": (1, 0, 1)}, "must be from"),
        ({"case": "one"}, "1 name for a batch of 6"),
        ({"case": ["same"] * 6}, "given twice"),
    ],
)
def test_a_slip_is_refused_and_nothing_is_kept(batch, message):
    accumulator = segeval.Accumulator(label=REGIONS, metrics="dice")
    with pytest.raises(segeval.SegevalError, match=message):
        accumulator.update(**{"ref": REFS, "pred": PREDS, **batch})
    with pytest.raises(segeval.UsageError, match="no cases"):
        accumulator.compute()


def test_epochs_and_options_do_not_mix():
    accumulator, other = segeval.Accumulator(metrics="dice"), segeval.Accumulator(metrics="iou")
    for each in (accumulator, other):
        each.update(REFS[:1], PREDS[:1], case=[7])
    with pytest.raises(segeval.UsageError, match="reset"):
        accumulator.update(REFS[:1], REFS[:1], case=[7])
    with pytest.raises(segeval.UsageError, match="some batches"):
        accumulator.update(REFS[:1], REFS[:1], spacing=1)
    with pytest.raises(segeval.UsageError, match="different options"):
        accumulator.merge(other)
    accumulator.reset()
    accumulator.update(REFS[:1], REFS[:1], case=[7])
    assert set(accumulator.compute().cases["dice"]) == {1}


def test_flat_keeps_the_two_groups_apart():
    ref, empty = boxes(np.s_[2:6, 2:6, 2:6]), boxes()
    result = scored([ref, empty, empty], [np.roll(ref, 2, 0), empty, ref], {"metrics": "dice,hd95_mm"})
    flat = result.flat("val/")
    assert (flat["val/1/dice/lesioned"], flat["val/1/dice/lesion_free"]) == (0.5, 0.5)
    assert (flat["val/1/images/lesioned"], flat["val/1/images/lesion_free"]) == (1, 2)
    assert "val/1/hd95_mm/lesioned" not in flat  # there is no spacing


def test_a_notebook_shows_names_as_text(from_files):
    html = scored(REFS, PREDS, {"label": {"<script>": 1, "b": 2}})._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "<table>" in pickle.loads(pickle.dumps(from_files))._repr_html_()


@pytest.mark.parametrize("index", [None, "case"])
def test_metadata_may_be_a_dataframe(index):
    frame = pd.DataFrame({"case": [*range(6), None], "patient": [1, 1, 1, 2, 3, 4, None]})
    options = {"binary": True, "metadata": frame.set_index(index) if index else frame, "subject": "patient"}
    result = scored(REFS, PREDS, options, case=np.arange(6))
    dice = result.cases["dice"]
    assert result.flat()["1/dice/lesioned"] == pytest.approx((dice[:3].mean() + dice[3]) / 2)


def test_a_report_on_a_result_without_a_folder(tmp_path):
    result = scored(REFS, PREDS, {"binary": True, "metrics": "dice"}, spacing=SPACINGS, case=NAMES)
    with pytest.raises(segeval.UsageError, match="out="):
        segeval.report(result)
    page = segeval.report(result, out=tmp_path, jobs=1, quiet=True).read_text("utf-8")
    assert f"{result.flat()['1/dice/lesioned']:.3f}" in page
    assert not list(tmp_path.glob("*.csv"))
