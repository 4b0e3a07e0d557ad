import nibabel as nib
import numpy as np
from scipy import ndimage

from sample_data.make_masks import sample_masks, sample_metadata
from tests.support import ROOT

SAMPLE = ROOT / "sample_data"


def voxels(name):
    return np.asarray(nib.load(SAMPLE / name).dataobj)


def test_the_committed_files_are_the_generators():
    names = set()
    for name, runs, grid in sample_masks():
        names.add(name)
        assert np.array_equal(voxels(name), runs.to_array(grid.box).T), name
        assert np.allclose(nib.load(SAMPLE / name).affine, grid.xyz_affine)
    committed = {path.relative_to(SAMPLE).as_posix() for path in SAMPLE.rglob("*.nii.gz")}
    assert names == {name for name in committed if not name.startswith("dicom/")}
    assert (SAMPLE / "metadata.csv").read_bytes() == sample_metadata().to_csv()
    assert sum(path.stat().st_size for path in SAMPLE.rglob("*") if path.is_file()) < 2e6


def test_it_is_the_cohort_that_its_readme_describes():
    volumes_ml = []
    for case in sample_metadata()["case"]:
        lesions, _ = ndimage.label(voxels(f"ref/{case}.nii.gz").T, np.ones((3, 3, 3)))
        volumes_ml.append(np.bincount(lesions[lesions > 0])[1:] * 0.9 * 0.9 * 5 / 1000)
        assert np.array_equal(voxels(f"probabilities/{case}.nii.gz") > 0.5, voxels(f"pred_sensitive/{case}.nii.gz"))
    assert [len(own) > 0 for own in volumes_ml].count(True) == 12
    assert np.allclose([min(np.concatenate(volumes_ml)), max(np.concatenate(volumes_ml))], [0.05, 100], rtol=0.05)
