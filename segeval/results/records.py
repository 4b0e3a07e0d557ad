"""What is kept of a scored case. It depends only on that case's files and the settings."""

from dataclasses import dataclass, field
from typing import Any, Literal

from segeval.metrics.registry import Value


@dataclass
class LabelScores:
    values: dict[str, Value]  # the numeric columns of cases.csv
    lesions: dict[str, list[Any]] = field(default_factory=dict)  # the columns of lesions.csv
    details: dict[str, Any] = field(default_factory=dict)  # what further tables need, as JSON


@dataclass
class CaseRecord:
    case: str
    status: Literal["ok", "missing", "error"]
    note: str = ""
    alignment: str | None = None
    # The names in each file, and whether each holds any voxel that counts.
    ref_structures: dict[str, bool] = field(default_factory=dict)
    pred_structures: dict[str, bool] = field(default_factory=dict)
    labels: dict[str, LabelScores] = field(default_factory=dict)
    absent: LabelScores | None = None  # for any label that neither mask has
    joined: LabelScores | None = None  # for the cohort in which the two masks' only structures are one
    details: dict[str, Any] = field(default_factory=dict)  # as in LabelScores, across labels
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by role: the source, and its hashes
    method: str = ""  # a digest of the settings and of segeval itself

    @property
    def named_structures(self) -> dict[str, dict[str, list[str]]]:
        """For each role whose mask names its structures: the labels that it has, each with its parts."""
        named: dict[str, dict[str, list[str]]] = self.details.get("named", {})
        return named

    @property
    def has_reference(self) -> bool:
        return not self.details.get("no_reference")

    def structures(self, role: str) -> dict[str, bool]:
        return self.ref_structures if role == "ref" else self.pred_structures

    def mark_missing(self, cause: str) -> None:
        self.status, self.alignment, self.note = "missing", None, cause

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "labels": {name: vars(scores) for name, scores in self.labels.items()},
            "absent": self.absent and vars(self.absent),
            "joined": self.joined and vars(self.joined),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CaseRecord":
        parts: dict[str, Any] = {
            "labels": {name: LabelScores(**scores) for name, scores in stored["labels"].items()},
            "absent": stored["absent"] and LabelScores(**stored["absent"]),
            "joined": stored["joined"] and LabelScores(**stored["joined"]),
        }
        return cls(**stored | parts)
