"""Choosing, pairing, naming and grouping DICOM masks by their headers, as a planning system's export needs."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from segeval.dataset.dicom_layouts import identify
from segeval.dataset.discovery import case_name
from segeval.dataset.folders import one_search, remembered
from segeval.dataset.matching import match_names
from segeval.errors import InputError, UsageError, format_list, pluralize
from segeval.io.dicom import attributes
from segeval.io.dicom.attributes import Attributes, Condition, attribute_keyword, is_date
from segeval.io.source import Source
from segeval.notes import Note, log_note
from segeval.options.groups import HeaderOptions

Masks = dict[str, Source]  # by name

# What may tell two structure sets of one scan apart, the most useful first.
_TELLING = (
    *("ApprovalStatus", "Manufacturer", "ManufacturerModelName", "StructureSetLabel", "StructureSetName"),
    *("SeriesDescription", "ContentLabel", "Modality", "SoftwareVersions", "StructureSetDate", "StructureSetTime"),
)
_read_attributes = remembered(attributes.read_attributes)


class Matched(NamedTuple):
    refs: Masks
    preds: Masks
    matches: dict[str, str]  # each reference's prediction
    is_by_scan: bool = False  # so that names played no part


def match_by_header(
    refs: Masks, preds: Masks, options: HeaderOptions, *, are_single: bool, share_files: bool
) -> Matched:
    """Without options, the scans decide only what the names leave open.

    Two masks that `are_single` pair in any case. With `share_files`, one file holds the structures of both sides.
    """
    refs, preds = _chosen(refs, preds, options, share_files=share_files)
    matches = match_names(refs, preds)
    ref_drawings, pred_drawings = _drawings(refs), _drawings(preds)
    is_by_scan = options.is_given and bool(ref_drawings and pred_drawings) and not are_single
    if is_by_scan:
        matches = {name: other for name, other in matches.items() if name not in ref_drawings}
    with_itself = [name for name in matches.keys() & ref_drawings.keys() if _is_same(refs[name], preds[matches[name]])]
    if with_itself and not share_files:
        _check_one_for_each_scan(sorted(with_itself), _ByScan(ref_drawings), "--ref-where")
    free = pred_drawings.keys() - matches.values()
    if free and (open_refs := sorted(ref_drawings.keys() - matches.keys())):
        ref_scans, pred_scans = _ByScan(ref_drawings), _ByScan(pred_drawings)
        partners = {name: pred_scans.on_scan_of(refs[name]) for name in open_refs}
        found = {
            name: others[0]
            for name, others in partners.items()
            if free.intersection(others) and name in ref_scans.on_scan_of(preds[others[0]])
        }
        _check_one_for_each_scan(found, ref_scans, "--ref-where")
        for name, other in found.items():
            # A file that names no series may share its frame of reference with the files of several.
            for rivals, masks, flag in (
                (partners[name], preds, "--pred-where"),
                (ref_scans.on_scan_of(preds[other]), refs, "--ref-where"),
            ):
                if len(rivals) > 1:
                    raise _several_error([masks[rival] for rival in rivals], flag)
        matches |= found
        is_by_scan = is_by_scan or (bool(found) and len(found) == len(matches))
    matched = Matched(refs, preds, matches, is_by_scan)
    return _named_by(options.case_from, matched) if options.case_from else matched


def attributes_of(source: Source, flag: str) -> Attributes:
    """Of a series, those of its first file."""
    if not _is_dicom(source):
        raise UsageError(source.path, f"it is not DICOM, so it has no attributes for {flag}", f"Remove {flag}")
    try:
        return _read_attributes(source.files[0])
    except InputError as error:
        raise UsageError(error.subject, f"{error.cause}, so {flag} cannot read it", error.remedy) from None
    except OSError as error:
        cause = f"it cannot be read ({error.strerror}), and {flag} needs its header"
        raise UsageError(source.path, cause, "Check that the file is there") from None


def _is_dicom(source: Source) -> bool:
    return source.format.startswith("dicom.")


def _drawings(masks: Masks) -> Masks:
    return {name: source for name, source in masks.items() if source.is_drawn_on_series}


def _file(source: Source) -> str:
    return os.path.realpath(source.files[0])


def _is_same(one: Source, other: Source) -> bool:
    return _file(one) == _file(other)


def _chosen(refs: Masks, preds: Masks, options: HeaderOptions, *, share_files: bool) -> tuple[Masks, Masks]:
    """Where both sides lie in one folder, a side without conditions gets what the other side leaves."""
    if not (options.ref_where or options.pred_where):
        return refs, preds
    offered = {_file(source): name for masks in (preds, refs) for name, source in masks.items()}
    on_both_sides = set(map(_file, refs.values())) & set(map(_file, preds.values()))
    refs, preds = _meeting(refs, options.ref_where, "--ref-where"), _meeting(preds, options.pred_where, "--pred-where")

    def rest(masks: Masks, chosen: Masks) -> Masks:
        taken = set(map(_file, chosen.values()))
        barred = on_both_sides - taken if share_files else taken
        return {name: source for name, source in masks.items() if _file(source) not in barred}

    if not options.pred_where:
        preds = rest(preds, refs)
    elif not options.ref_where:
        refs = rest(refs, preds)
    if not refs:
        raise UsageError("--pred-where", "it leaves no reference", "Choose only the predictions with it")
    ref_files, pred_files = ({_file(source) for source in masks.values()} for masks in (refs, preds))
    if not share_files and (both := sorted(offered[file] for file in ref_files & pred_files)):
        remedy = "Add a condition that tells them apart. If one file holds both sides' structures, pass --pred-suffix"
        raise UsageError("--ref-where and --pred-where", f"both choose {format_list(both, 3)}", remedy)
    if left := tuple(sorted(offered[file] for file in offered.keys() - ref_files - pred_files)):
        log_note(Note("not_chosen", "{count} chosen for neither side", left, {"count": pluralize(len(left), "mask")}))
    return refs, preds


def _meeting(masks: Masks, texts: Sequence[str], flag: str) -> Masks:
    conditions = [Condition.parse(text, flag) for text in texts]
    if not conditions or not masks:
        return masks
    headers = {name: attributes_of(source, flag) for name, source in masks.items()}
    chosen = {name: masks[name] for name in masks if all(map(headers[name].meets, conditions))}
    if not chosen:
        held = "; ".join(_values(condition.keyword, headers.values()) for condition in conditions)
        raise UsageError(flag, f"no mask meets it ({held})", "Correct it. * stands for any text")
    return chosen


def _values(keyword: str, headers: Iterable[Attributes]) -> str:
    return f"{keyword} is {format_list(sorted({repr(own.shown(keyword)) for own in headers}), 6)}"


class _ByScan:
    """One side's SEG and RTSTRUCT files, by the series that they were drawn on."""

    def __init__(self, masks: Masks) -> None:
        self.masks = masks
        self._by_series: dict[str, list[str]] = defaultdict(list)
        self._by_frame: dict[str, list[str]] = defaultdict(list)
        self._by_found_series: dict[str | None, list[str]] = defaultdict(list)
        for name, source in masks.items():
            drawing = identify(source.path)
            if uid := _found_series(source):
                self._by_found_series[uid].append(name)
            for uid in drawing.refers_to:
                self._by_series[uid].append(name)
            if drawing.frame_of_reference:
                self._by_frame[drawing.frame_of_reference].append(name)

    def on_scan_of(self, source: Source) -> list[str]:
        """The frame of reference counts only if a file names no series: the phases of a 4D CT share one.

        An anonymiser may leave a file naming a series that no longer exists. The series found for it then decides.
        """
        drawing = identify(source.path)
        names = {name for uid in drawing.refers_to for name in self._by_series.get(uid, ())}
        for name in self._by_frame.get(drawing.frame_of_reference, ()):
            if not (drawing.refers_to and identify(self.masks[name].path).refers_to):
                names.add(name)
        return sorted(names) or sorted(self._by_found_series.get(_found_series(source), []))


