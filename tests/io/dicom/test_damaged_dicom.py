"""Bad DICOM files fail their own case, with a cause, and never with a patient's name."""

import tracemalloc
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

from segeval.errors import InputError, SegevalError
from segeval.io.dicom.synthetic import write_mask_series, write_rtstruct, write_seg
from tests.dicom_support import GRID, delimit, edited, lesions, mask_of, read, save_scan
from tests.support import AFFINE, read_csv, run_process, save

NAME, BIRTH_DATE = "Zzyzx", "19310417"
MASK = mask_of(a=lesions(slices=slice(3, 5)))
KINDS = ["series", "seg", "rtstruct", "delimited seg", "delimited rtstruct"]
SYNTAXES = {"rle series": uid.RLELossless, "deflated seg": uid.DeflatedExplicitVRLittleEndian}


def personalise(folder):
    for file in folder.rglob("*.dcm"):
        with edited(file) as dataset:
            dataset.PatientName, dataset.PatientBirthDate = f"{NAME}^Test", BIRTH_DATE


def written(folder, kind):
    """The path to read, and the file to damage."""
    if kind.endswith("series"):
        write_mask_series(folder, MASK, "s")
    else:
        (write_seg if kind.endswith("seg") else write_rtstruct)(folder / "mask.dcm", MASK, "s")
    if kind.startswith("delimited"):
        with edited(folder / "mask.dcm") as dataset:
            delimit(dataset.iterall())
    personalise(folder)
    path, file = (folder, folder / "0009.dcm") if kind.endswith("series") else (folder / "mask.dcm",) * 2
    if syntax := SYNTAXES.get(kind):
        with edited(file) as dataset:
            if syntax.is_compressed:
                dataset.compress(syntax)
            dataset.file_meta.TransferSyntaxUID = syntax
    return path, file


def cut(file, share=0.7):
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])


@pytest.mark.filterwarnings("ignore:Incorrect value for Specific Character Set")
def test_each_bad_case_fails_alone(tmp_path):
    ref, pred = tmp_path / "ref", tmp_path / "pred"
    for name in ("good_series", "lost_slice", "two_series", "cut_slice", "empty_slice"):
        write_mask_series(ref / name, MASK, "s")
    for name in ("good_rtstruct", "open_contours", "cut_rtstruct", "empty_rtstruct"):
        save_scan(ref / name / "image", subject=name)
        write_rtstruct(ref / name / "mask" / "RS.dcm", MASK, name)
    write_seg(ref / "cut_seg.dcm", MASK, "s")
    write_mask_series(tmp_path / "second", mask_of(a=lesions(2)), "s")
    personalise(tmp_path)
    (ref / "lost_slice" / "0004.dcm").unlink()
    for file in list((tmp_path / "second").iterdir()):
        file.rename(ref / "two_series" / f"b{file.name}")
    with edited(ref / "open_contours" / "mask" / "RS.dcm") as rtstruct:
        for contour in rtstruct.ROIContourSequence[0].ContourSequence:
            contour.ContourGeometricType = "OPEN_PLANAR"
    with edited(ref / "good_series" / "0001.dcm") as image, pydicom.config.disable_value_validation():
        image.add_new("SpecificCharacterSet", "CS", "ISO IR 100")  # pydicom warns of this spelling
    for file in ("cut_slice/0009.dcm", "cut_rtstruct/mask/RS.dcm", "cut_seg.dcm"):
        cut(ref / file)
    for file in ("empty_slice/0009.dcm", "empty_rtstruct/mask/RS.dcm"):
        cut(ref / file, 0)
    for case in ref.iterdir():
        save(pred / f"{case.stem}.nii.gz", lesions(slices=slice(3, 5)).T.astype(np.uint8), AFFINE)

    status, stdout, stderr = run_process("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--binary")

    assert status == 1, stderr
    rows = {row["case"]: row for row in read_csv(tmp_path / "out" / "cases.csv")}
    assert [rows.pop(name)["dice"] for name in ("good_series", "good_rtstruct")] == ["1", "1"]
    causes = {
        "lost_slice": "1 slice of the series is missing",
        "two_series": "it holds 2 DICOM series",
        "open_contours": "no closed contour",
        "cut_slice": "0009.dcm: it is truncated",
        "cut_rtstruct": "RS.dcm: it is truncated",
        "cut_seg": "cut_seg.dcm: it is truncated",
        "empty_slice": "0009.dcm: the file is empty",
        "empty_rtstruct": "RS.dcm: the file is empty",
    }
    assert rows.keys() == causes.keys()
    for name, cause in causes.items():
        assert rows[name]["status"] == "error" and cause in rows[name]["note"], rows[name]["note"]
    everything = stdout + stderr + "".join(file.read_text() for file in (tmp_path / "out").iterdir())
    assert NAME not in everything and BIRTH_DATE not in everything
    assert "Warning" not in stderr


