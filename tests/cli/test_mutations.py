"""Seeded nonsense never gives a traceback, a hang or a score for a damaged file. MUTATIONS=2000 tries harder."""

import gzip
import io
import os
import random
import re
import resource
import zipfile
from functools import partial
from importlib import import_module

import nibabel as nib
import numpy as np
import openpyxl
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

import segeval
from segeval.errors import UsageError
from segeval.options.schema import declarations
from segeval.user_files import rows_by_line
from tests.support import AFFINE, blobs, read_csv, run_process, save, save_cohort

MUTATIONS = int(os.environ.get("MUTATIONS", "60"))
MASK = blobs(0)
ODD_VALUES = [
    *(
        "",
        " ",
        "0",
        "1",
        "2",
        "-1",
        "0.5",
        "1e308",
        "1e-320",
        "nan",
        "inf",
        "9" * 30,
        "٣",
        "²",
        "1,1",
        "1,2,3",
        "1,,",
        "3,1",
    ),
    *(
        "=",
        "a=",
        "a=1",
        "a=1:",
        "1=1e9",
        ":",
        "1/1",
        "1/0",
        "dice",
        "all",
        "dice>=1e99",
        "case",
        "{",
        "{0}",
        "{case}",
        "{label}",
    ),
    *(
        "ref",
        "ref/a.nii.gz",
        "ref/*",
        "ref/{case}.nii.gz",
        "people.csv",
        "nowhere",
        "x" * 300,
        "é\n\x1b",
        "\udcff",
        "%s",
        "[",
        "site",
    ),
]
COMMAND_LINES = {
    "evaluate": ["-r", "ref", "-p", "pred", "--metadata", "people.csv"],
    "check": ["-r", "ref", "-p", "pred"],
    "summarize": ["first"],
    "compare": ["first", "second"],
    "volumes": ["ref"],
    "raters": ["ref", "pred"],
    "edits": ["--auto", "pred", "--corrected", "ref"],
    "phantom": ["--cases", "2", "--shape", "24,24,12", "--lesion-ml", "0.1,0.2"],
}


def assert_orderly(outcome, context):
    assert outcome.status in (0, 1, 2, 3), context
    assert "unexpectedly" not in outcome.stderr, context
    assert "worker died" not in outcome.stderr, context
    assert "Warning" not in outcome.stderr, context


def mutated(data, rng, reach):
    """A cut, or a few changed bytes among the first `reach`."""
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 6))):
        changed[rng.randrange(min(reach, len(data)))] = rng.choice((0, 0x7F, 0x80, 0xFF, rng.randrange(256)))
    return bytes(changed)


def packed(parts):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        for name, content in parts.items():
            file.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def workbook_parts():
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in (["case", "age"], ["a", 61]):
        book.active.append(row)
    book.save(content)
    with zipfile.ZipFile(content) as file:
        return {name: file.read(name) for name in file.namelist() if name != "docProps/core.xml"}  # it holds the time


def run_in_little_memory(*arguments):
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (2**30, 2**30))
    return run_process(*arguments, preexec_fn=limit, timeout=60)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("damaged_side", ["ref", "pred"])
def test_mutated_nifti_headers(tmp_path, kind, damaged_side):
    image, rng = kind(MASK, AFFINE), random.Random(damaged_side)
    image.set_qform(AFFINE, 1)
    for role in ("ref", "pred"):
        (tmp_path / role).mkdir()
        for number in range(MUTATIONS):
            data = mutated(image.to_bytes(), rng, image.header.sizeof_hdr) if role == damaged_side else image.to_bytes()
            (tmp_path / role / f"{number}.nii").write_bytes(data)
    outcome = run_process("evaluate", "-r", "ref", "-p", "pred", "-o", "out", "--binary", cwd=tmp_path, timeout=300)
    assert_orderly(outcome, outcome.stderr)
    assert {row["status"] for row in read_csv(tmp_path / "out/cases.csv")} == {"ok", "error"}


