"""The display tables of a cohort, and the terminal's choice among them."""

from collections.abc import Iterator, Mapping, Sequence

from segeval.errors import format_list, pluralize
from segeval.metrics.protocols import protocol_named
from segeval.metrics.registry import Kind, catalogue, chosen_metrics, headline_metrics, metric_named
from segeval.reports.charts import MOST_ROWS
from segeval.reports.display import (
    NONE,
    Block,
    Cell,
    Notice,
    Row,
    Sheet,
    column_cell,
    count_cell,
    estimate_cell,
    mean_title,
    median_cell,
    small_sample,
    text_cells,
    title,
    unit_of,
    value_cell,
)
from segeval.reports.page import FEW_LABELS, LabelResults, Results
from segeval.stats.findings import HEADLINE_STATISTICS, error_grows_with_size
from segeval.stats.gates import rests_on
from segeval.stats.summary import GROUPS, UNSCORED
from segeval.table import Table

_ABSENT = {"missing_predictions": "Without a prediction", "missing_references": "Without a reference"} | UNSCORED
_COUNTS = ("images", "subjects", "missed_images", *_ABSENT)
_HOW_TO_READ = "Mean [95% interval]; distances: median [95% interval] or (quartiles). Clean: nothing predicted."
_MOST_GROUPS_IN_THE_TERMINAL = 20


def cohort_summary(results: Results) -> Iterator[Block]:
    labels = results.labels
    if len(labels) > FEW_LABELS:
        yield overview_sheet(results)
        yield from absence_notices(results)
    else:
        for label in labels:
            yield main_sheet(label)
            yield from _findings_sheet(label)
            yield from _groups_sheet(label, _MOST_GROUPS_IN_THE_TERMINAL)
            yield from _gaps_sheet(label, _MOST_GROUPS_IN_THE_TERMINAL)
        smallest = min(filter(None, map(sample_size, labels)), default=0)
        yield from small_sample(smallest, f"lesioned {results.unit}")
    yield from cohort_sheets(results, protocol_metrics=2 if len(labels) > FEW_LABELS else None)
    yield from partial_gate_notices(results)


def partial_gate_notices(results: Results) -> Iterator[Notice]:
    gates = [gate for gate in results.table("gates").rows() if gate["passed"] and rests_on(gate)]
    if texts := [f"{gate['require']} (label {gate['label']}{rests_on(gate)})" for gate in gates]:
        yield Notice("caution", f"Met, but the metric is undefined in some {results.image}s: {format_list(texts)}.")


def measured_metrics(results: Results) -> list[str]:
    """Those that have a value somewhere. 2D images without a pixel size have no distance or volume."""
    cases, names = results.tables["cases"], (metric.name for metric in chosen_metrics(results.settings.metrics))
    return [name for name in names if any(value is not None for value in cases[name])]


def sample_size(label: LabelResults) -> int:
    """The independent lesioned units."""
    counts = label.summary.get("subjects") or label.summary.get("images")
    return int(counts["lesioned"] if counts else label.lesioned.sum())


def shown_metrics(usual: Sequence[str], results: Results) -> list[str]:
    """A short choice of metrics is shown whole, as are those that exist only because they were named."""
    measured = measured_metrics(results)
    if "volume_error_ml" not in measured:  # 2D images without a pixel size have no volume to speak of
        usual = [name for name in usual if name != "volume_error_pct"]
    is_short = len(measured) <= len(usual) + 1
    others = [name for name in measured if name not in usual and (is_short or name not in catalogue())]
    return [*(name for name in usual if name in measured), *others]


def summary_cell(row: Row, group: str) -> Cell:
    """From a row of summary.csv. A distance is a median, since one miss swamps its mean."""
    metric, unit, count = metric_named(row["metric"]), unit_of(row["metric"]), row[f"{group}_n"]
    if metric is None or metric.kind is not Kind.DISTANCE:
        return estimate_cell(row, unit, group, f"{group}_")
    if row.get(f"{group}_median_ci_low") is None:
        return median_cell(row, unit, f"{group}_{{}}", count)
    return estimate_cell(row, unit, f"{group}_median", f"{group}_median_")


def _with_aside(cell: Cell, text: str) -> Cell:
    return Cell(cell.text, f"{cell.aside} {text}".strip(), bare_aside=text)