@pytest.mark.parametrize("kind", [*KINDS, *SYNTAXES])
def test_a_file_cut_anywhere_is_refused_or_whole(tmp_path, kind):
    path, file = written(tmp_path / "case", kind)
    stored, refusals = file.read_bytes(), 0
    sizes = range(0, len(stored), 23)
    for size in sizes:
        file.write_bytes(stored[:size])
        try:
            mask = read(path, other=GRID)
        except InputError:
            refusals += 1
        else:  # only what follows the contours can go unnoticed
            assert not mask.structures["a"] ^ MASK.structures["a"]
    assert refusals >= len(sizes) - 1


@pytest.mark.parametrize("kind", [*KINDS, *SYNTAXES])
def test_changed_bytes_give_a_mask_or_a_message(tmp_path, kind):
    path, file = written(tmp_path / "case", kind)
    stored, random, messages = file.read_bytes(), np.random.default_rng(0), []
    read(path, other=GRID)
    tracemalloc.start()
    for _ in range(60):
        changed = np.frombuffer(stored, np.uint8).copy()
        changed[random.integers(128, len(stored), 3)] = random.integers(0, 256, 3)
        file.write_bytes(changed.tobytes())
        try:
            messages += read(path, other=GRID).notes
        except SegevalError as error:
            messages.append(str(error))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50e6
    assert messages and not any(NAME in text or BIRTH_DATE in text for text in map(str, messages))


def test_a_header_that_claims_more_than_the_file_holds(tmp_path):
    path, _ = written(tmp_path, "seg")
    with edited(path) as seg:
        seg.Rows = seg.Columns = 65535
    with pytest.raises(InputError, match="describes 1,073,709,057 bytes of pixels, but it stores 90"):
        read(path)


def test_a_pointer_in_place_of_the_file(tmp_path):
    (tmp_path / "mask.dcm").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    with pytest.raises(InputError, match="Git LFS"):
        read(tmp_path / "mask.dcm")


@pytest.mark.parametrize("write", [write_seg, write_rtstruct, write_mask_series])
def test_frames_of_reference_must_agree(tmp_path, cli, write):
    write_mask_series(tmp_path / "ref", MASK, "one")
    write(tmp_path / "pred", MASK, "another")
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        with edited(file) as dataset:
            dataset.PatientID = "one"
    command = ("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", tmp_path / "out")
    status, _, stderr = cli(*command)
    frames = {
        pydicom.dcmread(file).FrameOfReferenceUID
        for file in (tmp_path / "ref" / "0001.dcm", *tmp_path.glob("pred/*"), tmp_path / "pred")
        if file.is_file()
    }
    assert status == 1 and len(frames) == 2
    assert all(text in stderr for text in (*frames, "--ignore-frame-of-reference"))
    assert cli(*command, "--ignore-frame-of-reference").status == 0
    assert read_csv(tmp_path / "out" / "cases.csv")[0]["dice"] == "1"
