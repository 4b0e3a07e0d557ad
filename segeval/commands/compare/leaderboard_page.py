"""The leaderboard and the lists of what changed, for the terminal and the page."""

from collections import Counter
from collections.abc import Iterator

from segeval.commands.compare.comparison_tables import baseline_name, measure_title, measure_unit
from segeval.errors import pluralize
from segeval.metrics.registry import in_words
from segeval.reports.display import NONE, Cell, Row, Sheet, count_cell, text_cells, value_cell
from segeval.reports.page import Results
from segeval.stats.bootstrap import RESAMPLES

_MOST_LISTED = 15
_SCHEMES = {
    "cases": "their mean rank over the {unit}s",
    "means": "their means",
    "wins": "how many others they beat in one-sided Wilcoxon signed-rank tests at 0.05, without correction",
}
_FINDINGS = {"missed_by_all": "Missed by all", "predicted_by_all": "Predicted by all"}


def leaderboard_sheets(results: Results) -> Iterator[Sheet]:
    if not (rows := list(results.table("leaderboard").rows())):
        return
    header = text_cells("Method", "Rank", "Mean rank", "First in resamples", "Missing predictions", "Empty labels")
    body = [
        [
            Cell(row["method"]),
            Cell(str(row["rank"]), "" if row["rank_low"] is None else f"[{row['rank_low']}, {row['rank_high']}]"),
            Cell(f"{row['mean_rank']:.2f}"),
            Cell(NONE if row["share_first"] is None else f"{row['share_first']:.0%}"),
            count_cell(row["missing_predictions"]),
            count_cell(row["empty_labels"]),
        ]
        for row in rows
    ]
    note = " ".join(_scheme_sentences(results))
    if rows[0]["rank_low"] is not None:
        note += " In brackets, the range of 95% of the resampled ranks."
    if rows[0]["kendall_tau"] is not None:
        note += f" Mean Kendall's tau: {rows[0]['kendall_tau']:.2f}."
    yield Sheet("Leaderboard", header, body, note, "table-leaderboard")


def leaderboard_sentences(results: Results) -> Iterator[str]:
    """For the methods paragraph."""
    if "leaderboard" in results.tables:
        yield from _scheme_sentences(results)
        yield "A missing prediction got the worst result, and a method that never predicted a label came last in it."
        if any(results.tables["leaderboard"]["rank_low"]):
            yield f"The leaderboard's stability came from {RESAMPLES:,} resamples, as in challengeR."


def _scheme_sentences(results: Results) -> Iterator[str]:
    tasks = results.tables["leaderboard_tasks"]
    count, scheme = tasks.row_count // len(results.names), _SCHEMES[results.run.options["rank"]]
    yield f"In each primary metric of each label, methods were ranked by {scheme.format(unit=results.unit)}."
    if count > 1:
        yield f"The leaderboard follows the mean of these {count} ranks."
    if heavier := {f"{measure_title(row)} {row['weight']} times": None for row in tasks.rows() if row["weight"] > 1}:
        yield f"That mean counted {in_words(heavier)}."
    if "lesion_free" in tasks["group"]:
        yield "No lesion-free rank counted as better than the method's rank in the lesioned images."


def change_summary(results: Results) -> Iterator[Sheet]:
    """Counts for each method. The files have the lists."""
    if "regressions" not in results.tables:
        return
    baseline, regressions = baseline_name(results), results.tables["regressions"].rows()
    worse = Counter(method for method, _ in {(row["method"], row["case"]) for row in regressions})
    changes = Counter((row["method"], row["change"]) for row in results.table("lesion_changes").rows())
    kinds = ("newly_missed", "newly_found") if "lesion_changes" in results.tables else ()
    header = text_cells("Method", "Cases with a worse value", *(f"Lesions {kind.replace('_', ' ')}" for kind in kinds))
    rows = [
        [Cell(name), count_cell(worse[name]), *(count_cell(changes[name, kind]) for kind in kinds)]
        for name in results.names
        if name != baseline
    ]
    note = "regressions.csv and lesion_changes.csv list them." if kinds else "regressions.csv lists them."
    yield Sheet(f"Changes from {baseline}", header, rows, note)


def review_sentence(results: Results) -> str:
    counts = Counter(results.table("reference_review").get("finding", ()))
    if not counts:
        return ""
    missed, predicted = (pluralize(counts[name], "lesion") for name in _FINDINGS)
    return f"All methods miss {missed}, and all predict {predicted} beyond the reference: see reference_review.csv."


def change_details(results: Results) -> Iterator[Sheet]:
    """The head of each list."""
    for table in results.table("regressions").group_by("metric").values():
        for group in table.group_by("group").values():
            rows = sorted(group.rows(), key=lambda row: -abs(row["difference"] or float("inf")))
            unit, header = measure_unit(rows[0]), text_cells("Method", "Case", "Label", "Baseline", "Value")
            body = [
                [
                    Cell(row["method"]),
                    *_image(row),
                    *(value_cell(row[name], unit) for name in ("baseline_value", "value")),
                ]
                for row in rows[:_MOST_LISTED]
            ]
            note = _how_many(len(rows), "regressions")
            yield Sheet(f"Largest regressions: {measure_title(rows[0])}", header, body, note, text_columns=3)
    if rows := list(results.table("lesion_changes").rows()):
        header = text_cells("Method", "Case", "Label", "Change", "Volume, mL", "Place, mm")
        body = [
            [Cell(row["method"]), *_image(row), Cell(row["change"].replace("_", " ")), *_lesion(row)]
            for row in rows[:_MOST_LISTED]
        ]
        yield Sheet("Lesions newly missed or found", header, body, _how_many(len(rows), "lesion_changes"), None, 4)
    if rows := list(results.table("reference_review").rows()):
        header = text_cells("Case", "Label", "Finding", "Volume, mL", "Place, mm")
        body = [[*_image(row), Cell(_FINDINGS[row["finding"]]), *_lesion(row)] for row in rows[:_MOST_LISTED]]
        note = f"Methods can share an error, so look at the scan. {_how_many(len(rows), 'reference_review')}"
        yield Sheet("Possible errors of the reference", header, body, note.strip(), text_columns=3)


def _image(row: Row) -> list[Cell]:
    return [Cell(row["case"], f"slice {row['slice']}" if "slice" in row else ""), Cell(row["label"])]


def _lesion(row: Row) -> list[Cell]:
    place = NONE if row["x_mm"] is None else ", ".join(f"{row[f'{axis}_mm']:z.0f}" for axis in "xyz")
    return [value_cell(row["volume_ml"], "mL"), Cell(place)]


def _how_many(count: int, file: str) -> str:
    return f"The largest {_MOST_LISTED} of {count:,}. {file}.csv has all." if count > _MOST_LISTED else ""