def _found_series(source: Source) -> str | None:
    return identify(source.series[0]).series_uid if source.series else None


def _check_one_for_each_scan(names: Iterable[str], scans: _ByScan, flag: str) -> None:
    for name in names:
        if len(rivals := scans.on_scan_of(scans.masks[name])) > 1:
            raise _several_error([scans.masks[rival] for rival in rivals], flag)


def _several_error(sources: Sequence[Source], flag: str) -> UsageError:
    headers = [attributes_of(source, flag) for source in sources]
    differing = [keyword for keyword in _TELLING if len({own.shown(keyword) for own in headers}) > 1]
    others = format_list((source.path.name for source in sources[1:]), 3)
    cause = f"it and {others} were drawn on the same scan, and nothing chooses between them"
    if not differing:
        return UsageError(sources[0].path, cause, f"Keep one of them, choose with {flag}, or list the pairs in --pairs")
    cause += f" ({'; '.join(_values(keyword, headers) for keyword in differing)})"
    # No value is proposed: it might be the other side's, and would swap the reference and the prediction.
    side = "reference" if flag == "--ref-where" else "prediction"
    remedy = f"Choose each side with --ref-where and --pred-where: {flag} {differing[0]}=VALUE, with the {side}'s value"
    return UsageError(sources[0].path, cause, remedy)


