"""What the label checks, challenge protocols and the confusion table need of a whole case."""

from typing import Any

from segeval.masks.aligned import AlignedCase
from segeval.masks.backdrop import case_backdrops
from segeval.metrics.confusion import case_confusion
from segeval.options.scoring import Settings


def case_details(case: AlignedCase, settings: Settings) -> dict[str, Any]:
    details: dict[str, Any] = {"backdrops": case_backdrops(case)}
    if settings.protocol is not None:
        details["protocol"] = _protocol_scores(case, settings.protocol)
    if settings.confusion:
        details["confusion"] = case_confusion(case)
    return details


def _protocol_scores(case: AlignedCase, name: str) -> dict[str, Any]:
    """Each label's values and the lesion-free labels; or else why the protocol does not fit."""
    from segeval.metrics.protocols.catalogue import PROTOCOLS
    from segeval.metrics.protocols.declare import Misfit

    protocol = PROTOCOLS[name]
    try:
        labels = protocol.labels(case)
        # Regions that unite the same structures are scored once.
        scores = {key: protocol.score(case, label) for key, label in {(it.ref, it.pred): it for it in labels}.items()}
    except Misfit as misfit:
        return {"misfit": list(misfit.args)}
    if not case.ref.grid.physical:
        for values in scores.values():
            values.update({metric: None for metric in values if metric.endswith(("_mm", "_ml"))})
    return {
        "labels": {it.name: scores[it.ref, it.pred] for it in labels},
        "lesion_free": [
            it.name for it in labels if not any(case.area.of(case.ref.structures[name]) for name in it.ref)
        ],
    }
