"""Deletion rules, learned from the edits of some subjects, chosen on others and tested on the rest."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from segeval.commands.edits.inference import Edited
from segeval.commands.edits.rules import EVIDENCE, Condition, Proposal, Rule
from segeval.core.region import Array
from segeval.errors import pluralize
from segeval.labels.resolver import Naming
from segeval.metrics.features import COMPARABLE, Features, stacked, taken
from segeval.table import Table

_PARTS = ("learn", "test", "choose")  # of the subjects; the first get those left over
_MOST_RULES = 3  # for a label
_LEAST_GAIN = 2  # in errors fixed: one could be chance
_GAIN_FOR_SECOND_CONDITION = 1.1


@dataclass(frozen=True)
class Proposals:
    rules: list[Proposal]
    remark: str

    def table(self) -> Table:
        columns = ("rule", "label", "delete_if", *EVIDENCE, "withdrawn")
        rows = (
            (number, rule.label, str(rule), *evidence, int(withdrawn))
            for number, (rule, evidence, withdrawn) in enumerate(self.rules, 1)
        )
        return Table.from_rows(columns, (dict(zip(columns, row, strict=True)) for row in rows))


def propose_rules(
    cases: Mapping[str, Edited], naming: Naming, subject_of: Mapping[str, str], loss_weight: float, seed: int
) -> Proposals:
    """The test has no say in which rules are listed, or their counts would flatter them."""
    subjects = sorted({subject_of[case] for case in cases})
    if len(subjects) < len(_PARTS):
        return Proposals([], "no rule is proposed: it takes three subjects, to learn, choose and test on")
    order = np.random.default_rng(seed).random(len(subjects)).argsort()
    part_of = {subjects[it]: _PARTS[place % len(_PARTS)] for place, it in enumerate(order)}
    found: dict[tuple[str, str], list[Features]] = defaultdict(list)
    for case, edited in cases.items():
        for label, lesions in edited.lesions.items():
            found[naming.of(label), part_of[subject_of[case]]].append(lesions)
    rules: list[Proposal] = []
    for label in naming.names:
        learning, testing, choosing = (stacked(found[label, part], (*COMPARABLE, "deleted")) for part in _PARTS)
        rules += _tested(_chosen(label, learning, choosing, loss_weight), testing, loss_weight)
    sizes = Counter(part_of.values())
    learned, more = f"learned from {pluralize(sizes['learn'], 'subject')}", f"{sizes['choose']:,} more"
    if not rules:
        return Proposals([], f"no rule helps, of those {learned} and tried on {more}")
    return Proposals(rules, f"the rules were {learned}, chosen on {more} and tested on the other {sizes['test']:,}")


def _chosen(label: str, learning: Features, choosing: Features, loss_weight: float) -> Iterator[Rule]:
    for conditions in _learned(learning, np.where(learning["deleted"], 1, -loss_weight - 1e-6)):
        rule = Rule(label, conditions)
        fixed, lost = _effect(rule, choosing)
        if fixed >= _LEAST_GAIN and fixed > loss_weight * lost:
            yield rule
            choosing = taken(choosing, ~rule.deletes(choosing))


def _tested(rules: Iterable[Rule], lesions: Features, loss_weight: float) -> Iterator[Proposal]:
    """A rule's evidence counts only the lesions that the rules in force before it have left."""
    errors = int(np.count_nonzero(lesions["deleted"]))
    true = len(lesions["deleted"]) - errors
    for rule in rules:
        fixed, lost = _effect(rule, lesions)
        withdrawn = fixed < loss_weight * lost
        yield Proposal(rule, [fixed, errors, lost, true], withdrawn)
        lesions = lesions if withdrawn else taken(lesions, ~rule.deletes(lesions))


def _effect(rule: Rule, lesions: Features) -> tuple[int, int]:
    """The errors that it fixes, and the true lesions that it loses."""
    hit = lesions["deleted"][rule.deletes(lesions)]
    return int(np.count_nonzero(hit)), len(hit) - int(np.count_nonzero(hit))


def _learned(lesions: Features, gains: Array) -> Iterator[tuple[Condition, ...]]:
    """The best rule of one or two conditions, then the best for the lesions that it leaves, and so on."""
    for _ in range(_MOST_RULES):
        if np.count_nonzero(gains > 0) < _LEAST_GAIN:
            return
        search = _Search(lesions, gains)
        gain, conditions = search.best_rule()
        if gain < _LEAST_GAIN:
            return
        yield conditions
        left = ~Rule(None, conditions).deletes(lesions)
        lesions, gains = taken(lesions, left), gains[left]


