"""How rules that delete are learned from edits, and rules.toml, in which people read and change rules."""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segeval.core.region import Array
from segeval.errors import UsageError, format_list, pluralize, suggestion
from segeval.metrics.features import COMPARABLE, Features, stacked, taken
from segeval.options.settings import Settings
from segeval.pipeline.postprocessing import ACTIONS, RULE_FEATURES, Action, Condition, Rule
from segeval.table import Table
from segeval.user_files import read_text, read_toml, toml_value

RULES_FILE = "rules.toml"
# What a proposed rule did to subjects that had no part in learning or choosing it. Applying a rule does not read these.
EVIDENCE = ("errors_fixed", "errors_seen", "true_lesions_lost", "true_lesions_seen")
_CONDITION = re.compile(r"\s*(\w+)\s*([<>]=?)\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*")
# The options that decide what a lesion of an automatic mask is.
_READING = ("binary", "label", "alias", "instances", "threshold", "connectivity", "spacing")
_PARTS = ("learn", "test", "choose")  # of the subjects; the first get those left over
_FARTHEST_MERGE_MM = 1000
_MOST_RULES = 3  # for a label
_LEAST_GAIN = 2  # in errors fixed: one could be chance
_GAIN_FOR_SECOND_CONDITION = 1.1


class Proposal(NamedTuple):
    rule: Rule
    evidence: list[int]  # the values of EVIDENCE
    withdrawn: bool  # whether that evidence speaks against it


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
    cases: Mapping[str, Mapping[str, Features]],
    labels: Sequence[str],
    subject_of: Mapping[str, str],
    loss_weight: float,
    seed: int,
) -> Proposals:
    """`cases` has each label's automatic lesions, with the column `deleted`.

    Rules are learned from some subjects, chosen on others and tested on the rest. The test has no say in which rules
    are listed, or their counts would flatter them.
    """
    subjects = sorted({subject_of[case] for case in cases})
    if len(subjects) < len(_PARTS):
        return Proposals([], "no rule is proposed: learning, choosing and testing rules requires three subjects")
    order = np.random.default_rng(seed).random(len(subjects)).argsort()
    part_of = {subjects[index]: _PARTS[place % len(_PARTS)] for place, index in enumerate(order)}
    found: dict[tuple[str, str], list[Features]] = defaultdict(list)
    for case, by_label in cases.items():
        for label, lesions in by_label.items():
            found[label, part_of[subject_of[case]]].append(lesions)
    rules: list[Proposal] = []
    for label in labels:
        learning, testing, choosing = (stacked(found[label, part], (*COMPARABLE, "deleted")) for part in _PARTS)
        rules += _tested(_chosen(label, learning, choosing, loss_weight), testing, loss_weight)
    sizes = Counter(part_of.values())
    learned, more = f"learned from {pluralize(sizes['learn'], 'subject')}", f"{sizes['choose']:,} more"
    if not rules:
        return Proposals([], f"no rule helps: the candidates were {learned} and tried on {more}")
    return Proposals(rules, f"the rules were {learned}, chosen on {more} and tested on the other {sizes['test']:,}")


def _chosen(label: str, learning: Features, choosing: Features, loss_weight: float) -> Iterator[Rule]:
    for conditions in _learned(learning, np.where(learning["deleted"], 1, -loss_weight - 1e-6)):
        rule = Rule(label, conditions)
        fixed, lost = _effect(rule, choosing)
        if fixed >= _LEAST_GAIN and fixed > loss_weight * lost:
            yield rule
            choosing = taken(choosing, ~rule.holds(choosing))


def _tested(rules: Iterable[Rule], lesions: Features, loss_weight: float) -> Iterator[Proposal]:
    """A rule's evidence counts only the lesions that the rules in force before it have left."""
    errors = int(np.count_nonzero(lesions["deleted"]))
    true = len(lesions["deleted"]) - errors
    for rule in rules:
        fixed, lost = _effect(rule, lesions)
        withdrawn = fixed < loss_weight * lost
        yield Proposal(rule, [fixed, errors, lost, true], withdrawn)
        lesions = lesions if withdrawn else taken(lesions, ~rule.holds(lesions))


def _effect(rule: Rule, lesions: Features) -> tuple[int, int]:
    """The errors that it fixes, and the true lesions that it loses."""
    hit = lesions["deleted"][rule.holds(lesions)]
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
        left = ~Rule(None, conditions).holds(lesions)
        lesions, gains = taken(lesions, left), gains[left]


