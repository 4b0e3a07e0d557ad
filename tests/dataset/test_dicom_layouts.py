from collections import Counter

import pydicom
import pytest
from pydicom import uid

from segeval.dataset import dicom_layouts as dicom_series
from segeval.dataset.discovery import find_masks, is_single_mask
from segeval.io.dicom.synthetic import write_mask_series, write_rtstruct, write_seg
from tests.dicom_support import GRID, edited, lesions, mask_of, save_scan
from tests.support import read_csv

MASK = mask_of(a=lesions(slices=[4]))


def found(path, images=None):
    """Each case's kind, and the number of its files and of those of its series."""
    sources = find_masks(path, "--ref", images)
    return {
        name: (source.format.removeprefix("dicom."), len(source.files), len(source.series))
        for name, source in sources.items()
    }


def rename_series(folder):
    for file in folder.iterdir():
        with edited(file) as image:
            image.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[str(folder)])


def test_a_series_is_named_by_its_folder_and_a_drawing_by_its_file(tmp_path):
    write_mask_series(tmp_path / "site" / "a.1", MASK, "a")
    write_seg(tmp_path / "b.SEG.dcm", MASK, "b")
    write_rtstruct(tmp_path / "1.2.840.5", MASK, "c")
    assert found(tmp_path) == {"site/a.1": ("series", 9, 0), "b": ("seg", 1, 0), "1.2.840.5": ("rtstruct", 1, 0)}
    assert found(tmp_path / "site" / "a.1") == {"a.1": ("series", 9, 0)}
    assert is_single_mask(tmp_path / "site" / "a.1")
    assert not is_single_mask(tmp_path / "site")


@pytest.mark.parametrize(("scan", "drawing"), [(".", "RS.dcm"), ("ct", "RS.dcm"), ("image", "mask/RS.dcm")])
def test_a_case_folder_is_named_by_the_folder(tmp_path, scan, drawing):
    for case in "ab":  # each with its own copy of one series
        save_scan(tmp_path / case / scan)
        write_rtstruct(tmp_path / case / drawing, MASK, "s")
    case_folders = {"a": ("rtstruct", 1, 9), "b": ("rtstruct", 1, 9)}
    assert found(tmp_path) == found(tmp_path / "{case}") == found(tmp_path / "{case}" / drawing) == case_folders
    assert find_masks(tmp_path, "--ref")["b"].series[0].is_relative_to(tmp_path / "b")
    assert found(tmp_path / "a") == {"a": ("rtstruct", 1, 9)} and is_single_mask(tmp_path / "a")
    assert found(tmp_path / "a" / drawing) == {"RS": ("rtstruct", 1, 9)}


def test_two_drawings_of_one_series_keep_their_names(tmp_path):
    save_scan(tmp_path / "a")
    write_rtstruct(tmp_path / "a" / "manual.dcm", MASK, "s")
    write_seg(tmp_path / "a" / "auto.dcm", MASK, "s")
    assert found(tmp_path) == {"a/manual": ("rtstruct", 1, 9), "a/auto": ("seg", 1, 9)}


def test_a_cohorts_folder_is_no_case_folder(tmp_path):
    save_scan(tmp_path / "scans" / "a")
    write_seg(tmp_path / "a.dcm", MASK, "s")
    write_mask_series(tmp_path / "b", MASK, "s")
    assert found(tmp_path) == {"a": ("seg", 1, 9), "b": ("series", 9, 0)}


def test_a_planning_export_in_one_folder(tmp_path):
    case = save_scan(tmp_path / "a")
    rename_series(save_scan(tmp_path / "pet"))
    for file in list((tmp_path / "pet").iterdir()):
        file.rename(case / f"PT{file.stem}")
    write_rtstruct(case / "RS.dcm", MASK, "s")
    for name, kind in {"RD.dcm": uid.RTDoseStorage, "RP.dcm": uid.RTPlanStorage}.items():
        other = pydicom.dcmread(case / "0001.dcm")
        other.SOPClassUID = other.file_meta.MediaStorageSOPClassUID = kind
        other.save_as(case / name)
    directory = pydicom.Dataset()
    directory.FileSetID, directory.preamble, directory.file_meta = "CD", other.preamble, other.file_meta
    directory.file_meta.MediaStorageSOPClassUID = uid.MediaStorageDirectoryStorage
    directory.save_as(tmp_path / "DICOMDIR")
    assert found(tmp_path) == {"a": ("rtstruct", 1, 9)}
    assert find_masks(tmp_path, "--ref")["a"].series[0].name == "0001.dcm"


def test_single_slices_of_different_scans_are_cases_of_their_own(tmp_path):
    for case in "ab":
        write_mask_series(tmp_path / "all" / case, MASK, case)
        (tmp_path / "flat").mkdir(exist_ok=True)
        (tmp_path / "all" / case / "0005.dcm").rename(tmp_path / "flat" / f"{case}.dcm")
    (tmp_path / "flat" / "damaged.dcm").touch()
    assert found(tmp_path / "flat") == dict.fromkeys(("a", "b", "damaged"), ("series", 1, 0))
    assert found(tmp_path / "all" / "{case}" / "*.dcm") == {"a": ("series", 8, 0), "b": ("series", 8, 0)}


