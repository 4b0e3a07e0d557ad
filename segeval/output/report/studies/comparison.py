"""Methods side by side: their ranks, and their paired differences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from segeval.errors import counted, listing
from segeval.output.numbers import unit_of
from segeval.output.report.cells import NONE, Row, count_cell, estimate, header, in_words, row_estimate, small_sample
from segeval.output.report.content import Cell, Listing, Notice, Page, Panel, Sheet
from segeval.output.report.definitions import (
    HOW_RESAMPLED,
    MISSING_FATES,
    in_plane_sentence,
    input_sentences,
    metric_sentences,
)
from segeval.output.report.labels import LabelResults
from segeval.output.report.studies.comparison_plots import comparison_plots, measure
from segeval.output.report.studies.study import Study, in_order
from segeval.stats.comparison import ALPHA
from segeval.stats.ranking import first_rankings
from segeval.stats.resampling import RESAMPLES
from segeval.stats.table import Table, rows_of

_MOST_TESTS_IN_THE_HEADLINE = 16
_TESTS = {
    "sign_flip": "a two-sided sign-flip permutation test",
    "mcnemar": "McNemar's exact test for the share of clean images",
    "delong": "DeLong's test for AUROC",
}


def comparison_page(study: Study) -> Page:
    facts = [counted(len(study.names), "method"), study.case_count]
    study.notices.append(
        Notice("info", "All methods were scored on identical references, with the same metric settings.")
    )
    return study.page(
        "Comparison of methods",
        facts,
        partial(_panel, study),
        comparison_plots,
        partial(_overview, study),
        partial(_methods, study),
        _cases(study),
    )


def _panel(study: Study, label: LabelResults) -> Panel:
    tests = label.rows("comparison")
    panel = Panel(label.name, [_ranks(study, label)] * bool(label.rows("ranks")), _verdicts(label, tests))
    differences = _differences(study, tests, "Paired differences")
    if len(tests) <= _MOST_TESTS_IN_THE_HEADLINE:
        panel.headline.append(differences)
    elif tests:
        first = [it for it in tests if measure(it) == measure(tests[0])]
        panel.headline.append(_differences(study, first, f"Paired differences in {measure(tests[0])}"))
        panel.details.append(replace(differences, title="Every paired difference", name=None))
    return panel


def _ranks(study: Study, label: LabelResults) -> Sheet:
    rankings = first_rankings(label.rows("ranks"))
    titles, rows = [Cell("Method")], {it["method"]: [Cell(it["method"])] for own in rankings[:1] for it in own}
    for ranking in rankings:
        first = ranking[0]
        titles += [
            Cell(measure(first).partition(" (lesion-free")[0], f"{_group(first)}, n = {first['n']:,}"),
            Cell("Rank"),
        ]
        for it in ranking:
            spread = f"[{it['rank_low']}, {it['rank_high']}]" if it["rank_low"] is not None else ""
            value = row_estimate(it, unit_of(it["metric"]))
            rows[it["method"]] += [value, Cell(str(it["rank"]), spread)]
    note = "Mean [95% interval], and rank [the range of 95% of the resamples]." + label.averaging_and_n
    return Sheet(study.heading("Ranking", label), titles, list(rows.values()), note, "table")


def _group(row: Row) -> str:
    return str(row["group"]).replace("_", "-")


def _differences(study: Study, tests: Sequence[Row], title: str) -> Sheet:
    is_pair = len(study.names) == 2
    rows = [
        [
            *([] if is_pair else [Cell(f"{it['method_a']} \N{MINUS SIGN} {it['method_b']}")]),
            Cell(measure(it)),
            count_cell(it["n"]),
            estimate(it["difference"], it["ci_low"], it["ci_high"], unit_of(it["metric"])),
            Cell(NONE if it["p_holm"] is None else "< 0.001" if it["p_holm"] < 0.001 else f"{it['p_holm']:.3f}"),
            Cell(it["better"] or (NONE if it["same_cases"] else "not judged")),
        ]
        for it in tests
    ]
    titles = header(*([] if is_pair else ["Methods"]), "Measure", "n", "Difference", "p (Holm)", "Better")
    note = f"{study.names[0]} minus {study.names[1]}. " * is_pair
    note += f"Mean [95% interval, uncorrected]. Better: p < {ALPHA} after Holm's correction for {_test_count(study)}."
    note += " Not judged: defined on different images for the two." * any(not it["same_cases"] for it in tests)
    return Sheet(title, titles, rows, note + study.labels[0].averaging_and_n, "table-differences", 1 if is_pair else 2)


def _test_count(study: Study) -> str:
    return counted(sum(p is not None for p in study.tables["comparison"]["p"]), "test")


def _verdicts(label: LabelResults, tests: Sequence[Row]) -> list[Notice]:
    wins: dict[str, dict[str, None]] = {}
    for it in tests:
        if it["better"]:
            loser = it["method_b" if it["better"] == it["method_a"] else "method_a"]
            wins.setdefault(f"{it['better']} is better than {loser}", {})[measure(it)] = None
    texts = [f"{pair} in: {'; '.join(measures)}." for pair, measures in wins.items()]
    texts = texts if len(texts) <= 4 else [f"In at least one measure, {listing(wins, 4)}."]
    if any(it["p"] is not None and it["same_cases"] and not it["better"] for it in tests):
        where = "In the other measures that were judged" if wins else "In the measures that were judged"
        texts.append(f"{where}, no difference was shown. There may still be one: see the intervals.")
    elif not wins:
        texts.append("No difference could be judged.")
    size = max((it["n"] for it in tests if it["group"] == "lesioned"), default=0)
    if label.unit == "scan":  # n counts slices, which are not independent
        size = len({it["case"] for it in label.rows("scores") if it["lesioned"]})
    return [*(Notice("info", text) for text in texts), *small_sample(size, f"lesioned {label.unit}")]


def _overview(study: Study) -> Sheet:
    rows, titles = [], set[str]()
    for label in study.labels:
        ranking = next((own for own in first_rankings(label.rows("ranks")) if own[0]["group"] == "lesioned"), [])
        values = {it["method"]: row_estimate(it, unit_of(it["metric"])) for it in ranking}
        titles.update(map(measure, ranking))
        decided = sum(bool(it["better"]) for it in label.rows("comparison"))
        size = count_cell(ranking[0]["n"] if ranking else 0)
        rows.append([Cell(label.name), size, *(values.get(it, Cell(NONE)) for it in study.names), count_cell(decided)])
    note = f"{listing(sorted(titles))} in lesioned images: mean [95% interval]. Differences: Holm's p < {ALPHA}."
    return Sheet("Methods by label", header("Label", "n", *study.names, "Differences"), rows, note)


def _cases(study: Study) -> Listing:
    scores = study.tables["scores"]
    metric = list(scores)[list(scores).index("clean") + 1 :]
    name = metric[0] if metric else "clean"
    by_image: dict[tuple[Any, ...], list[float | None]] = {}
    for row in rows_of({it: scores[it] for it in ("case", "label", "slice", "lesioned", name) if it in scores}):
        if row["lesioned"]:
            by_image.setdefault((row["case"], row["label"], row.get("slice")), []).append(row[name])
    table: Table = {column: [key[place] for key in by_image] for place, column in enumerate(("case", "label"))}
    table |= {"slice": [key[2] for key in by_image]} if "slice" in scores else {}
    known = [[float(it) for it in values if it is not None] for values in by_image.values()]
    table["range"] = [max(it) - min(it) if it else None for it in known]
    columns = {"slice": ("Slice", "")}
    for place, method in enumerate(study.names):
        table[str(place)] = [None if (it := values[place]) is None else float(it) for values in by_image.values()]
        columns[str(place)] = (method, unit_of(name))
    note = (
        f"{measure({'metric': name, 'group': 'lesioned'})} in each lesioned image. The largest disagreement is first."
    )
    ordered = in_order(table, [-(it or 0) for it in table["range"]])
    return study.listing("Cases", ordered, columns | {"range": ("Range", unit_of(name))}, note)


def _methods(study: Study) -> list[str]:
    comparison, thresholds = study.tables["comparison"], study.run["thresholds"]
    made = {test for test, p in zip(comparison["test"], comparison["p"], strict=True) if p is not None}
    used = "; ".join(text for name, text in _TESTS.items() if name in made)
    settings = replace(study.settings, threshold=None)
    own = [f"{it:g} for {name}" for name, it in zip(study.names, thresholds.values(), strict=True) if it is not None]
    ranks = study.tables["ranks"]["rank_low"]
    again = f", and again in each of {RESAMPLES:,} resamples" * any(it is not None for it in ranks)
    return [
        f"The methods {in_words(study.names)} were scored on the same references of "
        f"{study.case_count} and compared using {study.version}.",
        *input_sentences(settings, with_roi=study.run.get("with_roi", False)),
        *([f"Predicted values were foreground above {in_words(own)}."] if own else []),
        _geometry(study),
        *["Predicted voxels beyond the reference's field of view were left out."] * (settings.outside == "ignore"),
        *_missing(study),
        f"Lesioned and lesion-free {'slices' if settings.slices else 'images'} were compared apart.",
        *metric_sentences(settings, set(comparison["metric"])),
        *[in_plane_sentence(settings)] * bool(settings.slices),
        *study.intervals(),
        *[f"Paired differences were tested ({used}), with Holm's correction over {_test_count(study)}."] * bool(used),
        *[f"Methods were ranked by their means{again}."] * bool(ranks),
    ]


def _geometry(study: Study) -> str:
    rule = f"Any prediction on another grid was resampled onto the reference's ({HOW_RESAMPLED})"
    if any("only some methods were scored with --ignore-geometry" in note for note in study.run["notes"]):
        return f"{rule}, except that some methods were compared by voxel index."
    return "Voxels were compared by index." if study.settings.ignore_geometry else f"{rule}."


def _missing(study: Study) -> Iterator[str]:
    """run.json has each method's own rule only in its notes."""
    for stored, name in zip(study.run["methods"], study.names, strict=True):
        for note in study.run["notes"]:
            if rule := re.match(rf"{re.escape(stored)} has no prediction \(--missing (\w+)\)", note):
                yield f"Cases for which {name} had no usable prediction were {MISSING_FATES[rule[1]]}."
    absent = study.run.get("absent_references", {})
    if absent.get("structures"):
        fate = MISSING_FATES[study.settings.missing_ref]
        yield f"Structures that were absent from a reference (n = {absent['structures']:,}) were {fate}."
    if absent.get("cases"):
        yield f"Cases without a reference mask (n = {absent['cases']:,}) were taken as lesion-free."