def test_a_file_that_fails_its_checksum_is_never_scored(tmp_path, cli):
    whole, rng = nib.Nifti1Image(MASK, AFFINE).to_bytes(), random.Random(0)
    ref, pred = save_cohort(tmp_path, {str(number): (MASK, None) for number in range(MUTATIONS)})
    expected = {}
    for number in range(MUTATIONS):
        data = mutated(gzip.compress(whole, number % 10, mtime=0), rng, len(whole) + 99)
        (pred / f"{number}.nii.gz").write_bytes(data)
        try:
            expected[str(number)] = "ok" if gzip.decompress(data) == whole else "error"
        except Exception:
            expected[str(number)] = "error"
    assert_orderly(cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out"), None)
    assert {row["case"]: row["status"] for row in read_csv(tmp_path / "out/cases.csv")} == expected


@pytest.mark.parametrize("damaged", ["archive", "array"])
def test_mutated_probabilities(tmp_path, cli, damaged):
    """The archive's checksum guards its bytes. An array that was damaged before it was packed has a right one."""

    array, rng, graded = io.BytesIO(), random.Random(damaged), 0.75 * MASK.T
    np.save(array, np.array([1 - graded, graded], np.float32))
    ref, pred = save_cohort(tmp_path, {str(number): (MASK, MASK) for number in range(MUTATIONS)})
    whole = array.getvalue()
    for number in range(MUTATIONS):
        data = packed({"probabilities.npy": whole if damaged == "archive" else mutated(whole, rng, 128)})
        data = mutated(data, rng, len(data)) if damaged == "archive" else data
        (pred / f"{number}.npz").write_bytes(data)
    options = ("--probabilities", "--metrics", "soft_dice", "-j", 1)
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", *options)
    assert_orderly(outcome, outcome.stderr)
    assert outcome.status == 1
    scores = [float(row["soft_dice"]) for row in read_csv(tmp_path / "out/cases.csv") if row["status"] == "ok"]
    assert scores == pytest.approx([2 * 0.75 / 1.75] * len(scores))


@pytest.mark.parametrize("damaged", ["archive", "part"])
def test_mutated_workbooks(tmp_path, damaged):
    """A part that was changed before it was packed may be another sound workbook."""
    parts, rng, path, refused = workbook_parts(), random.Random(damaged), tmp_path / "cases.xlsx", 0
    for _ in range(MUTATIONS):
        if damaged == "archive":
            path.write_bytes(mutated(packed(parts), rng, 10**6))
        else:
            name = rng.choice(list(parts))
            path.write_bytes(packed(parts | {name: mutated(parts[name], rng, 10**6)}))
        try:
            rows = rows_by_line(path, ["case", "age"])
        except UsageError:
            refused += 1
        else:
            assert damaged == "part" or rows == {2: {"case": "a", "age": "61"}}
    assert 0 < refused < MUTATIONS


@pytest.fixture
def small_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_cohort(tmp_path, {"a": (MASK, blobs(1)), "b": (0 * MASK, MASK), "c": (MASK, 0 * MASK)})
    (tmp_path / "people.csv").write_text("case,site\na,north\nb,north\nc,south\n")
    segeval.evaluate("ref", "pred", "first")
    segeval.evaluate("ref", "ref", "second")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "dataset.json",
            b'{"labels": {"background": 0, "a": [1, 2], "b": 2}, "regions_class_order": [1, 2]}',
            ["--labels"],
        ),
        ("names.tsv", b"index\tname\n1\tfrontal\n2\tparietal\n", ["--regions", "ref/a.nii.gz", "--region-names"]),
        ("participants.tsv", b"case\tsite\na\tn/a\nb\tnorth\nc\tsouth\n", ["--group-by", "site", "--metadata"]),
    ],
    ids=["dataset", "regions", "metadata"],
)
def test_mutated_text_files(small_study, tmp_path, cli, name, content, words):
    rng = random.Random(name)
    for number in range(MUTATIONS // 3):
        data = mutated(content, rng, len(content)) if number else content
        (tmp_path / name).write_bytes(data)
        outcome = cli("evaluate", "-r", "ref", "-p", "pred", "-o", f"out{number}", "-j", 1, *words, name)
        assert_orderly(outcome, data)
        assert number or outcome.status == 0, outcome.stderr


@pytest.mark.parametrize("command", COMMAND_LINES)
def test_odd_option_values(small_study, cli, command):
    options = import_module(f"segeval.commands.{command}").command.options
    # A scheduler's address would be dialled, and the result must stay in this folder.
    declared = [
        it for it in declarations(options) if it.name not in ("scheduler", "out", "report") and not it.about.is_argument
    ]
    rng = random.Random(command)
    for number in range(MUTATIONS):
        words = [
            it.flag if it.kind is bool else f"{it.flag}={rng.choice(it.choices * 30 + tuple(ODD_VALUES))}"
            for it in rng.sample(declared, rng.choice((1, 1, 2, 3)))
        ]
        assert_orderly(cli(command, *COMMAND_LINES[command], "-o", f"out{number}", *words), words)


def test_mutated_patterns(small_study, cli):
    pieces = [
        "{case}",
        "{label}",
        "{",
        "}",
        "{x}",
        "*",
        "**",
        "?",
        "[a-",
        "]",
        "/",
        ".",
        ".nii.gz",
        "a",
        "\\",
        "(",
        "$",
        "{{",
    ]
    rng = random.Random(0)
    for number in range(MUTATIONS):
        pattern = "ref/" + re.sub(r"\.+", ".", "".join(rng.choices(pieces, k=rng.randint(1, 6))))
        assert_orderly(cli("evaluate", "-r", pattern, "-p", "pred", "-o", f"out{number}"), pattern)


def test_each_limit_is_refused_within_little_memory(tmp_path):
    def claiming(*shape):
        header = nib.Nifti2Image(MASK, AFFINE).header
        header.set_data_shape(shape)
        return gzip.compress(header.binaryblock + bytes(9999))

    ref, pred = save_cohort(tmp_path, dict.fromkeys(("voxels", "side", "file", "labels", "extended"), (MASK, None)))
    for name, shape in (("voxels", (2049, 2048, 2048)), ("side", (2**18 + 1, 1, 1)), ("file", (2048,) * 3)):
        (pred / f"{name}.nii.gz").write_bytes(claiming(*shape))
    save(pred / "labels.nii.gz", np.arange(2**17, dtype=np.int32).repeat(2).reshape(64, 64, 64).T)
    save(pred / "extended.nii.gz", MASK[1:], AFFINE @ np.diag([500, 500, 500, 1]))
    run_in_little_memory("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out")
    notes = {row["case"]: row["note"] for row in read_csv(tmp_path / "out/cases.csv")}
    assert "more than the file can hold" in notes.pop("file")
    assert ["limit" in note for note in notes.values()] == [True] * 4


def test_probabilities_that_claim_too_much_are_refused_within_little_memory(tmp_path):
    channels = {"limit": 2**40, "more than the file can hold": 2**31 // MASK.size}
    ref, pred = save_cohort(tmp_path, dict.fromkeys(channels, (MASK, MASK)))
    for name, count in channels.items():
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": "<f4", "fortran_order": False, "shape": (count, *MASK.T.shape)}
        )
        (pred / f"{name}.npz").write_bytes(packed({"probabilities.npy": header.getvalue() + bytes(9999)}))
    run_in_little_memory("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--probabilities", "-j", "1")
    rows = read_csv(tmp_path / "out/cases.csv")
    assert [row["case"] in row["note"].partition(".npz")[2] for row in rows] == [True, True]


def test_a_workbook_that_repeats_a_long_text_is_refused_within_little_memory(tmp_path):
    """A few kilobytes would be 100 GB as text."""
    parts, sheet, types = workbook_parts(), "xl/worksheets/sheet1.xml", "[Content_Types].xml"
    rows = b'<row><c t="s"><v>0</v></c></row>' * 10**5
    parts[sheet] = parts[sheet].replace(b"</sheetData>", rows + b"</sheetData>")
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{"x" * 10**6}</t></si></sst>'.encode()
    override = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    parts[types] = parts[types].replace(b"</Types>", override.encode())
    (tmp_path / "cases.xlsx").write_bytes(packed(parts))
    ref, pred = save_cohort(tmp_path, {"a": (MASK, MASK)})
    outcome = run_in_little_memory("check", "-r", ref, "-p", pred, "--metadata", tmp_path / "cases.xlsx", "-j", "1")
    assert "limit of 100,000,000 characters" in outcome.stderr
