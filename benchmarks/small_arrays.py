"""Small 2D arrays through the Accumulator, beside a loop of surface-distance: python -m benchmarks.small_arrays"""

from functools import partial

import numpy as np

import segeval
from benchmarks.hard_inputs import ellipsoids
from benchmarks.measure import call_cpu_s
from benchmarks.peer_loop import with_surface_distance

CASES = 2048
BATCH_SIZES = (8, 32, 128)
SPACING_MM = (1.0, 1.0)


def by_segeval(refs, preds, batch_size):
    accumulator = segeval.Accumulator(spacing=SPACING_MM, quiet=True)
    for first in range(0, len(refs), batch_size):
        accumulator.update(refs[first : first + batch_size], preds[first : first + batch_size])
    accumulator.compute()


def by_peer(refs, preds):
    for ref, pred in zip(refs > 0, preds > 0, strict=True):
        with_surface_distance(ref, pred, SPACING_MM)


def main():
    print(f"Microseconds for each case, and how many times faster than the peer, in batches of {BATCH_SIZES}")
    for side in (32, 64, 128, 256):
        cases = [ellipsoids((side, side), 1 + seed % 3, (side / 32 + 1, side / 6), seed=seed) for seed in range(CASES)]
        refs, preds = (np.ascontiguousarray(masks) for masks in zip(*cases, strict=True))
        calls = [partial(by_peer, refs, preds), *(partial(by_segeval, refs, preds, size) for size in BATCH_SIZES)]
        # In turn, as the CPU's speed drifts.
        rounds = [[call_cpu_s(call, repeats=1) for call in calls] for _ in range(4)]
        peer_us, *own_us = np.min(rounds, axis=0) / CASES * 1e6
        print(f"{side:3}x{side:<3}  peer {peer_us:5.0f}", *(f"  {us:4.0f} {peer_us / us:4.1f}x" for us in own_us))


if __name__ == "__main__":
    main()
