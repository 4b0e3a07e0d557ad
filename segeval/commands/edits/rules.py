"""Deletion rules, and rules.toml, the file in which people read and change them."""

import json
import operator
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segeval.core.region import Array
from segeval.errors import UsageError, format_list, suggestion
from segeval.labels.names import name_key
from segeval.metrics.features import COMPARABLE, FEATURES, Features
from segeval.options.groups import LesionOptions
from segeval.options.schema import declarations
from segeval.user_files import read_text, read_toml

RULES_FILE = "rules.toml"
# What a proposed rule did to subjects that had no part in learning or choosing it. Applying a rule does not read these.
EVIDENCE = ("errors_fixed", "errors_seen", "true_lesions_lost", "true_lesions_seen")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"\s*(\w+)\s*([<>]=?)\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*")
# The options that decide what a lesion of an automatic mask is.
_READING = ("binary", "label", "alias", "instances", "threshold", "connectivity", "spacing")


class Condition(NamedTuple):
    feature: str
    comparison: str
    limit: float

    def holds(self, features: Features) -> Array:
        # The slack keeps a spacing stored as float32 from deciding.
        values = features[self.feature]
        values = np.where(np.isclose(values, self.limit, rtol=1e-6, atol=0), self.limit, values)
        return np.asarray(_COMPARISONS[self.comparison](values, self.limit))

    def __str__(self) -> str:
        return f"{self.feature} {self.comparison} {self.limit:.10g}"


@dataclass(frozen=True)
class Rule:
    label: str | None  # None for every label
    conditions: tuple[Condition, ...]

    def applies_to(self, label: str) -> bool:
        return self.label is None or name_key(self.label) == name_key(label)

    def deletes(self, features: Features) -> Array:
        return np.asarray(np.logical_and.reduce([condition.holds(features) for condition in self.conditions]))

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))


class Proposal(NamedTuple):
    rule: Rule
    evidence: list[int]  # the values of EVIDENCE
    withdrawn: bool  # whether that evidence speaks against it


def rules_bytes(proposals: Iterable[Proposal], options: LesionOptions, remark: str) -> bytes:
    lines = [
        "# Rules for `segeval apply-rules`. A lesion is deleted when all conditions of any one rule hold.",
        f"# {remark[0].upper()}{remark[1:]}.",
    ]
    for declared in declarations(LesionOptions):
        if declared.name in _READING and (value := getattr(options, declared.name)) != declared.default:
            lines.append(f"{declared.name} = {_toml(value)}")
    for rule, evidence, withdrawn in proposals:
        entries: dict[str, Any] = {"label": rule.label, "delete_if": [str(it) for it in rule.conditions]}
        entries |= zip(EVIDENCE, evidence, strict=True)
        table = ["[[rule]]", *(f"{key} = {_toml(value)}" for key, value in entries.items() if value is not None)]
        if withdrawn:
            table = [f"# {line}" for line in ("Withdrawn, as it lost too many true lesions in the test:", *table)]
        lines += ["", *table]
    body = ("\n".join(lines) + "\n").encode()
    return _seal(body) + body


def _seal(body: bytes) -> bytes:
    """The first line. It is in the file itself, so that it holds whatever became of the run that wrote it."""
    return f"# segeval replaces this file only while it is unedited ({zlib.crc32(body):08x}).\n".encode()


def refuse_edited_rules(path: Path) -> None:
    try:
        first, end, body = path.read_bytes().partition(b"\n")
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise UsageError(path, f"it cannot be read ({error.strerror})", "Move it, or choose another -o") from None
    if first + end != _seal(body):
        raise UsageError(path, "it was edited, and segeval never replaces your rules", "Move it, or choose another -o")


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def read_rules(path: Path) -> tuple[list[Rule], LesionOptions]:
    stored = read_toml(path)
    if not stored and not read_text(path).strip():
        raise UsageError(path, "it is empty", "Give the rules.toml that `segeval edits` wrote, or write a [[rule]]")
    _refuse_unknown_keys(path, stored, ("rule", *_READING))
    entries = stored.pop("rule", [])
    entries = entries if isinstance(entries, list) else [entries]
    rules = [_rule(f"{path}, rule {number}", entry) for number, entry in enumerate(entries, 1)]
    try:
        return rules, LesionOptions(**stored)
    except UsageError as error:
        raise UsageError(f"{path}, {error.subject.lstrip('-')}", error.cause, error.remedy) from None


def _rule(where: str, entry: object) -> Rule:
    example = 'Under [[rule]], write as in delete_if = ["volume_ml < 0.02"]'
    if not isinstance(entry, dict):
        raise UsageError(where, "it is no table", example)
    _refuse_unknown_keys(where, entry, ("label", "delete_if", *EVIDENCE))
    label, texts = entry.get("label"), entry.get("delete_if")
    texts = [texts] if isinstance(texts, str) else texts
    if not texts or not isinstance(texts, list):
        raise UsageError(where, "it has no condition", example)
    if type(label) not in (str, int, type(None)):
        raise UsageError(where, f"{label!r} is no label", "Give one value or name, or none for every label")
    conditions = []
    for text in re.split(r"\s+and\s+", " and ".join(map(str, texts))):
        if not (match := _CONDITION.fullmatch(text)):
            remedy = "Write a feature, then <, <=, > or >=, then a number with a point for decimals and no unit"
            raise UsageError(where, f"{text!r} is no condition", remedy)
        if (feature := match[1].lower()) not in FEATURES:
            cause = f"{match[1]} is no feature{suggestion(feature, FEATURES)}"
            raise UsageError(where, cause, f"Choose from {format_list(COMPARABLE, 30)}")
        conditions.append(Condition(feature, match[2], float(match[3])))
    return Rule(None if label is None else str(label), tuple(conditions))


def _refuse_unknown_keys(where: object, table: dict[str, Any], known: Sequence[str]) -> None:
    for key in table:
        if key not in known:
            raise UsageError(where, f"{key} is no key here{suggestion(key, known)}", f"Use only {format_list(known)}")
