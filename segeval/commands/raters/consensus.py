"""One case: the metrics of each pair of raters, their consensus, and its files."""

import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from segeval.commands.raters import ConsensusOptions
from segeval.core.grid import Floats, Grid
from segeval.core.region import EMPTY, Array, Region, Runs, Spans, regions_by_value
from segeval.dataset.cases import AUTOMATIC, MaskSet
from segeval.errors import OutputError, format_list
from segeval.io.writing import default_extension, label_map, mask_bytes, stored_axes, structure_file
from segeval.labels.names import is_number
from segeval.labels.resolver import Naming
from segeval.metrics.pair import MaskPair
from segeval.metrics.surfaces import DirectedDistances
from segeval.options.settings import Settings
from segeval.pipeline.loading import LoadedCase, Masks, Studied, are_disjoint, paired
from segeval.pipeline.scoring import score_pair
from segeval.results.records import LabelScores

_STAPLE_MOST_ROUNDS = 1000
_STAPLE_SETTLED = 1e-7


@dataclass(frozen=True, eq=False)
class Votes:
    """`values` has a row for each rater and a column for each stretch: a label's number, or 0 for background."""

    stretches: Spans
    values: Array
    image_voxels: int

    @classmethod
    def of(cls, masks: Sequence[Runs], image_voxels: int) -> "Votes":
        edges = np.sort(np.concatenate([ends for mask in masks for ends in (mask.starts, mask.stops)]), kind="stable")
        firsts = (edges[1:] != edges[:-1]).nonzero()[0]
        starts, stops = edges[firsts], edges[firsts + 1]
        values = np.zeros((len(masks), len(starts)), np.int32)
        for row, mask in zip(values, masks, strict=True):
            if mask:
                run = mask.starts.searchsorted(starts, "right") - 1
                row[:] = mask.values[run] * ((run >= 0) & (starts < mask.stops[run]))
        marked = values.any(axis=0)
        return cls(Spans(starts[marked], stops[marked]), values[:, marked], image_voxels)

    def without(self, rater: int) -> "Votes":
        return Votes(self.stretches, np.delete(self.values, rater, axis=0), self.image_voxels)

    def support(self) -> Runs:
        """How many raters gave each voxel its most frequent label."""
        return self._runs(self._leading()[1].astype(np.min_scalar_type(len(self.values))))

    def consensus(self, options: ConsensusOptions) -> Runs:
        if options.consensus == "staple":
            return self._runs(self._staple())
        label, votes = self._leading()
        raters = len(self.values)
        if options.consensus == "union":
            return self._runs(label)
        if options.consensus == "intersection":
            return self._runs(label * (votes == raters))
        against = raters - np.count_nonzero(self.values, axis=0)
        # A label that ties with the background wins if the voxel is foreground to most.
        wins_tie = (2 * against < raters) | (options.ties == "foreground")
        return self._runs(label * ((votes > against) | ((votes == against) & wins_tie)))

    def _leading(self) -> tuple[Array, Array]:
        """The most frequent label, the lowest if several tie, and its votes."""
        votes = np.array([(self.values == row).sum(axis=0) * (row > 0) for row in self.values])
        most = votes.max(axis=0)
        return np.where(votes == most, self.values, np.iinfo(np.int32).max).min(axis=0), most

    def _staple(self) -> Array:
        """Each label is estimated against all else. A voxel takes the likeliest one, if that is above a half."""
        chosen, best = np.zeros(len(self.stretches.starts), np.int32), np.full(len(self.stretches.starts), 0.5)
        for label in range(1, int(self.values.max(initial=0)) + 1):
            where = (self.values == label).any(axis=0).nonzero()[0]
            if len(where):
                chance = staple(self.values[:, where] == label, self.stretches.lengths[where], self.image_voxels)
                wins = chance > best[where] + 1e-9  # two raters who mirror each other leave exactly a half
                chosen[where[wins]], best[where[wins]] = label, chance[wins]
        return chosen

    def _runs(self, values: Array) -> Runs:
        return Runs(self.stretches.starts, self.stretches.stops, values).select(values.nonzero()[0])


