"""One case: each pair of raters' metrics, their consensus, and a method set against them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from segeval.masks.grid import Grid
from segeval.masks.names import is_number
from segeval.masks.region import Region, regions_by_value
from segeval.masks.runs import Runs
from segeval.metrics.distances import DirectedDistances
from segeval.metrics.pair import MaskPair
from segeval.options.raters import ConsensusOptions
from segeval.options.scoring import Settings
from segeval.run.record import LabelScores
from segeval.run.scoring import score_pair
from segeval.studies.cases import LoadedCase, Masks, Studied, are_disjoint, paired
from segeval.studies.finding import AUTOMATIC, MaskSet
from segeval.studies.raters.votes import Votes
from segeval.studies.writing import label_map, stored_axes


@dataclass
class RatedLabel:
    voxels: dict[str, int]  # by rater
    pairs: dict[tuple[str, str], LabelScores] = field(default_factory=dict)  # the first rater is the reference
    dice: list[float] = field(default_factory=list)  # of each pair in which either rater marked a voxel
    distance_95_mm: float | None = None
    consensus_voxels: int = 0
    method_is_empty: bool | None = None
    weighted_dice: float | None = None
    left_out: list[tuple[float, float]] = field(default_factory=list)  # the rater's Dice and the method's


@dataclass(frozen=True)
class Maps:
    consensus: dict[str, Region]  # by label
    support: dict[str, Runs]  # the raters behind each voxel, by label; for a label map, all under its first
    ignored: Region


@dataclass
class Rated:
    grid: Grid
    axes: int  # of the first rater's file
    labels: dict[str, RatedLabel]
    absent: RatedLabel  # for any label that no mask has
    is_label_map: bool  # whether the labels are numbers that share no voxel, and so compete for each
    maps: Maps | None  # they are large, so whoever writes them takes them out


def rate_case(settings: Settings, options: ConsensusOptions, case: MaskSet) -> Studied[Rated]:
    loaded = LoadedCase(case, settings)
    raters = [role for role in case.masks if role != AUTOMATIC]
    blank = loaded.select("", {})
    absent, image_voxels = _rate_label(blank, raters, settings), blank[raters[0]].area.image_voxels
    axes = stored_axes(case.masks[raters[0]], loaded.grid)

    def rate(labels: dict[str, Masks]) -> Rated:
        rated = {name: _rate_label(masks, raters, settings) for name, masks in labels.items()}
        is_label_map = all(map(is_number, labels)) and all(
            are_disjoint([masks[rater].pred for masks in labels.values()]) for rater in raters
        )
        voted = Maps({}, {}, loaded.ignored)
        for names in filter(None, [list(labels)] if is_label_map else [[name] for name in labels]):
            maps = [label_map(enumerate((labels[name][rater].pred for name in names), 1)) for rater in raters]
            votes = Votes.of(maps, image_voxels)
            voted.support[names[0]] = votes.support()
            for name, region in _consensus(votes, names, options):
                voted.consensus[name], rated[name].consensus_voxels = region, region.voxels
            for index, rater in enumerate(raters if AUTOMATIC in loaded.masks and len(raters) > 1 else ()):
                for name, others in _consensus(votes.without(index), names, options):
                    own, method = (_dice(others, labels[name][role].pred) for role in (rater, AUTOMATIC))
                    rated[name].left_out.append((own, method))
        return Rated(loaded.grid, axes, rated, absent, is_label_map, voted)

    return loaded.study(rate)


def _consensus(votes: Votes, names: Sequence[str], options: ConsensusOptions) -> Iterator[tuple[str, Region]]:
    """The labels that it does not leave empty."""
    return ((names[number - 1], region) for number, region in regions_by_value(votes.consensus(options)).items())


def _dice(one: Region, other: Region) -> float:
    return 2 * (one & other).voxels / (one.voxels + other.voxels)


def _rate_label(masks: Masks, raters: Sequence[str], settings: Settings) -> RatedLabel:
    rated = RatedLabel({rater: masks[rater].pred.voxels for rater in raters})
    distances: list[DirectedDistances] = []
    for one, other in combinations(raters, 2):
        forth = MaskPair(paired(masks[one], masks[other]), settings)
        back = MaskPair(paired(masks[other], masks[one]), settings)
        if forth.ref and forth.pred and forth.grid.physical:
            measured = forth.surface_distances
            distances += (measured.there, measured.back)
            # Measured once for both orders.
            vars(back)["surface_distances"] = measured._replace(there=measured.back, back=measured.there)
        for key, pair in (((one, other), forth), ((other, one), back)):
            rated.pairs[key] = LabelScores(score_pair(pair, settings))
        if forth.ref or forth.pred:
            rated.dice.append(2 * forth.shared_voxels / (forth.ref.voxels + forth.pred.voxels))
    if distances:
        pooled = (
            np.concatenate([it.distances_mm for it in distances]),
            np.concatenate([it.weights for it in distances]),
        )
        rated.distance_95_mm = DirectedDistances(*pooled).percentile(95)
    if method := masks.get(AUTOMATIC):
        rated.method_is_empty = not method.has_prediction
        if marked := sum(rated.voxels.values()):
            shared = sum((masks[rater].pred & method.pred).voxels for rater in raters)
            rated.weighted_dice = 2 * shared / (marked + len(raters) * method.pred.voxels)
    return rated