def metric_cell(label: LabelResults, metric: str, group: str) -> Cell:
    """A metric that some images leave undefined says how many it rests on."""
    row, counts_subjects = label.summary[metric], label.results.unit == "subject"
    cell, n = summary_cell(row, group), row[f"{group}_n"] or 0
    if 0 < n < label.summary["subjects" if counts_subjects else "images"][group]:
        return _with_aside(cell, f"n = {n:,.0f}{' subjects' if counts_subjects else ''}")
    return cell


def _with_count(cell: Cell, share: float | None, n: int, results: Results) -> Cell:
    """A proportion of images with its count. A mean of the subjects' proportions has only its n."""
    if share is None:
        return cell
    return _with_aside(cell, f"{share * n:,.0f}/{n:,.0f}" if results.unit == "image" else f"n = {n:,.0f}")


def _metric_title(name: str, results: Results) -> str:
    """Lesion F1 depends on what counts as a detection."""
    text, iou = mean_title(name).replace("image", results.image), results.settings.metrics.match_iou
    return f"{text} ({'any overlap' if iou is None else f'IoU >= {iou:g}'})" if name == "lesion_f1" else text


def _metric_rows(label: LabelResults, titles: dict[str, str]) -> list[list[Cell]]:
    return [[Cell(text), *(metric_cell(label, name, group) for group in GROUPS)] for name, text in titles.items()]


def _group_header(label: LabelResults) -> list[Cell]:
    header = [Cell("Metric")]
    for name, group in zip(("Lesioned", "Lesion-free"), GROUPS, strict=True):
        size = f"n = {label.summary['images'][group]:,.0f}"
        if subjects := label.summary.get("subjects", {}).get(group):
            size += f", from {pluralize(int(subjects), label.results.unit)}"
        header.append(Cell(f"{name} {label.image}s", size))
    return header


def main_sheet(label: LabelResults) -> Sheet:
    """Dice and the proportion clean are rows of their own, so that neither passes for the other."""
    summary, rows = label.summary, []
    if "dice" in summary:
        rows.append([Cell("Dice"), summary_cell(summary["dice"], "lesioned"), Cell(NONE)])
        dice = summary["dice"]
        clean = _with_count(
            summary_cell(dice, "lesion_free"), dice["lesion_free"], dice["lesion_free_n"], label.results
        )
        rows.append([Cell("Proportion clean"), Cell(NONE), clean])
    rows.append([Cell("Missed entirely"), count_cell(summary["missed_images"]["lesioned"]), Cell(NONE)])
    for name, text in _ABSENT.items():
        if name not in UNSCORED and _count(label, name):
            rows.append([Cell(text), *(count_cell(summary[name][group]) for group in GROUPS)])
    metrics = [name for name in shown_metrics(list(headline_metrics()), label.results) if name != "dice"]
    rows += _metric_rows(label, {name: _metric_title(name, label.results) for name in metrics})
    # These belong to neither group, so they have no column.
    unscored = "".join(f" {text}: {_count(label, name):,}." for name, text in UNSCORED.items() if name in summary)
    note = _HOW_TO_READ + label.results.averaging + unscored
    return Sheet(label.heading("Result"), _group_header(label), rows, note, "table")


def _count(label: LabelResults, name: str) -> int:
    return sum(int(label.summary.get(name, {}).get(group) or 0) for group in GROUPS)


def _findings_sheet(label: LabelResults) -> list[Sheet]:
    statistics, rows = label.statistics, []
    prevalence = statistics.get("prevalence", {}).get("value")
    for name, text in HEADLINE_STATISTICS.items():
        if row := statistics.get(name):
            cell = estimate_cell(row, unit_of(name))
            if name in ("localised_sensitivity", "sensitivity"):
                cell = _with_count(cell, row["value"], row["n"], label.results)
            rows.append([Cell(text.format(prevalence=prevalence)), cell])
    if error_grows_with_size(statistics):
        low, high = (value_cell(statistics[name]["value"]).text for name in ("ratio_loa_low", "ratio_loa_high"))
        limits = Cell(f"{low} to {high}", f"n = {statistics['ratio_loa_low']['n']:,.0f}")
        rows.append([Cell("Volume ratio, limits of agreement"), limits])
    header, note = text_cells("Statistic", "Value [95% interval]"), ""
    if "sensitivity" in statistics:
        note = "Any prediction: counts a prediction anywhere in the image, even far from the reference."
        note += " PPV and NPV use that sensitivity." if prevalence else ""
    return [Sheet(label.heading("Detection and volume agreement"), header, rows, note)] if rows else []


