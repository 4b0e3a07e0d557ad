from dataclasses import dataclass, field

from segeval.readers.source import Source


@dataclass(frozen=True)
class Case:
    name: str
    ref: Source | None  # None under --missing-ref empty, and then there is a prediction
    pred: Source | None
    roi: Source | None = None

    @property
    def sources(self) -> dict[str, Source]:
        roles = {"ref": self.ref, "pred": self.pred, "roi": self.roi}
        return {role: source for role, source in roles.items() if source is not None}


@dataclass(frozen=True)
class Pairing:
    cases: list[Case]  # in order of name
    unpaired: list[str] = field(default_factory=list)  # predictions without a reference, which are not scored
    why_missing: dict[str, str] = field(default_factory=dict)  # by case, where a list names an absent prediction
    pattern_hint: str = ""  # options under which references and predictions that are left over would pair
    seems_misnamed: bool = False  # whether a prediction that is missing seems to be there under another name
    is_listed: bool = False  # by --pairs, so that names played no part