def _named_by(texts: Sequence[str], matched: Matched) -> Matched:
    """A mask of another format keeps its name, and pairs with the DICOM mask that gets that name."""
    keywords = [attribute_keyword(word, "--case-from") for text in texts for word in text.split(",")]
    if not any(map(_is_dicom, (*matched.refs.values(), *matched.preds.values()))):
        raise UsageError("--case-from", "no mask is DICOM", "Remove it")
    refs: Masks = {}
    preds: Masks = {}
    for old, source in matched.refs.items():
        partner = matched.preds.get(matched.matches.get(old, ""))
        named = next((own for own in (source, partner) if own and _is_dicom(own)), None)
        name = _name(named, keywords) if named else old
        if refs.setdefault(name, source) is not source:
            remedy = "Add an attribute that differs, as in --case-from PatientID,StudyDate, or choose with --ref-where"
            raise UsageError(source.path, f"it and {refs[name].path} are both case {name}", remedy)
        if partner:
            preds[name] = partner
    matches = {name: name for name in preds}
    paired = set(matched.matches.values())
    for old, source in matched.preds.items():
        if old not in paired:
            name = _name(source, keywords) if _is_dicom(source) else old
            # A patient's other scan must not pass for the one that the reference was drawn on.
            is_other_scan = name in refs and refs[name].is_drawn_on_series and source.is_drawn_on_series
            preds[f"{name} ({old})" if name in preds or is_other_scan else name] = source
    matches |= match_names(refs.keys() - matches.keys(), preds.keys() - matches.keys())
    return Matched(refs, preds, matches, matched.is_by_scan)


def _name(source: Source, keywords: Sequence[str]) -> str:
    parts = []
    for keyword in keywords:
        value = attributes_of(source, "--case-from").whole(keyword, with_patient_id=True)
        if not value:
            fault = "holds the patient's name or birth date" if value is None else "is empty"
            raise UsageError(source.path, f"its {keyword} {fault}", "Give --case-from another attribute, or remove it")
        parts.append(value)
    return case_name("_".join(parts))


_PERIODS = ("year", "quarter", "month")


@one_search()
def header_groups(column: str, sources: Mapping[str, Mapping[str, Source]]) -> dict[str, str]:
    """Each case's group. `sources` are by case and role. A case without such a mask is in the empty group."""
    role, name, period = (*column.split(":", 2), "")[:3]
    keyword = attribute_keyword(name, "--group-by")
    if period and (period not in _PERIODS or not is_date(keyword)):
        remedy = "Only a date takes :year, :quarter or :month, as in ref:StructureSetDate:month"
        raise UsageError("--group-by", f"{column} is not valid", remedy)
    groups = dict.fromkeys(sources, "")
    for case, masks in sources.items():
        if role in masks:
            value = attributes_of(masks[role], "--group-by").whole(keyword)
            if value is None:
                cause = f"its {keyword} holds the patient's name, birth date or ID"
                raise UsageError(masks[role].path, cause, "Give --group-by another attribute")
            groups[case] = _period(value, period) if period else value
    return groups


def _period(date: str, period: str) -> str:
    digits = date.replace(".", "").replace("-", "")
    if len(digits) < 6 or not digits[:6].isdecimal():
        return ""
    year, month = digits[:4], digits[4:6]
    return {"year": year, "quarter": f"{year}-Q{(int(month) + 2) // 3}", "month": f"{year}-{month}"}[period]