def overview_sheet(results: Results) -> Sheet:
    """A line for each label. Nothing is averaged over them."""
    metrics = shown_metrics(("dice", "hd95_mm", "nsd"), results) or measured_metrics(results)[:3]
    counts = {"images": Cell("n", "lesioned"), "missed_images": Cell("Missed", "entirely")}
    columns = [(heading, name, "lesioned") for name, heading in counts.items()]
    columns += [(Cell(_metric_title(name, results)), name, "lesioned") for name in metrics]
    if any(label.summary["images"]["lesion_free"] for label in results.labels):
        columns.append((Cell("n", "lesion-free"), "images", "lesion_free"))
        if "dice" in results.labels[0].summary:
            columns.append((Cell("Proportion clean"), "dice", "lesion_free"))

    def cell(label: LabelResults, name: str, group: str) -> Cell:
        return count_cell(label.summary[name][group]) if name in counts else metric_cell(label, name, group)

    rows = [[Cell(label.name), *(cell(label, name, group) for _, name, group in columns)] for label in results.labels]
    header, note = [Cell("Label"), *(heading for heading, _, _ in columns)], _HOW_TO_READ + results.averaging
    heading = f"Result for each of the {len(rows):,} labels"
    bare_note = f"Means; distances: medians. Clean: nothing predicted.{results.averaging}"
    return Sheet(heading, header, rows, note, "table", is_overview=True, bare_note=bare_note)


def absence_notices(results: Results, wording: Mapping[str, str] | None = None) -> Iterator[Notice]:
    """The counts that the overview has no column for."""
    for name, text in {**_ABSENT, **(wording or {})}.items():
        counts = {label.name: _count(label, name) for label in results.labels}
        by_label = [f"{label} ({count:,})" for label, count in counts.items() if count]
        if by_label:
            is_even = len(set(counts.values())) == 1
            yield Notice("caution", f"{text}: {f'{max(counts.values()):,}' if is_even else format_list(by_label)}.")


def detail_sheets(label: LabelResults) -> list[Sheet]:
    if not label.summary:
        return []
    sheets = [
        *_strata_sheet(label),
        *_groups_sheet(label, MOST_ROWS),
        *_gaps_sheet(label, MOST_ROWS),
        *_findings_sheet(label),
    ]
    if statistics := label.rows("cohort"):
        rows = [[column_cell(row["statistic"]), count_cell(row["n"]), _statistic_cell(row)] for row in statistics]
        header = text_cells("Statistic", "n", "Value [95% interval]")
        sheets.append(Sheet("Every statistic", header, rows, "In small letters, the name in cohort.csv."))
    rows = _metric_rows(label, {name: name for name in label.summary if name not in _COUNTS})
    rows = [[column_cell(name.text), *cells] for name, *cells in rows]
    note = f"In small letters, the name in summary.csv. For lesion-free {label.image}s, Dice is the proportion clean."
    note += f" {_HOW_TO_READ}"
    return [*sheets, Sheet("Every metric", _group_header(label), rows, note + label.results.averaging)]


def _statistic_cell(row: Row) -> Cell:
    name = row["statistic"]
    return (
        count_cell(row["value"]) if name.endswith(("_positives", "_negatives")) else estimate_cell(row, unit_of(name))
    )


def _strata_sheet(label: LabelResults) -> list[Sheet]:
    strata, averaging = label.rows("strata"), label.results.averaging_and_n
    if not any(row["n"] for row in strata):
        return []
    units = {"lesion_load": f"{label.image.capitalize()}s by reference volume", "lesion_size": "Lesions by volume"}
    rows = [
        [
            *text_cells(units[row["by"]], row["stratum"].replace(">=", "≥"), title(row["metric"])),
            count_cell(row["n"]),
            estimate_cell(row),
        ]
        for row in strata
    ]
    header = text_cells("Of", "mL", "Metric", "n", "Value [95% interval]")
    note = averaging and f"{averaging.strip()} Rows of lesions count each lesion."
    return [Sheet("By lesion size", header, rows, note, "table-sizes", text_columns=3)]


