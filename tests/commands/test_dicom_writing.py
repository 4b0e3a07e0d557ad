import highdicom as hd
import numpy as np
import pydicom
import pytest
import shapely

from sample_data.make_dicom import write_sample
from segeval.io.dicom.synthetic import write_rtstruct, write_seg
from tests.dicom_support import OBLIQUE, lesions, mask_of
from tests.support import ROOT


def contents(folder):
    """Without the file meta, which names pydicom's version."""
    return {file.relative_to(folder): pydicom.dcmread(file).to_json() for file in folder.rglob("*.dcm")}


def test_the_committed_sample_is_the_generators(tmp_path):
    write_sample(tmp_path)
    assert contents(tmp_path) == contents(ROOT / "sample_data" / "dicom")


def test_highdicom_reads_the_seg(tmp_path):
    write_seg(tmp_path / "seg.dcm", mask_of(OBLIQUE, a=lesions(1), b=lesions(2)), "s")
    volume = hd.seg.segread(tmp_path / "seg.dcm").get_volume()
    for number in (1, 2):
        found = volume.map_indices_to_reference(np.argwhere(volume.array[..., number - 1])) * [-1, -1, 1]
        indices = np.linalg.solve(OBLIQUE.axes_mm, (found - OBLIQUE.affine[:3, 3]).T).T
        assert indices == pytest.approx(indices.round(), abs=1e-4)
        assert sorted(indices.round().tolist()) == np.argwhere(lesions(number)).tolist()


def test_contours_enclose_the_voxels_area(tmp_path):
    ring = np.zeros(lesions().shape, bool)
    ring[4, 2:12, 3:13] = True
    ring[4, 5:7, 5:8] = False
    write_rtstruct(tmp_path / "rs.dcm", mask_of(a=ring), "s")
    contours = pydicom.dcmread(tmp_path / "rs.dcm").ROIContourSequence[0].ContourSequence
    assert {contour.ContourGeometricType for contour in contours} == {"CLOSEDPLANAR_XOR"}
    assert [shapely.Polygon(np.reshape(contour.ContourData, (-1, 3))).area for contour in contours] == [
        100 * 1.5,
        6 * 1.5,
    ]