def test_a_renamed_series_is_found_by_its_frame_of_reference(tmp_path):
    rename_series(save_scan(tmp_path / "ref" / "a" / "image"))
    write_rtstruct(tmp_path / "ref" / "a" / "mask" / "RS.dcm", MASK, "s")
    write_rtstruct(tmp_path / "pred" / "a.dcm", MASK, "s")
    assert found(tmp_path / "ref") == found(tmp_path / "pred", tmp_path / "ref") == {"a": ("rtstruct", 1, 9)}
    rename_series(save_scan(tmp_path / "ref" / "a" / "pet"))
    assert found(tmp_path / "pred", tmp_path / "ref") == {"a": ("rtstruct", 1, 0)}


def test_images_may_hold_several_series_in_one_folder(tmp_path):
    for case in "ab":
        for file in save_scan(tmp_path / "scan", subject=case).iterdir():
            (tmp_path / "images" / "all").mkdir(parents=True, exist_ok=True)
            file.rename(tmp_path / "images" / "all" / f"{case}{file.name}")
        write_rtstruct(tmp_path / "ref" / f"{case}.dcm", MASK, case)
    sources = find_masks(tmp_path / "ref", "--ref", tmp_path / "images")
    assert {name: {file.name[0] for file in source.series} for name, source in sources.items()} == {
        "a": {"a"},
        "b": {"b"},
    }


def test_images_is_indexed_once_for_a_list_of_pairs(tmp_path, cli, monkeypatch):
    lines = ["case,ref,pred"]
    for case in "abc":
        save_scan(tmp_path / "images" / "deep" / case, subject=case)
        write_rtstruct(tmp_path / "masks" / f"{case}.dcm", MASK, case)
        lines.append(f"{case},masks/{case}.dcm,masks/{case}.dcm")
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    walks, walk = Counter(), dicom_series.walk
    monkeypatch.setattr(dicom_series, "walk", lambda folder, *rest: walks.update([folder]) or walk(folder, *rest))
    outcome = cli(
        "evaluate", "--pairs", tmp_path / "pairs.csv", "--images", tmp_path / "images", "-o", tmp_path / "out"
    )
    assert outcome.status == 0, outcome.stderr
    assert [float(row["ref_volume_ml"]) for row in read_csv(tmp_path / "out" / "cases.csv")] == pytest.approx(
        [lesions(slices=[4]).sum() * GRID.voxel_ml] * 3
    )
    assert walks == {tmp_path / "images": 1}


def test_a_later_search_sees_changed_files(tmp_path):
    write_seg(tmp_path / "ref" / "a.dcm", MASK, "s")
    assert found(tmp_path / "ref") == {"a": ("seg", 1, 0)}
    write_rtstruct(tmp_path / "ref" / "a.dcm", MASK, "s")
    assert found(tmp_path / "ref") == {"a": ("rtstruct", 1, 0)}


def another_scan(folder, subject, patient_id):
    rename_series(save_scan(folder, subject=subject))
    set_patient(folder, patient_id)


def set_patient(folder, patient_id):
    for file in folder.rglob("*.dcm"):
        with edited(file) as dataset:
            dataset.PatientID = patient_id


def test_a_patients_other_scans_are_no_cases(tmp_path):
    save_scan(tmp_path / "a" / "planning" / "ct")
    write_rtstruct(tmp_path / "a" / "planning" / "rs" / "1-1.dcm", MASK, "s")
    set_patient(tmp_path / "a", "1")
    another_scan(tmp_path / "a" / "planning" / "pet", "s", "1")
    assert is_single_mask(tmp_path / "a" / "planning")
    another_scan(tmp_path / "a" / "later" / "mr", "another frame of reference", "1")
    assert found(tmp_path) == {"a/planning": ("rtstruct", 1, 9)}
    assert found(tmp_path / "{case}") == {"a": ("rtstruct", 1, 9)}


def test_masks_and_patients_without_a_drawing_stay_cases(tmp_path):
    save_scan(tmp_path / "site" / "a")
    write_rtstruct(tmp_path / "site" / "a" / "RS.dcm", MASK, "s")
    write_mask_series(tmp_path / "site" / "mask", MASK, "s")
    set_patient(tmp_path, "1")
    another_scan(tmp_path / "site" / "b", "b", "2")
    another_scan(tmp_path / "c", "c", "1")  # some anonymisers give everyone the same ID
    assert found(tmp_path).keys() == {"site/a", "site/b", "site/mask", "c"}


def test_slices_to_which_itk_gave_uids_of_their_own_are_one_series(tmp_path, cli):
    import SimpleITK as sitk

    write_mask_series(tmp_path / "ref" / "a", mask_of(a=lesions()), "s")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ref" / "a")))
    (tmp_path / "pred" / "a").mkdir(parents=True)
    for number in range(9):
        sitk.WriteImage(image[:, :, number : number + 1], tmp_path / "pred" / "a" / f"{number * 7 % 9}.dcm")
    assert cli("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", tmp_path / "out").status == 0
    (row,) = read_csv(tmp_path / "out" / "cases.csv")
    assert (row["dice"], row["alignment"]) == ("1", "same")
    assert float(row["pred_native_ml"]) == pytest.approx(lesions().sum() * GRID.voxel_ml)
