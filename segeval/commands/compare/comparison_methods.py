"""The methods paragraph of a comparison."""

from collections.abc import Iterator, Sequence

from segeval.commands.compare.comparison_tables import baseline_name, family, family_size, measure_title, run_count
from segeval.commands.compare.differences import ALPHA
from segeval.commands.compare.leaderboard_page import leaderboard_sentences
from segeval.commands.compare.measures import PROTOCOL
from segeval.commands.compare.methods import TEST_SET
from segeval.errors import pluralize
from segeval.metrics.protocols import protocol_named
from segeval.metrics.registry import Kind, in_words, metric_sentences
from segeval.reports.display import Row
from segeval.reports.methods import (
    HOW_RESAMPLED,
    MISSING_FATES,
    in_plane_sentence,
    input_sentences,
    interval_sentences,
    version,
)
from segeval.reports.page import Results
from segeval.stats.bootstrap import RESAMPLES

_TESTS = {
    "sign_flip": "a two-sided sign-flip permutation test",
    "signed_rank": "Wilcoxon's signed-rank test for distances, in which a miss was worst",
    "mcnemar": "McNemar's exact test for proportions of images",
    "delong": "DeLong's test for AUROC",
    "runs_t": "a two-sided t test whose variance counted both runs and cases, with Satterthwaite's degrees of freedom",
    "runs_rank": "for distances, a t test of ranks that counted both runs and cases, in which a miss was worst",
}


def methods_sentences(results: Results) -> Iterator[str]:
    comparison, settings, names = results.tables["comparison"], results.settings, results.names
    yield (
        f"The methods {in_words(names)} were scored on the same references of {results.case_count} "
        f"and compared using {version(results)}."
    )
    yield from input_sentences(results)
    thresholds = zip(names, results.run.thresholds.values(), strict=True)
    if own := [f"{threshold:g} for {name}" for name, threshold in thresholds if threshold is not None]:
        yield f"Predicted values were foreground above {in_words(own)}."
    yield _geometry(results)
    if settings.geometry.outside == "ignore":
        yield "Predicted voxels beyond the reference's field of view were left out."
    yield from _missing(results)
    if settings.organs:
        yield "Each organ was compared in the cases whose reference had contours of it."
    else:
        yield f"Lesioned and lesion-free {results.image}s were compared apart."
    if settings.metrics.protocol and any(metric.startswith(PROTOCOL) for metric in comparison["metric"]):
        yield f"The protocol's measures followed its own rules. {protocol_named(settings.metrics.protocol).definition}"
    yield from metric_sentences(settings, set(comparison["metric"]))
    if settings.slices:
        yield in_plane_sentence(settings)
    tests = list(comparison.rows())
    by_ranks = any(test.get("statistic") == "median" for test in tests)
    yield from interval_sentences(results, (Kind.SCORE, Kind.SIGNED, *([Kind.DISTANCE] if by_ranks else [])))
    yield from _runs(results)
    yield from _tests(results, tests)
    if ranks := results.tables["ranks"]["rank_low"]:
        again = f", and again in each of {RESAMPLES:,} resamples" if any(ranks) else ""
        yield f"Methods were ranked by their means{' (by medians for distances)' if by_ranks else ''}{again}."
    yield from leaderboard_sentences(results)


def _runs(results: Results) -> Iterator[str]:
    counts = run_count(results)
    if max(counts.values()) == 1:
        yield "Each method had one run, so the tests concern these trained models."
    elif len(set(counts.values())) == 1:
        yield f"Each method had {max(counts.values())} runs, whose values were averaged."
    else:
        yield f"Values were averaged over runs: {in_words(f'{count} of {name}' for name, count in counts.items())}."


def _tests(results: Results, tests: Sequence[Row]) -> Iterator[str]:
    made = {test["test"] for test in tests if test["p"] is not None}
    if not (used := "; ".join(text for name, text in _TESTS.items() if name in made)):
        return
    baseline = baseline_name(results)
    yield f"Paired differences{f' from {baseline}' if baseline else ''} were tested ({used})."
    if "mcnemar" in made and results.run.options.get("interval") == "auto":
        yield "Differences of paired proportions had Bonett and Price's interval."
    if "family" not in tests[0]:
        yield f"Holm's correction ran over {pluralize(sum(test['p'] is not None for test in tests), 'test')}."
        return
    families = {family(test) for test in tests}
    if primary := dict.fromkeys(measure_title(test) for test in tests if family(test) == "primary"):
        averaged = ", averaged over each image's labels," if "labels" in families else ""
        yield f"The primary measures{averaged} were: {'; '.join(primary)}."
        yield f"Holm's correction ran over {family_size(results, 'primary')}, at a level of {ALPHA}."
    if "labels" in families:
        yield f"The single labels were a second family, with its own correction over {family_size(results, 'labels')}."
    groups = results.table("group_comparison").group_by("group_by")
    if groups.pop(TEST_SET, None):
        yield "Each external test set was analysed apart, with its own corrections."
    if groups:
        yield f"Comparisons within the subgroups of {in_words(groups)} were exploratory."
    if "exploratory" in families:
        yield "Other tests were exploratory, and not corrected."
    if margins := dict.fromkeys(f"{test['margin']:g} for {measure_title(test)}" for test in tests if test["margin"]):
        yield f"Non-inferiority and equivalence were judged by the 95% interval, with a margin of {in_words(margins)}."


def _geometry(results: Results) -> str:
    rule = f"Any prediction on another grid was resampled onto the reference's ({HOW_RESAMPLED})"
    if any(note.code == "geometry_partly_ignored" for note in results.run.notes):
        return f"{rule}, except that some methods were compared by voxel index."
    return "Voxels were compared by index." if results.settings.geometry.ignore_geometry else f"{rule}."


def _missing(results: Results) -> Iterator[str]:
    run = results.run
    yield from (note.data["steps"] for note in run.notes if note.code == "shared_steps")
    for method, name in zip(run.methods, results.names, strict=True):
        for note in run.notes:
            if note.code == "method_steps" and note.data["method"] == method:
                yield f"For {name}: {note.data['steps']}"
        own = (note for note in run.notes if note.code == "method_missing" and note.data["method"] == method)
        for rule in dict.fromkeys(note.data["rule"] for note in own):
            is_penalised = rule == "worst" and "family" in results.tables["comparison"]
            more = ", and took the worst place in every measure" if is_penalised else ""
            yield f"Cases for which {name} had no usable prediction were {MISSING_FATES[rule]}{more}."
    if run.structures_without_reference:
        fate = MISSING_FATES[results.settings.missing_ref]
        yield f"Structures that were absent from a reference (n = {run.structures_without_reference:,}) were {fate}."
    if run.cases_without_reference:
        yield f"Cases without a reference mask (n = {run.cases_without_reference:,}) were taken as lesion-free."