def staple(marks: NDArray[np.bool_], voxels: Array, image_voxels: int) -> Floats:
    """The chance that each column is foreground, by the estimate of Warfield, Zou and Wells, started as ITK does.

    Voxels with the same pattern of marks behave alike, so each pattern is one weighted row, the unmarked one too.
    """
    packed = np.ascontiguousarray(np.packbits(marks, axis=0).T)
    _, firsts, pattern_of = np.unique(packed.view(f"S{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    patterns = np.vstack((marks[:, firsts].T, np.zeros(len(marks), bool)))
    weights = np.append(np.bincount(pattern_of, voxels), max(image_voxels - voxels.sum(), 1))
    chance: Floats = patterns.mean(axis=1)
    prior = np.average(chance, weights=weights)
    rates = np.zeros((2, len(marks)))
    for _ in range(_STAPLE_MOST_ROUNDS):
        inside, outside = weights * chance, weights * (1 - chance)
        earlier, rates = rates, np.array([inside @ patterns / inside.sum(), outside @ ~patterns / outside.sum()])
        sensitivity, specificity = rates.clip(1e-15, 1 - 1e-15)
        for_it = np.log(prior) + np.log(np.where(patterns, sensitivity, 1 - sensitivity)).sum(axis=1)
        against = np.log1p(-prior) + np.log(np.where(patterns, 1 - specificity, specificity)).sum(axis=1)
        chance = np.exp(for_it - np.logaddexp(for_it, against))
        if np.abs(rates - earlier).max() < _STAPLE_SETTLED:
            break
    return chance[pattern_of]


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


class MapSpool:
    """The whole cohort's labels decide the files' layout and values. Until then, the maps wait on disk."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - see close()
        self._count = 0

    def close(self) -> None:
        self._file.close()

    def take(self, case: str, studied: Studied[Rated]) -> None:
        try:
            pickle.dump((case, studied), self._file)
            self._file.flush()
        except OSError as error:
            cause = f"the maps cannot be kept there ({error.strerror})"
            raise OutputError(tempfile.gettempdir(), cause, "Free some space, or set TMPDIR") from None
        self._count += 1
        for rated in filter(None, (studied.apart, studied.joined)):
            rated.maps = None

    def files(self, cases: Mapping[str, Rated], naming: Naming, ignored: Sequence[str]) -> Iterator[dict[str, bytes]]:
        """Each case's, by name."""
        by_structure = _is_by_structure(cases, naming.names)
        self._file.seek(0)
        for _ in range(self._count):
            case, studied = pickle.load(self._file)
            rated = naming.found(studied)
            maps = Maps(naming.renamed(rated.maps.consensus), naming.renamed(rated.maps.support), rated.maps.ignored)
            if by_structure:
                yield from (_structure_files(case, label, rated, maps) for label in naming.names)
            else:
                yield _label_map_files(case, rated, maps, ignored)


def layout_notes(cases: Mapping[str, Rated], labels: Sequence[str]) -> list[str]:
    notes = []
    if cases and _is_by_structure(cases, labels):
        pattern = f"consensus/{{case}}/{{label}}.{default_extension(next(iter(cases.values())).grid)}"
        notes.append(f"the labels have names or overlap, so each has its own file: give evaluate -r 'OUT/{pattern}'")
    if cropped := [name for name, rated in cases.items() if rated.grid.is_crop]:
        remedy = "pass --images here, or --miss-distance to evaluate"
        notes.append(f"the masks store only a crop, and so does their consensus ({remedy}): {format_list(cropped, 5)}")
    return notes


def _is_by_structure(cases: Mapping[str, Rated], labels: Sequence[str]) -> bool:
    return len(labels) > 1 and not (all(map(is_number, labels)) and all(it.is_label_map for it in cases.values()))


def _label_map_files(case: str, rated: Rated, maps: Maps, ignored: Sequence[str]) -> dict[str, bytes]:
    """A cohort's only label takes the value 1 if it has a name. Ignored voxels keep their value."""
    parts = [(int(name) if is_number(name) else 1, region) for name, region in maps.consensus.items()]
    parts += [(int(value), maps.ignored) for value in ignored if is_number(value)][:1]
    extension = default_extension(rated.grid)
    return {
        f"consensus/{case}.{extension}": mask_bytes(label_map(parts), rated.grid, extension, axes=rated.axes),
        f"agreement/{case}.{_share_extension(rated)}": _shares(
            next(filter(None, maps.support.values()), label_map(())), rated
        ),
    }


def _structure_files(case: str, label: str, rated: Rated, maps: Maps) -> dict[str, bytes]:
    extension, consensus = default_extension(rated.grid), label_map([(1, maps.consensus.get(label, EMPTY))])
    return {
        f"consensus/{structure_file(case, label, extension)}": mask_bytes(
            consensus, rated.grid, extension, axes=rated.axes
        ),
        f"agreement/{structure_file(case, label, _share_extension(rated))}": _shares(
            maps.support.get(label, label_map(())), rated
        ),
    }


def _share_extension(rated: Rated) -> str:
    return "nii.gz" if rated.grid.physical else "tif"


def _shares(votes: Runs, rated: Rated) -> bytes:
    """Counts with a slope, which is rounded down so that half of the raters are never above 0.5."""
    raters = len(rated.absent.voxels)
    if not rated.grid.physical:
        shares = Runs(votes.starts, votes.stops, (votes.values / raters).astype(np.float32))
        return mask_bytes(shares, rated.grid, _share_extension(rated))
    slope = np.float32(1 / raters)
    slope = np.nextafter(slope, np.float32(0)) if float(slope) > 1 / raters else slope
    return mask_bytes(votes, rated.grid, slope=float(slope), axes=rated.axes)