class _Search:
    """Every limit on every feature is tried at once: a limit's gain is a running sum along the sorted values."""

    def __init__(self, lesions: Features, gains: Array) -> None:
        self._lesions, self._gains = lesions, gains
        # `voxels` means another size on another grid, so it serves only for 2D images.
        names = [name for name in COMPARABLE if np.isfinite(lesions[name]).all()]
        names = [name for name in names if name != "voxels" or "volume_ml" not in names]
        self._tests = [(name, comparison) for name in names for comparison in "<>"]
        values = np.array([lesions[name] * sign for name in names for sign in (1, -1)])
        self._order = values.argsort(axis=1, kind="stable")
        self._sorted = np.take_along_axis(values, self._order, axis=1)
        self._can_split = np.diff(self._sorted, axis=1) > 1e-5 * np.abs(self._sorted[:, 1:])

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
                    best = gain, tuple(sorted((first, second), key=lambda part: COMPARABLE.index(part.feature)))
        return best

    def _best_condition(self, within: Array) -> tuple[float, Condition | None]:
        """Among equals, the plainest feature, with the roundest limit that separates the same lesions."""
        if not self._can_split.any():
            return 0.0, None
        gains = np.where(self._can_split, (self._gains * within)[self._order].cumsum(axis=1)[:, :-1].round(9), -np.inf)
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


def rules_bytes(proposals: Iterable[Proposal], settings: Settings, remark: str) -> bytes:
    lines = []
    for rule, evidence, withdrawn in proposals:
        table = [*rule_lines(rule), *(f"{key} = {count}" for key, count in zip(EVIDENCE, evidence, strict=True))]
        if withdrawn:
            table = [f"# {line}" for line in ("Withdrawn, as it lost too many true lesions in the test:", *table)]
        lines += ["", *table]
    return sealed_rules(lines, settings, remark)


def rule_lines(rule: Rule) -> list[str]:
    entries: dict[str, Any] = {"label": rule.label, f"{rule.action}_if": list(map(str, rule.conditions))}
    entries |= {"to": rule.to, "within_mm": rule.within_mm}
    return ["[[rule]]", *(f"{key} = {toml_value(value)}" for key, value in entries.items() if value is not None)]


def sealed_rules(rules: Sequence[str], settings: Settings, remark: str) -> bytes:
    """A whole file, from the lines of its rules."""
    lines = [
        "# Rules for `segeval apply-rules`. A rule changes the lesions for which all of its conditions hold.",
        f"# {remark[0].upper()}{remark[1:]}.",
    ]
    given, defaults = settings.stored(), Settings().stored()
    lines += [f"{name} = {toml_value(given[name])}" for name in _READING if given[name] != defaults[name]]
    body = ("\n".join([*lines, *rules]) + "\n").encode()
    return _seal(body) + body


def _seal(body: bytes) -> bytes:
    """The first line. It is in the file itself, so that it holds whatever became of the run that wrote it."""
    return f"# segeval replaces this file only while it is unedited ({zlib.crc32(body):08x}).\n".encode()


def check_unedited(path: Path) -> None:
    try:
        first, end, body = path.read_bytes().partition(b"\n")
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise UsageError(path, f"it cannot be read ({error.strerror})", "Move it, or choose another -o") from None
    if first + end != _seal(body):
        raise UsageError(path, "it was edited, and segeval never replaces your rules", "Move it, or choose another -o")


def read_rules(path: Path) -> tuple[list[Rule], Settings]:
    stored = read_toml(path)
    if not stored and not read_text(path).strip():
        raise UsageError(path, "it is empty", "Give the rules.toml that `segeval edits` wrote, or write a [[rule]]")
    _check_keys(path, stored, ("rule", *_READING))
    entries = stored.pop("rule", [])
    entries = entries if isinstance(entries, list) else [entries]
    rules = [_rule(f"{path}, rule {number}", entry) for number, entry in enumerate(entries, 1)]
    if stored.get("instances") and any(rule.action != "delete" for rule in rules):
        raise UsageError(
            path, "with instances, each value is one lesion, so rules can only delete", "Remove the other rules"
        )
    try:
        return rules, Settings.from_flat(stored)
    except UsageError as error:
        raise UsageError(f"{path}, {error.subject.lstrip('-')}", error.cause, error.remedy) from None


def _rule(where: str, entry: object) -> Rule:
    example = 'Under [[rule]], write for example delete_if = ["volume_ml < 0.02"]'
    if not isinstance(entry, dict):
        raise UsageError(where, "it is not a table", example)
    _check_keys(where, entry, ("label", *(f"{action}_if" for action in ACTIONS), "to", "within_mm", *EVIDENCE))
    actions: list[Action] = [action for action in ACTIONS if f"{action}_if" in entry] or ["delete"]
    if len(actions) > 1:
        raise UsageError(where, f"it has both {actions[0]}_if and {actions[1]}_if", "Write a [[rule]] for each")
    label, texts = entry.get("label"), entry.get(f"{actions[0]}_if")
    texts = [texts] if isinstance(texts, str) else texts
    if not texts or not isinstance(texts, list):
        raise UsageError(where, "it has no condition", example)
    if type(label) not in (str, int, type(None)):
        raise UsageError(
            where, f"{label!r} is not a valid label", "Give one value or name. For all labels, remove the key"
        )
    conditions = []
    for text in re.split(r"\s+and\s+", " and ".join(map(str, texts))):
        if not (match := _CONDITION.fullmatch(text)):
            remedy = "Write a feature, then <, <=, > or >=, then a number. Use a decimal point, and no unit"
            raise UsageError(where, f"{text!r} is not a valid condition", remedy)
        if (feature := match[1].lower()) not in RULE_FEATURES:
            cause = f"{match[1]} is not a known feature{suggestion(feature, RULE_FEATURES)}"
            raise UsageError(where, cause, f"Choose from {format_list([*COMPARABLE, 'size_rank'], 30)}")
        conditions.append(Condition(feature, match[2], float(match[3])))
    return Rule(None if label is None else str(label), tuple(conditions), actions[0], *_how(where, entry, actions[0]))


