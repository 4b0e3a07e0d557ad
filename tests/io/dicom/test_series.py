import copy

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from segeval.errors import InputError
from segeval.io.dicom.synthetic import write_mask_series, write_scan
from tests.dicom_support import GRID, OBLIQUE, SHAPE, TILTED, edited, lesions, mask_of, read, save_scan, voxels


@pytest.fixture
def series(tmp_path):
    write_mask_series(tmp_path / "case", mask_of(a=lesions()), "s")
    return tmp_path / "case"


def edit_all(folder, **elements):
    for file in folder.iterdir():
        with edited(file) as image:
            image.update(elements)


@pytest.mark.parametrize("grid", [GRID, OBLIQUE, TILTED], ids=["straight", "oblique", "tilted"])
def test_slices_are_placed_by_position_whatever_their_names_and_numbers(tmp_path, grid):
    write_mask_series(tmp_path, mask_of(grid, a=lesions()), "s")
    for file, number in zip(sorted(tmp_path.iterdir()), np.random.default_rng(0).permutation(9), strict=True):
        with edited(file) as image:
            image.InstanceNumber = int(number)
        file.rename(tmp_path / f"IM{number}")
    mask = read(tmp_path)
    assert (voxels(mask, "1", grid) == lesions()).all()
    assert mask.grid.voxel_ml == pytest.approx(0.003)


def test_geometry_equals_itks(tmp_path):
    write_mask_series(tmp_path, mask_of(OBLIQUE, a=lesions()), "s")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    mask = read(tmp_path)
    assert (mask.structures["1"].to_array(mask.grid.box) == sitk.GetArrayFromImage(image)).all()
    lps_mm = image.TransformIndexToPhysicalPoint((20, 11, 8))
    assert mask.grid.to_ras_mm([[8], [11], [20]])[:, 0] == pytest.approx(np.multiply(lps_mm, [-1, -1, 1]), abs=1e-4)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian])
def test_compressed_pixels(series, syntax):
    for file in series.iterdir():
        with edited(file) as image:
            if syntax.is_compressed:
                image.compress(syntax)
            image.file_meta.TransferSyntaxUID = syntax
    assert (voxels(read(series), "1") == lesions()).all()


@pytest.mark.parametrize(("compressor", "syntax"), [("JPEG", uid.JPEGLosslessSV1), ("JPEG2000", uid.JPEG2000Lossless)])
def test_pixels_that_itk_compressed_are_rescaled_once(series, tmp_path, compressor, syntax):
    for file in series.iterdir():
        with edited(file) as image:
            picture = sitk.GetImageFromArray(image.pixel_array)
            sitk.WriteImage(picture, tmp_path / "frame.dcm", useCompression=True, compressor=compressor)
            frame = pydicom.dcmread(tmp_path / "frame.dcm")
            assert frame.file_meta.TransferSyntaxUID == syntax
            image["PixelData"], image.file_meta.TransferSyntaxUID, image.RescaleSlope = frame["PixelData"], syntax, 3
    assert (voxels(read(series), "3") == lesions()).all()


def test_lossless_jpeg_that_ends_early_is_refused_in_silence(series, tmp_path, capfd):
    with edited(series / "0004.dcm") as image:
        sitk.WriteImage(sitk.GetImageFromArray(image.pixel_array), tmp_path / "frame.dcm", True, compressor="JPEG")
        frame = pydicom.dcmread(tmp_path / "frame.dcm")
        stored = next(generate_frames(frame.PixelData, number_of_frames=1))
        frame.PixelData = encapsulate([stored[:-20] + b"\xff\xd9"])
        image["PixelData"], image.file_meta.TransferSyntaxUID = frame["PixelData"], uid.JPEGLosslessSV1
    with pytest.raises(InputError, match="cannot be decoded"):
        read(series)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("place", "byte"), [(4, 255), (4, 0), (6, 0), (8, 200), (9, 3)])
def test_a_jpeg_frame_that_contradicts_the_header_is_refused(tmp_path, place, byte):
    path = tmp_path / "frame.dcm"
    sitk.WriteImage(sitk.GetImageFromArray(lesions()[4].astype(np.uint16)), path, True, compressor="JPEG")
    stored = bytearray(path.read_bytes())
    stored[stored.index(b"\xff\xc3\0") + place] = byte  # its bits, rows, columns or components
    path.write_bytes(stored)
    with pytest.raises(InputError, match="cannot be decoded"):
        read(path)


def test_files_without_the_marker_and_the_file_meta(series):
    for file in list(series.iterdir()):
        image = pydicom.dcmread(file)
        image.preamble, image.file_meta = None, pydicom.FileMetaDataset()
        image.save_as(file.with_suffix(""), implicit_vr=True)
        file.unlink()
    assert (voxels(read(series), "1") == lesions()).all()


