"""Pairing, reading and aligning as `evaluate` does, without measuring, and with all problems at once."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from segeval.commands.check import CheckOptions
from segeval.commands.check.proposal import CONFIG_FILE, PAIRS_FILE, check_can_save, save
from segeval.commands.evaluate.evaluation import COMMAND as EVALUATE
from segeval.core.alignment import TOLERANCE_VOXELS
from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.dataset.atlases import with_atlases
from segeval.dataset.cases import PAIR, PRED, REF, ROI, Case, Pairing, pair_what_can_be, unpaired_note
from segeval.dataset.folders import one_search
from segeval.errors import CohortError, InputError, UsageError, cause_key, format_list, group_by_cause, pluralize
from segeval.labels.names import label_order
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.pair import MaskPair
from segeval.notes import Note
from segeval.options.groups import RegionOptions
from segeval.options.settings import Settings
from segeval.pipeline.command import Result, Run
from segeval.pipeline.loading import counts_as_missing, load_case, read_roi, read_role
from segeval.pipeline.runner import (
    group_of,
    layout_of,
    prepared,
    process_cases,
    result_folder,
    settings_of,
    stored_records,
)
from segeval.pipeline.scoring import label_details, presence, score_masks
from segeval.pipeline.workers import Executor
from segeval.reports.display import Block, Cell, Notice, Sheet
from segeval.results.records import CaseRecord, LabelScores
from segeval.stats.cohort import reduce_records
from segeval.stats.protocol import challenge_tables
from segeval.table import Table


@dataclass
class Survey:
    """What `check` adds to a case's record. The record has what the cohort's rules need, and no metric."""

    problems: list[str] = field(default_factory=list)
    # By role, for the masks that could be read.
    grids: dict[str, str] = field(default_factory=dict)
    structures: dict[str, list[str]] = field(default_factory=dict)  # those with voxels, as the file names them
    difference: str = ""  # between the grids


def _as_given(case: Case, _: Run[Any]) -> Case:
    return case


def survey_case(case: Case, run: Run[Any]) -> CaseRecord:
    try:
        return _survey_aligned(load_case(case, run.settings), run.settings)
    except InputError as error:
        return _survey_failed(case, run.settings, error)


def _survey_aligned(case: AlignedCase, settings: Settings) -> CaseRecord:
    has_smallest_lesion = settings.metrics.min_lesion_ml or settings.metrics.min_lesion_mm
    if settings.slices or (has_smallest_lesion and not case.grid.physical):
        record = score_masks(case, settings)  # only measuring shows whether these are refused
    else:
        record = score_masks(case, settings, _presence)
    record.result = _described(Survey(), {role: mask for role, mask in case.masks.items() if role not in case.missing})
    if record.alignment == "resampled" and not record.result.difference:
        record.result.difference = "slight differences that add up"
    return record


def _survey_failed(case: Case, settings: Settings, first: InputError) -> CaseRecord:
    """Loading stops at the first problem, so each file is read again by itself to find the others."""
    errors = [first]
    masks: dict[str, Mask] = {}
    for role in PAIR:
        try:
            if role.name in case.sources:
                masks[role.name] = read_role(case, role, PAIR, settings, masks)
        except InputError as error:
            if not (role.is_prediction and counts_as_missing(error, settings)):
                errors.append(error)
    try:
        if case.roi:
            masks[ROI] = read_roi(case.roi, settings, masks[REF].grid if REF in masks else None)
    except InputError as error:
        errors.append(error)
    problems = list(dict.fromkeys(map(str, errors)))
    record = CaseRecord(case.name, "error", " ".join(problems), result=_described(Survey(problems), masks))
    if REF in masks and PRED in masks:  # their labels count in the cohort's rules, though their grids do not fit
        ref, pred, spec = _with_voxels(masks[REF]), _with_voxels(masks[PRED]), settings.labels
        ref = [name for name in ref if name not in spec.ignored_structures(ref)]
        if not spec.is_explicit:
            labels = spec.labels(ref, pred)
            ref, pred = [label.name for label in labels if label.ref], [label.name for label in labels if label.pred]
        record.ref_structures, record.pred_structures = dict.fromkeys(ref, True), dict.fromkeys(pred, True)
    return record


def _presence(pair: MaskPair) -> LabelScores:
    masks, settings = pair.masks, pair.options
    scores = LabelScores(presence(masks) | {"pred_lesions_lost": masks.pred_lesions_lost})
    if settings.reading.threshold is not None:
        scores.details = label_details(pair, settings)
    return scores


def _described(survey: Survey, masks: dict[str, Mask]) -> Survey:
    survey.grids = {role: str(mask.grid) for role, mask in masks.items()}
    survey.structures = {role: _with_voxels(mask) for role, mask in masks.items()}
    if "ref" in masks and "pred" in masks:
        survey.difference = ", ".join(grid_differences(masks["ref"].grid, masks["pred"].grid))
    return survey


def _with_voxels(mask: Mask) -> list[str]:
    return [name for name, region in mask.structures.items() if region]


def grid_differences(ref: Grid, pred: Grid) -> list[str]:
    """What differs by enough to move a corner by a thousandth of a voxel."""
    tolerance = TOLERANCE_VOXELS / max(ref.shape)
    found = ["size"] if ref.shape != pred.shape else []
    if ref.physical and pred.physical and np.abs(pred.spacing_mm / ref.spacing_mm - 1).max() > tolerance:
        found.append("spacing")
    if not (ref.positioned and pred.positioned):
        return found
    ref_axes, pred_axes = (grid.axes_mm / grid.spacing_mm for grid in (ref, pred))
    turn = np.linalg.solve(ref_axes, pred_axes)
    if np.abs(turn - turn.round()).max() > tolerance:
        cosine = np.abs(ref_axes.T @ pred_axes).max(axis=0).min()
        found.append(f"rotation ({np.degrees(np.arccos(min(cosine, 1))):.3g} degrees)")
    elif (turn.round() != np.eye(3)).any():
        found.append("axis order" if not turn.round().diagonal().all() else "flipped axes")
    apart_mm = np.linalg.norm(ref.affine[:3, 3] - pred.affine[:3, 3])
    if apart_mm > TOLERANCE_VOXELS * ref.spacing_mm.min():
        found.append(f"origin ({apart_mm:.4g} mm)")
    return found


_ROLES = ("ref", "pred")
_PAIR_COLUMNS = (
    *("case", "status", "ref", "pred", "roi", "alignment", "difference"),
    *("ref_grid", "pred_grid", "ref_labels", "pred_labels", "note"),
)
_HEADER_COLUMNS = {
    "maker": ("Manufacturer",),
    "set_label": ("StructureSetLabel", "ContentLabel"),
    "date": ("StructureSetDate", "ContentDate"),
    "approval": ("ApprovalStatus",),
}


def run_check(options: CheckOptions) -> Result:
    """Pair and read the masks as `evaluate` would, and return the tables `pairs`, `labels` and `problems`.

    If there is any problem, raises a `SegevalError` whose `result` holds those tables.
    """
    refusals: list[UsageError] = []
    run = Run[Any](options, options.settings, EVALUATE.roles(options))
    has_settings, pairing, records = False, Pairing([]), {}
    with _collecting(refusals):
        run, has_settings = replace(run, settings=settings_of(EVALUATE, options)), True
    with _collecting(refusals):
        pairing = pair_what_can_be(layout_of(run), refusals)
        pairing = with_atlases(pairing, group_of(options, RegionOptions), options.files.images)
    run = replace(run, cases=[case.name for case in pairing.cases])
    if has_settings and run.cases:
        with _collecting(refusals):
            prepared(EVALUATE, run, pairing.cases)
    with _collecting(refusals):
        _check_result_folder(run, pairing.cases)
    if options.save is not None:
        check_can_save(Path(options.save))
    with _collecting(refusals):
        records = _survey(
            run if has_settings else replace(run, settings=Settings.from_flat({"binary": True})), pairing.cases
        )
    surveys = {name: record.result for name, record in records.items()}
    problems: list[tuple[str | None, str]] = [(None, str(error)) for error in refusals]
    problems += _case_problems(surveys)
    notes: list[Note | str] = [unpaired_note(pairing.unpaired)] if pairing.unpaired else []
    if has_settings and records:
        remarks, unsummarised = _cohort_rules(list(records.values()), run)
        notes += remarks
        problems += [(None, str(unsummarised))] if unsummarised else []
    if options.summary.require:
        notes.append("--require limits are checked only by evaluate")
    tables: dict[str, Table] = {
        "pairs": _pairs([case for case in pairing.cases if case.name in records], records),
        "labels": _labels(list(surveys.values()), run.settings if has_settings else None),
        "problems": Table({"case": [case for case, _ in problems], "problem": [problem for _, problem in problems]}),
    }
    if options.save is not None and has_settings and records:
        refs, preds = ([survey.structures.get(role, []) for survey in surveys.values()] for role in _ROLES)
        save(Path(options.save), options, tables["pairs"], refs, preds)
        notes.append(f"wrote {PAIRS_FILE} and {CONFIG_FILE} to {options.save}")
    result = Result(tables, list(map(str, notes)))
    if problems:
        kind = UsageError if refusals else CohortError  # for the exit status that evaluate would have
        failure = kind(
            "check",
            f"{pluralize(len(problems), 'problem')} would stop evaluate",
            "Fix each problem as its message says",
        )
        failure.add_note("\n".join(tables["problems"]["problem"]))
        failure.result = result
        raise failure
    return result


@contextmanager
def _collecting(refusals: list[UsageError]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        refusals.append(error)


def _check_result_folder(run: Run[Any], cases: list[Case]) -> None:
    """Whatever `evaluate` would refuse about --shard and -o. Nothing is written."""
    run.options.run.shard_numbers  # noqa: B018 - refuses a bad one
    if run.options.run.out is not None:
        folder = result_folder(EVALUATE, run, cases)
        folder.check_no_edited_files()
        stored_records(EVALUATE, run, folder)


def _survey(run: Run[Any], cases: list[Case]) -> dict[str, CaseRecord]:
    """In the order of the cases."""
    command = replace(EVALUATE, load=_as_given, process_case=survey_case, look_ahead=None)
    with Executor(run.options.run) as executor:
        records = {record.case: record for record, _ in process_cases(command, run, cases, executor)}
    for record in records.values():
        record.result = record.result or Survey([record.note])
    return {case.name: records[case.name] for case in cases}


def _case_problems(surveys: dict[str, Survey]) -> list[tuple[str | None, str]]:
    """One problem for each cause, under the first case that has it."""
    by_cause: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for name, survey in surveys.items():
        seen: Counter[str] = Counter()  # both files of a case may have the same fault
        for problem in survey.problems:
            key = cause_key(problem, name)
            by_cause[key, seen[key]][name] = problem
            seen[key] += 1
    return [(min(messages), text) for messages in by_cause.values() for text in group_by_cause(messages)]


def _cohort_rules(records: list[CaseRecord], run: Run[Any]) -> tuple[list[Note], CohortError | None]:
    """The notes that `evaluate` would print, and why it could not summarise the cohort."""
    if run.settings.missing == "refuse":  # those are problems already
        records = [record for record in records if record.status != "missing"]
    cohort = reduce_records(records, run.settings, run.is_part)
    try:
        if records and not (cohort.label_failure or any(record.status == "error" for record in records)):
            challenge_tables(cohort)
    except CohortError as error:
        return cohort.notes, error
    return cohort.notes, cohort.label_failure


def _pairs(cases: list[Case], records: dict[str, CaseRecord]) -> Table:
    rows = []
    for case in cases:
        record, survey = records[case.name], records[case.name].result
        row: dict[str, str | None] = dict.fromkeys(_PAIR_COLUMNS)
        row |= {"case": case.name, "status": record.status, "alignment": record.alignment}
        row |= {"difference": survey.difference or None, "note": record.note or None}
        row |= {role: str(source.path) for role, source in case.sources.items()}
        for role in survey.grids.keys() & _ROLES:
            row |= {f"{role}_grid": survey.grids[role], f"{role}_labels": ", ".join(survey.structures[role])}
        rows.append(row | _header_cells(case))
    return Table.from_rows(list(dict.fromkeys(chain(_PAIR_COLUMNS, *rows))), rows)


@one_search()
def _header_cells(case: Case) -> dict[str, str | None]:
    """Who made each SEG and RTSTRUCT, and when."""
    cells = {}
    for role in _ROLES:
        if (source := case.sources.get(role)) and source.is_drawn_on_series:
            from segeval.dataset.by_header import attributes_of

            with suppress(UsageError):  # a damaged file is among the problems
                header = attributes_of(source, "check")
                for name, keywords in _HEADER_COLUMNS.items():
                    cells[f"{role}_{name}"] = next(filter(None, map(header.shown, keywords)), None)
    return cells


def _labels(surveys: list[Survey], settings: Settings | None) -> Table:
    """How many masks of each side hold each value or segment and, if labels were named, those that take it."""
    ref, pred = (Counter(name for survey in surveys for name in survey.structures.get(role, ())) for role in _ROLES)
    names = sorted(ref | pred, key=label_order)
    table = Table(label=names, references=[ref[name] for name in names], predictions=[pred[name] for name in names])
    if settings is not None and settings.labels.named:
        takers = defaultdict(set)
        for held in {tuple(tuple(survey.structures.get(role, ())) for role in _ROLES) for survey in surveys}:
            for label in settings.labels.labels(*held):
                for name in (*label.ref, *label.pred):
                    takers[name].add(label.name)
        table["scored_as"] = [", ".join(sorted(takers[name], key=label_order)) or None for name in names]
    return table


_Row = dict[str, Any]


def check_summary(tables: dict[str, Table]) -> list[Block]:
    """The long list comes first, so that the short ones stay on the screen."""
    pairs = list(tables["pairs"].rows())
    if not pairs:
        return [Notice("failed", "No case could be read.")]
    states = Counter(row["alignment"] or row["status"] for row in pairs)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    blocks: list[Block] = [
        _pair_sheet(pairs),
        *_header_sheet(pairs),
        *_grid_sheets(pairs),
        _label_sheet(tables["labels"], pairs),
    ]
    blocks.append(Notice("info", f"{pluralize(len(pairs), 'case')}: {counts}"))
    if not tables["problems"]["problem"]:
        blocks.append(Notice("info", "No problem found: evaluate would go through."))
    return blocks


def _sheet(title: str, lines: Sequence[Sequence[str]], text_columns: int, note: str = "") -> Sheet:
    header, *rows = ([Cell(text) for text in line] for line in lines)
    return Sheet(title, header, rows, note, text_columns=text_columns)


def _pair_sheet(pairs: list[_Row]) -> Sheet:
    folders, columns = [], [["Case", *(row["case"] for row in pairs)]]
    for role, title in {REF: "Reference", PRED: "Prediction", ROI: "Region"}.items():
        if paths := [row[role] for row in pairs if row[role]]:
            if folder := _shared_folder(paths):
                folders.append(f"{title}s in {folder}")
            columns.append([title, *((row[role] or "-").removeprefix(folder) for row in pairs)])
    columns.append(["Grid", *(row["alignment"] or row["status"] for row in pairs)])
    return _sheet("Pairs", list(zip(*columns, strict=True)), len(columns), "; ".join(folders))


def _header_sheet(pairs: list[_Row]) -> list[Sheet]:
    lines = [
        (row["case"], role, *(cell or "-" for cell in cells))
        for row in pairs
        for role in _ROLES
        if any(cells := [row.get(f"{role}_{name}") for name in _HEADER_COLUMNS])
    ]
    header = ("Case", "Side", "Maker", "Label", "Date", "Approval")
    return [_sheet("DICOM headers", [header, *lines], len(header))] if lines else []


def _shared_folder(paths: list[str]) -> str:
    """With its last separator; empty if there is none."""
    prefix = os.path.commonprefix([f"{Path(path).parent}{os.sep}" for path in paths])  # noqa: RUF071
    folder = prefix[: prefix.rfind(os.sep) + 1]
    return "" if folder == f".{os.sep}" else folder


def _grid_sheets(pairs: list[_Row]) -> Iterator[Sheet]:
    """One for each way in which the two grids differ."""
    cases: dict[tuple[str, ...], list[str]] = {}
    for row in pairs:
        if row["difference"]:
            cases.setdefault((row["difference"], row["ref_grid"], row["pred_grid"]), []).append(row["case"])
    for (difference, ref, pred), names in cases.items():
        lines = [("Mask", "Grid"), ("reference", ref), ("prediction", pred)]
        yield _sheet(f"{format_list(names, 5)}: {difference}", lines, 2)


def _label_sheet(labels: Table, pairs: list[_Row]) -> Sheet:
    rows = [(row["label"], f"{row['references']:,}", f"{row['predictions']:,}") for row in labels.rows()]
    empty = (f"{sum(row[column] == '' for row in pairs):,}" for column in ("ref_labels", "pred_labels"))
    lines = [("Value or segment", "References", "Predictions"), *rows, ("(empty mask)", *empty)]
    if "scored_as" in labels:
        cells = ("Scored as", *(name or "-" for name in labels["scored_as"]), "")
        lines = [(*line, cell) for line, cell in zip(lines, cells, strict=True)]
    return _sheet("Labels", lines, 1)