def _how(where: str, entry: dict[str, Any], action: Action) -> tuple[str | None, float | None]:
    """The label to relabel to, and the distance to merge within."""
    to, within_mm = entry.get("to"), entry.get("within_mm")
    for key, owner, example in (("to", "relabel", "2"), ("within_mm", "merge", "3.0")):
        if (key in entry) != (action == owner):
            raise UsageError(
                where, f"{owner}_if and {key} require each other", f"Write both, such as {key} = {example}"
            )
    if to is not None and (type(to) not in (str, int) or str(to).strip() in ("", "0")):
        raise UsageError(where, f"{to!r} is not a valid label", "Give one value or name. To delete, use delete_if")
    if within_mm is not None and not (type(within_mm) in (int, float) and 0 < within_mm <= _FARTHEST_MERGE_MM):
        remedy = f"Give a number above 0 and up to {_FARTHEST_MERGE_MM}, with no unit"
        raise UsageError(where, f"{within_mm!r} is not a valid distance", remedy)
    return None if to is None else str(to).strip(), within_mm


def _check_keys(where: object, table: dict[str, Any], known: Sequence[str]) -> None:
    for key in table:
        if key not in known:
            raise UsageError(
                where, f"{key} is not a valid key here{suggestion(key, known)}", f"Use only {format_list(known)}"
            )


GROUPS_FOLDER = "groups"
_SHAPE_AND_PLACE = ("elongation", "flatness", "off_centre_mm", "height_mm")  # with the size, what makes a group
_DIGITS = 3


def group_files(
    edits: Table, lesions: Sequence[Mapping[str, Features]], settings: Settings, *, names_labels: bool
) -> Iterator[tuple[str, bytes]]:
    """`edits` has the columns `group` and `gap_mm`. `lesions` has each case's automatic lesions, by label."""
    for number, group in sorted(edits.group_by("group").items()):
        lines = []
        for part in group.group_by("from_label").values():
            label = part["from_label"][0] or part["label"][0]
            if rule := _group_rule(part, label if names_labels else None):
                own = stacked([case[label] for case in lesions if label in case], (*COMPARABLE, "deleted"))
                lines += ["", f"# {_reach(rule, own)}", *rule_lines(rule)]
        if lines:
            remark = f"group {number} has {pluralize(group.row_count, 'edit')}. Its rule was not tested on other cases"
            yield f"{GROUPS_FOLDER}/{number}.toml", sealed_rules(lines, settings, remark)


def _group_rule(edits: Table, label: str | None) -> Rule | None:
    """It holds within the range of the edits' features."""
    action = edits["edit"][0]
    if action not in ACTIONS:
        return None
    size = "voxels" if None in edits["volume_ml"] else "volume_ml"
    if action == "merge":  # the features are of the merged lesion, and its parts are smaller
        if None in edits["gap_mm"]:
            return None
        condition = Condition(size, "<=", _rounded(max(edits[size]), ROUND_CEILING))
        return Rule(label, (condition,), action, within_mm=_rounded(max(edits["gap_mm"]), ROUND_CEILING))
    conditions = [
        Condition(name, comparison, _rounded(limit(edits[name]), rounding))
        for name in (size, *_SHAPE_AND_PLACE)
        if None not in edits[name]
        for comparison, limit, rounding in ((">=", min, ROUND_FLOOR), ("<=", max, ROUND_CEILING))
    ]
    return Rule(label, tuple(conditions), action, to=edits["label"][0] if action == "relabel" else None)


def _rounded(value: float, rounding: str) -> float:
    return float(Context(_DIGITS, rounding).create_decimal(f"{value:.7g}"))


def _reach(rule: Rule, lesions: Features) -> str:
    held = rule.holds(lesions)
    text = f"Its conditions hold for {np.count_nonzero(held):,} of {pluralize(len(held), 'automatic lesion')}"
    if rule.action == "delete":
        text += f". The person kept {np.count_nonzero(lesions['deleted'][held] == 0):,} of these"
    return f"{text}."
