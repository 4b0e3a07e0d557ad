"""`report --training`."""

import numpy as np
import pytest

import segeval
from tests.support import boxes, save, save_cohort

# Of 8, 27 and 64 voxels: 0.024, 0.081 and 0.192 mL.
SMALL, MIDDLE, LARGE = np.s_[:2, :2, :2], np.s_[5:8, :3, :3], np.s_[10:14, :4, :4]


@pytest.fixture
def result(tmp_path):
    ref, pred = save_cohort(tmp_path, {"a": (boxes(SMALL, MIDDLE), boxes(MIDDLE, LARGE))})
    segeval.evaluate(ref, pred, tmp_path / "test", size_bins=0.05, metrics="lesion", jobs=1, quiet=True)
    return tmp_path / "test"


def measured(folder, masks, **options):
    for number, mask in enumerate(masks):
        save(folder / "masks" / f"{number}.nii.gz", mask)
    return segeval.volumes(folder / "masks", out=folder / "training", jobs=1, quiet=True, **options).folder


def test_the_sizes_stand_side_by_side(result, tmp_path):
    training = measured(tmp_path, [boxes(SMALL, MIDDLE, LARGE), boxes(LARGE)])
    segeval.report(result, training=training, jobs=1, quiet=True)
    table = (result / "paper/table-training-sizes.md").read_text("utf-8")
    assert "0.05 | 1 (25%) | 1 (50%) | 0.000" in table
    assert ">=0.05 | 3 (75%) | 1 (50%) | 1.000" in table
    assert (result / "paper/training-sizes.svg").exists()


@pytest.mark.parametrize(
    ("options", "message"), [({"connectivity": 6}, "connectivity"), ({"label": ["a=1", "b=2"]}, "its labels are a, b")]
)
def test_lesions_that_are_defined_otherwise_are_refused(result, tmp_path, options, message):
    with pytest.raises(segeval.UsageError, match=message):
        segeval.report(result, training=measured(tmp_path, [boxes(SMALL)], **options))
    with pytest.raises(segeval.UsageError, match="not a finished result"):
        segeval.report(result, training=result)