def test_enhanced_file_with_shuffled_frames(series, tmp_path):
    images = [pydicom.dcmread(series / f"{n + 1:04d}.dcm") for n in np.random.default_rng(1).permutation(9)]
    enhanced, shared = copy.deepcopy(images[0]), pydicom.Dataset()

    def group(image, keyword):
        return [pydicom.Dataset({image[keyword].tag: image[keyword]})]

    shared.PlaneOrientationSequence = group(images[0], "ImageOrientationPatient")
    shared.PixelMeasuresSequence = group(images[0], "PixelSpacing")
    enhanced.SharedFunctionalGroupsSequence = [shared]
    enhanced.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in images]
    for own, image in zip(enhanced.PerFrameFunctionalGroupsSequence, images, strict=True):
        own.PlanePositionSequence = group(image, "ImagePositionPatient")
    del enhanced.ImagePositionPatient, enhanced.ImageOrientationPatient, enhanced.PixelSpacing
    enhanced.SOPClassUID, enhanced.NumberOfFrames = uid.EnhancedCTImageStorage, 9
    enhanced.PixelData = b"".join(image.PixelData for image in images)
    enhanced.save_as(tmp_path / "enhanced.dcm")
    assert (voxels(read(tmp_path / "enhanced.dcm"), "1") == lesions()).all()


def test_one_slice_is_as_thick_as_it_says(series):
    mask = read(series / "0004.dcm")
    assert mask.grid.flat_axis == 0
    assert mask.grid.voxel_ml == pytest.approx(0.003)


def test_a_radiographs_mask_has_a_pixel_size_and_no_position(series):
    with edited(series / "0004.dcm") as image:
        del image.ImagePositionPatient, image.ImageOrientationPatient
    grid = read(series / "0004.dcm").grid
    assert not grid.positioned
    assert grid.spacing_mm[1:].tolist() == [1.5, 1.0]


def test_a_localizer_is_passed_over(series):
    image = pydicom.dcmread(series / "0001.dcm")
    image.ImageType, image.ImageOrientationPatient = ["ORIGINAL", "PRIMARY", "LOCALIZER"], [1, 0, 0, 0, 0, -1]
    image.save_as(series / "0000.dcm")
    assert (voxels(read(series), "1") == lesions()).all()


def test_positions_with_two_decimals_are_even(series):
    for number, file in enumerate(sorted(series.iterdir())):
        with edited(file) as image:
            image.ImagePositionPatient = [0, 0, f"{number * 0.625:.2f}"]
    assert read(series).grid.spacing_mm[0] == pytest.approx(0.625)


@pytest.mark.parametrize(
    ("position", "cause"),
    [
        (None, "1 slice of the series is missing: 0004.dcm and 0006.dcm are 4 mm apart"),
        ([11, -7, 38.5], "unevenly spaced"),
        ([14, -7, 38], "0005.dcm lies out of line"),
    ],
)
def test_a_lost_or_misplaced_slice_is_named(series, position, cause):
    with edited(series / "0005.dcm") as image:
        image.ImagePositionPatient = position
    if position is None:
        (series / "0005.dcm").unlink()
    with pytest.raises(InputError, match=cause):
        read(series)


def test_a_slice_that_is_there_twice(series):
    (series / "copy.dcm").write_bytes((series / "0003.dcm").read_bytes())
    with pytest.raises(InputError, match=r"same position: 0003\.dcm and copy\.dcm"):
        read(series)


def test_an_intercept_that_moves_the_background_needs_a_threshold(series):
    edit_all(series, RescaleIntercept=-1024)
    with pytest.raises(InputError, match="--threshold -1024"):
        read(series)
    assert (voxels(read(series, threshold=-1024), "1") == lesions()).all()


def test_an_intercept_that_restores_the_background_is_applied(tmp_path):
    write_scan(tmp_path, lesions() + 1024, GRID, "s")
    edit_all(tmp_path, RescaleIntercept=-1024)
    assert (voxels(read(tmp_path), "1") == lesions()).all()


def test_a_scan_is_no_mask(tmp_path):
    with pytest.raises(InputError, match="looks like a scan"):
        read(save_scan(tmp_path))


def test_a_scan_keeps_its_values_with_a_slope_for_each_slice(tmp_path):
    stored = np.random.default_rng(0).integers(1, 1000, SHAPE)
    write_scan(tmp_path, stored, GRID, "s")
    slopes = np.arange(1, 10) / 4
    for file, slope in zip(sorted(tmp_path.iterdir()), slopes, strict=True):
        with edited(file) as image:
            image.RescaleSlope, image.RescaleIntercept = slope, -10
    field = read(tmp_path, threshold=0).probability_maps["1"]
    assert (field.to_array(GRID.box) == stored * slopes[:, None, None] - 10).all()
