"""From one case of a result to view.html and its masks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from segeval.commands.report.drawing import NO_SCAN, UNFIT_SCAN
from segeval.commands.report.reporting import build_page, new_viewer, read_needed_tables, read_reportable
from segeval.commands.report.scored_masks import ScoredCase, log_problem, scored_cases
from segeval.commands.view import ViewOptions
from segeval.core.region import EMPTY, Region, Runs
from segeval.errors import InputError, UsageError, format_list, suggestion
from segeval.io.writing import label_map, mask_bytes, safe_name
from segeval.labels.names import is_number, name_key
from segeval.notes import Note, log_note
from segeval.options.groups import PageOptions
from segeval.pipeline.loading import are_disjoint
from segeval.reports.display import Listing, Page, ViewedCase
from segeval.reports.documents import page_html
from segeval.reports.scenes import Scene, pack_masks, pack_scan
from segeval.results.folder import RUN_FILE, ResultFolder

VIEW_FILE = "view.html"
_MOST_SCAN_VOXELS = 50_000_000  # about 70 MB of page, which a browser still opens in seconds


def run_view(options: ViewOptions) -> Path:
    """Write view.html and the masks of one case, and return the page's path."""
    result, name = Path(options.result), options.case
    run = read_reportable(result, options.files.images)
    page, results, names = build_page(result, run, read_needed_tables(result, run), PageOptions())
    if name not in names:
        longer = [case for case in names if name in case]  # as a BIDS name is
        hint = f" (it is part of {format_list(longer)})" if longer else suggestion(name, names)
        cause = f"there is no case {name}{hint}"
        raise UsageError(result, cause, "Use a name from the case column of the result's tables")
    labels = [label.name for label in results.labels]
    label = None if options.label is None else _find_label(options.label, labels, page.label_names)
    out = Path(options.run.out or result / "views" / safe_name(name))
    if (out / RUN_FILE).exists():
        raise UsageError(out, "it holds a result", "Give -o a folder of its own")
    case = scored_cases(result, run, labels, finds_series=True).get(name)
    if case is None:
        raise UsageError(name, "it has no scored masks to show", "Run the command that made the result again")
    if stale := case.staleness:
        cause = f"its masks have {stale} since they were scored"
        raise UsageError(name, cause, "Run the command that scored them again, on the masks as they are now")
    scene = case.load()
    alone = Page(name, [], _of_case(page.listing, name), part=page.part, label_names=page.label_names)
    alone.lesions = page.lesions and _of_case(page.lesions, name)
    alone.viewer = new_viewer(results, {name: _viewed(case, scene)}, "")
    files = {VIEW_FILE: page_html(alone, {}, "base.html", alone=(name, label or ""))}
    files |= _mask_files(case, scene, labels if label is None else [label])
    with ResultFolder(out, files) as folder:
        folder.clear(keep=[own for own in folder.owned if own != VIEW_FILE and not own.endswith(".nii.gz")])
        for file, content in files.items():
            folder.write(file, content)
    log_note(Note("view_written", "the page is {path}", data={"path": str(out / VIEW_FILE)}))
    return out / VIEW_FILE


def _find_label(given: str, labels: Sequence[str], names: Mapping[str, str]) -> str:
    """By its own name, or by the one that the files give it."""
    matches = [label for label in labels if name_key(given) in (name_key(label), name_key(names.get(label, label)))]
    if given not in labels and len(matches) != 1:
        cause = f"there is no label {given}{suggestion(given, [*labels, *names.values()])}"
        raise UsageError("--label", f"{given} fits several labels" if matches else cause, f"Give {format_list(labels)}")
    return given if given in labels else matches[0]


def _of_case(listing: Listing, name: str) -> Listing:
    return replace(listing, rows=[row for row in listing.rows if row[0] == name])


def _viewed(case: ScoredCase, scene: Scene) -> ViewedCase:
    masks = pack_masks(scene)
    if case.scan is None:
        log_problem(f"no scan was found for {case.name}. Give the folder of scans with --images")
        return ViewedCase(masks, remark=NO_SCAN)
    try:
        return ViewedCase(masks, pack_scan(case.read_scan(scene.grid), scene, _MOST_SCAN_VOXELS, crop=False))
    except InputError as error:
        log_problem(f"{error.subject}: {error.cause}")
        return ViewedCase(masks, remark=UNFIT_SCAN)


def _mask_files(case: ScoredCase, scene: Scene, labels: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """A label map for each mask, and the errors of the second against the first. All have the same grid."""
    by_mask = [
        [(label in scene.regions and scene.regions[label][mask]) or EMPTY for label in labels]
        for mask in range(len(case.masks))
    ]
    if not all(map(are_disjoint, by_mask)):
        wording = "the labels overlap, so no mask was written. Choose one with --label: {labels}"
        log_note(Note("overlapping_labels", wording, data={"labels": format_list(labels)}))
        return
    values = [int(label) for label in labels if is_number(label) and int(label) > 0]
    if len(labels) == 1 or len(values) < len(labels):
        values = list(range(1, len(labels) + 1))
        if len(labels) > 1:
            key = ", ".join(f"{value} {label}" for value, label in zip(values, labels, strict=True))
            log_note(Note("label_values", "the masks' values are {key}", data={"key": key}))
    box = scene.grid.box
    if any(region.clipped(box).voxels < region.voxels for regions in by_mask for region in regions):
        log_note(Note("outside_grid", "voxels outside the reference's grid are in view.html, but not in the masks"))
    maps = {}
    for mask, regions in zip(case.masks, by_mask, strict=True):
        name = safe_name(mask.role if mask.result is None or mask.role == "ref" else f"pred-{mask.title}")
        if mask.result in case.readings:
            maps[f"{name}-mask" if name.lower() == "errors" else name] = label_map(zip(values, regions, strict=True))
    if len(by_mask) > 1 and all(mask.result in case.readings for mask in case.masks[:2]):
        maps["errors"] = _errors(*by_mask[:2])
    for name, runs in maps.items():
        yield f"{name}.nii.gz", mask_bytes(runs.clipped(box), scene.grid)


def _errors(refs: Sequence[Region], preds: Sequence[Region]) -> Runs:
    """A voxel with the wrong label counts as missed."""
    agreed = Region.union(ref & pred for ref, pred in zip(refs, preds, strict=True))
    ref, pred = Region.union(refs), Region.union(preds)
    return label_map(enumerate((agreed, ref - agreed, pred - ref), 1))