class _Search:
    """Every limit on every feature is tried at once: a limit's gain is a running sum along the sorted values."""

    def __init__(self, lesions: Features, gains: Array) -> None:
        self._lesions, self._gains = lesions, gains
        # `voxels` means another size on another grid, so it serves only for pictures.
        names = [name for name in COMPARABLE if np.isfinite(lesions[name]).all()]
        names = [name for name in names if name != "voxels" or "volume_ml" not in names]
        self._tests = [(name, comparison) for name in names for comparison in "<>"]
        values = np.array([lesions[name] * sign for name in names for sign in (1, -1)])
        self._order = values.argsort(axis=1, kind="stable")
        self._sorted = np.take_along_axis(values, self._order, axis=1)
        self._can_part = np.diff(self._sorted, axis=1) > 1e-5 * np.abs(self._sorted[:, 1:])

    def best_rule(self) -> tuple[float, tuple[Condition, ...]]:
        gain, only = self._best_condition(np.ones(len(self._gains), bool))
        if only is None:
            return 0.0, ()
        best: tuple[float, tuple[Condition, ...]] = gain, (only,)
        needed = max(gain * _GAIN_FOR_SECOND_CONDITION, gain + _LEAST_GAIN)
        if needed > self._gains.clip(min=0).sum():
            return best
        # Neither condition of a good pair need help alone, so each test is also tried as the first of two.
        for order, values in zip(self._order, self._sorted, strict=True):
            errors = (self._gains[order] > 0).nonzero()[0]
            for last in errors[[len(errors) // 2, len(errors) * 9 // 10]]:
                within = np.zeros(len(order), bool)
                within[order[values <= values[last]]] = True
                second = self._best_condition(within)[1] or only
                gain, first = self._best_condition(second.holds(self._lesions))
                if first is not None and gain >= needed and gain > best[0]:
                    best = gain, tuple(sorted((first, second), key=lambda it: COMPARABLE.index(it.feature)))
        return best

    def _best_condition(self, within: Array) -> tuple[float, Condition | None]:
        """Among equals, the plainest feature, with the roundest limit that parts the same lesions."""
        if not self._can_part.any():
            return 0.0, None
        gains = np.where(self._can_part, (self._gains * within)[self._order].cumsum(axis=1)[:, :-1].round(9), -np.inf)
        test, first = np.unravel_index(gains.argmax(), gains.shape)
        beyond = within[self._order[test, first + 1 :]]
        low, high = self._sorted[test, [first, first + 1 + beyond.argmax()]].tolist()
        feature, comparison = self._tests[test]
        limit = _roundest(low, high) * (1 if comparison == "<" else -1) + 0.0
        return float(gains[test, first]), Condition(feature, comparison, limit)


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits in the middle half between two values, so that it has a margin to both.

    For values of one sign, the middle is on a log scale.
    """
    ends = np.geomspace(low, high, 5) if low * high > 0 else np.linspace(low, high, 5)
    decimals = -math.floor(math.log10(max(abs(low), abs(high))))
    while not ends[1] <= round(float(ends[2]), decimals) <= ends[3]:
        decimals += 1
    return round(float(ends[2]), decimals)


_ON_LOG_SCALE = ("voxels", "elongation", "flatness")
_ON_PLAIN_SCALE = ("off_centre_mm", "height_mm")
_MEDIANS = ("volume_ml", "changed_ml", "elongation", "flatness", "off_centre_mm", "height_mm")
_MOST_GROUPS = 4  # of one kind and label
_EDITS_PER_GROUP = 10
_LEAST_VARIANCE = 0.05  # of the standardised features; or lone voxels, which are all alike, would be a group


def group_edits(edits: Table, seed: int) -> tuple[list[int], Table]:
    """Each edit's group, and groups.csv. Groups are numbered from the largest."""
    alike = defaultdict(list)
    for row, key in enumerate(zip(edits["label"], edits["edit"], strict=True)):
        alike[key].append(row)
    groups: list[list[int]] = []
    with threadpool_limits(1):
        for rows in alike.values():
            clusters = _clusters(edits, rows, seed)
            groups += [np.array(rows)[clusters == cluster].tolist() for cluster in np.unique(clusters)]
    group_of, described = [0] * len(edits["case"]), []
    for number, rows in enumerate(sorted(groups, key=lambda rows: (-len(rows), rows)), 1):
        for row in rows:
            group_of[row] = number
        cells: dict[str, Any] = {"group": number, "label": edits["label"][rows[0]], "edit": edits["edit"][rows[0]]}
        cells |= {"edits": len(rows), "cases": len({edits["case"][row] for row in rows})}
        for name in _MEDIANS:
            values = [edits[name][row] for row in rows]
            cells[f"median_{name}"] = None if None in values else median(values)
        described.append(cells)
    columns = ("group", "label", "edit", "edits", "cases", *(f"median_{name}" for name in _MEDIANS))
    return group_of, Table.from_rows(columns, described)


def _clusters(edits: Table, rows: list[int], seed: int) -> Array:
    """From the Gaussian mixture with the best Bayesian information criterion."""
    values = np.array([[edits[name][row] for name in (*_ON_LOG_SCALE, *_ON_PLAIN_SCALE)] for row in rows], np.float64)
    values[:, : len(_ON_LOG_SCALE)] = np.log(values[:, : len(_ON_LOG_SCALE)])
    values = values[:, values.std(axis=0) > 1e-9]  # also drops what is undefined
    most = min(len(rows) // _EDITS_PER_GROUP, len(np.unique(values, axis=0)) if values.size else 1, _MOST_GROUPS)
    if most < 2:
        return np.zeros(len(rows), int)
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    mixtures = (
        GaussianMixture(count, reg_covar=_LEAST_VARIANCE, max_iter=500, n_init=2, random_state=seed % 2**32).fit(values)
        for count in range(1, most + 1)
    )
    clusters: Array = min(mixtures, key=lambda mixture: mixture.bic(values)).predict(values)
    return clusters