def dice_by_group(label: LabelResults) -> dict[str, Table]:
    """The Dice rows of groups.csv, for each column of --group-by."""
    return label.table("groups").group_by("metric").get("dice", Table()).group_by("group_by")


def _groups_sheet(label: LabelResults, most_groups: int) -> list[Sheet]:
    tables = dice_by_group(label)
    rows = [
        text_cells(column, row["group"] or "(none)")
        + [cell for group in GROUPS for cell in (count_cell(row[f"{group}_n"]), summary_cell(row, group))]
        for column, table in tables.items()
        for row in list(table.rows())[:most_groups]
    ]
    header = [*text_cells("By", "Group"), Cell("n", "lesioned"), Cell("Dice")]
    header += [Cell("n", "lesion-free"), Cell("Proportion clean")]
    note = f"Mean [95% interval]. Clean: nothing predicted.{label.results.averaging_and_n}"
    if any(table.row_count > most_groups for table in tables.values()):
        note += f" These are the first {most_groups} groups; groups.csv has all."
    return [Sheet(label.heading("By subgroup"), header, rows, note, "table-groups", text_columns=2)] if rows else []


def _gaps_sheet(label: LabelResults, most_rows: int) -> list[Sheet]:
    titles = {"dice": "Dice", "clean": "Proportion clean"}
    rows = [
        [
            *text_cells(row["group_by"], f"{row['group_a']} minus {row['group_b']}", titles[row["metric"]]),
            estimate_cell(row, column="difference"),
        ]
        for row in label.rows("gaps")
        if row["metric"] in titles
    ]
    header = text_cells("By", "Groups", "Metric", "Difference [95% interval]")
    note = "The intervals are not corrected for the number of pairs. gaps.csv has all pairs, and more metrics."
    heading = label.heading("Gaps between subgroups")
    return [Sheet(heading, header, rows[:most_rows], note, "table-gaps", text_columns=3)] if rows else []


def cohort_sheets(results: Results, protocol_metrics: int | None = None) -> Iterator[Sheet]:
    """Those that belong to no one label. `protocol_metrics` keeps only a protocol's first metrics."""
    if means := results.table("label_average").rows_by("metric"):
        rows = [
            [Cell(_metric_title(name, results)), count_cell(row["n"]), estimate_cell(row, unit_of(name))]
            for name, row in means.items()
        ]
        yield Sheet("Averaged over labels", text_cells("Metric", "n", "Mean [95% interval]"), rows)
    if (scores := results.table("protocol_summary")).row_count:
        name, metrics = scores["protocol"][0], list(dict.fromkeys(scores["metric"]))[:protocol_metrics]
        rows = [
            [Cell(row["label"] or "all"), Cell(row["metric"]), count_cell(row["n"]), value_cell(row["value"])]
            for row in scores.rows()
            if row["metric"] in metrics
        ][: 4 * MOST_ROWS]
        protocol, header = protocol_named(name), text_cells("Label", "Metric", "n", "Value")
        note = f"By the rules of {protocol.definition} {protocol.pooling} These may differ from the result above."
        yield Sheet(f"Protocol {name}", header, rows, note, "table-protocol", text_columns=2)


_SWEEP_TITLES = {"dice": "Dice", "lesion_f1": "Lesion F1", "clean": "Proportion clean"}


def sweep_sheets(label: LabelResults) -> Iterator[Sheet]:
    """For each score, a row for each threshold and a column for each size."""
    sweep = label.table("sweep")
    for name, heading in _SWEEP_TITLES.items():
        if not (values := [value for value in sweep.get(name, ()) if value is not None]):
            continue
        header = [Cell("Threshold"), *(Cell(f"{size:g}", "mL") for size in dict.fromkeys(sweep["remove_below_ml"]))]
        rows = [
            [
                Cell("Masks" if threshold is None else f"{threshold:g}"),
                *(Cell(value_cell(value).text, "", value == max(values)) for value in own[name]),
            ]
            for threshold, own in sweep.group_by("threshold").items()
        ]
        group, count = ("lesion-free", sweep["clean_n"][0]) if name == "clean" else ("lesioned", sweep["n"][0])
        note = (
            f"Of the {group} images (n = {count:,}), after deleting the predicted lesions below each size. "
            "The highest value is in bold. Choose on validation data, and not on the test data."
        )
        yield Sheet(label.heading(f"{heading} by threshold and size"), header, rows, note)
