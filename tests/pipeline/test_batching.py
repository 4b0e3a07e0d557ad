"""Cases that are scored together get the very values that each gets alone."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from segeval.commands.evaluate import EvaluateOptions
from segeval.commands.evaluate.batches import Item, aligned_cases
from segeval.core.grid import Grid
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.region import Region
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.mosaic import Mosaic
from segeval.metrics.surfaces import Surfaces
from segeval.pipeline.scoring import measure_ahead, score_masks
from segeval.results.store import read_records


def random_masks(number):
    """Of several sizes: blobs that reach the border, noise, full and empty masks, and lone far pixels."""
    rng = np.random.default_rng(number)
    shape = [(24, 31), (40, 17), (1, 20), (33, 33), (6, 9, 8)][number % 5]

    def mask():
        noise = ndimage.gaussian_filter(rng.normal(size=shape), rng.choice([0, 1, 3]))
        levels = np.quantile(noise, np.sort(rng.choice([0, 0.5, 0.8, 0.9, 0.995, 1], 2)))
        return (noise > levels[0]).astype(np.uint8) + (noise > levels[1])

    return mask(), mask()


def random_cases(settings, together=True):
    spacings = [0.7, 0.7, 0.7], [0.3, 1.1, 2.0], [1, 1, 1] if settings.metrics.min_lesion_mm else None
    masks = ((*random_masks(number), spacings[number % 3]) for number in range(60))
    items = [Item("", ref[None], pred[None], mm and mm[: ref.ndim]) for ref, pred, mm in masks]
    items.sort(key=lambda item: item.ref.shape)
    batches = [items] if together else [[item] for item in items]
    return [case for batch in batches for cases in aligned_cases(batch, None, settings) for case in cases]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"connectivity": 6},
        {"match_iou": 0.2},
        {"connectivity": 6, "match_iou": 0.2},
        {"instances": True},
        {"instances": True, "label": ["a=1", "b=2"]},
        {"ignore_label": 2, "surface": "voxel"},
        {"lesion_distances": True},
        {"min_lesion_mm": 3},
    ],
    ids=str,
)
def test_records_do_not_depend_on_the_batch(options):
    settings = EvaluateOptions.from_flat(options).settings
    together = random_cases(settings)
    measure_ahead(together, settings)
    assert any("shared_voxels" in vars(pair) for case in together for pair in case.measured_ahead.values())
    for case, alone in zip(together, random_cases(settings, together=False), strict=True):
        assert repr(score_masks(case, settings)) == repr(score_masks(alone, settings))


def test_a_probability_map_among_instances_keeps_its_lesions():
    """A fractional SEG is such a map, even without --threshold."""
    settings, voxels = EvaluateOptions.from_flat({"instances": True}).settings, np.eye(4, dtype=np.uint8)[None]
    mask = Mask("a", Grid(voxels.shape, np.eye(4)), {"1": Region.from_array(voxels)})
    graded = replace(mask, probability_maps={"1": ProbabilityMap(voxels * 0.9)}, threshold=0.5)
    sides = [(mask, mask), (mask, graded), (graded, mask)] * 2
    cases = [AlignedCase("", {"ref": ref, "pred": pred}, settings) for ref, pred in sides]
    measure_ahead(cases, settings)
    for case in cases:
        values = score_masks(case, settings).labels["1"].values
        assert [values[name] for name in ("ref_lesions", "pred_lesions", "lesion_f1")] == [1, 1, 1]


@pytest.mark.parametrize("slant", [0, 0.4])
def test_a_mosaic_has_the_distances_of_the_general_search(slant):
    cases = random_cases(EvaluateOptions.from_flat({"binary": True}).settings)
    cases = [case for case in cases if case.grid.spacing_mm[1] == 0.3]
    images = [case.scored(case.labels[0]) for case in cases if case.grid.shape[0] == 1]
    images = [masks for masks in images if masks.ref and masks.pred]
    affine = images[0].grid.affine + np.pad([[0, 0, slant], [0, 0, 0], [0, slant, 0]], (0, 1))
    images = [replace(masks, grid=replace(masks.grid, affine=affine)) for masks in images]
    assert len(images) > 8
    for masks, distances in zip(images, Mosaic(images).surfel_distances(), strict=True):
        expected = Surfaces(masks.grid.axes_mm, 0).between(masks.ref, masks.pred)
        for side, expected_side in zip(distances[:2], expected[:2], strict=True):
            assert in_order(side) == pytest.approx(in_order(expected_side), abs=1e-12)


def in_order(side):
    return np.array([side.distances_mm, side.weights])[:, np.lexsort((side.weights, side.distances_mm.round(9)))]


def test_a_damaged_file_costs_only_its_own_case(cli, tmp_path):
    for role in ("ref", "pred"):
        (tmp_path / role).mkdir()
        for number in range(100):
            Image.fromarray(np.eye(8, dtype=np.uint8)).save(tmp_path / role / f"{number}.png")
    (tmp_path / "pred/50.png").write_bytes(b"")
    outcome = cli("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", tmp_path / "out", "-j", 1)
    assert outcome.status == 1
    records = read_records(tmp_path / "out")
    assert "the file is empty" in records.pop("50").note
    assert [record.labels["1"].values["dice"] for record in records.values()] == [1] * 99
