"""Methods are compared only on identical data. This file refuses anything else, and chooses what to compare."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segeval.errors import UsageError, format_list, pluralize, suggestion
from segeval.labels.names import name_keys, shared_name
from segeval.metrics.registry import Better, Metric, headline_metrics
from segeval.options.settings import words_of
from segeval.results.format_v1 import encode_settings
from segeval.results.records import RunDescription
from segeval.stats.cohort import Cohort

# How a method's own files are read, and which metrics and tables were asked for.
_FREE_SETTINGS = (
    *("threshold", "ignore_geometry", "ignore_frame_of_reference", "missing", "missing_ref", "defined_labels"),
    *("metrics", "lesion_distances", "confusion"),
)
_UNORDERED_SETTINGS = ("label", "alias", "ignore_label")
_AGAIN = "Run `segeval evaluate` for every method"


@dataclass(frozen=True)
class Method:
    name: str
    path: Path
    run: RunDescription
    cohort: Cohort

    @property
    def has_maps(self) -> bool:
        return self.cohort.settings.reading.threshold is not None


def check_comparable(methods: Sequence[Method]) -> None:
    for method in methods:
        if failure := method.cohort.case_failure or method.cohort.label_failure:
            raise UsageError(method.path, f"it has no summary ({failure.subject}: {failure.cause})", failure.remedy)
    first = methods[0]
    for method in methods[1:]:
        _check_same_cases(method, first)
        _check_same_inputs(method, first)
        own, expected = _metric_settings(method), _metric_settings(first)
        _check_same_settings(method, first, [name for name in own if own[name] != expected.get(name)])
    # A rule for what is absent must be the same only where it was used.
    for role, setting in (("pred", "missing"), ("ref", "missing_ref")):
        lacking = [method for method in methods if _lacks_any(method.cohort, role)]
        for method in lacking[1:]:
            if getattr(method.cohort.settings, setting) != getattr(lacking[0].cohort.settings, setting):
                _check_same_settings(method, lacking[0], [setting])


def _lacks_any(cohort: Cohort, role: str) -> bool:
    return any(role in row.absent for row in (*cohort.rows, *cohort.skipped))


def shared_labels(methods: Sequence[Method]) -> tuple[list[list[str]], list[str]]:
    """Each shared label as each method spells it, and the labels that only some results have."""
    key_of = name_keys(method.cohort.labels for method in methods)
    first = methods[0].cohort.labels[0]
    have_one_label = all(len(method.cohort.labels) == 1 for method in methods)
    if have_one_label and all(label == first or shared_name(first, label) for label in key_of):
        key_of = dict.fromkeys(key_of, first)  # the references' 255 is label 1 where a method writes 1
    by_key = [{key_of[label]: label for label in method.cohort.labels} for method in methods]
    keys = [key for key in by_key[0] if all(key in labels for labels in by_key)]
    if not keys:
        held = "; ".join(f"{method.name} has {format_list(method.cohort.labels)}" for method in methods)
        raise UsageError("RESULTS", f"they share no label: {held}", f"{_AGAIN} with the same --binary or --label")
    shared = [[labels[key] for labels in by_key] for key in keys]
    for spellings in shared:
        images = [
            [(row.record.case, row.slice, row.scores.values["lesioned"]) for row in method.cohort.rows_of_label(label)]
            for method, label in zip(methods, spellings, strict=True)
        ]
        for method, own in zip(methods[1:], images[1:], strict=True):
            if own != images[0]:
                cases = format_list(sorted({case for case, _, _ in set(own) ^ set(images[0])}))
                cause = f"its images of label {spellings[0]} are not those of {methods[0].path}, in {cases}"
                remedy = f"{_AGAIN} on the same grid (--images), with --outside ignore"
                if any("pred" in row.absent for other in methods for row in other.cohort.skipped):
                    remedy = f"{_AGAIN} with --missing worst in place of skip"
                raise UsageError(method.path, cause, remedy)
    return shared, sorted({label for label, key in key_of.items() if key not in keys})


def compared_metrics(methods: Sequence[Method], asked: Sequence[str]) -> tuple[list[Metric], bool]:
    """The metrics, and whether AUROC is compared. Of many, only the headline ones are taken unless asked for."""
    held = [{metric.name for metric in method.cohort.metrics} for method in methods]
    shared = [metric for metric in methods[0].cohort.metrics if all(metric.name in names for names in held)]
    directed = [metric for metric in shared if metric.better in (Better.HIGHER, Better.LOWER)]
    has_maps = sum(method.has_maps for method in methods) > 1
    words = words_of(tuple(asked))
    known = {"all", *(name for metric in directed for name in (metric.name, metric.family))}
    known |= {"auroc"} if has_maps else set()
    for word in sorted(words - known):
        cause = f"{word!r} cannot be compared{suggestion(word, known)}"
        remedy = f"Choose among the ranked metrics that all results have: {format_list(sorted(known), 50)}"
        raise UsageError("--metrics", cause, remedy)
    if words:
        chosen = [metric for metric in directed if words & {"all", metric.name, metric.family}]
        return chosen, has_maps and bool(words & {"all", "auroc"})
    if not directed:
        raise UsageError("RESULTS", "they share no metric that can be ranked", f"{_AGAIN} with the same --metrics")
    headline = [metric for metric in directed if metric.headline]
    return headline if headline and len(shared) > len(headline_metrics()) else directed, has_maps


def _metric_settings(method: Method) -> dict[str, object]:
    stored = encode_settings(method.cohort.settings)
    stored["label_tolerance"] = method.cohort.settings.labels.tolerances_mm
    stored |= {name: sorted(stored[name]) for name in _UNORDERED_SETTINGS}
    return {name: value for name, value in stored.items() if name not in _FREE_SETTINGS}


def _check_same_cases(method: Method, first: Method) -> None:
    own, expected = ({row.record.case for row in side.cohort.rows} for side in (method, first))
    parts = [
        f"{verb} {pluralize(len(cases), 'case')}: {format_list(sorted(cases))}"
        for verb, cases in (("lacks", expected - own), ("adds", own - expected))
        if cases
    ]
    if parts:
        cause = f"its cases differ from those of {first.path}; it {'; it '.join(parts)}"
        controls = {
            record.case for record in (*method.cohort.records, *first.cohort.records) if not record.has_reference
        }
        remedy = f"{_AGAIN} on the same references, with --missing worst in place of skip"
        if own ^ expected <= controls:
            remedy = f"{_AGAIN} with --missing-ref empty, and with a prediction for each of these controls"
        raise UsageError(method.path, cause, remedy)


def _check_same_inputs(method: Method, first: Method) -> None:
    for role, key, noun in (
        ("ref", "sha256", "references"),
        ("ref", "series_sha256", "reference images (--images)"),  # they give the references their grid
        ("ref", "ordered_sha256", "references"),
        ("roi", "sha256", "regions of interest"),
        ("roi", "ordered_sha256", "regions of interest"),
    ):
        own, expected = (
            {record.case: getattr(record.inputs.get(role), key, None) for record in side.cohort.records}
            for side in (method, first)
        )
        if key == "ordered_sha256":  # older results lack it
            own = {case: digest for case, digest in own.items() if digest and expected.get(case)}
        if changed := [case for case in own if own[case] != expected.get(case, own[case])]:
            cause = f"its {noun} differ in content from those of {first.path}: {format_list(changed)}"
            raise UsageError(method.path, cause, f"{_AGAIN} with the same {noun}")


def _check_same_settings(method: Method, first: Method, names: Sequence[str]) -> None:
    own, expected = encode_settings(method.cohort.settings), encode_settings(first.cohort.settings)
    if changes := [
        f"--{name.replace('_', '-')} {_setting_text(own[name])}, not {_setting_text(expected[name])}" for name in names
    ]:
        cause = f"its settings differ from those of {first.path}: {'; '.join(changes)}"
        raise UsageError(method.path, cause, f"{_AGAIN} with the same settings")


def _setting_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_setting_text, value)) or "unset"
    return "unset" if value is None or value is False else "set" if value is True else str(value)
